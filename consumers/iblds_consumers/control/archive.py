"""Reads a partition's past from Kafka: old input records, and snapshots in the history topic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple, Self, cast

from iblds.core.erasure import Erasure
from iblds.errors import SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_at, offset_ranges, read_offsets
from iblds.wire.records import KafkaRecord
from iblds_consumers.control.commands import COMMAND_FORMAT, COMMAND_KEY, Command
from iblds_consumers.control.erasure_secrets import read_secret
from iblds_consumers.runtime.state.layout import (
    ENTRY,
    ENTRY_FORMAT,
    ChangelogKey,
    KeyCounts,
    StreamRecords,
    StreamState,
    history_records,
    parse_history_key,
)

_BATCH_SIZE = 500
BYTES_PER_STEP = 2_000_000
# Only a record this short is decoded to see whether it closes a restore point.
_MAX_CLOSING_BYTES = 64


class StoredPoint(NamedTuple):
    """The records of a restore point in the history topic: an old snapshot with its journal."""

    time_ms: int
    stream: str
    records: StreamRecords
    key_counts: KeyCounts
    """The keys to overwrite or delete in a rewrite."""

    def open(self) -> StreamState | None:
        """Returns None if it is corrupt, or a part is missing."""
        try:
            return self.records.open()
        except SnapshotError:
            return None


class SnapshotHistory:
    """Reads one partition of the history topic, and holds only a few restore points at a time.

    It yields a list for each `BYTES_PER_STEP` read, so the caller can do other work in between.
    """

    def __init__(self, cluster: Cluster, topic: str | None, partition: int) -> None:
        self._cluster, self._topic, self._partition = cluster, topic or "", partition

    def offsets(self) -> range:
        if not self._topic:
            return range(0)
        return offset_ranges(self._cluster, self._topic, [self._partition])[self._partition]

    def offset_at(self, time_ms: int) -> int | None:
        """Returns the offset of the first record that was archived at or after this time."""
        return offset_at(self._cluster, self._topic, self._partition, time_ms)

    def points(self, only: str | None, offsets: range) -> Iterator[list[StoredPoint]]:
        """Yields the points at these offsets, of all streams or of the stream `only`.

        Until Kafka has compacted them, these include a point's versions from before an erasure.
        """
        return _assembled(self._records(only, offsets))

    def states(self, stream: str) -> Iterator[StreamState]:
        points = chain.from_iterable(self.points(stream, self.offsets()))
        return filter(None, map(StoredPoint.open, points))

    def latest_points(self, only: str | None) -> Iterator[list[StoredPoint]]:
        """Yields the latest version of every point. It reads the partition twice."""
        offsets = self.offsets()
        starts: dict[tuple[int, str], int] = {}
        counts: defaultdict[tuple[int, str], KeyCounts] = defaultdict(KeyCounts)
        for records in self._records(only, offsets):
            for offset, time_ms, key, _ in records:
                if key.starts_snapshot:
                    starts[time_ms, key.stream] = offset
                counts[time_ms, key.stream] = counts[time_ms, key.stream].including(key)
            yield []
        latest = (
            [own for own in records if own.offset >= starts.get((own.time_ms, own.key.stream), 0)]
            for records in self._records(only, offsets)
        )
        for points in _assembled(latest):
            yield [point._replace(key_counts=counts[point[:2]]) for point in points]

    def rewrite(self, stored: StoredPoint, point: StreamState | None, outbox: Outbox) -> None:
        """Replaces a restore point in the history topic, or deletes it if `point` is None."""
        records = StreamRecords.of(point) if point else StreamRecords()
        for key, value in history_records(*stored[:2], records, stored.key_counts):
            outbox.send(self._topic, key, value, self._partition)

    def _records(self, only: str | None, offsets: range) -> Iterator[list["_HistoryRecord"]]:
        batch, size = [], 0
        for record in read_offsets(self._cluster, self._topic, {self._partition: offsets}):
            if (parsed := parse_history_key(record.key())) and only in (None, parsed[1].stream):
                batch.append(_HistoryRecord(record.offset() or 0, *parsed, record.value()))
            if (size := size + len(record) + BYTES_PER_STEP // _BATCH_SIZE) >= BYTES_PER_STEP:
                yield batch
                batch, size = [], 0
        yield batch


class _HistoryRecord(NamedTuple):
    """A chunk or a journal entry of the restore point of one time."""

    offset: int
    time_ms: int
    key: ChangelogKey
    value: bytes | None


def _assembled(batches: Iterable[list[_HistoryRecord]]) -> Iterator[list[StoredPoint]]:
    """Yields each point at its closing entry, and at the end those that have none."""
    unclosed: defaultdict[tuple[int, str], StreamRecords] = defaultdict(StreamRecords)

    def take(name: tuple[int, str]) -> StoredPoint:
        records = unclosed.pop(name)
        return StoredPoint(*name, records, records.key_counts)

    for batch in batches:
        closed = []
        for _, time_ms, key, value in batch:
            if key.starts_snapshot:
                unclosed.pop((time_ms, key.stream), None)
            if value is not None:
                unclosed[time_ms, key.stream].set(key.kind, key.number, value)
                if key.kind == ENTRY and _is_closing(value):
                    closed.append(take((time_ms, key.stream)))
        yield closed
    yield list(map(take, list(unclosed)))


def _is_closing(entry: bytes) -> bool:
    with suppress(SnapshotError):
        return len(entry) <= _MAX_CLOSING_BYTES and ENTRY_FORMAT.deserialize(entry).is_closing
    return False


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
        """Yields the input records at these offsets. Stable ones have been read by a worker."""
        ranges = {self._partition: offsets}
        records = read_offsets(self._cluster, self._input_topic, ranges, are_stable=are_stable)
        while batch := list(islice(records, _BATCH_SIZE)):
            yield cast(list[KafkaRecord], batch)
