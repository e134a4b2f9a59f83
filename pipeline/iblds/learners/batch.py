"""Defines the batch of examples and queries that a learner runs in order, and its predictions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from iblds.core.events import Example, ProvisionalExample
from iblds.core.values import Features, Identifier, Label, Target
from iblds.errors import InvalidInputError


class Predictions(NamedTuple):
    """The prediction for each row of a batch, made before that row was learned."""

    y: Sequence[Target | None]
    truth: Sequence[Target | None]
    """The validated target of each row, or None where the row has none."""
    classes: list[Label]
    proba: NDArray[np.float64] | None
    """The probabilities by row and class, or None if the model gives none."""
    seconds: float
    """The CPU time spent in the model."""
    floors: Sequence[float] = ()
    """In regression, the value of the `TargetFloor` at each row."""
    spreads: NDArray[np.float64] | None = None
    """The `Spread` of each row, if the model has been asked to learn it and can."""


AS_QUERY, AS_PROVISIONAL, AS_EXAMPLE, SINGLY = range(4)


class BulkRows(NamedTuple):
    """Queries, provisional examples and examples with the weight 1, as one list for each field."""

    kinds: list[int]
    """How each row is to be added. The other lists are ignored for a row that is added `SINGLY`."""
    xs: list[dict[str, Any]]
    names: list[str]
    numbers: NDArray[np.float64]
    """Further features, by row and name. A row with a NaN is added singly."""
    ys: list[Any]
    ids: list[Any]
    lags: list[int]
    times_ms: list[int]
    labelled_ms: list[int | None]
    incomplete_until_ms: list[int | None]


class Batch(Protocol):
    """Collects examples and queries, and runs them through a model in order.

    Each `add` method accepts its row or raises `InvalidInputError`. Adding a row can already change
    the learner, so every batch that was started must be run.
    """

    def __len__(self) -> int: ...

    def add_example(self, example: Example, lag: int = 0) -> None:
        """Adds an example to predict and then learn.

        `lag` is the number of examples learned between this example's query and its label. An
        example with the weight 0 is only predicted.
        """

    def add_batch_fast(self, examples: Sequence[Example]) -> bool:
        """Adds labelled examples in bulk, and returns whether that was possible.

        Nothing is added if any example changes the schema or needs the full validation.
        """

    def add_in_bulk(self, rows: BulkRows, add_singly: Callable[[int], None]) -> None:
        """Adds the rows in order, and calls `add_singly` with the index of any that it does not.

        The result is the same as if all were added singly.
        """

    def add_query(self, x: Features) -> None: ...

    def add_provisional(self, example: ProvisionalExample) -> None:
        """Predicts an event that still waits. A learner that `learns_early` also learns from it."""

    def add_test(self, x: Features, y: object, id: Identifier | None) -> None:
        """Validates and predicts an example that will be learned later."""

    def catch_up(self) -> None:
        """Runs the rows added so far, so that another batch can query the up-to-date model."""

    def run(self) -> Predictions:
        """Runs the remaining rows, and returns the predictions for the whole batch."""


def try_query(batch: Batch, x: Features) -> bool:
    """Adds a query unless it is invalid, and returns whether it was added.

    Optional measurements, such as drift probes, use this to skip what cannot be predicted.
    """
    try:
        batch.add_query(x)
    except InvalidInputError:
        return False
    return True
