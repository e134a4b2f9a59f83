"""The range within which a numeric target is believed. No single value can stretch it."""

import numpy as np

from iblds.search.arrays import Doubles
from iblds.search.compiling import compiled, inlined

# Extremes are remembered for one to two periods.
_PERIOD = 4_096


def blank_range() -> Doubles:
    """For this period and the last: the two highest targets, and the two lowest negated."""
    return np.full((2, 2, 2), -np.inf)


@compiled
def note_target(extremes: Doubles, examples: int, target: float) -> None:
    """Once there is a range, a repeated outlier widens it step by step, and not at a stroke."""
    if _second(extremes, 0) > -_second(extremes, 1):
        target = tamed(extremes, target, 2.0)
    for side in range(2):
        own, value = extremes[examples // _PERIOD % 2, side], -target if side else target
        if examples % _PERIOD == 0:
            own[0] = own[1] = -np.inf
        own[0], own[1] = max(own[0], value), max(own[1], min(own[0], value))


@compiled
def tamed(extremes: Doubles, target: float, reach: float) -> float:
    """The target, at most `reach` spans beyond the second highest and the second lowest."""
    high, low = _second(extremes, 0), -_second(extremes, 1)
    if high < low:  # with two targets or fewer, none can be told from an outlier
        return target
    return min(max(target, low - reach * (high - low)), high + reach * (high - low))


@inlined
def _second(extremes: Doubles, side: int) -> float:
    a, b = extremes[0, side], extremes[1, side]
    second: float = max(min(a[0], b[0]), a[1], b[1])
    return second
