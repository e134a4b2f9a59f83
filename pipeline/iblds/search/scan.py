"""Neighbours by measuring every case, in loops that the compiler turns into vector code."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from iblds.search.arrays import Floats, Ints, aligned_zeros
from iblds.search.cases import Cases, Neighbours, Query, offer
from iblds.search.compiling import compiled, inlined
from iblds.search.metric import Metric, categorical_term, numeric_term
from iblds.search.vectors import BLOCK, bits_below, ones_in

LANES = 256
# Up to this many candidates, comparing all pairs without a branch beats sorting.
_FEW = 128
# They fill up the last block, so that every loop is over whole vectors.
_NO_DISTANCE, _NO_KEY = 2**31 - 1, 2**63 - 1


class Scan(NamedTuple):
    """Working space. It holds nothing that outlives a query."""

    distances: Floats
    category_terms: Floats
    minima: NDArray[np.int32]
    candidates: Ints
    keys: Ints


def new_scan(capacity: int, categories: int) -> Scan:
    return Scan(
        distances=aligned_zeros((capacity + -capacity % LANES,), np.float32),
        category_terms=np.empty(categories, np.float32),
        minima=np.empty(LANES, np.int32),
        candidates=np.empty(capacity + 1, np.int64),
        keys=np.empty(_FEW, np.int64),
    )


@inlined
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
    _find_minima(bits, size, scan.minima)
    bound = _bound(scan.minima, min(size, LANES), wanted)
    count = _list_below(bits, size, bound, scan.candidates)
    if count > _FEW or not _rank_by_counting(scan, bits, arrivals, count, found):
        kept = 0
        for slot in scan.candidates[:count]:
            kept = offer(found, kept, wanted, arrivals, slot, scan.distances[slot])


@inlined
def _find_minima(bits: NDArray[np.int32], size: int, minima: NDArray[np.int32]) -> None:
    beyond = bits[size : size + -size % LANES]
    for place in range(len(beyond)):
        beyond[place] = _NO_DISTANCE
    for lane in range(LANES):
        minima[lane] = bits[lane]
    for start in range(LANES, size, LANES):
        stretch = bits[start:]
        for lane in range(LANES):
            minima[lane] = min(minima[lane], stretch[lane])


@inlined
def _bound(minima: NDArray[np.int32], filled: int, wanted: int) -> np.int32:
    """By bisection, a value with at least `wanted` minima below it, and few more than that."""
    if wanted > filled:
        return np.int32(_NO_DISTANCE)
    low = high = minima[0]
    for lane in range(filled):
        low, high = min(low, minima[lane]), max(high, minima[lane])
    while low < high:
        middle = np.int32(low + (high - low) // 2)
        within = _count_below(minima, LANES, np.int32(middle + 1))
        if wanted <= within <= wanted + 4:
            return np.int32(middle + 1)
        low = np.int32(middle + 1) if within < wanted else low
        high = high if within < wanted else middle
    return np.int32(high + 1)


@inlined
def _list_below(bits: NDArray[np.int32], size: int, bound: np.int32, slots: Ints) -> int:
    """Returns their count."""
    count = 0
    for start in range(0, size, BLOCK):
        below: int = bits_below(bits[start:], bound)  # type: ignore[call-arg]
        while below:
            slots[count] = start + trailing_zeros(below)  # type: ignore[call-arg, unused-ignore]
            below, count = below & (below - 1), count + 1
    return count


@inlined
def _count_below(values: NDArray[Any], length: int, bound: Any) -> int:
    count = 0
    for start in range(0, length, BLOCK):
        count += ones_in(bits_below(values[start:], bound))  # type: ignore[call-arg]
    return count


@inlined
def _rank_by_counting(
    scan: Scan, bits: NDArray[np.int32], arrivals: Ints, count: int, found: Neighbours
) -> bool:
    """Orders the candidates by one key of distance and age, unless ages are too far apart."""
    candidates, keys = scan.candidates[:count], scan.keys
    for place in range(_FEW):
        keys[place] = _NO_KEY
    for place in range(count):
        age = arrivals[candidates[0]] - arrivals[candidates[place]]
        if abs(age) >= 2**31:
            return False
        keys[place] = (np.int64(bits[candidates[place]]) << 32) + age
    for place in range(count):
        rank = _count_below(keys, count, keys[place])
        found.slots[rank] = candidates[place]
        found.distances[rank] = scan.distances[candidates[place]]
    return True
