"""Consumers that librdkafka has left without a broker, and their replacement.

The last broker of a cluster that shuts down can answer that there are no brokers. A consumer then
forgets them all, and now and then fails to start over: it reads nothing and reports nothing.
"""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka import Consumer, Message, TopicPartition

log = logging.getLogger(__name__)

_REPORT_MS = 5_000
# Even while the cluster is away, a sound client tries a broker more often than this.
_LONGEST_REST_MICROSECONDS = 5_000_000


class _Broker(msgspec.Struct):
    source: str
    state: str
    stateage: int

    @property
    def is_in_use(self) -> bool:
        is_resting = self.state in ("INIT", "DOWN") and self.stateage > _LONGEST_REST_MICROSECONDS
        return self.source in ("configured", "learned") and not is_resting


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class Lookout:
    """Watches the one consumer that is made with its `properties`, as long as that is polled."""

    def __init__(self) -> None:
        self.is_stranded = False

    @property
    def properties(self) -> dict[str, Any]:
        return {"statistics.interval.ms": _REPORT_MS, "stats_cb": self._note}

    def _note(self, report: str) -> None:
        brokers = msgspec.json.decode(report, type=_Statistics).brokers.values()
        self.is_stranded = not any(broker.is_in_use for broker in brokers)
        if self.is_stranded:
            log.warning("a Kafka client has lost its brokers, and is replaced")


class LastingConsumer:
    """Reads given partitions. A stranded consumer gives way to one that goes on from its places."""

    def __init__(self, new_consumer: Callable[[dict[str, Any]], Consumer]) -> None:
        """`new_consumer` takes further properties."""
        self._new_consumer, self._lookout = new_consumer, Lookout()
        self._consumer = new_consumer(self._lookout.properties)
        self._starts: dict[tuple[str, int], int] = {}

    def start(self, topic: str, partition: int, offset: int) -> None:
        self._consumer.incremental_assign([TopicPartition(topic, partition, offset)])
        self._starts[topic, partition] = offset

    def stop(self, topic: str, partition: int) -> None:
        if self._starts.pop((topic, partition), None) is not None:
            self._consumer.incremental_unassign([TopicPartition(topic, partition)])

    def read(self, most: int, timeout: float = 0) -> list[Message]:
        """Waits for the first record only."""
        if self._lookout.is_stranded:
            self._replace()
        first = self._consumer.poll(timeout)
        return [] if first is None else [first, *self._consumer.consume(most - 1, 0)]

    def position(self, topic: str, partition: int) -> int:
        """After all that was read, and any markers of transactions."""
        (place,) = self._consumer.position([TopicPartition(topic, partition)])
        return place.offset if place.offset >= 0 else self._starts[topic, partition]

    def lag(self, topic: str, partition: int, position: int) -> int:
        bounds = self._consumer.get_watermark_offsets(TopicPartition(topic, partition), cached=True)
        return max(bounds[1] - position, 0) if bounds else 0

    def commit_later(self, places: list[TopicPartition]) -> None:
        self._consumer.commit(offsets=places, asynchronous=True)

    def close(self) -> None:
        self._starts.clear()  # a worker that leaves its group may yet be told to stop them
        self._consumer.close()

    def _replace(self) -> None:
        positions = {place: self.position(*place) for place in self._starts}
        self.close()
        self._lookout = Lookout()
        self._consumer = self._new_consumer(self._lookout.properties)
        for place, offset in positions.items():
            self.start(*place, offset)
