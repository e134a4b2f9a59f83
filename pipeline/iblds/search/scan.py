"""Neighbours by measuring every case, in loops that the compiler turns into vector code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.search.arrays import Floats, Ints
from iblds.search.cases import Cases, Neighbours, Query, offer
from iblds.search.compiling import compiled, inlined
from iblds.search.metric import Metric, categorical_term, numeric_term

LANES = 256
# Up to this many candidates, comparing all pairs without a branch beats sorting.
_FEW = 128


class Scan(NamedTuple):
    """Working space. It holds nothing that outlives a query."""

    distances: Floats
    category_terms: Floats
    minima: NDArray[np.int32]
    lanes: Ints
    candidates: Ints
    keys: Ints


def new_scan(capacity: int, categories: int) -> Scan:
    return Scan(
        distances=np.empty(capacity, np.float32),
        category_terms=np.empty(categories, np.float32),
        minima=np.empty(LANES, np.int32),
        lanes=np.empty(LANES + 1, np.int64),
        candidates=np.empty(capacity + 1, np.int64),
        keys=np.empty(_FEW, np.int64),
    )


@compiled
def measure_all(scan: Scan, metric: Metric, cases: Cases, size: int, query: Query) -> None:
    """Fills `scan.distances` with the query's squared distance to each case."""
    distances, numeric, coordinates = scan.distances, metric.numeric, cases.coordinates
    for slot in range(size):
        distances[slot] = 0
    # Four columns to a pass: loading and storing the sums would otherwise dominate.
    grouped = len(numeric) // 4 * 4
    for first in range(0, grouped, 4):
        _add_four_columns(distances, coordinates, size, query, numeric[first:])
    for column in numeric[grouped:]:
        values, value, weight = coordinates[column], query.point[column], query.weights[column]
        for slot in range(size):
            distances[slot] += numeric_term(value, values[slot], weight)

    if len(cases.spreads):
        _add_spreads(distances, metric, cases.spreads, size, query)
        return
    terms = scan.category_terms
    for code in range(len(terms)):
        column = metric.categories[code].column
        if query.weights[column]:
            own = int(query.point[column])
            terms[code] = categorical_term(metric.profiles, own, code, query.weights[column])
    for column in metric.categorical:
        if query.weights[column]:
            codes = coordinates[column]
            for slot in range(size):
                distances[slot] += terms[np.uint32(codes[slot])]


@inlined
def _add_spreads(
    distances: Floats, metric: Metric, spreads: Floats, size: int, query: Query
) -> None:
    """The same sums as by a table of terms, but with no work for each code, and no look-ups."""
    for at in range(len(metric.categorical)):
        column = metric.categorical[at]
        if query.weights[column]:
            own, weight = metric.profiles[int(query.point[column])], query.weights[column]
            first, second, firsts, seconds = own[0], own[1], spreads[2 * at], spreads[2 * at + 1]
            for slot in range(size):
                gap = abs(first - firsts[slot]) + abs(second - seconds[slot])
                distances[slot] += gap * gap * weight


@inlined
def _add_four_columns(
    distances: Floats, coordinates: Floats, size: int, query: Query, columns: Ints
) -> None:
    a, b, c, d = columns[0], columns[1], columns[2], columns[3]
    values = coordinates[a], coordinates[b], coordinates[c], coordinates[d]
    point = query.point[a], query.point[b], query.point[c], query.point[d]
    weights = query.weights[a], query.weights[b], query.weights[c], query.weights[d]
    for slot in range(size):
        distances[slot] = (
            distances[slot]
            + numeric_term(point[0], values[0][slot], weights[0])
            + numeric_term(point[1], values[1][slot], weights[1])
            + numeric_term(point[2], values[2][slot], weights[2])
            + numeric_term(point[3], values[3][slot], weights[3])
        )


@compiled
def select_nearest(scan: Scan, arrivals: Ints, size: int, wanted: int, found: Neighbours) -> None:
    """Picks the `wanted` smallest of the measured distances.

    Slots are dealt into lanes. A bound that `wanted` of the lanes' minima meet is met by at
    least as many cases, and by hardly more, so only a few cases are ever sorted.
    """
    # Floats that are not negative order as their bits do, and integer minima vectorise.
    bits = scan.distances.view(np.int32)
    minima = scan.minima[: min(size, LANES)]
    for lane in range(len(minima)):
        minima[lane] = bits[lane]
    for start in range(LANES, size, LANES):
        stretch = bits[start : min(start + LANES, size)]
        for lane in range(len(stretch)):
            minima[lane] = min(minima[lane], stretch[lane])
    bound = _bound(minima, wanted)

    lanes = count = 0
    for lane in range(len(minima)):
        scan.lanes[lanes] = lane
        lanes += minima[lane] <= bound
    for lane in scan.lanes[:lanes]:
        for slot in range(lane, size, LANES):
            scan.candidates[count] = slot
            count += bits[slot] <= bound

    if count > _FEW or not _rank_by_counting(scan, bits, arrivals, count, wanted, found):
        kept = 0
        for slot in scan.candidates[:count]:
            kept = offer(found, kept, wanted, arrivals, slot, scan.distances[slot])


@inlined
def _bound(minima: NDArray[np.int32], wanted: int) -> np.int32:
    """By bisection, a value that at least `wanted` minima meet, and few more than that."""
    if wanted > len(minima):
        return np.int32(2**31 - 1)
    low = high = minima[0]
    for lane in range(len(minima)):
        low, high = min(low, minima[lane]), max(high, minima[lane])
    while low < high:
        middle, within = np.int32(low + (high - low) // 2), np.int32(0)
        for lane in range(len(minima)):
            within = np.int32(within + (minima[lane] <= middle))
        if within < wanted:
            low = np.int32(middle + 1)
        else:
            high = middle
            if within <= wanted + 4:
                break
    return np.int32(high)


@inlined
def _rank_by_counting(
    scan: Scan, bits: NDArray[np.int32], arrivals: Ints, count: int, wanted: int, found: Neighbours
) -> bool:
    """Orders the candidates by one key of distance and age, unless ages are too far apart."""
    candidates, keys = scan.candidates[:count], scan.keys[:count]
    for place in range(count):
        age = arrivals[candidates[0]] - arrivals[candidates[place]]
        if abs(age) >= 2**31:
            return False
        keys[place] = (np.int64(bits[candidates[place]]) << 32) + age
    for place in range(count):
        rank = 0
        for other in range(count):
            rank += keys[other] < keys[place]
        if rank < wanted:
            found.slots[rank] = candidates[place]
            found.distances[rank] = scan.distances[candidates[place]]
    return True
