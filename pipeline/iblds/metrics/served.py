"""Scores the predictions that were served earlier, once their labels have arrived."""

from operator import itemgetter

import numpy as np
from msgspec.structs import replace

from iblds.core.events import ServedAnswer
from iblds.core.values import Label, Target, as_label, class_key, proba_names
from iblds.core.weights import UNIT_WEIGHT
from iblds.features.targets import speller
from iblds.metrics.scores import Measurement, MeasurementKind, Scores
from iblds.serving.intervals import MAX_RADIUS


class ServedAnswers:
    """Buffers served predictions with their labels until the next scores are sent."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, Target, ServedAnswer, MeasurementKind, float, float]] = []

    def add(
        self,
        position: int,
        label: Target,
        answer: ServedAnswer,
        kind: MeasurementKind = "served",
        weight: float = UNIT_WEIGHT,
        value: float = 0.0,
    ) -> None:
        self._rows.append((position, label, answer, kind, weight, value))

    def move_into(self, scores: Scores, classes: list[Label]) -> None:
        """Adds the buffered predictions to `scores` and empties the buffer.

        An empty model serves no prediction. That counts as served and not correct, and is left
        out of the figures of quality, as it is in a backtest.
        """
        if not self._rows:
            return
        rows, self._rows = sorted(self._rows, key=itemgetter(0)), []
        is_classification = scores.task == "classification"
        spelled, add_check = speller(classes), scores.checks.append
        positions, labels, answers, weights, values = [], [], [], [], []
        for position, label, answer, kind, weight, value in rows:
            if is_classification:
                if answer.explored and scores.positive is not None:  # the model did flag it
                    answer = replace(answer, y=spelled(as_label(scores.positive)))
                label = spelled(label)
                is_correct = answer.y is label or class_key(answer.y) == class_key(label)
                kind = "unanswered" if answer.y is None and kind == "served" else kind
                add_check(Measurement(position, kind, 1 if is_correct else 0, 1, weight))
            if answer.y is not None:
                positions.append(position)
                labels.append(label)
                answers.append(answer)
                weights.append(weight)
                values.append(value)
        if not answers:
            return
        served = Scores(scores.last_position, positions, labels, [a.y for a in answers], [], {})
        if not is_classification:
            served.task, served.radii = scores.task, list(map(radius_of, answers))
            served.lowers = [answer.lower for answer in answers]
            if levels := scores.quantiles:
                given = list(map(quantiles_of, answers))
                served.quantiles = {name: [row.get(name) for row in given] for name in levels}
            served.predicted = [float(y) for y in served.predicted if y is not None]
        elif any(answer.proba for answer in answers):
            names = proba_names(classes)
            probabilities = [_probabilities(answer.proba, names) for answer in answers]
            served.classes, served.proba = classes, np.array(probabilities, "<f8").tobytes()
        served.set_weights(weights)
        served.values = None if scores.values is None else values
        scores.served = served


def _probabilities(proba: dict[str, float], names: list[str]) -> list[float]:
    """Returns each class's probability. The classes that the relay dropped share the remainder."""
    left_out = len(names) - len(proba)
    rest = max(1 - sum(proba.values()), 0) / left_out if left_out > 0 and proba else 0
    return [proba.get(name, rest) for name in names]


def quantiles_of(answer: ServedAnswer) -> dict[str, float]:
    """Returns the answer's valid quantiles. An answer from a topic may hold any numbers."""
    return {name: q for name, q in (answer.quantiles or {}).items() if abs(q) <= MAX_RADIUS}


def radius_of(answer: ServedAnswer) -> float | None:
    """Returns half the width of the answer's prediction interval, or None without a valid one."""
    if answer.upper is None or not isinstance(answer.y, int | float):
        return None
    return radius if 0 <= (radius := answer.upper - answer.y) <= MAX_RADIUS else None
