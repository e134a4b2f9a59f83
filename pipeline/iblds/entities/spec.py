"""Defines the options, limits and input of an entity history. It does not import numba."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from iblds.core.model import TaskKind
from iblds.core.values import Target
from iblds.errors import SettingsError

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
        """How long an event's id is kept, to match its label and to recognise a duplicate."""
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
    """The hashes of their ids, which match labels to events and reveal duplicates."""
    streams: Sequence[str | None] | None = None

    def part(self, rows: slice) -> "Events":
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Events(*columns)


class HistoryLimits(NamedTuple):
    """The most rows of each table. Past a limit, the least recently used rows are evicted."""

    entities: int = 5_500_000
    pairs: int = 2_000_000
    ids: int = 20_000_000
    labels: int = 5_000_000
    asked_events: int = 100_000
