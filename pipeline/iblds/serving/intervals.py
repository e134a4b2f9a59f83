"""Computes prediction intervals by adaptive conformal inference (Gibbs and Candès 2021).

The radius of an interval is a quantile of the recent absolute errors, so any regression model will
do. Each miss raises the quantile level and each hit lowers it, which keeps the coverage when the
errors change.
"""

from bisect import bisect_left, insort
from collections import deque

import msgspec

_MAX_ERRORS, _MIN_ERRORS = 300, 10
_LEARNING_RATE = 0.01
# At a level above 1, the radius is the largest error times 1 + this slope * (level - 1).
_EXTRAPOLATION_SLOPE = 20


def bounds(y: float, radius: float, floor: float) -> tuple[float, float]:
    """Returns the bounds around an answer. The lower one stops at the least target seen."""
    return max(y - radius, min(floor, y)), y + radius


def lower_bound(y: object, radius: float | None, floor: float) -> float | None:
    """Returns the lower of the `bounds`, or None for an answer that has none."""
    return bounds(y, radius, floor)[0] if radius is not None and isinstance(y, float) else None


class IntervalState(msgspec.Struct):
    """The saved state of a `ConformalInterval`: recent errors, and the correction to the level."""

    errors: list[float] = []
    correction: float = 0.0


class ConformalInterval:
    """Adapts the width of one model's prediction intervals to reach the requested coverage."""

    def __init__(self, coverage: float, state: IntervalState) -> None:
        self._coverage, self._correction = coverage, state.correction
        self._recent_errors, self._sorted_errors = deque(state.errors), sorted(state.errors)

    def radius(self) -> float | None:
        """Returns half the width of the next interval, or None while too few errors are known."""
        if (count := len(self._sorted_errors)) < _MIN_ERRORS:
            return None
        level = self._coverage + self._correction
        quantile = self._sorted_errors[min(max(int(level * (count + 1)), 0), count - 1)]
        return quantile * (1 + _EXTRAPOLATION_SLOPE * max(level - 1, 0))

    def observe(self, error: float, radius: float | None, lag: int) -> None:
        """Records the absolute error of a prediction made `lag` examples ago with this radius."""
        if radius is not None:
            # Delayed feedback makes the correction overshoot, so the step shrinks with the lag.
            step = _LEARNING_RATE / (1 + lag / 50) * ((error > radius) - (1 - self._coverage))
            self._correction = min(max(self._correction + step, -self._coverage), 1)
        self._recent_errors.append(error)
        insort(self._sorted_errors, error)
        if len(self._recent_errors) > _MAX_ERRORS:
            del self._sorted_errors[bisect_left(self._sorted_errors, self._recent_errors.popleft())]

    def state(self) -> IntervalState:
        return IntervalState(list(self._recent_errors), self._correction)
