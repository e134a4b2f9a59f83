"""The long-term memory's state, as the named tuples of arrays that compiled code receives.

An output is one score of the trees: the predicted number, the log odds of the second of two
classes, or with more classes the log odds of one against the rest.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.search.arrays import Doubles, Floats, Records, record_type
from iblds.search.compiling import inlined

# With more classes, the sample holds too few rows of each, and the memory is dropped.
MAX_CLASSES = 16
NEVER = 2**62

TALLY = record_type(
    ints="is_regression classes width offered count next_tree reports next_recent_tree "
    "is_due interval first_recent clock_ms first_provisional_ms final_ms incomplete_until_ms",
    doubles="threshold origin variance log_odds",
)
"""The memory's counters and running statistics. Saved models contain these field names.

- `offered` counts the rows that were offered to the sample, and `count` those that it holds.
- `reports` counts the labels that arrived before their event's wait had ended.
- `next_tree` is a value of `offered`, and `next_recent_tree` one of `reports`. Upkeep `is_due`
  at the first label after either has been reached. `interval` is that between long-term trees.
- `first_recent` is the first row on which the recent trees are trained.
- `clock_ms` is the latest label's time. It stands still in an outage of the labels.
- `first_provisional_ms` and `final_ms` are the event times of the first provisional example, and
  of the latest example. The labels of events up to `incomplete_until_ms` may have been lost.
- A row stays in the sample with the chance `priority / threshold`.
- `origin` is subtracted from a regression's targets, and `variance` is that of its errors.
- `log_odds` weighs the memory's prediction against the short-term one.
"""

FINAL, WAITING, REPORTED, IMPUTED = range(4)
"""The status of a row's label.

- `FINAL`: it will not change.
- `WAITING`: it is the default label so far.
- `REPORTED`: it was reported, and may yet be changed.
- `IMPUTED`: nobody gave it. The row is a copy of an explored event, which `imputation` made.
"""

ROW = np.dtype(
    [(name, "<i8") for name in ("key", "time_ms")]
    + [(name, "<f4") for name in ("target", "weight", "priority", "draw", "vote_chance")]
    + [("delay_ms", "<f4"), ("position", "<f4"), ("status", "<i4")],
    align=True,
)
"""A sampled row, without its features.

- `key` is the hash of its id, and `draw` its fixed random number in [0, 1).
- `vote_chance` is 0 unless its `votes` are those of its query. If its label came after the row was
  sampled, this is the chance with which the row had stayed until then. Otherwise it is 1. For an
  explored event, `imputation` lowers it further.
- `delay_ms` is how long its label took, or -1 if that is unknown.
- `position` is the value of `offered` when it was sampled.
"""

SHORT_TERM, LONG_TERM, RECENT, VOTERS = range(4)
"""The rows of `votes`. The recent trees correct the long-term trees, in a job that learns early."""


class Sample(NamedTuple):
    """The sampled rows, in the order in which they were added."""

    rows: Records
    values: Floats
    """The features, by column and row. A category is its code."""
    votes: Floats
    """What the voters said before the row's label was known, by voter, output and row."""
    scores: Floats
    """What the present long-term and recent trees say, by forest, output and row."""
    fingerprints: NDArray[np.uint32]
    """By field and row, the fingerprints of the texts and masked ids, for an erasure."""
    by_key: NDArray[np.int32]
    """A hash table from the key of a provisional row to its number, or -1. It is not saved."""


class Forest(NamedTuple):
    """A ring buffer of oblivious trees, in which all nodes of one level make the same test.

    A test holds if `low < value <= high`, and so fails for a missing value.
    """

    columns: NDArray[np.uint32]
    low: Floats
    high: Floats
    """These three are by level and tree."""
    leaves: Floats
    """By output, tree and leaf."""
    weights: Floats
    """The trees' weights, which decay as newer trees are grown."""
    intercepts: Doubles
    grown: NDArray[np.int64]
    """Its one element counts the trees grown so far."""


class Scratch(NamedTuple):
    """Scratch space for processing one row."""

    values: Floats
    tested: Floats
    leaves: NDArray[np.uint32]
    scores: Doubles
    """What the present long-term trees say, by output."""
    votes: Doubles
    prediction: Doubles


class Memory(NamedTuple):
    """Everything that the memory's kernels work on."""

    tally: Records
    class_counts: Doubles
    coefficients: Doubles
    """The weights of the votes, which `calibration` fits."""
    sample: Sample
    long_term: Forest
    recent: Forest
    scratch: Scratch


@inlined
def awaits_final_label(status: Any) -> Any:
    return (status == WAITING) | (status == REPORTED)


@inlined
def count_outputs(classes: int) -> int:
    return classes if classes > 2 else 1


@inlined
def class_of(output: int, outputs: int) -> int:
    return output if outputs > 1 else 1


@inlined
def logistic(score: float) -> float:
    return float(1 / (1 + np.exp(-score)))
