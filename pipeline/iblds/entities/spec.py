"""What defines an entity history, its input, and its stored form. This needs no compiler."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from iblds.core.model import TaskKind
from iblds.core.values import Target
from iblds.errors import SettingsError
from iblds.storage.formats import Format

Record = dict[str, Any]
ANY_STREAM = 1
"""The key of the stream with no name. In a label it matches any stream."""
_HOUR_MS = 3_600_000
_MIN_MARGIN_MS = 2 * _HOUR_MS


@lru_cache(maxsize=65_536)
def stream_key(stream: str | None) -> int:
    return xxh3_64_intdigest(stream.encode()) - 2**63 | 1 if stream else ANY_STREAM


class EntitySpec(msgspec.Struct, frozen=True):
    """The options of a job that decide its entity features."""

    entities: tuple[str, ...]
    task: TaskKind = "classification"
    default_label: Target | None = None
    positive: str | None = None
    wait_ms: int = 30 * 24 * _HOUR_MS

    @property
    def id_retention_ms(self) -> int:
        """How long an event's id is kept, to find its label and to know a repeat."""
        return self.wait_ms + max(self.wait_ms // 4, _MIN_MARGIN_MS)

    def check_continues(self, stored: "EntitySpec") -> None:
        names = [list(map(str.casefold, spec.entities)) for spec in (self, stored)]
        if (stored.default_label is None) != (self.default_label is None):
            was = "without" if stored.default_label is None else "with"
            raise SettingsError(f"the entity history is of a job {was} --default-label")
        if names[0] != names[1] or stored.task != self.task:
            raise SettingsError(
                f"the entity history is of --entities {','.join(stored.entities)} --task "
                f"{stored.task}: give the job those options"
            )


class Events(NamedTuple):
    """The columns of some events."""

    xs: Sequence[Record]
    times_ms: Any
    ids: Any = None
    """The hashes of their ids, by which labels find them and repeats are known."""
    streams: Sequence[str | None] | None = None

    def part(self, rows: slice) -> "Events":
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Events(*columns)


class HistoryLimits(NamedTuple):
    """The most rows of each table. Past a limit, the longest idle rows give way."""

    entities: int = 5_500_000
    pairs: int = 2_000_000
    ids: int = 20_000_000
    labels: int = 5_000_000
    asked_events: int = 100_000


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
        own = [msgspec.structs.astuple(part.tables[name]) for part in parts if name in part.tables]
        tables[name] = Rows(*map(np.concatenate, zip(*own, strict=True)))
    return msgspec.structs.replace(parts[0], tables=tables)
