"""From the bytes on a topic to events."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from iblds.core.events import Event, Example, Query, Served, ServedAnswer, Truth
from iblds.core.values import Identifier, Label, Target
from iblds.errors import InvalidInputError
from iblds.wire.codecs import codec_of, framed
from iblds.wire.fields import Fields
from iblds.wire.mapping import EventMapping
from iblds.wire.messages import ExampleMessage, M, QueryMessage, encode
from iblds.wire.records import MessageLimits, RecordReader, Registry

T = TypeVar("T")

# The usual message is read in one typed pass. These types leave no room for deeper nesting.
_Scalars: TypeAlias = dict[str, float | int | str | bool | None]
_USUAL_LEVELS = 5


class _UsualTruth(Truth, frozen=True, forbid_unknown_fields=True):
    tests: list[tuple[_Scalars, Label]] = []  # noqa: RUF012


class _UsualServed(Served, frozen=True, forbid_unknown_fields=True):
    x: _Scalars


class _UsualAnswer(ServedAnswer, frozen=True, forbid_unknown_fields=True):
    pass


class _UsualMessage(ExampleMessage, forbid_unknown_fields=True):
    x: _Scalars | None = None
    truth: _UsualTruth | None = None
    awaiting: _UsualServed | None = None
    served: _UsualAnswer | None = None
    also_served: tuple[_UsualAnswer, ...] = ()
    version: Literal[1] = 1


class _UsualQuery(QueryMessage, forbid_unknown_fields=True):
    x: _Scalars | None = None
    version: Literal[1] = 1


class _PlainExample(Example, forbid_unknown_fields=True):
    x: _Scalars
    y: Target
    truth: None = None
    served: None = None
    labelled_ms: None = None
    also_served: tuple[()] = ()


def _decoders(kind: type[T]) -> tuple[Callable[[bytes], T], ...]:
    return msgspec.msgpack.Decoder(kind).decode, msgspec.json.Decoder(kind).decode


_usual_events, _usual_queries = _decoders(_UsualMessage), _decoders(_UsualQuery)
_plain_examples = _decoders(_PlainExample)
_OPENING_BRACE = ord("{")


class Decoder:
    def __init__(
        self,
        limits: MessageLimits,
        fields: Fields,
        *,
        awaits_labels: bool = False,
        keeps_label: bool = False,
        registry: Registry | None = None,
        tell: Callable[[str], None] = lambda advice: None,
    ) -> None:
        self._most_bytes, self._record = (
            limits.max_message_bytes,
            RecordReader(limits, registry).read,
        )
        self._mapping = EventMapping(
            fields, awaits_labels=awaits_labels, keeps_label=keeps_label, tell=tell
        )
        self._expects_usual = fields.label is None and limits.max_nesting >= _USUAL_LEVELS

    def event(self, value: bytes | None) -> Event:
        if usual := self._usual(value, _usual_events):
            return self._mapping.usual_event(usual)
        return self._mapping.event(self._record(value))

    def plain_examples(self, values: Sequence[Any]) -> list[Example]:
        """Their events, if each is just features with a label, in one encoding. Else none."""
        if self._expects_usual and not self._mapping.changes_features:
            with suppress(msgspec.DecodeError, ValueError, RecursionError, TypeError, IndexError):
                if max(map(len, values)) <= self._most_bytes:
                    return list(map(_plain_examples[values[0][0] == _OPENING_BRACE], values))
        return []

    def query(self, value: bytes | None) -> Query:
        if usual := self._usual(value, _usual_queries):
            return self._mapping.usual_query(usual)
        return self._mapping.query(self._record(value))

    def id_in(self, value: bytes | None) -> Identifier | None:
        """The id of a refused query, if that much can be read: its sender is waiting."""
        try:
            codec = codec_of(value)
            read = self._record if codec is framed.CODEC else codec.decode  # past any limit
            found = self._mapping.id_in(read(value or b""))
            encode(found)
        except (InvalidInputError, OverflowError, RecursionError):
            return None
        return found

    def _usual(self, value: bytes | None, decoders: Sequence[Callable[[bytes], M]]) -> M | None:
        if self._expects_usual and value and len(value) <= self._most_bytes:
            try:
                return decoders[value[0] == _OPENING_BRACE](value)
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass  # the long way accepts more, and explains what it does not
        return None
