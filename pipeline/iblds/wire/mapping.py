"""From records to events. A line of a file and a value on a topic take this same way."""

from iblds.core.events import Event, Example, LateLabel, Query, WaitingQuery
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError
from iblds.wire.codecs.base import Record
from iblds.wire.envelopes import is_message
from iblds.wire.fields import FieldMapping, Fields
from iblds.wire.messages import ExampleMessage, QueryMessage, convert


class EventMapping:
    def __init__(self, fields: Fields, *, awaits_labels: bool = False) -> None:
        """Records may be flat once `fields` names a label.

        With `awaits_labels`, a flat query waits for its label, and of a labelled flat record only
        the id and the label count.
        """
        self._fields = FieldMapping(fields)
        self._takes_flat = fields.label is not None
        self._awaits_labels = awaits_labels

    def example(self, record: Record) -> Example:
        """For a file, where each record stands by itself."""
        if self._is_flat(record):
            return self._fields.example(record)
        message = self._message(record)
        return Example(message.x or {}, message.y, message.id, message.truth)

    def event(self, record: Record) -> Event:
        if not self._is_flat(record):
            return event_in(self._message(record))
        flat = self._fields.example(record)
        if flat.y is not None and (self._awaits_labels or not flat.x):
            return event_in(ExampleMessage(y=flat.y, id=flat.id))
        return flat

    def query(self, record: Record) -> Query:
        if self._is_flat(record):
            flat = self._fields.example(record)
            return Query(flat.id, flat.x, await_label=self._awaits_labels)
        message = convert(record, QueryMessage)
        if message.x is None:
            raise InvalidInputError("a query needs its features in x")
        x = self._fields.features(message.x)
        return Query(message.id, x, message.explain, message.await_label)

    def id_in(self, record: Record) -> Identifier | None:
        found = self._fields.example(record).id if self._is_flat(record) else record.get("id")
        return found if type(found) in (str, int) else None

    def _is_flat(self, record: Record) -> bool:
        return self._takes_flat and not is_message(record, self._fields)

    def _message(self, record: Record) -> ExampleMessage:
        message = convert(record, ExampleMessage)
        if message.x is not None:
            message.x = self._fields.features(message.x)
        return message


def event_in(message: ExampleMessage) -> Event:
    if message.x is not None:
        return Example(message.x, message.y, message.id, message.truth)
    if message.id is not None and message.awaiting is not None:
        return WaitingQuery(message.id, message.awaiting)
    if message.id is not None and message.y is not None:
        return LateLabel(message.id, message.y)
    raise InvalidInputError("a record needs features and a label, or an id and a label")
