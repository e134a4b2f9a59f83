"""Runs single trials. A run returns named measures, and its seed fixes all randomness."""

from collections import Counter
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from iblds.core.events import Example
from iblds.evaluation.progressive import RowRun, evaluate
from iblds.learners.preparation import warm_up
from iblds.learners.registry import create_learner
from iblds.papers.second_paper import error_curves
from iblds.sources.catalogue import open_source
from iblds.sources.datasets import MissingDataError, load_data_set
from iblds.sources.hidden_context import hide_context
from iblds.sources.source import Origin, Source
from iblds.sources.synthetic.generator import (
    INITIAL_EXAMPLES,
    PAPER_LENGTH,
    TRUTH_INTERVAL,
    synthetic_stream,
)

Measures = dict[str, Any]

TEST_POINTS = 10
CURVE_TEST_POINTS = 50
STOCKS = "cars-2016-2021"
# For each data set, the feature that becomes the hidden context.
_HIDDEN_FEATURES = {"balance": "right-distance", "car": "safety", "nursery": "health"}


class DataOptions(NamedTuple):
    """Says where data sets are looked for, and whether missing ones may be downloaded."""

    folder: Path | None = None
    offline: bool = False


class Trial(NamedTuple):
    """One configuration to run: the kind of experiment, its data source and its learner."""

    kind: str
    source: str
    spec: str = ""
    speed: int = 1
    strategy: str = ""


def run_trial(trial: Trial, seed: int, data: DataOptions) -> Measures:
    return _KINDS[trial.kind](trial, seed, data)


def check_available(trial: Trial, data: DataOptions) -> None:
    """Raises `MissingDataError` if the trial's data is unavailable."""
    if trial.kind in ("hidden context", "self-training"):
        _data_set(trial.source, data)
    elif trial.kind in ("stocks", "stock classes"):
        _stock_days(data)


def _rates(trial: Trial, seed: int, data: DataOptions) -> Measures:
    return _prequential_rates(_synthetic(trial.source, trial.speed, seed, TEST_POINTS), trial.spec)


def _curves(trial: Trial, seed: int, data: DataOptions) -> Measures:
    examples = _synthetic(trial.source, trial.speed, seed, CURVE_TEST_POINTS)
    learner = create_learner(trial.spec)
    learner.test_then_train(*_columns(examples[:INITIAL_EXAMPLES]))
    absolute, sizes = [], []
    for start in range(INITIAL_EXAMPLES, len(examples), TRUTH_INTERVAL):
        run = _run(examples[start : start + TRUTH_INTERVAL], learner)
        absolute.append(run.summary()["absolute_accuracy"])
        sizes.append(learner.size)
    return {"absolute": absolute, "size": sizes}


def _timing(trial: Trial, seed: int, data: DataOptions) -> Measures:
    """Measures CPU seconds per 1,000 updates and per 1,000 predictions, over the whole source."""
    warm_up(trial.spec)
    examples, learner = _synthetic(trial.source, 1, seed, TEST_POINTS), create_learner(trial.spec)
    seconds = {"update": 0.0, "classify": 0.0}
    for start in range(0, len(examples), 1_000):
        updates, queries = learner.new_batch(tests=False), learner.new_batch()
        for example in examples[start : start + 1_000]:
            updates.add_example(example)
        for example in examples[start - 1_000 : start or None]:
            queries.add_query(example.x)
        seconds["update"] += updates.run().seconds
        seconds["classify"] += queries.run().seconds
    return {name: total * 1_000 / len(examples) for name, total in seconds.items()}


def _hidden_context(trial: Trial, seed: int, data: DataOptions) -> Measures:
    _, examples = hide_context(_data_set(trial.source, data), _HIDDEN_FEATURES[trial.source], seed)
    return _prequential_rates(examples, trial.spec)


def _stocks(trial: Trial, seed: int, data: DataOptions) -> Measures:
    return _prequential_rates(_stock_days(data), trial.spec)


def _stock_classes(trial: Trial, seed: int, data: DataOptions) -> Measures:
    days = _stock_days(data)
    counts = Counter(day.y for day in days)
    return {move: counts[move] / len(days) for move in ("down", "unchanged", "up")}


def _self_training(trial: Trial, seed: int, data: DataOptions) -> Measures:
    return error_curves(_data_set(trial.source, data), trial.strategy, seed)


def _prequential_rates(examples: list[Example], spec: str) -> Measures:
    """Trains on the initial examples, and returns the accuracies over the remaining ones."""
    learner = create_learner(spec)
    learner.test_then_train(*_columns(examples[:INITIAL_EXAMPLES]))
    summary = _run(examples[INITIAL_EXAMPLES:], learner).summary()
    return {"streaming": summary["accuracy"], "absolute": summary.get("absolute_accuracy")}


def _run(examples: list[Example], learner: Any) -> RowRun:
    return evaluate(Source(Origin("trial"), enumerate(examples)), {"": learner})[0]


def _columns(examples: list[Example]) -> tuple[list[dict[str, Any]], list[Any]]:
    return [example.x for example in examples], [example.y for example in examples]


@lru_cache(maxsize=1)
def _synthetic(name: str, speed: int, seed: int, test_points: int) -> list[Example]:
    stream = synthetic_stream(
        name, seed=seed, speed=speed, test_points=test_points, reports_drift=False
    )
    return list(islice(stream, PAPER_LENGTH))


@lru_cache(maxsize=16)
def _data_set(name: str, data: DataOptions) -> list[Example]:
    return load_data_set(name, data.folder, offline=data.offline)


@lru_cache(maxsize=1)
def _stock_days(data: DataOptions) -> list[Example]:
    folders = sorted(data.folder.rglob(STOCKS)) if data.folder else []
    if not folders:
        raise MissingDataError(f"the prices are missing: put a folder {STOCKS} in --data-dir")
    return [example for _, example in open_source(str(folders[0])).rows]


_KINDS = {
    "rates": _rates,
    "curves": _curves,
    "timing": _timing,
    "hidden context": _hidden_context,
    "stocks": _stocks,
    "stock classes": _stock_classes,
    "self-training": _self_training,
}
