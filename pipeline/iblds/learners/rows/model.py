"""What one of our own learners implements. Its input has been checked and encoded."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from iblds.features.schema import Schema
from iblds.search.arrays import Arrays, Doubles, Ints

S = TypeVar("S")
UNLIMITED = 2**62


class Outcome(NamedTuple):
    """For each row, what the model said before it learned that row."""

    predicted: Ints
    """Class codes; -1 while the model is empty."""
    shares: Doubles
    """By row and class code."""


class Case(NamedTuple):
    values: list[float]
    label: int
    arrival: int
    """How many examples had been learned before it."""
    distance: float


class RowModel(ABC, Generic[S]):
    takes_unlabelled: ClassVar[bool] = False

    def __init__(self, schema: Schema, settings: S) -> None:
        """The schema grows between calls to `run`."""
        self.schema, self.settings = schema, settings

    @property
    @abstractmethod
    def examples(self) -> int: ...

    @abstractmethod
    def run(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        """Predicts each row into `outcome`, and then learns it unless its label is `QUERY`."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """All of its state."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> bool:
        """Takes over saved state. Returns whether that was sound."""

    def evict_categories(self) -> None:
        self.forget_categories(np.array(self.schema.evict(), np.int64))

    # Optional abilities

    def forget_categories(self, codes: Ints) -> None:
        """These codes are about to stand for other categories."""
        return

    @property
    def size(self) -> int | None:
        return None

    def room(self) -> int:
        """How many more examples it is sure to take. At 0, they are refused."""
        return UNLIMITED

    def nearest(self, row: Doubles) -> list[Case]:
        return []

    def arrivals(self) -> list[int]:
        """Those of the cases that `nearest` may still give."""
        return []

    def events(self) -> dict[str, int]:
        return {}

    def details(self) -> dict[str, Any]:
        """What `iblds state show` adds."""
        return {}


def blank_categories(values: Doubles, codes: Ints, schema: Schema) -> None:
    """Makes these categories missing values in stored rows."""
    for column in {schema.owners[code] for code in codes}:
        values[np.isin(values[:, column], codes), column] = np.nan


def have_same_layout(arrays: Arrays, blank: Arrays) -> bool:
    return arrays.keys() == blank.keys() and all(
        (arrays[name].dtype, arrays[name].shape) == (own.dtype, own.shape)
        for name, own in blank.items()
    )
