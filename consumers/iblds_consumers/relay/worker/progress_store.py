"""Reads the committed progress of all relays from their state topic."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, KafkaException

from iblds.errors import ClusterError, SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import last_stable_offset, offset_ranges, read_backwards
from iblds.kafka.topics import RELAY
from iblds.storage.formats import Format, T
from iblds_consumers.features.formats import COMMAND_KEY, STAGE_FORMAT, StageProgress
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT, ErasureFilter
from iblds_consumers.relay.join.guard import ACCEPTANCE_FORMAT
from iblds_consumers.relay.join.progress import (
    JOIN_FORMAT,
    SOURCE_FORMAT,
    JoinProgress,
    SourceProgress,
)
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition

_BATCH_SIZE = 5_000
# Topic names contain no space, so these cannot collide with a progress key.
ERASURE_KEY, ACCEPTANCE_KEY = b"erasure ", b"accepted silence"


class ProgressStore:
    """An in-memory view of the relays' state topic: each partition's progress, and the erasures."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._topic = cluster, cluster.settings.state(RELAY)
        self._reader = PartitionReader.committed(cluster, self._fail_on_gap)
        self._reader.start(SourcePartition(self._topic, 0), OFFSET_BEGINNING)
        self._latest: dict[bytes, bytes | None] = {}
        self.position, self.erasures = 0, ErasureFilter()
        self._pending, self.accepted_ms = cluster.settings.pending, 0
        self._entities = SourcePartition(cluster.settings.entities, 0)
        self.stage_commands: dict[bytes, bytes] = {}
        """The commands that the feature stage has yet to carry out, oldest first."""
        self.time_ms: int | None = None
        """The timestamp of the latest progress record."""

    def follow(self, timeout: float = 0) -> None:
        """Reads the next batch of records from the state topic."""
        for _, records, position in self._reader.read(_BATCH_SIZE, timeout):
            self.position = position
            for record in records:
                if record.key().startswith(ERASURE_KEY):
                    timed = ERASURE_FORMAT.deserialize(value) if (value := record.value()) else None
                    self.erasures.put(record.offset(), record.key(), timed)
                elif record.key().startswith(COMMAND_KEY):
                    self.stage_commands[record.key()] = record.value()
                    if record.value() is None:
                        del self.stage_commands[record.key()]
                elif record.key() == ACCEPTANCE_KEY:
                    self.accepted_ms = ACCEPTANCE_FORMAT.deserialize(record.value()).time_ms
                elif b"/" in record.key():
                    self._latest[record.key()], self.time_ms = record.value(), record.timestamp()[1]

    def catch_up(self) -> None:
        """Reads all that is committed by now."""
        end = last_stable_offset(self._cluster, self._topic, 0)
        while self.position < end:
            self.follow(0.1)

    def follow_until(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Reads on until the condition holds. Returns False if the timeout comes first."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.follow(0.1)
        return True

    def sources(self) -> list[SourcePartition]:
        key_parts = (key.decode().rpartition("/") for key in self._latest)
        return [SourcePartition(topic, int(partition)) for topic, _, partition in key_parts]

    def source_progress(self, source: SourcePartition) -> SourceProgress | None:
        return self._deserialize(source, SOURCE_FORMAT)

    def join_progress(self, source: SourcePartition) -> JoinProgress | None:
        return self._deserialize(source, JOIN_FORMAT)

    def stage_progress(self) -> StageProgress | None:
        return self._deserialize(self._entities, STAGE_FORMAT)

    def joins(self) -> list[JoinProgress]:
        sources = (source for source in self.sources() if source.topic == self._pending)
        return list(filter(None, map(self.join_progress, sources)))

    def close(self) -> None:
        self._reader.close()

    def _deserialize(self, source: SourcePartition, format: Format[T]) -> T | None:
        stored = self._latest.get(progress_key(source))
        try:
            return format.deserialize(stored) if stored else None
        except SnapshotError as error:
            raise SnapshotError(f"{self._topic}, at {source}: {error}") from None

    def _fail_on_gap(self, source: SourcePartition, position: int) -> None:
        raise ClusterError(f"{self._topic} has lost records while the relay was running")


def read_progress(cluster: Cluster) -> ProgressStore:
    """Returns a store that holds all that is committed by now, and reads no further."""
    with closing(ProgressStore(cluster)) as store:
        store.catch_up()
    return store


def stored_identity(cluster: Cluster) -> dict[str, str]:
    """Returns the identity of the job that uses this prefix, which is empty if that is unknown.

    Errors are ignored, because a relay must be able to start during a broker fault. The relay
    checks the identity again when it takes over a join.
    """
    topic, join_prefix = cluster.settings.state(RELAY), f"{cluster.settings.pending}/".encode()
    with suppress(KafkaException, TimeoutError, ClusterError, SnapshotError):
        offsets = offset_ranges(cluster, topic)[0] if cluster.describe(topic) else range(0)
        for record in read_backwards(cluster, topic, 0, offsets):
            if (record.key() or b"").startswith(join_prefix) and (stored := record.value()):
                return JOIN_FORMAT.deserialize(stored).job.known_options
    return {}


def progress_key(source: SourcePartition) -> bytes:
    return str(source).encode()
