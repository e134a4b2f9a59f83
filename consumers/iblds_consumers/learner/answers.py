"""Answers queries from a stream's model. A query never changes the model."""

from collections.abc import Iterator, Sequence

from iblds.core.events import Example, Query, Served, WaitingQuery
from iblds.core.values import proba_names
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.features.checks import check_storable, check_text
from iblds.learners.batch import Predictions
from iblds.learners.facade import Learner
from iblds.serving.decision import is_named
from iblds.serving.policy import explored_weight, propensity_of
from iblds.wire.codecs import codec_of
from iblds.wire.messages import MAX_RECORD_BYTES, Answer
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import QueryContext, Rejection, Reply
from iblds_consumers.learner import warnings
from iblds_consumers.learner.flags import QueryDecisions
from iblds_consumers.learner.late_labels import QUERY_IN_JOB
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.processor import LearnerProcessor


class QueryResponder:
    """Decodes queries, predicts them in one batch, and encodes the answers."""

    def __init__(self, options: LearnerOptions, flag_reasons: int = 0) -> None:
        """Each answer that flags its query gets `flag_reasons` reasons."""
        self._options, self._flag_reasons = options, flag_reasons
        self._untrained = options.new_learner()

    def respond(
        self,
        processor: LearnerProcessor | None,
        queries: Sequence[KafkaRecord],
        context: QueryContext,
    ) -> Iterator[Reply | Rejection | bytes]:
        """Yields the replies to the queries, then any drift summaries for the scores topic."""
        lacks_history = (
            processor and processor.trainer.began_with_history and not context.is_history_learned
        )
        if lacks_history:  # a model that has learned only old events would answer badly
            processor = None
        learner = processor.learner if processor else self._untrained
        batch, accepted = learner.new_batch(), []
        for record in queries:
            if self._options.shares_topic and self._is_for_learning(record):
                continue
            try:
                query = self._decode_and_check(record)
                batch.add_query(query.x)
            except NothingToLearnError as skipped:
                if not self._options.shares_topic:  # otherwise the processor counts it
                    yield Rejection.of(record, skipped)
            except InvalidInputError as error:
                yield self.refuse(record, str(error), learner.examples)
            else:
                accepted.append((record, query))
        predictions, examples, decision = batch.run(), learner.examples, self._options.decision
        decisions = QueryDecisions(
            decision, predictions, accepted, context, has_relay=self._options.has_relay()
        )
        predictions = predictions._replace(y=decisions.y)
        calibrator = processor.trainer.calibrator if processor else None
        model_warning, feature_names = warnings.for_model(learner), learner.feature_names
        if lacks_history:
            model_warning = warnings.LEARNING_HISTORY
        class_names, proba = proba_names(predictions.classes), predictions.proba
        version = self._model_version(processor, context)
        flag_reasons = 0 if context.is_shadow else self._flag_reasons
        for row, (record, query) in enumerate(accepted):
            y, name, probabilities = predictions.y[row], self._options.name, {}
            if proba is not None and y is not None:
                probabilities = dict(zip(class_names, proba[row].tolist(), strict=True))
            query_warning = warnings.for_query(query.x, feature_names) or model_warning
            if decision.value and not query_warning:
                query_warning = warnings.for_value(query.x, decision.value)
            warning_text = context.warning or (query_warning.text if query_warning else None)
            answer = Answer(query.id, y, probabilities, examples, name, warning=warning_text)
            if calibrator and (estimate := calibrator.estimate(predictions, row)):
                estimate.copy_to(answer)
            answer.model_version = None if y is None else version
            flag = decisions.complete(row, answer)
            is_flagged = flag_reasons and is_named(y, decision.positive or "")
            try:
                if is_flagged or query.reasons or query.explain:
                    self._explain(learner, query, answer)
                encoded = self._encode(record, query, answer)
                yield Reply(record, *encoded, None, query_warning, flag)
            except InvalidInputError as error:
                yield self.refuse(record, str(error), examples)
        # Drift is not measured while the model has only provisional examples, since it then has
        # classes but gives no answers.
        if processor and accepted and (examples or not predictions.classes):
            xs, time_ms = [query.x for _, query in accepted], accepted[-1][0].timestamp()[1]
            windows = processor.query_windower.add(
                xs, _drift_values(predictions), feature_names, time_ms
            )
            yield from map(processor.scores_encoder.encode_query_window, windows)

    def refuse(self, query: KafkaRecord, reason: str, examples: int = 0) -> Reply:
        """Returns a reply that carries an error in place of a prediction."""
        id = self._options.decoder.id_in(query.value())
        if isinstance(id, str):
            id = id[: self._options.limits.max_text]
        answer = Answer(id, None, {}, examples, self._options.name, error=reason)
        return Reply(query, codec_of(query.value()).encode(answer), refusal=reason)

    def _model_version(
        self, processor: LearnerProcessor | None, context: QueryContext
    ) -> str | None:
        if processor is None:
            return f"template:{self._options.checksum:08x}"
        return context.position and context.position.version(processor.checksum)

    def _explain(self, learner: Learner, query: Query, answer: Answer) -> None:
        positive = self._options.decision.positive
        if query.reasons or query.explain:
            effects = learner.explain_features(query.x, positive)
        else:
            count = self._flag_reasons
            effects = learner.explain_features(query.x, positive, count=count)[:count]
        answer.features = effects or None
        answer.neighbors = learner.explain_one(query.x) if query.explain else None

    def _decode_and_check(self, record: KafkaRecord) -> Query:
        query = self._options.decoder.query(record.value())
        if query.id is not None:
            check_text("the id", query.id, self._options.limits)
        if query.await_label:
            if self._options.has_relay():
                raise InvalidInputError(QUERY_IN_JOB)
            if query.id is None:
                raise InvalidInputError("a query that awaits a label needs an id")
            if query.weight != 1:
                self._untrained.check_takes_weights()
            check_storable(query.x, self._options.limits)
        return query

    def _encode(
        self, record: KafkaRecord, query: Query, answer: Answer
    ) -> tuple[bytes, bytes | None]:
        """Encodes the answer, and a `WaitingQuery` record if the query awaits its label."""
        encode = codec_of(record.value()).encode
        value, waiting_query = encode(answer), None
        if query.await_label and query.id is not None:
            waiting_query = encode(
                WaitingQuery(
                    query.id,
                    Served(
                        query.x,
                        answer.y,
                        answer.learner,
                        record.timestamp()[1],
                        answer.upper,
                        answer.lower,
                        explored_weight(query.weight, answer),
                        answer.quantiles,
                        answer.explored,
                        is_scored=not (answer.blocked and answer.propensity),
                        propensity=propensity_of(answer),
                    ),
                )
            )
            try:
                # This record is larger and more deeply nested than the query, so check it again.
                self._options.decoder.event(waiting_query)
            except InvalidInputError as error:
                raise InvalidInputError(
                    f"the query cannot be stored with its answer to await a label: {error}"
                ) from None
        if max(len(value), len(waiting_query or b"")) > MAX_RECORD_BYTES:
            raise InvalidInputError("the answer would be too large for Kafka")
        return value, waiting_query

    def _is_for_learning(self, record: KafkaRecord) -> bool:
        if self._options.horizon:  # each record is both an example and a query
            return False
        try:
            event = self._options.decoder.event(record.value())
        except InvalidInputError:
            return False
        return not isinstance(event, Example) or event.y is not None


def _drift_values(predictions: Predictions) -> Sequence[object]:
    """Returns the values in which drift of the predictions is measured.

    With two classes these are probabilities, which shift long before a rare class is predicted more
    often.
    """
    if predictions.proba is not None and len(predictions.classes) == 2:
        return list(predictions.proba[:, 1].tolist())
    return list(map(ascii, predictions.y)) if predictions.classes else predictions.y
