"""Stored cases, a query, and the list of its neighbours.

Cases fill the slots from 0 up, in no particular order. Neighbours are ordered by distance and
then youngest first, so no result depends on slots or on the index that found them.
"""

from typing import NamedTuple

import numpy as np

from iblds.search.arrays import Doubles, Floats, Ints
from iblds.search.compiling import inlined


class Cases(NamedTuple):
    values: Doubles
    """By slot and column, as they arrived."""
    coordinates: Floats
    """By column and slot, under the current metric: the layout that a scan vectorises on."""
    labels: Ints
    arrivals: Ints
    """How many examples had been learned before each case."""
    strengths: Doubles
    """Start at 1. Locally weighted forgetting wears them down."""
    numbers: Doubles
    """The targets, under regression. `labels` then tell only whether each lay above the mean."""
    spreads: Floats
    """With two classes, two rows for each categorical column: by slot, its category's profile."""


class Query(NamedTuple):
    point: Floats
    weights: Floats
    """0 where the query has no value: those features are left out of its distances."""


class Neighbours(NamedTuple):
    slots: Ints
    distances: Floats
    """Squared."""


@inlined
def copy_case(cases: Cases, source: int, target: int) -> None:
    for index in range(len(cases.coordinates)):
        cases.values[target, index] = cases.values[source, index]
        cases.coordinates[index, target] = cases.coordinates[index, source]
    cases.labels[target], cases.arrivals[target] = cases.labels[source], cases.arrivals[source]
    cases.strengths[target] = cases.strengths[source]
    if len(cases.numbers):
        cases.numbers[target] = cases.numbers[source]
    for row in range(len(cases.spreads)):
        cases.spreads[row, target] = cases.spreads[row, source]


@inlined
def offer(
    found: Neighbours, count: int, wanted: int, arrivals: Ints, slot: int, distance: np.float32
) -> int:
    """Puts a case in its place among the `count` nearest so far. Returns their new count."""
    place = count
    while place > 0 and (
        distance < found.distances[place - 1]
        or (
            distance == found.distances[place - 1]
            and arrivals[slot] > arrivals[found.slots[place - 1]]
        )
    ):
        if place < wanted:
            found.slots[place] = found.slots[place - 1]
            found.distances[place] = found.distances[place - 1]
        place -= 1
    if place < wanted:
        found.slots[place], found.distances[place] = slot, distance
    return min(count + 1, wanted)
