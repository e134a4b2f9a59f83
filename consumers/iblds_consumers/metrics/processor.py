"""Keeps one stream's statistics for each learner, and counts every example exactly once."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from iblds.errors import InvalidInputError
from iblds.metrics.drift.query_drift import DriftTracker, QueryDrift
from iblds.metrics.drift.query_windows import QueryWindow
from iblds.metrics.messages import ScoresMessage, read_scores
from iblds.metrics.scores import Scores, concatenate
from iblds.metrics.statistics import QUERY_DRIFT, Statistics
from iblds.metrics.statistics.base import Reading
from iblds.serving.decision import Decision
from iblds.storage.formats import Format
from iblds.wire.messages import encode
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import UNKNOWN_TOPIC_ID, JournalBuffer, Output, PartitionId, Rejection

log = logging.getLogger(__name__)

_MAX_LEARNERS = 100


class LearnerTotals(msgspec.Struct):
    """The stored statistics of one learner on one stream."""

    statistics: dict[str, Any] = {}
    counted_up_to: dict[str, dict[int, int]] = {}
    """The last offset that was counted, by topic id and partition."""


TOTALS_FORMAT = Format("metrics stream", b"mstr", dict[str, LearnerTotals])


@dataclass(frozen=True)
class MetricsSupplier:
    """Creates the `MetricsProcessor` of each stream."""

    decision: Decision = field(default_factory=Decision)
    """A positive class or threshold given here overrides the learners' own."""

    def open(
        self,
        stream: str,
        partition_id: PartitionId,
        saved: bytes | None,
        journal: Sequence[bytes] = (),
    ) -> "MetricsProcessor":
        processor = MetricsProcessor(
            stream, TOTALS_FORMAT.deserialize(saved) if saved else {}, self.decision
        )
        processor.count(list(map(read_scores, journal)))
        return processor

    def on_delete(self, partition_id: PartitionId) -> list[Output]:
        return []


class MetricsProcessor:
    """Adds one stream's scores to the statistics of the learner that sent them."""

    def __init__(self, stream: str, saved: dict[str, LearnerTotals], decision: Decision) -> None:
        self._stream, self._decision = stream, decision
        self.statistics = {name: Statistics(totals.statistics) for name, totals in saved.items()}
        self._counted_up_to = {name: totals.counted_up_to for name, totals in saved.items()}
        self._lock = threading.Lock()
        self._readings: dict[str, list[Reading]] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.statistics

    def process(
        self, records: Sequence[KafkaRecord], changes: JournalBuffer
    ) -> Iterator[bytes | Rejection]:
        messages, learners = [], set(self.statistics)
        for record in records:
            try:
                message = read_scores(value := record.value() or b"")
                if message.learner not in learners and len(learners) >= _MAX_LEARNERS:
                    raise InvalidInputError(f"a stream has at most {_MAX_LEARNERS} learners")
            except InvalidInputError as error:
                yield Rejection(record, str(error))
                continue
            is_overridden = self._override_decision(message.scores)
            if changes.is_recording:
                changes.add(encode(message) if is_overridden else value)
            messages.append(message)
            learners.add(message.learner)
        self.count(messages)

    @property
    def readings(self) -> dict[str, list[Reading]]:
        """The current metric values by learner. Safe to read from the scrape thread."""
        with self._lock:
            if self._readings is None:
                self._readings = {
                    name: statistics.readings() for name, statistics in self.statistics.items()
                }
            return self._readings

    def to_bytes(self) -> bytes:
        return TOTALS_FORMAT.serialize(
            {
                name: LearnerTotals(statistics.by_name, self._counted_up_to[name])
                for name, statistics in self.statistics.items()
            }
        )

    def count(self, messages: Sequence[ScoresMessage]) -> None:
        """Adds the messages to the statistics, skipping scores that were already counted."""
        uncounted: dict[str, list[Scores]] = defaultdict(list)
        with self._lock:
            self._readings = None
            for message in messages:
                if message.has_ended:
                    for by_learner in (uncounted, self.statistics, self._counted_up_to):
                        by_learner.pop(message.learner, None)
                elif message.queries:
                    self._add_query_window(message.learner, message.queries)
                elif scores := self._take_uncounted(message):
                    uncounted[message.learner].append(scores)
            for learner, parts in uncounted.items():
                for scores in concatenate(parts):
                    self._statistics_of(learner).update(scores)

    def _statistics_of(self, learner: str) -> Statistics:
        if learner not in self.statistics:
            self.statistics[learner] = Statistics()
            self._counted_up_to.setdefault(learner, {})
        return self.statistics[learner]

    def _add_query_window(self, learner: str, window: QueryWindow) -> None:
        """Updates the query drift of the learner that answers the queries.

        A new champion inherits the history of the features, but not that of the predictions.
        """
        drift = QueryDrift()
        for name, statistics in self.statistics.items():
            if isinstance(previous := statistics.by_name.pop(QUERY_DRIFT, None), QueryDrift):
                drift, previous.answers = (
                    previous,
                    previous.answers if name == learner else DriftTracker(),
                )
        drift.add(window)
        self._statistics_of(learner).by_name[QUERY_DRIFT] = drift

    def _take_uncounted(self, message: ScoresMessage) -> Scores | None:
        """Returns the scores that are new and marks them counted, or None if all are replays."""
        offsets = _offsets_in(self._counted_up_to.setdefault(message.learner, {}), message.topic_id)
        if offsets and message.partition not in offsets:
            log.warning(
                "a stream's examples are on several partitions, and so feed several models",
                extra={"stream": self._stream, "partitions": [*offsets, message.partition]},
            )
        scores, counted = message.scores, offsets.get(message.partition, -1)
        if scores.last_position <= counted:
            return None
        offsets[message.partition] = scores.last_position
        scores.totals["partitions"] = len(offsets)
        return scores.after(counted)

    def _override_decision(self, scores: Scores) -> bool:
        """Applies this consumer's positive class and threshold. Returns whether it has either."""
        positive, threshold = self._decision.positive, self._decision.threshold
        if positive is not None:
            scores.positive = positive
        if threshold is not None:
            scores.threshold = threshold
        return positive is not None or threshold is not None


def _offsets_in(by_topic: dict[str, dict[int, int]], topic_id: str) -> dict[int, int]:
    """Returns a topic's counted offsets. A topic whose id becomes known keeps its offsets."""
    if topic_id == UNKNOWN_TOPIC_ID and by_topic:
        return next(reversed(by_topic.values()))
    if topic_id not in by_topic:
        by_topic[topic_id] = by_topic.pop(UNKNOWN_TOPIC_ID, {})
    return by_topic[topic_id]
