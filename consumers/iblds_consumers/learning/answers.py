"""Answering queries. A query changes no model."""

from collections.abc import Iterator, Sequence
from typing import Any

from iblds.core.events import Example, Query, Served, WaitingQuery
from iblds.core.values import Label, as_text
from iblds.errors import InvalidInputError
from iblds.learners.base import Learner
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
                query, x = self._checked(learner, record)
                batch.add_query(x)
            except InvalidInputError as error:
                yield self.refuse(record, str(error), learner.examples)
            else:
                accepted.append((record, query, x))
        outcome = learner.run(batch)
        names = _proba_names(learner.classes)
        predictions = learner.labels_of(outcome.predicted.tolist())
        for (record, query, x), y, shares in zip(
            accepted, predictions, outcome.shares, strict=True
        ):
            answer = Answer(
                id=query.id,
                y=y,
                proba=dict(zip(names, shares.tolist(), strict=True)),
                examples=learner.examples,
                learner=self._learning.label,
                neighbors=learner.explain_one(x) if query.explain else None,
                warning=warning,
            )
            yield self._reply(record, answer, x if query.await_label else None)

    def refuse(self, query: Record, reason: str, examples: int = 0) -> Reply:
        id = self._learning.decoder.id_in(query.value())
        if isinstance(id, str):
            id = id[: self._learning.limits.max_text]
        answer = Answer(id, None, {}, examples, self._learning.label, error=reason)
        return Reply(query, codec_of(query.value()).encode(answer), refusal=reason)

    def _checked(self, learner: Learner[Any], record: Record) -> tuple[Query, dict[str, Any]]:
        query = self._learning.decoder.query(record.value())
        if query.id is not None:
            learner.check_id(query.id)
        if query.await_label:
            if query.id is None:
                raise InvalidInputError("a query that awaits a label needs an id")
            learner.check_storable(query.x)
        return query, query.x

    def _reply(self, record: Record, answer: Answer, awaiting: dict[str, Any] | None) -> Reply:
        encode = codec_of(record.value()).encode
        value, note = encode(answer), None
        if awaiting is not None and answer.id is not None:
            note = encode(WaitingQuery(answer.id, Served(awaiting, answer.y, answer.learner)))
            try:
                self._learning.decoder.event(note)  # it is larger and deeper than its query
            except InvalidInputError as error:
                reason = f"with its answer, the query could not wait for a label: {error}"
                return self.refuse(record, reason, answer.examples)
        if max(len(value), len(note or b"")) > LARGEST_RECORD:
            return self.refuse(record, "the answer would be too large for Kafka", answer.examples)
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
