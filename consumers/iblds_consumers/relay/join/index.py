"""Indexes the entries of a pending partition by id and time, in sorted runs of 29 bytes an entry.

Every lookup takes many ids at once. A B-tree lookup for each id would take a third of a relay's CPU
time.
"""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from iblds.job.entries import EVENT, Block, decode_page

Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

# Further entries of one id, stream and kind are ignored, so a wrong --id cannot stall the join.
MAX_ENTRIES_PER_KIND = 1_000
# A run of this many entries is not merged any further, and moves to disk.
_FULL_RUN_SIZE = 250_000
_MERGE_RATIO = 4


class IndexColumns(NamedTuple):
    """The key, sequence number, time, stream and kind of some entries, as parallel arrays."""

    keys: Integers
    numbers: Integers
    times: Integers
    streams: NDArray[np.uint32]
    """A hash of the stream, or 0 where it is unknown or the job has only one."""
    kinds: NDArray[np.int8]

    @classmethod
    def of(cls, block: Block, first_number: int, *, has_streams: bool = False) -> Self:
        keys, times = (np.frombuffer(column, "<i8") for column in (block.keys, block.times))
        numbers = np.arange(first_number, first_number + len(keys), dtype=np.int64)
        streams = np.zeros(len(keys), np.uint32)
        if has_streams:
            names = (entry[4] for page in block.pages for entry in decode_page(page))
            streams[:] = [crc32(name.encode()) | 1 if name else 0 for name in names]
        return cls(keys, numbers, times, streams, np.frombuffer(block.kinds, np.int8))

    def select(self, indices: Integers | Mask) -> "IndexColumns":
        return IndexColumns._make(column[indices] for column in self)


class SortedRun:
    """A non-empty run of entries with neighbouring numbers, sorted by key and then by number."""

    def __init__(self, entries: IndexColumns) -> None:
        self.size = len(entries.keys)
        self.entries = _move_to_disk(entries) if self.size >= _FULL_RUN_SIZE else entries
        self.first, self.last = int(entries.numbers.min()), int(entries.numbers.max())
        times, limits = entries.times[entries.kinds == EVENT], np.iinfo(np.int64)
        self.oldest_event = int(times.min(initial=limits.max))
        self.newest_event = int(times.max(initial=limits.min))

    def find(self, keys: Integers) -> IndexColumns | None:
        """Returns this run's entries with the given keys, or None if it has none."""
        run_keys = self.entries.keys
        starts = run_keys.searchsorted(keys)
        is_found = run_keys.take(starts, mode="clip") == keys
        if not is_found.any():
            return None
        starts = starts[is_found]
        counts = run_keys.searchsorted(keys[is_found], "right") - starts
        is_under_limit = counts <= MAX_ENTRIES_PER_KIND
        indices = [_expand_ranges(starts[is_under_limit], counts[is_under_limit])]
        for start, count in zip(starts[~is_under_limit], counts[~is_under_limit], strict=True):
            rows = slice(start, start + count)
            indices.append(
                start + _within_limit(self.entries.kinds[rows], self.entries.streams[rows])
            )
        return self.entries.select(np.concatenate(indices))


class EntryIndex:
    """Finds entries by key. It holds a list of sorted runs, oldest first, like an LSM tree."""

    def __init__(self) -> None:
        self._runs: list[SortedRun] = []

    def add(self, entries: IndexColumns) -> None:
        """Adds a run, and merges it with short earlier runs so that few runs need searching."""
        parts, size, runs = [entries], len(entries.keys), self._runs
        while runs and runs[-1].size < min(_MERGE_RATIO * size, _FULL_RUN_SIZE):
            size += runs[-1].size
            parts.insert(0, runs.pop().entries)
        merged = concatenate(parts)
        runs.append(SortedRun(merged.select(merged.keys.argsort(kind="stable"))))

    def runs(self, start: int, end: int) -> Iterator[SortedRun]:
        """Yields, in order, the runs that may hold numbers in `range(start, end)`."""
        return (run for run in self._runs if run.last >= start and run.first < end)

    def find(self, keys: Integers, end: int) -> IndexColumns:
        """Returns the entries with these keys and a number below `end`.

        The result is sorted by key, kind and number. `keys` must hold no duplicates.
        """
        matches = concatenate([part for run in self.runs(0, end) if (part := run.find(keys))])
        matches = matches.select(matches.numbers < end)
        matches = matches.select(np.lexsort((matches.kinds, matches.keys)))
        if not (matches.keys[MAX_ENTRIES_PER_KIND:] == matches.keys[:-MAX_ENTRIES_PER_KIND]).any():
            return matches
        return matches.select(_within_limit(matches.keys, matches.kinds, matches.streams))

    def delete_before(self, end: int) -> None:
        self._runs = [
            run if run.first >= end else SortedRun(run.entries.select(run.entries.numbers >= end))
            for run in self._runs
            if run.last >= end
        ]


def _within_limit(*columns: NDArray[np.integer]) -> Integers:
    """Returns the ascending indices of the rows that are among the first with their values."""
    order, limit = np.lexsort(columns), MAX_ENTRIES_PER_KIND
    is_within = np.ones(len(order), bool)
    is_within[limit:] = np.logical_or.reduce(
        [column[order[limit:]] != column[order[:-limit]] for column in columns]
    )
    return np.sort(order[is_within])


def group_starts(*columns: NDArray[np.integer]) -> Integers:
    """Returns the index at which each run of equal rows starts."""
    is_first = np.ones(len(columns[0]), bool)
    is_first[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(is_first)


def concatenate(parts: Sequence[IndexColumns]) -> IndexColumns:
    if not parts:
        return IndexColumns.of(Block(b"", b"", b"", []), 0)
    return IndexColumns(*map(np.concatenate, zip(*parts, strict=True)))


def _expand_ranges(starts: Integers, counts: Integers) -> Integers:
    """Concatenates `range(start, start + count)` for each start and count."""
    ends = counts.cumsum()
    indices: Integers = np.repeat(starts - ends + counts, counts) + np.arange(counts.sum())
    return indices


def _move_to_disk(entries: IndexColumns) -> IndexColumns:
    """Maps the columns from an unnamed file, so the operating system can reclaim their memory."""
    with tempfile.TemporaryFile() as file:
        file.writelines(column.data for column in entries)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    size = len(entries.keys)
    keys, numbers, times = np.frombuffer(mapped, np.int64, 3 * size).reshape(3, size)
    streams = np.frombuffer(mapped, np.uint32, size, 24 * size)
    return IndexColumns(
        keys, numbers, times, streams, np.frombuffer(mapped, np.int8, size, 28 * size)
    )
