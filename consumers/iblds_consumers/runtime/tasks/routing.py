"""Routes records to streams by their keys."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from iblds.errors import InvalidInputError
from iblds.wire.messages import DEFAULT_STREAM
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Rejection
from iblds_consumers.control.commands import COMMAND_KEY, is_command, is_piece
from iblds_consumers.forwarding import KEY_PREFIX, ForwardedRecord


class RoutedRecords(NamedTuple):
    """A batch of records, split into streams, rejections and commands."""

    streams: dict[str, list[KafkaRecord]]
    """Each stream's records, in offset order."""
    rejections: list[Rejection]
    """The records whose key names no stream."""
    commands: list[KafkaRecord]


@dataclass(frozen=True)
class KeyRouter:
    """Maps a record's key to the name of its stream."""

    max_key_bytes: int
    learner: str | None = None
    """The learner whose forwarded copies are taken. None takes those of any learner."""
    shared_before: int = 0
    """Before this offset, the copies of other learners are taken too."""

    def stream_of(self, key: bytes | None) -> str:
        if not key:
            return DEFAULT_STREAM
        if len(key) > self.max_key_bytes:
            raise InvalidInputError(f"the key is past max_key_bytes ({self.max_key_bytes})")
        with suppress(UnicodeDecodeError):
            # A leading zero byte means a big-endian number, or a schema registry's framing.
            if key[0]:
                return key.decode()
        raise InvalidInputError(
            "the key is not UTF-8 text, and so names no stream: `iblds relay` takes any key"
        )

    def group(self, records: Sequence[KafkaRecord]) -> RoutedRecords:
        by_key: dict[bytes | None, list[KafkaRecord]] = defaultdict(list)
        for record in records:
            by_key[record.key()].append(record)
        reserved = by_key.pop(COMMAND_KEY, [])
        if strays := [item for item in reserved if not is_command(item) and not is_piece(item)]:
            by_key[COMMAND_KEY] = strays
        streams: dict[str, list[KafkaRecord]] = {}
        rejections = []
        for key, key_records in by_key.items():
            try:
                if key and key.startswith(KEY_PREFIX):
                    if not (key_records := self._own_copies(key_records)):
                        continue
                    key = key_records[0].key()
                stream = self.stream_of(key)
            except InvalidInputError as error:
                rejections += [Rejection(record, str(error)) for record in key_records]
                continue
            if stream in streams:
                key_records = sorted(
                    streams[stream] + key_records, key=lambda record: record.offset()
                )
            streams[stream] = key_records
        return RoutedRecords(streams, rejections, list(filter(is_command, reserved)))

    def _own_copies(self, records: list[KafkaRecord]) -> list[KafkaRecord]:
        try:
            copies = list(map(ForwardedRecord, records))
        except ValueError:
            raise InvalidInputError("the key is reserved for forwarded records") from None
        for copy in copies:
            copy.is_shared = self.learner not in (None, copy.learner)
        return [c for c in copies if not c.is_shared or c.offset() < self.shared_before]
