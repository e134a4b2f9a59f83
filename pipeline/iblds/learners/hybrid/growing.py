"""Grows one tree on the rows sampled into the workspace, from histograms of their gradients."""

from typing import Any

import numpy as np

from iblds.learners.hybrid.arrays import Forest, TreeWorkspace, Window
from iblds.learners.hybrid.binning import BINS
from iblds.learners.hybrid.mixing import effective_sample_weight
from iblds.learners.hybrid.target_statistics import first_output
from iblds.learners.hybrid.trees import DEPTH, LEAVES, tree_outputs
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles, Floats, Ints, Records
from iblds.search.compiling import compiled, inlined

TYPICAL_INPUTS, MAX_INPUTS = 20, 48
_MIN_GAIN_SHARE, _GAIN_SHARE_RATE = 0.002, 0.05
# The fields of a node's row in `workspace.splits`: its best split and its sums.
SPLIT_FIELDS = 5
_GAIN, _COLUMN, _BIN, _GRADIENT, _HESSIAN = range(SPLIT_FIELDS)


@inlined
def _ridge(tally: Records) -> float:
    """Returns the L2 penalty. It is larger when errors come in runs, as such rows are redundant."""
    if tally.is_regression:
        return 10 / effective_sample_weight(tally)
    return float((20 if first_output(tally) else 8) / np.sqrt(effective_sample_weight(tally)))


@compiled
def choose_inputs(tally: Records, window: Window, workspace: TreeWorkspace, count: int) -> int:
    """Samples the inputs for the next tree, favouring those with a high recent gain.

    Copies their bins into the workspace, and returns how many it chose.
    """
    total, input_count = 0.0, 0
    for input in range(tally.inputs):
        total += np.sqrt(window.gain_shares[input] + _MIN_GAIN_SHARE)
    for input in range(tally.inputs):
        chance = min(
            TYPICAL_INPUTS * np.sqrt(window.gain_shares[input] + _MIN_GAIN_SHARE) / total, 0.9
        )
        if uniform((tally.steps << 16) + input) < chance and input_count < MAX_INPUTS:
            workspace.chosen[input_count] = input
            for i in range(count):
                workspace.bins[i, input_count] = window.bins[input, np.uint64(workspace.slots[i])]
            input_count += 1
    return input_count


@compiled
def choose_splits(
    tally: Records,
    window: Window,
    forest: Forest,
    workspace: TreeWorkspace,
    count: int,
    input_count: int,
    tree: int,
) -> None:
    """Chooses the tree's splits, level by level.

    Only the smaller child of a split gets its histogram from the rows. The other's is the parent's
    minus the sibling's.
    """
    nodes, members, splits, counted = workspace.nodes, workspace.members, workspace.splits, count
    tests, sizes, ridge = workspace.tests, workspace.sizes, _ridge(tally)
    for i in range(count):
        nodes[i], members[i] = 1, i
    for level in range(DEPTH):
        first = 2**level
        for node in range(first, 2 * first):
            splits[node, _GAIN], splits[node, _COLUMN], splits[node, _BIN] = 0, 0, BINS
        _build_histograms(workspace, input_count, first, counted)
        for node in range(first, 2 * first):
            for column in range(input_count):
                bins = window.cut_counts[workspace.chosen[column]] + 1
                histogram = workspace.histograms[node, 2 * BINS * column :]
                _try_column(histogram, bins, column, ridge, splits[node], workspace.by_bin)
        for node in range(first, 2 * first):
            input, bin = workspace.chosen[int(splits[node, _COLUMN])], int(splits[node, _BIN])
            forest.inputs[tree, node] = input if bin < BINS else 0
            forest.thresholds[tree, node] = window.cuts[input, bin] if bin < BINS else np.inf
            tests[node, 0], tests[node, 1] = int(splits[node, _COLUMN]), bin
            sizes[2 * node] = sizes[2 * node + 1] = 0
        for i in range(count):
            parent = np.uint32(nodes[i])
            goes_right = workspace.bins[i, tests[parent, 0]] > tests[parent, 1]
            nodes[i] = child = np.uint32(parent + parent + np.uint32(goes_right))
            sizes[child] += 1
        counted = 0
        for i in range(count if level < DEPTH - 1 else 0):
            members[np.uint64(counted)] = i
            counted += _is_smaller(sizes, np.uint32(nodes[i]))
    _update_gain_shares(window, workspace, input_count)


@inlined
def _update_gain_shares(window: Window, workspace: TreeWorkspace, input_count: int) -> None:
    """Updates each chosen input's moving share of the gain."""
    splits, total = workspace.splits, 1e-30
    for node in range(1, LEAVES):
        total += splits[node, _GAIN]
    for input in workspace.chosen[:input_count]:
        window.gain_shares[input] *= 1 - _GAIN_SHARE_RATE
    for node in range(1, LEAVES if input_count else 1):
        input = workspace.chosen[int(splits[node, _COLUMN])]
        window.gain_shares[input] += _GAIN_SHARE_RATE * splits[node, _GAIN] / total


@inlined
def _is_smaller(sizes: Ints, node: Any) -> bool:
    """Returns whether a node has fewer rows than its sibling. In a tie, the left one is smaller."""
    return bool(sizes[node] + (node & 1) <= sizes[np.uint32(node ^ 1)])


@inlined
def _build_histograms(workspace: TreeWorkspace, input_count: int, first: int, counted: int) -> None:
    """Sums the gradients and Hessians by node of this level, column and bin."""
    histograms, length = workspace.histograms, 2 * BINS * input_count
    for node in range(first, 2 * first):
        histogram = histograms[node]
        for i in range(length if node == 1 or _is_smaller(workspace.sizes, node) else 0):
            histogram[i] = 0
    for member in range(counted):
        # The index is unsigned, so that no check for a negative index is compiled.
        row = np.uint32(workspace.members[member])
        histogram, bins = histograms[np.uint32(workspace.nodes[row])], workspace.bins[row]
        gradient, hessian = workspace.targets[row, 0], workspace.targets[row, 1]
        for column in range(input_count):
            position = np.uint64(2 * (BINS * column + bins[column]))
            beside = position + np.uint64(1)
            histogram[position], histogram[beside] = (
                histogram[position] + gradient,
                histogram[beside] + hessian,
            )
    for node in range(max(first, 2), 2 * first):
        if not _is_smaller(workspace.sizes, node):
            rest, whole, sibling = histograms[node], histograms[node // 2], histograms[node ^ 1]
            for i in range(length):
                rest[i] = whole[i] - sibling[i]


@inlined
def _try_column(
    histogram: Floats, bins: int, column: int, l2: float, best: Doubles, by_bin: Floats
) -> None:
    """Finds a column's best split, and writes it to `best` if it beats the split held there."""
    if column == 0:
        best[_GRADIENT] = best[_HESSIAN] = 0
        for bin in range(bins):
            best[_GRADIENT] += histogram[2 * bin]
            best[_HESSIAN] += histogram[2 * bin + 1]
    gradient, hessian = np.float32(best[_GRADIENT]), np.float32(best[_HESSIAN])
    left_gradient = left_hessian = np.float32(0)
    if hessian < l2 / 4:
        return
    ridge = np.float32(l2)
    unsplit = gradient * gradient / (hessian + ridge)
    highest, chosen = np.float32(unsplit + best[_GAIN]), -1
    scores, left_hessians, is_better = by_bin[0], by_bin[1], False
    for bin in range(bins - 1):
        left_gradient += histogram[2 * bin]
        left_hessian += histogram[2 * bin + 1]
        scores[bin], left_hessians[bin] = left_gradient, left_hessian
    # This loop vectorises. It covers whole vectors, and ignores the places past the last split.
    for bin in range(BINS if bins > BINS // 2 else BINS // 2):
        left, right = left_hessians[bin] + ridge, hessian - left_hessians[bin] + ridge
        on_left, on_right = scores[bin], gradient - scores[bin]
        scores[bin] = (on_left * on_left * right + on_right * on_right * left) / (left * right)
        is_better |= (scores[bin] > highest) & (np.int32(bin) < np.int32(bins - 1))
    for bin in range(bins - 1 if is_better else 0):
        if scores[bin] > highest:
            highest, chosen = scores[bin], bin
    if chosen >= 0:
        best[_GAIN], best[_COLUMN], best[_BIN] = highest - unsplit, column, chosen


@compiled
def fill_leaves(
    tally: Records, forest: Forest, workspace: TreeWorkspace, count: int, tree: int
) -> None:
    """Sets each leaf's value for each class to a damped Newton step."""
    first, totals = first_output(tally), workspace.totals
    width = tree_outputs(tally) - first
    for label in range(width):
        for position in range(2 * LEAVES):
            totals[label, position] = 0
    for i in range(count):
        leaf = workspace.nodes[i] - LEAVES
        for label in range(width):
            totals[label, leaf] += workspace.gradients[i * width + label]
            totals[label, LEAVES + leaf] += workspace.hessians[i * width + label]
    # Regression gradients are in standard deviations of the target, so the rate scales them back.
    rate = 0.2 * np.sqrt(tally.spread) if tally.is_regression else 0.1 if first else 0.2
    for leaf in range(LEAVES):
        forest.leaves[tree, leaf, 0] = 0
        for label in range(width):
            step = totals[label, leaf] / (totals[label, LEAVES + leaf] + _ridge(tally))
            forest.leaves[tree, leaf, first + label] = rate * step
