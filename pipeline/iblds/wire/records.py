"""Decodes a Kafka record's value into a dict, enforcing the limits on size and nesting."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.settings import check_ranges, setting
from iblds.wire.codecs import codec_of, framed
from iblds.wire.codecs.base import Record
from iblds.wire.nesting import exceeds_depth


class KafkaRecord(Protocol):
    """The methods of a Kafka message that processing logic may use without importing Kafka."""

    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def offset(self) -> int: ...
    def timestamp(self) -> tuple[int, int]: ...


class Registry(Protocol):
    """A schema registry client, which decodes values that start with a schema id."""

    def read(self, value: bytes, subject: str) -> Any: ...

    def format_of(self, value: bytes, subject: str) -> str: ...


@dataclass(frozen=True)
class MessageLimits:
    """The limits on the size and nesting depth of an incoming message."""

    max_message_bytes: int = setting(262_144, "Maximum size of an example or a query.", minimum=1)
    max_nesting: int = setting(
        32, "Maximum depth of nested maps and lists in a message.", minimum=2
    )

    def __post_init__(self) -> None:
        check_ranges(self)


class RecordReader:
    """Decodes a value in any wire format into a dict, and rejects one that exceeds a limit."""

    def __init__(
        self,
        limits: MessageLimits,
        registry: Registry | None = None,
        sample_keys: Callable[[str], Iterable[bytes]] = lambda topic: (),
    ) -> None:
        """`sample_keys` returns some keys of a topic, which show how its keys are encoded."""
        self.limits, self.registry, self.sample_keys = limits, registry, sample_keys

    def read(self, value: bytes | None, topic: str = "") -> Record:
        """The record's `topic` tells a schema registry in which context to look."""
        max_bytes, max_depth = self.limits.max_message_bytes, self.limits.max_nesting
        if value is None:
            raise NothingToLearnError("tombstone")
        if not value:
            raise InvalidInputError("the record is empty")
        if len(value) > max_bytes:
            raise InvalidInputError(f"{len(value)} bytes is past max_message_bytes ({max_bytes})")
        codec = codec_of(value)
        try:
            if codec is framed.CODEC and self.registry:
                record = self.registry.read(value, f"{topic}-value")
            else:
                record = codec.decode(value)
            if not isinstance(record, dict):
                raise InvalidInputError("the schema describes a single value, not a record")
            if codec.depth_bound(value) <= max_depth or not exceeds_depth(record, max_depth):
                return record
        except RecursionError:
            pass
        raise InvalidInputError(f"the message is nested past max_nesting ({max_depth})")
