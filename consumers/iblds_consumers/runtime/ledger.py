"""What must outlast both a state topic and a group's offsets, which Kafka lets expire.

It notes which partitions have had a checkpoint, and how far queries have been answered. A note is
written after its fact, so the ledger may be behind and is never ahead.
"""

import logging
import threading
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING

from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster
from iblds.kafka.fitness import Use
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import bounds_of, read_offsets
from iblds.kafka.topics import ensure_topic
from iblds.storage.formats import Format

log = logging.getLogger(__name__)


class Position(NamedTuple):
    topic_id: str
    offset: int


POSITION_FORMAT = Format("ledger's position", b"lpos", Position)


class Ledger:
    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self._cluster, self._outbox = cluster, outbox
        self._notes: dict[bytes | None, bytes | None] = {}
        self._read_up_to, self._reading = OFFSET_BEGINNING, threading.Lock()
        self._topic: str | None = cluster.settings.ledger
        try:
            ensure_topic(cluster, cluster.settings.ledger, 1, Use.STATE)
        except ClusterError as error:  # an account that could run an earlier release still can
            self._topic = None
            advice = f"{error}; until `iblds topics create` has run, workers rest on group offsets"
            log.warning("check the topic", extra={"advice": advice})

    def catch_up(self) -> None:
        """For any thread."""
        with self._reading:
            if self._topic:
                held = bounds_of(self._cluster, self._topic, [0])[0]
                unread = range(max(self._read_up_to, held.start), held.stop)
                for record in read_offsets(self._cluster, self._topic, {0: unread}):
                    self._notes[record.key()] = record.value()
                self._read_up_to = held.stop

    def position(self, group: str, partition: int) -> Position | None:
        """As of the last `catch_up`."""
        note = self._notes.get(_key(group, partition))
        return POSITION_FORMAT.open(note) if note else None

    def note(self, group: str, partition: int, position: Position | None) -> None:
        if self._topic:
            value = position and POSITION_FORMAT.seal(position)
            self._outbox.send(self._topic, _key(group, partition), value, 0)

    def forget(self, group: str, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self.note(group, partition, None)
        if not self._outbox.flush(60):
            raise ClusterError(f"{self._topic} could not be written: try again")


def _key(group: str, partition: int) -> bytes:
    return f"{partition}/{group}".encode()
