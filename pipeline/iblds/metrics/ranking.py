"""Computes ROC AUC, precision-recall and calibration from a histogram of probabilities.

Bins are 1/256 wide in log odds near a probability of 0.5, and wider towards 0 and 1. There are
fewer than 10,000 bins.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Bins = NDArray[np.int16]

_BINS_PER_UNIT, _LOG_ODDS_PER_UNIT = 1_024, 4
_CALIBRATION_BINS = 10


def bins_of(probabilities: Doubles) -> Bins:
    """Returns the histogram bin of each probability."""
    with np.errstate(divide="ignore"):
        log_odds = (np.log(probabilities) - np.log1p(-probabilities)).clip(-750, 40)
    return np.asarray(np.rint(np.arcsinh(log_odds / _LOG_ODDS_PER_UNIT) * _BINS_PER_UNIT), np.int16)


class ProbabilityHistogram(NamedTuple):
    """A histogram of positive and negative examples by predicted probability, highest first."""

    probabilities: Doubles
    positives: Doubles
    negatives: Doubles

    @classmethod
    def of(cls, bins: Bins, positives: Doubles, negatives: Doubles) -> "ProbabilityHistogram":
        """Builds the histogram from counts per bin. The counts of a repeated bin are summed."""
        top = int(bins.max(initial=0))
        below_top = top - bins.astype(np.int64)
        counts = [
            np.bincount(below_top, weights).astype(float) for weights in (positives, negatives)
        ]
        used = np.flatnonzero(counts[0] + counts[1])
        log_odds = np.sinh((top - used) / _BINS_PER_UNIT) * _LOG_ODDS_PER_UNIT
        return cls(np.exp(-np.logaddexp(0, -log_odds)), counts[0][used], counts[1][used])

    def roc_auc(self) -> float | None:
        pairs = self.positives.sum() * self.negatives.sum()
        above = self.positives.cumsum() - self.positives / 2  # a tie counts half
        return float(above @ self.negatives / pairs) if pairs else None

    def precision_and_recall(self) -> tuple[Doubles, Doubles]:
        """Returns the precision-recall curve, with each bin as a threshold."""
        true_positives = self.positives.cumsum()
        precision = true_positives / (true_positives + self.negatives.cumsum())
        return precision, true_positives / (self.positives.sum() or 1)

    def pr_auc(self) -> float | None:
        """Returns the area under the precision-recall curve, computed as average precision."""
        precision, _ = self.precision_and_recall()
        positives = self.positives.sum()
        return float(precision @ self.positives / positives) if positives else None

    def predicted_rate(self) -> float | None:
        """Returns the mean predicted probability of the positive class."""
        examples = self.positives + self.negatives
        return float(self.probabilities @ examples / examples.sum()) if len(examples) else None

    def calibration_error(self) -> float | None:
        """Returns the expected calibration error over ten bins of equal width."""
        examples, expected, observed = self._calibration_counts()
        return float(np.abs(expected - observed).sum() / examples.sum()) if len(examples) else None

    def reliability(self) -> tuple[Doubles, Doubles]:
        """Returns the calibration curve: the predicted and observed rate in each non-empty bin."""
        examples, expected, observed = self._calibration_counts()
        used = examples > 0
        return expected[used] / examples[used], observed[used] / examples[used]

    def _calibration_counts(self) -> list[Doubles]:
        """Returns the examples, expected positives and observed positives per calibration bin."""
        # A probability on an edge, such as 0.2, falls into the lower bin, as in scikit-learn.
        edges = bins_of(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1])
        calibration_bins = np.searchsorted(edges, bins_of(self.probabilities))
        examples = self.positives + self.negatives
        weights = (examples, self.probabilities * examples, self.positives)
        return [np.bincount(calibration_bins, weight).astype(float) for weight in weights]
