"""Reads a partition's past from Kafka: old input records, and snapshots in the history topic."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

from iblds.core.erasure import Erasure
from iblds.errors import SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_ranges, read_offsets, read_to_end
from iblds.wire.records import KafkaRecord
from iblds_consumers.control.commands import COMMAND_FORMAT, COMMAND_KEY, Command
from iblds_consumers.control.erasure_secrets import read_secret
from iblds_consumers.runtime.state.layout import (
    ChangelogKey,
    StreamRecords,
    StreamState,
    history_records,
    parse_history_key,
)
from iblds_consumers.runtime.state.local_store import LocalStateStore

_BATCH_SIZE = 500


class SnapshotHistory:
    """A local copy of one partition of the history topic.

    It holds restore points: old snapshots with their journals, each named `time_ms/stream`.
    """

    def __init__(self, cluster: Cluster, topic: str | None, partition: int) -> None:
        self._cluster, self._topic, self._partition = cluster, topic, partition
        self._local_store = LocalStateStore()

    def fetch(self, only: str | None) -> Iterator[bool]:
        """Reads the restore points of all streams, or of the stream `only`.

        It yields at intervals, so that the caller can do other work in between.
        """
        records = read_to_end(self._cluster, self._topic, [self._partition]) if self._topic else ()
        for count, record in enumerate(records, 1):
            if (parsed := parse_history_key(record.key())) and only in (None, parsed[1].stream):
                time_ms, key = parsed
                name = f"{time_ms}/{key.stream}"
                self._local_store.put(ChangelogKey(key.kind, key.number, name), record.value())
            if count % _BATCH_SIZE == 0 or len(record) > 100_000:
                yield True

    def names(self) -> list[str]:
        return list(filter(self._local_store.size_of, self._local_store.streams()))

    def point(self, name: str) -> StreamState | None:
        """Returns a restore point, or None if it is corrupt or retention has removed a part."""
        try:
            return self._local_store.records_of(name).open()
        except SnapshotError:
            return None

    def points(self) -> Iterator[StreamState]:
        return filter(None, map(self.point, self.names()))

    def rewrite(self, name: str, point: StreamState | None, outbox: Outbox) -> None:
        """Replaces a restore point in the history topic, or deletes it if `point` is None."""
        time_ms, _, stream = name.partition("/")
        records = StreamRecords.of(point) if point else StreamRecords()
        stored = self._local_store.records_of(name).key_counts
        for key, value in history_records(int(time_ms), stream, records, stored):
            outbox.send(self._topic or "", key, value, self._partition)


class PartitionArchive:
    """Gives a command access to one partition's earlier input records and restore points."""

    def __init__(
        self, cluster: Cluster, input_topic: str, history_topic: str | None, partition: int
    ) -> None:
        self._cluster, self._input_topic, self._partition = cluster, input_topic, partition
        self._history_topic = history_topic

    def history(self) -> SnapshotHistory:
        return SnapshotHistory(self._cluster, self._history_topic, self._partition)

    def with_secret(self, erasure: Erasure) -> Erasure:
        """Returns the erasure of a command in the form that can be applied."""
        return erasure.with_secret(read_secret(self._cluster, erasure.secret_id))

    def append(self, command: Command, partition: int, outbox: Outbox) -> None:
        outbox.send(self._input_topic, COMMAND_KEY, COMMAND_FORMAT.serialize(command), partition)

    def first_offset(self) -> int:
        return offset_ranges(self._cluster, self._input_topic, [self._partition])[
            self._partition
        ].start

    def batches(self, offsets: range) -> Iterator[list[KafkaRecord]]:
        """Yields the input records at these offsets, which a worker must already have read."""
        ranges = {self._partition: offsets}
        records = read_offsets(self._cluster, self._input_topic, ranges, are_stable=True)
        while batch := list(islice(records, _BATCH_SIZE)):
            yield cast(list[KafkaRecord], batch)
