"""Test-then-train with no Kafka: one pass over a source, for any number of learners."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from iblds.core.events import Example
from iblds.errors import InvalidInputError, MemoryFullError
from iblds.evaluation.delay import LateFailureError
from iblds.evaluation.scorer import Scorer
from iblds.evaluation.statistics import Statistics
from iblds.learners.facade import Learner
from iblds.streams.source import Source

_BATCH = 2_000
_MOST_CURVE_POINTS = 4_000


@dataclass
class Run:
    """One learner's way through a stream."""

    name: str
    scorer: Scorer
    statistics: Statistics = field(default_factory=Statistics)
    curve: list[dict[str, float | None]] = field(default_factory=list)
    """Readings over time, named as in `drift_rate:model`."""

    def summary(self) -> dict[str, Any]:
        """Figures that are undefined on this stream are left out."""
        figures = self.statistics.summary()
        return {"learner": self.name, **figures, "learner_seconds": self.scorer.seconds}

    def mark_curve(self) -> None:
        readings = self.statistics.readings()
        self.curve.append({f"{n}:{label}" if label else n: value for n, value, label in readings})


def evaluate(
    source: Source,
    learners: dict[str, Learner],
    *,
    delay: int = 0,
    curve_step: int | None = None,
    on_progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> list[Run]:
    """With a `delay`, each label is learned after that many further rows have been predicted."""
    runs = [
        Run(name, Scorer(learner, [] if curve_step else None, delay=delay))
        for name, learner in learners.items()
    ]
    position = 0
    while batch := list(islice(source.rows, curve_step or _BATCH)):
        for place, example in batch:
            _add_to_each(runs, position, example, source, place)
            position += 1
        for run in runs:
            run.statistics.update(run.scorer.flush(position - 1))
            if curve_step:
                run.mark_curve()
        if curve_step and len(runs[0].curve) >= _MOST_CURVE_POINTS:
            curve_step *= 2
            for run in runs:
                del run.curve[::2]
        on_progress(position, source.length)
    if not any(run.scorer.learner.examples or run.summary().get("examples") for run in runs):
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
            run.scorer.add(position, example)
        except (MemoryFullError, LateFailureError) as problem:
            raise source.origin.error(problem, place) from None
        except InvalidInputError as problem:
            refusal = problem
    if refusal:
        source.origin.refuse_row(refusal, place)
