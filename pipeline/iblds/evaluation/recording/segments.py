"""Sums the outcomes by the common values of categories, and by the ranges of numbers."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iblds.core.values import Features, as_text, unmarked
from iblds.evaluation.recording.groups import Group, Groups, Outcomes

MIN_SEGMENT_EVENTS, MIN_SEGMENT_SHARE = 100, 0.02
_MAX_FIELDS = 12
# The first values of a field fill half of its groups. The rest are for values that become common.
_MAX_VALUES, _COMMON_SHARE = 64, 0.01
_FEW_NUMBERS, _LEAST_SPREAD = 8, 1e-100
# Hours get fixed ranges, since the first events may cover only a part of a day.
_HOUR_EDGES = (5, 11, 17)


class Segment(NamedTuple):
    """The events that have one value of a field, or a value in one range."""

    name: str
    group: Group


class _Categories:
    """Gives each common value of a field a group. The group 0 takes all others."""

    def __init__(self) -> None:
        self._codes: dict[object, int] = {}

    def codes_of(self, values: list[Any]) -> NDArray[np.intp]:
        for value, count in Counter(values).most_common(_MAX_VALUES):
            room = _MAX_VALUES if count >= _COMMON_SHARE * len(values) else _MAX_VALUES // 2
            if len(self._codes) < room and value == value:  # NaN gets no group
                self._codes.setdefault(value, len(self._codes) + 1)
        return np.fromiter(map(self._codes.get, values, repeat(0)), np.intp, len(values))

    def names(self) -> list[str]:
        return [
            "(missing)" if value in (None, "") else unmarked(as_text(value))  # type: ignore[arg-type]
            for value in self._codes
        ]


class _Ranges:
    """Splits a number into ranges. The group 0 takes what is missing."""

    def __init__(self, edges: ArrayLike) -> None:
        self._edges = np.unique(edges)

    @classmethod
    def by_quartiles(cls, numbers: NDArray[np.float64]) -> "_Ranges":
        quartiles = np.nanquantile(numbers, (0.25, 0.5, 0.75))
        # Edges are rounded to the spread of the values, so that none gives an event's value away.
        spread = max(quartiles[-1] - quartiles[0] or abs(quartiles[0]) or 1, _LEAST_SPREAD)
        return cls(quartiles.round(1 - int(np.floor(np.log10(spread)))) + 0.0)

    def codes_of(self, values: list[Any]) -> NDArray[np.intp]:
        numbers = _as_numbers(values)
        return np.where(np.isnan(numbers), 0, self._edges.searchsorted(numbers) + 1)

    def names(self) -> list[str]:
        edges = [f"{edge:,.12g}" for edge in self._edges]
        between = [f"over {low}, up to {high}" for low, high in pairwise(edges)]
        return [f"up to {edges[0]}", *between, f"over {edges[-1]}"]


class Segments:
    """The segments of up to twelve fields, which are chosen on the first events."""

    def __init__(self, may_split: Callable[[str], bool]) -> None:
        self._may_split, self._events = may_split, 0
        self._fields: dict[str, tuple[_Categories | _Ranges, Groups]] = {}

    def add(self, xs: Sequence[Features], outcomes: Outcomes) -> None:
        if not self._events:
            self._choose_fields(xs)
        self._events += len(xs)
        for name, (coder, groups) in self._fields.items():
            groups.add(coder.codes_of([x.get(name) for x in xs]), outcomes)

    def by_field(self, max_segments: int) -> Iterator[tuple[str, list[Segment]]]:
        """Yields each field's largest segments, of those that many events share."""
        least = max(MIN_SEGMENT_EVENTS, MIN_SEGMENT_SHARE * self._events)
        for field, (coder, groups) in self._fields.items():
            named = enumerate(coder.names(), 1)
            segments = [Segment(name, groups.total(code, code + 1)) for code, name in named]
            segments = [segment for segment in segments if least <= segment.group.sums.events]
            if isinstance(coder, _Categories):
                segments.sort(key=lambda segment: -segment.group.sums.events)
            if len(segments) > 1:
                yield field, segments[:max_segments]

    def _choose_fields(self, xs: Sequence[Features]) -> None:
        categories: dict[str, _Categories | _Ranges] = {}
        ranges: dict[str, _Categories | _Ranges] = {}
        for name, count in Counter(chain.from_iterable(xs)).most_common():
            if count < len(xs) / 2 or not self._may_split(name):
                continue
            values = [x.get(name) for x in xs]
            counts, numbers = Counter(values), _as_numbers(values)
            if name.endswith(".hour"):
                ranges[name] = _Ranges(_HOUR_EDGES)
            elif len(counts) > _FEW_NUMBERS and np.isfinite(numbers).mean() >= 0.5:
                ranges[name] = _Ranges.by_quartiles(numbers)
            elif max(counts.values()) >= _COMMON_SHARE * len(xs):
                categories[name] = _Categories()
        chosen = [*categories.items(), *ranges.items()][:_MAX_FIELDS]
        self._fields = {name: (coder, Groups(_MAX_VALUES + 1)) for name, coder in chosen}


def _as_numbers(values: list[Any]) -> NDArray[np.float64]:
    numbers = np.array([v if type(v) in (float, int) else np.nan for v in values], float)
    return np.where(np.isfinite(numbers), numbers, np.nan)
