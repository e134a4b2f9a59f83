"""The entries of the pending topic: events, labels and answers, under the hash of their id."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from iblds.storage.formats import Format

KINDS = range(3)
EVENT, LABEL, ANSWER = KINDS
EXAMPLE = 3
"""An event whose label is in the place of the answer. It gets its features, and is not joined."""

Entry: TypeAlias = tuple[int, int, int, int, str, bytes, bytes | None]
"""The key, kind, own time, record's timestamp, stream, query or label, and answer of one entry.

Times are in milliseconds, and the last two are JSON. It is a plain tuple, for speed.
"""

REFUSED_LABEL = b"null"
"""The body of a label whose record was refused. Its event must not get the default label."""

MAX_ENTRY_BYTES, MAX_ANSWER_BYTES = 400_000, 4_096
# A relay stops reading while this many bytes wait for a commit.
MAX_UNCOMMITTED_BYTES = 16_000_000
# Entries that arrive together are mostly read together, so they are encoded together.
PAGE_ENTRIES = 16
_BLOCK_BYTES, _BYTES_BESIDE_BODY = 400_000, 60
# These low bits of an entry's number count within its block. No block holds more entries.
_INDEX_BITS = 14

_encode_page = msgspec.msgpack.Encoder().encode
decode_page = msgspec.msgpack.Decoder(list[Entry]).decode


class Block(NamedTuple):
    """A batch of events, labels and answers, stored as one record of the pending topic.

    Entries are encoded in groups, the `pages`. A join can index them without decoding those.
    """

    keys: bytes
    times: bytes
    """Keys and times are little-endian integers of 64 bits."""
    kinds: bytes
    pages: list[bytes]

    @classmethod
    def of(cls, entries: list[Entry]) -> "Block":
        keys, kinds, times = islice(zip(*entries, strict=True), 3)
        starts = range(0, len(entries), PAGE_ENTRIES)
        pages = [_encode_page(entries[start : start + PAGE_ENTRIES]) for start in starts]
        return cls(
            np.array(keys, "<i8").tobytes(), np.array(times, "<i8").tobytes(), bytes(kinds), pages
        )


BLOCK_FORMAT = Format("block of pending entries", b"pend", Block)


def number_at(offset: int) -> int:
    """Returns the number of the first entry in the block at this offset of a partition."""
    return offset << _INDEX_BITS


def offset_of(number: int) -> int:
    return number >> _INDEX_BITS


@dataclass(slots=True)
class _OpenBlock:
    """The entries of a block that is still being filled."""

    entries: list[Entry] = field(default_factory=list)
    unanswered: dict[int, int] = field(default_factory=dict)
    """By key, the index of an event that has no answer yet."""
    size: int = 0


class BlockBuilder:
    """Packs entries into blocks for the pending topic. Many entries per record save CPU."""

    def __init__(self, partitions: int) -> None:
        self._filling = [_OpenBlock() for _ in range(partitions)]
        self._full: list[tuple[int, _OpenBlock]] = []

    @property
    def size(self) -> int:
        return sum(block.size for _, block in [*self._full, *enumerate(self._filling)])

    def add(self, entry: Entry) -> None:
        """Adds an entry. An answer whose event is in the same block is stored with that event."""
        key, kind, _, _, stream, body, answer = entry
        block = self._filling[partition := key % len(self._filling)]
        index = block.unanswered.pop(key, None) if kind == ANSWER else None
        if index is not None and stream in ("", block.entries[index][4]):
            block.entries[index] = (*block.entries[index][:-1], answer)
        else:
            if kind == EVENT:
                block.unanswered.setdefault(key, len(block.entries))
            block.entries.append(entry)
        block.size += len(answer or body) + 4 * len(stream) + _BYTES_BESIDE_BODY
        if block.size >= _BLOCK_BYTES:
            self._full.append((partition, block))
            self._filling[partition] = _OpenBlock()

    def serialized(self) -> Iterator[tuple[int, bytes]]:
        """Yields each block's partition and bytes."""
        for partition, block in [*self._full, *enumerate(self._filling)]:
            if block.entries:
                yield partition, BLOCK_FORMAT.serialize(Block.of(block.entries))
