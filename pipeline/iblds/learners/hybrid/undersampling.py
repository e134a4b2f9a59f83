"""Spares the short-term layers most examples of a default label that is very common.

Their buffers then reach much further back, and hold enough examples of the rare class. It applies
only where the wait is so long that the latest examples tell a query nothing. The probabilities are
corrected for the skipped share (Dal Pozzolo and others 2015). The long-term memory gets every row.
"""

import numpy as np

from iblds.features.encoding.entity_ids import LONG_LAG
from iblds.learners.rows.model import (
    NO_TIME,
    SKIPPED,
    RowPredictions,
    RowTargets,
    have_same_layout,
)
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Arrays, Doubles, Ints, Records, record_type
from iblds.search.compiling import kernel

PREFIX = "undersampling."
_TALLY = record_type(ints="default_class kept skipped", doubles="defaults others log_rate")
"""`log_rate` is a moving average over the kept examples, as the layers adapt only gradually."""
_DEFAULTS_PER_OTHER, _PSEUDO_COUNT = 8, 200
_COUNT_SPAN, _RATE_SPAN = 200_000, 1_000


class Undersampler:
    """Chooses the examples to skip, and remembers where the kept ones stood among all."""

    def __init__(self, default_class: int, kept: int, stored_rows: int) -> None:
        """`kept` counts the examples so far, of which the layers store up to `stored_rows`."""
        self._tally = np.zeros(1, _TALLY)
        self._tally["default_class"], self._tally["kept"] = default_class, kept
        self._skipped_before = np.zeros(1, np.int64)
        self._stored_rows = stored_rows

    @property
    def skipped(self) -> int:
        return int(self._tally["skipped"][0])

    def arrivals_of(self, kept: Ints) -> Ints:
        """Converts positions among the kept examples to positions among all."""
        return kept + self._skipped_before[kept % len(self._skipped_before)]

    def skip_examples(self, targets: RowTargets) -> Doubles:
        """Marks labels as `SKIPPED`, and returns each row's factor for `correct`."""
        if len(self._skipped_before) == 1 and (targets.lags >= LONG_LAG).any():
            self._skipped_before = np.zeros(self._stored_rows, np.int64)
        factors = np.empty(len(targets.labels))
        _choose(self._tally, self._skipped_before, targets.labels, targets.lags, factors)
        return factors

    def correct(self, predictions: RowPredictions, factors: Doubles) -> None:
        _correct(predictions, int(self._tally["default_class"][0]), factors)

    def arrays(self) -> Arrays:
        return {PREFIX + "tally": self._tally, PREFIX + "skipped_before": self._skipped_before}

    def restore(self, arrays: Arrays, classes: int) -> bool:
        """Loads saved arrays, and returns whether they were valid."""
        if np.size(arrays.get(PREFIX + "skipped_before", ())) > 1:
            self._skipped_before = np.zeros(self._stored_rows, np.int64)
        if not have_same_layout(arrays, self.arrays()):
            return False
        kept = self._tally["kept"][0]
        self._tally, self._skipped_before = (arrays[name] for name in self.arrays())
        tally = self._tally[0]
        return bool(
            0 <= tally["default_class"] < classes
            and tally["kept"] == kept
            and 0 <= tally["skipped"] < 2**61
            and min(tally["defaults"], tally["others"], -tally["log_rate"]) >= 0
            and tally["log_rate"] > -50
        )


def first_waiting_row(targets: RowTargets) -> int | None:
    """Returns the first provisional example with the default label, from which on it applies."""
    events = targets.events
    rows = np.flatnonzero((events["provisional_label"] >= 0) & (events["labelled_ms"] == NO_TIME))
    return int(rows[0]) if len(rows) else None


@kernel
def _choose(
    tallies: Records, skipped_before: Ints, labels: Ints, lags: Ints, factors: Doubles
) -> None:
    tally = tallies[0]
    for i, label in enumerate(labels):
        factors[i] = np.exp(-tally.log_rate)
        if label < 0:
            continue
        is_default, rate = label == tally.default_class, 1.0
        tally.defaults += is_default - tally.defaults / _COUNT_SPAN
        tally.others += 1 - is_default - tally.others / _COUNT_SPAN
        if lags[i] >= LONG_LAG:
            rate = min(
                _DEFAULTS_PER_OTHER * (tally.others + _PSEUDO_COUNT) / (tally.defaults + 1), 1
            )
        if is_default and uniform(tally.kept + tally.skipped) >= rate:
            labels[i] = SKIPPED
            tally.skipped += 1
            continue
        skipped_before[tally.kept % len(skipped_before)] = tally.skipped
        tally.kept += 1
        tally.log_rate += (np.log(rate) - tally.log_rate) / _RATE_SPAN


@kernel
def _correct(predictions: RowPredictions, default_class: int, factors: Doubles) -> None:
    for i, factor in enumerate(factors):
        if factor == 1 or predictions.predicted[i] < 0:
            continue
        shares, best = predictions.shares[i], 0
        total = 1 + shares[default_class] * (factor - 1)
        shares[default_class] *= factor
        for label in range(len(shares)):
            shares[label] /= total
            best = label if shares[label] > shares[best] else best
        predictions.predicted[i] = best
