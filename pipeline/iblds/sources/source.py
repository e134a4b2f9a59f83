"""What a data source is once it has been opened: a stream of examples, or of records."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.errors import InvalidInputError
from iblds.job.inference.proposal import MAX_SAMPLE_RECORDS, Sample
from iblds.wire.fields import FieldMapping, Fields

log = logging.getLogger(__name__)

T = TypeVar("T")

# A file's layout and the kinds of its cells are decided on this many rows, or characters.
SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1_000, 10_000_000
# Schema inference reads further, up to these bounds on its memory and time.
_INFERENCE_CHARACTERS, _INFERENCE_VALUES = 3_000_000, 500_000

Numbered: TypeAlias = Iterator[tuple[int, dict[str, Any]]]
FlatRow: TypeAlias = tuple[int, Mapping[str, Any], str | None]
"""A line or row number, a flat record, and the kind of change if it is a database row's."""


@dataclass
class Origin:
    """A source's name and reading state. It locates errors by line, and counts skipped rows."""

    name: str
    unit: str = "line"
    skips_bad_rows: bool = False
    skipped: int = 0
    characters: int = 0
    """How many characters have been read so far."""
    total_characters: int = 0
    """An estimate for the whole file, or 0 where there is none."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """By kind, the valid records that gave no example."""
    label: str | None = None
    """The field that the labels come from, as the source spells it."""
    label_advice: str = ""
    """Advice that is added to a warning that the label column looks wrong."""
    notes: list[str] = field(default_factory=list)
    """What was decided while reading, for the user to check. See `Note` before quoting a value."""
    doubts: list[str] = field(default_factory=list)
    """Warnings that every figure may be wrong. A report starts with these."""
    holds_labels: bool = False
    """A source of labels may have a single column: the ids of the events that it reports."""
    inference_rows: int = MAX_SAMPLE_RECORDS

    @property
    def warnings(self) -> list[str]:
        return [note for note in self.notes if note.startswith("warning")]

    def error(self, problem: object, place: int | None = None) -> InvalidInputError:
        where = self.name if place is None else f"{self.name}, {self.unit} {place}"
        return InvalidInputError(f"{where}: {problem}")

    def refuse_row(self, problem: object, place: int) -> None:
        """Stops the source with an error, or logs the row if the user chose to skip bad ones."""
        if not self.skips_bad_rows:
            raise self.error(problem, place)
        self.skipped += 1
        log.warning("skipped %s", self.error(problem, place))

    def sample_of(self, rows: Iterator[T]) -> list[T]:
        """Takes the first rows, and fewer where they are long."""
        sample, end = [], self.characters + _SAMPLE_CHARACTERS
        for row in rows:
            sample.append(row)
            if len(sample) == SAMPLE_ROWS or self.characters > end:
                break
        return sample

    def look_ahead(
        self, sample: list[T], rest: Iterator[T], width: int
    ) -> tuple[list[T], Iterator[T]]:
        """Extends a sample for schema inference. Returns it, and the rest with its rows put back.

        A bad row ends the sample, and its error is raised once the rows before it have been used.
        """
        wanted = min(self.inference_rows, _INFERENCE_VALUES // max(width, 1)) - len(sample)
        more: list[T] = []
        try:
            while len(more) < wanted and self.characters < _INFERENCE_CHARACTERS:
                more.append(next(rest))
        except StopIteration:
            self.total_characters = self.characters
        except InvalidInputError as error:
            rest = _raising(error)
        return sample + more, chain(more, rest)

    def estimate_rows(self, rows_read: int) -> int:
        """Estimates how many rows the file has, from the share of it that has been read."""
        return max(rows_read * self.total_characters // max(self.characters, 1), rows_read)

    def losses(self) -> list[str]:
        """Describes the rows that have given no example so far."""
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.passed_over.items())
        skipped = [f"bad rows skipped: {self.skipped}"] if self.skipped else []
        return [*skipped, f"passed over: {counts}"] if counts else skipped


@dataclass
class Source:
    """A stream of examples, each with its line or row number."""

    origin: Origin
    rows: Iterator[tuple[int, Example]]
    length: int | None = None


@dataclass
class Records:
    """Numbered rows of typed values, such as those of a JSON file, a Parquet file or a frame."""

    rows: Numbered
    index: str | None = None
    """The field that was a data frame's index."""
    is_json: bool = False
    """In JSON a text may be a number or a missing value, as in CSV."""
    categories: Collection[str] = ()
    """The fields that a data frame declares as categorical."""
    length: int | None = None
    batches: Callable[[], Iterator[Any]] | None = None
    """Reads the same rows again from their start, as Arrow record batches."""


class RecordSource(ABC):
    """A file or a frame of records, before its label, id, time and features are identified."""

    origin: Origin
    length: int | None = None
    batches: Callable[[], Iterator[Any]] | None = None
    has_changes: bool = False
    """Whether the records are Debezium's changes of rows."""

    @property
    @abstractmethod
    def sample(self) -> Sample:
        """The first records, for schema inference."""

    @abstractmethod
    def field_named(self, name: str) -> str | None:
        """Returns the source's spelling of the field that an option names."""

    @abstractmethod
    def missing_field(self, option: str, name: str) -> InvalidInputError: ...

    @abstractmethod
    def resolve(self, fields: Fields, optional: Collection[str]) -> Fields:
        """Checks the fields that the options name. Those of `optional` options may be absent."""

    @abstractmethod
    def read(
        self,
        fields: Fields,
        task: TaskKind,
        *,
        is_label_named: bool,
        times: Collection[str] = (),
        has_features: bool = True,
    ) -> tuple[FieldMapping, Iterator[FlatRow]]:
        """Returns the records with values that suit their roles, and the mapping to those roles.

        `times` are further fields with a time, which the records keep and the mapping leaves out.
        """


def _raising(error: Exception) -> Iterator[Any]:
    raise error
    yield
