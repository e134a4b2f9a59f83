"""The shell around a compiled learner: it grows the memory and chooses the index."""

from abc import abstractmethod
from dataclasses import dataclass
from math import sqrt
from typing import Any, Literal

from iblds.features import QUERY
from iblds.learners.base import Arrays, Learner, Outcome, S
from iblds.limits import Limits
from iblds.search import allocation
from iblds.search.arrays import Doubles, Ints, grown
from iblds.search.choice import SMALLEST_FOR_TREE, with_faster_index, with_index
from iblds.search.memory import Memory
from iblds.settings import check_ranges, setting

# Rows per compiled call. Between calls the memory grows, and Ctrl-C is heard.
_STRETCH = 4_096


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    k: int = setting(5, "Neighbours that vote on a prediction.", least=1)
    index: Literal["auto", "scan", "mtree"] = setting(
        "auto", "How neighbours are found. It changes no result."
    )

    def __post_init__(self) -> None:
        check_ranges(self)


class InstanceBased(Learner[S]):
    adjustable = frozenset({"index"})
    _memory: Memory

    def __init__(self, *, limits: Limits | None = None, **settings: Any) -> None:
        super().__init__(limits=limits, **settings)
        self._timed_at_size = 0
        self._assemble(allocation.blank_arrays() | self._blank_own_arrays(), 0, uses_tree=False)

    @property
    def examples(self) -> int:
        return int(self._memory.tally["examples"][0])

    @property
    def size(self) -> int:
        return int(self._sizes[0])

    def adjust(self, settings: dict[str, Any]) -> None:
        super().adjust(settings)
        self._memory = with_index(self._memory, uses_tree=self._index == "mtree")

    @property
    @abstractmethod
    def _most_cases(self) -> int: ...

    @property
    @abstractmethod
    def _neighbours(self) -> int:
        """How many a typical search asks for."""

    @abstractmethod
    def _blank_own_arrays(self) -> Arrays:
        """The learner's state beside the memory, shaped for the current schema."""

    @abstractmethod
    def _is_sound(self, arrays: Arrays) -> bool: ...

    @abstractmethod
    def _call_kernel(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None: ...

    @property
    def _index(self) -> str:
        return getattr(self.settings, "index", "scan")

    def _run(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        if len(labels) > _STRETCH:
            for start in range(0, len(labels), _STRETCH):
                part = slice(start, start + _STRETCH)
                own = Outcome(outcome.predicted[part], outcome.shares[part], outcome.sizes[part])
                self._run(rows[part], labels[part], own, tests)
            return
        size = self._sizes.item()
        is_tight = size + len(labels) > self._capacity and self._capacity < self._most_cases
        if is_tight or self._dimensions != allocation.dimensions(self._schema):
            capacity = (
                max(size + len(labels), self._capacity * 3 // 2, 16) if is_tight else self._capacity
            )
            uses_tree = self._memory.uses_tree
            self._assemble(self._arrays(), min(capacity, self._most_cases), uses_tree=uses_tree)
        if size >= SMALLEST_FOR_TREE and self._index == "auto":
            self._reconsider_index(size)
        self._call_kernel(rows, labels, outcome, tests)

    def _reconsider_index(self, size: int) -> None:
        if not self._timed_at_size / 1.5 < size < self._timed_at_size * 1.5:
            self._memory = with_faster_index(self._memory, self._neighbours)
            self._timed_at_size = size

    def _assemble(self, arrays: Arrays, capacity: int, *, uses_tree: bool) -> None:
        uses_tree |= self._index == "mtree"
        self._memory = allocation.assemble(arrays, self._schema, capacity, uses_tree=uses_tree)
        self._own = {
            name: grown(arrays[name], *blank.shape)
            for name, blank in self._blank_own_arrays().items()
        }
        self._sizes = self._memory.tally["size"]
        self._capacity, self._dimensions = capacity, allocation.dimensions(self._schema)

    def _nearest(self, row: Doubles) -> list[tuple[int, float]]:
        self._run_one(row.tolist(), QUERY, tests=True)  # leaves the neighbours behind in the memory
        count, found = min(self._neighbours, self.size), self._memory.found
        return [
            (int(slot), sqrt(squared / max(len(row), 1)))
            for slot, squared in zip(found.slots[:count], found.distances[:count], strict=True)
        ]

    def _arrays(self) -> Arrays:
        return allocation.defining_arrays(self._memory) | self._own

    def _blank_arrays(self, size: int) -> Arrays:
        return allocation.blank_arrays(self._schema, size) | self._blank_own_arrays()

    def _adopt(self, arrays: Arrays) -> bool:
        size = len(arrays["labels"])
        if size > self._most_cases or not allocation.is_consistent(arrays, self._schema):
            return False
        self._assemble(arrays, size, uses_tree=False)
        return self._is_sound(arrays)
