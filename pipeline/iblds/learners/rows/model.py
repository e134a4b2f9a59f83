"""Defines the interface of the built-in models, whose input is already validated and encoded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iblds.core.text_fields import Texts, field_of, fingerprint
from iblds.core.values import as_text
from iblds.features.encoding.schema import QUERY, Schema
from iblds.search.arrays import Arrays, Doubles, Floats, Ints, Mask, Records, record_type

S = TypeVar("S")
UNLIMITED = 2**62
SKIPPED = -3
"""A model writes this over the class code of an example that it does not store as a case."""
NO_KEY, NO_TIME = 0, -(2**61)

EVENT = record_type(ints="key time_ms labelled_ms incomplete_until_ms provisional_label")
"""The hash of a row's id and its times, and the class code of a `ProvisionalExample` or else -1."""
_BLANK_EVENT = np.array([(NO_KEY, NO_TIME, NO_TIME, NO_TIME, -1)], EVENT)


class RowPredictions(NamedTuple):
    """The model's prediction for each row, made before that row was learned."""

    predicted: Ints
    """The predicted class codes, or -1 while the model is empty."""
    shares: Doubles
    """The probabilities by row and class code. In regression, the one column is the prediction."""

    def part(self, rows: slice) -> "RowPredictions":
        return RowPredictions(self.predicted[rows], self.shares[rows])


class RowTargets(NamedTuple):
    """The target of each row, and what else is known about its label."""

    labels: Ints
    """The class codes, or 0 in regression. `QUERY` marks a row that is not to be learned."""
    numbers: Doubles
    """The numeric targets, in regression."""
    lags: Ints
    """How many examples were learned between the row's query and its label."""
    weights: Doubles
    """The weights of the examples, which are positive."""
    propensities: Doubles
    """They are 1, except for explored events, whose weights have been divided by them."""
    events: Records
    """Records of the type `EVENT`."""

    def part(self, rows: slice) -> "RowTargets":
        return RowTargets._make(column[rows] for column in self)


class EncodedBatch(NamedTuple):
    """The arguments of `RowModel.run`, and by row what the encoding has left out."""

    rows: Doubles
    targets: RowTargets
    predictions: RowPredictions
    tests: bool
    texts: Mapping[int, Texts] = {}
    masked_values: Mapping[int, tuple[Any, ...]] = {}
    spreads: Doubles | None = None
    """A model that `gives_spreads` writes each answer's `Spread` into these rows."""

    def part(self, start: int, stop: int) -> "EncodedBatch":
        rows = slice(start, stop)
        return EncodedBatch(
            self.rows[rows],
            self.targets.part(rows),
            self.predictions.part(rows),
            self.tests,
            _shifted(self.texts, start, stop),
            _shifted(self.masked_values, start, stop),
            None if self.spreads is None else self.spreads[rows],
        )

    def fingerprints_of(self, row: int, schema: Schema) -> tuple[int, ...]:
        names, values, found = schema.id_mask.placeholders, self.masked_values.get(row, ()), []
        for name, value in zip(names, values, strict=False):
            if value is not None:
                found.append(fingerprint(name, as_text(value)))
        if row in self.texts:
            found += [fingerprint(field_of(name), text) for name, text in self.texts[row].items()]
        found.sort()
        return tuple(found)


def _shifted(by_row: Mapping[int, S], start: int, stop: int) -> dict[int, S]:
    return (
        {row - start: by_row[row] for row in range(start, stop) if row in by_row} if by_row else {}
    )


class SampledRows(NamedTuple):
    """Rows that a model keeps beside its `stored_rows`, with their numbers in single precision."""

    values: Floats
    keys: Ints
    """The hash of each row's id, or `NO_KEY`."""
    fingerprints: NDArray[np.uint32]
    """The fingerprints of each row's texts and masked ids."""


def new_predictions(rows: int, classes: int) -> RowPredictions:
    """Allocates the arrays that `RowModel.run` writes its predictions into."""
    return RowPredictions(np.full(rows, -1, np.int64), np.zeros((rows, classes)))


def query_targets(rows: int) -> RowTargets:
    """Returns targets that mark every row as a query."""
    labels, lags = np.full(rows, QUERY, np.int64), np.zeros(rows, np.int64)
    weights, propensities = np.ones((2, rows))
    events = _BLANK_EVENT.repeat(rows)
    return RowTargets(labels, np.zeros(rows), lags, weights, propensities, events)


class Case(NamedTuple):
    """A stored case that a neighbour search found, still in encoded form."""

    values: list[float]
    target: float
    """The class code, or the numeric target."""
    arrival: int
    """The arrival number: how many examples had been learned before this case."""
    distance: float


class WordVariant(NamedTuple):
    """A word of a text feature, and the row's texts without that word."""

    feature: str
    word: str
    texts: Texts


class RowModel(ABC, Generic[S]):
    """The base class of the built-in models, which predict and learn encoded rows."""

    takes_unlabelled: ClassVar[bool] = False
    takes_lags: ClassVar[bool] = False
    takes_text: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    learns_early: ClassVar[bool] = False
    default_max_categories: ClassVar[int] = 1_000
    gives_spreads = False

    def __init__(self, schema: Schema, settings: S) -> None:
        """Keeps a reference to the schema, which can grow between calls to `run`."""
        self.schema, self.settings = schema, settings

    @property
    @abstractmethod
    def examples(self) -> int: ...

    @abstractmethod
    def run(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        """Writes each row's prediction, and then learns the row unless its label is `QUERY`.

        If `tests` is False, the model may skip the predictions of the rows that it learns.
        """

    @abstractmethod
    def arrays(self) -> Arrays:
        """Returns the model's whole state as named arrays."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> bool:
        """Loads saved arrays, and returns whether they were valid."""

    @abstractmethod
    def stored_rows(self) -> tuple[Ints, Doubles]:
        """Returns the arrival numbers and a copy of the values of all stored rows."""

    @abstractmethod
    def erase_rows(self, erased: Mask, *, with_unsearchable: bool) -> dict[int, int]:
        """Removes the masked `stored_rows`, and each sampled number that no remaining row holds.

        A row whose slot cannot be freed is overwritten with a copy of another row. The result maps
        the arrival number of each overwritten row to that of the copied row. `with_unsearchable`
        also erases the rows that are stored without their exact values.
        """

    def predict_rows(self, rows: Doubles, texts: Mapping[int, Texts] | None = None) -> Doubles:
        """Returns the class probabilities or predicted number for each row, without learning."""
        predictions = new_predictions(len(rows), self.schema.outputs)
        self.run_batch(EncodedBatch(rows, query_targets(len(rows)), predictions, True, texts or {}))
        return predictions.shares

    def revise_schema(self) -> None:
        """Carries out the schema's due changes, and forgets what they have freed."""
        codes, columns = self.schema.revise()
        self._grow_to_schema()
        self.forget_categories(np.array(codes, np.int64))
        if columns:
            self.forget_columns(columns)

    def _grow_to_schema(self) -> None:
        """Runs an empty batch, which makes the model grow its arrays to the present schema."""
        self.predict_rows(np.empty((0, len(self.schema.names))))

    # Optional methods

    def arrays_for_answers(self) -> Arrays:
        """Like `arrays`, but may leave out what only further learning needs."""
        return self.arrays()

    def run_batch(self, batch: EncodedBatch) -> None:
        """Like `run`, for a model that also takes texts or keeps masked ids for an erasure."""
        self.run(batch.rows, batch.targets, batch.predictions, batch.tests)

    @property
    def has_provisional_rows(self) -> bool:
        return False

    def learn_spreads(self, is_on: bool) -> None:
        """See `Learner.learn_spreads`."""
        return

    def sampled_rows(self) -> SampledRows | None:
        return None

    def erase_sampled_rows(self, erased: Mask) -> None:
        return

    def words_that_count(self, texts: Texts, by_class: Doubles) -> list[WordVariant]:
        """Returns the words with most influence on the sum of the scores, weighted `by_class`."""
        return []

    def least_answers(self, floors: ArrayLike) -> ArrayLike:
        """Returns the least number that the model may answer at each value of the `TargetFloor`."""
        return floors

    def forget_categories(self, codes: Ints) -> None:
        """Clears all state for these category codes, which will be reused for other categories."""
        return

    def forget_columns(self, columns: list[int]) -> None:
        """Clears all state for these columns, which will be reused for other features."""
        return

    @property
    def size(self) -> int | None:
        return None

    def remaining_capacity(self) -> int:
        """Returns how many more examples the model is sure to accept. At 0, it refuses them."""
        return UNLIMITED

    def nearest(self, row: Doubles) -> list[Case]:
        return []

    def typical_rows(self, count: int) -> Doubles:
        """Returns a sample of the stored rows, by which the effects of features are measured."""
        self._grow_to_schema()
        arrivals, rows = self.stored_rows()
        spaced = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)
        return np.asarray(rows[arrivals.argsort(kind="stable")[spaced]])

    def arrivals(self) -> list[int]:
        """Returns the arrival numbers of the `stored_rows`."""
        return []

    @property
    def stored_row_count(self) -> int:
        """The number of `stored_rows`, which is cheaper to get than the rows."""
        return self.size or 0

    def sampled_values_of(self, column: int) -> Doubles:
        """Returns the values of a numeric column that the model keeps outside its rows."""
        return np.empty(0)

    def events(self) -> dict[str, int]:
        return {}

    def details(self) -> dict[str, Any]:
        """Returns the extra fields that `iblds state show` prints for this model."""
        return {}


def blank_categories(values: Doubles, codes: Ints, schema: Schema) -> None:
    """Replaces these category codes with missing values in the stored rows, in place."""
    for column in {schema.column_of_code[code] for code in codes}:
        values[np.isin(values[:, column], codes), column] = np.nan


def replacements_for(erased: Mask, usable: Mask) -> Ints:
    """Returns a usable slot to copy from for each erased slot, or nothing if none is usable."""
    donors, count = np.flatnonzero(usable & ~erased), int(erased.sum())
    return donors[np.arange(count) * len(donors) // max(count, 1)] if len(donors) else donors


def have_same_layout(arrays: Arrays, blank: Arrays) -> bool:
    """Returns whether both sets of arrays have the same names, dtypes and shapes."""
    return arrays.keys() == blank.keys() and all(
        (arrays[name].dtype, arrays[name].shape) == (expected.dtype, expected.shape)
        for name, expected in blank.items()
    )
