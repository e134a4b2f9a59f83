"""Tracks what is stored for one stream, and builds the stream's part of each checkpoint.

A checkpoint either appends a journal entry or writes a new base snapshot. Nothing here does I/O.
"""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Self

from iblds_consumers.contract import JournalBuffer
from iblds_consumers.runtime.state.layout import (
    CHUNK_BYTES,
    ENTRY,
    ENTRY_FORMAT,
    ChangelogKey,
    JournalEntry,
    KeyCounts,
    Lineage,
    Snapshot,
    StateRecord,
    StreamRecords,
    StreamState,
    history_records,
)

# A new snapshot replaces the journal once the journal reaches any of these limits. The ratio
# compares the journal's size with the snapshot's.
_MAX_SIZE_RATIO, _MAX_ENTRIES, _MAX_REPLAY_SECONDS = 2, 1_000, 1.0
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
# With an audit trail, restore points are about this much learning apart.
_SECONDS_BETWEEN_POINTS = 2.0
# Above these limits, taking a snapshot takes longer than a query should wait.
_HEAVY_BYTES, _HEAVY_SECONDS = 1_000_000, 0.05


class StreamUpdate(NamedTuple):
    """The changelog records that one stream contributes to a checkpoint."""

    records: list[StateRecord]
    replaced: list[StateRecord]
    """The records of the replaced snapshot and its journal, to be kept in the history topic."""
    snapshot_bytes: int = 0
    """The size of the new snapshot, or 0 if the update is a journal entry or a deletion."""

    @property
    def size(self) -> int:
        return sum(len(key) + len(value or b"") for key, value in self.records + self.replaced)


@dataclass(slots=True)
class Journal:
    """Tracks one stream's stored snapshot, the entries after it and its unsaved changes."""

    last_offset: int = -1
    snapshot_bytes: int = 0
    snapshot_time_ms: int = 0
    saved_ms: int = 0
    """The time of the stream's last journal entry or snapshot."""
    lineage: Lineage = field(default_factory=Lineage)
    entries: int = 0
    entry_bytes: int = 0
    seconds: float = 0.0
    """The time that the events since the snapshot took to process, which a replay would repeat."""
    key_counts: KeyCounts = field(default_factory=KeyCounts)
    """An upper bound on the stored keys. A checkpoint that failed may still have been written."""
    changes: JournalBuffer = field(default_factory=lambda: JournalBuffer(0))
    earlier_seconds: float = inf
    """Like `seconds`, from the last archived snapshot to the current one. Infinite if unknown."""
    input_bytes: float = inf
    """The size of the stream's records since a snapshot was last archived."""
    is_edited: bool = False
    """Whether a command has changed the state since the snapshot, which is slow to replay."""
    dropped_history: list[StateRecord] = field(default_factory=list)
    """The history records of a deleted or replaced model, which the next checkpoint writes."""

    @classmethod
    def of(cls, stored: StreamRecords, state: StreamState) -> Self:
        """Creates the journal of a stream that has been restored from the changelog."""
        size, entries = len(state.base.state), len(state.entries)
        entry_bytes = sum(map(len, stored.entries.values()))
        times = state.base.time_ms, state.time_ms
        journal = cls(state.last_offset, size, *times, state.base.lineage, entries, entry_bytes)
        journal.key_counts, journal.changes = stored.key_counts, _new_buffer(size)
        return journal

    @property
    def is_long(self) -> bool:
        """Whether the journal has grown so much that a new snapshot should replace it."""
        return (
            self.entry_bytes > _MAX_SIZE_RATIO * self.snapshot_bytes
            or self.entries >= _MAX_ENTRIES
            or self.seconds > _MAX_REPLAY_SECONDS
        )

    @property
    def is_heavy(self) -> bool:
        """Whether taking a snapshot is slow enough to need the background thread."""
        return self.snapshot_bytes > _HEAVY_BYTES or self.seconds > _HEAVY_SECONDS

    def should_archive_snapshot(self, now_ms: int, *, has_trail: bool) -> bool:
        """Whether the current snapshot should move to the history topic when it is replaced.

        The last snapshot of each hour is kept. So is a first snapshot that cannot be rebuilt from
        the input topic, such as one that was imported while no worker ran.

        An audit trail keeps snapshots for long, and needs short replays. So a snapshot is then also
        kept after some seconds of learning, but apart from one a day, only once the input since the
        last one is as large as it is.
        """
        is_from_another_hour = self.snapshot_time_ms // _HOUR_MS != now_ms // _HOUR_MS
        if has_trail:
            is_far = self.earlier_seconds + self.seconds > _SECONDS_BETWEEN_POINTS
            is_due = (is_far or is_from_another_hour) and self.input_bytes >= self.snapshot_bytes
            is_from_another_day = self.snapshot_time_ms // _DAY_MS != now_ms // _DAY_MS
            return self.snapshot_bytes > 0 and (is_due or is_from_another_day)
        is_not_in_log = (
            self.lineage.origin_offset is None and self.snapshot_time_ms == self.lineage.created_ms
        )
        return self.snapshot_bytes > 0 and (is_from_another_hour or is_not_in_log)

    def keep_snapshot(self) -> None:
        """Makes a job with an audit trail archive the current snapshot when it is replaced."""
        self.earlier_seconds = self.input_bytes = inf

    def entry(self, stream: str, since: int, now_ms: int) -> StreamUpdate:
        """Returns the update that appends the unsaved changes as one journal entry."""
        value = ENTRY_FORMAT.serialize(
            JournalEntry(self.last_offset, self.changes.parts, now_ms, since)
        )
        self.key_counts = self.key_counts._replace(entries=self.entries + 1)
        return StreamUpdate([(ChangelogKey(ENTRY, self.entries, stream).encode(), value)], [])

    def base(self, stream: str, state: bytes, archived: StreamRecords, now_ms: int) -> StreamUpdate:
        """Returns the update that writes a new snapshot and moves `archived` to the history topic.

        Until a snapshot has committed, no journal entry may be written: after a failed checkpoint
        it would be unclear which snapshot the entry follows.
        """
        if not self.snapshot_bytes:
            self.lineage = self.lineage._replace(created_ms=now_ms)
        records = StreamRecords.of(
            StreamState(Snapshot(self.last_offset, state, now_ms, self.lineage), [])
        )
        self.key_counts = self.key_counts._replace(
            chunks=max(self.key_counts.chunks, len(records.chunks))
        )
        self.changes.force_snapshot()
        replaced = history_records(self.snapshot_time_ms, stream, archived, KeyCounts())
        return StreamUpdate(list(records.replacing(stream, self.key_counts)), replaced, len(state))

    def tombstones(self, stream: str) -> StreamUpdate:
        """Returns the update that deletes all of the stream's keys."""
        return StreamUpdate(list(StreamRecords().replacing(stream, self.key_counts)), [])

    def mark_committed(self, update: StreamUpdate, now_ms: int) -> None:
        self.saved_ms, self.dropped_history = now_ms, []
        if update.snapshot_bytes:
            if update.replaced and self.snapshot_bytes:
                self.earlier_seconds = self.input_bytes = 0
            self.earlier_seconds += self.seconds
            if self.is_edited:
                self.keep_snapshot()
                self.is_edited = False
            self.snapshot_bytes, self.snapshot_time_ms = update.snapshot_bytes, now_ms
            self.entries, self.entry_bytes, self.seconds = 0, 0, 0.0
            self.key_counts = KeyCounts(sum(value is not None for _, value in update.records))
        else:
            self.entries, self.entry_bytes = self.entries + 1, self.entry_bytes + update.size
        self.changes = _new_buffer(self.snapshot_bytes)


def _new_buffer(snapshot_bytes: int) -> JournalBuffer:
    """Returns an empty buffer for at most as many bytes as the snapshot or one chunk has."""
    return JournalBuffer(min(snapshot_bytes, CHUNK_BYTES))
