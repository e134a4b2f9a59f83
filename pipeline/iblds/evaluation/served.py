"""Answers that were served earlier, beside the labels that have now come."""

import numpy as np

from iblds.core.events import ServedAnswer
from iblds.core.values import Label, Target, class_key, proba_names
from iblds.evaluation.scores import Check, Scores


class ServedAnswers:
    def __init__(self) -> None:
        self._rows: list[tuple[int, Target, ServedAnswer]] = []

    def add(self, position: int, label: Target, answer: ServedAnswer) -> None:
        self._rows.append((position, label, answer))

    def move_into(self, scores: Scores, classes: list[Label]) -> None:
        """An empty model's lack of an answer counts as wrong, and has no probability to score."""
        rows, self._rows = self._rows, []
        for position, label, answer in rows:
            is_right = class_key(answer.y) == class_key(label)
            scores.checks.append(Check(position, "served", int(is_right), 1))
        if not (rows := [row for row in rows if row[2].y is not None]):
            return
        positions, labels, answers = map(list, zip(*rows, strict=True))
        served = Scores(scores.last_position, positions, labels, [a.y for a in answers], [], {})
        if any(answer.proba for answer in answers):
            names = proba_names(classes)
            shares = [[answer.proba.get(name, 0) for name in names] for answer in answers]
            served.classes, served.proba = classes, np.array(shares, "<f8").tobytes()
        scores.served = served
