"""The learners of an evaluation, with their statistics: one run for each learner and stream."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from iblds.core.values import as_text
from iblds.errors import InvalidInputError, listed, quoted
from iblds.evaluation.thresholds import ThresholdCounts
from iblds.learners.facade import Learner
from iblds.metrics.scores import Scores
from iblds.metrics.statistics import Statistics
from iblds.serving.decision import Decision, columns_of

MAX_STREAMS = 100_000
_MAX_CURVE_POINTS = 4_000
_BASELINE_PREFIXES = ("no_change_", "majority_", "mean_", "last_value_")

Summary: TypeAlias = dict[str, Any]
NewLearners: TypeAlias = Callable[[], dict[str, Learner]]
OnProgress: TypeAlias = Callable[[str, int, int | None], None]
"""Gets what is being counted, how many are done, and the total if it is known."""


class AnyScorer(Protocol):
    """The interface that all scorers share: the learner, and the seconds spent running it."""

    learner: Learner
    seconds: float


S = TypeVar("S", bound=AnyScorer)


@dataclass
class LearnerRun(Generic[S]):
    """The evaluation of one learner on one stream: its scorer and its statistics."""

    name: str
    scorer: S
    statistics: Statistics = field(default_factory=Statistics)
    curve: list[dict[str, float | None]] = field(default_factory=list)
    """The metrics over time, for a plot. They are named as in `drift_rate:model`."""

    def summary(self) -> Summary:
        """Returns the figures of the run. A figure that is undefined is left out."""
        figures = self.statistics.summary()
        return {"learner": self.name, **figures, "learner_seconds": self.scorer.seconds}

    def add_curve_point(self) -> None:
        if readings := self.statistics.readings():
            self.curve.append({f"{n}:{label}" if label else n: v for n, v, label in readings})


class StreamRuns(Generic[S]):
    """The runs of each stream. A source that is not split by a field has the one stream None."""

    def __init__(self, new_learners: NewLearners, new_scorer: Callable[[Learner], S]) -> None:
        self._new_learners, self._new_scorer = new_learners, new_scorer
        self.by_stream: dict[str | None, list[LearnerRun[S]]] = {}
        self._pooled: dict[str, Statistics] = defaultdict(Statistics)
        self.thresholds: dict[str, ThresholdCounts] = defaultdict(ThresholdCounts)
        """By learner. The caller adds the answers, and `count` adds their labels."""

    def __iter__(self) -> Iterator[LearnerRun[S]]:
        return (run for runs in self.by_stream.values() for run in runs)

    @property
    def first(self) -> list[LearnerRun[S]]:
        """The runs of the first stream."""
        return next(iter(self.by_stream.values()))

    def of(self, stream: str | None) -> list[LearnerRun[S]]:
        """Returns a stream's runs, and starts them at its first row."""
        if (runs := self.by_stream.get(stream)) is None:
            if len(self.by_stream) >= MAX_STREAMS:
                raise InvalidInputError(f"there are more than {MAX_STREAMS:,} streams")
            learners = self._new_learners().items()
            runs = [LearnerRun(name, self._new_scorer(learner)) for name, learner in learners]
            self.by_stream[stream] = runs
        return runs

    def count(self, stream: str | None, run: LearnerRun[S], scores: Scores) -> None:
        run.statistics.update(scores)
        self.thresholds[run.name].add_labelled(scores)
        if stream is not None:
            self._pooled[run.name].update(scores)

    def add_curve_points(self) -> bool:
        """Returns True if it thinned the curves, so that later points can be further apart."""
        for run in self:
            run.add_curve_point()
        if len(self.first[0].curve) < _MAX_CURVE_POINTS:
            return False
        for run in self:
            del run.curve[::2]
        return True

    def summaries(self) -> list[Summary]:
        """Returns each learner's figures over all streams."""
        if None in self.by_stream:
            summaries = [run.summary() for run in self.by_stream[None]]
        else:
            summaries = list(map(self._pooled_summary, zip(*self.by_stream.values(), strict=True)))
        return [summary | self.thresholds[summary["learner"]].summary() for summary in summaries]

    def stream_summaries(self) -> list[Summary]:
        named = ((name, runs) for name, runs in self.by_stream.items() if name is not None)
        return [{"stream": name} | run.summary() for name, runs in named for run in runs]

    def check_knows_positive(self, decision: Decision) -> None:
        classes = list(dict.fromkeys(label for run in self for label in run.scorer.learner.classes))
        if decision.positive is not None and not columns_of(decision.positive, classes):
            raise InvalidInputError(
                f"--positive names {quoted(decision.positive)}, but the classes are "
                f"{listed(list(map(as_text, classes))) or 'none'}"
            )

    def _pooled_summary(self, runs: tuple[LearnerRun[S], ...]) -> Summary:
        """Baselines and alarms are those of each example's own stream."""
        parts, whole = [run.summary() for run in runs], self._pooled[runs[0].name].summary()
        whole.pop("kappa_temporal", None)
        for key in whole:
            if key.startswith(_BASELINE_PREFIXES):
                whole[key] = _weighted_mean(parts, key)
        for key in ("learner_seconds", "alarms", *runs[0].scorer.learner.totals()):
            whole[key] = sum(part.get(key, 0) for part in parts)
        return {"learner": runs[0].name, "streams": len(runs), **whole}


def _weighted_mean(summaries: list[Summary], key: str) -> float | None:
    power, known = 2 if key.endswith("rmse") else 1, [part for part in summaries if key in part]
    total = sum(part[key] ** power * part["examples"] for part in known)
    count = sum(part["examples"] for part in known)
    return float((total / count) ** (1 / power)) if known else None
