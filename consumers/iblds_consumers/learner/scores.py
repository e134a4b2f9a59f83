"""Encodes the messages that a learner writes to the scores topic."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from iblds.metrics.drift.query_windows import QueryWindow
from iblds.metrics.messages import VERSION, ScoresMessage
from iblds.metrics.scores import Scores
from iblds.wire.messages import MAX_RECORD_BYTES, encode
from iblds_consumers.contract import PartitionId


class ScoresEncoder(NamedTuple):
    """Encodes scores, query windows and deletions for one learner and input partition."""

    learner: str
    partition_id: PartitionId

    def encode_scores(self, scores: Scores) -> Iterator[bytes]:
        """Yields the scores as one record, or as several if one would be too large for Kafka."""
        value = encode(self._message(scores))
        if len(value) <= MAX_RECORD_BYTES:
            yield value
            return
        positions = sorted({*scores.positions, *(check.position for check in scores.checks)})
        if len(positions) < 2:  # the names of the classes alone fill a record
            yield encode(self._message(replace(scores, classes=[], proba=None, served=None)))
        else:
            middle = positions[len(positions) // 2 - 1]
            yield from self.encode_scores(scores.up_to(middle))
            yield from self.encode_scores(scores.after(middle))

    def encode_query_window(self, window: QueryWindow) -> bytes:
        return encode(replace(self._message(_no_scores()), queries=window))

    def encode_deletion(self) -> bytes:
        """Encodes the message that tells metrics workers that the stream was deleted."""
        return encode(replace(self._message(_no_scores()), has_ended=True))

    def _message(self, scores: Scores) -> ScoresMessage:
        topic_id, partition = self.partition_id
        return ScoresMessage(
            learner=self.learner,
            topic_id=topic_id,
            partition=partition,
            version=VERSION,
            scores=scores,
        )


def _no_scores() -> Scores:
    """Returns empty scores. Offset -1 makes metrics workers skip these scores."""
    return Scores(-1, [], [], [], [], {})
