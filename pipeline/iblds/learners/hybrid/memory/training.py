"""The memory's periodic upkeep: it grows the trees, refits the votes' weights, and sets its turns.

A long-term tree costs time in proportion to the sample, so the interval between two grows with the
sample, and the cost for each example stays the same.
"""

from math import sqrt

import numpy as np

from iblds.learners.hybrid.memory import calibration, delays
from iblds.learners.hybrid.memory.arrays import Memory
from iblds.learners.hybrid.memory.forest import ForestShape, TrainingRows, grow_tree
from iblds.learners.hybrid.memory.sample import learns_early
from iblds.learners.hybrid.memory.weighting import (
    WeightedRows,
    compute_gradients,
    sum_by_output,
    weigh,
)
from iblds.learners.rows.model import NO_TIME
from iblds.search.arrays import Doubles, Floats, Mask

LONG_TERM_SHAPE = ForestShape(trees=256, depth=6, learning_rate=0.25, l2=20)
RECENT_SHAPE = ForestShape(trees=32, depth=4, learning_rate=0.3, l2=2)
# Until then the short-term layers still hold every example.
EXAMPLES_BEFORE_TREES = 2_048
_TREES_PER_SAMPLE, _MIN_INTERVAL, _MIN_EARLY_INTERVAL, _YOUNG_TREES = 100, 128, 16, 64
# A sample changes slowly, and needs fewer trees, once the stream is this many times as long.
_SETTLED_SAMPLES, _MAX_SLOWDOWN = 8, 2
_RECENT_TREES_PER_SPAN, _MAX_RECENT_INTERVAL, _RECENT_SPANS = 8, 64, 4
_MAX_RECENT_ROWS = _MAX_CALIBRATION_ROWS = 30_000
_TREES_PER_CALIBRATION, _TREES_PER_DELAY_ESTIMATE = 4, 8
_MAX_LOGIT_STEP, _SMALL_STEP, _MAX_INTERCEPT_STEPS = 4.0, 0.2, 8


class Trainer:
    """Runs one turn of upkeep on a memory."""

    def __init__(self, memory: Memory, is_categorical: Mask, by_age: Floats) -> None:
        self._memory, self._is_categorical, self.by_age = memory, is_categorical, by_age
        """The estimate from the labels' delays, as `weigh` takes it."""
        self._tally = tally = memory.tally[0]
        self._count = int(tally["count"])
        self._rows = memory.sample.rows[: self._count]
        self._learns_early = learns_early(tally)

    def grow_long_term_tree(self, gains: Doubles) -> None:
        memory, tally = self._memory, self._tally
        grown = int(memory.long_term.grown[0])
        if grown % _TREES_PER_DELAY_ESTIMATE == 0 or (
            not memory.recent.grown[0] and self._learns_early
        ):
            self._estimate_delays()
        rows = self._weighted_rows(0)
        if self._learns_early and not memory.recent.grown[0]:
            calibration.set_early_prior(memory.coefficients)
        elif grown % _TREES_PER_CALIBRATION == 0:
            start = max(self._count // 2, self._count - _MAX_CALIBRATION_ROWS // self._outputs)
            latest = WeightedRows(start, *(array[start:] for array in rows[1:]))
            is_uneven = len(self.by_age) > 1 and bool(self.by_age.min() < 1 / 2)
            calibration.refit(
                memory, latest, learns_early=self._learns_early, has_uneven_delays=is_uneven
            )
        training_rows = self._fit_intercepts(rows)
        grow_tree(memory.long_term, LONG_TERM_SHAPE, training_rows, memory.sample.scores[0], gains)
        interval = self._count * sqrt(self._outputs) / _TREES_PER_SAMPLE
        interval *= min(max(tally["offered"] / (_SETTLED_SAMPLES * self._count), 1), _MAX_SLOWDOWN)
        least = _MIN_EARLY_INTERVAL if self._learns_early else _MIN_INTERVAL
        youth = min((grown + 4) / _YOUNG_TREES, 1)
        tally["interval"] = max(int(interval * youth), least)
        tally["next_tree"] = tally["offered"] + tally["interval"]
        if self._learns_early:  # the recent trees must also notice that reports have ceased
            tally["next_recent_tree"] = 0

    def grow_recent_tree(self, gains: Doubles) -> None:
        memory, tally, clock_ms = self._memory, self._tally, int(self._tally["clock_ms"])
        start = max(int(tally["first_recent"]), self._count - _MAX_RECENT_ROWS)
        span_ms, reports = delays.recent_span(self._rows[start:], self.by_age[0], clock_ms)
        is_recent = self._rows["time_ms"][start:] >= clock_ms - _RECENT_SPANS * span_ms
        # The start never moves back, since the rows before it have outdated recent scores.
        tally["first_recent"] = start = start + int(is_recent.argmax() if is_recent.any() else 0)
        rows = self._training_rows(self._weighted_rows(start, max(span_ms, 1)), with_recent=True)
        grow_tree(memory.recent, RECENT_SHAPE, rows, memory.sample.scores[1], gains)
        interval = min(reports // _RECENT_TREES_PER_SPAN + 1, _MAX_RECENT_INTERVAL)
        tally["next_recent_tree"] = tally["reports"] + interval

    @property
    def _outputs(self) -> int:
        return len(self._memory.long_term.intercepts)

    def _estimate_delays(self) -> None:
        tally, rows = self._tally, self._rows
        if tally["first_provisional_ms"] != NO_TIME:
            since_ms, clock_ms = int(tally["first_provisional_ms"]), int(tally["clock_ms"])
            self.by_age = delays.reported_shares(rows, since_ms, clock_ms)[None]
        elif tally["clock_ms"] != NO_TIME and not tally["is_regression"]:
            self.by_age = delays.class_balance(rows, int(tally["classes"]), int(tally["clock_ms"]))

    def _weighted_rows(self, start: int, span_ms: float = 0.0) -> WeightedRows:
        rows = WeightedRows(start, *np.empty((3, self._count - start), np.float32))
        weigh(self._memory, self.by_age, float(span_ms), rows)
        return rows

    def _training_rows(self, rows: WeightedRows, *, with_recent: bool) -> TrainingRows:
        gradients, hessians = np.empty((2, self._outputs, len(rows.weights)), np.float32)
        compute_gradients(self._memory, rows, with_recent, gradients, hessians)
        max_step = np.inf if self._tally["is_regression"] else _MAX_LOGIT_STEP
        values, is_categorical = self._memory.sample.values, self._is_categorical
        return TrainingRows(values, is_categorical, rows.start, gradients, hessians, max_step)

    def _fit_intercepts(self, rows: WeightedRows) -> TrainingRows:
        """Takes Newton steps until they are small. Returns the gradients before the last one."""
        intercepts, totals = self._memory.long_term.intercepts, np.empty((2, self._outputs))
        for _ in range(_MAX_INTERCEPT_STEPS):
            training_rows = self._training_rows(rows, with_recent=False)
            sum_by_output(training_rows.gradients, training_rows.hessians, totals)
            steps = totals[0] / (totals[1] + 1)
            # A regression's steps are in the unit of its errors.
            unit = sqrt(self._tally["variance"]) if self._tally["is_regression"] else 1
            if np.abs(steps).max() <= _SMALL_STEP * unit:
                intercepts += steps / 2
                break
            intercepts += steps if self._tally["is_regression"] else steps.clip(-1, 1)
        return training_rows
