"""Joins a query with its late label. They may arrive in either order, and each id joins once."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import msgspec

from iblds.core.events import Served
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError
from iblds.job.policy import LabelPolicy
from iblds.settings import check_ranges, setting

# A clock moves only as far as this many consecutive records agree.
_RECORDS_TO_MOVE_CLOCK = 3
# A waiting label counts as this large at least, which bounds the number of tiny ones.
_MIN_LABEL_BYTES = 32


@dataclass(frozen=True)
class WaitingLimits:
    """Limits on the queries of one stream that wait for a label."""

    max_waiting: int = setting(100_000, "Queries of one stream that wait for a label.", minimum=1)
    max_wait: float = setting(
        86_400.0, "Seconds of record time that a query may wait for its label.", minimum=0
    )
    max_waiting_bytes: int = setting(
        64_000_000,
        "Size of one stream's waiting queries, and of its labels that came before their queries.",
        minimum=1,
    )

    def __post_init__(self) -> None:
        check_ranges(self)

    @property
    def policy(self) -> LabelPolicy[Any]:
        """The learner has no default label: a query whose wait ends is dropped."""
        return LabelPolicy(int(min(self.max_wait * 1_000, 2**63)))


class BufferEntry(msgspec.Struct, array_like=True, gc=False):
    """A waiting query, a waiting label, or the id of a finished join."""

    id: str
    since: int
    query: Served | None = None
    label: Any = None
    size: int = 0


class JoinBufferState(msgspec.Struct):
    """The contents of a `JoinBuffer`, as a snapshot stores them."""

    clock: int = 0
    queries: list[BufferEntry] = []
    labels: list[BufferEntry] = []
    joined: list[BufferEntry] = []
    expired_queries: int = 0
    unmatched_labels: int = 0
    recent_times: list[int] = []
    query_clock: int = 0
    recent_query_times: list[int] = []


class _Clock:
    """A time that follows records' timestamps, and that one wrong timestamp cannot move."""

    def __init__(self, time_ms: int, recent_times: list[int]) -> None:
        self.time_ms, self.recent_times = time_ms, list(recent_times)

    def observe(self, timestamp: int) -> bool:
        """Returns whether the clock has moved."""
        (recent := self.recent_times).append(timestamp)
        del recent[:-_RECORDS_TO_MOVE_CLOCK]
        if timestamp <= self.time_ms or len(recent) < _RECORDS_TO_MOVE_CLOCK:
            return False
        if (agreed := min(recent)) <= self.time_ms:
            return False
        self.time_ms = agreed
        return True


class JoinBuffer:
    """Holds one stream's queries and labels until their counterparts arrive.

    Its clocks follow the records' timestamps, so a replay expires the same entries. After an outage
    of the learner, all labels are read before their queries. So labels wait by the clock of the
    queries alone, and a label that waits is never dropped to make room.
    """

    def __init__(self, limits: WaitingLimits, state: JoinBufferState) -> None:
        self._limits, self._policy = limits, limits.policy
        self._clock = _Clock(state.clock, state.recent_times)
        self._query_clock = _Clock(state.query_clock, state.recent_query_times)
        self._expired_queries = state.expired_queries
        self._unmatched_labels = state.unmatched_labels
        # Joined ids are kept too, as a crash can repeat a query and a producer can repeat a label.
        self._queries, self._labels, self._joined = (
            OrderedDict((entry.id, entry) for entry in entries)
            for entries in (state.queries, state.labels, state.joined)
        )
        self._query_bytes = sum(entry.size for entry in state.queries)
        self._label_bytes = sum(entry.size for entry in state.labels)
        self.has_overflowed = False
        """Set when a query is dropped to make room. The caller reports it, and clears this."""

    @property
    def is_empty(self) -> bool:
        return not (
            self._queries or self._labels or self._expired_queries or self._unmatched_labels
        )

    def is_waiting(self, id: Identifier) -> bool:
        return str(id) in self._queries

    def add_query(self, id: Identifier, query: Served, size: int, time_ms: int) -> Any:
        """Returns the query's label if that arrived first, and otherwise buffers the query.

        A match becomes final only when `settle` is called.
        """
        key, since = str(id), self._advance(time_ms)
        if self._query_clock.observe(time_ms):
            self._expire_labels()
        if waiting := self._labels.get(key):
            if self._policy.is_in_time(waiting.since, time_ms):
                return waiting.label
            self._label_bytes -= self._labels.pop(key).size
            self._unmatched_labels += 1
        if key not in self._joined and key not in self._queries:
            self._queries[key] = BufferEntry(key, since, query, None, size)
            self._query_bytes += size
            self._make_room()
        return None

    def add_label(self, id: Identifier, label: object, time_ms: int) -> Served | None:
        """Returns the label's query if that is waiting, and otherwise buffers the label.

        Raises `InvalidInputError` if there is no room for it.
        """
        key, since = str(id), self._advance(time_ms)
        if waiting := self._queries.get(key):
            if self._policy.is_in_time(waiting.since, time_ms):
                return waiting.query
            self._unmatched_labels += 1
        elif key not in self._joined and key not in self._labels:
            size = max(len(key) + len(str(label)), _MIN_LABEL_BYTES)
            if self._label_bytes + size > (max_bytes := self._limits.max_waiting_bytes):
                raise InvalidInputError(
                    "the labels that wait for their queries are past max_waiting_bytes "
                    f"({max_bytes})"
                )
            self._labels[key] = BufferEntry(key, since, None, label, size)
            self._label_bytes += size
        return None

    def settle(self, id: Identifier) -> None:
        """Records an id as joined, and removes its query and label."""
        key = str(id)
        if waiting := self._queries.pop(key, None):
            self._query_bytes -= waiting.size
        if waiting := self._labels.pop(key, None):
            self._label_bytes -= waiting.size
        self._joined[key] = BufferEntry(key, self._clock.time_ms)
        while len(self._joined) > self._limits.max_waiting:
            self._joined.popitem(last=False)

    def totals(self) -> dict[str, int]:
        return {
            "waiting_queries": len(self._queries),
            "waiting_labels": len(self._labels),
            "expired_queries": self._expired_queries,
            "unmatched_labels": self._unmatched_labels,
        }

    def state(self) -> JoinBufferState:
        queries, labels, joined = (
            list(entries.values()) for entries in (self._queries, self._labels, self._joined)
        )
        return JoinBufferState(
            self._clock.time_ms,
            queries,
            labels,
            joined,
            self._expired_queries,
            self._unmatched_labels,
            list(self._clock.recent_times),
            self._query_clock.time_ms,
            list(self._query_clock.recent_times),
        )

    def _advance(self, timestamp: int) -> int:
        """Expires what has waited too long, and returns the time from which a new entry waits."""
        clock = self._clock
        if clock.observe(timestamp):
            for query in self._pop_expired(self._queries, clock.time_ms):
                self._query_bytes -= query.size
                self._expired_queries += 1
            self._pop_expired(self._joined, clock.time_ms)
        return timestamp if timestamp > clock.time_ms else clock.time_ms

    def _expire_labels(self) -> None:
        for label in self._pop_expired(self._labels, self._query_clock.time_ms):
            self._label_bytes -= label.size
            self._unmatched_labels += 1

    def _pop_expired(
        self, entries: OrderedDict[str, BufferEntry], now_ms: int
    ) -> list[BufferEntry]:
        is_in_time, expired = self._policy.is_in_time, []
        while entries and not is_in_time((oldest := next(iter(entries.values()))).since, now_ms):
            expired.append(entries.pop(oldest.id))
        # An entry that is stamped far in the future must not keep those behind it from expiring.
        if entries and not is_in_time(self._clock.time_ms, oldest.since):
            entries.move_to_end(oldest.id)
        return expired

    def _make_room(self) -> None:
        queries, limits = self._queries, self._limits
        while len(queries) > limits.max_waiting or self._query_bytes > limits.max_waiting_bytes:
            self._query_bytes -= queries.popitem(last=False)[1].size
            self._expired_queries += 1
            self.has_overflowed = True
