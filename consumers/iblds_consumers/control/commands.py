"""Defines the commands, which are records in the examples topic so that a replay repeats them.

A command's key is not valid UTF-8, so it cannot name a stream. Its value has a format version and a
checksum, like stored state.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias

import msgspec

from iblds.core.erasure import Erasure
from iblds.errors import SnapshotError
from iblds.storage.formats import Format
from iblds.wire.records import KafkaRecord

COMMAND_KEY = b"\xffiblds command"


class Reset(msgspec.Struct, frozen=True, tag="reset"):
    """Discards one stream's state in one consumer."""

    consumer: str
    stream: str


class Import(msgspec.Struct, frozen=True, tag="import"):
    """Gives one stream of one learner a model that was sent in earlier records."""

    consumer: str
    stream: str
    pieces: list[int]
    """The offsets of the records that hold the serialized state."""
    replaces: bool
    """Whether the import may replace an existing model."""


class Rollback(msgspec.Struct, frozen=True, tag="rollback"):
    """Makes every learner rebuild one stream without the records from `start` up to `end`."""

    stream: str
    start: int
    end: int | None
    """The first offset to keep again. None leaves out all records up to the command."""


class Forget(msgspec.Struct, frozen=True, tag="forget"):
    """Makes every learner erase the matching data from one stream, or from all if it is None."""

    stream: str | None
    erasure: Erasure
    consumer: str | None = None
    """Set in the copy that a learner sends after its forwarded records, which is for it alone."""

    def covers(self, stream: str) -> bool:
        return self.stream in (None, stream)

    def is_for(self, consumer: str | None) -> bool:
        return self.consumer in (None, consumer)


class EndOfHistory(msgspec.Struct, frozen=True, tag="end of history"):
    """Tells every learner that a relay has written all of a job's history to this partition."""


Command: TypeAlias = Reset | Import | Rollback | Forget | EndOfHistory

COMMAND_FORMAT: Format[Command] = Format("command", b"cmnd", Command)  # type: ignore[arg-type]
PIECE_FORMAT = Format("piece of an import", b"piec", bytes)


def is_command(record: KafkaRecord) -> bool:
    return record.key() == COMMAND_KEY and COMMAND_FORMAT.matches(record.value() or b"")


def is_piece(record: KafkaRecord) -> bool:
    """Whether the record holds a piece of the state for an `Import`."""
    return record.key() == COMMAND_KEY and PIECE_FORMAT.matches(record.value() or b"")


def commands_among(records: Iterable[KafkaRecord]) -> Iterator[Command]:
    """Yields the commands among the records, skipping those that cannot be deserialized."""
    for record in filter(is_command, records):
        with suppress(SnapshotError):
            yield COMMAND_FORMAT.deserialize(record.value() or b"")
