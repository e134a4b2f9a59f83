"""Turns a source of records that hold their labels into examples, in the order of its rows."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.errors import InvalidInputError
from iblds.job.inference.infer import propose
from iblds.job.inference.labels import is_usual_label_name
from iblds.job.inference.proposal import Proposal
from iblds.sources.source import FlatRow, Origin, RecordSource, Source
from iblds.wire.fields import FieldMapping, Fields

_MAX_REMEMBERED_ROWS = 100_000
# Inference also proposes a task and a positive class, which only `iblds init` takes from it.
FIELD_OPTIONS = ("label", "id", "time", "date_format", "categorical", "numeric", "text")


def infer_fields(source: RecordSource, given: Fields, task: TaskKind) -> Fields:
    """Completes the fields by schema inference, and notes each guess in the source's origin."""
    options = given_options(asdict(source.resolve(given, ())))
    proposal = propose(
        source.sample, None, options | {"task": task}, needs_id=False, is_offline=True
    )
    source.origin.notes += proposal.notes(FIELD_OPTIONS)
    return fields_for_file(proposal)


def given_options(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value not in (None, ())}


def fields_for_file(proposal: Proposal) -> Fields:
    """Returns the proposed fields. Dates need no --ignore, since a file's reader drops them."""
    fields = proposal.fields()
    return replace(fields, ignore=tuple(n for n in fields.ignore if n not in proposal.dates))


def examples_of(
    source: RecordSource, fields: Fields, task: TaskKind, *, is_label_given: bool
) -> Source:
    origin = source.origin
    if fields.label is None:
        raise origin.error("no field is left to be the label: name one in --label")
    note_roles(origin, fields)
    is_named = is_label_given or is_usual_label_name(fields.label)
    mapping, rows = source.read(fields, task, is_label_named=is_named)
    return Source(origin, _examples(rows, mapping, origin), source.length)


def note_roles(origin: Origin, fields: Fields) -> None:
    origin.label = fields.label
    roles = {"label": fields.label, "id": fields.id, "time": fields.time, "weight": fields.weight}
    origin.notes.append("; ".join(f"{role}: {name}" for role, name in roles.items() if name))


def _examples(
    rows: Iterator[FlatRow], mapping: FieldMapping, origin: Origin
) -> Iterator[tuple[int, Example]]:
    database_rows = _DatabaseRows()
    for number, record, change in rows:
        try:
            parts = mapping.parts(record)
            if parts.y is None and not change:  # the row is only predicted
                parts.weight = parts.weight_field = None
            example = parts.example()
        except InvalidInputError as problem:
            origin.refuse_row(problem, number)
            continue
        if not change:
            yield number, example
        elif labelled := database_rows.newly_labelled(example):
            yield number, labelled
        else:
            origin.passed_over[change] += 1


class _DatabaseRows:
    """Follows the changes of database rows, so that each row is learned once, as it was created."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[object, Example] = OrderedDict()

    def newly_labelled(self, row: Example) -> Example | None:
        """Returns the row's example if this change is the first to give it a label."""
        first = row if row.id is None else self._by_id.setdefault(row.id, row)
        if len(self._by_id) > _MAX_REMEMBERED_ROWS:
            self._by_id.popitem(last=False)
        if row.y is None or (first is not row and first.y is not None):
            return None
        if row.id is not None:
            self._by_id[row.id] = Example({}, row.y)
        return Example(first.x, row.y, row.id, time_ms=first.time_ms, weight=first.weight)
