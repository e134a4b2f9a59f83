"""Wire records and their codec: a msgpack map or a JSON object, told apart by the first byte."""

import json
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

import msgspec

from iblds.errors import InvalidInputError
from iblds.examples import Identifier, Label, Neighbor, Truth
from iblds.records import Fields, FlatReader
from iblds.settings import check_ranges, setting

VERSION = 1
DEFAULT_STREAM = "default"
# A query may carry this header; its answer then carries it back.
CORRELATION_HEADER = "correlation-id"
# What we write stays well under Kafka's default limit of 1 MB a record.
LARGEST_RECORD = 900_000

M = TypeVar("M")


class Encoding(Enum):
    MSGPACK = "msgpack"
    JSON = "json"


@dataclass(frozen=True)
class MessageLimits:
    max_message_bytes: int = setting(262_144, "Size of an example or a query.", least=1)
    max_nesting: int = setting(32, "Levels of maps and lists in a message.", least=2)

    def __post_init__(self) -> None:
        check_ranges(self)


class Awaiting(msgspec.Struct, frozen=True):
    """A query that waits for its label, with the answer that was served and by which learner."""

    x: dict[str, Any]
    y: Label | None
    learner: str


class ExampleMessage(msgspec.Struct, omit_defaults=True, gc=False):
    """An example; or without `x`, a late label; or a worker's note of an `awaiting` query."""

    x: dict[str, Any] | None = None
    y: Label | float | None = None
    id: Identifier | None = None
    truth: Truth | None = None
    awaiting: Awaiting | None = None
    version: int = VERSION


class Query(msgspec.Struct, omit_defaults=True, gc=False):
    id: Identifier | None = None
    x: dict[str, Any] | None = None
    explain: bool = False
    await_label: bool = False
    version: int = VERSION


class Answer(msgspec.Struct, omit_defaults=True):
    id: Identifier | None
    y: Label | None
    proba: dict[str, float]
    examples: int
    """How many examples the model had learned."""
    learner: str
    neighbors: list[Neighbor] | None = None
    error: str | None = None
    warning: str | None = None


class _PlainExample(ExampleMessage, forbid_unknown_fields=True):
    pass


_ENCODERS = {Encoding.MSGPACK: msgspec.msgpack.encode, Encoding.JSON: msgspec.json.encode}
_MSGPACK_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)


def encode(message: object, encoding: Encoding = Encoding.MSGPACK) -> bytes:
    return _ENCODERS[encoding](message)


def encoding_of(value: bytes | None) -> Encoding:
    return Encoding.MSGPACK if value and value[0] in _MSGPACK_MAPS else Encoding.JSON


def decode(value: bytes | None, kind: type[M]) -> M:
    """Reads one of our own messages, such as an answer."""
    return _convert(_decode_map(value), kind)


class Decoder:
    """Reads what users send. With `fields.label` set, records may also be flat."""

    def __init__(
        self, limits: MessageLimits, fields: Fields, *, awaits_labels: bool = False
    ) -> None:
        self._limits = limits
        self._flat = FlatReader(fields)
        self._takes_flat = fields.label is not None
        self._is_plain = fields == Fields()
        self._awaits_labels = awaits_labels
        self._from_msgpack = msgspec.msgpack.Decoder(_PlainExample).decode
        self._from_json = msgspec.json.Decoder(_PlainExample).decode

    def example(self, value: bytes | None) -> ExampleMessage:
        if self._is_plain and value and len(value) <= self._limits.max_message_bytes:
            try:
                plain = (self._from_json if value[0] == 123 else self._from_msgpack)(value)
                if plain.version == VERSION:
                    return plain
            except _UNREADABLE:
                pass  # the long way accepts more, and explains what it does not
        record = self._checked_map(value)
        if self._is_flat(record):
            flat = self._flat.example(record)
            is_late_label = flat.y is not None and (self._awaits_labels or not flat.x)
            return ExampleMessage(None if is_late_label else flat.x, flat.y, flat.id)
        message = _convert(record, ExampleMessage)
        if message.x is not None:
            message.x = self._flat.features(message.x)
        return message

    def query(self, value: bytes | None) -> Query:
        record = self._checked_map(value)
        if self._is_flat(record):
            flat = self._flat.example(record)
            return Query(flat.id, flat.x, await_label=self._awaits_labels)
        query = _convert(record, Query)
        if query.x is not None:
            query.x = self._flat.features(query.x)
        return query

    def id_in(self, value: bytes | None) -> Identifier | None:
        """The id of a refused query, if that much can be read: its sender is waiting."""
        try:
            record = _decode_map(value)
            found = self._flat.example(record).id if self._is_flat(record) else record.get("id")
            encode(found)
        except _UNREADABLE:
            return None
        return found if type(found) in (str, int) else None

    def _is_flat(self, record: dict[str, Any]) -> bool:
        if not self._takes_flat or record.keys() == {"id", "y"}:
            return False
        return not isinstance(record.get("x", record.get("awaiting")), dict)

    def _checked_map(self, value: bytes | None) -> dict[str, Any]:
        limits = self._limits
        if value and len(value) > limits.max_message_bytes:
            raise InvalidInputError(
                f"{len(value)} bytes is past max_message_bytes ({limits.max_message_bytes})"
            )
        record = _decode_map(value)
        level: list[Any] = [record]
        for _ in range(limits.max_nesting):
            inner = (v for item in level for v in (item.values() if type(item) is dict else item))
            level = [item for item in inner if type(item) is dict or type(item) is list]
            if not level:
                return record
        raise InvalidInputError(f"the message is nested past max_nesting ({limits.max_nesting})")


def _decode_map(value: bytes | None) -> dict[str, Any]:
    if not value:
        raise InvalidInputError("the record is empty")
    try:
        if encoding_of(value) is Encoding.MSGPACK:
            return msgspec.msgpack.decode(value, type=dict[str, Any])
        return decode_json_object(value)
    except RecursionError:
        raise InvalidInputError("the message is nested past max_nesting") from None
    except _UNREADABLE as error:
        raise InvalidInputError(f"not a JSON object or a msgpack map: {error}") from None


def decode_json_object(text: bytes | str) -> dict[str, Any]:
    try:
        record = msgspec.json.decode(text)
    except msgspec.DecodeError:
        record = json.loads(text)  # also reads the NaN that Python writes, and a byte-order mark
        msgspec.msgpack.encode(record)  # but lets half a surrogate pair through, which this refuses
    if not isinstance(record, dict):
        raise ValueError(f"found {type(record).__name__}")
    return record


def _convert(record: dict[str, Any], kind: type[M]) -> M:
    version = record.get("version", VERSION)
    if version != VERSION:
        raise InvalidInputError(f"this release reads messages of version {VERSION} only")
    try:
        return msgspec.convert(record, kind)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error).replace("$.", "")) from None
