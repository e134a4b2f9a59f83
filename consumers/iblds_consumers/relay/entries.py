"""What the pending topic holds: events, labels and answers under the hash of their id."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import TypeAlias

from iblds.core.values import Identifier
from iblds.storage.formats import Format

EVENT, LABEL, ANSWER = range(3)

Entry: TypeAlias = tuple[int, int, int, int, str, bytes, bytes | None]
"""Key, kind, own time, record's timestamp, stream, a query or a label, and an answer, in JSON.

Times are in milliseconds. Plain tuples, because they go to SQLite by the million.
"""

BLOCK_FORMAT = Format("block of pending entries", b"pend", list[Entry])
LARGEST_ENTRY = 400_000
_BLOCK_BYTES, _BYTES_BESIDE_BODY = 400_000, 40
_INDEX_BITS = 14
_HASHER = blake2b(digest_size=8)


def key_of(id: Identifier) -> int:
    """7 and "7" are one id. Among 5 million that wait, one new id in 10¹² has another's key."""
    hasher = _HASHER.copy()  # quicker than making one
    hasher.update(str(id).encode())
    return int.from_bytes(hasher.digest(), signed=True)


def number_at(offset: int) -> int:
    """The entries of a partition are numbered in order. This is a block's first."""
    return offset << _INDEX_BITS


def offset_of(number: int) -> int:
    return number >> _INDEX_BITS


class Blocks:
    """Entries on their way to the pending topic. One record holds many, which saves CPU."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._entries: list[Entry] = []
        self._unanswered: dict[int, int] = {}
        self.size = 0

    def add(self, entry: Entry) -> None:
        """An answer that is quick enough becomes part of its event, and saves an entry."""
        key, kind, _, _, _, body, answer = entry
        self.size += len(answer or body) + _BYTES_BESIDE_BODY
        if kind == EVENT:
            self._unanswered.setdefault(key, len(self._entries))
        elif kind == ANSWER and (at := self._unanswered.pop(key, None)) is not None:
            self._entries[at] = (*self._entries[at][:-1], answer)
            return
        self._entries.append(entry)

    def sealed(self) -> Iterator[tuple[int, bytes]]:
        """Each block with its partition."""
        blocks: list[list[Entry]] = [[] for _ in range(self._partitions)]
        sizes = [0] * self._partitions
        for entry in self._entries:
            key, _, _, _, stream, body, answer = entry
            at = key % self._partitions
            blocks[at].append(entry)
            sizes[at] += 4 * len(stream) + len(body) + len(answer or b"") + _BYTES_BESIDE_BODY
            if sizes[at] >= _BLOCK_BYTES:
                yield at, BLOCK_FORMAT.seal(blocks[at])
                blocks[at], sizes[at] = [], 0
        yield from ((at, BLOCK_FORMAT.seal(rest)) for at, rest in enumerate(blocks) if rest)
