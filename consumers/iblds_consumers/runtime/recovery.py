"""From a state partition back to a task, or to a refusal that names the way out."""

import logging
import threading
from typing import NamedTuple

from confluent_kafka import KafkaException

from iblds.errors import ClusterError, SettingsError, SnapshotError, quoted
from iblds.kafka.cluster import Cluster, TopicInfo
from iblds.kafka.reading import bounds_of, committed_offset, is_refusal
from iblds_consumers.contract import Application, Place, Processor, may_be_same_topic
from iblds_consumers.runtime.continuity import check_same_reading
from iblds_consumers.runtime.layout import Manifest, StoredPartition
from iblds_consumers.runtime.ledger import Ledger
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.store import StateStore
from iblds_consumers.runtime.task import Naming, Task

log = logging.getLogger(__name__)


class Recovered(NamedTuple):
    task: Task[Processor]
    chunk_counts: dict[str, int]


class Recovery:
    def __init__(
        self,
        cluster: Cluster,
        store: StateStore,
        ledger: Ledger,
        role: Role,
        topic: TopicInfo,
        application: Application[Processor],
        max_key_bytes: int,
    ) -> None:
        self._cluster, self._store, self._role, self._topic = cluster, store, role, topic
        self._ledger, self._application, self._max_key_bytes = ledger, application, max_key_bytes

    def recover(self, partition: int, cancelled: threading.Event) -> Recovered | None:
        """Runs beside the polling loop, and outlasts a broker that is away. None if cancelled."""
        while not cancelled.is_set():
            try:
                has_committed = self._has_committed(partition)
                stored = self._store.read_settled(partition, cancelled.is_set)
                held = bounds_of(self._cluster, self._role.input_topic, [partition])[partition]
                first, end = held.start, held.stop
            except (KafkaException, TimeoutError) as error:
                if isinstance(error, KafkaException) and is_refusal(error):
                    raise
                log.warning("restore delayed", extra={"partition": partition, "cause": str(error)})
                cancelled.wait(1)
                continue
            if not cancelled.is_set():
                manifest = self._manifest(stored, partition, has_committed)
                if manifest and not first <= manifest.resume_offset <= end:
                    raise self.gap(partition, manifest.resume_offset)
                recovered = self._task(stored, partition, manifest, first)
                recovered.task.backlog_end = end
                return recovered
        return None

    def check_topic(self) -> None:
        """That the input topic is still the one that this worker started on."""
        self._compare(self._topic, self._cluster.require(self._role.input_topic))

    def _has_committed(self, partition: int) -> bool:
        """The group's offsets tell it for a checkpoint of release 0.1, which kept no ledger."""
        group, topic = self._store.group, self._role.input_topic
        self._ledger.catch_up()
        return bool(self._ledger.position(group, partition)) or (
            committed_offset(self._cluster, group, topic, partition) is not None
        )

    def _compare(self, expected: TopicInfo, found: TopicInfo) -> None:
        topic = self._role.input_topic
        if not may_be_same_topic(found.id, expected.id):
            raise self._refusal(f"the topic {topic} was deleted and created again")
        if found.partitions != expected.partitions:
            raise self._refusal(
                f"the partition count of {topic} went from {expected.partitions} to "
                f"{found.partitions}, which moves streams away from their models"
            )

    def gap(self, partition: int, offset: int) -> ClusterError:
        return self._refusal(
            f"{self._role.input_topic} partition {partition} no longer holds offset {offset}, "
            "where the checkpoint resumes: retention has removed input that was not processed"
        )

    def _manifest(
        self, stored: StoredPartition, partition: int, has_committed: bool
    ) -> Manifest | None:
        try:
            manifest: Manifest | None = stored.manifest()
        except SnapshotError as error:
            raise SnapshotError(
                f"{self._store.topic} partition {partition}: {error}; to discard all state, run "
                f"{self._role.command('reset --all')}"
            ) from None
        if manifest is None:
            if has_committed:
                raise ClusterError(
                    f"{self._store.topic} has no checkpoint for partition {partition}, although "
                    f"one was written: to start afresh, run {self._role.command('reset --all')}"
                )
            return None
        self._compare(TopicInfo(manifest.topic_id, manifest.partitions), self._topic)
        return manifest

    def _task(
        self, stored: StoredPartition, partition: int, manifest: Manifest | None, first: int
    ) -> Recovered:
        role, place = self._role, Place(self._topic.id, partition)
        naming = Naming(self._max_key_bytes, role.stream_of(partition))
        check_same_reading(role, partition, manifest, stored.chunks.keys())
        offset, label = (manifest.resume_offset, manifest.label) if manifest else (first, None)
        task = Task(self._application, place, naming, offset, role.label or label)
        for stream in stored.chunks:
            try:
                task.restore(stream, stored.snapshot(stream))
            except (SnapshotError, SettingsError) as error:
                raise type(error)(
                    f"stream {quoted(stream)}: {error}; or discard the stream with "
                    f"{self._role.command('reset STREAM')}"
                ) from None
        return Recovered(task, stored.chunk_counts())

    def _refusal(self, problem: str) -> ClusterError:
        return ClusterError(
            f"{problem}. Run {self._role.command('resume')} to keep the state and go on, or "
            f"{self._role.command('reset --all')} to start afresh"
        )
