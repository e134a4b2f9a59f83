"""Runs what an engineer would build for a long event stream, from the labels known at each time.

Each rival returns its predictions for the scored events only.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from time import process_time
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import retraining
from benchmarks.entity_windows import EntityWindows
from benchmarks.event_streams import (
    DAY_MS,
    DELAY_ROWS,
    LEVELS,
    WAIT_DAYS,
    Events,
    EventStream,
    Integers,
)
from benchmarks.retraining import Result, Rows
from iblds.core.events import Example
from iblds.search.arrays import Doubles

_WINDOWS_MS = [days * DAY_MS for days in (1, 7, 30)]
_AVERAGED_NUMBERS_MAX, _CATEGORIES_MAX = 3, 1_000
_ROUNDS = 150
_UNSAMPLED_ROWS_MAX, _SAMPLED_NEGATIVES = 200_000, 150_000
_SETTINGS = {"learning_rate": 0.07, "lambda_l2": 10, "max_bin": 127, "num_threads": 1}


def windows_and_lightgbm(stream: EventStream, events: Events, refits: int = 12) -> Result:
    """Refits LightGBM at even steps of the scored part. For a number, it has a model per level."""
    import lightgbm

    started, is_number = process_time(), stream.kind == "number"
    quantiles = [{"objective": "quantile", "alpha": level} for level in LEVELS]
    objectives: list[dict[str, Any]] = quantiles if is_number else [{"objective": "binary"}]
    targets = np.log1p(events.targets) if is_number else events.targets
    matrix, categorical = _features(stream, events, targets)
    bounds = np.linspace(events.first_scored, len(targets), refits + 1).astype(int)
    parts = []
    for start, end in pairwise(bounds):
        rows, labels, weights = _training_set(stream, events, targets, events.times_ms[start])
        data = lightgbm.Dataset(
            matrix[rows],
            labels,
            weight=weights,
            categorical_feature=categorical,
            free_raw_data=False,
        )
        models = [
            lightgbm.train(_SETTINGS | {"verbose": -1} | objective, data, _ROUNDS)
            for objective in objectives
        ]
        parts.append(np.column_stack([m.predict(matrix[start:end], num_threads=1) for m in models]))
    predicted = np.concatenate(parts)
    predictions = np.expm1(predicted) if is_number else np.c_[1 - predicted, predicted]
    return Result(predictions, process_time() - started)


def vowpal_wabbit(events: Events) -> Result:
    """Runs Vowpal Wabbit on the domain and on the title's lower-case words."""
    domains, titles = (events.texts[name].to_pylist() for name in ("domain", "title"))
    examples = [
        Example({"domain": domain} | dict.fromkeys(re.findall(r"\w+", title.lower()), ""), None)
        for domain, title in zip(domains, titles, strict=True)
    ]
    rows = Rows(examples, events.targets, len(events.topics))
    predictions, seconds = retraining.vowpal_wabbit(rows, DELAY_ROWS)
    return Result(predictions[events.first_scored :], seconds)


def _training_set(
    stream: EventStream, events: Events, targets: Doubles, now_ms: int
) -> tuple[Integers, Doubles, Doubles]:
    """Returns the rows whose labels are mature at `now_ms`, with those labels and their weights."""
    has_arrived = events.label_times_ms < now_ms
    if stream.kind != "positives only":
        rows = np.flatnonzero(has_arrived & (events.times_ms < now_ms))
        return rows, targets[rows], np.ones(len(rows))
    # A positive also waits, as recent events would otherwise all be positives.
    rows = np.flatnonzero(events.times_ms + WAIT_DAYS * DAY_MS < now_ms)
    labels, weights = np.where(has_arrived, targets, 0), np.ones(len(targets))
    if len(rows) > _UNSAMPLED_ROWS_MAX:
        positives, negatives = rows[labels[rows] == 1], rows[labels[rows] == 0]
        sample = np.random.default_rng(0).choice(negatives, _SAMPLED_NEGATIVES, replace=False)
        weights[sample] = len(negatives) / len(sample)
        rows = np.union1d(positives, sample)
    return rows, labels[rows], weights[rows]


def _features(stream: EventStream, events: Events, targets: Doubles) -> tuple[Any, list[int]]:
    """Returns the feature matrix, and the indices of its categorical columns."""
    codes = {name: _codes(column) for name, column in events.texts.items()}
    categories = [
        column for column in codes.values() if column[: events.first_scored].max() < _CATEGORIES_MAX
    ]
    hours, weekdays = events.times_ms % DAY_MS / 3_600_000, events.times_ms // DAY_MS % 7
    columns = [*categories, hours, weekdays, *events.numbers.values()]
    for entity in stream.entities:
        columns += _history(stream, events, targets, EntityWindows(codes[entity], events.times_ms))
    return np.stack(columns, axis=1, dtype=np.float32), list(range(len(categories)))


def _history(
    stream: EventStream, events: Events, targets: Doubles, windows: EntityWindows
) -> Iterator[Doubles]:
    """Yields an entity's count of events, mean numbers and mean label, for each window."""
    ones, numbers = np.ones(len(targets)), list(events.numbers.values())[:_AVERAGED_NUMBERS_MAX]
    pairs = [part for number in numbers for part in (np.nan_to_num(number), ~np.isnan(number))]
    event_sums = windows.sums(np.column_stack([ones, *pairs]), events.times_ms, _WINDOWS_MS)
    label_sums = windows.sums(np.c_[targets, ones], events.label_times_ms, _WINDOWS_MS)
    for of_events, of_labels in zip(event_sums, label_sums, strict=True):
        count, (label_sum, label_count) = of_events[:, 0], of_labels.T
        yield count
        yield from map(_mean, of_events.T[1::2], of_events.T[2::2])
        # Where only positives are reported, their rate is relative to the window's events.
        yield _mean(label_sum, count if stream.kind == "positives only" else label_count)


def _mean(sums: Doubles, counts: Doubles) -> Doubles:
    return sums / np.where(counts > 0, counts, np.nan)


def _codes(column: pa.Array) -> Integers:
    """Numbers the values by first appearance, so that no code depends on a later event."""
    return np.array(column.fill_null("").dictionary_encode().indices, np.int64)
