"""Quantiles of the recent rows: the bins of the trees' inputs, and the scales of numbers."""

import numpy as np

from iblds.learners.hybrid.arrays import Window
from iblds.search.arrays import Doubles, Records
from iblds.search.compiling import compiled

# Bin 0 is for missing values.
BINS = 64
SAMPLE = 1_024
_GAPS = tuple(
    sorted((2**a * 3**b for a in range(10) for b in range(7) if 2**a * 3**b < SAMPLE), reverse=True)
)


@compiled
def sort(values: Doubles) -> None:
    """Pratt's, which has no branch to mispredict. numba's own allocates."""
    for gap in _GAPS:
        for at in range(len(values) - gap):
            low, high = values[np.uint64(at)], values[np.uint64(at + gap)]
            values[np.uint64(at)], values[np.uint64(at + gap)] = min(low, high), max(low, high)


@compiled
def choose_cuts(window: Window, input: int, ordered: Doubles) -> None:
    """A frequent value counts as a few, so that the rare values beside it get bins of their own."""
    cuts, most = window.cuts[input], max(len(ordered) // BINS // 2, 1)
    mass = run = 0
    for at in range(len(ordered)):
        run = run + 1 if at and ordered[at] == ordered[at - 1] else 1
        mass += run <= most
    cuts[0], count, filled = -np.inf, 1, 0
    for at in range(len(ordered) - 1):
        run = run + 1 if at and ordered[at] == ordered[at - 1] else 1
        filled += run <= most
        if ordered[at] < ordered[at + 1] and filled * (BINS - count) >= mass and count < BINS - 1:
            cuts[count] = ordered[at] / 2 + ordered[at + 1] / 2
            count, mass, filled = count + 1, mass - filled, 0
    window.cut_counts[input] = count


@compiled
def bin_rows(window: Window, input: int, start: int, end: int) -> None:
    """A bin counts the cuts below a value. Comparing with all of them vectorises."""
    values, bins = window.inputs[input, start:end], window.bins[input, start:end]
    for at in range(len(bins)):
        bins[at] = 0
    for cut in window.cuts[input, : window.cut_counts[input]]:
        for at in range(len(bins)):
            bins[at] = np.uint8(bins[at] + (values[at] > cut))


@compiled
def fit_scale(column: Records, ordered: Doubles) -> None:
    """The outermost hundredths are pulled in, so that an outlier cannot erase a feature."""
    trimmed = 0 if len(ordered) < 10 else 1 + len(ordered) // 128
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    if low == high:  # nearly constant: only its rare values tell rows apart
        low, high = ordered[0], ordered[-1]
    repeated = 0
    for at in range(1, len(ordered)):
        repeated += ordered[at] == ordered[at - 1]
    column.repeats = repeated > 0.8 * len(ordered)
    total = squares = 0.0
    for value in ordered:
        above = min(max(value, low), high) - low
        total, squares = total + above, squares + above * above
    variance = squares / len(ordered) - (total / len(ordered)) ** 2
    if variance > 1e-200:
        column.centre, column.scale = low + total / len(ordered), 1 / np.sqrt(variance)
