"""Keeps one partition of the pending topic on local disk, and finds its entries by id and time.

The store is only a copy. Its files are unnamed, so even kill -9 leaves nothing behind.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from iblds.job.entries import (
    ANSWER,
    EVENT,
    KINDS,
    LABEL,
    PAGE_ENTRIES,
    Block,
    Entry,
    decode_page,
)
from iblds_consumers.relay.join.bounds import NEVER, JoinBounds
from iblds_consumers.relay.join.index import (
    EntryIndex,
    IndexColumns,
    Integers,
    Mask,
    concatenate,
    group_starts,
)
from iblds_consumers.relay.join.matching import NumberedEntry

_MAX_IDS_PER_LOOKUP, _MAX_ROWS_PER_READ = 50_000, 2_000
_SETUP_SQL = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA secure_delete = OFF;
    PRAGMA temp_store = FILE;
    CREATE TABLE pages (first INTEGER PRIMARY KEY, entries);
"""


class PendingStore:
    """Stores the entries of one pending partition in SQLite, with an index by id."""

    def __init__(self, *, has_streams: bool = False) -> None:
        self.has_streams = has_streams
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SETUP_SQL)
        self._index = EntryIndex()
        self._work_times = self._work_keys = np.empty(0, np.int64)

    def add(self, first_number: int, block: Block) -> None:
        pages = zip(count(first_number, PAGE_ENTRIES), block.pages)
        self._db.executemany("INSERT INTO pages VALUES (?, ?)", pages)
        self._index.add(IndexColumns.of(block, first_number, has_streams=self.has_streams))

    def count_kinds(self, start: int, end: int) -> list[int]:
        """Counts the events, labels and answers whose numbers are in `range(start, end)`."""
        counts = np.zeros(len(KINDS), np.int64)
        for run in self._index.runs(start, end):
            kinds = run.entries.kinds[_is_between(run.entries, start, end)]
            counts += np.bincount(kinds, minlength=len(counts))
        return list(counts.tolist())

    def labels_between(self, start: int, end: int) -> IndexColumns:
        """Returns the labels whose numbers are in `range(start, end)`."""
        runs = (run.entries for run in self._index.runs(start, end))
        return concatenate(
            [e.select((e.kinds == LABEL) & _is_between(e, start, end)) for e in runs]
        )

    def event_keys(self, start: int, end: int) -> Integers:
        """Returns the keys of the events whose numbers are in `range(start, end)`."""
        runs = (run.entries for run in self._index.runs(start, end))
        keys = (e.keys[(e.kinds == EVENT) & _is_between(e, start, end)] for e in runs)
        return np.concatenate([np.empty(0, np.int64), *keys])

    def keys_with_event(self, keys: Integers, visible: int) -> Integers:
        entries = self._index.find(keys, visible)
        return np.unique(entries.keys[entries.kinds == EVENT])

    def event_times(self, visible: int, after_ms: int) -> Integers:
        """Returns the times of the visible events that are later than `after_ms`."""
        runs = (run.entries for run in self._index.runs(0, visible) if run.newest_event > after_ms)
        times = (
            e.times[(e.kinds == EVENT) & (e.numbers < visible) & (e.times > after_ms)] for e in runs
        )
        return np.concatenate([np.empty(0, np.int64), *times])

    def plan(
        self,
        before: JoinBounds,
        after: JoinBounds,
        done_up_to: tuple[int, int] | None,
        *,
        is_blocking: bool = False,
    ) -> int:
        """Queues the ids that a step may change, by time and key, skipping those already done.

        Returns how many of the step's new events lie past the limit on the events of one id.
        """
        keys, events, new_events = self._keys_touched(before, after), [], 0
        for batch in np.split(keys, range(_MAX_IDS_PER_LOOKUP, len(keys), _MAX_IDS_PER_LOOKUP)):
            found = self._index.find(batch, after.visible)
            events.append(_events_to_settle(found, before, after, is_blocking))
            new_events += int(((found.kinds == EVENT) & (found.numbers >= before.visible)).sum())
        times, keys = map(np.concatenate, zip(*events, strict=True))
        if done_up_to:
            time, key = done_up_to
            is_left = (times > time) | ((times == time) & (keys > key))
            times, keys = times[is_left], keys[is_left]
        order = np.lexsort((keys, times))
        order = order[group_starts(keys[order], times[order])]
        self._work_times, self._work_keys = times[order], keys[order]
        return self.count_kinds(before.visible, after.visible)[EVENT] - new_events

    def take_work(self, max_ids: int) -> list[tuple[int, int]]:
        """Removes the next ids from the queue, and returns the event time and key of each."""
        times, self._work_times = self._work_times[:max_ids], self._work_times[max_ids:]
        keys, self._work_keys = self._work_keys[:max_ids], self._work_keys[max_ids:]
        return list(zip(times.tolist(), keys.tolist(), strict=True))

    def rows_of(
        self, keys: Sequence[int], visible: int, times: Sequence[int] = ()
    ) -> Iterator[list[NumberedEntry]]:
        """Yields the visible entries of each key in turn, sorted by kind and then by number.

        With the `times` of the events to settle, the entries of other streams may be left out.
        """
        wanted = np.array(keys, np.int64)
        matches = self._index.find(np.unique(wanted), visible)
        if self.has_streams and times:
            matches = _of_streams_at(matches, times)
        if len(matches.keys) > _MAX_ROWS_PER_READ and (middle := len(keys) // 2):
            yield from self.rows_of(keys[:middle], visible, times[:middle])
            yield from self.rows_of(keys[middle:], visible, times[middle:])
            return
        indices = matches.numbers % PAGE_ENTRIES
        page_starts = (matches.numbers - indices).tolist()
        pages = {first: self._page(first) for first in set(page_starts)}
        entries = [
            pages[first][index] for first, index in zip(page_starts, indices.tolist(), strict=True)
        ]
        rows = list(zip(matches.numbers.tolist(), entries, strict=True))
        starts = matches.keys.searchsorted(wanted).tolist()
        ends = matches.keys.searchsorted(wanted, "right").tolist()
        yield from (rows[start:end] for start, end in zip(starts, ends, strict=True))

    def newest_event(self, end: int) -> int:
        """Returns the latest time of the events before the entry number `end`."""
        newest = NEVER
        for run in self._index.runs(0, end):
            if run.last < end:
                newest = max(newest, run.newest_event)
            else:
                entries = run.entries
                times = entries.times[(entries.kinds == EVENT) & (entries.numbers < end)]
                newest = int(times.max(initial=newest))
        return newest

    def first_needed(self, bounds: JoinBounds, wait_ms: int, margin_ms: int) -> int:
        """Returns the number of the first entry that must be kept.

        An entry is kept for a margin after its wait. It is kept longer while an event with its id
        still waits, or a repeated event would count as the first.
        """
        cutoff_ms = bounds.watermark - margin_ms
        for run in self._index.runs(0, bounds.settled):
            entries = run.entries.select(run.entries.numbers < bounds.settled)
            is_answer = entries.kinds == ANSWER
            recent = entries.numbers[~is_answer & (entries.times > cutoff_ms)]
            first = int(recent.min(initial=bounds.settled))
            older = entries.select(
                (entries.numbers < first) & (is_answer | (entries.times > cutoff_ms - wait_ms))
            )
            same_ids = self._index.find(np.unique(older.keys), np.iinfo(np.int64).max)
            events = same_ids.select(same_ids.kinds == EVENT)
            waiting, firsts = events.keys[~_is_over(events, bounds)], _first_events(events)
            # Only a first event is learned, so the answers to its repeats are not needed.
            unanswered = firsts.keys[~_is_over(firsts, bounds)]
            is_needed = np.where(
                older.kinds == ANSWER, np.isin(older.keys, unanswered), np.isin(older.keys, waiting)
            )
            first = int(older.numbers[is_needed].min(initial=first))
            if first < bounds.settled:
                return first
        return bounds.settled

    def delete_before(self, end: int) -> None:
        self._db.execute("DELETE FROM pages WHERE first < ?", (end,))
        self._index.delete_before(end)

    def close(self) -> None:
        self._db.close()

    def _page(self, first: int) -> list[Entry]:
        cursor = self._db.execute("SELECT entries FROM pages WHERE first = ?", (first,))
        return decode_page(cursor.fetchone()[0])

    def _keys_touched(self, before: JoinBounds, after: JoinBounds) -> Integers:
        """Returns the sorted keys with a new entry, or with an event that is announced or over."""
        keys = [np.empty(0, np.int64)]
        for run in self._index.runs(before.visible, after.visible):
            keys.append(run.entries.keys[_is_between(run.entries, before.visible, after.visible)])
        if before.announced < min(before.visible, after.announced):
            for run in self._index.runs(before.announced, before.visible):
                keys.append(run.entries.keys[_is_announced(run.entries, before, after)])
        for run in self._index.runs(0, after.settled):
            was_all_over = run.newest_event <= before.watermark and run.last < before.settled
            if run.oldest_event <= after.watermark and not was_all_over:
                entries = run.entries
                ends = (
                    (entries.kinds == EVENT) & _is_over(entries, after) & ~_is_over(entries, before)
                )
                keys.append(entries.keys[ends])
        ordered = np.sort(np.concatenate(keys))
        return ordered[group_starts(ordered)]


def _events_to_settle(
    entries: IndexColumns, before: JoinBounds, after: JoinBounds, is_blocking: bool
) -> tuple[Integers, Integers]:
    """Returns the time and key of each id's first event in each stream, unless nothing is due.

    In a job that blocks, an answer alone makes a provisional example due.
    """
    shared = entries.select((entries.streams == 0) & (entries.kinds != EVENT))
    has_streams, (entries, starts) = entries.streams.any(), _by_stream(entries)
    firsts = entries.select(starts)
    has_new_entry = np.maximum.reduceat(entries.numbers, starts) >= before.visible
    has_label_or_repeat = np.add.reduceat(entries.kinds != ANSWER, starts) > 1
    if has_streams:  # an entry that names no stream may belong to any
        has_new_entry |= np.isin(firsts.keys, shared.keys[shared.numbers >= before.visible])
        has_label_or_repeat |= np.isin(firsts.keys, shared.keys[shared.kinds == LABEL])
    is_over = _is_over(firsts, after)
    changes = (is_over & ~_is_over(firsts, before)) | (
        has_new_entry & (is_over | has_label_or_repeat | is_blocking)
    )
    chosen = (changes & (firsts.kinds == EVENT)) | _is_announced(firsts, before, after)
    return firsts.times[chosen], firsts.keys[chosen]


def _by_stream(entries: IndexColumns) -> tuple[IndexColumns, Integers]:
    """Groups entries that are sorted by key, and returns them with the start of each group."""
    if entries.streams.any():
        entries = entries.select(np.lexsort((entries.streams, entries.keys)))
    return entries, group_starts(entries.keys, entries.streams)


def _first_events(events: IndexColumns) -> IndexColumns:
    events, starts = _by_stream(events)
    return events.select(starts)


def _of_streams_at(entries: IndexColumns, times: Sequence[int]) -> IndexColumns:
    """Keeps the streams with an event at one of the times, and every id that has to be split."""
    pairs = entries.keys ^ entries.streams
    due = pairs[(entries.kinds == EVENT) & np.isin(entries.times, times)]
    unsplit = entries.keys[entries.streams == 0]
    return entries.select(np.isin(pairs, due) | np.isin(entries.keys, unsplit))


def _is_over(events: IndexColumns, bounds: JoinBounds) -> Mask:
    return (events.times <= bounds.watermark) & (events.numbers < bounds.settled)


def _is_announced(entries: IndexColumns, before: JoinBounds, after: JoinBounds) -> Mask:
    """Tells which entries are events whose first provisional example is due in the step."""
    is_waiting: Mask = (entries.kinds == EVENT) & (entries.times > after.watermark)
    return is_waiting & _is_between(entries, before.announced, after.announced)


def _is_between(entries: IndexColumns, start: int, end: int) -> Mask:
    return (entries.numbers >= start) & (entries.numbers < end)
