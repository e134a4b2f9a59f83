"""Calibrates intervals and quantiles by adaptive conformal inference (Gibbs and Candès 2021).

Each is a quantile of the recent errors, scaled by the row's `Spread`, so any regression model will
do. Each miss raises the level of that quantile and each hit lowers it, which keeps the coverage
when the errors change.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import msgspec

from iblds.errors import SnapshotError
from iblds.limits import MAX_MAGNITUDE
from iblds.serving.resampling import Resampler
from iblds.serving.spread import EVEN_SPREAD, Spread

if TYPE_CHECKING:
    from iblds.learners.batch import Predictions

MAX_RADIUS = 1_000 * MAX_MAGNITUDE
_MIN_ERRORS, _INTERVAL_ERRORS, _QUANTILE_ERRORS = 10, 300, 1_000
_INTERVAL_RATE, _QUANTILE_RATE = 0.01, 0.002
_LAG_RATE = 0.01
# Beyond the levels 0 and 1, an error is extended by this slope times the excess.
_EXTRAPOLATION_SLOPE = 20


class Estimate(msgspec.Struct, array_like=True, gc=False):
    """A predicted number, with the bounds and the quantiles that were given with it."""

    y: float
    spread: Spread = EVEN_SPREAD
    radius: float | None = None
    lower: float | None = None
    """It stops at the least target seen, and so may be nearer than `radius`."""
    quantiles: dict[str, float] | None = None

    def copy_to(self, answer: Any) -> None:
        """Sets `lower`, `upper` and `quantiles` of an answer, or of a line of predictions."""
        answer.lower, answer.quantiles = self.lower, self.quantiles
        answer.upper = None if self.radius is None else self.y + self.radius


class CalibrationState(msgspec.Struct, omit_defaults=True):
    """The saved state of a `Calibrator`: recent errors, and the corrections to the levels."""

    errors: list[float] = []
    correction: float = 0.0
    """These two are the interval's, and the next two are the quantiles'."""
    signed_errors: list[float] = []
    corrections: dict[str, float] = {}
    mean_lag: float = 0.0
    resampler: Resampler | None = None
    """Set from the first label with a weight on."""

    def of_quantiles(self) -> "CalibrationState | None":
        """Returns the part that a saved model holds, if there are quantiles."""
        part = msgspec.structs.replace(self, errors=[], correction=0.0)
        return part if self.corrections else None


class Calibrator:
    """Gives one model's answers an interval and quantiles, and adapts them to their coverage."""

    def __init__(
        self, coverage: float | None, levels: Sequence[str], state: CalibrationState | None = None
    ) -> None:
        """`levels` ascend. They may differ from those of `state`, since all share the errors."""
        state = state or CalibrationState()
        self.coverage, self.levels = coverage, {name: float(name) for name in levels}
        self._errors = _Window(state.errors if coverage else (), _INTERVAL_ERRORS)
        self._correction = state.correction if coverage else 0.0
        self._signed_errors = _Window(state.signed_errors if levels else (), _QUANTILE_ERRORS)
        self._corrections = {name: state.corrections.get(name, 0.0) for name in levels}
        self._mean_lag, self._resampler = state.mean_lag, copy(state.resampler)

    def estimate(self, predictions: "Predictions", row: int) -> Estimate | None:
        """Returns None if the model gave no number. Bounds and quantiles need ten known errors."""
        if not isinstance(y := predictions.y[row], float):
            return None
        spreads, floor = predictions.spreads, min(predictions.floors[row], y)
        estimate = Estimate(y, EVEN_SPREAD if spreads is None else Spread(*spreads[row].tolist()))
        if (radius := self._radius(estimate.spread)) is not None:
            estimate.radius, estimate.lower = radius, max(y - radius, floor)
        if len(self._signed_errors.ordered) >= _MIN_ERRORS:
            estimate.quantiles = self._quantiles(y, estimate.spread, max(floor, -MAX_RADIUS))
        return estimate

    def observe(self, label: float, given: Estimate, lag: int, weight: float = 1.0) -> None:
        """Learns from the label of an answer that was given `lag` examples ago."""
        if weight != 1 and not self._resampler:
            self._resampler = Resampler(
                max(len(self._errors.recent), len(self._signed_errors.recent))
            )
        for _ in range(self._resampler.repeats(weight) if self._resampler else 1):
            self._observe_once(label, given, lag)

    def _observe_once(self, label: float, given: Estimate, lag: int) -> None:
        # Delayed feedback makes a correction overshoot, so the steps shrink with the lag. An
        # example's own lag would bias them, since a long ride or delivery has a late label.
        slowness = 1 + self._mean_lag / 50
        self._mean_lag += _LAG_RATE * (lag - self._mean_lag)
        if self.coverage:
            error = abs(label - given.y)
            radius = self._radius(given.spread) if given.radius is None else given.radius
            if radius is not None:
                step = _INTERVAL_RATE / slowness * ((error > radius) - (1 - self.coverage))
                self._correction = min(max(self._correction + step, -self.coverage), 1)
            self._errors.add(error / given.spread.around)
        if self.levels:
            self._correct_levels(label, given.quantiles or {}, _QUANTILE_RATE / slowness)
            offset, slope, below, above, _ = given.spread
            error = label - (offset + slope * given.y)
            self._signed_errors.add(error / (above if error > 0 else below))

    def state(self) -> CalibrationState:
        errors, signed_errors = list(self._errors.recent), list(self._signed_errors.recent)
        corrections = dict(self._corrections)
        return CalibrationState(
            errors,
            self._correction,
            signed_errors,
            corrections,
            self._mean_lag,
            copy(self._resampler),
        )

    def _radius(self, spread: Spread) -> float | None:
        if not self.coverage or len(self._errors.ordered) < _MIN_ERRORS:
            return None
        level = self.coverage + self._correction
        radius = self._errors.quantile(level) * (1 + _EXTRAPOLATION_SLOPE * max(level - 1, 0))
        return min(radius * spread.around, MAX_RADIUS)

    def _quantiles(self, y: float, spread: Spread, floor: float) -> dict[str, float]:
        errors, median, values = self._signed_errors, spread.offset + spread.slope * y, []
        for name, level in self.levels.items():
            error = errors.quantile(level := level + self._corrections[name])
            if excess := level - min(max(level, 0), 1):
                error += (
                    _EXTRAPOLATION_SLOPE * excess * (errors.quantile(0.99) - errors.quantile(0.01))
                )
            value = median + error * (spread.above if error > 0 else spread.below)
            values.append(min(max(value, floor), MAX_RADIUS))
        return dict(zip(self.levels, sorted(values), strict=True))  # corrected levels may cross

    def _correct_levels(self, label: float, quantiles: dict[str, float], rate: float) -> None:
        for name, level in self.levels.items():
            if (quantile := quantiles.get(name)) is not None:
                correction = self._corrections[name]
                # Where many labels equal the quantile, as zeros do, no level has exact coverage.
                # Such a label moves the correction towards 0.
                is_covered = correction > 0 if label == quantile else label < quantile
                correction += rate * (level - is_covered)
                self._corrections[name] = min(max(correction, -1.0), 1.0)


def calibrator_for(
    coverage: float | None, levels: Sequence[str], state: CalibrationState | None = None
) -> Calibrator | None:
    return Calibrator(coverage, levels, state) if coverage or levels else None


def quantile_calibrator(state: CalibrationState | None) -> Calibrator | None:
    """Returns the calibrator of a saved model, whose levels are those that the state has."""
    try:
        return calibrator_for(None, sorted(state.corrections, key=float), state) if state else None
    except ValueError:
        raise SnapshotError("the model is corrupt: a quantile's level is no number") from None


class _Window:
    """The latest errors, in the order of their arrival and of their size."""

    def __init__(self, errors: Iterable[float], length: int) -> None:
        self.recent, self._length = deque(errors), length
        self.ordered = sorted(self.recent)

    def add(self, error: float) -> None:
        self.recent.append(error)
        insort(self.ordered, error)
        if len(self.recent) > self._length:
            del self.ordered[bisect_left(self.ordered, self.recent.popleft())]

    def quantile(self, level: float) -> float:
        count = len(self.ordered)
        return self.ordered[min(max(int(level * (count + 1)), 0), count - 1)]
