"""Keeps a bounded sample of the rows by priority sampling (Duffield, Lund and Thorup 2007).

A row's priority grows with its error, its class's rarity, its weight and its position in the
stream. A row stays while its priority, divided by its random draw, is above a rising threshold.
Training weighs each row by the inverse of that chance, so the sample has no bias.
"""

from typing import Any

import numpy as np

from iblds.learners.hybrid.mapping import grown_lazily
from iblds.learners.hybrid.memory.arrays import ROW, VOTERS, Sample, awaits_final_label
from iblds.learners.rows.model import NO_TIME
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Ints, Mask, Records, grown
from iblds.search.compiling import compiled, inlined, kernel

_ROWS_PER_WINDOW_ROW, _MAX_SCORES = 6, 300_000
_MIN_BYTES, _MAX_BYTES, _MODEL_BYTES = 4_000_000, 24_000_000, 40_000_000
_KEPT_SHARE = 0.9


def max_rows(window: int, width: int, outputs: int) -> int:
    """A wide model's short-term layers take much room themselves, and leave the sample less."""
    room = min(max(_MODEL_BYTES - 8 * window * width, _MIN_BYTES), _MAX_BYTES)
    row_bytes = ROW.itemsize + 4 * (width + (VOTERS + 2) * outputs)
    return min(_ROWS_PER_WINDOW_ROW * window, _MAX_SCORES // outputs, room // row_bytes)


def empty_sample() -> Sample:
    return Sample(
        np.zeros(0, ROW),
        np.zeros((0, 0), np.float32),
        np.zeros((VOTERS, 1, 0), np.float32),
        np.zeros((2, 1, 0), np.float32),
        np.zeros((0, 0), np.uint32),
        np.full(1, -1, np.int32),
    )


def resized(sample: Sample, count: int, capacity: int, width: int, outputs: int) -> Sample:
    """Returns a sample with room for `capacity` rows, which holds the first `count` of this one."""
    if capacity != len(sample.rows):
        sample = Sample._make([*(array[..., :count] for array in sample[:-1]), sample.by_key])
    rows, values, votes, scores, fingerprints, by_key = sample
    wider = grown_lazily(values, width, capacity)
    wider[len(values) :, :count] = np.nan
    return Sample(
        grown(rows, capacity),
        wider,
        grown(votes, VOTERS, outputs, capacity),
        grown(scores, 2, outputs, capacity),
        grown(fingerprints, len(fingerprints), capacity),
        by_key,
    )


def with_index(sample: Sample, count: int) -> Sample:
    indexed = sample._replace(by_key=np.empty(2 * len(sample.rows) + 1, np.int32))
    build_index(indexed, count)
    return indexed


def thin(sample: Sample, tally: Records, limit: int) -> None:
    """Raises the threshold until there is room for more rows."""
    rows = sample.rows[: tally["count"]]
    is_needless = awaits_final_label(rows["status"]) & _is_left_out(rows, tally)
    ranks = np.where(is_needless, 0, rows["priority"].astype(float) / rows["draw"])
    if (surplus := len(rows) - int(_KEPT_SHARE * limit)) > 0:
        tally["threshold"] = max(tally["threshold"], np.partition(ranks, surplus - 1)[surplus - 1])
    keep(sample, tally, ranks > tally["threshold"])


def keep(sample: Sample, tally: Records, is_kept: Mask) -> None:
    """Removes the other rows, and leaves these in their order."""
    kept = np.flatnonzero(is_kept)
    _move_forward(sample, kept)
    for array in sample[:-1]:
        array[..., len(kept) : len(is_kept)] = 0
    tally["count"], tally["first_recent"] = len(kept), kept.searchsorted(tally["first_recent"])
    build_index(sample, len(kept))


@inlined
def chance_of(row: Records, tally: Records) -> float:
    priority, threshold = row["priority"], tally["threshold"]
    return float(priority / threshold) if priority < threshold else 1.0


@inlined
def learns_early(tally: Records) -> bool:
    """Provisional rows count once a whole wait has been seen, since only then are delays known."""
    return bool(NO_TIME < tally["first_provisional_ms"] <= tally["final_ms"])


@inlined
def is_usable(row: Records, tally: Records) -> bool:
    return learns_early(tally) and not _is_left_out(row, tally)


@inlined
def _is_left_out(rows: Records, tally: Records) -> Any:
    """Tells whether a provisional row's label may be lost, or its example has not come in turn."""
    return (rows["time_ms"] <= tally["incomplete_until_ms"]) | (rows["time_ms"] < tally["final_ms"])


@compiled
def index_slot(sample: Sample, key: int) -> int:
    """Returns the slot of the index that has the provisional row with this key, or a free one."""
    index = sample.by_key
    slot = int(uniform(key) * len(index))
    while index[slot] >= 0 and (
        sample.rows[index[slot]].key != key
        or not awaits_final_label(sample.rows[index[slot]].status)
    ):
        slot = (slot + 1) % len(index)
    return slot


@kernel
def build_index(sample: Sample, count: int) -> None:
    for slot in range(len(sample.by_key)):
        sample.by_key[slot] = -1
    for number in range(count):
        if awaits_final_label(sample.rows[number].status):
            sample.by_key[index_slot(sample, sample.rows[number].key)] = number


@kernel
def _move_forward(sample: Sample, kept: Ints) -> None:
    for i in range(len(kept)):
        sample.rows[i] = sample.rows[kept[i]]
    for output in range(sample.scores.shape[1]):
        _move_columns(sample.votes[:, output], kept)
        _move_columns(sample.scores[:, output], kept)
    _move_columns(sample.values, kept)
    _move_columns(sample.fingerprints, kept)


@compiled
def _move_columns(columns: Records, kept: Ints) -> None:
    for column in range(len(columns)):
        values = columns[column]
        for i in range(len(kept)):
            values[i] = values[np.uint64(kept[i])]
