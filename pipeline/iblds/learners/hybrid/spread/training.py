"""Grows the spread's trees, each on a new draw from the long-term memory's sample."""

from typing import NamedTuple

import numpy as np

from iblds.learners.hybrid.memory.forest import ForestShape, TrainingRows, grow_tree
from iblds.learners.hybrid.spread.arrays import (
    ABOVE,
    AROUND,
    BELOW,
    MEDIAN,
    OUTPUTS,
    TAIL_DENSITY,
    TAIL_SHARE,
    SpreadState,
)
from iblds.learners.hybrid.spread.kernel import score_rows
from iblds.search.arrays import Doubles, Floats, Mask

SHAPE = ForestShape(trees=128, depth=6, learning_rate=0.13, l2=10)
MAX_ROWS = 8_192
# The absolute error is smoothed within this share of a row's typical error.
_SMOOTHING = 0.5


class DrawnRows(NamedTuple):
    """Rows of equal weight. The targets are relative to the sample's origin."""

    inputs: Floats
    """By input and row. The first input is the mean that was predicted for the row."""
    is_categorical: Mask
    targets: Doubles


def grow(state: SpreadState, rows: DrawnRows, gains: Doubles, *, has_late_labels: bool) -> None:
    """Replaces the oldest tree. The rows are scored anew, so the sample stores nothing for this."""
    tally, forest, targets = state.tally[0], state.forest, rows.targets
    if not (unit := _mean(np.abs(targets - _quantile(targets, 0.5)))):
        return
    forest.leaves[MEDIAN] *= np.float32(min(tally["unit"] / unit, 1e3))
    tally["unit"] = unit
    scores = np.zeros((OUTPUTS, len(targets)), np.float32)
    score_rows(forest, rows.inputs, np.empty(len(targets), np.uint8), scores)
    errors = targets - unit * scores[MEDIAN].astype(float)
    forest.intercepts[MEDIAN] = intercept = _quantile(errors, 0.5)
    errors -= intercept
    of_mean = targets - rows.inputs[0]
    of_mix = of_mean + tally["trust"] * (errors - of_mean)
    gradients, hessians = np.full((2, *scores.shape), TAIL_DENSITY, np.float32)
    widths = scores[BELOW] + scores[ABOVE]
    gradients[MEDIAN], hessians[MEDIAN] = _median_terms(errors / unit, widths)
    for output, distances in ((BELOW, -of_mix), (ABOVE, of_mix), (AROUND, np.abs(of_mean))):
        gradients[output] = _width_gradients(distances / scores[output])
    if has_late_labels:
        # The stored mean then depends on the label's delay, which may give the target away.
        rows.inputs[0] = np.nan
    training_rows = TrainingRows(rows.inputs, rows.is_categorical, 0, gradients, hessians, np.inf)
    grow_tree(forest, SHAPE, training_rows, scores, gains)


def _median_terms(errors: Doubles, widths: Floats) -> tuple[Doubles, Doubles]:
    """Returns the gradients and Hessians of the absolute error, as reweighted least squares."""
    sizes = np.abs(errors)
    typical = max(_quantile(sizes / widths, 0.5), 1e-3) * widths.astype(float)
    weights = 1 / np.maximum(sizes, _SMOOTHING * typical)
    weights /= _mean(weights)
    return weights * errors, weights


def _width_gradients(distances: Doubles) -> Doubles:
    """The gradients of the pinball loss sum to 0, so that the widths stay relative."""
    exceeds = distances > max(_quantile(distances, 1 - TAIL_SHARE), 0)
    return np.asarray(exceeds - np.count_nonzero(exceeds) / len(exceeds))


def _quantile(values: Doubles, level: float) -> float:
    rank = int(level * len(values))
    return float(np.partition(values, rank)[rank])


def _mean(values: Doubles) -> float:
    """Adds the values in order, so that the result is the same on every processor."""
    return float(np.cumsum(values)[-1]) / len(values)
