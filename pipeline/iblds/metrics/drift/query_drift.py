"""Measures feature drift: how far recent queries differ from those of about the last day."""

from collections.abc import Iterator
from math import sqrt
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from iblds.metrics.drift.query_windows import BUCKETS, WINDOW_QUERIES, QueryWindow, ValueSummary
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic

# Numeric distributions are compared at this many quantiles of the first window with numbers.
_EDGES = 15
_MAX_REPORTED_FEATURES = 10
_REFERENCE_PERIOD_MS = 86_400_000
# A new window's weight in the recent moving average, and that average's effective window count.
_RECENT_WEIGHT, _RECENT_WINDOWS = 1 / 3, 5
# A shift is drift if it exceeds this distance and also these multiples of the sampling noise, 1/√n.
_MIN_DISTANCE, _VALUE_NOISE_FACTOR, _MISSING_NOISE_FACTOR = 0.25, 4.5, 6.0
_MAX_SHARE_OUTSIDE_EDGES = 0.75

Counts = NDArray[np.float64]
"""One feature's counts per window: all numbers, the numbers below each edge, the numbers at or
below each edge, and the texts in each hash bucket."""
_CUMULATIVE, _TEXTS = slice(1, 1 + 2 * _EDGES), slice(1 + 2 * _EDGES, None)


class DistributionShift(NamedTuple):
    """How far a feature's values and its share of missing values have shifted, each from 0 to 1."""

    of_values: float = 0.0
    of_missing: float = 0.0
    is_significant: bool = False
    """True if the shift is both large and statistically significant."""

    @property
    def rank(self) -> tuple[bool, float]:
        """A sort key that puts significant shifts above all others."""
        return self.is_significant, max(self.of_values, self.of_missing)


class DriftTracker(msgspec.Struct, array_like=True):
    """Compares one feature's recent distribution with its past, reference distribution.

    `edges`, `past` and `recent` are arrays of little-endian doubles. The last two hold `Counts`.
    """

    edges: bytes = b""
    past: bytes = b""
    recent: bytes = b""
    windows: int = 0
    shift: DistributionShift = DistributionShift()

    def add(self, summary: ValueSummary, elapsed_ms: int) -> None:
        points = np.frombuffer(summary.points, "<f4").astype("<f8")
        if summary.numbers and not self.edges:
            self.edges = points[np.arange(1, _EDGES + 1) * len(points) // (_EDGES + 1)].tobytes()
        new = _counts(summary, points, np.frombuffer(self.edges, "<f8"))
        past, recent = (
            np.frombuffer(stored, "<f8") if stored else new for stored in (self.past, self.recent)
        )
        recent = recent + _RECENT_WEIGHT * (new - recent)
        if self.windows:
            self.shift = _shift_between(
                recent, min(self.windows, _RECENT_WINDOWS), past, self.windows
            )
        # A drifted window enters the reference only in proportion to the elapsed time. Otherwise
        # a busy stream would soon absorb the drift and hide it.
        weight = min(elapsed_ms / _REFERENCE_PERIOD_MS, 1)
        has_drifted = self.windows > 0 and (
            self.shift.is_significant or _shift_between(new, 1, past, self.windows).is_significant
        )
        if not has_drifted:
            self.windows += 1
            weight = max(weight, 1 / self.windows)
        self.past, self.recent = (past + weight * (new - past)).tobytes(), recent.tobytes()

    @property
    def has_stale_edges(self) -> bool:
        """True if most reference values lie outside the edges, so that tracking must restart."""
        past = np.frombuffer(self.past, "<f8")
        return bool(past[0] - past[2 * _EDGES] + past[1] > _MAX_SHARE_OUTSIDE_EDGES * past[0])


class QueryDrift(Statistic):
    """Tracks drift in each feature of a stream's queries, and in the predictions for them."""

    task: ClassVar = "queries"
    definitions: ClassVar = {
        "feature_drift": MetricDefinition(
            "Shift in the distribution of a feature's values in queries, from 0 to 1.", "feature"
        ),
        "feature_missing_drift": MetricDefinition(
            "Shift in a feature's share of missing values in queries, from 0 to 1.", "feature"
        ),
        "drifting_features": MetricDefinition(
            "Features whose shift is large and statistically significant."
        ),
        "answer_drift": MetricDefinition(
            "Shift in the distribution of the model's predictions, from 0 to 1."
        ),
    }

    time_ms: int | None = None
    features: dict[str, DriftTracker] = {}
    answers: DriftTracker = msgspec.field(default_factory=DriftTracker)

    def add(self, window: QueryWindow) -> None:
        elapsed_ms = 0 if self.time_ms is None else max(window.time_ms - self.time_ms, 0)
        self.time_ms, trackers = window.time_ms, self.features
        self.features = {
            name: _updated(trackers.get(name, DriftTracker()), summary, elapsed_ms)
            for name, summary in window.features.items()
        }
        self.answers = _updated(self.answers, window.answers, elapsed_ms)

    def worst(self) -> list[tuple[str, DistributionShift]]:
        """Returns the features that have shifted most, worst first."""
        shifts = ((name, tracker.shift) for name, tracker in self.features.items())
        return sorted(shifts, key=lambda item: item[1].rank, reverse=True)[:_MAX_REPORTED_FEATURES]

    def readings(self) -> Iterator[Reading]:
        for name, shift in self.worst():
            yield "feature_drift", shift.of_values, name
            yield "feature_missing_drift", shift.of_missing, name
        drifting = sum(tracker.shift.is_significant for tracker in self.features.values())
        yield "drifting_features", drifting, None
        yield "answer_drift", self.answers.shift.of_values, None


def _updated(tracker: DriftTracker, summary: ValueSummary, elapsed_ms: int) -> DriftTracker:
    """Adds a window to the tracker, or to a new tracker if the edges are stale."""
    if tracker.windows and tracker.has_stale_edges:
        tracker = DriftTracker()
    tracker.add(summary, elapsed_ms)
    return tracker


def _counts(summary: ValueSummary, points: Counts, edges: Counts) -> Counts:
    counts = np.zeros(1 + 2 * _EDGES + BUCKETS, "<f8")
    counts[0], counts[_TEXTS] = summary.numbers, list(summary.buckets)
    if summary.numbers:
        below = np.append(points.searchsorted(edges, "left"), points.searchsorted(edges, "right"))
        counts[_CUMULATIVE] = below * summary.numbers / len(points)
    return counts


def _shift_between(
    recent: Counts, recent_windows: int, past: Counts, past_windows: int
) -> DistributionShift:
    """Compares numbers by Kolmogorov-Smirnov distance, and texts by total variation distance."""

    def noise(recent_count: float, past_count: float) -> float:
        return sqrt(1 / (recent_count * recent_windows) + 1 / (past_count * past_windows))

    numbers, texts = (recent[0], past[0]), (recent[_TEXTS].sum(), past[_TEXTS].sum())
    present = numbers[0] + texts[0], numbers[1] + texts[1]
    distances = []
    if min(numbers) >= 1:
        cdf_difference = recent[_CUMULATIVE] / numbers[0] - past[_CUMULATIVE] / numbers[1]
        distances.append((np.abs(cdf_difference).max(), numbers))
    if min(texts) >= 1:
        distances.append(
            (np.abs(recent[_TEXTS] / texts[0] - past[_TEXTS] / texts[1]).sum() / 2, texts)
        )
    if min(present) >= 1:
        distances.append((abs(numbers[0] / present[0] - numbers[1] / present[1]), present))
    of_missing, share = abs(present[0] - present[1]) / WINDOW_QUERIES, max(present) / WINDOW_QUERIES
    by_chance = _MISSING_NOISE_FACTOR * noise(WINDOW_QUERIES, WINDOW_QUERIES) * sqrt(share)
    is_significant = of_missing > max(min(_MIN_DISTANCE, share / 2), by_chance) or any(
        distance > max(_MIN_DISTANCE, _VALUE_NOISE_FACTOR * noise(*counts))
        for distance, counts in distances
    )
    return DistributionShift(
        float(max((distance for distance, _ in distances), default=0)),
        float(of_missing),
        bool(is_significant),
    )
