"""Decodes the values on the examples and queries topics into events and queries."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from iblds.core.events import Event, Example, ProvisionalExample, Query, Served, ServedAnswer, Truth
from iblds.core.values import Identifier, Label, Target
from iblds.errors import InvalidInputError
from iblds.wire.codecs import codec_of, framed
from iblds.wire.envelopes import PROVISIONAL_PREFIX
from iblds.wire.fields import Fields
from iblds.wire.mapping import EventMapping
from iblds.wire.messages import ExampleMessage, M, QueryMessage, encode
from iblds.wire.records import MessageLimits, RecordReader, Registry

T = TypeVar("T")

# The fast path decodes a message with scalar features in one typed pass. The types below cannot
# nest deeper than `_FAST_PATH_DEPTH`, so the fast path needs no nesting check.
_Scalars: TypeAlias = dict[str, float | int | str | bool | None]
_FAST_PATH_DEPTH = 5


class _FastTruth(Truth, frozen=True, forbid_unknown_fields=True):
    """A `Truth` whose test points have only scalar features."""

    tests: list[tuple[_Scalars, Label]] = []  # noqa: RUF012


class _FastServed(Served, frozen=True, forbid_unknown_fields=True):
    """A `Served` with only scalar features."""

    x: _Scalars


class _FastServedAnswer(ServedAnswer, frozen=True, forbid_unknown_fields=True):
    """A `ServedAnswer` that rejects unknown fields, which could hide deep nesting."""


class _FastExampleMessage(ExampleMessage, forbid_unknown_fields=True):
    """An `ExampleMessage` with only scalar features and no unknown fields."""

    x: _Scalars | None = None
    truth: _FastTruth | None = None
    awaiting: _FastServed | None = None
    served: _FastServedAnswer | None = None
    also_served: tuple[_FastServedAnswer, ...] = ()
    version: Literal[1] = 1


class _FastProvisionalExample(ProvisionalExample, forbid_unknown_fields=True):
    """A `ProvisionalExample` with only scalar features and no unknown fields."""

    x: _Scalars


class _FastProvisionalMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A `ProvisionalMessage` of such an example."""

    provisional: _FastProvisionalExample


class _FastQueryMessage(QueryMessage, forbid_unknown_fields=True):
    """A `QueryMessage` with only scalar features and no unknown fields."""

    x: _Scalars | None = None
    version: Literal[1] = 1


class _PlainExample(Example, forbid_unknown_fields=True):
    """An `Example` with scalar features and a label, and no truth or served answers."""

    x: _Scalars
    y: Target
    truth: None = None
    served: None = None
    labelled_ms: None = None
    also_served: tuple[()] = ()
    is_history: None = None  # type: ignore[assignment]


def _decoders(message_type: type[T]) -> tuple[Callable[[bytes], T], ...]:
    """Returns the msgpack and JSON decoders, to be indexed by whether a value starts with `{`."""
    return msgspec.msgpack.Decoder(message_type).decode, msgspec.json.Decoder(message_type).decode


_event_decoders, _query_decoders = _decoders(_FastExampleMessage), _decoders(_FastQueryMessage)
_plain_example_decoders = _decoders(_PlainExample)
_provisional_decoders = _decoders(_FastProvisionalMessage)
_OPENING_BRACE = ord("{")


class Decoder:
    """Decodes Kafka record values into events and queries, enforcing the message limits.

    Messages with scalar features take a typed fast path. All other values go through `RecordReader`
    and `EventMapping`.
    """

    def __init__(
        self,
        limits: MessageLimits,
        fields: Fields,
        *,
        keeps_label: bool = False,
        registry: Registry | None = None,
        examples_topic: str = "",
        queries_topic: str = "",
        on_advice: Callable[[str], None] = lambda advice: None,
    ) -> None:
        self.fields = fields
        self._examples_topic, self._queries_topic = examples_topic, queries_topic
        self._max_bytes, self._read_record = (
            limits.max_message_bytes,
            RecordReader(limits, registry).read,
        )
        self._mapping = EventMapping(fields, keeps_label=keeps_label, on_advice=on_advice)
        self._uses_fast_path = fields.label is None and limits.max_nesting >= _FAST_PATH_DEPTH

    def event(self, value: bytes | None) -> Event:
        if self.is_relays_provisional(value):
            if wrapper := self._decode_fast(value, _provisional_decoders):
                return self._mapping.provisional_fast(wrapper.provisional)
        elif message := self._decode_fast(value, _event_decoders):
            return self._mapping.event_fast(message)
        return self._mapping.event(self._read_record(value, self._examples_topic))

    def is_relays_provisional(self, value: bytes | None) -> bool:
        """Recognizes a provisional example by its prefix, unless flat records are accepted too."""
        return self._uses_fast_path and value is not None and value.startswith(PROVISIONAL_PREFIX)

    def plain_examples(self, values: Sequence[Any]) -> list[Example]:
        """Decodes a whole batch of plain labelled examples that share one format.

        Returns an empty list for any other batch, whose values must then be passed to `event`.
        """
        if self._uses_fast_path and not self._mapping.changes_features:
            with suppress(msgspec.DecodeError, ValueError, RecursionError, TypeError, IndexError):
                if max(map(len, values)) <= self._max_bytes:
                    return list(
                        map(_plain_example_decoders[values[0][0] == _OPENING_BRACE], values)
                    )
        return []

    def query(self, value: bytes | None) -> Query:
        if message := self._decode_fast(value, _query_decoders):
            return self._mapping.query_fast(message)
        return self._mapping.query(self._read_record(value, self._queries_topic))

    def id_in(self, value: bytes | None) -> Identifier | None:
        """Returns a rejected query's id if it is readable, so its sender can get the error."""
        try:
            codec = codec_of(value)
            if codec is framed.CODEC:
                record = self._read_record(value, self._queries_topic)
            else:  # the codec is called directly, because the query may have exceeded a limit
                record = codec.decode(value or b"")
            id = self._mapping.id_in(record)
            encode(id)
        except (InvalidInputError, OverflowError, RecursionError):
            return None
        return id

    def _decode_fast(
        self, value: bytes | None, decoders: Sequence[Callable[[bytes], M]]
    ) -> M | None:
        """Returns None if the value needs the slow path."""
        if self._uses_fast_path and value and len(value) <= self._max_bytes:
            try:
                return decoders[value[0] == _OPENING_BRACE](value)
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass  # the slow path accepts more, and gives better error messages
        return None
