"""Answering queries. A query changes no model."""

from collections.abc import Iterator, Sequence

from iblds.core.events import Example, Query, Served, WaitingQuery
from iblds.core.values import Label, as_text
from iblds.errors import InvalidInputError
from iblds.features.checks import check_storable, check_text
from iblds.learners.facade import Learner
from iblds.wire.codecs import codec_of
from iblds.wire.messages import LARGEST_RECORD, Answer
from iblds_consumers.contract import Record, Reply
from iblds_consumers.learning.stream import Learning, LearningStream


class Answering:
    def __init__(self, learning: Learning) -> None:
        self._learning = learning
        self._empty = learning.new_learner()

    def respond(
        self, processor: LearningStream | None, queries: Sequence[Record], warning: str | None
    ) -> Iterator[Reply]:
        learner = processor.learner if processor else self._empty
        batch, accepted = learner.new_batch(), []
        for record in queries:
            if self._learning.shares_topic and self._is_for_learning(record):
                continue
            try:
                query = self._checked(record)
                batch.add_query(query.x)
            except InvalidInputError as error:
                yield self.refuse(record, str(error), learner.examples)
            else:
                accepted.append((record, query))
        predictions, examples = batch.run(), learner.examples
        names, proba = _proba_names(predictions.classes), predictions.proba
        for row, (record, query) in enumerate(accepted):
            shares = {} if proba is None else dict(zip(names, proba[row].tolist(), strict=True))
            y, name = predictions.y[row], self._learning.name
            answer = Answer(query.id, y, shares, examples, name, warning=warning)
            try:
                yield self._reply(learner, record, query, answer)
            except InvalidInputError as error:
                yield self.refuse(record, str(error), examples)

    def refuse(self, query: Record, reason: str, examples: int = 0) -> Reply:
        id = self._learning.decoder.id_in(query.value())
        if isinstance(id, str):
            id = id[: self._learning.limits.max_text]
        answer = Answer(id, None, {}, examples, self._learning.name, error=reason)
        return Reply(query, codec_of(query.value()).encode(answer), refusal=reason)

    def _checked(self, record: Record) -> Query:
        query = self._learning.decoder.query(record.value())
        if query.id is not None:
            check_text("the id", query.id, self._learning.limits)
        if query.await_label:
            if query.id is None:
                raise InvalidInputError("a query that awaits a label needs an id")
            check_storable(query.x, self._learning.limits)
        return query

    def _reply(self, learner: Learner, record: Record, query: Query, answer: Answer) -> Reply:
        if query.explain:
            answer.neighbors = learner.explain_one(query.x)
        encode = codec_of(record.value()).encode
        value, note = encode(answer), None
        if query.await_label and query.id is not None:
            note = encode(WaitingQuery(query.id, Served(query.x, answer.y, answer.learner)))
            try:
                self._learning.decoder.event(note)  # it is larger and deeper than its query
            except InvalidInputError as error:
                raise InvalidInputError(f"with its answer, it could not wait: {error}") from None
        if max(len(value), len(note or b"")) > LARGEST_RECORD:
            raise InvalidInputError("the answer would be too large for Kafka")
        return Reply(record, value, note)

    def _is_for_learning(self, record: Record) -> bool:
        try:
            event = self._learning.decoder.event(record.value())
        except InvalidInputError:
            return False
        return not isinstance(event, Example) or event.y is not None


def _proba_names(classes: Sequence[Label]) -> list[str]:
    """JSON keys are text. Where "1" is a class beside 1, the text one gets quotes."""
    others = {as_text(label) for label in classes if not isinstance(label, str)}
    return [f'"{label}"' if label in others else as_text(label) for label in classes]
