"""Sums the outcomes of scored events by group, such as a slice of the run or a segment."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from iblds.metrics.ranking import Doubles, ProbabilityHistogram, bins_of
from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import ratio
from iblds.metrics.statistics.detection import flags_of
from iblds.metrics.statistics.log_loss import losses_of
from iblds.serving.policy import answered_mask

# To keep each group's histogram small, this many bins of `ranking` are merged into one.
_MERGED_BINS = 16
_LOWEST_BIN, _HIGHEST_BIN = np.rint(bins_of(np.array([0.0, 1.0])) / _MERGED_BINS).astype(int)
_BINS = (np.arange(_LOWEST_BIN, _HIGHEST_BIN + 1) * _MERGED_BINS).astype(np.int16)


class Sums(NamedTuple):
    """What is added up: an array with an item for each event, or a total.

    `events`, `place` and `alarms` are unweighted. The others are multiplied by the event's weight.
    """

    events: Any = 0.0
    place: Any = 0.0
    """The event's time in milliseconds, or its row."""
    alarms: Any = 0.0
    weight: Any = 0.0
    """For numbers, that of the answered events only."""
    result: Any = 0.0
    """1 for a correct class, or the absolute error of a number."""
    usual_result: Any = 0.0
    last_result: Any = 0.0
    """The results of the baselines: the majority class or the mean, and the last label."""
    label: Any = 0.0
    """The number, or 1 for the positive class."""
    flagged: Any = 0.0
    found: Any = 0.0
    predicted_weight: Any = 0.0
    """The weight of the events that got a number or probabilities."""
    prediction: Any = 0.0
    """The number, or the probability of the positive class."""
    loss: Any = 0.0


class Outcomes(NamedTuple):
    """The outcomes of consecutive events."""

    sums: Doubles
    """A row for each field of `Sums`, and a column for each event."""
    cells: NDArray[np.intp]
    """Each event's cell in a flattened histogram of a group."""

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Without a positive class, the histogram is of right and wrong answers by confidence."""
        count, is_answered = len(scores.y), answered_mask(scores.predicted)
        weights, cells = np.asarray(scores.weights or np.ones(count)), np.zeros(count, np.intp)
        if scores.task == "regression":
            labels, weights = np.array(scores.y, float), weights * is_answered
            predictions = np.nan_to_num(np.array(scores.predicted, float))
            sums = Sums(result=abs(labels - predictions), label=labels, prediction=predictions)
            sums = sums._replace(predicted_weight=1)
        else:
            is_positive = np.array(scores.hits)
            sums = Sums(result=is_positive)
            if scores.positive is not None:
                is_positive, is_flagged, ranked = flags_of(scores)
                found = is_positive & is_flagged
                sums = sums._replace(label=is_positive, flagged=is_flagged, found=found)
            else:
                ranked = scores.shares.max(axis=1, initial=0)
            if scores.proba is not None:
                bins = np.rint(bins_of(ranked.clip(0, 1)) / _MERGED_BINS).astype(np.intp)
                cells = bins - _LOWEST_BIN + is_positive * len(_BINS)
                sums = sums._replace(
                    predicted_weight=is_answered,
                    prediction=ranked * is_answered,
                    loss=losses_of(scores) * is_answered,
                )
        sums = Sums(*(column * weights for column in sums._replace(weight=1)))
        return cls(np.array(sums._replace(events=np.ones(count))), cells)


@dataclass(frozen=True)
class Group:
    """The totals of some events, and the figures that follow from them."""

    sums: Sums
    histogram: Doubles
    """The weights of the negatives, and then of the positives, by bin."""

    def ranking(self) -> ProbabilityHistogram:
        negatives, positives = self.histogram.reshape(2, -1)
        return ProbabilityHistogram.of(_BINS, positives, negatives)

    def figures(self) -> dict[str, float | None]:
        sums = self.sums
        means = ("result", "usual_result", "last_result", "label")
        return {name: ratio(getattr(sums, name), sums.weight) for name in means} | {
            "place": ratio(sums.place, sums.events),
            "prediction": ratio(sums.prediction, sums.predicted_weight),
            "log_loss": ratio(sums.loss, sums.predicted_weight),
            "precision": ratio(sums.found, sums.flagged),
            "recall": ratio(sums.found, sums.label),
            "pr_auc": self.ranking().pr_auc(),
        }


class Groups:
    """The totals of a fixed number of groups."""

    def __init__(self, count: int) -> None:
        self._sums = np.zeros((count, len(Sums._fields)))
        self._histograms = np.zeros((count, 2 * len(_BINS)))

    def add(self, codes: NDArray[np.intp], outcomes: Outcomes) -> None:
        """`codes` has the group of each event."""
        for field, column in enumerate(outcomes.sums):
            self._sums[:, field] += np.bincount(codes, column, len(self._sums))
        cells = codes * self._histograms.shape[1] + outcomes.cells
        np.add.at(self._histograms.reshape(-1), cells, Sums(*outcomes.sums).predicted_weight)

    def merge_pairs(self) -> None:
        """Merges neighbours, which leaves the second half of the groups empty."""
        for table in (self._sums, self._histograms):
            half = len(table) // 2
            table[:half], table[half:] = table[0::2] + table[1::2], 0

    def total(self, start: int, end: int) -> Group:
        sums = Sums(*self._sums[start:end].sum(axis=0).tolist())
        return Group(sums, self._histograms[start:end].sum(axis=0))


class Slices:
    """Splits a run of any length into consecutive groups with equal numbers of events."""

    _COUNT = 256

    def __init__(self) -> None:
        self._groups, self._width, self._events = Groups(self._COUNT), 1, 0

    def add(self, outcomes: Outcomes) -> None:
        first, self._events = self._events, self._events + len(outcomes.cells)
        while self._events > self._COUNT * self._width:
            self._groups.merge_pairs()
            self._width *= 2
        self._groups.add(np.arange(first, self._events) // self._width, outcomes)

    def parts(self, count: int) -> list[Group]:
        """Returns the run in up to `count` parts of nearly equal size."""
        used = -(-self._events // self._width)
        edges = np.linspace(0, used, min(count, used) + 1).round().astype(int).tolist()
        return list(map(self._groups.total, edges, edges[1:]))

    def whole(self) -> Group:
        return self._groups.total(0, self._COUNT)
