"""Reads records whose values have types of their own: those of JSON, Parquet and data frames."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.core.names import LABEL_NAMES
from iblds.core.nested import MAX_FIELDS, flatten
from iblds.core.text_fields import field_of, is_text_name
from iblds.errors import InvalidInputError, NothingToLearnError, listed, quoted
from iblds.job.inference.proposal import Sample
from iblds.job.inference.times import nested_times
from iblds.notes import Note, framed
from iblds.sources.files import cells
from iblds.sources.retyping import Retyping
from iblds.sources.source import FlatRow, Numbered, Origin, Records, RecordSource, Source
from iblds.wire.envelopes import is_message, unwrap
from iblds.wire.fields import FieldMapping, FieldRole, Fields, find_name, fold_name, paths_to
from iblds.wire.mapping import EventMapping
from iblds.wire.profile import RecordProfile

_Unwrapped = tuple[int, dict[str, Any], str | None]


def open_records(
    records: Records, origin: Origin, fields: Fields, decimal: str | None = None
) -> RecordSource | Source:
    """Opens records that may be nested or in envelopes. With `x` and `y`, they are examples."""
    rest = _unwrapped(records.rows, origin)
    head = origin.sample_of(rest)
    if not head:
        raise origin.error("there are no examples" if origin.losses() else "there are no rows")
    first = head[0][1]
    if isinstance(first.get("x"), dict):
        label = fields.label or find_name(["y", *LABEL_NAMES], first) or "y"
        mapping = FieldMapping(replace(fields, label=label, id=fields.id or "id"))
        if fold_name(label) == "y" and ("y" in first or is_message(first, mapping)):
            return _message_source(head, rest, replace(fields, label="y"), origin)
    if records.is_json and fields.missing:
        head, rest = list(_blanked(head, fields)), _blanked(rest, fields)
    return TypedRecordSource(records, head, rest, origin, decimal)


class TypedRecordSource(RecordSource):
    """Flattens typed records. In JSON, it reads texts as the cells of a CSV file would be read."""

    def __init__(
        self,
        records: Records,
        head: list[_Unwrapped],
        rest: Iterator[_Unwrapped],
        origin: Origin,
        decimal: str | None,
    ) -> None:
        self.origin, self.length, self.batches = origin, records.length, records.batches
        self._records, self._head, self._rest, self._decimal = records, head, rest, decimal
        self._profile = RecordProfile(_flat_records(head))
        self.has_changes = head[0][2] is not None
        self._ignored_and_absent: Collection[str] = ()
        """The fields that a job ignores and this source lacks, which need no warning."""

    @cached_property
    def sample(self) -> Sample:
        width = len(self._profile.fields)
        head, self._rest = self.origin.look_ahead(self._head, self._rest, width)
        records, updates = (
            list(_flat_records(row for row in head if (row[2] == "update") == are_updates))
            for are_updates in (False, True)
        )
        total = self.length or self.origin.estimate_rows(len(head))
        sample = Sample(self.origin.name, total, records or updates, updates)
        sample.categories, sample.index = self._records.categories, self._records.index
        return sample

    def field_named(self, name: str) -> str | None:
        found = self.sample.spelling_of(name) or find_name([name], self._profile.fields)
        return found or find_name([name], nested_times(self.sample))

    def missing_field(self, option: str, name: str) -> InvalidInputError:
        fields = listed(list(self.sample.fields))
        return self.origin.error(f"{option} names {quoted(name)}, but the fields are {fields}")

    def resolve(self, fields: Fields, optional: Collection[str]) -> Fields:
        """Checks that the sample has the label and the weight. Other fields may appear later."""
        label = fields.label and self.field_named(fields.label)
        if fields.label and not label and "label" not in optional:
            raise self.missing_field("--label", fields.label)
        if fields.weight and not self.field_named(fields.weight):
            raise self.missing_field("--weight", fields.weight)
        paths = {path for name in self.sample.fields for path in paths_to(name)}
        absent: dict[str, Any] = {
            option: None
            for option in ("id", "time")
            if option in optional and fold_name(getattr(fields, option) or "") not in paths
        }
        if "ignore" in optional:
            self._ignored_and_absent = [
                name for name in fields.ignore if fold_name(name) not in paths
            ]
        return replace(fields, label=label, **absent)

    def read(
        self,
        fields: Fields,
        task: TaskKind,
        *,
        is_label_named: bool,
        times: Collection[str] = (),
        has_features: bool = True,
    ) -> tuple[FieldMapping, Iterator[FlatRow]]:
        roles = {fields.label, fields.id, fields.time}
        others = [] if has_features else [name for name in self.sample.fields if name not in roles]
        others = [name for name in others if fold_name(fields.time or "") not in paths_to(name)]
        role_of = FieldMapping(fields).role_of
        declared = [name for name in self._records.categories if role_of(name) is FieldRole.FEATURE]
        exact_roles = dict.fromkeys(declared, FieldRole.CATEGORY)
        exact_roles |= dict.fromkeys([*others, *set(times) - roles], FieldRole.IGNORED)
        mapping = FieldMapping(fields, exact_roles)
        retype = None
        if self._records.is_json:
            mark = self._decimal or (self._decimal_mark() if has_features else ".")
            retype = Retyping(
                self._profile, mapping.role_of, task, mark, is_label_named=is_label_named
            )
        head = list(self._typed(self._head, retype))
        self.origin.notes += retype.notes if retype else []
        if has_features:
            self._note_kinds([record for _, record, _ in head], mapping, fields)
        return mapping, chain(head, self._typed(self._rest, retype))

    def _typed(self, rows: Iterable[_Unwrapped], retype: Retyping | None) -> Iterator[FlatRow]:
        for number, record, change in rows:
            try:
                flat = retype(flatten(record)) if retype else flatten(record)
            except InvalidInputError as problem:
                self.origin.refuse_row(problem, number)
            else:
                yield number, flat, change

    def _note_kinds(
        self, records: list[Mapping[str, Any]], mapping: FieldMapping, fields: Fields
    ) -> None:
        features = []
        for record in records:
            with suppress(InvalidInputError):  # the record is refused later, with its line
                features.append(mapping.parts(record).x)
        profile, notes = RecordProfile(records), self.origin.notes
        notes += _notes_on_kinds(features)
        if dates := [
            name
            for name, values in profile.fields.items()
            if mapping.role_of(name) is FieldRole.FEATURE and values.is_dates
        ]:
            notes.append(f"dates, left out: {listed(dates)}")
        used = replace(
            fields, ignore=tuple(n for n in fields.ignore if n not in self._ignored_and_absent)
        )
        profile.fields = self.sample.fields | profile.fields
        notes += [framed("warning: ", advice) for advice in profile.advice(used)]

    def _decimal_mark(self) -> str:
        values = chain(*(field.values for field in self._profile.fields.values()))
        texts = [value for value in values if type(value) is str]
        try:
            mark = cells.decimal_mark(texts, ",")
        except ValueError as text:
            raise self.origin.error(cells.ambiguous_decimal_message(text)) from None
        self.origin.notes += cells.decimal_mark_warnings(texts, mark, ",")
        return mark


def _message_source(
    head: list[_Unwrapped], rest: Iterator[_Unwrapped], fields: Fields, origin: Origin
) -> Source:
    mapping = EventMapping(fields)

    def examples(rows: Iterable[_Unwrapped]) -> Iterator[tuple[int, Example]]:
        for number, record, _ in rows:
            try:
                yield number, mapping.example(record)
            except InvalidInputError as problem:
                origin.refuse_row(problem, number)

    first, origin.label = list(examples(head)), fields.label
    origin.notes += ["label: y", *_notes_on_kinds([example.x for _, example in first])]
    return Source(origin, chain(first, examples(rest)))


def _unwrapped(records: Numbered, origin: Origin) -> Iterator[_Unwrapped]:
    for number, record in records:
        try:
            yield number, *unwrap(record)
        except NothingToLearnError as kind:
            origin.passed_over[str(kind)] += 1
        except InvalidInputError as problem:
            origin.refuse_row(problem, number)


def _blanked(rows: Iterable[_Unwrapped], fields: Fields) -> Iterator[_Unwrapped]:
    """Turns the words of --missing into nulls."""
    words_of = lru_cache(MAX_FIELDS)(fields.words_for_missing)
    for number, record, change in rows:
        with suppress(InvalidInputError):  # the record is refused later, with its line
            record = {name: words_of(name).blank(value) for name, value in flatten(record).items()}
        yield number, record, change


def _flat_records(rows: Iterable[_Unwrapped]) -> Iterator[Mapping[str, Any]]:
    for _, record, _ in rows:
        with suppress(InvalidInputError):  # the record is refused later, with its line
            yield flatten(record)


def _notes_on_kinds(features: list[dict[str, Any]]) -> list[str]:
    is_category: dict[str, bool] = {}
    for x in features:
        for name, value in x.items():
            if value is not None:
                is_category.setdefault(name, isinstance(value, str | bool))
    texts = [name for name in is_category if is_text_name(name)]
    groups = {
        "numeric": [name for name, found in is_category.items() if not found],
        "categorical": [name for name, found in is_category.items() if found and name not in texts],
        "text": list(map(field_of, texts)),
    }
    return [Note.of("", full=f"{kind}: {listed(names)}") for kind, names in groups.items() if names]
