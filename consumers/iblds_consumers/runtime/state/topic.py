"""Reads a consumer's changelog topic, waiting for open transactions where necessary."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import TopicPartition

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.reading import last_stable_offset, offset_ranges, read_offsets, read_to_end
from iblds.kafka.topics import READER
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.layout import (
    MANIFEST_FORMAT,
    MANIFEST_KEY,
    ChangelogKey,
    Manifest,
    StoredPartition,
    StreamRecords,
)
from iblds_consumers.runtime.state.local_store import LocalStateStore
from iblds_consumers.runtime.state.restorer import ChangelogRestorer
from iblds_consumers.runtime.state.writer import WRITER_HEADER, TransactionalWriter

log = logging.getLogger(__name__)

_UNCOMMITTED = {"isolation.level": "read_uncommitted"}
_MAX_WAIT_SECONDS = 10.0
_FIRST_RANGE_LENGTH = 64


class ChangelogTopic:
    """A consumer's changelog topic. It reads partitions, and holds the topic's writer."""

    def __init__(
        self,
        cluster: Cluster,
        role: ConsumerRole,
        timeout: float = 60.0,
        scheduler: Scheduler | None = None,
    ) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self.topic = cluster.settings.state(role.name)
        self.group = cluster.settings.group(role.name)
        self.writer = TransactionalWriter(cluster, role, timeout, scheduler)

    def read_stable(self, partition: int) -> StoredPartition:
        """Reads a whole partition, after waiting for any open transaction to end."""
        stored, offsets = StoredPartition(), self.stable_offsets(partition, lambda: False)
        for record in self.records_at(partition, offsets, lambda: False):
            stored.apply(*record)
        return stored

    def read(self, partition: int, only: str | None = None) -> StoredPartition:
        """Reads the committed state of all streams, or of the stream `only`, without waiting."""
        stored = StoredPartition()
        for message in read_to_end(self._cluster, self.topic, [partition]):
            key = message.key()
            if only is None or ((parsed := ChangelogKey.parse(key)) and parsed.stream == only):
                stored.apply(key, message.value())
        return stored

    def read_latest(self, partition: int, stream: str) -> tuple[StreamRecords, Manifest | None]:
        """Reads backwards to a stream's snapshot, without waiting. Also returns the manifest."""
        start = offset_ranges(self._cluster, self.topic, [partition])[partition].start
        offsets = range(start, last_stable_offset(self._cluster, self.topic, partition))
        restorer = ChangelogRestorer(store := LocalStateStore(), offsets, _FIRST_RANGE_LENGTH)
        while restorer.next_offsets and not restorer.add(
            (key, value)
            for key, value in self.records_at(partition, restorer.next_offsets, lambda: False)
            if key == MANIFEST_KEY
            or ((parsed := ChangelogKey.parse(key)) and parsed.stream == stream)
        ):
            pass
        manifest = next(iter(restorer.manifests), None)
        return store.records_of(stream), MANIFEST_FORMAT.deserialize(manifest) if manifest else None

    def stable_offsets(self, partition: int, is_cancelled: Callable[[], bool]) -> range:
        """Waits for open transactions to end, and returns the offsets that a restore must read."""
        end = self.wait_until_stable(partition, is_cancelled)
        return range(offset_ranges(self._cluster, self.topic, [partition])[partition].start, end)

    def records_at(
        self, partition: int, offsets: range, is_cancelled: Callable[[], bool]
    ) -> Iterator[tuple[bytes | None, bytes | None]]:
        """Yields the keys and values at these offsets, which must be stable."""
        ranges = {partition: offsets}
        for message in read_offsets(
            self._cluster, self.topic, ranges, are_stable=True, is_cancelled=is_cancelled
        ):
            yield message.key(), message.value()

    def wait_until_stable(self, partition: int, is_cancelled: Callable[[], bool]) -> int:
        """Waits until all transactions before the current end are over, and returns that end.

        A read-committed consumer stops at an open transaction, and would miss the checkpoints after
        it.
        """
        end = self.writer.mark_end(partition)
        waiting_since = time.monotonic()
        while not is_cancelled():
            if (stable := last_stable_offset(self._cluster, self.topic, partition)) >= end:
                break
            if time.monotonic() - waiting_since > min(self._timeout, _MAX_WAIT_SECONDS):
                self._abort_transaction_at(TopicPartition(self.topic, partition, stable))
                waiting_since = time.monotonic()
            time.sleep(0.1)
        return end

    def _abort_transaction_at(self, position: TopicPartition) -> None:
        """Aborts a transaction that the broker has left open.

        Kafka 4.4 drops the end marker of a partition that has no leader at that moment, which
        leaves the transaction open for ever. An abort under the same id writes a new marker.
        Discarding a checkpoint is always safe, because the previous one remains valid.
        """
        group = self._cluster.settings.group(READER)
        with closing(self._cluster.consumer(group, _UNCOMMITTED)) as consumer:
            consumer.assign([position])
            first = consumer.poll(REQUEST_SECONDS)
        transactional_id = None if first is None else dict(first.headers() or ()).get(WRITER_HEADER)
        if isinstance(transactional_id, bytes):
            log.warning("aborting a stuck checkpoint", extra={"partition": position.partition})
            self.writer.abort(transactional_id.decode(), position.partition)
