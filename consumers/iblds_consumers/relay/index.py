"""Where the entries of a partition are, by id and by time: 25 bytes for each, in sorted runs.

Each question is asked for many ids at once. Asking a B-tree for each would take a third of a
relay's CPU.
"""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from iblds_consumers.relay.entries import Block

Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

# Further entries of one id are not looked at, so that a wrong --id cannot stall the join.
_MOST_OF_ID = 1_000
_LONGEST_RUN = 250_000
_GROWTH = 4


class Columns(NamedTuple):
    keys: Integers
    numbers: Integers
    times: Integers
    kinds: NDArray[np.int8]

    @classmethod
    def of(cls, block: Block, first_number: int) -> Self:
        keys, times = (np.frombuffer(own, "<i8") for own in (block.keys, block.times))
        numbers = np.arange(first_number, first_number + len(keys), dtype=np.int64)
        return cls(keys, numbers, times, np.frombuffer(block.kinds, np.int8))

    def at(self, places: Integers | Mask) -> "Columns":
        return Columns(
            self.keys[places], self.numbers[places], self.times[places], self.kinds[places]
        )


class Run:
    """Entries with neighbouring numbers, by key and then by number. Never empty."""

    def __init__(self, entries: Columns) -> None:
        self.size = len(entries.keys)
        self.entries = _on_disk(entries) if self.size >= _LONGEST_RUN else entries
        self.first, self.last = int(entries.numbers.min()), int(entries.numbers.max())
        self.oldest, self.newest = int(entries.times.min()), int(entries.times.max())

    def find(self, keys: Integers) -> Columns | None:
        own = self.entries.keys
        starts = own.searchsorted(keys)
        is_found = own.take(starts, mode="clip") == keys
        if not is_found.any():
            return None
        starts = starts[is_found]
        counts = own.searchsorted(keys[is_found], "right") - starts
        return self.entries.at(_spans(starts, np.minimum(counts, _MOST_OF_ID)))


class Index:
    def __init__(self) -> None:
        self._runs: list[Run] = []

    def add(self, entries: Columns) -> None:
        """Short runs are merged as they come, so there are few to search."""
        parts, size, runs = [entries], len(entries.keys), self._runs
        while runs and runs[-1].size < min(_GROWTH * size, _LONGEST_RUN):
            size += runs[-1].size
            parts.insert(0, runs.pop().entries)
        runs.append(Run(_merged(parts)))

    def runs(self, start: int, end: int) -> Iterator[Run]:
        """Those that may hold numbers from `start` and below `end`, in order."""
        return (run for run in self._runs if run.last >= start and run.first < end)

    def find(self, keys: Integers, end: int) -> Columns:
        """The entries of distinct keys that are numbered below `end`: by key, kind and number."""
        found = _merged([own for run in self.runs(0, end) if (own := run.find(keys))])
        if len(found.keys) > _MOST_OF_ID:
            is_surplus = found.keys[_MOST_OF_ID:] == found.keys[:-_MOST_OF_ID]
            found = found.at(np.append(np.ones(_MOST_OF_ID, bool), ~is_surplus))
        found = found.at(found.numbers < end)
        return found.at(np.lexsort((found.kinds, found.keys)))

    def forget(self, end: int) -> None:
        self._runs = [
            run if run.first >= end else Run(run.entries.at(run.entries.numbers >= end))
            for run in self._runs
            if run.last >= end
        ]


def starts_in(keys: Integers) -> Integers:
    """Where each of some sorted keys occurs first."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first)


def _merged(parts: Sequence[Columns]) -> Columns:
    if not parts:
        return Columns.of(Block(b"", b"", b"", []), 0)
    whole = Columns(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.at(whole.keys.argsort(kind="stable"))


def _spans(starts: Integers, counts: Integers) -> Integers:
    ends = counts.cumsum()
    places: Integers = np.repeat(starts - ends + counts, counts) + np.arange(ends[-1])
    return places


def _on_disk(entries: Columns) -> Columns:
    """Mapped from an unnamed file, so the system may take its memory back."""
    with tempfile.TemporaryFile() as file:
        file.writelines(column.data for column in entries)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    size = len(entries.keys)
    keys, numbers, times = np.frombuffer(mapped, np.int64, 3 * size).reshape(3, size)
    return Columns(keys, numbers, times, np.frombuffer(mapped, np.int8, size, 24 * size))
