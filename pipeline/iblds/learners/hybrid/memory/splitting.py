"""Chooses the tests of one oblivious tree, from histograms over some rows and columns.

Each tree draws its own few bin edges from its own rows. Those are mostly rows with large errors,
so over many trees the edges become fine where it matters, and no bins have to be stored.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles, Floats, Ints
from iblds.search.compiling import compiled, inlined, kernel

if TYPE_CHECKING:
    from iblds.learners.hybrid.memory.forest import TrainingRows

_BINS = 32
_MIN_ROWS, _MAX_ROWS, _SHARE_OF_ROWS = 1_000, 12_000, 1 / 6
_TYPICAL_COLUMNS, _MAX_COLUMNS = 14, 32
_MIN_GAIN_SHARE, _GAIN_SHARE_RATE = 0.002, 0.05
INITIAL_GAIN_SHARE = 0.05


class _Subsample(NamedTuple):
    """The rows from which one tree's tests are chosen."""

    numbers: NDArray[np.uint32]
    targets: Floats
    """By row, the gradient and the Hessian, divided by the row's chance of being drawn."""
    bins: NDArray[np.uint8]
    """By row and chosen column."""
    nodes: NDArray[np.uint8]


def choose_tests(
    rows: "TrainingRows", output: int, depth: int, l2: float, gains: Doubles, seed: int
) -> tuple[Ints, Floats, Floats]:
    """Returns each level's column and bounds, and updates the columns' moving shares of gain."""
    wanted = int(min(max(rows.gradients.shape[1] * _SHARE_OF_ROWS, _MIN_ROWS), _MAX_ROWS))
    numbers, targets = np.empty(wanted + 2, np.uint32), np.empty((wanted + 2, 2), np.float32)
    count = _draw_rows(rows, output, seed, numbers, targets)
    columns = np.empty(_MAX_COLUMNS, np.int64)
    columns = columns[: _draw_columns(gains, seed, columns)]
    if not (count and len(columns)):
        return np.zeros(depth, np.int64), (never := np.full(depth, np.inf, np.float32)), never
    bins = np.empty((count, len(columns)), np.uint8)
    subsample = _Subsample(numbers[:count], targets[:count], bins, np.zeros(count, np.uint8))
    is_categorical = rows.is_categorical[columns]
    drawn = numbers[(np.arange(_BINS) * count + seed * 7_919 % count) // _BINS]
    edges = _edges(rows.values[columns[:, None], drawn], is_categorical)
    _bin(rows, subsample, columns, edges, np.empty(count, np.float32), np.empty(count, np.int32))
    histograms = np.empty((2 ** (depth - 1), len(columns), _BINS, 2), np.float32)
    by_test, best = np.empty((3, _BINS), np.float32), np.zeros((depth, 3))
    _split_levels(subsample, is_categorical, l2, histograms, by_test, best)
    chosen, bin, gain = best[:, 0].astype(np.int64), best[:, 1].astype(np.int64), best[:, 2]
    shares = np.bincount(chosen, gain, len(columns)) / (sum(gain.tolist()) + 1e-30)
    gains[columns] += _GAIN_SHARE_RATE * (shares - gains[columns])
    edge, is_category = edges[chosen, bin - 1], is_categorical[chosen]
    low = np.where(gain > 0, np.where(is_category, edge - 0.5, edge), np.inf)
    return columns[chosen], low, np.where(is_category, edge, np.inf)


def _edges(drawn: Floats, is_categorical: NDArray[np.bool_]) -> Floats:
    """Returns for each column the codes that get a bin, or the numbers above which a bin starts.

    Bin 0 is for missing values and other categories. An unused edge is NaN.
    """
    drawn.sort()
    middles = drawn[:, :-1] / 2 + drawn[:, 1:] / 2
    middles[:, 0] = -np.inf
    codes = np.where(drawn[:, :-1] == drawn[:, 1:], np.nan, drawn[:, :-1])
    codes[:, -1] = drawn[:, -2]
    return np.where(is_categorical[:, None], codes, middles)


@kernel
def _draw_rows(
    rows: "TrainingRows", output: int, seed: int, numbers: NDArray[np.uint32], targets: Floats
) -> int:
    """Samples rows systematically, by the size of their gradients. Returns their count."""
    gradients, hessians, total = rows.gradients[output], rows.hessians[output], 1e-30
    floor = np.float32(0.5)
    for i in range(len(gradients)):
        total += float(abs(gradients[i]) + floor * hessians[i])
    cumulative: Any = uniform(seed)
    rate, count = np.float32((len(numbers) - 3) / total), 0
    for i in range(len(gradients)):
        cumulative += min((abs(gradients[i]) + floor * hessians[i]) * rate, np.float32(1))
        numbers[count] = i
        count = int(cumulative)
    for j in range(count):
        i = numbers[j]
        chance = min((abs(gradients[i]) + floor * hessians[i]) * rate, np.float32(1))
        targets[j, 0], targets[j, 1] = gradients[i] / chance, hessians[i] / chance
        numbers[j] += rows.start
    return count


@kernel
def _draw_columns(gains: Doubles, seed: int, columns: Ints) -> int:
    """Samples columns, favouring those with a high recent gain. Returns their count."""
    total, count = 0.0, 0
    for gain in gains:
        total += np.sqrt(gain + _MIN_GAIN_SHARE)
    for column in range(len(gains)):
        chance = min(_TYPICAL_COLUMNS * np.sqrt(gains[column] + _MIN_GAIN_SHARE) / total, 0.9)
        if uniform((seed << 16) + column) < chance and count < len(columns):
            columns[count] = column
            count += 1
    return count


@kernel
def _bin(
    rows: "TrainingRows",
    subsample: _Subsample,
    columns: Ints,
    edges: Floats,
    values: Floats,
    bins: NDArray[np.int32],
) -> None:
    """Comparing with every edge vectorises, unlike a binary search."""
    for j in range(len(columns)):
        of_column = rows.values[columns[j]]
        for i in range(len(values)):
            values[i], bins[i] = of_column[subsample.numbers[i]], 0
        for k in range(_BINS - 1):
            edge, bin = edges[j, k], np.int32(k + 1)
            if np.isnan(edge):
                continue
            if rows.is_categorical[columns[j]]:
                for i in range(len(values)):
                    bins[i] = bin if values[i] == edge else bins[i]
            else:
                for i in range(len(values)):
                    bins[i] = np.int32(bins[i] + np.int32(values[i] > edge))
        for i in range(len(values)):
            subsample.bins[i, j] = bins[i]


@kernel
def _split_levels(
    subsample: _Subsample,
    is_categorical: NDArray[np.bool_],
    l2: float,
    histograms: Floats,
    by_test: Floats,
    best: Doubles,
) -> None:
    """Fills `best` with each level's chosen column, bin and gain.

    Only the rows on the smaller side of a test are summed again. Their nodes get the higher
    numbers, and what is left in the parents' histograms is that of the other side.
    """
    bins, nodes = subsample.bins, subsample.nodes
    for level in range(len(best)):
        first_new = 2**level // 2
        _sum_histograms(subsample, histograms, first_new, 2**level)
        _find_best_test(histograms[: 2**level], is_categorical, l2, by_test, best[level])
        column, low, passed = int(best[level, 0]), int(best[level, 1]), 0
        high = low if is_categorical[column] else _BINS
        for i in range(len(nodes)):
            passed += low <= bins[i, column] <= high
        is_smaller = 2 * passed < len(nodes)
        for i in range(len(nodes)):
            passes = (low <= bins[i, column]) & (bins[i, column] <= high)
            nodes[i] += (passes == is_smaller) << level


@compiled
def _sum_histograms(subsample: _Subsample, histograms: Floats, first_new: int, end: int) -> None:
    width = subsample.bins.shape[1]
    for node in range(first_new, end):
        for column in range(width):
            for bin in range(_BINS):
                histograms[node, column, bin, 0] = histograms[node, column, bin, 1] = 0
    for i in range(len(subsample.nodes)):
        if subsample.nodes[i] >= first_new:
            histogram, bins = histograms[subsample.nodes[i]], subsample.bins[i]
            gradient, hessian = subsample.targets[i, 0], subsample.targets[i, 1]
            for column in range(width):
                cell = histogram[column, bins[column]]
                cell[0], cell[1] = cell[0] + gradient, cell[1] + hessian
    for node in range(first_new):
        for column in range(width):
            for bin in range(_BINS):
                for part in range(2):
                    histograms[node, column, bin, part] -= histograms[
                        node + first_new, column, bin, part
                    ]


@compiled
def _find_best_test(
    histograms: Floats, is_categorical: NDArray[np.bool_], l2: float, by_test: Floats, best: Doubles
) -> None:
    """`by_test` is room for each test's gain, and for the sums of the rows that pass it."""
    for column in range(histograms.shape[1]):
        for bin in range(_BINS):
            by_test[0, bin] = 0
        for node in range(len(histograms)):
            _add_gains(histograms[node, column], is_categorical[column], l2, by_test)
        for bin in range(1, _BINS):
            if by_test[0, bin] > best[2]:
                best[0], best[1], best[2] = column, bin, by_test[0, bin]


@inlined
def _add_gains(histogram: Floats, is_categorical: bool, l2: float, by_test: Floats) -> None:
    """Adds one node's gain from each test: that a row is in this bin, or for a number above it."""
    gains, gradients, hessians = by_test[0], by_test[1], by_test[2]
    gradient = hessian = np.float32(0)
    for bin in range(_BINS - 1, -1, -1):
        gradient, hessian = gradient + histogram[bin, 0], hessian + histogram[bin, 1]
        gradients[bin] = histogram[bin, 0] if is_categorical else gradient
        hessians[bin] = histogram[bin, 1] if is_categorical else hessian
    if hessian <= 0:
        return
    ridge = np.float32(l2)
    unsplit = gradient * gradient / (hessian + ridge)
    for bin in range(len(gains)):  # this loop vectorises
        passed, rest = gradients[bin], gradient - gradients[bin]
        gains[bin] += (
            passed * passed / (abs(hessians[bin]) + ridge)
            + rest * rest / (abs(hessian - hessians[bin]) + ridge)
            - unsplit
        )
