"""A number from a query's nearest cases: their weighted mean, or a plane through them."""

from typing import NamedTuple

import numpy as np

from iblds.learners.kernels.outliers import tamed
from iblds.search.arrays import Doubles
from iblds.search.compiling import compiled, inlined
from iblds.search.memory import Memory

# With more numeric features than this, no plane is fitted.
MOST_SLOPES = 19
_SINGULAR = 1e-9


class Fit(NamedTuple):
    range: Doubles
    equations: Doubles
    """Working space, with a row more than there are slopes, and two columns more."""
    offsets: Doubles


@inlined
def number_of(memory: Memory, fit: Fit, rank: int) -> float:
    return tamed(fit.range, memory.cases.numbers[memory.found.slots[rank]], 0.0)


@inlined
def _weight(memory: Memory, rank: int, count: int) -> float:
    """A Gaussian kernel, as wide as the neighbourhood."""
    farthest = memory.found.distances[count - 1]
    return float(np.exp(-2 * memory.found.distances[rank] / farthest)) if farthest > 0 else 1.0


@compiled
def local_mean(memory: Memory, fit: Fit, count: int) -> float:
    total = weights = 0.0
    for rank in range(count):
        weight = _weight(memory, rank, count)
        total, weights = total + weight * number_of(memory, fit, rank), weights + weight
    return total / weights


@compiled
def local_plane(memory: Memory, fit: Fit, count: int) -> float:
    """The mean stands in where the plane is singular, or lands far from the cases' numbers."""
    numeric, query = memory.metric.numeric, memory.query
    equations, offsets = fit.equations, fit.offsets
    mean, lowest, highest, slopes = local_mean(memory, fit, count), np.inf, -np.inf, 0
    for column in numeric:
        slopes += query.weights[column] > 0
    if not 0 < slopes <= min(MOST_SLOPES, count // 2 - 1):
        return mean
    for row in range(slopes + 1):
        for at in range(slopes + 2):
            equations[row, at] = 0
    for rank in range(count):
        slot, number, at = memory.found.slots[rank], number_of(memory, fit, rank), 0
        lowest, highest = min(lowest, number), max(highest, number)
        for column in numeric:
            if query.weights[column] > 0:
                offsets[at] = memory.cases.coordinates[column, slot] - query.point[column]
                at += 1
        offsets[slopes], offsets[slopes + 1] = 1, number - mean
        weight = _weight(memory, rank, count)
        for row in range(slopes + 1):
            for at in range(row, slopes + 2):
                equations[row, at] += weight * offsets[row] * offsets[at]
    # The query is the origin, so eliminating the slopes leaves the answer alone in the last row.
    for pivot in range(slopes + 1):
        if not equations[pivot, pivot] > _SINGULAR:
            return mean
        for row in range(pivot + 1, slopes + 1):
            factor = equations[pivot, row] / equations[pivot, pivot]
            for at in range(row, slopes + 2):
                equations[row, at] -= factor * equations[pivot, at]
    answer: float = mean + equations[slopes, slopes + 1] / equations[slopes, slopes]
    margin = (highest - lowest) / 2
    return answer if lowest - margin <= answer <= highest + margin else mean
