"""Defines the records that hold checkpoints in a compacted changelog partition.

A stream is stored as a snapshot (its "base"), split into chunks, and a journal of numbered entries.
The first chunk of a snapshot supersedes all earlier records of that stream. Each checkpoint ends
with the partition's manifest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from iblds.errors import SnapshotError
from iblds.storage.formats import Format
from iblds_consumers.forwarding import ForwardingState

CHUNK_BYTES = 500_000
MANIFEST_KEY = b"manifest"
CHUNK, ENTRY = "chunk", "entry"

StateRecord = tuple[bytes, bytes | None]
"""The key and the value of a changelog record. A value of None is a tombstone."""


class CommandReceipt(NamedTuple):
    """The result of the command at one offset of the input topic."""

    offset: int
    changed: int
    """The number of streams that the command changed."""
    problem: str | None = None


class Manifest(msgspec.Struct, frozen=True):
    """The last record of a partition's checkpoint, which says where to resume reading."""

    resume_offset: int
    topic_id: str
    partitions: int
    is_keyed: bool
    """False if a release before 0.3 wrote it under --one-stream, which ignored record keys."""
    label: str | None = None
    """The field that labels were last taken from, if that is known."""
    receipts: tuple[CommandReceipt, ...] = ()
    is_history_learned: bool = False
    """Whether a relay's `EndOfHistory` lies before the offset to resume at."""
    forwarding: ForwardingState = ForwardingState()


class SkippedRange(NamedTuple):
    """A range of input offsets that a rollback left out."""

    start: int
    end: int
    command_offset: int
    """The offset of the rollback command."""
    is_to_point_in_time: bool
    """Whether the rollback went back to a point in time and left out everything after it."""


class Lineage(NamedTuple):
    """Describes which input records a stream's state was built from.

    A reset or an import starts a new lineage.
    """

    created_ms: int = 0
    """The time of the first snapshot. It identifies the older snapshots of this lineage."""
    origin_offset: int | None = None
    """The offset of the stream's first record or import command, or None if there is neither."""
    skips: tuple[SkippedRange, ...] = ()


class Snapshot(NamedTuple):
    """A stream's full state, after it has processed the input up to `last_offset`."""

    last_offset: int
    state: bytes
    time_ms: int = 0
    lineage: Lineage = Lineage()

    @classmethod
    def first(cls, last_offset: int, state: bytes, time_ms: int) -> "Snapshot":
        """Creates a snapshot that starts a new lineage."""
        return cls(last_offset, state, time_ms, Lineage(time_ms))


class JournalEntry(NamedTuple):
    """The changes to one stream between two checkpoints, in parts that can be replayed."""

    last_offset: int
    parts: list[bytes]
    time_ms: int
    since: int = 0
    """The stream has no input record between its previous state and this offset."""

    @classmethod
    def closing(cls, since: int) -> "JournalEntry":
        """Creates the empty entry that ends the journal of a replaced snapshot."""
        return cls(-1, [], 0, since)

    @property
    def is_closing(self) -> bool:
        return not self.time_ms and not self.parts


MANIFEST_FORMAT = Format("manifest", b"mani", Manifest)
SNAPSHOT_FORMAT = Format("snapshot", b"snap", Snapshot)
ENTRY_FORMAT = Format("journal entry", b"jour", JournalEntry)


class ChangelogKey(NamedTuple):
    """The key of a snapshot chunk or a journal entry, encoded as `kind/number/stream`."""

    kind: str
    number: int
    stream: str

    @classmethod
    def parse(cls, key: bytes | None) -> Self | None:
        """Returns None for any other key, such as the manifest's."""
        kind, _, rest = (key or b"").decode(errors="replace").partition("/")
        number, _, stream = rest.partition("/")
        is_valid = kind in (CHUNK, ENTRY) and number.isdecimal() and len(number) < 10
        return cls(kind, int(number), stream) if is_valid else None

    @property
    def starts_snapshot(self) -> bool:
        """Whether this is the key of a snapshot's first chunk."""
        return self.number == 0 and self.kind == CHUNK

    def encode(self) -> bytes:
        return f"{self.kind}/{self.number}/{self.stream}".encode()


class KeyCounts(NamedTuple):
    """The numbers of chunk keys and entry keys that a stream uses in the changelog."""

    chunks: int = 0
    entries: int = 0

    def including(self, key: ChangelogKey) -> "KeyCounts":
        if key.kind == CHUNK:
            return self._replace(chunks=max(self.chunks, key.number + 1))
        return self._replace(entries=max(self.entries, key.number + 1))


class StreamState(NamedTuple):
    """A stream's deserialized checkpoint: a snapshot and the journal entries after it."""

    base: Snapshot
    entries: list[JournalEntry]

    @property
    def last_offset(self) -> int:
        return self.entries[-1].last_offset if self.entries else self.base.last_offset

    @property
    def time_ms(self) -> int:
        return self.entries[-1].time_ms if self.entries else self.base.time_ms

    @property
    def journal(self) -> list[bytes]:
        return [part for entry in self.entries for part in entry.parts]

    def without_offsets(self, now_ms: int) -> "StreamState":
        """Returns the same state for a new input partition, where the old offsets are invalid."""
        entries = [entry._replace(last_offset=-1, since=0) for entry in self.entries if entry.parts]
        return StreamState(Snapshot.first(-1, self.base.state, now_ms), entries)


@dataclass(slots=True)
class StreamRecords:
    """A stream's serialized chunks and journal entries. Only `open` deserializes them."""

    chunks: dict[int, bytes] = field(default_factory=dict)
    entries: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, state: StreamState) -> Self:
        data = SNAPSHOT_FORMAT.serialize(state.base)
        chunks = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
        return cls(
            dict(enumerate(chunks)), dict(enumerate(map(ENTRY_FORMAT.serialize, state.entries)))
        )

    @property
    def size(self) -> int:
        return sum(map(len, self.chunks.values())) + sum(map(len, self.entries.values()))

    @property
    def key_counts(self) -> KeyCounts:
        return KeyCounts(max(self.chunks, default=-1) + 1, max(self.entries, default=-1) + 1)

    def set(self, kind: str, number: int, value: bytes | None) -> None:
        values = self.chunks if kind == CHUNK else self.entries
        if value is None:
            values.pop(number, None)
        else:
            values[number] = value

    def with_closing_entry(self, since: int) -> Self:
        """Appends a closing entry in place. `since` is the offset of the stream's next record."""
        self.entries[len(self.entries)] = ENTRY_FORMAT.serialize(JournalEntry.closing(since))
        return self

    def as_restore_point(self, stream: str, since: int) -> list[StateRecord]:
        """Returns the records for the history topic, of a stream that ends here."""
        closed = StreamRecords(self.chunks, dict(self.entries)).with_closing_entry(since)
        return history_records(self.open().base.time_ms, stream, closed, KeyCounts())

    def open(self) -> StreamState:
        """Deserializes the records. Raises `SnapshotError` if one is missing or corrupt."""
        if self.key_counts != (len(self.chunks), len(self.entries)) or not self.chunks:
            raise SnapshotError("the checkpoint is corrupt: a chunk or a journal entry is missing")
        chunks, entries = (
            [values[number] for number in range(len(values))]
            for values in (self.chunks, self.entries)
        )
        base = SNAPSHOT_FORMAT.deserialize(b"".join(chunks))
        return StreamState(base, list(map(ENTRY_FORMAT.deserialize, entries)))

    def replacing(self, stream: str, stored: KeyCounts) -> Iterator[StateRecord]:
        """Yields these records, and tombstones for the `stored` keys that they do not use."""
        for kind, values, stored_count in zip(
            (CHUNK, ENTRY), (self.chunks, self.entries), stored, strict=True
        ):
            for number in range(max(len(values), stored_count)):
                yield ChangelogKey(kind, number, stream).encode(), values.get(number)


@dataclass
class StoredPartition:
    """The contents of a changelog partition, built by applying its records in order."""

    manifest_bytes: bytes | None = None
    streams: dict[str, StreamRecords] = field(default_factory=dict)

    def apply(self, key: bytes | None, value: bytes | None) -> None:
        if key == MANIFEST_KEY:
            self.manifest_bytes = value
        elif parsed := ChangelogKey.parse(key):
            records = self.streams.pop(parsed.stream, None)
            if records is None or parsed.starts_snapshot:
                records = StreamRecords()
            records.set(parsed.kind, parsed.number, value)
            if records.chunks or records.entries:
                self.streams[parsed.stream] = records

    def manifest(self) -> Manifest | None:
        return (
            None
            if self.manifest_bytes is None
            else MANIFEST_FORMAT.deserialize(self.manifest_bytes)
        )


def manifest_record(manifest: Manifest | None) -> StateRecord:
    return MANIFEST_KEY, None if manifest is None else MANIFEST_FORMAT.serialize(manifest)


def history_records(
    snapshot_time_ms: int, stream: str, records: StreamRecords, stored: KeyCounts
) -> list[StateRecord]:
    """Returns the records for the history topic, whose keys start with the snapshot's time."""
    return [
        (b"%d/%b" % (snapshot_time_ms, key), value)
        for key, value in records.replacing(stream, stored)
    ]


def parse_history_key(history_key: bytes | None) -> tuple[int, ChangelogKey] | None:
    """Parses a history topic key into its snapshot's time and a changelog key."""
    time_ms, _, rest = (history_key or b"").partition(b"/")
    key = ChangelogKey.parse(rest)
    return (int(time_ms), key) if key and time_ms.isdigit() and len(time_ms) < 20 else None
