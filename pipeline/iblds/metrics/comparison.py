"""Compares two learners' losses on the same examples, with a confidence interval."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from iblds.errors import InvalidInputError
from iblds.metrics.messages import read_scores
from iblds.metrics.scores import Scores
from iblds.metrics.statistics.log_loss import losses_of

MIN_EXAMPLES, _MAX_EXAMPLES = 200, 20_000
# Consecutive losses are correlated, so the confidence interval uses the method of batch means.
_BATCHES, _STUDENT_T_95 = 20, 2.093
_MEASURES = ("log loss", "MAE", "error rate")


class Comparison(NamedTuple):
    """The mean losses of a champion and a challenger on the examples that both have scored."""

    measure: str
    is_of_served_answers: bool
    examples: int
    champion: float
    challenger: float
    lower: float
    upper: float
    """`lower` and `upper` are the 95% confidence interval of challenger minus champion."""

    @property
    def verdict(self) -> str:
        return (
            "better" if self.upper < 0 else "worse" if self.lower > 0 else "not clearly different"
        )


class Losses:
    """Collects one learner's loss on each example, for a paired comparison with another learner."""

    def __init__(self) -> None:
        self._losses: dict[tuple[str, bool], dict[tuple[Hashable, int], float]] = defaultdict(dict)
        """By measure and by whether the predictions were served, the loss of each example."""
        self._weights: dict[tuple[Hashable, int], float] = {}
        self._has_late_labels = False

    def add(self, log: Hashable, scores: Scores) -> None:
        """Records the losses. `log` identifies the partition or source that positions refer to."""
        self._has_late_labels |= bool(scores.served) or "late_examples" in scores.totals
        for part in filter(None, (scores, scores.served)):
            keys = [(log, position) for position in part.positions]
            self._weights.update(zip(keys, part.weights or (), strict=False))
            for measure, losses in _losses_in(part, scores.positive):
                self._losses[measure, part is not scores].update(zip(keys, losses, strict=True))

    def compare_with(self, champion: "Losses") -> Comparison | None:
        """Compares this learner with the champion, or returns None if they share too few examples.

        Where labels are late, only served and backtested predictions count, because test-then-train
        favours the learner that relies most on labels that it could not have had.
        """
        is_served = self._has_late_labels or champion._has_late_labels
        for kind in ((measure, is_served) for measure in _MEASURES):
            of_champion, of_self = champion._losses[kind], self._losses[kind]
            if len(shared := sorted(of_champion.keys() & of_self.keys())) >= MIN_EXAMPLES:
                pairs = np.array([(of_champion[key], of_self[key]) for key in shared], float)
                weights = np.array([self._weights.get(key, 1.0) for key in shared])
                pairs *= (weights / (weights.mean() or 1))[:, None]
                differences = pairs[:, 1] - pairs[:, 0]
                batch_means = [batch.mean() for batch in np.array_split(differences, _BATCHES)]
                margin = _STUDENT_T_95 * np.std(batch_means, ddof=1) / np.sqrt(_BATCHES)
                figures = (
                    *pairs.mean(axis=0),
                    differences.mean() - margin,
                    differences.mean() + margin,
                )
                return Comparison(*kind, len(shared), *map(float, figures))
        return None


def add_latest_losses(
    losses: Mapping[str, Losses],
    learners: Iterable[str],
    records: Iterable[tuple[bytes | None, bytes | None]],
) -> None:
    """Adds each learner's latest losses, from the keys and values of scores records, newest first.

    Each learner has a limit of its own, since a challenger that has just caught up has written all
    of its scores after the champion's.
    """
    remaining = dict.fromkeys(learners, _MAX_EXAMPLES)
    for key, value in records:
        with suppress(InvalidInputError):
            if (message := read_scores(value or b"")).learner in remaining:
                name, origin = message.learner, (key or b"", message.topic_id, message.partition)
                losses[name].add(origin, message.scores)
                remaining[name] -= len(message.scores.y)
                if remaining[name] <= 0:
                    del remaining[name]
        if not remaining:
            return


def _losses_in(scores: Scores, positive: str | None) -> Iterator[tuple[str, list[float]]]:
    """Yields the name of each measure that applies, with its loss for every example."""
    if scores.task == "regression":
        pairs = zip(scores.y, scores.predicted, strict=True)
        yield "MAE", [abs(float(y) - float(prediction or 0)) for y, prediction in pairs]
        return
    yield "error rate", [1 - hit for hit in scores.hits]
    # The error rate says little about a rare positive class, so log loss is offered too.
    if positive is not None and scores.proba is not None:
        yield "log loss", losses_of(scores).tolist()
