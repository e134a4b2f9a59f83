"""Defines scores: a learner's predictions beside the true labels."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby, repeat
from operator import attrgetter, eq, iadd, ior
from sys import intern
from types import NoneType
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iblds.core.model import TaskKind
from iblds.core.values import Label, Target
from iblds.core.weights import UNIT_WEIGHT, Weight
from iblds.limits import MAX_MAGNITUDE
from iblds.serving.decision import Decision
from iblds.serving.intervals import MAX_RADIUS, Calibrator, Estimate

# The lists with an item per example. `weights` is not listed, since None there means all ones.
_REQUIRED_COLUMNS = ("positions", "y", "predicted")
_OPTIONAL_COLUMNS = ("radii", "lowers", "last_values", "values")
_ZERO_DOUBLE = bytes(8)
MeasurementKind = Literal[
    "absolute", "served", "backtested", "unanswered", "concept_drift", "model_drift"
]
_Quantile = Annotated[float, msgspec.Meta(ge=-MAX_RADIUS, le=MAX_RADIUS)]


class Measurement(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """An extra measurement at one position of a stream, given as `hits` out of `trials`.

    The kinds are accuracy on noise-free test points (`absolute`), accuracy of served predictions
    (`served`) and of those that would have been served (`backtested`), and the share of true or
    predicted labels that changed (the two kinds of drift). `unanswered` is a null that was served.
    """

    position: int
    kind: MeasurementKind
    hits: Annotated[float, msgspec.Meta(ge=0, le=2**31)]
    trials: Annotated[int, msgspec.Meta(ge=0, le=2**31)]
    weight: Weight = UNIT_WEIGHT


class Scores(msgspec.Struct, omit_defaults=True, dict=True):
    """The true labels and the predictions of consecutive examples of one stream."""

    last_position: int
    positions: list[int]
    """Each example's position, ascending. On Kafka these are offsets, which reveal a replay."""
    y: list[Target]
    predicted: list[Target | None]
    checks: list[Measurement]
    totals: dict[str, int]
    """The counters that the model keeps, as of `last_position`."""
    task: TaskKind = "classification"
    classes: list[Label] = []
    proba: bytes | None = None
    """Predicted probabilities as little-endian doubles: a row per example, a column per class."""
    delay: int = 0
    """The label delay, in examples. The baselines receive labels with the same delay."""
    positive: str | None = None
    threshold: float | None = None
    radii: list[Annotated[float, msgspec.Meta(ge=0, le=MAX_RADIUS)] | None] | None = None
    """For regression, half the width of each prediction interval."""
    last_values: list[float] | None = None
    """With a horizon, the target's value when each forecast was made, for the naive baseline."""
    served: "Scores | None" = None
    """The scores of the predictions that were served, or would have been, at the events' times."""
    lowers: list[float | None] | None = None
    """The lower bound of each interval, which may be nearer to the prediction than its radius."""
    weights: list[Weight] | None = None
    """The weight of each example, unless all are 1."""
    quantiles: dict[str, list[_Quantile | None]] | None = None
    """By level, the quantile that was given for each example."""
    values: list[Annotated[float, msgspec.Meta(ge=0, le=MAX_MAGNITUDE)]] | None = None
    """With --value, what each example is worth."""
    keeps_flags: bool = False
    """Whether a budget, a cost or blocking made `predicted`, which no threshold then overrules."""
    is_censored: bool = False
    """Whether flagged events are blocked and none is explored, so that recall is unknown."""

    def __post_init__(self) -> None:
        rows = len(self.y)
        if not len(self.positions) == rows == len(self.predicted):
            raise ValueError("positions, y and predicted differ in length")
        for name in (*_OPTIONAL_COLUMNS, "weights"):
            if (column := getattr(self, name)) is not None and len(column) != rows:
                raise ValueError(f"{name} and y differ in length")
        if any(len(column) != rows for column in (self.quantiles or {}).values()):
            raise ValueError("quantiles and y differ in length")
        if not all(0 < float(level) < 1 for level in self.quantiles or ()):
            raise ValueError("the level of a quantile must lie between 0 and 1")
        if self.proba is not None and len(self.proba) != 8 * rows * len(self.classes):
            raise ValueError("proba must hold one double for each example and class")
        if self.task == "regression" and not all(
            map(_is_number, [*self.y, *self.predicted, *(self.last_values or ())])
        ):
            raise ValueError("y and predicted must be finite numbers")

    @cached_property
    def true_keys(self) -> list[str]:
        return _keys_of(self.y)

    @cached_property
    def predicted_keys(self) -> list[str]:
        return _keys_of(self.predicted)

    @cached_property
    def hits(self) -> list[bool]:
        """Whether each prediction was correct. A missing prediction counts as wrong."""
        return list(map(eq, self.true_keys, self.predicted_keys))

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """The predicted probabilities as an examples-by-classes matrix, clipped to [0, 1]."""
        matrix = np.frombuffer(self.proba or b"", "<f8").reshape(len(self.y), len(self.classes))
        return np.asarray(np.fmin(np.fmax(matrix, 0), 1))

    def true_probabilities(self) -> NDArray[np.float64]:
        """Returns the unclipped probability of each example's true class, or 0 if it has none."""
        columns = {label_repr(label): column for column, label in enumerate(self.classes)}
        true_columns = np.fromiter(
            map(columns.get, self.true_keys, repeat(-1)), np.intp, len(self.y)
        )
        flat_indices = np.where(
            true_columns < 0, -1, true_columns + np.arange(len(true_columns)) * len(self.classes)
        )
        return np.frombuffer((self.proba or b"") + _ZERO_DOUBLE, "<f8").take(flat_indices)

    def set_weights(self, weights: list[float]) -> None:
        self.weights = None if weights.count(1) == len(weights) else weights

    def set_decision(self, decision: Decision, values: list[float]) -> None:
        self.positive, self.threshold = decision.positive, decision.threshold
        self.values = None if decision.value is None else values
        self.keeps_flags = bool(decision.budget or decision.ranks_by_value or decision.blocking)

    def set_estimates(self, estimates: Sequence[Estimate | None], calibrator: Calibrator) -> None:
        """Adds the bounds and the quantiles that the calibrator gave for these examples."""
        if calibrator.coverage:
            self.radii = [estimate.radius if estimate else None for estimate in estimates]
            self.lowers = [estimate.lower if estimate else None for estimate in estimates]
        if calibrator.levels:
            given = [(estimate and estimate.quantiles) or {} for estimate in estimates]
            self.quantiles = {name: [row.get(name) for row in given] for name in calibrator.levels}

    def up_to(self, position: int) -> "Scores":
        """Returns the scores at or before `position`, without the totals."""
        part = self._rows(0, bisect_right(self.positions, position))
        part.last_position, part.totals = position, {}
        part.checks = [check for check in self.checks if check.position <= position]
        part.served = self.served and self.served.up_to(position)
        return part

    def after(self, position: int) -> "Scores":
        """Returns the scores after `position`."""
        cut = bisect_right(self.positions, position)
        if not (cut or self.checks or self.served):
            return self
        part = self._rows(cut, len(self.y))
        part.checks = [check for check in self.checks if check.position > position]
        part.served = self.served and self.served.after(position)
        return part

    def _rows(self, start: int, end: int) -> "Scores":
        row_bytes = 8 * len(self.classes)
        columns = {
            name: column[start:end]
            for name in (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS, "weights")
            if (column := getattr(self, name)) is not None
        }
        return replace(
            self,
            **columns,
            quantiles=self.quantiles and {k: v[start:end] for k, v in self.quantiles.items()},
            proba=self.proba and self.proba[start * row_bytes : end * row_bytes],
        )


label_repr = ascii
"""Returns a label's text key, which keeps `1`, `"1"` and `True` apart, even in a checkpoint."""


def _keys_of(labels: Sequence[Target | None]) -> list[str]:
    """Returns each label's key. Keys are interned where possible, to count and compare faster."""
    if set(map(type, labels)) - {str, NoneType} not in (set(), {int}, {bool}):
        return list(map(label_repr, labels))  # a dict would treat 1 and True as one key
    keys = {label: intern(label_repr(label)) for label in set(labels)}
    return list(map(keys.__getitem__, labels))


def concatenate(parts: Iterable[Scores]) -> Iterator[Scores]:
    """Merges consecutive scores of the same layout, since statistics run faster on big batches."""
    return (_join(list(run)) for _, run in groupby(parts, _layout_of))


def _layout_of(scores: Scores) -> tuple[object, ...]:
    """Returns the properties that two scores must share to be merged."""
    settings = scores.task, ascii(scores.classes), scores.delay, scores.positive, scores.threshold
    missing = [getattr(scores, name) is None for name in ("proba", *_OPTIONAL_COLUMNS)]
    return (
        settings,
        (scores.keeps_flags, scores.is_censored),
        missing,
        list(scores.quantiles or ()),
        scores.served and _layout_of(scores.served),
    )


def _join(run: list[Scores]) -> Scores:
    if len(run) == 1:
        return run[0]
    lists: dict[str, Any] = {
        name: reduce(iadd, map(attrgetter(name), run), [])
        for name in (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS, "checks")
        if getattr(run[0], name) is not None
    }
    weights = None
    if any(part.weights for part in run):
        weights = [w for part in run for w in part.weights or [1.0] * len(part.y)]
    if levels := run[0].quantiles:
        parts = [part.quantiles or {} for part in run]
        lists["quantiles"] = {name: [q for part in parts for q in part[name]] for name in levels}
    return replace(
        run[-1],
        **lists,
        weights=weights,
        totals=reduce(ior, (part.totals for part in run), {}),
        proba=None if run[0].proba is None else b"".join(part.proba or b"" for part in run),
        served=run[0].served and _join([part.served for part in run if part.served]),
    )


def _is_number(value: Target | None) -> bool:
    return value is None or (type(value) is float and abs(value) <= MAX_MAGNITUDE)


class BacktestScores(Scores, kw_only=True):
    """A backtest's scores, with what the baselines predicted at the time of each answer."""

    last_labels: list[Any]
    usual_labels: list[Any]
    """The majority label, or the mean. A class is given by its `label_repr`."""
