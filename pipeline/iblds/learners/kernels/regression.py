"""The compiled regression loop: a sliding window, or IBLStreams (Shaker and Hüllermeier 2012)."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iblds.learners.kernels.local_fit import LocalFit, local_mean, local_plane, neighbour_target
from iblds.learners.kernels.outliers import clip_target, update_range
from iblds.search.arrays import Doubles, Ints, Records, record_type
from iblds.search.compiling import compiled, inlined, inlined_early, kernel
from iblds.search.memory import (
    Memory,
    discard_all,
    find_nearest,
    oldest,
    prepare_search,
    store,
    thin_out,
)
from iblds.search.metric import keep_counts_recent

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions, RowTargets

# `mean` is the target's moving average, and `usual_reach` that of a neighbourhood's squared radius.
PROGRESS = record_type(
    ints="k_change tested has_minimum shifts removed_shift removed_edit removed_size",
    doubles="mean usual_reach least_error least_spread",
)
INITIAL_K, MIN_K, MAX_K = 16, 4, 40
_EXAMPLES_BEFORE_EDITING = 1_000
# The normal quantile for a 90% confidence interval around the youngest neighbours' mean.
_Z = 1.645
# An error this many standard deviations above its minimum signals a shift.
_SHIFT_DEVIATIONS = 4.0
# The squared distance per feature within which cases are edited: a tenth of the diagonal.
_MAX_EDIT_DISTANCE = 0.01
_MEAN_SPAN = 1_000
# A target is skewed if its range reaches this many times further on one side of its mean.
_SKEWED_RATIO = 2.0


class RegressionParameters(NamedTuple):
    """The kernel's parameters, which also select between the window and IBLStreams."""

    k: int
    """The window's number of neighbours. 0 selects IBLStreams, which adapts its own k."""
    capacity: int
    k_cand: int = 0
    k_test: int = 0


@kernel
def run(
    memory: Memory,
    parameters: RegressionParameters,
    fit: LocalFit,
    progress_array: Records,
    errors: Doubles,
    rows: Doubles,
    targets: "RowTargets",
    predictions: "RowPredictions",
) -> None:
    """Predicts each row, and then learns the row if it has a target.

    `errors` holds the latest absolute errors with k - 1, k and k + 1 neighbours.
    """
    tally, progress = memory.tally[0], progress_array[0]
    for i in range(len(rows)):
        k = parameters.k if parameters.k else INITIAL_K + progress.k_change
        prepare_search(memory, rows[i])
        neighbour_count = len(
            find_nearest(memory, k if parameters.k else max(k + 1, parameters.k_test))
        )
        predictions.predicted[i] = 0 if neighbour_count else -1
        if neighbour_count:
            count = min(k, neighbour_count)
            predictions.shares[i, 0] = (
                local_mean(memory, fit, count) if parameters.k else local_plane(memory, fit, count)
            )
        if targets.labels[i] < 0:
            continue
        update_range(fit.target_range, tally.examples, targets.numbers[i])
        number = clip_target(fit.target_range, targets.numbers[i], 2.0)
        slot = tally.examples % parameters.capacity
        if not parameters.k:
            _remove_cases(memory, parameters, fit, progress, errors, neighbour_count, number)
            slot = tally.size
        progress.mean += (number - progress.mean) / min(max(tally.examples - 1, 1), _MEAN_SPAN)
        keep_counts_recent(memory.metric, tally.examples, _MEAN_SPAN)
        store(memory, slot, rows[i], int(number > progress.mean))
        memory.cases.numbers[slot] = targets.numbers[i]


@inlined_early
def _remove_cases(
    memory: Memory,
    parameters: RegressionParameters,
    fit: LocalFit,
    progress: Records,
    errors: Doubles,
    neighbour_count: int,
    number: float,
) -> None:
    """Records the example's errors, and removes cases after a shift, by editing or when full."""
    tally, share = memory.tally[0], 0.0
    if neighbour_count:
        for offset in range(3):
            prediction = local_plane(
                memory, fit, min(INITIAL_K + progress.k_change + offset - 1, neighbour_count)
            )
            errors[offset, progress.tested % errors.shape[1]] = abs(prediction - number)
        progress.tested += 1
        share = _adapt_k_and_test_shift(progress, errors)
    if int(share * tally.size):
        progress.removed_shift += int(share * tally.size)
        thin_out(memory, int(share * tally.size))
        return
    removals = _select_removals(
        memory, parameters, fit, progress, min(neighbour_count, parameters.k_test), number
    )
    progress.removed_edit += removals
    if not removals and tally.size == parameters.capacity:
        progress.removed_size += 1
        nearest = memory.found.slots[: min(parameters.k_cand, neighbour_count)]
        memory.scan.candidates[0], removals = oldest(memory.cases.arrivals, nearest), 1
    discard_all(memory, memory.scan.candidates[:removals])


@compiled
def _adapt_k_and_test_shift(progress: Records, errors: Doubles) -> float:
    """Moves k by one if that would have given lower errors, and tests for a shift.

    Returns the fraction of the cases to remove, which is 0 without a shift.
    """
    history = errors.shape[1]
    if progress.tested < history:
        return 0.0
    below = mean = above = squares = 0.0
    for i in range(history):
        below, above = below + errors[0, i] / history, above + errors[2, i] / history
        mean, squares = mean + errors[1, i] / history, squares + errors[1, i] ** 2 / history
    if progress.tested % history == 0 and min(below, above) < mean:
        k = INITIAL_K + progress.k_change + (-1 if below < above else 1)
        progress.k_change = min(max(k, MIN_K), MAX_K) - INITIAL_K
    spread = np.sqrt(max(squares - mean * mean, 0))
    if not progress.has_minimum or mean + spread < progress.least_error + progress.least_spread:
        progress.has_minimum, progress.least_error, progress.least_spread = 1, mean, spread
    if not mean + spread > progress.least_error + _SHIFT_DEVIATIONS * progress.least_spread:
        return 0.0
    progress.shifts += 1
    progress.tested = progress.has_minimum = 0
    return float(min(max(mean / progress.least_error - 1, 0), 0.5)) if progress.least_error else 0.5


@compiled
def _select_removals(
    memory: Memory,
    parameters: RegressionParameters,
    fit: LocalFit,
    progress: Records,
    count: int,
    number: float,
) -> int:
    """Lists the old neighbours that disagree with the youngest ones, or else one redundant case.

    Their slots are left in `memory.scan.candidates`, and their count is returned.
    """
    slots, distances = memory.found.slots[:count], memory.found.distances
    arrivals = memory.cases.arrivals
    young = min(parameters.k_cand, count)
    if memory.tally[0].examples < _EXAMPLES_BEFORE_EDITING or young < 2:
        return 0
    total = squares = 0.0
    for rank in range(count):
        if _count_younger(arrivals, slots, rank) < young:
            gap = neighbour_target(memory, fit, rank) - number
            total, squares = total + gap, squares + gap * gap
    margin = _Z * np.sqrt(max(squares - total * total / young, 0) / (young - 1) / young)
    centre, is_dense = number + total / young, distances[count - 1] < progress.usual_reach
    progress.usual_reach += (distances[count - 1] - progress.usual_reach) / 100
    if _is_skewed(fit.target_range, progress.mean):
        # The cases of a long tail disagree with their neighbours, and the mean needs them.
        memory.scan.candidates[0] = oldest(arrivals, slots[:young])
        return int(is_dense)
    if abs(number - centre) > margin:
        return 0
    removals = agreeing = 0
    for rank in range(count):
        if abs(neighbour_target(memory, fit, rank) - centre) <= margin:
            agreeing += 1
        elif (
            distances[rank] <= _MAX_EDIT_DISTANCE * len(memory.query.point)
            and 2 * _count_younger(arrivals, slots, rank) >= count
        ):
            memory.scan.candidates[removals] = slots[rank]
            removals += 1
    if not removals and is_dense and 2 * agreeing > count:
        memory.scan.candidates[0], removals = oldest(arrivals, slots[:young]), 1
    return removals


@inlined
def _is_skewed(target_range: Doubles, mean: float) -> bool:
    above = clip_target(target_range, np.inf, 0.0) - mean
    below = mean - clip_target(target_range, -np.inf, 0.0)
    return bool(max(above, below) > _SKEWED_RATIO * min(above, below))


@inlined
def _count_younger(arrivals: Ints, slots: Ints, rank: int) -> int:
    """Counts the neighbours that are younger than the one at `rank`."""
    count = 0
    for slot in slots:
        count += arrivals[slot] > arrivals[slots[rank]]
    return count
