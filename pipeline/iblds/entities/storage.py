"""Holds the tables of an entity history, and saves, restores and erases their rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from iblds.entities import kernel
from iblds.entities.aggregates import PAIR_COLUMNS
from iblds.entities.asked import AskedEvents
from iblds.entities.chains import KEY, TIME
from iblds.entities.saved import Rows
from iblds.entities.spec import ANY_STREAM, HistoryLimits
from iblds.entities.table import KeyedTable, mixed
from iblds.errors import SnapshotError
from iblds.search.arrays import Ints, Mask


class HistoryTables:
    """The entities, their pairs, the ids of recent events, and the labels that do not count yet."""

    def __init__(
        self, entity_fields: int, features: int, pairs: int, limits: HistoryLimits
    ) -> None:
        self.entities = KeyedTable(4, 0, limits.entities)
        self.pairs = KeyedTable(4, PAIR_COLUMNS, limits.pairs)
        self.ids = KeyedTable(kernel.KEYS + 1 + entity_fields, 2, limits.ids)
        self.labels_awaiting_event = KeyedTable(4, 2, limits.labels)
        self.labels_awaiting_time = KeyedTable(4, 2, limits.labels)
        """The labels whose time no event has passed."""
        self.asked = AskedEvents(entity_fields, features, pairs * PAIR_COLUMNS, limits.asked_events)
        self._by_name: dict[str, KeyedTable] = dict(vars(self))
        self._swept_slots = dict.fromkeys(self._by_name, 0)

    def __len__(self) -> int:
        return sum(map(len, self._by_name.values()))

    def make_room(self, entities: int, pairs: int, oldest_id_ms: int) -> None:
        """Makes room for one more event."""
        self.entities.make_room(entities)
        self.pairs.make_room(pairs)
        for table in (self.ids, self.labels_awaiting_event):
            if not table.has_room(1):
                table.remove(table.slots_where(table.ints[:, TIME] < oldest_id_ms))
                # Spare room keeps the next search for old rows far away.
                table.make_room(len(table) // 16 + 1)

    def erase(self, entities: Ints, ids: Ints) -> int:
        """Removes entities with their pairs, and events with their labels. Counts the rows."""
        events, before = self.ids.ints, len(self)
        is_erased = np.isin(events[:, kernel.KEYS :], entities).any(axis=1)
        ids = np.concatenate([ids, events[is_erased, KEY]])
        masks: dict[KeyedTable, Any] = {
            self.entities: np.isin(self.entities.ints[:, KEY], entities),
            self.pairs: np.isin(self.pairs.ints[:, kernel.ONE :], entities).any(axis=1),
            self.ids: np.isin(events[:, KEY], ids),
            self.asked: np.isin(self.asked.ints[:, KEY], ids)
            | np.isin(self.asked.keys, entities).any(axis=1),
        }
        for table in (self.labels_awaiting_event, self.labels_awaiting_time):
            label_ids, streams = table.ints[:, kernel.LABEL_ID], table.ints[:, kernel.LABEL_STREAM]
            scopes = streams, np.full(len(streams), ANY_STREAM)
            masks[table] = np.isin([mixed(label_ids, scope) for scope in scopes], ids).any(axis=0)
        for table, mask in masks.items():
            table.remove(table.slots_where(mask))
        return before - len(self)

    def stream_keys(self) -> Ints:
        keys = self.entities.ints[:, KEY]
        return keys.take(self.entities.slots_where(keys == self.entities.ints[:, kernel.STREAM]))

    def rows(self, stream: int | None, oldest_id_ms: int) -> dict[str, Rows]:
        """Returns every row that a saved model needs, or only those of one stream."""
        masks = self._masks_of(stream)
        masks.pop("asked", None)
        for name in ("ids", "labels_awaiting_event"):
            masks[name] &= self._by_name[name].ints[:, TIME] >= oldest_id_ms
        return {name: self._by_name[name].sorted_rows(mask) for name, mask in masks.items()}

    def clear(self, stream: int | None) -> None:
        masks = self._masks_of(stream)
        for name in ("entities", "pairs", "ids"):  # the waiting labels may be the job's own
            self._by_name[name].remove(self._by_name[name].slots_where(masks[name]))

    def apply(self, tables: dict[str, Rows]) -> None:
        for name, rows in tables.items():
            if name not in self._by_name:
                raise SnapshotError(f"the entity history is corrupt: it has a table {name}")
            self._by_name[name].apply(rows)

    def keep_changes(self) -> None:
        for table in self._by_name.values():
            table.keep_changes()

    def changed_count(self) -> int:
        return sum(table.changed_count() for table in self._by_name.values())

    def sweep(self, rows: int) -> bool:
        """Marks the next rows in turn as changed. Returns True once every row has had its turn.

        The changes since the previous such moment then hold the whole history.
        """
        for name, table in self._by_name.items():
            start = self._swept_slots[name]
            end = self._swept_slots[name] = min(start + rows, table.slot_count)
            table.mark_changed(slice(start, end))
            if end < table.slot_count:
                return False
            rows -= end - start
        self.restart_sweep()
        return True

    def restart_sweep(self) -> None:
        self._swept_slots = dict.fromkeys(self._by_name, 0)

    def take_changes(self, max_bytes: int) -> Iterator[dict[str, Rows]]:
        for name, table in self._by_name.items():
            yield from ({name: rows} for rows in table.take_changes(max_bytes))

    def _masks_of(self, stream: int | None) -> dict[str, Mask]:
        if stream is None:
            return {name: np.ones(table.slot_count, bool) for name, table in self._by_name.items()}
        is_of_stream = self.entities.ints[:, kernel.STREAM] == stream
        masks = {
            "entities": is_of_stream,
            "pairs": np.isin(self.pairs.ints[:, kernel.ONE], self.entities.ints[is_of_stream, KEY]),
            "ids": self.ids.ints[:, kernel.KEYS] == stream,
        }
        for name in ("labels_awaiting_event", "labels_awaiting_time"):
            streams = self._by_name[name].ints[:, kernel.LABEL_STREAM]
            masks[name] = np.isin(streams, [stream, ANY_STREAM])
        return masks
