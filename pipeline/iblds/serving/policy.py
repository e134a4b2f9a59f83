"""The decision policy: turns probabilities into flags. The backtest and the workers share it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from math import inf, isfinite, nextafter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from iblds.core.events import ServedAnswer
from iblds.core.values import Identifier, Label, Target, plain, spells_number, unmarked
from iblds.core.weights import CERTAIN, MAX_WEIGHT
from iblds.limits import MAX_MAGNITUDE
from iblds.serving.budget import Budget, BudgetState, FlagRate
from iblds.serving.decision import Decision, columns_of
from iblds.wire.fields import find_name
from iblds.wire.messages import Answer

if TYPE_CHECKING:
    from iblds.learners.batch import Predictions

# Ids are also hashed for partitions and samples, and those choices must not agree with this one.
_EXPLORATION_SEED = 1
_EVEN_ODDS = 0.5


class Decisions(NamedTuple):
    """The decision for each row. A row with no prediction is never flagged."""

    y: Sequence[Target | None]
    flagged: Sequence[int] = ()
    """The rows whose `y` is the positive class."""
    thresholds: NDArray[np.float64] | None = None
    """The score that each row needed: a probability, or an expected value if there are any."""
    expected_values: NDArray[np.float64] | None = None
    negatives: Sequence[Label] = ()
    """For each flagged row, the likeliest other class."""

    def of_rows(self, rows: Sequence[int]) -> "Decisions":
        """Returns the decisions of these rows, which must be ascending."""
        if len(rows) == len(self.y):
            return self
        y, indexes = list(map(self.y.__getitem__, rows)), np.array(rows, np.intp)
        is_kept = np.isin(self.flagged, indexes) if self.flagged else np.zeros(0, bool)
        return Decisions(
            y,
            indexes.searchsorted(np.compress(is_kept, self.flagged)).tolist(),
            None if self.thresholds is None else self.thresholds[indexes],
            None if self.expected_values is None else self.expected_values[indexes],
            list(compress(self.negatives, is_kept)),
        )


class Action(NamedTuple):
    """What a job that blocks does with a flagged event. These are fields of its answer."""

    blocked: bool
    explored: bool
    propensity: float | None
    """The chance that a flagged event is let through."""


def new_budget(decision: Decision, saved: BudgetState | None = None) -> Budget | None:
    """Returns the job's budget, if it has one. A saved state of other options is not used."""
    if decision.budget is None:
        return None
    fresh = BudgetState(FlagRate.parse(decision.budget), decision.value)
    fits = saved and (saved.rate, saved.value_field) == (fresh.rate, fresh.value_field)
    return Budget(saved if saved and fits else fresh)


def decide(
    decision: Decision,
    predictions: "Predictions",
    values: Sequence[float] = (),
    budget: Budget | None = None,
    times_ms: Sequence[int | None] = (),
) -> Decisions:
    """Flags each row whose score reaches the threshold, the cost and the budget's threshold.

    `values` are needed with --value. A row with no time uses none of the budget.
    """
    classes, proba, y = predictions.classes, predictions.proba, predictions.y
    if decision.positive is None or proba is None or not len(y):
        return Decisions(y)
    columns = columns_of(decision.positive, classes)
    if len(columns) in (0, len(classes)):
        return Decisions(y)
    scores, thresholds = proba[:, columns].sum(axis=1), np.full(len(y), decision.threshold or 0.0)
    is_answered = answered_mask(y)
    has_rule = bool(budget) or (decision.threshold, decision.cost) != (None, None)
    if is_by_value := has_rule and decision.ranks_by_value:
        amounts = np.asarray(values, float)
        scores = scores * amounts
        thresholds = np.maximum(thresholds * amounts, nextafter(decision.cost or 0.0, inf))
    if budget:
        _apply_budget(budget, scores, thresholds, times_ms, np.flatnonzero(is_answered))
    others = proba.copy()
    others[:, columns] = -1
    negatives = others.argmax(axis=1)
    if has_rule:
        is_flagged = (scores >= thresholds) & is_answered
        chosen = np.where(is_flagged, columns[0], negatives).tolist()
        y = [None if old is None else classes[new] for old, new in zip(y, chosen, strict=True)]
    else:
        is_flagged = np.isin(proba.argmax(axis=1), columns) & is_answered
        thresholds = others.max(axis=1) if len(classes) > 2 else np.full(len(y), _EVEN_ODDS)
    flagged = np.flatnonzero(is_flagged)
    others_of_flagged = [classes[column] for column in negatives[flagged].tolist()]
    expected_values = scores if is_by_value else None
    return Decisions(y, flagged.tolist(), thresholds, expected_values, others_of_flagged)


def answered_mask(y: Sequence[Target | None]) -> NDArray[np.bool_]:
    """Marks the rows that got an answer. The probabilities of the others are only fillers."""
    return np.array([row is not None for row in y]) if None in y else np.ones(len(y), bool)


def _apply_budget(
    budget: Budget,
    scores: NDArray[np.float64],
    thresholds: NDArray[np.float64],
    times_ms: Sequence[int | None],
    rows: NDArray[np.intp],
) -> None:
    """Raises the thresholds of these rows. A score of 0 is not worth a flag, whatever is left."""
    minimums = np.maximum(thresholds[rows], nextafter(0, inf)).tolist()
    thresholds[rows] = [
        max(budget.threshold(score), minimum)
        if (time_ms := times_ms[row]) is None
        else budget.spend(score, time_ms, minimum)
        for row, score, minimum in zip(rows.tolist(), scores[rows].tolist(), minimums, strict=True)
    ]


def action_for(decision: Decision, id: Identifier | None) -> Action:
    """Blocks a flagged event, unless the hash of its id falls into the share of --explore."""
    share = decision.explore or None
    draw = 1.0 if id is None else xxh3_64_intdigest(str(id).encode(), _EXPLORATION_SEED) / 2**64
    is_explored = draw < (share or 0)
    return Action(not is_explored, is_explored, share)


def propensity_of(answer: Action | Answer | ServedAnswer) -> float:
    """Returns an explored event's propensity, and 1 for any other event."""
    return answer.propensity if answer.explored and answer.propensity else CERTAIN


def explored_weight(weight: float, answer: Action | Answer | ServedAnswer) -> float:
    """Returns an event's weight. An explored event also stands for those that were blocked."""
    return min(weight / propensity_of(answer), MAX_WEIGHT) if answer.explored else weight


def value_in(x: Mapping[str, Any], field: str) -> float | None:
    """Returns an event's value, which is 0 if it is negative, or None if it is not a number."""
    if type(value := x.get(field)) not in (float, int):
        value = plain(x.get(find_name([field], x) or field))
        if isinstance(value, str) and spells_number(text := unmarked(value).strip()):
            value = float(text)
    if type(value) not in (float, int) or (type(value) is float and not isfinite(value)):
        return None
    return float(min(max(value, 0), MAX_MAGNITUDE))  # type: ignore[type-var, arg-type]


def values_of(decision: Decision, xs: Iterable[Mapping[str, Any]]) -> list[float]:
    """Returns each event's value, or nothing without --value. A missing value counts as 0."""
    field = decision.value
    return [] if field is None else [value_in(x, field) or 0.0 for x in xs]
