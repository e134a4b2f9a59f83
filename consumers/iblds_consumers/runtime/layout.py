"""How a checkpoint lies in a compacted partition: chunks for each stream, then a manifest."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from iblds.errors import SnapshotError
from iblds.storage.formats import Format
from iblds_consumers.runtime.task import Snapshot

CHUNK_BYTES = 500_000
_MANIFEST_KEY = b"manifest"

StateRecord = tuple[bytes, bytes | None]


class Manifest(msgspec.Struct, frozen=True):
    resume_offset: int
    topic_id: str
    partitions: int
    is_keyed: bool
    """False where a stream is a whole partition, and so never moves to another."""
    label: str | None = None
    """The field that labels were last taken from, where that is known."""


MANIFEST_FORMAT = Format("manifest", b"mani", Manifest)
SNAPSHOT_FORMAT = Format("snapshot", b"snap", Snapshot)


@dataclass
class StoredPartition:
    """The latest value of each key. Nothing is opened until it is asked for."""

    manifest_bytes: bytes | None = None
    chunks: dict[str, dict[int, bytes]] = field(default_factory=dict)

    def apply(self, key: bytes | None, value: bytes | None) -> None:
        if key == _MANIFEST_KEY:
            self.manifest_bytes = value
            return
        kind, _, rest = (key or b"").partition(b"/")
        index, _, name = rest.partition(b"/")
        if kind != b"chunk" or not index.isdigit():
            return
        stream = name.decode(errors="replace")
        own = self.chunks.setdefault(stream, {})
        if value is None:
            own.pop(int(index), None)
        else:
            own[int(index)] = value
        if not own:
            del self.chunks[stream]

    def manifest(self) -> Manifest | None:
        return None if self.manifest_bytes is None else MANIFEST_FORMAT.open(self.manifest_bytes)

    def snapshot(self, stream: str) -> Snapshot:
        own = self.chunks[stream]
        if sorted(own) != list(range(len(own))):
            raise SnapshotError("the snapshot is corrupt: a chunk is missing")
        return SNAPSHOT_FORMAT.open(b"".join(own[index] for index in range(len(own))))

    def chunk_counts(self) -> dict[str, int]:
        return {stream: max(own) + 1 for stream, own in self.chunks.items()}


def manifest_record(manifest: Manifest | None) -> StateRecord:
    return _MANIFEST_KEY, None if manifest is None else MANIFEST_FORMAT.seal(manifest)


def snapshot_records(stream: str, snapshot: Snapshot | None, stored: int) -> Iterator[StateRecord]:
    """The chunks of a snapshot, and tombstones for the rest of the `stored` ones."""
    data = b"" if snapshot is None else SNAPSHOT_FORMAT.seal(snapshot)
    for index in range(max(-(-len(data) // CHUNK_BYTES), stored)):
        chunk = data[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
        yield f"chunk/{index}/{stream}".encode(), chunk or None
