"""One partition of the pending topic on the local disk, where entries can be found by id and time.

It is only a copy. SQLite's unnamed database leaves nothing behind, even after kill -9.
"""

import sqlite3
from collections.abc import Iterable, Sequence

from iblds_consumers.relay.entries import ANSWER, EVENT, LABEL, Entry
from iblds_consumers.relay.matching import NEVER, Row, Step

# Further entries of one id are not looked at, so that a wrong --id cannot stall the join.
_MOST_ROWS_OF_ID = 1_000

_SETUP = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA secure_delete = OFF;
    PRAGMA temp_store = FILE;
    CREATE TABLE entries (number INTEGER PRIMARY KEY, key, kind, time, stamp, stream, body, answer);
    CREATE TABLE work (time, key);
"""
_INDEXES = (
    "CREATE INDEX IF NOT EXISTS by_id ON entries (key, kind)",
    f"CREATE INDEX IF NOT EXISTS by_time ON entries (time, key) WHERE kind = {EVENT}",
)
# The ids for which a step may change something, in the order of their events.
_PLAN = f"""
    INSERT INTO work
    SELECT min(time) AS first, key FROM (
        -- Their wait ends.
        SELECT time, key FROM entries INDEXED BY by_time
        WHERE kind = {EVENT} AND time > :horizon AND time <= :new_horizon AND number < :new_settled
        UNION ALL
        -- They came when it had ended.
        SELECT time, key FROM entries NOT INDEXED
        WHERE number >= :settled AND number < :new_settled AND kind = {EVENT} AND time <= :horizon
        UNION ALL
        -- They have news: a label, an event that others preceded, or an answer that may be late.
        SELECT (
            SELECT time FROM entries
            WHERE key = new.key AND kind = {EVENT} AND number < :new_visible LIMIT 1
        ), key FROM entries AS new NOT INDEXED
        WHERE number >= :visible AND number < :new_visible AND (kind = {LABEL} OR EXISTS (
            SELECT 1 FROM entries AS old
            WHERE old.key = new.key AND old.kind <= {LABEL} AND old.number < new.number
            AND (new.kind = {EVENT} OR old.kind = {LABEL} OR old.time <= :horizon)
        ))
    ) WHERE time IS NOT NULL GROUP BY key ORDER BY first, key
"""
_ROWS_OF_ID = f"""
    SELECT number, kind, time, stamp, stream, body, answer FROM entries
    WHERE key = ? AND number < ? ORDER BY kind, number LIMIT {_MOST_ROWS_OF_ID}
"""
_FIRST_NEEDED = f"""
    SELECT number FROM entries AS old WHERE number < :settled AND (
        (kind != {ANSWER} AND time > :remembered)
        OR (kind = {ANSWER} OR time > :longest) AND EXISTS (
            SELECT 1 FROM entries AS event WHERE event.key = old.key AND event.kind = {EVENT}
            AND (event.time > :horizon OR event.number >= :settled)
        )
    ) ORDER BY number LIMIT 1
"""


class PendingStore:
    def __init__(self, cache_bytes: int) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(f"{_SETUP} PRAGMA cache_size = {-cache_bytes // 1_024};")
        self._cursor = self._db.cursor()

    def add(self, first_number: int, entries: Iterable[Entry]) -> None:
        # sqlite3 binds a bytearray directly, and bytes only after a search for adapters.
        rows = [
            (number, key, kind, time, stamp, stream, bytearray(body), answer and bytearray(answer))
            for number, (key, kind, time, stamp, stream, body, answer) in enumerate(
                entries, first_number
            )
        ]
        self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def count_kinds(self, start: int, end: int) -> dict[int, int]:
        query = "SELECT sum(kind = ?), sum(kind = ?) FROM entries WHERE number >= ? AND number < ?"
        events, labels = self._db.execute(query, (EVENT, LABEL, start, end)).fetchone()
        return {EVENT: events or 0, LABEL: labels or 0}

    def plan(self, before: Step, after: Step, done_up_to: tuple[int, int] | None) -> int:
        """Lists the work of a step. Returns how many of its items lie up to a time and a key."""
        for statement in _INDEXES:  # only now: a restore sorts once, instead of at each insert
            self._db.execute(statement)
        self._db.execute("DELETE FROM work")
        bounds = before._asdict() | {f"new_{name}": own for name, own in after._asdict().items()}
        self._db.execute(_PLAN, bounds)
        query = "SELECT count(*) FROM work WHERE (time, key) <= (?, ?)"
        return int(self._db.execute(query, done_up_to or (NEVER, 0)).fetchone()[0])

    def work(self, start: int, count: int) -> list[tuple[int, int]]:
        query = "SELECT time, key FROM work WHERE rowid > ? ORDER BY rowid LIMIT ?"
        return self._db.execute(query, (start, count)).fetchall()

    def rows_of(self, key: int, visible: int) -> Sequence[Row]:
        return self._cursor.execute(_ROWS_OF_ID, (key, visible)).fetchall()

    def first_needed(self, step: Step, wait: int, margin: int) -> int:
        """An entry stays for a margin after its wait.

        While an event with its id waits it stays longer, or a repeat would count as a first.
        """
        remembered = step.horizon - margin
        bounds = step._asdict() | {"remembered": remembered, "longest": remembered - wait}
        found = self._db.execute(_FIRST_NEEDED, bounds).fetchone()
        return int(found[0]) if found else step.settled

    def forget(self, end: int) -> None:
        self._db.execute("DELETE FROM entries WHERE number < ?", (end,))

    def close(self) -> None:
        self._db.close()
