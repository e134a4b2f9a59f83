"""Computes binary classification metrics for the positive class, overall and in a window."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iblds.core.values import Target
from iblds.metrics.ranking import ProbabilityHistogram, bins_of
from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import (
    MetricDefinition,
    Reading,
    Statistic,
    add_in_order,
    ratio,
    served_definitions,
)
from iblds.metrics.statistics.log_loss import losses_of, weighted_losses
from iblds.metrics.statistics.means import Weights, masked_weights
from iblds.serving.decision import columns_of, is_named
from iblds.serving.policy import answered_mask

# The sliding window, in examples. It is long enough to hold 200 positives at a rate of 1%.
LONG_WINDOW = 20_000
# The cells of the confusion matrix, indexed by 2 * is_positive + is_flagged.
OUTCOMES = ("true_negative", "false_positive", "false_negative", "true_positive")
_EXAMPLE_DTYPE = np.dtype([("outcome", "u1"), ("bin", "<i2"), ("loss", "<f2")])
_WEIGHT_DTYPE = np.dtype("<f4")
_NO_PROBABILITY = 2**15 - 1
_DESCRIPTIONS = {
    "precision": "Share of the examples predicted positive that were truly positive.",
    "recall": "Share of the truly positive examples that were predicted positive.",
    "roc_auc": "Area under the ROC curve.",
    "pr_auc": "Area under the precision-recall curve, as average precision.",
    "positive_rate": "Share of the examples that were truly positive.",
    "predicted_rate": "Mean predicted probability of the positive class.",
    "calibration_error": "Expected calibration error of the positive class, over ten bins.",
    "log_loss": "Mean log loss.",
}
MetricValues = dict[str, float | None]


class Detection(Statistic):
    """Tracks the confusion matrix, AUC and calibration of the positive class.

    All counts are reset when the positive class changes.
    """

    prefix: ClassVar = ""
    definitions: ClassVar = {
        name: MetricDefinition(description, "window") for name, description in _DESCRIPTIONS.items()
    } | {
        "outcomes_total": MetricDefinition(
            "Confusion matrix for the --positive class, over all examples.", "outcome"
        ),
        "recent_outcomes": MetricDefinition(
            f"Confusion matrix for the --positive class, over the last {LONG_WINDOW:,} examples.",
            "outcome",
        ),
    }

    positive: str | None = None
    outcomes: list[int] = []
    positives_by_bin: dict[int, int | float] = {}
    negatives_by_bin: dict[int, int | float] = {}
    loss: float = 0.0
    recent: bytes = b""
    """The sliding window, as packed records of `_EXAMPLE_DTYPE`."""
    outcome_weights: list[float] = []
    recent_weights: bytes = b""
    """Both are empty until an example has a weight. `recent_weights` holds 32-bit floats."""
    is_censored: bool = False

    def update(self, scores: Scores) -> None:
        if scores.positive is None:
            return
        if scores.positive != self.positive:
            self.positive, self.outcomes, self.recent = scores.positive, [0] * len(OUTCOMES), b""
            self.positives_by_bin, self.negatives_by_bin, self.loss = {}, {}, 0.0
            self.outcome_weights, self.recent_weights = [], b""
        weights = self._weights_of(scores)
        examples = np.zeros(len(scores.y), _EXAMPLE_DTYPE)
        is_positive, is_flagged, probabilities = flags_of(scores)
        self.is_censored = scores.is_censored
        examples["bin"] = _NO_PROBABILITY
        if scores.proba is not None:
            is_answered = answered_mask(scores.predicted)
            bins, losses = bins_of(probabilities.clip(0, 1)), losses_of(scores)
            examples["bin"], examples["loss"] = np.where(is_answered, bins, _NO_PROBABILITY), losses
            self.loss = add_in_order(
                self.loss, weighted_losses(scores, losses)[is_answered].tolist()
            )
            for by_bin, mask in (
                (self.positives_by_bin, is_answered & is_positive),
                (self.negatives_by_bin, is_answered & ~is_positive),
            ):
                _add_counts(by_bin, bins[mask], masked_weights(weights, mask))
        examples["outcome"] = 2 * is_positive + is_flagged
        self.outcomes = (_confusion_counts(examples) + self.outcomes).tolist()
        self.recent = (self.recent + examples.tobytes())[-LONG_WINDOW * _EXAMPLE_DTYPE.itemsize :]

        if weights:
            for outcome, weight in zip(examples["outcome"].tolist(), weights, strict=True):
                self.outcome_weights[outcome] += weight
            recent = self.recent_weights + np.array(weights, _WEIGHT_DTYPE).tobytes()
            self.recent_weights = recent[-LONG_WINDOW * _WEIGHT_DTYPE.itemsize :]

    def _weights_of(self, scores: Scores) -> Weights:
        """Returns the scores' weights. When the first weight arrives, earlier examples get 1."""
        if scores.weights and not self.outcome_weights:
            self.outcome_weights = list(map(float, self.outcomes))
            count = len(self.recent) // _EXAMPLE_DTYPE.itemsize
            self.recent_weights = np.ones(count, _WEIGHT_DTYPE).tobytes()
        return scores.weights or ([1.0] * len(scores.y) if self.outcome_weights else None)

    def ranking(self) -> ProbabilityHistogram:
        """Returns the histogram of predicted probabilities over all examples."""
        bins = np.array([*self.positives_by_bin, *self.negatives_by_bin], np.int16)
        counts = np.array([*self.positives_by_bin.values(), *self.negatives_by_bin.values()], float)
        is_positive = np.arange(len(bins)) < len(self.positives_by_bin)
        return ProbabilityHistogram.of(bins, counts * is_positive, counts * ~is_positive)

    def recent_totals(self) -> list[float]:
        """Returns the weights of the confusion matrix in the sliding window."""
        outcomes = np.frombuffer(self.recent, _EXAMPLE_DTYPE)["outcome"]
        weights = np.frombuffer(self.recent_weights, _WEIGHT_DTYPE) if self.recent_weights else None
        return list(np.bincount(outcomes, weights, len(OUTCOMES)).astype(float).tolist())

    def summary(self) -> dict[str, object]:
        if self.positive is None:
            return {}
        (outcomes, overall), (recent_outcomes, recent) = self._overall(), self._in_window()
        recent = {name: value for name, value in recent.items() if value is not None}
        return {
            "positive": self.positive,
            **{f"{name}s": count for name, count in outcomes.items()},
            **overall,
            "recent": {f"{name}s": count for name, count in recent_outcomes.items()} | recent,
        }

    def readings(self) -> Iterator[Reading]:
        if self.positive is None:
            return
        windows = {("outcomes_total", "all"): self._overall()}
        windows["recent_outcomes", "recent"] = self._in_window()
        for (outcomes_name, window), (outcomes, metrics) in windows.items():
            yield from (
                (self.prefix + outcomes_name, count, name) for name, count in outcomes.items()
            )
            if self.is_censored:
                metrics |= {"precision": None, "recall": None}
            yield from ((self.prefix + name, value, window) for name, value in metrics.items())

    def _overall(self) -> tuple[dict[str, int], MetricValues]:
        """Returns the confusion matrix and the metrics over all examples.

        Log loss is left out because `LogLoss` reports it, with or without a positive class.
        """
        return _binary_metrics(self.outcomes, self.outcome_weights or self.outcomes, self.ranking())

    def _in_window(self) -> tuple[dict[str, int], MetricValues]:
        examples = np.frombuffer(self.recent, _EXAMPLE_DTYPE)
        stored = np.frombuffer(self.recent_weights, _WEIGHT_DTYPE)
        weights = stored.astype(float) if len(stored) else np.ones(len(examples))
        totals = self.recent_totals()
        is_ranked = examples["bin"] != _NO_PROBABILITY
        ranked, weights = examples[is_ranked], weights[is_ranked]
        positives = ranked["outcome"] // 2 * weights
        ranking = ProbabilityHistogram.of(ranked["bin"], positives, weights - positives)
        outcomes, metrics = _binary_metrics(_confusion_counts(examples).tolist(), totals, ranking)
        loss = float((ranked["loss"] * weights).sum())
        return outcomes, metrics | {"log_loss": ratio(loss, float(weights.sum()))}


class ServedDetection(Detection):
    """Tracks the `Detection` metrics for predictions that were served before their labels came."""

    prefix: ClassVar = "served_"
    definitions: ClassVar = served_definitions(Detection.definitions)

    def update(self, scores: Scores) -> None:
        if served := served_part(scores):
            Detection.update(self, served)

    def summary(self) -> dict[str, object]:
        return {}

    def _overall(self) -> tuple[dict[str, int], MetricValues]:
        outcomes, metrics = Detection._overall(self)
        ranked = sum(self.positives_by_bin.values()) + sum(self.negatives_by_bin.values())
        return outcomes, metrics | {"log_loss": ratio(self.loss, ranked)}


def served_part(scores: Scores) -> Scores | None:
    """Returns the scores of the served predictions, under the decision of the whole."""
    return scores.served and replace(
        scores.served,
        positive=scores.positive,
        threshold=scores.threshold,
        keeps_flags=scores.keeps_flags,
        is_censored=scores.is_censored,
    )


def flags_of(scores: Scores) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float64]]:
    """Returns whether each example is positive, whether it is flagged, and its probability."""
    positive = scores.positive or ""
    is_positive = _positive_mask(positive, scores.y)
    if scores.proba is None:
        return is_positive, _positive_mask(positive, scores.predicted), np.zeros(len(scores.y))
    probabilities = scores.shares[:, columns_of(positive, scores.classes)].sum(axis=1)
    if scores.threshold is None or scores.keeps_flags:
        return is_positive, _positive_mask(positive, scores.predicted), probabilities
    return (
        is_positive,
        answered_mask(scores.predicted) & (probabilities >= scores.threshold),
        probabilities,
    )


def _binary_metrics(
    outcomes: list[int], totals: Sequence[float], ranking: ProbabilityHistogram
) -> tuple[dict[str, int], MetricValues]:
    """`outcomes` are the counts of the confusion matrix, and `totals` its weights."""
    _, false_positives, false_negatives, true_positives = totals
    return dict(zip(OUTCOMES, outcomes, strict=True)), {
        "precision": ratio(true_positives, true_positives + false_positives),
        "recall": ratio(true_positives, true_positives + false_negatives),
        "roc_auc": ranking.roc_auc(),
        "pr_auc": ranking.pr_auc(),
        "positive_rate": ratio(true_positives + false_negatives, sum(totals)),
        "predicted_rate": ranking.predicted_rate(),
        "calibration_error": ranking.calibration_error(),
    }


def _positive_mask(positive: str, labels: Sequence[Target | None]) -> NDArray[np.bool_]:
    is_positive = lru_cache(typed=True)(partial(is_named, name=positive))
    return np.fromiter(map(is_positive, labels), bool, len(labels))


def _confusion_counts(examples: NDArray[np.void]) -> NDArray[np.int64]:
    return np.bincount(examples["outcome"], minlength=len(OUTCOMES))


def _add_counts(counts: dict[int, int | float], bins: NDArray[np.int16], weights: Weights) -> None:
    amounts: Iterable[tuple[int, float]] = (
        zip(bins.tolist(), weights, strict=True) if weights else Counter(bins.tolist()).items()
    )
    for bin_index, count in amounts:
        counts[bin_index] = counts.get(bin_index, 0) + count
