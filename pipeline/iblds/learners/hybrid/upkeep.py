"""The hybrid's periodic upkeep: it rebins the inputs, and replaces the oldest tree."""

import numpy as np

from iblds.learners.hybrid.arrays import State, TargetStatistics, TreeWorkspace, Window
from iblds.learners.hybrid.binning import SAMPLE_SIZE, bin_rows, choose_cuts, fit_scale, sort
from iblds.learners.hybrid.growing import choose_inputs, choose_splits, fill_leaves
from iblds.learners.hybrid.kernel import MAX_LAG
from iblds.learners.hybrid.neighbours import (
    case_ring,
    compute_column_coordinates,
    revise_category_coordinates,
)
from iblds.learners.hybrid.sampling import draw_rows, project
from iblds.learners.hybrid.trees import TREE_DECAY, TREES, add_to_window
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles
from iblds.search.compiling import compiled, kernel

# Two classes with prompt labels lose nothing by fewer trees. Other tasks rely on the trees more.
MAX_INTERVAL, _MAX_LONG_INTERVAL = 112, 192
EXAMPLES_BEFORE_TREES = 24
# Upkeep is due whenever the example count has grown by a twelfth, or by the interval if sooner.
_GROWTH_DIVISOR = 12
# One upkeep rebins about this many values, or one whole input if that has more.
_VALUES_PER_UPKEEP = 8_192
# With two classes, each input of a full window waits this many times as long for its turn. That is
# not so where labels are somewhat late, as the answer then relies most on these trees.
_FULL_WINDOW_SLOWDOWN = 2
# An input that is newer than the window, and has shown only one value, gets its turn this often.
_NEW_INPUT_TURNS = 4


@kernel
def revise(state: State, statistics: TargetStatistics, workspace: TreeWorkspace) -> None:
    """Updates the bins, scales and coordinates, and schedules the next upkeep.

    A small model has all its inputs revised. In a larger one they take turns, which bounds the
    work.
    """
    tally, window, case_count = state.tally[0], state.window, case_ring(state.tally[0]).size
    size = min(tally.learned, state.window_length)
    has_two_classes = tally.classes == 2 and not tally.is_regression
    interval = _MAX_LONG_INTERVAL if has_two_classes and tally.lag < 1 else MAX_INTERVAL
    tally.next_step = tally.learned + min(1 + tally.learned // _GROWTH_DIVISOR, interval)
    turns, index = max(min(tally.inputs * size // _VALUES_PER_UPKEEP, tally.inputs), 1), -1
    if has_two_classes and size >= 2 * _VALUES_PER_UPKEEP and not 1 <= tally.lag < MAX_LAG:
        turns *= _FULL_WINDOW_SLOWDOWN
    start = tally.binned % state.window_length
    end = start + min(tally.learned - tally.binned, size)
    oldest = (tally.learned - size) % state.window_length
    for input in range(tally.inputs):
        index += index + 1 < tally.width and state.columns[index + 1].first_input == input
        is_new = window.cut_counts[input] == 1 and np.isnan(window.inputs[input, oldest])
        period = min(turns, _NEW_INPUT_TURNS) if is_new else turns
        if (input + tally.steps) % period and window.cut_counts[input]:
            bin_rows(window, input, start, min(end, size))
            bin_rows(window, input, 0, max(end - size, 0))
            continue
        count = _sample_input(window, input, size, uniform(tally.steps), workspace.sample)
        choose_cuts(window, input, workspace.sample[:count])
        bin_rows(window, input, 0, size)
        if count and index >= 0 and not state.columns[index].is_categorical:
            fit_scale(state.columns[index], workspace.sample[:count])
            compute_column_coordinates(state.columns, state.cases, index, 0, case_count)
    tally.binned = tally.learned
    for index in range(tally.width):
        if state.columns[index].is_categorical and (index + tally.steps) % min(turns, 8) == 0:
            revise_category_coordinates(tally, state.cases, statistics, index)
            compute_column_coordinates(state.columns, state.cases, index, 0, case_count)


@kernel
def grow(state: State, workspace: TreeWorkspace) -> None:
    """Grows a tree on the window. Once the forest is full, the new tree replaces the oldest."""
    tally, window, forest = state.tally[0], state.window, state.forest
    tree, size = tally.steps % TREES, min(tally.learned, state.window_length)
    if tally.steps >= TREES:
        add_to_window(
            tally, window, forest, workspace, size, tree, 1.0, -(TREE_DECAY ** (TREES - 1))
        )
    count = draw_rows(state, workspace, size)
    project(tally, workspace, count)
    used = choose_inputs(tally, window, workspace, count)
    choose_splits(tally, window, forest, workspace, count, used, tree)
    fill_leaves(tally, forest, workspace, count, tree)
    add_to_window(tally, window, forest, workspace, size, tree, TREE_DECAY, 1.0)
    forest.grown_at[tree] = tally.learned
    tally.steps += 1


@kernel
def derive(state: State) -> None:
    """Recomputes the arrays that are not saved: the cases' coordinates and the window's bins."""
    tally = state.tally[0]
    for index in range(tally.width):
        compute_column_coordinates(state.columns, state.cases, index, 0, case_ring(tally).size)
    for input in range(tally.inputs):
        bin_rows(state.window, input, 0, min(tally.learned, state.window_length))


@compiled
def _sample_input(window: Window, input: int, size: int, shift: float, sample: Doubles) -> int:
    """Fills `sample` with an input's values from evenly spaced rows, sorted.

    Returns their count.
    """
    count, drawn = 0, min(size, SAMPLE_SIZE)
    for i in range(drawn):
        value = sample[count] = window.inputs[input, int((i + shift) * size / drawn)]
        count += not np.isnan(value)
    sort(sample[:count])
    return count
