"""The compiled loops that give each row's spread, and score the rows that a tree is grown on."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from iblds.learners.hybrid.answering import clip_to_float32
from iblds.learners.hybrid.arrays import State, Trace
from iblds.learners.hybrid.memory.arrays import Forest
from iblds.learners.hybrid.memory.forest import passes_test, score_row
from iblds.learners.hybrid.spread.arrays import (
    ABOVE,
    AROUND,
    BELOW,
    MEDIAN,
    OUTPUTS,
    TAIL_DENSITY,
    TAIL_SHARE,
    SpreadState,
    width_of,
)
from iblds.learners.hybrid.spread.effects import correct, learn
from iblds.search.arrays import Doubles, Floats, Records
from iblds.search.compiling import compiled, inlined, kernel

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions

_TRUST_RATE, _MAX_TRUST_GRADIENT, _ERROR_RATE = 0.0004, 5.0, 0.01
_STREAK_RATE, _STREAK_STEP = 0.03, 0.05
_SCALE_RATE, _SHARE_RATE = 0.002, 0.002
# Where hardly any target lies on one side, these keep its scale near the logarithm of the error.
_MIN_LOG_SCALE, _MAX_LOG_SCALE = -7.0, 4.0


@kernel
def run(
    state: SpreadState,
    short_term: State,
    rows: Doubles,
    predictions: "RowPredictions",
    trace: Trace,
    spreads: Doubles,
) -> None:
    """Fills in the spread of each answered row, and learns each labelled one."""
    tally = state.tally[0]
    for i in range(len(rows)):
        step = trace.steps[i]
        if len(spreads) and step.query_classes > 0 and predictions.predicted[i] >= 0:
            median = _score(state, rows[i], predictions.shares[i, 0])
            correct(state, short_term, rows[i])
            spreads[i, 0] = (
                tally.trust * median + _median_unit(state) * state.row.corrections[MEDIAN]
            )
            spreads[i, 1] = 1 - tally.trust
            for output in range(BELOW, OUTPUTS):
                spreads[i, output + 1] = _width(state, output)
        if step.learned > 0:
            mean = trace.as_queried[i, 0]
            gap, error = _score(state, rows[i], mean) - mean, step.target - mean
            count = correct(state, short_term, rows[i])
            _set_gradients(state, error - tally.trust * gap, error)
            learn(state, rows[i], count)
            _update_trust(tally, gap, error)


@compiled
def _score(state: SpreadState, row: Doubles, mean: float) -> float:
    """Leaves the trees' scores in `scratch.prediction`, and returns their median."""
    tally, values, scores = state.tally[0], state.scratch.values, state.scratch.prediction
    values[0] = clip_to_float32(mean - tally.origin)
    for column in range(len(row)):
        values[column + 1] = clip_to_float32(row[column])
    score_row(state.forest, state.scratch, scores)
    return float(tally.origin + state.forest.intercepts[MEDIAN] + tally.unit * scores[MEDIAN])


@inlined
def _median_unit(state: SpreadState) -> float:
    """The median's correction counts in the row's width below it, which outliers hardly move."""
    scale = np.exp(state.effects.tails[BELOW].log_scale)
    return float(scale * width_of(state.scratch.prediction[BELOW]))


@inlined
def _width(state: SpreadState, output: int) -> float:
    return width_of(state.scratch.prediction[output] + state.row.corrections[output])


@compiled
def _set_gradients(state: SpreadState, error_of_mix: float, error_of_mean: float) -> None:
    """Sets the gradients of the absolute error and the pinball loss, and updates their scales."""
    tally, gradients, unit = state.tally[0], state.row.gradients, _median_unit(state)
    tally.learned += 1
    tally.error += max(1 / tally.learned, _ERROR_RATE) * (abs(error_of_mix) - tally.error)
    log_error = np.log(tally.error + 1e-200)
    error = error_of_mix - unit * state.row.corrections[MEDIAN]
    gradients[MEDIAN] = min(max(error / unit, -0.5), 0.5)
    for output in range(BELOW, OUTPUTS):
        tail = state.effects.tails[output]
        if tally.learned * _ERROR_RATE < 1:
            tail.log_scale, tail.share = log_error + 0.5, TAIL_SHARE
        distance = -error if output == BELOW else error if output == ABOVE else abs(error_of_mean)
        exceeds = distance > np.exp(tail.log_scale) * _width(state, output)
        # These gradients have the mean 0 even while the scale is wrong, so widths stay relative.
        gradients[output] = (exceeds - tail.share) / TAIL_DENSITY
        tail.share += _SHARE_RATE * (exceeds - tail.share)
        relative = tail.log_scale - log_error + _SCALE_RATE * (exceeds - TAIL_SHARE) / TAIL_DENSITY
        tail.log_scale = log_error + min(max(relative, _MIN_LOG_SCALE), _MAX_LOG_SCALE)


@inlined
def _update_trust(tally: Records, gap: float, error_of_mean: float) -> None:
    """Takes a small gradient step on the absolute error, and a large one during a streak."""
    gradient = np.sign(error_of_mean - tally.trust * gap) * gap / (tally.error + 1e-200)
    step = _TRUST_RATE * min(max(gradient, -_MAX_TRUST_GRADIENT), _MAX_TRUST_GRADIENT)
    tally.streak += _STREAK_RATE * (np.sign(gradient) - tally.streak)
    step += _STREAK_STEP * tally.streak**7
    tally.trust = min(max(tally.trust + step, 0.0), 1.0)


@kernel
def score_rows(forest: Forest, values: Floats, leaves: NDArray[np.uint8], scores: Floats) -> None:
    """Adds up the trees by output and row, and turns the logarithms into widths."""
    medians, below, above, around = scores[MEDIAN], scores[BELOW], scores[ABOVE], scores[AROUND]
    for tree in range(min(forest.grown[0], len(forest.weights))):
        for i in range(len(leaves)):
            leaves[i] = 0
        for level in range(len(forest.columns)):
            column = values[forest.columns[level, tree]]
            low, high = forest.low[level, tree], forest.high[level, tree]
            for i in range(len(leaves)):
                leaves[i] = np.uint8(leaves[i] + leaves[i] + passes_test(column[i], low, high))
        weight, by_leaf = forest.weights[tree], forest.leaves[:, tree]
        for i in range(len(leaves)):
            leaf = leaves[i]
            medians[i] += weight * by_leaf[MEDIAN, leaf]
            below[i] += weight * by_leaf[BELOW, leaf]
            above[i] += weight * by_leaf[ABOVE, leaf]
            around[i] += weight * by_leaf[AROUND, leaf]
    for output in range(BELOW, OUTPUTS):
        for i in range(len(leaves)):
            scores[output, i] = width_of(scores[output, i])
