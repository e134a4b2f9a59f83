"""The lines of `--predictions`: one for each event and learner, with the answer as it was given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from iblds.core.values import Identifier, Label, Target, proba_names
from iblds.metrics.scores import Scores
from iblds.serving.intervals import Estimate
from iblds.serving.policy import Action, Decisions


class PredictionLine(msgspec.Struct, omit_defaults=True, gc=False):
    """One line of the predictions file: a learner's answer to an event, without unset fields."""

    learner: str
    row: int | None
    y: Target | None
    label: Target | None = None
    id: Identifier | None = None
    time: str | None = None
    stream: str | None = None
    proba: dict[str, float] | None = None
    lower: float | None = None
    upper: float | None = None
    quantiles: dict[str, float] | None = None
    threshold: float | None = None
    expected_value: float | None = None
    blocked: bool = False
    explored: bool = False
    propensity: float | None = None


OnPredictions: TypeAlias = Callable[[Callable[[], list[PredictionLine]]], None]
"""Gets a function that makes the next lines, so that lines which nobody reads are never made."""


class EventColumns(NamedTuple):
    """The row numbers, ids, times and streams of a batch of events, for the predictions file."""

    rows: Sequence[int]
    ids: Sequence[Identifier | None]
    times_ms: Sequence[int | None]
    streams: Sequence[str | None]


class Answers(NamedTuple):
    """One model's answers to some events of a batch."""

    positions: Sequence[int]
    """Ascending. Each is an index into the batch, plus the batch's first position."""
    y: Sequence[Target | None]
    labels: Sequence[Target | None]
    classes: list[Label]
    proba: NDArray[np.float64] | None
    estimates: Sequence[Estimate | None] = ()
    decisions: Decisions = Decisions([])
    values: Sequence[float] = ()
    actions: Mapping[int, Action] = {}
    """In a job that blocks, what was done with each flagged event, by its index here."""

    @classmethod
    def of(
        cls,
        scores: Scores,
        estimates: Sequence[Estimate | None],
        decisions: Decisions,
    ) -> "Answers":
        proba = None if scores.proba is None else scores.shares
        columns = scores.positions, scores.predicted, scores.y, scores.classes, proba
        return cls(*columns, estimates, decisions, scores.values or ())


def prediction_lines(
    learner: str, events: EventColumns, answers: list[Answers], first_position: int = 0
) -> list[PredictionLine]:
    """Merges the answers of one learner's models into lines in the order of the events."""
    columns = events.rows, events.ids, iso_times(events.times_ms), events.streams
    if len(answers) == 1 and len(answers[0].positions) == len(events.rows):
        return _lines(learner, columns, answers[0])
    numbered: list[tuple[int, PredictionLine]] = []
    for part in answers:
        indexes = [position - first_position for position in part.positions]
        chosen = [[column[index] for index in indexes] for column in columns]
        numbered += zip(indexes, _lines(learner, chosen, part), strict=True)
    return [line for _, line in sorted(numbered, key=itemgetter(0))]


def iso_times(times_ms: Sequence[int | None]) -> list[str | None]:
    moments = np.array(times_ms, "datetime64[ms]")
    texts: list[str] = np.datetime_as_string(moments, timezone="UTC").tolist()
    return [None if text == "NaT" else text for text in texts]


def _lines(learner: str, columns: Sequence[Any], answers: Answers) -> list[PredictionLine]:
    rows, ids, times, streams = columns
    proba: Iterable[dict[str, float] | None] = repeat(None)
    if answers.proba is not None:
        names = proba_names(answers.classes)
        proba = map(dict, map(zip, repeat(names), answers.proba.tolist()))
    lines = list(
        map(
            PredictionLine,
            *(repeat(learner), rows, answers.y, answers.labels, ids, times, streams, proba),
        )
    )
    for line in lines if None in answers.y else ():
        line.proba = line.proba if line.y is not None or line.proba is None else {}
    for line, estimate in zip(lines, answers.estimates, strict=False):
        if estimate:
            estimate.copy_to(line)
    _add_decisions(lines, answers)
    return lines


def _add_decisions(lines: list[PredictionLine], answers: Answers) -> None:
    _, flagged, thresholds, expected_values, negatives = answers.decisions
    for line, threshold in zip(
        lines, () if thresholds is None else thresholds.tolist(), strict=False
    ):
        line.threshold = None if line.y is None else threshold
    if expected_values is not None:
        for line, expected_value in zip(lines, expected_values.tolist(), strict=True):
            line.expected_value = None if line.y is None else expected_value
    for index, negative in zip(flagged, negatives, strict=True) if answers.actions else ():
        line = lines[index]
        line.blocked, line.explored, line.propensity = answers.actions[index]
        line.y = negative if line.explored else line.y
