"""Reads a partition's earlier input records, and gives access to its restore points."""

from collections.abc import Iterator
from itertools import islice
from typing import Self, cast

from iblds.core.erasure import Erasure
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_at, offset_ranges, read_offsets
from iblds.wire.records import KafkaRecord
from iblds_consumers.control.commands import COMMAND_FORMAT, COMMAND_KEY, Command
from iblds_consumers.control.erasure_secrets import read_secret
from iblds_consumers.control.snapshot_history import SnapshotHistory

_BATCH_SIZE = 500


class PartitionArchive:
    """Gives a command access to one partition's earlier input records and restore points."""

    def __init__(
        self, cluster: Cluster, input_topic: str, history_topic: str | None, partition: int
    ) -> None:
        self._cluster, self._input_topic, self._partition = cluster, input_topic, partition
        self._history_topic = history_topic

    @classmethod
    def of_learner(cls, cluster: Cluster, learner: str, partition: int) -> Self:
        history = cluster.settings.history(learner)
        exists = cluster.describe(history) is not None
        return cls(cluster, cluster.settings.examples, history if exists else None, partition)

    def history(self) -> SnapshotHistory:
        return SnapshotHistory(self._cluster, self._history_topic, self._partition)

    def with_secret(self, erasure: Erasure) -> Erasure:
        """Returns the erasure of a command in the form that can be applied."""
        return erasure.with_secret(read_secret(self._cluster, erasure.secret_id))

    def append(self, command: Command, partition: int, outbox: Outbox) -> None:
        outbox.send(self._input_topic, COMMAND_KEY, COMMAND_FORMAT.serialize(command), partition)

    def offsets(self) -> range:
        return offset_ranges(self._cluster, self._input_topic, [self._partition])[self._partition]

    def first_offset(self) -> int:
        return self.offsets().start

    def offset_at(self, time_ms: int) -> int:
        """Returns the offset of the first input record from this time on, or else the end."""
        offset = offset_at(self._cluster, self._input_topic, self._partition, time_ms)
        return self.offsets().stop if offset is None else offset

    def time_at(self, offset: int) -> int:
        """Returns the timestamp of the first input record at or after the offset."""
        retained = self.offsets()
        ranges = {self._partition: range(max(offset, retained.start), retained.stop)}
        first = next(read_offsets(self._cluster, self._input_topic, ranges), None)
        return 2**62 if first is None else first.timestamp()[1]

    def batches(self, offsets: range, *, are_stable: bool = True) -> Iterator[list[KafkaRecord]]:
        """Yields the input records at these offsets, in batches.

        `are_stable` says that the offsets are known to be committed, because a worker has read
        them.
        """
        ranges = {self._partition: offsets}
        records = read_offsets(self._cluster, self._input_topic, ranges, are_stable=are_stable)
        while batch := list(islice(records, _BATCH_SIZE)):
            yield cast(list[KafkaRecord], batch)
