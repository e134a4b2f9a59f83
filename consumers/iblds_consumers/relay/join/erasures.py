"""Applies erasures in the relay. An erasure drops the matching events that arrived before it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from iblds.core.erasure import Erasure
from iblds.core.events import Query
from iblds.storage.formats import Format

_decode_query = msgspec.json.Decoder(Query).decode


class TimedErasure(NamedTuple):
    """An erasure, the stream that it applies to (None for all streams), and its time."""

    erasure: Erasure
    stream: str | None
    time_ms: int
    ends: tuple[int, ...] = ()
    """Every event up to that time is before these offsets of the pending partitions, once known."""


ERASURE_FORMAT = Format("relay's erasure", b"rera", TimedErasure)


class ErasureFilter:
    """Holds the erasures that a relay has read, and tests events against them."""

    def __init__(self) -> None:
        self._by_key: dict[bytes, TimedErasure] = {}
        self._erased_at_ms: dict[tuple[str | None, bytes], int] | None = None
        """The time of the latest erasure for each stream and digest. It is built on demand."""
        self._hashers: list[Erasure] = []
        """For each secret, an erasure with all the fields of those that use it."""
        self._secrets: dict[str, bytes] = {"": b""}
        self.missing_secrets: set[str] = set()
        """The ids of the secrets that `add_secret` must supply before an event is tested."""
        self.latest_ms = -1
        self.next_offset = 0
        """The offset after the last erasure read from the relays' state topic."""

    def put(self, offset: int, key: bytes, timed: TimedErasure | None) -> None:
        """Applies a record of the state topic. None deletes the erasure."""
        if timed is None:
            self._by_key.pop(key, None)
        else:
            self._by_key[key], self.latest_ms = timed, max(self.latest_ms, timed.time_ms)
            self.missing_secrets |= {timed.erasure.secret_id} - self._secrets.keys()
        self._erased_at_ms, self.next_offset = None, offset + 1

    def add_secret(self, secret_id: str, secret: bytes) -> None:
        self._secrets[secret_id] = secret
        self.missing_secrets.discard(secret_id)

    def is_erased(self, stream: str, timestamp: int, query: bytes) -> bool:
        """Returns whether an erasure made at or after the event's `timestamp` matches the event."""
        if self._erased_at_ms is None:
            self._erased_at_ms = self._build_index()
        event = _decode_query(query)
        return any(
            timestamp <= self._erased_at_ms.get((scope, digest), -1)
            for hasher in self._hashers
            for digest in hasher.digests_of(event.id, event.x)
            for scope in (None, stream)
        )

    def updates(
        self, read_until_ms: int, ends: Mapping[int, int], log_starts: Mapping[int, int]
    ) -> Iterator[tuple[bytes, TimedErasure | None]]:
        """Yields the records that bound new erasures, and delete those that can match no more.

        All events up to `read_until_ms` are before `ends`, and none is left before `log_starts`.
        """
        for key, timed in self._by_key.items():
            if not timed.ends:
                if timed.time_ms < read_until_ms:
                    yield key, timed._replace(ends=tuple(map(ends.__getitem__, sorted(ends))))
            elif all(log_starts.get(number, 0) >= end for number, end in enumerate(timed.ends)):
                yield key, None

    def _build_index(self) -> dict[tuple[str | None, bytes], int]:
        erased_at_ms, fields = {}, dict[str, frozenset[str]]()
        for erasure, stream, time_ms, _ in sorted(self._by_key.values(), key=lambda t: t.time_ms):
            erased_at_ms.update({(stream, digest): time_ms for digest in erasure.digests})
            fields[erasure.secret_id] = erasure.fields.union(fields.get(erasure.secret_id, ()))
        self._hashers = [
            Erasure(names, secret_id=secret_id, secret=self._secrets[secret_id])
            for secret_id, names in fields.items()
        ]
        return erased_at_ms
