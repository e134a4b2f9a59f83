"""One stream's statistics for each learner, counting every example once."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from iblds.errors import InvalidInputError
from iblds.evaluation.scores import ScoresMessage, read_scores
from iblds.evaluation.statistics import Statistics
from iblds.evaluation.statistics.base import Reading
from iblds.storage.formats import Format
from iblds_consumers.contract import Place, Record, Rejection

log = logging.getLogger(__name__)

_MOST_LEARNERS = 100


class LearnerTotals(msgspec.Struct):
    statistics: dict[str, Any] = {}
    counted_up_to: dict[str, dict[int, int]] = {}
    """By topic id and partition, the last offset counted."""


TOTALS_FORMAT = Format("metrics stream", b"mstr", dict[str, LearnerTotals])


class Measuring:
    """The metrics consumer's application."""

    def open(self, stream: str, place: Place, saved: bytes | None) -> "MeasuredStream":
        return MeasuredStream(stream, TOTALS_FORMAT.open(saved) if saved else {})


class MeasuredStream:
    def __init__(self, stream: str, saved: dict[str, LearnerTotals]) -> None:
        self._stream = stream
        self._statistics = {name: Statistics(own.statistics) for name, own in saved.items()}
        self._counted_up_to = {name: own.counted_up_to for name, own in saved.items()}
        self._publish()

    @property
    def is_empty(self) -> bool:
        return not self._statistics

    def process(self, records: Sequence[Record]) -> Iterator[bytes | Rejection]:
        for record in records:
            try:
                self._count(read_scores(record.value() or b""))
            except InvalidInputError as error:
                yield Rejection(record, str(error))
        self._publish()

    def to_bytes(self) -> bytes:
        return TOTALS_FORMAT.seal(
            {
                name: LearnerTotals(own.by_name, self._counted_up_to[name])
                for name, own in self._statistics.items()
            }
        )

    def _count(self, message: ScoresMessage) -> None:
        learner, scores = message.learner, message.scores
        if learner not in self._statistics:
            if len(self._statistics) >= _MOST_LEARNERS:
                raise InvalidInputError(f"a stream has at most {_MOST_LEARNERS} learners")
            self._statistics[learner], self._counted_up_to[learner] = Statistics(), {}
        offsets = self._counted_up_to[learner].setdefault(message.topic_id, {})
        if offsets and message.partition not in offsets:
            log.warning(
                "a stream's examples are on several partitions, and so feed several models",
                extra={"stream": self._stream, "partitions": [*offsets, message.partition]},
            )
        counted = offsets.get(message.partition, -1)
        if scores.last_position > counted:  # else a worker is replaying
            offsets[message.partition] = scores.last_position
            scores.totals["partitions"] = len(offsets)
            self._statistics[learner].update(scores.after(counted))

    def _publish(self) -> None:
        """Replaced whole, so that a scrape from another thread never sees half an update."""
        self.readings: dict[str, list[Reading]] = {
            learner: statistics.readings() for learner, statistics in self._statistics.items()
        }
