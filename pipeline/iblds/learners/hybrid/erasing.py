"""Erases rows and columns from the hybrid's two ring buffers: the cases and the trees' window.

Rows are numbered from the oldest that either buffer holds. The window is usually the longer one. A
row that is only in the window has its numbers in single precision, and no category codes.
"""

from collections.abc import Iterable

import numpy as np

from iblds.learners.hybrid.answering import DENSE_INPUTS, STEADY
from iblds.learners.hybrid.arrays import SHARED_INPUTS, State, TargetStatistics
from iblds.learners.hybrid.layout import INITIAL_GAIN_SHARE
from iblds.learners.rows.model import replacements_for
from iblds.search.arrays import Doubles, Ints, Mask


def rows_of(state: State, count: int) -> Doubles:
    """Returns the values of the latest `count` rows, or NaN where a row is no longer a case."""
    slots = _slots(state, count, state.tally["ring_length"][0])
    return np.where(slots[:, None] < 0, np.nan, state.cases.values[slots])


def window_values(state: State, column: int) -> Doubles:
    """Returns the values of a numeric column in the trees' window."""
    values = state.window.inputs[state.columns["first_input"][column]]
    return np.array(values[: min(state.tally["learned"][0], state.window_length)], float)


def erase(state: State, erased: Mask, *, with_unsearchable: bool) -> dict[int, int]:
    """Overwrites the masked rows with other rows, or with blanks if no other row is usable.

    Returns a mapping from each erased row to the row that it now copies.
    """
    cases, window = state.cases, state.window
    ring_slots = _slots(state, len(erased), state.tally["ring_length"][0])
    window_slots = _slots(state, len(erased), state.window_length)
    if with_unsearchable:
        erased = erased | (ring_slots < 0)
    erased_rows = np.flatnonzero(erased)
    donors = replacements_for(erased, (ring_slots >= 0) & (window_slots >= 0))
    ring_arrays = (
        (cases.values, np.nan),
        (cases.targets, 0),
        (cases.sample_weights, 1),
        (cases.residuals, 0),
    )
    window_arrays = (
        (window.inputs.T, np.nan),
        (window.targets, 0),
        (window.sample_weights, 1),
        (window.base_scores.T, 0),
        (window.tree_scores.T, 0),
    )
    for slots, arrays in ((ring_slots, ring_arrays), (window_slots, window_arrays)):
        is_stored = slots[erased_rows] >= 0
        for array, blank in arrays:
            array[slots[erased_rows[is_stored]]] = (
                array[slots[donors[is_stored]]] if len(donors) else blank
            )
    return dict(zip(erased_rows.tolist(), donors.tolist(), strict=False))


def clear_columns(state: State, copies: Iterable[TargetStatistics], columns: list[int]) -> None:
    """Clears the values, scales and linear weights of these columns."""
    state.cases.values[:, columns] = np.nan
    for field in ("repeats", "centre", "scale", "importance", "gradient_power"):
        state.columns[field][columns] = 0
    for statistics in copies:
        statistics.dense_weights[2:][columns] = statistics.band_weights[columns] = 0


def clear_inputs(state: State, inputs: list[int]) -> None:
    """Clears these tree inputs. A split on one of them then treats every value as missing."""
    window, steady = state.window, state.steady
    window.inputs[inputs], window.gain_shares[inputs] = np.nan, INITIAL_GAIN_SHARE
    for array in (window.cuts, window.cut_counts, window.bins, state.cases.coordinates):
        array[inputs] = 0
    state.forest.thresholds[np.isin(state.forest.inputs, inputs)] = np.inf
    voters = [STEADY + i - SHARED_INPUTS for i in inputs if i - SHARED_INPUTS < DENSE_INPUTS]
    steady.weights[voters] = steady.covariance[voters] = steady.covariance[:, voters] = 0
    steady.covariance[voters, voters] = steady.initial_variances[voters]


def _slots(state: State, count: int, length: int) -> Ints:
    """Returns the slots of the latest `count` rows in a ring buffer, or -1 where overwritten."""
    learned = int(state.tally["learned"][0])
    arrivals = np.arange(learned - count, learned)
    return np.where(arrivals >= learned - length, arrivals % length, -1)
