"""The query partitions that match a worker's tasks.

They have a consumer of their own, so that a query never waits behind a backlog of examples.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from confluent_kafka import OFFSET_STORED, KafkaException, Message, TopicPartition, murmur2

from iblds.kafka.cluster import Cluster
from iblds.wire.messages import CORRELATION_HEADER
from iblds_consumers.contract import (
    Concern,
    Processor,
    Record,
    Rejection,
    Reply,
    Responder,
    may_be_same_topic,
)
from iblds_consumers.runtime.ledger import Ledger, Position
from iblds_consumers.runtime.membership import raise_or_log
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.parked import Parked
from iblds_consumers.runtime.task import Task
from iblds_consumers.runtime.telemetry import Telemetry

_BATCH = 500
_LONGEST_ECHO = 1_000
_DEMAND_SECONDS = 10


class QueryServer:
    def __init__(
        self,
        cluster: Cluster,
        responder: Responder[Any],
        tasks: Mapping[int, Task[Processor]],
        outputs: Outputs,
        ledger: Ledger,
        telemetry: Telemetry,
        buffer_bytes: int,
    ) -> None:
        self._names, self._responder, self._tasks = cluster.settings, responder, tasks
        self._outputs, self._outbox, self._telemetry = outputs, outputs.outbox, telemetry
        self._topic_id, self._partitions = cluster.require(self._names.queries)
        # One group for all learners: a promoted challenger goes on where the champion stopped.
        self._ledger, self._group = ledger, self._names.group("queries")
        self._consumer = cluster.bounded_consumer(self._group, "earliest", buffer_bytes)
        self._parked, self._last_asked = Parked(buffer_bytes), float("-inf")
        self._read_up_to: dict[int, int] = {}
        self._noted: dict[int, int] = {}

    def stop(self, partition: int) -> None:
        self._consumer.stop(self._names.queries, partition)
        self._read_up_to.pop(partition, None)
        self._parked.drop(partition)

    def serve(self, timeout: float = 0) -> bool:
        """Answers what is waiting. Returns whether there was anything.

        It may be called again while it waits for a stream to load.
        """
        if len(self._consumer.started) < len(self._tasks):
            self._start_partitions()
        has_answered = False
        for ready in self._parked.take(self._can_answer):
            self._answer(*ready)
            has_answered = True
        if self._parked.is_full:
            time.sleep(timeout)
            return has_answered
        if not (messages := self._consumer.read(_BATCH, 0 if has_answered else timeout)):
            return has_answered
        self._last_asked = time.monotonic()
        by_partition: dict[int, list[Record]] = defaultdict(list)
        for message in messages:
            if error := message.error():
                raise_or_log(error)
            elif message.partition() in self._tasks:
                by_partition[cast(int, message.partition())].append(cast(Record, message))
        self._read_up_to |= {at: own[-1].offset() + 1 for at, own in by_partition.items()}
        for partition, queries in by_partition.items():
            self._take(partition, queries)
        return True

    @property
    def is_in_demand(self) -> bool:
        return time.monotonic() < self._last_asked + _DEMAND_SECONDS

    def positions(self) -> list[TopicPartition]:
        """Of each partition, the first query that has had no answer."""
        firsts = self._read_up_to | self._parked.first_offsets()
        return [TopicPartition(self._names.queries, *first) for first in firsts.items()]

    def commit(self, places: list[TopicPartition]) -> None:
        """For positions whose answers are delivered. A lost commit only repeats answers."""
        for place in places:
            if self._noted.get(place.partition) != place.offset:
                self._noted[place.partition] = place.offset
                position = Position(self._topic_id, place.offset)
                self._ledger.note(self._group, place.partition, position)
        if places:
            with suppress(KafkaException):
                self._consumer.commit_later(places)

    def close(self) -> None:
        self._consumer.close()

    def _start_partitions(self) -> None:
        """Without a note in the ledger, as after release 0.1, the group's offset says where."""
        for partition in self._tasks.keys() - {started for _, started in self._consumer.started}:
            streams = self._tasks[partition].streams
            if streams.names or streams.are_all_known:  # its restore has read the ledger
                noted = self._ledger.position(self._group, partition)
                is_noted = noted and may_be_same_topic(noted.topic_id, self._topic_id)
                offset = noted.offset if noted and is_noted else OFFSET_STORED
                self._consumer.start(self._names.queries, partition, offset)

    def _take(self, partition: int, queries: list[Record]) -> None:
        streams, rejections = self._tasks[partition].naming.group(queries)
        for query, reason, _ in rejections:
            self._send(partition, self._responder.refuse(query, reason))
        for stream, own in streams.items():
            if self._can_answer(partition, stream):
                self._answer(partition, stream, own)
            else:
                self._parked.add(partition, stream, own)

    def _can_answer(self, partition: int, stream: str) -> bool:
        if not self._tasks[partition].streams.can_tell(stream):
            return False
        home, _ = self._find(stream, partition)
        return home not in self._tasks or self._tasks[home].streams.can_tell(stream)

    def _answer(self, partition: int, stream: str, queries: list[Record]) -> None:
        home, warning = self._find(stream, partition)
        processor = self._tasks[home].streams.get(stream) if home in self._tasks else None
        if warning:
            self._telemetry.misplaced.inc(len(queries))
        concerns: list[Concern] = []
        for reply in self._responder.respond(processor, queries, warning):
            if isinstance(reply, Rejection):
                self._outputs.reject(reply)
                continue
            self._send(home, reply)
            if reply.concern:
                concerns.append(reply.concern)
        for concern, times in Counter(concerns).items() if concerns else ():
            self._outputs.warn(concern, stream, times)

    def _find(self, stream: str, partition: int) -> tuple[int, str | None]:
        """The partition of the stream's model, and a warning if the query came to another."""
        task = self._tasks[partition]
        if stream in task.streams.names or task.naming.fixed:
            return partition, None
        advice = "give examples and queries the same key and partitioner (murmur2_random)"
        for number, other in self._tasks.items():
            if stream in other.streams.names:
                return number, (
                    f"the query came to partition {partition} and its model is on {number}, "
                    f"which works only while one worker has both: {advice}"
                )
        if (home := murmur2(stream.encode(), self._partitions)) != partition:
            return home, f"partition {partition} has no model of this stream: {advice}"
        return partition, None

    def _send(self, partition: int, reply: Reply) -> None:
        query = cast(Message, reply.query)
        key = query.key() and (query.key() or b"")[:_LONGEST_ECHO]
        if reply.note:
            self._outbox.send(self._names.examples, query.key(), reply.note, partition)
        if reply.refusal:
            self._outputs.reject(Rejection(reply.query, reply.refusal))
        token = dict(query.headers() or ()).get(CORRELATION_HEADER)
        headers = [(CORRELATION_HEADER, token[:_LONGEST_ECHO])] if isinstance(token, bytes) else []
        self._outbox.send(self._names.answers, key, reply.answer, headers=headers)
        self._telemetry.query_latency.observe(max(time.time() - query.timestamp()[1] / 1e3, 0))


class NoQueries:
    """Stands in for the server in a worker that answers none."""

    is_in_demand = False

    def serve(self, timeout: float = 0) -> bool:
        if timeout:
            time.sleep(timeout)
        return False

    def positions(self) -> list[TopicPartition]:
        return []

    def _do_nothing(self, *arguments: object) -> None:
        pass

    stop = commit = close = _do_nothing
