"""Manages the case memory of the compiled nearest-neighbour models."""

from abc import abstractmethod
from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from iblds.features.encoding.schema import Schema
from iblds.learners.rows.model import (
    Case,
    RowModel,
    RowPredictions,
    RowTargets,
    S,
    blank_categories,
    have_same_layout,
    replacements_for,
)
from iblds.search import allocation
from iblds.search.arrays import Arrays, Doubles, Ints, Mask, grown
from iblds.search.choice import MIN_CASES_FOR_TREE, with_faster_index
from iblds.search.memory import Memory
from iblds.settings import check_ranges, setting


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The settings that the nearest-neighbour learners share."""

    k: int = setting(5, "The number of neighbours that vote on a prediction.", minimum=1)
    index: Literal["auto", "scan", "mtree"] = setting(
        "auto", "The index that finds neighbours. The choice affects only speed."
    )

    def __post_init__(self) -> None:
        check_ranges(self)


class CaseBase(RowModel[S]):
    """The base class of nearest-neighbour models, which grows the memory and chooses the index.

    A subclass supplies the compiled kernel and any extra state. It sets `is_ring_buffer` if
    its memory is a ring buffer, in which an erased case must be overwritten instead of removed.
    """

    _memory: Memory
    is_ring_buffer = False

    def __init__(self, schema: Schema, settings: S, *, max_cases: int, neighbours: int) -> None:
        """Creates an empty memory. `neighbours` is how many cases a typical search asks for."""
        super().__init__(schema, settings)
        self._max_cases, self._neighbours = max_cases, neighbours
        self._index = getattr(settings, "index", "scan")
        self._timed_at_size = 0
        self._assemble(self._blank_arrays(0), 0, uses_tree=False)

    @property
    def examples(self) -> int:
        return int(self._examples.item())

    @property
    def size(self) -> int:
        return int(self._size.item())

    def run(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        size = self._size.item()
        must_grow = size + len(rows) > self._capacity and self._capacity < self._max_cases
        if must_grow or self._dimensions != allocation.dimensions(self.schema):
            capacity = (
                max(size + len(rows), self._capacity * 3 // 2, 16) if must_grow else self._capacity
            )
            uses_tree = self._memory.uses_tree
            self._assemble(self.arrays(), min(capacity, self._max_cases), uses_tree=uses_tree)
        if size >= MIN_CASES_FOR_TREE and self._index == "auto":
            self._reconsider_index(size)
        self._call_kernel(rows, targets, predictions, tests)

    def arrays(self) -> Arrays:
        return allocation.saved_arrays(self._memory, self.schema) | self._extra_arrays

    def restore(self, arrays: Arrays) -> bool:
        size = np.size(arrays.get("labels", ()))
        if size > self._max_cases or not have_same_layout(arrays, self._blank_arrays(size)):
            return False
        if not allocation.is_consistent(arrays, self.schema):
            return False
        self._assemble(arrays, size, uses_tree=False)
        return self._is_valid()

    def forget_categories(self, codes: Ints) -> None:
        blank_categories(self._memory.cases.values[: self.size], codes, self.schema)
        allocation.forget_categories(self._memory, codes)

    def forget_columns(self, columns: list[int]) -> None:
        allocation.forget_columns(self._memory, columns)

    def stored_rows(self) -> tuple[Ints, Doubles]:
        arrays = self.arrays()
        return arrays["arrivals"].copy(), arrays["values"].copy()

    def sampled_values_of(self, column: int) -> Doubles:
        return allocation.sampled_values(self.arrays(), column)

    def erase_rows(self, erased: Mask, *, with_unsearchable: bool) -> dict[int, int]:
        arrays, replacements = self.arrays(), {}
        if self.is_ring_buffer:
            donors, arrivals = replacements_for(erased, ~erased), arrays["arrivals"]
            replacements = dict(
                zip(arrivals[erased].tolist(), arrivals[donors].tolist(), strict=False)
            )
            allocation.overwrite_cases(arrays, erased, donors)
        else:
            allocation.drop_cases(arrays, erased)
        allocation.rebuild_samples(arrays)
        self._assemble(arrays, len(arrays["labels"]), uses_tree=False)
        return replacements

    def nearest(self, row: Doubles) -> list[Case]:
        return self._nearest(row, self._neighbours)

    def _nearest(self, row: Doubles, max_count: int) -> list[Case]:
        self.predict_rows(row[None])  # the search leaves the neighbours in the memory
        count, found, cases = min(max_count, self.size), self._memory.found, self._memory.cases
        return [
            Case(
                cases.values[slot].tolist(),
                (cases.numbers if self.schema.is_regression else cases.labels)[slot].item(),
                int(cases.arrivals[slot]),
                sqrt(squared / max(len(row), 1)),
            )
            for slot, squared in zip(found.slots[:count], found.distances[:count], strict=True)
        ]

    def arrivals(self) -> list[int]:
        return self._memory.cases.arrivals[: self.size].tolist()  # type: ignore[no-any-return, unused-ignore]

    @abstractmethod
    def _call_kernel(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None: ...

    def _blank_extra_arrays(self) -> Arrays:
        """Returns the subclass's empty state arrays, shaped for the current schema."""
        return {}

    def _is_valid(self) -> bool:
        """Returns whether the subclass's restored state is safe to pass to the kernel."""
        return True

    def _blank_arrays(self, size: int) -> Arrays:
        return allocation.blank_arrays(self.schema, size) | self._blank_extra_arrays()

    def _reconsider_index(self, size: int) -> None:
        """Times the indexes again once the memory has grown or shrunk by a factor of 1.5."""
        if not self._timed_at_size / 1.5 < size < self._timed_at_size * 1.5:
            self._memory = with_faster_index(self._memory, self._neighbours)
            self._timed_at_size = size

    def _assemble(self, arrays: Arrays, capacity: int, *, uses_tree: bool) -> None:
        """Rebuilds the memory from `arrays`, with space for `capacity` cases."""
        uses_tree |= self._index == "mtree"
        self._memory = allocation.assemble(arrays, self.schema, capacity, uses_tree=uses_tree)
        self._extra_arrays = {
            name: grown(arrays[name], *blank.shape)
            for name, blank in self._blank_extra_arrays().items()
        }
        self._size, self._examples = self._memory.tally["size"], self._memory.tally["examples"]
        self._capacity, self._dimensions = capacity, allocation.dimensions(self.schema)
