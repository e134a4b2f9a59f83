"""Measures what a budget catches, what ranking by value adds, and what blocking costs in recall."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
from msgspec.structs import replace
from numpy.typing import NDArray

from benchmarks.common import EVENTS, OUTPUT, table
from benchmarks.event_streams import DAY_MS
from benchmarks.payments import Risk, changing_risk, fixed_risk, simulate_payments
from iblds.evaluation.backtest import replay
from iblds.evaluation.backtest.blocking import Blocker
from iblds.evaluation.backtest.timeline import Steps
from iblds.evaluation.preparation import prepare
from iblds.evaluation.request import EvaluationRequest
from iblds.job.definition import Job
from iblds.learners.registry import create_learner

_JOB = {"id": "id", "time": "time", "label": "label", "label_time": "label_time", "positive": 1}
_JOB |= {"default_label": 0, "after": "30d"}
_BUDGET, _THRESHOLD, _MONTH_MS = 50, 0.3, 30 * DAY_MS
_SIMULATIONS: dict[str, tuple[Risk, int]] = {
    "changing, 1% fraud": (changing_risk, 4),
    "fixed, 1% fraud": (partial(fixed_risk, -7.6), 6),
    "fixed, 3% fraud": (partial(fixed_risk, -6.1), 4),
}
"""Each simulation's rule, and its number of seeds."""


class Backtest(NamedTuple):
    """A backtest's summary, and its answered events as columns."""

    summary: dict[str, Any]
    probabilities: NDArray[np.float64]
    is_flagged: NDArray[np.bool_]
    is_fraud: NDArray[np.bool_]
    times_ms: NDArray[np.int64]
    amounts: NDArray[np.float64]


class _UndeclaredBlocker(Blocker):
    """Blocks as a job does that has not been told, so a blocked event gets the default label."""

    def hide_labels(self, steps: Steps) -> Steps:
        events, asks = [], []
        for event, is_query in zip(steps.events, steps.is_query, strict=True):
            is_hidden = not is_query and event.label and self._weight_of(event) is None
            if not (is_hidden and event.is_report):
                events.append(replace(event, label=0) if is_hidden else event)
                asks.append(is_query)
        return Steps(events, asks, steps.queries)


def run() -> Iterator[str]:
    paths = {name: str(EVENTS / f"{name}.parquet") for name in ("handbook", "waves")}
    headings = ["stream", "flags a day", "most in a day", "frauds caught", "of the daily top 50's"]
    yield table("A budget of 50 a day", headings, [[n, *_budget(p)] for n, p in paths.items()])

    payments = _write_payments(_SIMULATIONS["fixed, 1% fraud"][0], 0)
    by_probability, by_value = (
        backtest(payments, budget=f"{_BUDGET}/d", value=value) for value in (None, "amount")
    )
    money = [
        outcome.amounts[outcome.is_flagged & outcome.is_fraud].sum()
        for outcome in (by_probability, by_value)
    ]
    headings = ["by probability", "by expected value", "ratio"]
    yield table("Money caught", headings, [[*money, money[1] / money[0]]])

    headings = ["all labels", "undeclared", "--blocking", "--explore 0.05"]
    headings += ["precision", "reported", "recall", "reported"]
    rows: list[list[object]] = []
    for name, (risk, seeds) in _SIMULATIONS.items():
        runs = [_blocking(_write_payments(risk, seed)) for seed in range(seeds)]
        rows += [[f"{name}, seed {seed}", *run] for seed, run in enumerate(runs)]
        rows.append([f"{name}, mean", *np.mean(runs, axis=0).tolist()])
    rows += [[name, *_blocking(path)] for name, path in paths.items()]
    yield table("Recall in the last month of blocking", ["stream", *headings], rows)


def _write_payments(risk: Risk, seed: int) -> str:
    pq.write_table(simulate_payments(risk, seed), path := str(OUTPUT / "payments.parquet"))
    return path


def backtest(path: str, *, is_declared: bool = True, **options: Any) -> Backtest:
    lines: list[tuple[int | None, float, bool]] = []
    prepared = prepare(EvaluationRequest(path, Job.from_options(**_JOB, **options)))
    with nullcontext() if is_declared else patch.object(replay, "Blocker", _UndeclaredBlocker):
        result = prepared.run(
            lambda: {"hybrid": create_learner("hybrid")},
            draws_curve=False,
            on_predictions=lambda make: lines.extend(
                (line.row, line.proba.get("1", 0), line.y == 1 or line.explored)
                for line in make()
                if line.proba
            ),
        )
    rows, probabilities, is_flagged = map(np.array, zip(*lines, strict=True))
    events = pq.read_table(path).take(rows)
    times_ms = events["time"].to_numpy().astype("datetime64[ms]").astype(np.int64)
    is_fraud, amounts = events["label"].to_numpy() == 1, events["amount"].to_numpy()
    return Backtest(result.summaries[0], probabilities, is_flagged, is_fraud, times_ms, amounts)


def _budget(path: str) -> list[object]:
    outcome = backtest(path, budget=f"{_BUDGET}/d")
    days = outcome.times_ms // DAY_MS
    in_top = sum(
        outcome.is_fraud[days == day][
            np.argsort(-outcome.probabilities[days == day])[:_BUDGET]
        ].sum()
        for day in np.unique(days)
    )
    most, caught = (
        np.bincount(days, outcome.is_flagged).max(),
        (outcome.is_flagged & outcome.is_fraud).sum(),
    )
    return [outcome.summary["flags_per_day"], int(most), int(caught), float(caught / in_top)]


def _blocking(path: str) -> list[float]:
    runs = [
        backtest(path, threshold=_THRESHOLD),
        backtest(path, threshold=_THRESHOLD, blocking=True, is_declared=False),
        backtest(path, threshold=_THRESHOLD, blocking=True),
        backtest(path, threshold=_THRESHOLD, blocking=True, explore=0.05),
    ]
    recalls = [
        float(
            outcome.is_flagged[
                outcome.is_fraud & (outcome.times_ms > outcome.times_ms[-1] - _MONTH_MS)
            ].mean()
        )
        for outcome in runs
    ]
    keys = "precision", "estimated_precision", "recall", "estimated_recall"
    return recalls + [runs[-1].summary[key] for key in keys]
