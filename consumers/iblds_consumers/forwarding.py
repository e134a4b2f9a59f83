"""Defines the copies by which a learner moves a record to its stream's home partition.

The home is where murmur2 puts the stream's name. A copy may be written twice after a crash, so it
names its original, and the stream takes each original once.

A learner takes its own copies. It also takes those of other learners from before its first start,
because they lie in their true order with the commands, and its own come after all of those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from iblds.wire.records import KafkaRecord

KEY_PREFIX = b"\0forwarded\0"
"""No stream's name starts with a zero byte."""
MAX_FORWARDED_BYTES = 950_000
"""With its key and header, a copy stays within a broker's default limit."""
_HEADER, _VALUE_HEADER = "original", "original-value"


class ForwardingState(NamedTuple):
    """What a partition's checkpoint holds about forwarding."""

    homes: tuple[int, ...] = ()
    """The partitions that it has forwarded records to."""
    shared_before: int = 0
    """The partition's end offset at the learner's first start."""


class Forward(NamedTuple):
    """An output that asks for a record to be copied to its stream's home partition."""

    record: KafkaRecord
    source: str
    """Identifies the topic and the partition of the record."""
    home: int

    def key(self, learner: str, stream: str) -> bytes:
        return KEY_PREFIX + "\0".join((learner, self.source, stream)).encode()

    def headers(self) -> list[tuple[str, Any]]:
        return [(_HEADER, b"%d %d" % (self.record.offset(), self.record.timestamp()[1]))]

    def headers_with_value(self) -> list[tuple[str, Any]]:
        """Returns headers that carry the value too, so other readers of a user's topic see none."""
        return [*self.headers(), (_VALUE_HEADER, self.record.value())]


class ForwardedRecord:
    """A copy, which has the key and the timestamp of its original."""

    def __init__(self, copy: Any) -> None:
        """Raises `ValueError` for a record that only resembles a copy."""
        self._copy = copy
        names = copy.key().removeprefix(KEY_PREFIX).decode()
        self.learner, self.source, self.stream = names.split("\0", 2)
        headers = dict(copy.headers() or ())
        original = headers.get(_HEADER) or b""
        self.source_offset, self._time_ms = map(int, original.split())
        if max(abs(self.source_offset), abs(self._time_ms)) > 2**62:
            raise ValueError("not an offset and a time")
        self.value: Callable[[], bytes | None] = copy.value
        if _VALUE_HEADER in headers:
            self.value = partial(headers.get, _VALUE_HEADER)
        self.offset = copy.offset
        self.is_shared = False
        """Whether another learner wrote it."""
        self.is_emptied = False

    def emptied(self) -> "ForwardedRecord":
        """Returns a copy with no value. It still marks its original as taken."""
        empty = ForwardedRecord(self._copy)
        empty.value, empty.is_shared, empty.is_emptied = lambda: None, self.is_shared, True
        return empty

    def key(self) -> bytes:
        return str(self.stream).encode()

    def timestamp(self) -> tuple[int, int]:
        return self._copy.timestamp()[0], self._time_ms

    def topic(self) -> Any:
        return self._copy.topic()

    def partition(self) -> Any:
        return self._copy.partition()


def source_of(topic_id: str, partition: int) -> str:
    return f"{topic_id}:{partition}"


def without_repeats(records: Sequence[KafkaRecord], taken: dict[str, int]) -> list[KafkaRecord]:
    """Leaves out repeated copies, and updates `taken`: the offsets taken from each source."""
    return [r for r in records if not isinstance(r, ForwardedRecord) or _take(r, taken)]


def _take(copy: ForwardedRecord, taken: dict[str, int]) -> bool:
    """Marks a copy's original as taken, and returns whether the copy is new.

    For this learner's copies, the highest offset is enough. Another learner may have begun to
    forward at any offset, so its copies are tracked as a range.
    """
    source, offset = copy.source, copy.source_offset
    first, last = f"{source} from", f"{source} to"
    if offset <= taken.get(source, -1):
        return False
    if not copy.is_shared:
        taken[source] = offset
        return not taken.get(first, 0) <= offset <= taken.get(last, -1)
    if is_new := offset > taken.get(last, -1):
        taken[first], taken[last] = taken.get(first, offset), offset
    return is_new
