"""Compares hybrid's loss with LightGBM and Vowpal Wabbit on tabular data sets."""

import gzip
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from benchmarks import retraining
from benchmarks.common import DATA, REAL_SETS, real_set, table, verdict
from benchmarks.retraining import Result, Rows
from iblds.core.model import TaskKind
from iblds.evaluation.scorer import Scorer
from iblds.learners.batch import Predictions
from iblds.learners.preparation import warm_up
from iblds.learners.registry import create_learner
from iblds.metrics.statistics.log_loss import MIN_PROBABILITY
from iblds.search.arrays import Doubles
from iblds.serving.intervals import Calibrator
from iblds.sources.catalogue import open_source
from iblds.wire.fields import Fields

DELAY = 500
DELAYS = {0: "at once", DELAY: f"{DELAY} rows late"}
# Hybrid's maximum allowed loss on each data set, with immediate labels and with delayed labels.
LOG_LOSS = {
    "adult": (0.300, 0.305),
    "bank": (0.274, 0.302),
    "flights": (0.468, 0.540),
    "fraud_claims": (0.182, 0.235),
    "hotel": (0.398, 0.448),
    "covertype": (0.450, 1.22),
    "Weather": (0.420, 0.445),
    "Electricity": (0.172, 0.490),
}
RMSE = {
    "abalone": (2.02, np.inf),
    "bike": (45, 69),
    "fried": (1.25, np.inf),
    "house_sales": (138_000, np.inf),
    "pm25": (24, 80),
    "traffic": (375, 690),
}
Peer = Callable[[Rows, int], Result]


def run() -> Iterator[str]:
    others: dict[str, Peer] = {
        "LightGBM": retraining.lightgbm,
        "Vowpal Wabbit": retraining.vowpal_wabbit,
        "no-change": retraining.no_change,
    }
    for_classes = {"hybrid": HYBRID, "blend": partial(_run_ours, "blend"), **others}
    for_numbers = {
        "hybrid": HYBRID,
        "IBLStreams": partial(_run_ours, "iblds"),
        "window": partial(_run_ours, "window"),
        **others,
    }
    for title, targets, peers in (("Log loss", LOG_LOSS, for_classes), ("RMSE", RMSE, for_numbers)):
        for late, (delay, when) in enumerate(DELAYS.items()):
            losses = {
                name: [
                    loss_of(rows_of(data_set), _result(peer, data_set, delay))
                    for data_set in targets
                ]
                for name, peer in peers.items()
            }
            pairs = zip(losses["hybrid"], targets.values(), strict=True)
            checks = [verdict(loss <= max_losses[late]) for loss, max_losses in pairs]
            cells = [[name, *map(format_loss, row)] for name, row in losses.items()]
            yield table(
                f"{title}, labels {when}", ["learner", *targets], [*cells, ["target", *checks]]
            )
    headings = ["set", "coverage", "width", "the better baseline's width", ""]
    yield table("Hybrid's 90% intervals", headings, _intervals())


@cache
def rows_of(name: str) -> Rows:
    if name in REAL_SETS:
        return Rows.of(real_set(name))
    path = DATA.parent / "tables" / f"{name}.csv.gz"
    with gzip.open(path, "rt") as file:
        fields = Fields(time="time" if "time" in file.readline().strip().split(",") else None)
    task: TaskKind = "regression" if name in RMSE else "classification"
    examples = [example for _, example in open_source(str(path), fields=fields, task=task).rows]
    return Rows.of(examples, are_numbers=name in RMSE)


@cache
def _result(peer: Peer, name: str, delay: int) -> Result:
    return peer(rows_of(name), delay)


def _run_ours(spec: str, rows: Rows, delay: int) -> Result:
    task: TaskKind = "classification" if rows.classes else "regression"
    warm_up(spec, task)
    scorer = Scorer(create_learner(spec, lag=delay, task=task), delay=delay)
    for position, example in enumerate(rows.examples):
        scorer.add(position, example)
    scores = scorer.flush(len(rows.examples))
    # The scorer orders classes by first appearance, which matches the class codes in `rows`.
    predictions = (
        scores.shares.copy() if rows.classes else np.array(scores.predicted, float)[:, None]
    )
    predictions[: delay + 1] = np.nan
    return Result(predictions, scorer.seconds)


HYBRID: Peer = partial(_run_ours, "hybrid")


def loss_of(rows: Rows, result: Result) -> float:
    """Returns the log loss, or the RMSE for regression.

    A missing prediction counts as a uniform guess for the log loss, and is skipped for the RMSE.
    """
    if not rows.classes:
        return float(np.sqrt(np.nanmean((result.predictions[:, 0] - rows.targets) ** 2)))
    shares = result.predictions[np.arange(len(rows.targets)), rows.targets.astype(int)]
    shares = np.nan_to_num(shares, nan=1 / rows.classes)
    return float(-np.log(np.maximum(shares, MIN_PROBABILITY)).mean())


def format_loss(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 100 else f"{loss:.3f}" if loss < 10 else f"{loss:.1f}"


def _intervals() -> Iterator[list[object]]:
    for name in RMSE:
        targets = rows_of(name).targets
        coverage, width = _coverage_and_width(targets, _with_spreads(rows_of(name)))
        means = np.cumsum(targets) / np.arange(1, len(targets) + 1)
        baseline_width = min(
            _coverage_and_width(targets, _one_step_behind(baseline))[1]
            for baseline in (targets, means)
        )
        yield [
            name,
            coverage,
            format_loss(width),
            format_loss(baseline_width),
            verdict(0.88 <= coverage <= 0.92 and width < baseline_width),
        ]


def _with_spreads(rows: Rows) -> Predictions:
    learner = create_learner("hybrid", task="regression")
    learner.learn_spreads(True)
    batch = learner.new_batch()
    for example in rows.examples:
        batch.add_example(example)
    return batch.run()


def _one_step_behind(values: Doubles) -> Predictions:
    return Predictions([None, *values[:-1].tolist()], [], [], None, 0, [-np.inf] * len(values))


def _coverage_and_width(targets: Doubles, predictions: Predictions) -> tuple[float, float]:
    """Returns the coverage of 90% intervals, and their mean width before any cut at the floor."""
    calibrator, outcomes = Calibrator(0.9, ()), []
    for row, target in enumerate(targets.tolist()):
        if estimate := calibrator.estimate(predictions, row):
            if (radius := estimate.radius) is not None:
                outcomes.append((abs(target - estimate.y) <= radius, 2 * radius))
            calibrator.observe(target, estimate, 0)
    coverage, width = np.mean(outcomes, axis=0)
    return float(coverage), float(width)
