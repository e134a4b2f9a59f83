"""A role's state topic: reading a partition whole, and writing in one transaction."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.reading import read_to_end
from iblds_consumers.runtime.layout import StateRecord, StoredPartition
from iblds_consumers.runtime.settings import Role

log = logging.getLogger(__name__)

_UNCOMMITTED = {"isolation.level": "read_uncommitted"}
_COMMITTED = {"isolation.level": "read_committed"}
_WRITER_HEADER = "transactional-id"
_LONGEST_PATIENCE = 10.0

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
        self._aborting = threading.Lock()

    def read_settled(
        self, partition: int, is_cancelled: Callable[[], bool] = lambda: False
    ) -> tuple[StoredPartition, bool]:
        """Waits out any open transaction. Also says whether the group has ever committed."""
        with closing(self._cluster.consumer(self.group, _UNCOMMITTED)) as consumer:
            asked = [TopicPartition(self._role.input_topic, partition)]
            (committed,) = consumer.committed(asked, timeout=REQUEST_SECONDS)
        if committed.error:
            raise KafkaException(committed.error)
        self._wait_until_settled(partition, is_cancelled)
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

    def _wait_until_settled(self, partition: int, is_cancelled: Callable[[], bool]) -> None:
        """The committed view ends at an open transaction, and hides later ones behind it."""
        _, end = self.watermarks(self.topic, partition)
        place, since = TopicPartition(self.topic, partition), time.monotonic()
        with self._reader(_COMMITTED) as consumer:
            while not is_cancelled():
                _, stable = consumer.get_watermark_offsets(place, REQUEST_SECONDS) or (0, 0)
                if stable >= end:
                    return
                if time.monotonic() - since > min(self._timeout, _LONGEST_PATIENCE):
                    self._abort_transaction_at(TopicPartition(self.topic, partition, stable))
                    since = time.monotonic()
                time.sleep(0.1)

    def _abort_transaction_at(self, place: TopicPartition) -> None:
        """Ends a transaction that the broker will not.

        Kafka 4.4 drops the end marker of a partition that has no leader at that moment, which
        leaves the transaction open for ever. An abort under the same id writes a new marker.
        Discarding a checkpoint is always safe: the one before it stands.
        """
        with self._reader(_UNCOMMITTED) as consumer:
            consumer.assign([place])
            first = consumer.poll(REQUEST_SECONDS)
        writer = None if first is None else dict(first.headers() or ()).get(_WRITER_HEADER)
        if isinstance(writer, bytes):
            log.warning("aborting a stuck checkpoint", extra={"partition": place.partition})
            with self._aborting:  # two producers of one id would fence each other
                producer = self._new_producer(writer.decode())
                producer.begin_transaction()
                producer.produce(
                    self.topic, b"", b"aborted", place.partition, headers={_WRITER_HEADER: writer}
                )
                producer.flush(self._timeout)
                producer.abort_transaction(self._timeout)

    def _reader(self, isolation: dict[str, str]) -> closing[Consumer]:
        return closing(self._cluster.consumer(self._cluster.settings.group("reader"), isolation))

    def _transact(
        self, producer: Producer | None, records: list[tuple[int, StateRecord]], fence: Fence | None
    ) -> Producer:
        producer = self._new_producer(self._transactional_id) if producer is None else producer
        try:
            producer.begin_transaction()
            headers: dict[str, str | bytes | None] = {_WRITER_HEADER: self._transactional_id}
            for partition, (key, value) in records:
                producer.produce(self.topic, value, key, partition, headers=headers)
            if fence:
                # Once past the fence, the transaction must show as open to the next owner.
                if producer.flush(self._timeout):
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the broker is away"))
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

    def _new_producer(self, transactional_id: str) -> Producer:
        milliseconds = int(self._timeout * 1_000)
        required = {
            "transactional.id": transactional_id,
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
