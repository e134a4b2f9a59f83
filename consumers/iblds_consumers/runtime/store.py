"""A role's state topic: reading a partition whole, and writing in one transaction."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import closing, suppress

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.reading import read_to_end
from iblds_consumers.runtime.layout import StateRecord, StoredPartition
from iblds_consumers.runtime.settings import Role

log = logging.getLogger(__name__)

_UNCOMMITTED = {"isolation.level": "read_uncommitted"}
_COMMITTED = {"isolation.level": "read_committed"}
# Long enough for the broker to abort the transaction of a worker that died inside one.
_PENDING_SECONDS = 60.0

Fence = tuple[dict[int, int], object]


class StateStore:
    def __init__(self, cluster: Cluster, role: Role, timeout: float = 60.0) -> None:
        self._cluster = cluster
        self._role = role
        self._timeout = timeout
        self.topic = cluster.settings.state(role.name)
        self.group = cluster.settings.group(role.name)
        self._transactional_id = f"{self.group}.{uuid.uuid4()}"
        self._producer: Producer | None = None

    def read_settled(
        self, partition: int, is_cancelled: Callable[[], bool] = lambda: False
    ) -> tuple[StoredPartition, bool]:
        """Waits out any open transaction. Also says whether the group has ever committed."""
        with closing(self._cluster.consumer(self.group, _COMMITTED)) as consumer:
            asked = [TopicPartition(self._role.input_topic, partition)]
            (committed,) = consumer.committed(asked, timeout=_PENDING_SECONDS)
        if committed.error:
            raise KafkaException(committed.error)
        # The committed view would end at an open transaction, and hide later ones behind it.
        _, end = self.watermarks(self.topic, partition)
        return self.read(partition, end, is_cancelled), committed.offset >= 0

    def read(
        self, partition: int, end: int = 0, is_cancelled: Callable[[], bool] = lambda: False
    ) -> StoredPartition:
        stored = StoredPartition()
        ends = {partition: end}
        for message in read_to_end(self._cluster, self.topic, ends, is_cancelled=is_cancelled):
            stored.apply(message.key(), message.value())
        return stored

    def watermarks(self, topic: str, partition: int) -> tuple[int, int]:
        group = self._cluster.settings.group("reader")
        with closing(self._cluster.consumer(group, _UNCOMMITTED)) as consumer:
            marks = consumer.get_watermark_offsets(
                TopicPartition(topic, partition), REQUEST_SECONDS
            )
        if marks is None:
            raise TimeoutError(f"no offsets for {topic}")
        return marks

    def write(
        self,
        records: Iterable[tuple[int, StateRecord]],
        fence: Fence | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """All or nothing. `fence` holds input offsets and the group metadata to send them under.

        The broker refuses the offsets of a member that has been replaced, and with them its stale
        snapshots. After an error the outcome is unknown, so the caller must write again.
        """
        # A producer is not trusted after a failure. Its successor ends what it left open.
        producer, self._producer = self._producer, None
        outcome: Future[Producer] = Future()

        def attempt(everything: list[tuple[int, StateRecord]]) -> None:
            try:
                outcome.set_result(self._transact(producer, everything, fence))
            except Exception as error:
                outcome.set_exception(error)

        # On a thread that can be abandoned: after a broker's restart, librdkafka 2.16 has been
        # seen to wait in send_offsets_to_transaction for ever, whatever its timeout.
        threading.Thread(target=attempt, args=(list(records),), daemon=True).start()
        deadline = time.monotonic() + 2 * self._timeout
        while not wait([outcome], 0.002).done:
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the transaction hangs"))
            meanwhile()
        self._producer = outcome.result()

    def _transact(
        self, producer: Producer | None, records: list[tuple[int, StateRecord]], fence: Fence | None
    ) -> Producer:
        producer = self._new_producer() if producer is None else producer
        try:
            producer.begin_transaction()
            for partition, (key, value) in records:
                producer.produce(self.topic, value, key, partition)
            if fence:
                offsets, metadata = fence
                places = [TopicPartition(self._role.input_topic, *pair) for pair in offsets.items()]
                producer.send_offsets_to_transaction(places, metadata, self._timeout)
            log.debug("checkpoint sent")
            producer.commit_transaction(self._timeout)
        except KafkaException:
            with suppress(KafkaException):
                producer.abort_transaction(2)
            raise
        return producer

    def _new_producer(self) -> Producer:
        milliseconds = int(self._timeout * 1_000)
        required = {
            "transactional.id": self._transactional_id,
            "transaction.timeout.ms": milliseconds,
            "message.timeout.ms": milliseconds,
            "socket.timeout.ms": milliseconds - 100,
            # One transaction must fit in the queue, however large its snapshots are.
            "queue.buffering.max.kbytes": 2**31 - 1,
            "queue.buffering.max.messages": 0,
            # Starting over from the bootstrap servers is what brings on that hang.
            "metadata.recovery.strategy": "none",
        }
        producer = self._cluster.producer(required, compression_type="lz4", batch_size=200_000)
        producer.init_transactions(self._timeout)
        return producer
