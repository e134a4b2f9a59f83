"""Maps decoded records to events and queries, for both files and topics."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from iblds.core.events import (
    Event,
    Example,
    LateAnswer,
    LateLabel,
    ProvisionalExample,
    Query,
    WaitingQuery,
)
from iblds.core.nested import flatten
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.wire.codecs.base import Record
from iblds.wire.envelopes import is_message, is_provisional, unwrap
from iblds.wire.fields import FieldMapping, Fields, ParsedRecord, find_name, missing_field_error
from iblds.wire.messages import ExampleMessage, ProvisionalMessage, QueryMessage, convert
from iblds.wire.profile import FieldAdviser


class Unlabelled(Example, kw_only=True):
    """An example from a flat record with no label.

    Most learners reject it, and `why` then explains which field was missing.
    """

    why: str


class EventMapping:
    """Maps iblds messages and the user's flat records to events and queries."""

    def __init__(
        self,
        fields: Fields,
        *,
        keeps_label: bool = False,
        on_advice: Callable[[str], None] = lambda advice: None,
    ) -> None:
        """Flat records are accepted only if `fields` names a label.

        With `keeps_label`, a flat record's label is also a feature.
        `on_advice` is called with advice on the field options, based on the first flat records.
        """
        self._label, self._id = fields.label, fields.id or "id"
        self._fields = FieldMapping(replace(fields, id=self._id))
        self.changes_features = self._fields.changes_features
        self._keeps_label = keeps_label
        self._adviser = FieldAdviser(fields, on_advice)

    def example(self, record: Record) -> Example:
        """Maps an already unwrapped record of a file, where each record is a complete example."""
        if self._is_flat(record):
            return self._fields.parts(flatten(record)).example()
        message = convert(record, ExampleMessage)
        weight = message.weight if "weight" in record else None
        parts = self._fields.parts_of_features(message.x or {}, weight)
        return Example(
            parts.x,
            message.y,
            message.id,
            message.truth,
            time_ms=message.time_ms,
            weight=parts.checked_weight(),
            propensity=message.propensity,
        )

    def event(self, wrapped: Record) -> Event:
        """Maps a record of the examples topic, which may still be in an envelope."""
        if is_provisional(wrapped):
            example = convert(wrapped, ProvisionalMessage).provisional
            self._apply_fields(example, is_learned=True)
            return example
        record, change = unwrap(wrapped)
        if not self._is_flat(record):
            return _to_event(self._to_message(record))
        flat, parsed = self._parse_flat(record)
        if parsed.y is None:
            if change and find_name([str(self._label)], flat):  # an update may add the label
                raise NothingToLearnError(f"unlabelled {change}")
            why = str(missing_field_error("--label", str(self._label), flat))
            return Unlabelled(parsed.x, None, parsed.id, why=why)
        if parsed.x:
            return parsed.example()
        if parsed.id is None:
            raise missing_field_error("--id", self._id, flat)
        return _to_event(convert({"id": parsed.id, "y": parsed.y}, ExampleMessage))

    def event_fast(self, message: ExampleMessage) -> Event:
        """Maps a message whose features are already known to be scalars."""
        if self.changes_features:
            self._apply_fields(message, is_learned=True)
        return _to_event(message)

    def provisional_fast(self, example: ProvisionalExample) -> ProvisionalExample:
        if self.changes_features:
            self._apply_fields(example, is_learned=True)
        return example

    def query(self, wrapped: Record) -> Query:
        """Maps a record of the queries topic, which may still be in an envelope."""
        record, change = unwrap(wrapped)
        if change == "update":
            raise NothingToLearnError(change)
        if self._is_flat(record):
            _, parsed = self._parse_flat(record)
            return Query(parsed.id, parsed.x)
        message = convert(record, QueryMessage)
        self._apply_fields(message, is_learned=message.await_label)
        return _to_query(message)

    def query_fast(self, message: QueryMessage) -> Query:
        """Maps a query whose features are already known to be scalars."""
        if self.changes_features:
            self._apply_fields(message, is_learned=message.await_label)
        return _to_query(message)

    def id_in(self, wrapped: Record) -> Identifier | None:
        """Returns the record's id, or None if it has no text or integer id."""
        record, _ = unwrap(wrapped)
        flat = flatten(record) if self._is_flat(record) else {self._id: record.get("id")}
        id = flat.get(find_name([self._id], flat) or "")
        return id if type(id) in (str, int) else None

    def _is_flat(self, record: Record) -> bool:
        return self._label is not None and not is_message(record, self._fields)

    def _parse_flat(self, record: Record) -> tuple[Mapping[str, Any], ParsedRecord]:
        flat = flatten(record)
        if self._adviser.is_sampling:
            self._adviser.add(flat)
        parsed = self._fields.parts(flat)
        if self._keeps_label:
            parsed.x[str(self._label)] = parsed.y
        return flat, parsed

    def _to_message(self, record: Record) -> ExampleMessage:
        message = convert(record, ExampleMessage)
        self._apply_fields(message, is_learned=True)
        return message

    def _apply_fields(
        self, message: ExampleMessage | QueryMessage | ProvisionalExample, *, is_learned: bool
    ) -> None:
        if message.x is not None:
            parts = self._fields.parts_of_features(message.x, message.weight)
            message.x = parts.x
            if is_learned and parts.weight_field:
                message.weight = parts.checked_weight()


def _to_query(message: QueryMessage) -> Query:
    if message.x is None:
        raise InvalidInputError(
            "a query needs its features in x; for flat records, give the worker a --label"
        )
    return Query(
        message.id,
        message.x,
        message.explain,
        message.await_label,
        message.time_ms,
        message.weight,
        message.reasons,
    )


def _to_event(message: ExampleMessage) -> Event:
    if message.x is not None:
        return Example(
            message.x,
            message.y,
            message.id,
            message.truth,
            message.served,
            message.time_ms,
            message.labelled_ms,
            message.also_served,
            message.is_history,
            message.weight,
            message.propensity,
        )
    if message.id is not None and message.awaiting is not None:
        return WaitingQuery(message.id, message.awaiting)
    if message.id is not None and message.y is not None:
        if message.served is not None:
            return LateAnswer(
                message.id, message.y, message.served, message.also_served, message.weight
            )
        return LateLabel(message.id, message.y)
    raise InvalidInputError(
        "a record needs features in x and a label in y, or an id and a label; "
        "for flat records, name the field in --label"
    )
