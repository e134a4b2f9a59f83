"""Reads and answers the query partitions that match a worker's tasks.

Queries have their own Kafka consumer, so they never wait behind a backlog of examples. If there is
a relay, a shadow learner reads them too, and the relay keeps its answers until the labels arrive.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import cast

from confluent_kafka import OFFSET_END, KafkaException, Message, TopicPartition

from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges
from iblds.kafka.relay_detector import RelayDetector
from iblds.kafka.retries import raise_or_log
from iblds.wire.messages import has_relay_header, is_enriched
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Processor
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.queries.champion import ChampionState
from iblds_consumers.runtime.queries.deferred import DeferredQueries
from iblds_consumers.runtime.queries.replier import Replier
from iblds_consumers.runtime.tasks.task import Task

_BATCH_SIZE = 500
_RECENT_CALLER_SECONDS = 10
_FLUSH_TIMEOUT_SECONDS = 1


class QueryServer:
    """Consumes queries, answers those whose stream is available, and defers the rest."""

    def __init__(
        self,
        cluster: Cluster,
        replier: Replier,
        tasks: Mapping[int, Task[Processor]],
        outputs: Outputs,
        champion: ChampionState,
        relay: RelayDetector,
        buffer_bytes: int,
    ) -> None:
        self._cluster, self._topic, self._tasks = cluster, cluster.settings.queries, tasks
        self._topic_id = cluster.require(self._topic).id
        self._replier, self._outputs, self._champion = replier, outputs, champion
        self._consumer = cluster.bounded_consumer(champion.group, "earliest", buffer_bytes)
        self._deferred = DeferredQueries(buffer_bytes)
        self._read_up_to: dict[int, int] = {}
        self._relay = relay
        self._shadow_starts = self._end_offsets()
        """Where a shadow starts in each partition.

        `OFFSET_END` would skip the queries that come while the worker joins, restores and connects.
        """
        replier.is_shadow = not champion.is_champion

    def stop(self, partition: int) -> None:
        self._consumer.stop(self._topic, partition)
        if (offset := self._read_up_to.pop(partition, None)) is not None:
            self._shadow_starts[partition] = offset
        self._deferred.drop(partition)
        self._champion.budgets.drop(partition)

    def serve(self, timeout: float = 0) -> bool:
        """Answers the queries whose model is in memory, and defers the others.

        It waits up to `timeout` if there is nothing to do, and returns whether it read a query.
        """
        self._update_role()
        for partition, stream in self._deferred.streams():
            if self._answer_deferred(partition, stream) or (
                timeout and self._replier.needs_load(partition, stream)
            ):
                timeout = 0
        if self._deferred.is_full:
            time.sleep(timeout)
            return False
        if not (messages := self._consumer.read(_BATCH_SIZE, timeout)):
            return False
        by_partition: dict[int, list[KafkaRecord]] = defaultdict(list)
        for message in messages:
            if error := message.error():
                raise_or_log(error)
            elif message.partition() in self._tasks:
                by_partition[cast(int, message.partition())].append(cast(KafkaRecord, message))
        for partition, queries in by_partition.items():
            self._read_up_to[partition] = queries[-1].offset() + 1
            self._answer_or_defer(partition, queries)
        return True

    def load(self) -> None:
        """Loads the streams of deferred queries, and answers each before the next can evict it.

        The queries stay deferred during the load, so that no saved position passes them.
        """
        for partition, stream in self._deferred.streams():
            if self._replier.needs_load(partition, stream):
                self._replier.load(partition, stream)
            self._answer_deferred(partition, stream)

    def refresh(self, *, has_joined: bool) -> None:
        """Looks for a relay, and keeps up with the partitions that other workers answer.

        Any thread may call this, while no partition is assigned or revoked.
        """
        if self._relay.is_stale:
            self._relay.refresh()
        others = self._shadow_starts.keys() - self._tasks.keys()
        if others and has_joined and self._relay.has_relay:
            self._shadow_starts.update(self._end_offsets(others))

    @property
    def has_callers(self) -> bool:
        """Whether anyone but the relay has sent a query recently."""
        return time.monotonic() < self._replier.last_caller_time + _RECENT_CALLER_SECONDS

    def positions(self) -> dict[int, int]:
        """Returns the offset of the first unanswered query in each partition."""
        return {} if self._replier.is_shadow else self._read_up_to | self._deferred.first_offsets()

    def commit(self, positions: dict[int, int]) -> None:
        """Commits positions before which all answers are delivered.

        If the commit is lost, some queries are merely answered again.
        """
        if self._champion.is_champion:
            self._save_positions(positions)

    def close(self) -> None:
        self._consumer.close()

    def _end_offsets(self, partitions: Iterable[int] | None = None) -> dict[int, int]:
        ranges = offset_ranges(self._cluster, self._topic, partitions)
        return {partition: offsets.stop for partition, offsets in ranges.items()}

    def _answer_deferred(self, partition: int, stream: str) -> bool:
        """Answers a stream's deferred queries if that is possible now. Returns whether it was."""
        can_answer = self._replier.can_answer(partition, stream)
        if can_answer and (queries := self._deferred.take(partition, stream)):
            self._replier.answer(partition, stream, queries, self._champion.budgets)
        return can_answer

    def _answer_or_defer(self, partition: int, queries: list[KafkaRecord]) -> None:
        if self._relay.enriches:  # the feature stage sends the others again, with their features
            queries = [query for query in queries if is_enriched(cast(Message, query).headers())]
        if self._replier.is_shadow:
            queries = [
                query for query in queries if has_relay_header(cast(Message, query).headers())
            ]
        streams, rejections, _ = self._tasks[partition].router.group(queries)
        for rejection in rejections:
            self._replier.refuse(partition, rejection)
        for stream, stream_queries in streams.items():
            if self._replier.can_answer(partition, stream):
                self._replier.answer(partition, stream, stream_queries, self._champion.budgets)
            else:
                self._deferred.add(partition, stream, stream_queries)

    def _update_role(self) -> None:
        """Follows any new promotion, and starts reading the partitions that are ready."""
        # List these first, so that their restores have read the metadata store before the check.
        unstarted = self._unstarted()
        if self._champion.has_changed(is_urgent=bool(unstarted)):
            if self._outputs.flush(_FLUSH_TIMEOUT_SECONDS):
                self._save_positions(self.positions())
            for partition in list(self._tasks):
                self.stop(partition)
            self._replier.is_shadow = not self._champion.is_champion
            return
        for partition in unstarted:
            if not self._champion.is_champion:
                start = self._shadow_starts.get(partition, OFFSET_END)
                self._consumer.start(self._topic, partition, start)
            elif (offset := self._champion.start_offset(partition, self._topic_id)) is not None:
                self._consumer.start(self._topic, partition, offset)
                self._read_up_to[partition] = offset
                self._champion.save_position(partition, self._topic_id, offset)

    def _unstarted(self) -> list[int]:
        started = self._consumer.started
        if len(started) == len(self._tasks) or not (
            self._champion.is_champion or self._relay.has_relay
        ):
            return []
        return [
            partition
            for partition, task in self._tasks.items()
            if (self._topic, partition) not in started and task.takes_queries
        ]

    def _save_positions(self, positions: dict[int, int]) -> None:
        if not self._replier.is_shadow:
            self._champion.budgets.save()
        for partition, offset in positions.items():
            self._champion.save_position(partition, self._topic_id, offset)
        if offsets := [
            TopicPartition(self._topic, *item) for item in positions.items() if item[1] >= 0
        ]:
            with suppress(KafkaException):
                self._consumer.commit_async(offsets)


class NoQueries:
    """Stands in for `QueryServer` in a worker that answers no queries."""

    has_callers = False

    def positions(self) -> dict[int, int]:
        return {}

    def _do_nothing(self, *arguments: object, **options: object) -> None:
        pass

    stop = commit = close = refresh = _do_nothing
