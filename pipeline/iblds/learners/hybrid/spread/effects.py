"""Learns what the trees miss: the effects of single categories, of their pairs, and of ranges.

The trees see a sample and test one category at a time, while this model sees every example. Each
column has an effect for each band of the trees' width, since wide and narrow rows differ in kind.
"""

import numpy as np

from iblds.learners.hybrid.arrays import State
from iblds.learners.hybrid.spread.arrays import (
    ABOVE,
    MEDIAN,
    MOMENTS,
    OUTPUTS,
    TAIL,
    Effects,
    SpreadState,
)
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles, Records, grown
from iblds.search.compiling import compiled, inlined

SLOTS, PAIRED_COLUMNS = 2**16, 8
# The first term scales the trees' own widths. The pairs follow it, and then the columns.
_FIRST_COLUMN = 1 + PAIRED_COLUMNS * (PAIRED_COLUMNS + 1) // 2
# A cell starts as if it had seen this many examples for each of the row's terms.
_PRIOR_PER_TERM, _MIN_PRIOR, _MAX_COUNT = 3.0, 50.0, 3_000.0
# By output. Noise in the width around the mean would widen the intervals, so it learns slowly.
_RATES = (1.0, 0.67, 0.67, 0.1)
_GAIN_RATE, _MOMENT_RATE = 0.05, 1e-4
_INITIAL_SQUARES = 0.01
_MAX_DEVIATION = 4.0


def new_effects(slots: int) -> Effects:
    gains = np.ones((_FIRST_COLUMN, OUTPUTS))
    gains[0] = 0
    cells, squares = np.zeros((slots, OUTPUTS + 1), np.float32), np.zeros_like(gains)
    return Effects(cells, gains, squares, np.zeros(0, MOMENTS), np.zeros(OUTPUTS, TAIL))


def widened(effects: Effects, columns: int) -> Effects:
    return effects._replace(
        gains=grown(effects.gains, _FIRST_COLUMN + columns, OUTPUTS, fill=1),
        squares=grown(effects.squares, _FIRST_COLUMN + columns, OUTPUTS),
        moments=grown(effects.moments, columns),
    )


def clear_columns(effects: Effects, columns: list[int]) -> None:
    terms = [_FIRST_COLUMN + column for column in columns]
    effects.gains[terms], effects.squares[terms], effects.moments[columns] = 1, 0, 0


@compiled
def correct(state: SpreadState, short_term: State, row: Doubles) -> int:
    """Sets the corrections to the trees' scores of the row. Returns the count of its terms."""
    effects, found, scores = state.effects, state.row, state.scratch.prediction
    band, count, paired = int(np.floor(scores[ABOVE])), 0, 0
    for column in range(len(row)):
        token = -1
        if not short_term.columns[column].is_categorical:
            if not np.isnan(row[column]):
                token = _range_of(effects.moments[column], row[column])
        else:
            if not np.isnan(row[column]):  # an erased category's code gets a new salt
                token = int(row[column]) + (short_term.cases.salts[int(row[column])] << 24)
            if paired < PAIRED_COLUMNS:
                found.tokens[paired], paired = token, paired + 1
                for other in range(paired):
                    if min(token, found.tokens[other]) >= 0:
                        term = 1 + paired * (paired - 1) // 2 + other
                        count = _add_term(state, count, term, token, found.tokens[other])
        if token >= 0:
            count = _add_term(state, count, _FIRST_COLUMN + column, token, band)
    for output in range(OUTPUTS):
        found.corrections[output] = effects.gains[0, output] * scores[output]
    for i in range(count):
        cell, gains = effects.cells[found.slots[i]], effects.gains[found.terms[i]]
        for output in range(OUTPUTS):
            found.corrections[output] += gains[output] * cell[output]
    return count


@compiled
def learn(state: SpreadState, row: Doubles, count: int) -> None:
    """Takes a step along `row.gradients`, after `correct` has found the row's terms."""
    effects, found = state.effects, state.row
    prior = max(_PRIOR_PER_TERM * count, _MIN_PRIOR)
    for output in range(MEDIAN + 1, OUTPUTS):
        _update_gain(effects, 0, output, found.gradients[output] * state.scratch.prediction[output])
    for i in range(count):
        cell = effects.cells[found.slots[i]]
        cell[OUTPUTS] = min(cell[OUTPUTS] + 1, _MAX_COUNT)
        rate = 1 / (cell[OUTPUTS] + prior)
        for output in range(OUTPUTS):
            _update_gain(effects, found.terms[i], output, found.gradients[output] * cell[output])
            cell[output] += rate * found.gradients[output] * _RATES[output]
    for column in range(len(row)):
        if not np.isnan(row[column]):
            moments = effects.moments[column]
            moments.count += 1
            rate, gap = max(1 / moments.count, _MOMENT_RATE), row[column] - moments.mean
            moments.mean += rate * gap
            moments.variance = (1 - rate) * (moments.variance + rate * gap * gap)


@inlined
def _range_of(moments: Records, value: float) -> int:
    """Numbers the ranges of half a standard deviation."""
    deviation = (value - moments.mean) / (np.sqrt(moments.variance) + 1e-200)
    return int(2 * (min(max(deviation, -_MAX_DEVIATION), _MAX_DEVIATION) + _MAX_DEVIATION))


@inlined
def _add_term(state: SpreadState, count: int, term: int, first: int, second: int) -> int:
    state.row.terms[count] = term
    state.row.slots[count] = int(uniform((first * 1_000_003 + second) * 10_007 + term) * SLOTS)
    return count + 1


@inlined
def _update_gain(effects: Effects, term: int, output: int, gradient: float) -> None:
    """Uses AdaGrad. The gain of a term that only adds noise falls towards 0."""
    effects.squares[term, output] += gradient * gradient
    scale = np.sqrt(effects.squares[term, output] + _INITIAL_SQUARES)
    effects.gains[term, output] += _GAIN_RATE * gradient / scale
