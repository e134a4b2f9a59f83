"""Boosts oblivious trees without end: each new tree replaces the oldest, and the others decay."""

from math import exp
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.learners.hybrid.memory.arrays import Forest, Scratch
from iblds.learners.hybrid.memory.splitting import choose_tests
from iblds.search.arrays import Doubles, Floats, Mask
from iblds.search.compiling import compiled, inlined, kernel


class ForestShape(NamedTuple):
    """The constants of one forest."""

    trees: int
    depth: int
    learning_rate: float
    l2: float

    @property
    def decay(self) -> float:
        """A tree has a seventh of its weight left when it is replaced."""
        return round(exp(-2 / self.trees), 6)


class TrainingRows(NamedTuple):
    """The sampled rows from `start` on, with the gradients of their loss by output and row."""

    values: Floats
    is_categorical: Mask
    start: int
    gradients: Floats
    hessians: Floats
    max_step: float
    """The limit of a leaf's Newton step."""


def new_forest(shape: ForestShape, outputs: int, trees: int = 0) -> Forest:
    return Forest(
        np.zeros((shape.depth, trees), np.uint32),
        np.zeros((shape.depth, trees), np.float32),
        np.zeros((shape.depth, trees), np.float32),
        np.zeros((outputs, trees, 2**shape.depth), np.float32),
        np.zeros(trees, np.float32),
        np.zeros(outputs),
        np.zeros(1, np.int64),
    )


def grow_tree(
    forest: Forest, shape: ForestShape, rows: TrainingRows, scores: Floats, gains: Doubles
) -> None:
    """Replaces the oldest tree, and updates the rows' `scores` and the columns' mean `gains`."""
    grown = int(forest.grown[0])
    tree, leaves = grown % shape.trees, np.empty(rows.gradients.shape[1], np.uint8)
    if forest.weights[tree]:
        _find_leaves(forest, tree, rows, leaves)
        _add_to_scores(forest, tree, leaves, scores, rows.start, 1.0, -float(forest.weights[tree]))
    # The outputs share the tests, and take turns at choosing them.
    output = grown % len(rows.gradients)
    tests = choose_tests(rows, output, shape.depth, shape.l2, gains, grown)
    forest.columns[:, tree], forest.low[:, tree], forest.high[:, tree] = tests
    _find_leaves(forest, tree, rows, leaves)
    totals = np.zeros((len(rows.gradients), 2**shape.depth, 2))
    _sum_by_leaf(rows, leaves, totals)
    steps = (totals[..., 0] / (totals[..., 1] + shape.l2)).clip(-rows.max_step, rows.max_step)
    forest.leaves[:, tree] = shape.learning_rate * steps
    _add_to_scores(forest, tree, leaves, scores, rows.start, shape.decay, 1.0)
    forest.weights[:] *= np.float32(shape.decay)
    forest.weights[tree] = 1
    forest.grown[0] += 1


@compiled
def score_row(forest: Forest, scratch: Scratch, scores: Doubles) -> None:
    """Sets `scores` to the trees' sum for `scratch.values`, by output and without the intercept."""
    values, leaves = scratch.values, scratch.leaves[: min(forest.grown[0], len(forest.weights))]
    tested = scratch.tested
    for tree in range(len(leaves)):
        leaves[tree] = 0
    for level in range(len(forest.columns)):
        columns, low, high = forest.columns[level], forest.low[level], forest.high[level]
        # These are two loops, so that the second one vectorises.
        for tree in range(len(leaves)):
            tested[tree] = values[columns[tree]]
        for tree in range(len(leaves)):
            holds = np.uint32(passes_test(tested[tree], low[tree], high[tree]))
            leaves[tree] = np.uint32(leaves[tree] + leaves[tree] + holds)
    for output in range(len(scores)):
        total, by_tree = np.float32(0), forest.leaves[output]
        for tree in range(len(leaves)):
            total += forest.weights[tree] * by_tree[tree, leaves[tree]]
        scores[output] = total


@inlined
def subtract_newest(forest: Forest, scratch: Scratch, trees: int, scores: Doubles) -> None:
    """Takes the newest trees out of `scores`, which `score_row` has just computed."""
    for number in range(forest.grown[0] - trees, forest.grown[0]):
        tree = number % len(forest.weights)
        for output in range(len(scores)):
            scores[output] -= (
                forest.weights[tree] * forest.leaves[output, tree, scratch.leaves[tree]]
            )


@inlined
def passes_test(value: float, low: float, high: float) -> bool:
    return (value > low) & (value <= high)


@kernel
def _find_leaves(forest: Forest, tree: int, rows: TrainingRows, leaves: NDArray[np.uint8]) -> None:
    for i in range(len(leaves)):
        leaves[i] = 0
    for level in range(len(forest.columns)):
        values = rows.values[forest.columns[level, tree], rows.start :]
        low, high = forest.low[level, tree], forest.high[level, tree]
        for i in range(len(leaves)):
            leaves[i] = np.uint8(leaves[i] + leaves[i] + passes_test(values[i], low, high))


@kernel
def _sum_by_leaf(rows: TrainingRows, leaves: NDArray[np.uint8], totals: Doubles) -> None:
    for output in range(len(totals)):
        gradients, hessians, by_leaf = rows.gradients[output], rows.hessians[output], totals[output]
        for i in range(len(leaves)):
            by_leaf[leaves[i], 0] += gradients[i]
            by_leaf[leaves[i], 1] += hessians[i]


@kernel
def _add_to_scores(
    forest: Forest,
    tree: int,
    leaves: NDArray[np.uint8],
    scores: Floats,
    start: int,
    decay: float,
    weight: float,
) -> None:
    for output in range(len(scores)):
        of_rows, of_leaves = scores[output, start:], forest.leaves[output, tree]
        for i in range(len(leaves)):
            of_rows[i] = of_rows[i] * np.float32(decay) + np.float32(weight) * of_leaves[leaves[i]]
