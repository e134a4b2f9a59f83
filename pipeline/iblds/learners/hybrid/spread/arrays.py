"""The spread's state, as the named tuples of arrays that compiled code receives."""

from typing import NamedTuple

import numpy as np

from iblds.learners.hybrid.memory.arrays import Forest, Scratch
from iblds.search.arrays import Doubles, Floats, Ints, Records, record_type
from iblds.search.compiling import inlined

MEDIAN, BELOW, ABOVE, AROUND, OUTPUTS = range(5)
"""The outputs: the median, and the logarithms of the widths of a `Spread`."""

# Each width is the distance that this share of the targets exceeds.
TAIL_SHARE = 0.1
# About the density of the logarithm of a distance there, which is the pinball loss's curvature.
TAIL_DENSITY = 0.2
_MAX_LOG_WIDTH = 5.0

TALLY = record_type(ints="next_turn learned", doubles="origin unit trust error streak")
"""The layer's counters. Saved models contain these field names.

- The next tree is grown when the model has learned `next_turn` examples.
- `learned` counts the examples since the first tree.
- The trees' median is relative to the `origin` of the sample's targets, and counts in `unit`.
- `trust` is its weight against the predicted mean, which follows a change much sooner.
- `error` is the moving absolute error of that mix.
- `streak` is near 1 or -1 while every example asks for more trust, or for less.
"""

MOMENTS = record_type(ints="count", doubles="mean variance")
TAIL = record_type(ints="", doubles="log_scale share")
"""The logarithm of the distance that a width of 1 stands for, and the share of targets beyond."""


class Effects(NamedTuple):
    """A hashed linear model that corrects the trees after each example.

    A term is one column or one pair of columns, and a cell is one value of a term.
    """

    cells: Floats
    """By slot, each output's effect and then the count of examples."""
    gains: Doubles
    squares: Doubles
    """By term and output, the factor of its effects and the sum of its squared gradients."""
    moments: Records
    """By column."""
    tails: Records
    """By output."""


class RowScratch(NamedTuple):
    """The terms and slots of one row, its categories, and each output's correction and gradient."""

    terms: Ints
    slots: Ints
    tokens: Ints
    corrections: Doubles
    gradients: Doubles


class SpreadState(NamedTuple):
    """The forest's first input is the predicted mean. The row's columns follow it."""

    tally: Records
    forest: Forest
    scratch: Scratch
    effects: Effects
    row: RowScratch


@inlined
def width_of(score: float) -> float:
    return float(np.exp(min(max(np.float64(score), -_MAX_LOG_WIDTH), _MAX_LOG_WIDTH)))
