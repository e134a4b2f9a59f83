"""Defines the base class of all statistics, and their shared helpers."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import msgspec

from iblds.core.model import TaskKind
from iblds.metrics.scores import Scores

# The size of the sliding window, in examples. The IBL-DS paper's streaming rate uses the same.
WINDOW = 100

Reading: TypeAlias = tuple[str, float | None, str | None]
"""One sample: the metric's name, its value, and the value of its extra Prometheus label."""


class MetricDefinition(NamedTuple):
    """The definition of a Prometheus metric: its help text and its extra label, if any."""

    description: str
    label: str | None = None
    """The name of a label that the metric has in addition to `stream` and `learner`."""


class Statistic(msgspec.Struct):
    """Base class for an accumulator that turns scores into metrics.

    The fields of a subclass are its state, and are checkpointed under their names. A metric that is
    undefined has the value None.
    """

    task: ClassVar[TaskKind | Literal["queries"] | None] = "classification"
    """The task whose scores update this statistic: None for every task, "queries" for none."""
    definitions: ClassVar[dict[str, MetricDefinition]] = {}
    """The exported metrics by name. Names that end in `_total` are counters, the rest gauges."""

    def update(self, scores: Scores) -> None:
        raise NotImplementedError

    def summary(self) -> Mapping[str, object]:
        """Returns the values that `evaluate` reports."""
        return {}

    def readings(self) -> Iterable[Reading]:
        """Returns the samples that the metrics consumer exports."""
        return ()


def served_definitions(
    definitions: Mapping[str, MetricDefinition], predictions: str = "served and backtested"
) -> dict[str, MetricDefinition]:
    """Returns the definitions of the same metrics, with the prefix `served_`."""
    return {
        f"served_{name}": MetricDefinition(f"`iblds_{name}` for {predictions} predictions.", label)
        for name, (_, label) in definitions.items()
    }


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def add_in_order(total: float, values: Iterable[float]) -> float:
    """Adds the values one by one, so that rounding does not depend on how they were batched."""
    return reduce(add, values, total)
