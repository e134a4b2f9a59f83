"""A stream of examples that can say where each one came from."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from iblds.core.events import Example
from iblds.errors import InvalidInputError

log = logging.getLogger(__name__)


@dataclass
class Origin:
    name: str
    unit: str = "line"
    skips_bad_rows: bool = False
    skipped: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    """By kind, the sound records that gave no example."""
    label: str | None = None
    """The field that the labels come from, as the source spells it."""
    notes: list[str] = field(default_factory=list)
    """What was decided while reading, for the user to check."""

    def error(self, problem: object, place: int | None = None) -> InvalidInputError:
        where = self.name if place is None else f"{self.name}, {self.unit} {place}"
        return InvalidInputError(f"{where}: {problem}")

    def refuse_row(self, problem: object, place: int) -> None:
        """Stops the stream, or reports the row if the user chose to go on."""
        if not self.skips_bad_rows:
            raise self.error(problem, place)
        self.skipped += 1
        log.warning("skipped %s", self.error(problem, place))


@dataclass
class Source:
    origin: Origin
    rows: Iterator[tuple[int, Example]]
    """Each example with its line or row number."""
    length: int | None = None
