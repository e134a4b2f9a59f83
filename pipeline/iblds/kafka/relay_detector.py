"""Finds out whether a prefix has a relay, which then joins all queries with their labels."""

import time

from confluent_kafka import KafkaException

from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster

_RECHECK_SECONDS = 2


class RelayDetector:
    """Looks for the topic that a relay reads posted labels from. A relay may start at any time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._next_check = cluster, 0.0
        self.has_relay = self.enriches = False
        """`enriches` is whether the relay has a feature stage, which queries pass first."""

    @property
    def is_stale(self) -> bool:
        return not self.has_relay and time.monotonic() >= self._next_check

    def refresh(self) -> None:
        """Looks for the relay's topics, and blocks meanwhile. After a failure, the result stays."""
        try:
            if self._cluster.has_topic(self._cluster.settings.posted_labels):
                self.enriches = self._cluster.has_topic(self._cluster.settings.entities)
                self.has_relay = True
        except KafkaException as error:
            if not self._next_check:
                reason = error.args[0].str()
                raise ClusterError(f"cannot tell whether the job has a relay: {reason}") from None
        self._next_check = time.monotonic() + _RECHECK_SECONDS
