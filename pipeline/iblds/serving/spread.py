"""Defines what a model can tell about the distribution of one row's numeric target."""

from typing import NamedTuple


class Spread(NamedTuple):
    """The centre and the relative widths of a target. The defaults suit a model with only a mean.

    The widths are relative to those of a typical row. A `Calibrator` finds their common scale.
    """

    offset: float = 0.0
    slope: float = 1.0
    """The median is about `offset + slope * mean`."""
    below: float = 1.0
    above: float = 1.0
    """The widths on each side of the median."""
    around: float = 1.0
    """The width around the mean."""


EVEN_SPREAD = Spread()
