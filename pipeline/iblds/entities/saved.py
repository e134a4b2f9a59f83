"""Defines the stored form of an entity history. It does not import numba."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from iblds.entities.spec import EntitySpec
from iblds.storage.formats import Format


class Rows(msgspec.Struct):
    """Rows of one table, and the keys of the rows that were removed before these were written."""

    ints: np.ndarray  # type: ignore[type-arg, unused-ignore]
    floats: np.ndarray  # type: ignore[type-arg, unused-ignore]
    removed: np.ndarray  # type: ignore[type-arg, unused-ignore]


class SavedHistory(msgspec.Struct):
    """A whole entity history, or a change to one."""

    spec: EntitySpec
    clock_ms: int
    """The time of the newest event."""
    event_count: int
    numbers: list[str]
    classes: list[str]
    """The classes in the order of their codes. Label rates are of all but the first."""
    tables: dict[str, Rows]
    stream: str | None = None
    """Set if these are the rows of one stream of a job that has several."""

    def sizes(self) -> dict[str, Any]:
        arrays = [array for rows in self.tables.values() for array in (rows.ints, rows.floats)]
        ints = self.tables["entities"].ints
        return {
            "fields": list(self.spec.entities),
            # Each stream has one row of its own, whose key is the stream's.
            "entities": int((ints[:, 0] != ints[:, -1]).sum()),
            "pairs": len(self.tables["pairs"].ints),
            "recent_events": len(self.tables["ids"].ints),
            "bytes": sum(array.nbytes for array in arrays),
        }


HISTORY_FORMAT = Format("entity history", b"enti", SavedHistory)


def split(saved: SavedHistory, max_bytes: int) -> Iterator[SavedHistory]:
    for name, rows in saved.tables.items():
        count = (rows.ints.nbytes + rows.floats.nbytes) // max_bytes + 1
        parts = zip(
            np.array_split(rows.ints, count), np.array_split(rows.floats, count), strict=True
        )
        for ints, floats in parts:
            yield msgspec.structs.replace(saved, tables={name: Rows(ints, floats, rows.removed)})


def joined(parts: Sequence[SavedHistory]) -> SavedHistory:
    """Undoes `split`."""
    tables = {}
    for name in dict.fromkeys(name for part in parts for name in part.tables):
        rows = [msgspec.structs.astuple(part.tables[name]) for part in parts if name in part.tables]
        tables[name] = Rows(*map(np.concatenate, zip(*rows, strict=True)))
    return msgspec.structs.replace(parts[0], tables=tables)
