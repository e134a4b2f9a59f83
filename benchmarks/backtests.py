"""Compares `iblds evaluate` with a rival on long event streams, over the same scored events."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, mean_pinball_loss

from benchmarks import backtest_rivals
from benchmarks.backtest_command import run_backtest
from benchmarks.common import table, verdict
from benchmarks.event_streams import LEVELS, Events, EventStream, chosen_streams, load
from benchmarks.retraining import Result
from iblds.search.arrays import Doubles

_PROBABILITY_MIN = 1e-6
_TARGET_MAX = 86_400  # a day's ride; a few bikes are returned after weeks

Figures = dict[str, str]


def run() -> Iterator[str]:
    tables: dict[tuple[str, ...], list[list[object]]] = defaultdict(list)
    seconds: dict[str, list[float]] = defaultdict(list)
    for stream in chosen_streams():
        if not stream.path.exists():
            yield f"Skipped {stream.name}: there is no {stream.path}.\n"
            continue
        events = load(stream)
        title, score = _SCORING[stream.kind]
        for learner, result in _results(stream, events):
            figures = score(events.targets[events.first_scored :], result.predictions)
            row: list[object] = [stream.name, learner, *figures.values(), f"{result.seconds:.1f}"]
            tables[title, *figures].append(row)
            if score is score_two_classes:
                seconds[stream.name].append(result.seconds)
    for (title, *headings), rows in tables.items():
        yield table(title, ["stream", "learner", *headings, "CPU seconds"], rows)
    if seconds:
        yield table("Our CPU time over the rival's", ["stream", "ratio", ""], _ratios(seconds))


def _ratios(seconds: dict[str, list[float]]) -> Iterator[list[object]]:
    for name, (ours, rival) in seconds.items():
        yield [name, f"{ours / rival:.2f}", verdict(ours <= 2 * rival)]
    ours, rival = np.sum(list(seconds.values()), axis=0)
    yield ["together", f"{ours / rival:.2f}", verdict(ours < rival)]


def _results(stream: EventStream, events: Events) -> Iterator[tuple[str, Result]]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "predictions.jsonl"
        cost = run_backtest(stream, stream.path, file)
        yield "hybrid", Result(_read_predictions(file, stream, events), cost.cpu_seconds)
    if stream.kind == "topic":
        yield "Vowpal Wabbit", backtest_rivals.vowpal_wabbit(events)
    else:
        yield "windows and LightGBM", backtest_rivals.windows_and_lightgbm(stream, events)


def _read_predictions(file: Path, stream: EventStream, events: Events) -> Doubles:
    """Returns the answers to the scored events, in the order of the stream's file."""
    classes, is_number = events.topics or ["0", "1"], stream.kind == "number"
    predictions = np.full((len(events.targets), len(LEVELS if is_number else classes)), np.nan)
    with file.open() as lines:
        for answer in map(json.loads, lines):
            if "quantiles" in answer:
                predictions[answer["row"]] = list(answer["quantiles"].values())
            elif answer["y"] is not None and not is_number:
                predictions[answer["row"]] = [answer["proba"].get(name, 0) for name in classes]
    if np.isnan(predictions[events.first_scored :]).any():
        raise RuntimeError(f"the backtest of {stream.name} left scored events unanswered")
    return predictions[events.first_scored :]


def score_two_classes(targets: Doubles, predictions: Doubles) -> Figures:
    positive = _clipped(predictions[:, 1])
    return {
        "log loss": f"{_log_loss(targets, predictions):.4f}",
        "AP": f"{average_precision_score(targets, positive):.3f}",
        "rate": f"{positive.mean() / targets.mean():.2f}",
    }


def _score_topics(targets: Doubles, predictions: Doubles) -> Figures:
    return {
        "log loss": f"{_log_loss(targets, predictions):.3f}",
        "accuracy": f"{np.mean(predictions.argmax(axis=1) == targets):.3f}",
    }


def _score_numbers(targets: Doubles, predictions: Doubles) -> Figures:
    targets, figures = np.minimum(targets, _TARGET_MAX), {}
    for level, quantiles in zip(LEVELS, predictions.T, strict=True):
        loss = mean_pinball_loss(targets, quantiles, alpha=level)
        figures[f"pinball loss at {level}"] = f"{loss:.1f}"
        figures[f"coverage at {level}"] = f"{np.mean(targets <= quantiles):.3f}"
    return figures


def _log_loss(targets: Doubles, predictions: Doubles) -> float:
    of_true_class = predictions[np.arange(len(targets)), targets.astype(int)]
    return float(-np.log(_clipped(of_true_class)).mean())


def _clipped(probabilities: Doubles) -> Doubles:
    return np.clip(probabilities, _PROBABILITY_MIN, 1 - _PROBABILITY_MIN)


_SCORING = {
    "positives only": ("Two classes", score_two_classes),
    "two classes": ("Two classes", score_two_classes),
    "number": ("A skewed number", _score_numbers),
    "topic": ("Ten topics", _score_topics),
}
