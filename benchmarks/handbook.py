"""Two more comparisons on the stream handbook: a daily refit, and the handbook's own protocol."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import backtest_rivals
from benchmarks.backtest_command import run_backtest
from benchmarks.backtests import score_two_classes
from benchmarks.common import table
from benchmarks.event_streams import DAY_MS, HANDBOOK, Events, Integers, load
from iblds.search.arrays import Doubles

# Each fold has a week of training, a week in which labels are awaited, and a week of testing.
_WEEK, _FOLDS = 7, 4


def run() -> Iterator[str]:
    events = load(HANDBOOK)
    scored_ms = events.times_ms[-1] - events.times_ms[events.first_scored]
    daily = backtest_rivals.windows_and_lightgbm(HANDBOOK, events, refits=round(scored_ms / DAY_MS))
    figures = score_two_classes(events.targets[events.first_scored :], daily.predictions)
    row = ["handbook", "windows and LightGBM", *figures.values(), f"{daily.seconds:.1f}"]
    yield table("Refitted daily", ["stream", "learner", *figures, "CPU seconds"], [row])

    folds = list(_folds(events, _predict_with_labels_a_week_late(events)))
    rows = [[number + 1, *fold] for number, fold in enumerate(folds)]
    mean = ["mean", *np.mean(folds, axis=0).tolist()]
    yield table("The handbook's protocol", ["test week", "AP", "ROC AUC"], [*rows, mean])


def _predict_with_labels_a_week_late(events: Events) -> Doubles:
    """Returns each event's probability of fraud."""
    stream = replace(HANDBOOK, kind="two classes")
    with tempfile.TemporaryDirectory() as folder:
        source, answers = Path(folder) / "events.parquet", Path(folder) / "predictions.jsonl"
        columns = pq.read_table(HANDBOOK.path).drop_columns("label_time")
        known = (events.times_ms + _WEEK * DAY_MS).astype("datetime64[ms]")
        pq.write_table(columns.append_column("label_time", [known]), source)
        run_backtest(stream, source, answers)
        with answers.open() as lines:
            return np.array([json.loads(line)["proba"].get("1", 0) for line in lines])


def _folds(events: Events, predictions: Doubles) -> Iterator[tuple[float, float]]:
    """Yields the scores of each of the last test weeks."""
    days = (events.times_ms - events.times_ms[0] // DAY_MS * DAY_MS) // DAY_MS
    cards: Integers = np.array(events.texts["customer"].dictionary_encode().indices)
    for fold in range(_FOLDS, 0, -1):
        first_day, is_tested = days[-1] + 1 - fold * _WEEK, np.zeros(len(days), bool)
        is_fraud = (events.targets == 1) & (days >= first_day - 2 * _WEEK)
        for day in range(first_day, first_day + _WEEK):
            # A card is left out once a fraud on it is known, counted from the training week on.
            compromised = cards[is_fraud & (days < day - _WEEK)]
            is_tested |= (days == day) & ~np.isin(cards, compromised)
        truth, predicted = events.targets[is_tested], predictions[is_tested]
        yield average_precision_score(truth, predicted), roc_auc_score(truth, predicted)
