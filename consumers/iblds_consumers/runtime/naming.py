"""How a record's key names its stream."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from iblds.errors import InvalidInputError
from iblds.wire.messages import DEFAULT_STREAM
from iblds_consumers.contract import Record, Rejection


@dataclass(frozen=True)
class Naming:
    max_key_bytes: int
    fixed: str | None = None

    def stream_of(self, key: bytes | None) -> str:
        if self.fixed or not key:
            return self.fixed or DEFAULT_STREAM
        if len(key) > self.max_key_bytes:
            raise InvalidInputError(f"the key is past max_key_bytes ({self.max_key_bytes})")
        with suppress(UnicodeDecodeError):
            if key[0]:  # else it is a big-endian number, or in a schema registry's framing
                return key.decode()
        raise InvalidInputError(
            "the key is not UTF-8 text, and so names no stream: `iblds relay` and --one-stream "
            "take any key"
        )

    def group(self, records: Sequence[Record]) -> tuple[dict[str, list[Record]], list[Rejection]]:
        """Each stream's records in their order, and the records whose key names none."""
        by_key: dict[bytes | None, list[Record]] = defaultdict(list)
        for record in records:
            by_key[record.key()].append(record)
        streams: dict[str, list[Record]] = {}
        rejections = []
        for key, own in by_key.items():
            try:
                stream = self.stream_of(key)
            except InvalidInputError as error:
                rejections += [Rejection(record, str(error)) for record in own]
                continue
            if stream in streams:
                own = sorted(streams[stream] + own, key=lambda record: record.offset())
            streams[stream] = own
        return streams, rejections
