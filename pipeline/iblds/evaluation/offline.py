"""Test-then-train with no Kafka: one pass over a source, for any number of learners."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from iblds.core.events import Example
from iblds.errors import InvalidInputError
from iblds.evaluation.scorer import Scorer
from iblds.evaluation.statistics import Statistics
from iblds.streams.source import Source

if TYPE_CHECKING:
    from iblds.learners.base import Learner

_BATCH = 2_000
_MOST_CURVE_POINTS = 4_000


@dataclass
class Run:
    """One learner's way through a stream."""

    name: str
    scorer: Scorer
    statistics: Statistics
    log_loss: float = 0.0
    curve: list[dict[str, float | None]] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """Figures that are undefined on this stream are left out."""
        statistics, tally = self.statistics, self.statistics.tally
        figures = {
            "learner": self.name,
            "examples": tally.examples,
            "correct": tally.correct,
            "accuracy": statistics.accuracy,
            "absolute_accuracy": statistics.overall("absolute"),
            "balanced_accuracy": statistics.balanced_accuracy,
            "kappa": statistics.kappa,
            "kappa_temporal": statistics.kappa_temporal,
            "log_loss": self.log_loss / tally.examples if tally.examples else None,
            "no_change_accuracy": statistics.no_change_accuracy,
            "majority_accuracy": statistics.majority_accuracy,
            **tally.totals,
            "learner_seconds": self.scorer.seconds,
        }
        return {name: value for name, value in figures.items() if value is not None}

    def mark_curve(self) -> None:
        statistics = self.statistics
        self.curve.append(
            {
                "examples": statistics.tally.examples,
                **statistics.windowed(),
                **{k: statistics.current(k) for k in ("absolute", "concept_drift", "model_drift")},
                **statistics.tally.totals,
            }
        )


def evaluate(
    source: Source,
    learners: "dict[str, Learner[Any]]",
    *,
    delay: int = 0,
    curve_step: int | None = None,
    on_progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> list[Run]:
    """With a `delay`, each label is learned after that many further rows have been predicted."""
    runs = [
        Run(name, Scorer(learner, [] if curve_step else None, delay=delay), Statistics(delay=delay))
        for name, learner in learners.items()
    ]
    position = 0
    while batch := list(islice(source.rows, curve_step or _BATCH)):
        for place, example in batch:
            _add_to_each(runs, position, example, source, place)
            position += 1
        for run in runs:
            run.statistics.update(run.scorer.flush(position - 1))
            run.log_loss += run.scorer.log_loss()
            if curve_step:
                run.mark_curve()
        if curve_step and len(runs[0].curve) >= _MOST_CURVE_POINTS:
            curve_step *= 2
            for run in runs:
                del run.curve[::2]
        on_progress(position, source.length)
    if not any(run.scorer.learner.examples or run.statistics.tally.examples for run in runs):
        raise source.origin.error("there are no examples")
    for run in runs:
        run.scorer.learn_remaining()
    return runs


def _add_to_each(
    runs: list[Run], position: int, example: Example, source: Source, place: int
) -> None:
    refusal = None
    for run in runs:
        try:
            run.scorer.add(position, example.x, example.y, example.id, example.truth)
        except InvalidInputError as problem:
            refusal = problem
    if refusal:
        source.origin.refuse_row(refusal, place)
