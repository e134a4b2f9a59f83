"""Records whose values have types of their own, and how they become examples."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from iblds.core.events import Example
from iblds.core.nested import flatten
from iblds.errors import InvalidInputError, NothingToLearnError, listed, quoted
from iblds.streams.source import Origin, Source
from iblds.streams.table import LABEL_NAMES, SAMPLE_ROWS
from iblds.streams.typed import Records
from iblds.wire.envelopes import opened
from iblds.wire.fields import FieldMapping, Fields, Part, find_name
from iblds.wire.mapping import EventMapping
from iblds.wire.survey import Survey

_MOST_REMEMBERED_ROWS = 100_000

Opened = tuple[int, dict[str, Any], str | None]


def record_source(records: Records, origin: Origin, fields: Fields) -> Source:
    """Records are flat or nested, in envelopes or not, or have the `x` and `y` of a message."""
    rest = _opened(records, origin)
    sample = list(islice(rest, SAMPLE_ROWS))
    if not sample:
        raise origin.error("there are no examples" if origin.passed_over else "the file is empty")
    survey = Survey()
    for _, record, _ in sample:
        with suppress(InvalidInputError):  # it is refused below, with its line
            survey.add(flatten(record))
    are_messages = isinstance(sample[0][1].get("x"), dict)
    label = _label(survey, sample[0][1], fields, origin)
    fields, origin.label = replace(fields, label=label), label
    reader = _Examples(EventMapping(fields), origin)
    first = list(reader.of(sample))
    origin.notes += [f"label: {label}", *_kinds([example for _, example in first])]
    if not are_messages:
        part_of = FieldMapping(fields).part_of
        dates = [n for n, s in survey.fields.items() if s.is_dates and part_of(n) is Part.FEATURE]
        origin.notes += [f"dates, left out: {listed(dates)}"] * bool(dates)
        origin.notes += [f"warning: {advice}" for advice in survey.advice(fields)]
    return Source(origin, chain(first, reader.of(rest)))


class _Examples:
    """A database row is learned once, as it was created, when it first has a label."""

    def __init__(self, mapping: EventMapping, origin: Origin) -> None:
        self._mapping, self._origin = mapping, origin
        self._rows: OrderedDict[object, Example] = OrderedDict()

    def of(self, records: Iterable[Opened]) -> Iterator[tuple[int, Example]]:
        for number, record, change in records:
            try:
                example = self._mapping.example(record)
            except InvalidInputError as problem:
                self._origin.refuse_row(problem, number)
                continue
            if not change:
                yield number, example
            elif labelled := self._newly_labelled(example):
                yield number, labelled
            else:
                self._origin.passed_over[change] += 1

    def _newly_labelled(self, row: Example) -> Example | None:
        first = row if row.id is None else self._rows.setdefault(row.id, row)
        if len(self._rows) > _MOST_REMEMBERED_ROWS:
            self._rows.popitem(last=False)
        if row.y is None or (first is not row and first.y is not None):
            return None
        if row.id is not None:
            self._rows[row.id] = Example({}, row.y)
        return Example(first.x, row.y, row.id, time_ms=first.time_ms)


def _opened(records: Records, origin: Origin) -> Iterator[Opened]:
    for number, record in records:
        try:
            yield number, *opened(record)
        except NothingToLearnError as kind:
            origin.passed_over[str(kind)] += 1
        except InvalidInputError as problem:
            origin.refuse_row(problem, number)


def _label(survey: Survey, first: dict[str, Any], fields: Fields, origin: Origin) -> str:
    names = [*first, *survey.fields]
    if fields.label:
        if label := find_name([fields.label], names):
            return label
        raise origin.error(
            f"--label names {quoted(fields.label)}, but the fields are "
            f"{listed(list(survey.fields))}"
        )
    if isinstance(first.get("x"), dict):
        return find_name(["y", *LABEL_NAMES], names) or "y"
    scalars = [n for n in first if n in survey.fields and not survey.fields[n].is_dates]
    return find_name([*LABEL_NAMES, "y"], survey.fields) or (scalars or ["y"])[-1]


def _kinds(examples: list[Example]) -> list[str]:
    is_category: dict[str, bool] = {}
    for example in examples:
        for name, value in example.x.items():
            if value is not None:
                is_category.setdefault(name, isinstance(value, str | bool))
    groups = {
        "numeric": [name for name, found in is_category.items() if not found],
        "categorical": [name for name, found in is_category.items() if found],
    }
    return [f"{kind}: {listed(names)}" for kind, names in groups.items() if names]
