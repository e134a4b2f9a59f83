"""Keeps every version of a table's rows on local disk, and finds the one that held at a time.

The table is only a copy. Its file is unnamed, so even kill -9 leaves nothing behind.
"""

import sqlite3
from bisect import bisect_right, insort
from typing import Any, NamedTuple

import msgspec

from iblds.core.values import as_category
from iblds.errors import InvalidInputError, quoted
from iblds.features.checks import check_storable
from iblds.limits import Limits
from iblds.wire.fields import category_of

Row = dict[str, Any]
UNDATED, LATEST = -(2**63), 2**63 - 1
"""The time of a row that has none, and that of an event that has none."""
MAX_ROW_BYTES = 50_000
# What a topic got within this time of its first record counts as its initial load.
_INITIAL_LOAD_MS = 86_400_000
_LIMITS = Limits()
_SETUP_SQL = """
    PRAGMA cache_size = -32768;
    PRAGMA journal_mode = OFF;
    PRAGMA secure_delete = OFF;
    PRAGMA temp_store = FILE;
    CREATE TABLE versions (key, time, row, has_past, record_key, PRIMARY KEY (key, time))
        WITHOUT ROWID;
    CREATE INDEX by_record_key ON versions (record_key) WHERE record_key IS NOT NULL;
"""
_ADD_SQL = """
    INSERT INTO versions VALUES (?, ?, ?, ?, ?) ON CONFLICT (key, time)
    DO UPDATE SET row = excluded.row, record_key = excluded.record_key
"""
_CURRENT_SQL = (
    "SELECT time, row FROM versions WHERE key = ? AND time <= ? ORDER BY time DESC LIMIT 1"
)
_FIRST_SQL = "SELECT time, row, has_past FROM versions WHERE key = ? ORDER BY time LIMIT 1"
_LATEST_RECORD_KEY_SQL = "SELECT record_key FROM versions WHERE key = ? ORDER BY time DESC LIMIT 1"
_KEYS_OF_RECORD_SQL = """
    SELECT key FROM versions AS version WHERE record_key = ?
    AND time = (SELECT max(time) FROM versions WHERE key = version.key)
"""

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Row).decode


class Match(NamedTuple):
    """The row that an event gets."""

    row: Row
    may_be_later: bool
    """Whether the row may be newer than the event, because the source lacks older versions."""


class LookupTable:
    """Rows by key and time. Versions may come in any order, and of equal times the last counts."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SETUP_SQL)
        self._truncations_ms: list[int] = []
        self.first_ms, self.last_ms = LATEST, UNDATED
        self.width = 0
        self.starts_with_load = False
        """Whether the first rows may be older than their times say, as in a topic."""
        self.has_only_latest = False
        """Whether the source keeps only each key's latest version, as an export does."""

    def add(
        self,
        key: bytes,
        time_ms: int,
        row: Row,
        *,
        has_past: bool = False,
        record_key: bytes | None = None,
    ) -> None:
        """`has_past` is whether the source may have lost earlier versions of the row.

        `record_key` is for a row whose tombstone will have another key than the row.
        """
        check_storable(row, _LIMITS)
        if len(encoded := _encode(row)) > MAX_ROW_BYTES:
            raise InvalidInputError(
                f"the row exceeds {MAX_ROW_BYTES:,} bytes: --ignore some fields"
            )
        self._write(key, time_ms, encoded, has_past, record_key)
        self.width = max(self.width, len(row))
        self.first_ms, self.last_ms = min(self.first_ms, time_ms), max(self.last_ms, time_ms)

    def delete(self, key: bytes, time_ms: int) -> None:
        # Debezium's tombstone repeats its delete, at a time by which the key may be in use again.
        latest = self._db.execute(_CURRENT_SQL, (key, LATEST)).fetchone()
        if latest is None or latest[1] is not None:
            self._write(key, time_ms, None, False, None)

    def truncate(self, time_ms: int) -> None:
        """Deletes the rows from before this time."""
        insort(self._truncations_ms, time_ms)

    def keys_of_record(self, record_key: bytes) -> list[bytes]:
        return [key for (key,) in self._db.execute(_KEYS_OF_RECORD_SQL, (record_key,))]

    def is_record_key(self, key: bytes) -> bool:
        """Tells whether the key has a row whose record had the same key."""
        return self._db.execute(_LATEST_RECORD_KEY_SQL, (key,)).fetchall() == [(None,)]

    def find(self, key: bytes, time_ms: int) -> Match | None:
        """Returns the version of that time, or the earliest if the source may have lost that."""
        if current := self._db.execute(_CURRENT_SQL, (key, time_ms)).fetchone():
            since_ms, row = current
            if row is None or (self._truncations_ms and self._is_truncated(since_ms, time_ms)):
                return None
            return Match(_decode(row), since_ms == UNDATED or time_ms == LATEST)
        since_ms, row, has_past = self._db.execute(_FIRST_SQL, (key,)).fetchone() or (0, None, 0)
        is_of_initial_load = self.starts_with_load and since_ms < self.first_ms + _INITIAL_LOAD_MS
        is_loaded_later = is_of_initial_load and time_ms < self.first_ms
        if row is not None and (has_past or is_loaded_later or self.has_only_latest):
            return Match(_decode(row), True)
        return None

    def counts(self) -> tuple[int, int]:
        """Returns how many keys there are, and how many versions."""
        keys, versions = self._db.execute(
            "SELECT count(*), total(n) FROM (SELECT count(*) AS n FROM versions GROUP BY key)"
        ).fetchone()
        return keys, int(versions)

    def close(self) -> None:
        self._db.close()

    def _write(self, *values: object) -> None:
        try:
            self._db.execute(_ADD_SQL, values)
        except sqlite3.OperationalError as error:
            raise OSError(f"a table of --lookup cannot be stored in TMPDIR: {error}") from None

    def _is_truncated(self, since_ms: int, time_ms: int) -> bool:
        times = self._truncations_ms
        return bisect_right(times, since_ms) < bisect_right(times, time_ms)


def key_of(value: object) -> bytes | None:
    """Returns one spelling for 7, "7" and 7.0, and None for a missing value."""
    text = category_of("", value.strip() if isinstance(value, str) else value)
    if isinstance(text, str):
        return as_category(text).encode(errors="surrogatepass") or None
    if text is None or isinstance(text, float):
        return None
    raise InvalidInputError(f"a key must be text or a number, not {quoted(value)}")
