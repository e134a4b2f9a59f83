"""Reads and rewrites the restore points in one partition of a learner's history topic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from iblds.errors import SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_at, offset_ranges, read_offsets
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

BYTES_PER_STEP = 2_000_000
# Each record counts as this much larger, which bounds a step of tiny records.
_RECORD_OVERHEAD_BYTES = 4_000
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
            [
                record
                for record in records
                if record.offset >= starts.get((record.time_ms, record.key.stream), 0)
            ]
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
            if (size := size + len(record) + _RECORD_OVERHEAD_BYTES) >= BYTES_PER_STEP:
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
