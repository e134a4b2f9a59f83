"""Names the memory's arrays in a saved model, and validates them when they are loaded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid.memory import calibration
from iblds.learners.hybrid.memory.arrays import (
    FINAL,
    IMPUTED,
    MAX_CLASSES,
    NEVER,
    REPORTED,
    ROW,
    TALLY,
    VOTERS,
    WAITING,
    Forest,
    Memory,
    Sample,
    awaits_final_label,
    count_outputs,
)
from iblds.learners.hybrid.memory.delays import AGE_BINS
from iblds.learners.hybrid.memory.forest import new_forest
from iblds.learners.hybrid.memory.training import LONG_TERM_SHAPE, RECENT_SHAPE
from iblds.learners.hybrid.validation import are_bounded
from iblds.learners.rows.model import NO_TIME, have_same_layout
from iblds.search.arrays import Arrays, Doubles, Floats

PREFIX = "memory."
_SHAPES = {"long_term": LONG_TERM_SHAPE, "recent": RECENT_SHAPE}
_PLAIN_FIELDS = ("tally", "class_counts", "coefficients")
_SAMPLE_FIELDS = [field for field in Sample._fields if field != "by_key"]
_MAY_BE_NON_FINITE = ("values", "low", "high")


def arrays_of(memory: Memory, gains: Doubles, by_age: Floats, limit: int) -> Arrays:
    """A sample that has once been full is saved with its free rows, which spares a copy."""
    count = limit if memory.tally["threshold"][0] else memory.tally["count"][0]
    arrays = {name: getattr(memory, name) for name in _PLAIN_FIELDS}
    arrays |= {"gains": gains, "by_age": by_age}
    arrays |= {
        f"sample.{name}": getattr(memory.sample, name)[..., :count] for name in _SAMPLE_FIELDS
    }
    for group in _SHAPES:
        arrays |= {f"{group}.{k}": v for k, v in getattr(memory, group)._asdict().items()}
    return {PREFIX + name: array for name, array in arrays.items()}


def without_sample(arrays: Arrays) -> Arrays:
    """Empties the sample in a model's arrays. It is most of their size, and no answer needs it."""
    tally = arrays[PREFIX + "tally"].copy()
    tally["count"] = tally["first_recent"] = 0
    names = (f"{PREFIX}sample.{field}" for field in _SAMPLE_FIELDS)
    return arrays | {name: arrays[name][..., :0] for name in names} | {PREFIX + "tally": tally}


def restored(arrays: Arrays, blank: Memory) -> tuple[Memory, Doubles, Floats]:
    """Undoes `arrays_of`. The index and the scratch space remain those of `blank`."""
    sample = blank.sample._replace(**{k: arrays[f"{PREFIX}sample.{k}"] for k in _SAMPLE_FIELDS})
    long_term, recent = (
        Forest(*(arrays[f"{PREFIX}{group}.{field}"] for field in Forest._fields))
        for group in _SHAPES
    )
    tally, counts, coefficients = (arrays[PREFIX + name] for name in _PLAIN_FIELDS)
    memory = Memory(tally, counts, coefficients, sample, long_term, recent, blank.scratch)
    return memory, arrays[PREFIX + "gains"], arrays[PREFIX + "by_age"]


def is_valid(arrays: Arrays, schema: Schema) -> bool:
    """Compiled code has no bounds checks, so the shapes and indexes are checked here."""
    tally = arrays.get(PREFIX + "tally", np.zeros(0))
    if (tally.dtype, tally.shape) != (TALLY, (1,)):
        return False
    tally = tally[0]
    if not (
        tally["is_regression"] == schema.is_regression
        and 2 <= tally["classes"] <= max(len(schema.classes), 2)
        and 0 <= tally["width"] <= len(schema.names)
        and 0 <= tally["first_recent"] <= tally["count"]
        and tally["count"] / (1 + tally["classes"]) <= tally["offered"]  # rows may be imputed
        and not tally["is_due"]
        and min(tally["threshold"], tally["variance"]) >= 0
        and have_same_layout(arrays, _blank_arrays(arrays))
    ):
        return False
    rows = arrays[PREFIX + "sample.rows"][: tally["count"]]
    for group in _SHAPES:
        columns, grown = arrays[f"{PREFIX}{group}.columns"], arrays[f"{PREFIX}{group}.grown"][0]
        if grown < 0 or (grown and not columns.size) or (columns >= max(tally["width"], 1)).any():
            return False
    return bool(
        are_bounded(arrays, _MAY_BE_NON_FINITE)
        and not np.isinf(arrays[PREFIX + "sample.values"]).any()
        and np.isin(rows["status"], (FINAL, WAITING, REPORTED, IMPUTED)).all()
        and len(rows) == tally["count"]
        and (rows["priority"] > 0).all()
        and (schema.is_regression or np.isin(rows["target"], range(tally["classes"])).all())
        and (
            tally["first_provisional_ms"] != NO_TIME or not awaits_final_label(rows["status"]).any()
        )
        and (len(arrays[PREFIX + "by_age"]) > 0 or tally["next_recent_tree"] == NEVER)
    )


def _blank_arrays(arrays: Arrays) -> Arrays:
    """Returns arrays of the shapes that the saved tally calls for."""

    def length(name: str) -> int:
        return (*np.shape(arrays.get(PREFIX + name, ())), 0)[0]

    def blank(dtype: Any, *shape: int) -> NDArray[Any]:
        return np.broadcast_to(np.zeros(1, dtype), shape)

    tally = arrays[PREFIX + "tally"]
    count, width, classes = length("sample.rows"), int(tally["width"][0]), int(tally["classes"][0])
    outputs = count_outputs(classes) if classes <= MAX_CLASSES else 1
    sample = Sample(
        blank(ROW, count),
        blank("<f4", width, count),
        blank("<f4", VOTERS, outputs, count),
        blank("<f4", 2, outputs, count),
        blank("<u4", length("sample.fingerprints"), count),
        blank("<i4", 0),
    )
    long_term, recent = (
        new_forest(shape, outputs, shape.trees * bool(length(f"{group}.weights")))
        for group, shape in _SHAPES.items()
    )
    counts, coefficients = np.zeros(MAX_CLASSES), np.zeros(calibration.COEFFICIENTS)
    memory = Memory(tally, counts, coefficients, sample, long_term, recent, None)  # type: ignore[arg-type]
    return arrays_of(memory, np.zeros((2, width)), blank("<f4", length("by_age"), AGE_BINS), count)
