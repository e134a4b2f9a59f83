"""From the bytes on a topic to events, within the limits on a message."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgspec

from iblds.core.events import Event, Query, Served, Truth
from iblds.core.values import Identifier, Label
from iblds.errors import InvalidInputError
from iblds.settings import check_ranges, setting
from iblds.wire.codecs import codec_of
from iblds.wire.codecs.base import Record
from iblds.wire.fields import Fields
from iblds.wire.mapping import EventMapping, event_in
from iblds.wire.messages import ExampleMessage, encode
from iblds.wire.nesting import is_nested_past


@dataclass(frozen=True)
class MessageLimits:
    max_message_bytes: int = setting(262_144, "Size of an example or a query.", least=1)
    max_nesting: int = setting(32, "Levels of maps and lists in a message.", least=2)

    def __post_init__(self) -> None:
        check_ranges(self)


# The usual message is read in one typed pass. These types leave no room for deeper nesting.
_Scalars: TypeAlias = dict[str, float | int | str | bool | None]
_USUAL_LEVELS = 5


class _UsualTruth(Truth, frozen=True, forbid_unknown_fields=True):
    tests: list[tuple[_Scalars, Label]] = []  # noqa: RUF012


class _UsualServed(Served, frozen=True, forbid_unknown_fields=True):
    x: _Scalars


class _UsualMessage(ExampleMessage, forbid_unknown_fields=True):
    x: _Scalars | None = None
    truth: _UsualTruth | None = None
    awaiting: _UsualServed | None = None
    version: Literal[1] = 1


_usual_json = msgspec.json.Decoder(_UsualMessage).decode
_usual_msgpack = msgspec.msgpack.Decoder(_UsualMessage).decode
_OPENING_BRACE = ord("{")


class Decoder:
    def __init__(
        self, limits: MessageLimits, fields: Fields, *, awaits_labels: bool = False
    ) -> None:
        self._limits = limits
        self._mapping = EventMapping(fields, awaits_labels=awaits_labels)
        self._expects_usual = fields == Fields() and limits.max_nesting >= _USUAL_LEVELS

    def event(self, value: bytes | None) -> Event:
        if self._expects_usual and value and len(value) <= self._limits.max_message_bytes:
            try:
                usual = (_usual_json if value[0] == _OPENING_BRACE else _usual_msgpack)(value)
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass  # the long way accepts more, and explains what it does not
            else:
                return event_in(usual)
        return self._mapping.event(self.record(value))

    def query(self, value: bytes | None) -> Query:
        return self._mapping.query(self.record(value))

    def id_in(self, value: bytes | None) -> Identifier | None:
        """The id of a refused query, if that much can be read: its sender is waiting."""
        try:
            found = self._mapping.id_in(codec_of(value).decode(value or b""))
            encode(found)
        except (InvalidInputError, OverflowError, RecursionError):
            return None
        return found

    def record(self, value: bytes | None) -> Record:
        most_bytes, most_levels = self._limits.max_message_bytes, self._limits.max_nesting
        if not value:
            raise InvalidInputError("the record is empty")
        if len(value) > most_bytes:
            raise InvalidInputError(f"{len(value)} bytes is past max_message_bytes ({most_bytes})")
        codec = codec_of(value)
        try:
            record = codec.decode(value)
            if codec.most_levels(value) <= most_levels or not is_nested_past(record, most_levels):
                return record
        except RecursionError:
            pass
        raise InvalidInputError(f"the message is nested past max_nesting ({most_levels})")
