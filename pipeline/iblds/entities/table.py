"""A table of fixed-width rows under 64-bit keys, which knows what has changed in it."""

from collections.abc import Iterator

import numpy as np

from iblds.entities import chains
from iblds.entities.chains import FREE_SLOT, KEY, MAX_ROWS, NO_SLOT, ROWS, TIME, USED_SLOTS, Table
from iblds.entities.saved import Rows
from iblds.errors import SnapshotError
from iblds.search.arrays import Floats, Ints, Mask, grown

_MIN_SLOTS = 256
# Finding the oldest rows reads the whole table, so this share of the rows is evicted at once.
_EVICTED_SHARE = 1 / 32


class KeyedTable:
    """Grows as rows are added, up to a limit at which the oldest rows are evicted."""

    def __init__(self, int_columns: int, float_columns: int, max_rows: int) -> None:
        self.arrays = Table(
            np.zeros((_MIN_SLOTS, int_columns), np.int64),
            np.zeros((_MIN_SLOTS, float_columns), np.float32),
            np.zeros(_MIN_SLOTS, np.bool_),
            np.full(_MIN_SLOTS, NO_SLOT, np.int32),
            np.zeros(_MIN_SLOTS, np.int32),
            np.zeros(4, np.int64),
        )
        self.arrays.counts[[FREE_SLOT, MAX_ROWS]] = NO_SLOT, max_rows
        self._removed: list[Ints] | None = None
        """The keys that were removed since the last changes. It is None until changes are kept."""

    def __len__(self) -> int:
        return int(self.arrays.counts[ROWS])

    @property
    def slot_count(self) -> int:
        return int(self.arrays.counts[USED_SLOTS])

    @property
    def ints(self) -> Ints:
        """A view of the used slots, which must not be kept: growth moves the array."""
        return self.arrays.ints[: self.slot_count]

    def slots_where(self, mask: Mask) -> Ints:
        return np.flatnonzero(mask & (self.ints[:, KEY] != 0))

    def find(self, keys: Ints, *, inserts: bool = False) -> Ints:
        slots = np.empty(len(keys), np.int64)
        chains.find_all(self.arrays, np.array(keys, np.int64), slots, inserts)
        return slots

    def has_room(self, rows: int) -> bool:
        return len(self) + rows <= min(len(self.arrays.links), self.arrays.counts[MAX_ROWS])

    def make_room(self, rows: int) -> None:
        max_rows = int(self.arrays.counts[MAX_ROWS])
        if (excess := len(self) + rows - max_rows) > 0:
            self.remove(self._oldest(min(max(excess, int(max_rows * _EVICTED_SHARE)), len(self))))
        self._grow(len(self) + rows)

    def put(self, ints: Ints, floats: Floats) -> None:
        """Adds or replaces rows, whatever the limit. Of rows with one key, the last counts."""
        self._grow(len(self) + len(ints))
        slots, arrays = self.find(ints[:, KEY], inserts=True), self.arrays
        arrays.ints[slots], arrays.is_changed[slots] = ints, True
        arrays.floats[slots] = grown(floats, len(floats), arrays.floats.shape[1])

    def remove(self, slots: Ints) -> None:
        if len(slots):
            arrays = self.arrays
            if self._removed is not None:
                self._removed.append(arrays.ints[slots, KEY])
            chains.unlink_all(arrays, np.array(slots, np.int64))
            arrays.ints[slots], arrays.floats[slots], arrays.is_changed[slots] = 0, 0, False

    def widen(self, float_columns: int) -> None:
        floats = self.arrays.floats
        if (added := float_columns - floats.shape[1]) > 0:
            self.arrays = self.arrays._replace(floats=np.pad(floats, ((0, 0), (0, added))))

    def rows(self, slots: Ints) -> Rows:
        return Rows(self.arrays.ints[slots], self.arrays.floats[slots], np.empty(0, np.int64))

    def sorted_rows(self, mask: Mask) -> Rows:
        """Returns rows in the order of their keys, so that equal tables give equal bytes."""
        slots = self.slots_where(mask)
        return self.rows(slots[self.ints[slots, KEY].argsort()])

    def keep_changes(self) -> None:
        """Takes the present rows as stored. `take_changes` then returns what differs from them."""
        self._removed, self.arrays.is_changed[:] = [], False

    def mark_changed(self, slots: slice) -> None:
        self.arrays.is_changed[: self.slot_count][slots] |= self.ints[slots, KEY] != 0

    def changed_count(self) -> int:
        return int(np.count_nonzero(self.arrays.is_changed[: self.slot_count]))

    def take_changes(self, max_bytes: int) -> Iterator[Rows]:
        """Yields the changes since the last call, in parts of about `max_bytes` at most."""
        assert self._removed is not None
        ints, floats, is_changed, *_ = self.arrays
        removed, self._removed = np.concatenate([np.empty(0, np.int64), *self._removed]), []
        for start in range(0, len(removed), step := max_bytes // removed.itemsize):
            yield Rows(ints[:0].copy(), floats[:0].copy(), removed[start : start + step])
        slots = np.flatnonzero(is_changed[: self.slot_count])
        is_changed[slots] = False
        for start in range(0, len(slots), step := max_bytes // (ints[0].nbytes + floats[0].nbytes)):
            yield self.rows(slots[start : start + step])

    def apply(self, rows: Rows) -> None:
        ints, floats = self.arrays[:2]
        is_valid = rows.ints.ndim == rows.floats.ndim == 2 and rows.removed.ndim == 1
        is_valid = is_valid and rows.ints.shape == (len(rows.floats), ints.shape[1])
        if not is_valid or rows.floats.shape[1] > floats.shape[1] or not rows.ints[:, KEY].all():
            raise SnapshotError("the entity history is corrupt: its rows do not fit its tables")
        slots = np.unique(self.find(rows.removed))
        self.remove(slots[slots != NO_SLOT])
        self.put(rows.ints, rows.floats)

    def _oldest(self, count: int) -> Ints:
        """Returns the oldest rows' slots. Keys break ties, since slots depend on past restarts."""
        times = np.where(self.ints[:, KEY] != 0, self.ints[:, TIME], np.iinfo(np.int64).max)
        slots = np.flatnonzero(times <= np.partition(times, count - 1)[count - 1])
        return slots[np.lexsort((self.ints[slots, KEY], times[slots]))[:count]]

    def _grow(self, rows: int) -> None:
        ints, floats, is_changed, heads, links, _ = self.arrays
        if rows <= len(links):
            return
        slots = max(rows, len(links) + len(links) // 8 + _MIN_SLOTS)
        for array in (ints, floats, is_changed, links):
            # In place, since a copy of a large table would double its memory for a moment.
            array.resize((slots, *array.shape[1:]), refcheck=False)
        if slots > len(heads):
            heads = np.full(1 << slots.bit_length(), NO_SLOT, np.int32)
            self.arrays = self.arrays._replace(heads=heads)
            chains.link_all(self.arrays)


def mixed(ones: Ints, others: Ints) -> Ints:
    """Hashes pairs of integers to keys, as the kernel does."""
    keys = np.empty(len(ones), np.int64)
    chains.mix_all(ones.copy(), others.copy(), keys)
    return keys
