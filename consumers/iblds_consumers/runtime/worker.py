"""Runs the polling loop, which moves records between Kafka and the worker's assigned tasks."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import TopicPartition, murmur2

from iblds.core.times import now
from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster
from iblds.kafka.relay_detector import RelayDetector
from iblds.kafka.retries import Attempt
from iblds.kafka.topic_validation import TopicKind
from iblds.kafka.topics import QUERIES, ensure_history_topic, ensure_state_topic, validate_topic
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Eraser, PartitionId, Processor, ProcessorSupplier, Responder
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.audit_retention import apply_history_retention
from iblds_consumers.control.executor import CommandExecutor
from iblds_consumers.control.runner import CommandRunner
from iblds_consumers.learner.setup import LearnerSetup
from iblds_consumers.runtime.group.assignment import Assignment
from iblds_consumers.runtime.group.membership import Membership
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.queries.champion import ChampionState
from iblds_consumers.runtime.queries.replier import Replier
from iblds_consumers.runtime.queries.server import NoQueries, QueryServer
from iblds_consumers.runtime.scheduler import LONG_SLICE_SECONDS, SHORT_SLICE_SECONDS, Scheduler
from iblds_consumers.runtime.settings import ConsumerRole, WorkerSettings
from iblds_consumers.runtime.state.checkpoints import Checkpointer
from iblds_consumers.runtime.state.committer import Committer
from iblds_consumers.runtime.state.local_store import LocalStateStore
from iblds_consumers.runtime.state.metadata import (
    AUDIT_RETENTION,
    MetadataStore,
    Position,
    Registration,
    position_key,
    registration_key,
    setup_key,
)
from iblds_consumers.runtime.state.recovery import Recovery
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.state.upgrade import Upgrade
from iblds_consumers.runtime.tasks.admission import StreamAdmission
from iblds_consumers.runtime.tasks.batching import read_size
from iblds_consumers.runtime.tasks.cache import StreamCache
from iblds_consumers.runtime.tasks.claims import StreamClaims
from iblds_consumers.runtime.tasks.expiry import IdleStreamExpiry
from iblds_consumers.runtime.tasks.routing import KeyRouter
from iblds_consumers.runtime.tasks.streams import PartitionStreams, WorkerResources
from iblds_consumers.runtime.tasks.task import Task
from iblds_consumers.runtime.telemetry.metrics import Telemetry

log = logging.getLogger(__name__)

# A worker that has caught up waits this long between reads, as each batch costs a broker request.
_LINGER_SECONDS = 0.02
_REPORT_INTERVAL_SECONDS = 0.25
_HANDOVER_TIMEOUT_SECONDS = 20
# A checkpoint fails if another worker joins or leaves meanwhile, as when all are stopped in turn.
_MAX_HANDOVER_FAILURES = 3
_FINAL_FLUSH_SECONDS = 2
# The caches of all local state stores together take this share of --memory-bytes, on top of it.
_CACHE_SHARE = 1 / 8


class LearnerServices(NamedTuple):
    """The parts that only a learner's worker has: for queries, erasures and idle expiry."""

    responder: Responder[Any]
    eraser: Eraser
    registration: Registration
    setup: LearnerSetup
    relay: RelayDetector
    idle_ms: int | None = None
    """A stream that is idle for this long is deleted. None keeps streams forever."""


class Worker:
    """One member of a learner's or the metrics consumer's group.

    It runs a task for each assigned partition, serves queries and commits checkpoints.
    """

    def __init__(
        self,
        cluster: Cluster,
        role: ConsumerRole,
        settings: WorkerSettings,
        telemetry: Telemetry,
        supplier: ProcessorSupplier[Processor],
        services: LearnerServices | None = None,
    ) -> None:
        self._cluster, self._settings, self._telemetry = cluster, settings, telemetry
        topic = cluster.require(role.input_topic)
        self._outputs = Outputs(cluster, role, telemetry)
        validate_topic(cluster, role.input_topic, TopicKind.LOG)
        ensure_state_topic(cluster, role.name, topic.partitions)
        self._history = cluster.settings.history(role.name) if services else None
        if services:
            ensure_history_topic(cluster, role.name, topic.partitions)
        self._metadata = metadata = MetadataStore(cluster, self._outputs.outbox)
        self._group, self._registered_partitions = cluster.settings.group(role.name), set[int]()
        self._scheduler = scheduler = Scheduler()
        changelog = ChangelogTopic(cluster, role, settings.session_timeout, scheduler)
        self._expiry = IdleStreamExpiry(services.idle_ms) if services and services.idle_ms else None
        upgrade = Upgrade(cluster, metadata, role, topic, has_idle_expiry=bool(self._expiry))
        self._recovery = Recovery(cluster, changelog, metadata, role, topic, upgrade)
        remedy = f"discard the stream with {role.command('reset STREAM')}"
        self._resources = resources = WorkerResources(
            StreamCache(settings.memory_bytes), scheduler, remedy, lambda: bool(self._audit_ms)
        )
        self._role, self._topic, self._supplier = role, topic, supplier
        self.assignment = Assignment(self._recovery, self._new_task, resources.cache)
        self._tasks = self.assignment.tasks
        # Forwarded copies would disturb the other readers of a user's own topic.
        self._claims = None
        if services and cluster.settings.has_own_topic:
            self._claims = StreamClaims(metadata, role.name, topic, self._follow_metadata_until)
        self._admission = StreamAdmission(
            settings.max_streams, self.assignment.stream_count, self._claims, telemetry
        )
        self._input = PartitionReader.bounded(
            cluster, settings.buffer_bytes, self._recovery.fail_on_gap, self._recovery.check_topic
        )
        self._seconds_per_record, self._next_read = 1e-4, 0.0
        self._queries: QueryServer | NoQueries = NoQueries()
        self._services = services
        self._commands = CommandRunner(self._new_command_executor, scheduler)
        if services:
            self._queries = server = self._query_server(services)
            scheduler.serve, scheduler.load = server.serve, server.load
            metadata.write(registration_key(role.name), services.registration)
            metadata.write(setup_key(role.name), services.setup)
        self._has_set_retention = False
        self._membership = Membership(
            cluster,
            role.name,
            [role.input_topic],
            settings.session_timeout,
            on_assign=lambda assigned: self.assignment.restore(_partition_numbers(assigned)),
            on_revoke=lambda revoked: self._hand_over(_partition_numbers(revoked)),
            on_lost=lambda lost: self._drop(_partition_numbers(lost)),
        )
        committer = Committer(
            changelog.writer,
            self._outputs.flush,
            self._membership.group_metadata,
            telemetry,
            settings.session_timeout,
        )
        self._checkpointer = Checkpointer(
            committer, role.input_topic, topic, settings, telemetry, self._history
        )

    def run(self, stop: threading.Event) -> None:
        """Polls until `stop` is set, then checkpoints. After an error, no checkpoint is written."""
        self._outputs.stop = stop
        gc.freeze()  # otherwise each full collection walks all of numba while queries wait
        sys.setswitchinterval(SHORT_SLICE_SECONDS)  # so other threads do not hold up queries
        next_checkpoint = next_report = time.monotonic()
        try:
            while not stop.is_set():
                self._membership.poll()
                for task in self.assignment.poll_restores():
                    if self._claims:
                        self._claims.take_over(task)
                    self._input.start(self._source(task.partition_id.partition), task.position)
                self._answer_and_process()
                for task in self._commands.advance():
                    self._input.start(self._source(task.partition_id.partition), task.position)
                    next_checkpoint = 0  # the command's sender is waiting for the receipt
                self._outputs.poll()
                if time.monotonic() >= next_report:
                    self._report()
                    next_report = time.monotonic() + _REPORT_INTERVAL_SECONDS
                if time.monotonic() >= next_checkpoint:
                    self._checkpoint()
                    next_checkpoint = time.monotonic() + self._settings.checkpoint_interval
            self._telemetry.is_ready = False
            self._hand_over(list(self._tasks))
            self._outputs.flush(_FINAL_FLUSH_SECONDS)
        finally:
            self.assignment.close()
            self._queries.close()
            self._membership.leave()
            self._input.close()
            self._metadata.close()

    @property
    def _audit_ms(self) -> int:
        return (self._history and self._metadata.read(AUDIT_RETENTION)) or 0

    def _query_server(self, services: LearnerServices) -> QueryServer:
        names, tasks, outputs = self._cluster.settings, self.assignment.assigned, self._outputs
        replier = Replier(
            names,
            self._role.name,
            self._home_of,
            services.responder,
            tasks,
            outputs,
            self._telemetry,
        )
        champion = ChampionState(
            self._metadata,
            names.group(QUERIES),
            self._role.name,
            is_shadow=services.registration.is_shadow,
        )
        return QueryServer(
            self._cluster,
            replier,
            tasks,
            outputs,
            champion,
            services.relay,
            self._settings.buffer_bytes,
        )

    def _new_command_executor(self, task: Task[Processor]) -> CommandExecutor:
        archive = PartitionArchive(
            self._cluster, self._role.input_topic, self._history, task.partition_id.partition
        )
        eraser = self._services.eraser if self._services else None
        return CommandExecutor(
            task, self._role.name, eraser, archive, self._outputs.outbox, self._outputs.send
        )

    def _new_task(self, partition: int) -> Task[Processor]:
        local_store = LocalStateStore(
            int(self._settings.memory_bytes * _CACHE_SHARE / self._topic.partitions)
        )
        streams = PartitionStreams(
            self._supplier, PartitionId(self._topic.id, partition), local_store, self._resources
        )
        router = KeyRouter(self._settings.max_key_bytes, self._role.name)
        forwards = self._services and not self._claims
        return Task(streams, router, self._home_of if forwards else None)

    def _home_of(self, stream: str) -> int:
        claimed = self._claims.partition_of(stream) if self._claims else None
        return murmur2(stream.encode(), self._topic.partitions) if claimed is None else claimed

    def _follow_metadata_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _HANDOVER_TIMEOUT_SECONDS
        while not condition():
            if self._outputs.stop.is_set() and time.monotonic() > deadline:
                raise ClusterError("stopped while Kafka was not accepting records")
            self._metadata.follow(SHORT_SLICE_SECONDS)
            self._outputs.poll()
            self._scheduler.offer()

    def _answer_and_process(self) -> None:
        self._scheduler.idle(0 if self._commands else max(self._next_read - time.monotonic(), 0))
        if (read_time := time.monotonic()) < self._next_read:
            return
        size = read_size(self.assignment.stream_count(), self._seconds_per_record)
        batches = {source.partition: batch for source, batch, _ in self._input.read(size) if batch}
        if count := sum(map(len, batches.values())):
            self._scheduler.offer()
            started = time.thread_time()
            self._process(batches)
            cost = (time.thread_time() - started) / count
            self._seconds_per_record += (cost - self._seconds_per_record) / 4
        if count < size and not self.assignment.is_loading:
            self._next_read = read_time + _LINGER_SECONDS

    def _process(self, batches: dict[int, list[KafkaRecord]]) -> None:
        results = []
        # Each micro-batch costs a call and a scores record, so it is short only while callers wait.
        seconds = SHORT_SLICE_SECONDS if self._queries.has_callers else LONG_SLICE_SECONDS
        for partition in batches.keys() & self._tasks.keys():
            task, records = self._tasks[partition], batches[partition]
            if self._claims:
                self._claims.claim_new_streams(task, records)
            admit = partial(self._admission.refusal, task)
            for result in task.process(records, admit, seconds):
                results.append(result)
                self._scheduler.offer()
            if task.command:
                records = records[: records.index(task.command)]
                self._input.stop(self._source(partition))
                self._commands.begin(task)
            self._telemetry.records.inc(len(records))
        for stream, outputs in results:  # sent together, so that they make one request
            for output in outputs:
                self._outputs.send(stream, output)
            self._scheduler.offer()

    def _source(self, partition: int) -> SourcePartition:
        return SourcePartition(self._role.input_topic, partition)

    def _report(self) -> None:
        for partition, task in self._tasks.items():
            source = self._source(partition)
            if not task.command:  # moves the task past the producers' transaction markers
                task.position = max(task.position, self._input.position(source))
            self._telemetry.set_lag(partition, self._input.lag(source, task.position))
        self._telemetry.streams.set(self.assignment.stream_count())
        self._telemetry.is_ready = self._membership.has_joined and not self.assignment.is_restoring
        self._telemetry.record_heartbeat()

    def _checkpoint(self) -> None:
        with Attempt("checkpoint put off") as attempt:
            self._scheduler.run(self._topic, self._check_topics)
        if attempt.failure is not None:
            return
        self._expire()
        self._commit(list(self._tasks.values()))
        self._resources.cache.trim()

    def _check_topics(self) -> None:
        self._recovery.check_topic()
        self._queries.refresh(has_joined=self._membership.has_joined)
        if not self._has_set_retention and (audit_ms := self._audit_ms):
            # The relay sets the retention of the topics that exist at its start.
            for advice in apply_history_retention(self._cluster, self._role.name, audit_ms):
                log.warning("check the topic", extra={"advice": advice})
            self._has_set_retention = True

    def _expire(self) -> None:
        if self._expiry:
            for task in self._tasks.values():
                for stream, outputs in self._expiry.sweep(task, now()):
                    for output in outputs:
                        self._outputs.send(stream, output)
                    self._scheduler.offer()

    def _commit(self, tasks: list[Task[Processor]]) -> bool:
        answered = self._queries.positions()  # before the flush: later answers may be undelivered
        is_committed = self._checkpointer.commit(tasks)
        if is_committed:
            self._queries.commit(answered)
            for task in tasks:
                if self._claims:
                    self._claims.update(task)
                if task.partition_id.partition not in self._registered_partitions:
                    self._registered_partitions.add(task.partition_id.partition)
                    position = Position(task.partition_id.topic_id, task.position)
                    self._metadata.write(
                        position_key(self._group, task.partition_id.partition), position
                    )
        return is_committed

    def _hand_over(self, partitions: list[int]) -> None:
        """Checkpoints and drops the partitions.

        The next owner replays what is not saved in time.
        """
        tasks = [self._tasks[partition] for partition in partitions if partition in self._tasks]
        deadline, failures = time.monotonic() + _HANDOVER_TIMEOUT_SECONDS, 0
        while tasks and time.monotonic() < deadline and failures < _MAX_HANDOVER_FAILURES:
            if self._commit(tasks):
                tasks = [task for task in tasks if not task.is_saved]
            else:
                failures += 1
        self._drop(partitions)

    def _drop(self, partitions: list[int]) -> None:
        for partition in partitions:
            self._queries.stop(partition)
            self._commands.cancel(partition)
            if self.assignment.drop(partition):
                self._input.stop(self._source(partition))
                self._telemetry.forget_partition(partition)


def _partition_numbers(partitions: list[TopicPartition]) -> list[int]:
    return [item.partition for item in partitions]
