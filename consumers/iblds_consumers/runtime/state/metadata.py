"""The metadata store: a compacted topic, named `ledger`, that all of a job's workers share.

It holds what must outlast both a changelog topic and a consumer group's offsets, which Kafka lets
expire: which partitions have had a checkpoint, how far queries have been answered, which learner
answers them, and what the budgets have flagged.
A position is written after the work it describes, so it is never ahead.
"""

import threading
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from confluent_kafka import OFFSET_BEGINNING, Message

from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.kafka.reconnect import ReconnectingConsumer
from iblds.kafka.topic_validation import TopicKind
from iblds.kafka.topics import READER, ensure_topic
from iblds.serving.budget import BudgetState
from iblds.serving.job_interface import JobInterface
from iblds.storage.formats import Format
from iblds_consumers.learner.setup import SETUP_FORMAT, LearnerSetup

T = TypeVar("T")


class Position(NamedTuple):
    """The offset that a consumer group has reached in one partition."""

    topic_id: str
    offset: int
    term: int = 0
    """For queries, the term of the champion that wrote this position."""
    learner: str = ""
    """For queries, the name of the learner that wrote this position."""


class Registration(NamedTuple):
    """The options with which a learner's most recent worker was started."""

    metrics_name: str
    """The name that the learner has in the `learner` field of answers and label of metrics."""
    is_shadow: bool
    predates_blocking: bool = False
    """Whether release 0.2 started the job, which therefore need not say whether it blocks."""


class Champion(NamedTuple):
    """The learner that answers queries: the first to start, or the last to be promoted."""

    name: str
    term: int
    """The number of promotions so far."""


class ExportPosition(NamedTuple):
    """The input position that a model had reached when it was exported."""

    topic_id: str
    partition: int
    last_offset: int
    forwarded: dict[str, int] | None = None
    """The same for the partitions from which records were forwarded."""


class MetadataKey(NamedTuple, Generic[T]):
    """A key in the metadata store, with the format of its value."""

    key: str
    format: Format[T]


_POSITION_FORMAT = Format("consumer position", b"lpos", Position)
_REGISTRATION_FORMAT = Format("learner registration", b"lcrd", Registration)
_BUDGET_FORMAT = Format("budget", b"lbud", BudgetState)
_EXPORT_FORMAT = Format("export position", b"lcpy", ExportPosition)
CHAMPION = MetadataKey("champion", Format("champion", b"lchp", Champion))
JOB_INTERFACE = MetadataKey("job", Format("job interface", b"ljob", JobInterface))
AUDIT_RETENTION = MetadataKey("audit", Format("audit retention", b"laud", int))
"""For how many milliseconds `iblds explain` finds an event. Only a job with a relay has it."""


def position_key(group: str, partition: int) -> MetadataKey[Position]:
    return MetadataKey(f"{partition}/{group}", _POSITION_FORMAT)


def registration_key(learner: str) -> MetadataKey[Registration]:
    return MetadataKey(f"card/{learner}", _REGISTRATION_FORMAT)


def budget_key(stream: str) -> MetadataKey[BudgetState]:
    return MetadataKey(f"budget/{stream}", _BUDGET_FORMAT)


def setup_key(learner: str) -> MetadataKey[LearnerSetup]:
    return MetadataKey(f"setup/{learner}", SETUP_FORMAT)


def export_key(digest: str, stream: str) -> MetadataKey[ExportPosition]:
    return MetadataKey(f"copy/{digest}/{stream}", _EXPORT_FORMAT)


class MetadataStore:
    """A key-value store on the `ledger` topic, read through an in-memory copy."""

    def __init__(self, cluster: Cluster, outbox: Outbox | None = None) -> None:
        """Without an outbox, the store is read-only."""
        self._cluster, self._outbox = cluster, outbox
        self._latest: dict[bytes | None, tuple[int, bytes | None]] = {}
        self._read_up_to, self._catch_up_lock = OFFSET_BEGINNING, threading.Lock()
        self._update_lock = threading.Lock()
        self._follower: ReconnectingConsumer | None = None
        self._defaults: dict[str, Any] = {}
        self.topic = cluster.settings.ledger
        if outbox:
            ensure_topic(cluster, self.topic, 1, TopicKind.STATE)

    @classmethod
    def writable(cls, cluster: Cluster) -> Self:
        """Creates a store with a producer of its own. It reads nothing until `catch_up`."""
        return cls(cluster, Outbox(cluster.producer(linger_ms=0)))

    def catch_up(self) -> None:
        """Reads the topic up to its current end. Any thread may call this."""
        with self._catch_up_lock:
            retained = offset_ranges(self._cluster, self.topic, [0])[0]
            unread = range(max(self._read_up_to, retained.start), retained.stop)
            self._apply(read_offsets(self._cluster, self.topic, {0: unread}, are_stable=True))
            self._read_up_to = retained.stop

    def follow(self, timeout: float = 0) -> None:
        """Reads the records that have arrived since the last call. Only one thread may call it."""
        if self._follower is None:
            group = self._cluster.settings.group(READER)
            self._follower = self._cluster.reconnecting_consumer(
                group, {"auto.offset.reset": "earliest"}, fetch_wait_max_ms=500
            )
            self._follower.start(self.topic, 0, self._read_up_to)
        self._apply(record for record in self._follower.read(1_000, timeout) if not record.error())

    def close(self) -> None:
        if self._follower:
            self._follower.close()

    def read(self, key: MetadataKey[T]) -> T | None:
        """Returns a key's value as of the last `catch_up` or `follow`."""
        _, value = self._latest.get(key.key.encode(), (0, None))
        return key.format.deserialize(value) if value else self._defaults.get(key.key)

    def offset_of(self, key: MetadataKey[T]) -> int:
        """Returns the offset of a key's latest record, or -1 if it has none."""
        return self._latest.get(key.key.encode(), (-1, None))[0]

    def names_under(self, prefix: str) -> list[str]:
        """Returns the rest of each key that starts with `prefix` and has a value."""
        start = prefix.encode()
        with self._update_lock:
            keys = [key for key, (_, value) in self._latest.items() if key and value]
        return [key.removeprefix(start).decode() for key in keys if key.startswith(start)]

    def set_default(self, key: MetadataKey[T], value: T) -> None:
        """Sets what `read` returns while the topic has no value for the key. Nothing is sent."""
        self._defaults[key.key] = value

    def write(self, key: MetadataKey[T], value: T | None) -> None:
        """Sends a value without waiting for its delivery. None deletes the key."""
        if self._outbox:
            serialized = None if value is None else key.format.serialize(value)
            self._outbox.send(self.topic, key.key.encode(), serialized, 0)

    def flush(self) -> None:
        if self._outbox and not self._outbox.flush(60):
            raise ClusterError(f"{self.topic} could not be written: try again")

    def _apply(self, records: Iterable[Message]) -> None:
        for record in records:
            key, offset = record.key(), record.offset() or 0
            with self._update_lock:
                if offset >= self._latest.get(key, (0, None))[0]:
                    self._latest[key] = offset, record.value()


def read_metadata(cluster: Cluster) -> MetadataStore:
    """Returns a read-only metadata store that is up to date, or empty if its topic is missing."""
    metadata = MetadataStore(cluster)
    if cluster.describe(metadata.topic):
        metadata.catch_up()
    return metadata
