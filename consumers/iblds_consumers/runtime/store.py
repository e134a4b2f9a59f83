"""A role's state topic: reading a partition whole, once no transaction is open on it."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.reading import read_to_end
from iblds_consumers.runtime.layout import StoredPartition
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.writer import WRITER_HEADER, Writer

log = logging.getLogger(__name__)

_UNCOMMITTED = {"isolation.level": "read_uncommitted"}
_COMMITTED = {"isolation.level": "read_committed"}
_LONGEST_PATIENCE = 10.0


class StateStore:
    def __init__(self, cluster: Cluster, role: Role, timeout: float = 60.0) -> None:
        self._cluster = cluster
        self._role = role
        self._timeout = timeout
        self.topic = cluster.settings.state(role.name)
        self.group = cluster.settings.group(role.name)
        self.writer = Writer(cluster, role, timeout)

    def read_settled(
        self, partition: int, is_cancelled: Callable[[], bool] = lambda: False
    ) -> tuple[StoredPartition, bool]:
        """Waits out any open transaction. Also says whether the group has ever committed."""
        with closing(self._cluster.consumer(self.group, _UNCOMMITTED)) as consumer:
            asked = [TopicPartition(self._role.input_topic, partition)]
            (committed,) = consumer.committed(asked, timeout=REQUEST_SECONDS)
        if committed.error:
            raise KafkaException(committed.error)
        self.wait_until_settled(partition, is_cancelled)
        return self.read(partition, is_cancelled), committed.offset >= 0

    def read(
        self, partition: int, is_cancelled: Callable[[], bool] = lambda: False
    ) -> StoredPartition:
        stored = StoredPartition()
        for message in read_to_end(
            self._cluster, self.topic, [partition], is_cancelled=is_cancelled
        ):
            stored.apply(message.key(), message.value())
        return stored

    def watermarks(self, topic: str, partition: int) -> tuple[int, int]:
        with self._reader(_UNCOMMITTED) as consumer:
            marks = consumer.get_watermark_offsets(
                TopicPartition(topic, partition), REQUEST_SECONDS
            )
        if marks is None:
            raise TimeoutError(f"no offsets for {topic}")
        return marks

    def wait_until_settled(self, partition: int, is_cancelled: Callable[[], bool]) -> int:
        """Returns the offset up to which the partition is settled.

        The committed view ends at an open transaction, and hides later ones behind it.
        """
        _, end = self.watermarks(self.topic, partition)
        place, since = TopicPartition(self.topic, partition), time.monotonic()
        with self._reader(_COMMITTED) as consumer:
            while not is_cancelled():
                _, stable = consumer.get_watermark_offsets(place, REQUEST_SECONDS) or (0, 0)
                if stable >= end:
                    break
                if time.monotonic() - since > min(self._timeout, _LONGEST_PATIENCE):
                    self._abort_transaction_at(TopicPartition(self.topic, partition, stable))
                    since = time.monotonic()
                time.sleep(0.1)
        return end

    def _abort_transaction_at(self, place: TopicPartition) -> None:
        """Ends a transaction that the broker will not.

        Kafka 4.4 drops the end marker of a partition that has no leader at that moment, which
        leaves the transaction open for ever. An abort under the same id writes a new marker.
        Discarding a checkpoint is always safe: the one before it stands.
        """
        with self._reader(_UNCOMMITTED) as consumer:
            consumer.assign([place])
            first = consumer.poll(REQUEST_SECONDS)
        writer = None if first is None else dict(first.headers() or ()).get(WRITER_HEADER)
        if isinstance(writer, bytes):
            log.warning("aborting a stuck checkpoint", extra={"partition": place.partition})
            self.writer.abort(writer.decode(), place.partition)

    def _reader(self, isolation: dict[str, str]) -> closing[Consumer]:
        return closing(self._cluster.consumer(self._cluster.settings.group("reader"), isolation))
