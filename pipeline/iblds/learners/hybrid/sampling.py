"""Samples the rows on which the next tree grows, and computes their gradients."""

import numpy as np

from iblds.learners.hybrid.arrays import State, TreeWorkspace, Window
from iblds.learners.hybrid.mixing import compute_errors
from iblds.learners.hybrid.target_statistics import first_output
from iblds.learners.hybrid.trees import MAX_CLASSES, tree_outputs
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Records
from iblds.search.compiling import compiled, inlined, inlined_early

MAX_CANDIDATES, MAX_MULTICLASS_CANDIDATES = 8_192, 2_048
_ROWS_KEPT, _MULTICLASS_ROWS_KEPT = 1_600, 1_200
_RECENCY_BIAS = 0.1
# A row without error is about this likely to be kept, relative to a row with the mean error.
_MIN_CHANCE = 0.1


@compiled
def draw_rows(state: State, workspace: TreeWorkspace, size: int) -> int:
    """Samples rows into the workspace with their gradients and Hessians, and returns their count.

    Candidates are drawn with a bias to recent rows, and those with large errors are likelier to be
    kept.
    """
    tally, first = state.tally[0], first_output(state.tally[0])
    count = min(size, MAX_CANDIDATES if first else MAX_MULTICLASS_CANDIDATES)
    newest, shift = (tally.learned - 1) % state.window_length, uniform(tally.steps)
    bias, stride = _RECENCY_BIAS * min(size / 4_096, 1.0), 1 / count
    for i in range(count):
        share = (i + shift) * stride
        slot = newest - np.int32(size * share * (1 - bias + bias * share))
        workspace.slots[i] = slot + size if slot < 0 else slot
    if first:
        _gradients_of_one_output(tally, state.window, workspace, count)
    else:
        _gradients_of_classes(state, workspace, count)
    total = 0.0
    for i in range(count):
        total += workspace.weights[i]
    return _subsample(workspace, count, tree_outputs(tally) - first, total / count + 1e-30, shift)


@inlined
def _gradients_of_one_output(
    tally: Records, window: Window, workspace: TreeWorkspace, count: int
) -> None:
    """Also sets `workspace.weights` to the errors' sizes. Only the first loop cannot vectorise."""
    gradients, hessians, weights = workspace.gradients, workspace.hessians, workspace.weights
    for i in range(count):
        slot = np.uint64(workspace.slots[i])
        gradients[i], weights[i] = window.targets[slot], window.sample_weights[slot]
        hessians[i] = window.base_scores[1, slot] + window.tree_scores[1, slot]
    if tally.is_regression:
        unit = 1 / np.sqrt(tally.spread) if tally.spread > 0 else 1.0
        for i in range(count):
            gradients[i], hessians[i] = (gradients[i] - hessians[i]) * unit * weights[i], weights[i]
    else:
        for i in range(count):
            chance = fast_logistic(hessians[i])
            gradients[i] = (gradients[i] - chance) * weights[i]
            hessians[i] = chance * (1 - chance) * weights[i]
    for i in range(count):
        weights[i] = abs(gradients[i])


@inlined_early
def _gradients_of_classes(state: State, workspace: TreeWorkspace, count: int) -> None:
    """Also sets `workspace.weights` to the errors' sizes."""
    tally, window, classes = state.tally[0], state.window, tree_outputs(state.tally[0])
    score, errors = state.scratch.scores[1, :classes], state.scratch.scores[0, :classes]
    for i in range(count):
        slot = workspace.slots[i]
        target, weight, error_size = window.targets[slot], window.sample_weights[slot], 0.0
        for label in range(classes):
            score[label] = window.base_scores[label, slot] + window.tree_scores[label, slot]
            errors[label] = 0
        if target < classes:
            error_size = (1 - compute_errors(tally, score, target, errors)) * weight
        else:
            weight = np.float32(0)
        for label in range(classes):
            error, chance = errors[label], (label == target) - errors[label]
            workspace.gradients[i * classes + label] = error * weight
            workspace.hessians[i * classes + label] = chance * (1 - chance) * weight
        workspace.weights[i] = abs(error_size)


@inlined
def _subsample(
    workspace: TreeWorkspace, count: int, width: int, mean_error: float, cumulative_chance: float
) -> int:
    """Keeps candidates by systematic sampling, and returns their count.

    A kept row is weighted by the inverse of its chance, so that it also stands for the skipped
    rows.
    """
    keep_rate = (
        min(_ROWS_KEPT if width == 1 else _MULTICLASS_ROWS_KEPT, 0.7 * count)
        / count
        / (1 + _MIN_CHANCE)
    )
    chances, members, kept = workspace.weights, workspace.members, 0
    for i in range(count):
        chances[i] = min(1.0, chances[i] * (keep_rate / mean_error) + keep_rate * _MIN_CHANCE)
    for i in range(count):
        cumulative_chance += chances[i]
        members[kept] = i
        kept = min(int(cumulative_chance), i + 1)
    for i in range(kept):
        row = members[i]
        workspace.slots[i] = workspace.slots[row]
        for label in range(width):
            destination, source = i * width + label, row * width + label
            workspace.gradients[destination] = workspace.gradients[source] / chances[row]
            workspace.hessians[destination] = workspace.hessians[source] / chances[row]
    return kept


@inlined
def fast_logistic(score: float) -> float:
    """Approximates the logistic function within 1%, several times as fast as with `exp`."""
    base = min(max(score, -30.0), 30.0) / -64
    odds = 1 + base * (1 + base / 2)
    for _ in range(6):
        odds *= odds
    return 1 / (1 + odds)


@compiled
def project(tally: Records, workspace: TreeWorkspace, count: int) -> None:
    """Projects the classes' gradients onto one direction, on which the splits are then chosen.

    The direction is random, refined by one step of power iteration on the gradients.
    """
    width = tree_outputs(tally) - first_output(tally)
    direction, refined = workspace.projection[0, :width], workspace.projection[1, :width]
    for label in range(width):
        direction[label], refined[label] = uniform(tally.steps * MAX_CLASSES + label) - 0.5, 0
    for _ in range(2):
        squares = 1e-300
        for label in range(width):
            squares += direction[label] ** 2
        for label in range(width):
            direction[label] /= np.sqrt(squares)
        for i in range(count):
            gradient = hessian = 0.0
            for label in range(width):
                gradient += direction[label] * workspace.gradients[i * width + label]
                hessian += direction[label] ** 2 * workspace.hessians[i * width + label]
            workspace.targets[i, 0], workspace.targets[i, 1] = gradient, hessian
            for label in range(width):
                refined[label] += gradient * workspace.gradients[i * width + label]
        if width == 1:
            return
        for label in range(width):
            direction[label] = refined[label]
