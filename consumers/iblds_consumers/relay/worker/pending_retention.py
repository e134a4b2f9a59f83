"""Deletes the blocks of the pending topic that neither the join nor the audit trail needs."""

import logging
import threading
from collections.abc import Mapping

from confluent_kafka import KafkaException, TopicPartition

from iblds.core.times import now
from iblds.errors import IbldsError
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_at, offset_ranges
from iblds_consumers.control.audit_retention import apply_retention
from iblds_consumers.runtime.state.metadata import AUDIT_RETENTION, MetadataStore

log = logging.getLogger(__name__)

_INTERVAL_SECONDS, _RETRY_SECONDS = 30, 5
_FAILURES = IbldsError, KafkaException, TimeoutError


class PendingRetention:
    """Applies the audit retention on its own thread, so that a broker fault blocks no relay."""

    def __init__(self, cluster: Cluster, wanted_ms: int | None) -> None:
        """If `wanted_ms` is None, the job keeps the retention that it has."""
        self._cluster, self._wanted_ms, self._topic = cluster, wanted_ms, cluster.settings.pending
        self._metadata = MetadataStore(cluster)
        self._joined_before: dict[int, int] = {}
        self._wake, self._is_closed = threading.Event(), False
        self.has_trail = wanted_ms != 0
        self.log_starts: Mapping[int, int] = {}
        """No partition of the pending topic holds a block before these offsets."""

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def release(self, log_starts: Mapping[int, int]) -> None:
        """Takes the committed offsets before which the joins need no block."""
        self._joined_before = self._joined_before | dict(log_starts)
        self._wake.set()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()

    def _run(self) -> None:
        while not self._is_closed and not self._has_applied_retention():
            self._wake.wait(_RETRY_SECONDS)
            self._wake.clear()
        while not self._is_closed:
            try:
                self._delete_expired()
            except _FAILURES as error:
                log.warning("old pending entries were not deleted", extra={"cause": str(error)})
            self._wake.wait(_INTERVAL_SECONDS)
            self._wake.clear()

    def _has_applied_retention(self) -> bool:
        try:
            for advice in apply_retention(self._cluster, self._wanted_ms):
                log.warning("check the topic", extra={"advice": advice})
        except _FAILURES as error:
            log.warning("the audit retention is not set yet", extra={"cause": str(error)})
            return False
        return True

    def _delete_expired(self) -> None:
        cluster, topic = self._cluster, self._topic
        self._metadata.catch_up()  # another relay may have changed the retention
        if (retention_ms := self._metadata.read(AUDIT_RETENTION)) is None:
            return
        self.has_trail = retention_ms > 0
        starts = {
            number: offsets.start for number, offsets in offset_ranges(cluster, topic).items()
        }
        self.log_starts, ends = starts, []
        for partition, joined in self._joined_before.items():
            if joined > starts[partition]:
                first_kept = offset_at(cluster, topic, partition, now() - retention_ms)
                end = joined if first_kept is None else min(joined, first_kept)
                ends += [TopicPartition(topic, partition, end)] * (end > starts[partition])
        for target, request in cluster.admin.delete_records(ends).items() if ends else ():
            starts[target.partition] = request.result().low_watermark
