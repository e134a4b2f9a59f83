"""The polling loop: it moves records between Kafka and the tasks that it has been assigned."""

import gc
import logging
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition, murmur2

from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import DeadLetter, send_dead_letter
from iblds.kafka.outbox import Outbox
from iblds.kafka.topics import ensure_state_topic
from iblds_consumers.contract import Application, Processor, Record, Rejection, Responder
from iblds_consumers.runtime.checkpoints import Checkpointer
from iblds_consumers.runtime.membership import Membership, report
from iblds_consumers.runtime.queries import QueryDesk
from iblds_consumers.runtime.recovery import Recovered, Recovery
from iblds_consumers.runtime.settings import Role, WorkerSettings
from iblds_consumers.runtime.store import StateStore
from iblds_consumers.runtime.task import Naming, Task
from iblds_consumers.runtime.telemetry import Telemetry

log = logging.getLogger(__name__)

# Each stream in a batch costs a call and a record of scores, so many streams get long batches.
_BATCH_PER_STREAM, _SMALLEST_BATCH, _LARGEST_BATCH = 50, 1_000, 20_000
_QUERY_PATIENCE_SECONDS = 0.005
_IDLE_SECONDS = 0.01
_RELEASE_SECONDS = 20


class Worker:
    def __init__(
        self,
        cluster: Cluster,
        role: Role,
        settings: WorkerSettings,
        telemetry: Telemetry,
        application: Application[Processor],
        responder: Responder[Any] | None = None,
    ) -> None:
        self._cluster, self._role, self._settings = cluster, role, settings
        self._telemetry = telemetry
        self._topic = cluster.require(role.input_topic)
        cluster.require(cluster.settings.dead_letters)
        ensure_state_topic(cluster, role.name, self._topic.partitions)
        self.tasks: dict[int, Task[Processor]] = {}
        self._restoring: dict[int, tuple[Future[Recovered | None], threading.Event]] = {}
        self._restorers = ThreadPoolExecutor(8)
        self._has_warned_of_partitioner = False

        # No time limit on delivery: a score that was dropped would leave a hole in the totals.
        producer = cluster.producer({"message.timeout.ms": 0}, linger_ms=0, batch_size=100_000)
        self._outbox = Outbox(producer)
        self._reader = cluster.consumer(
            cluster.settings.group("reader"), {"auto.offset.reset": "error"}
        )
        self._desk: QueryDesk | None = None
        if responder:
            self._desk = QueryDesk(
                cluster, responder, self.tasks, self._outbox, telemetry, self._reject
            )
        store = StateStore(cluster, role, settings.session_timeout)
        self._recovery = Recovery(store, role, self._topic, application)
        self._membership = Membership(
            cluster,
            role,
            settings.session_timeout,
            on_assign=self._start_restoring,
            on_revoke=self._release,
            on_lost=self._drop,
        )
        self._checkpointer = Checkpointer(
            store.writer,
            self._outbox,
            self._topic,
            settings,
            telemetry,
            self._membership.group_metadata,
        )

    def run(self, stop: threading.Event) -> None:
        """Works until `stop` is set, then checkpoints. After an error nothing is written."""
        self._outbox.is_stopping = stop.is_set
        gc.freeze()  # or each full collection would walk all of numba, while queries wait
        next_checkpoint = next_report = time.monotonic()
        try:
            while not stop.is_set():
                self._membership.poll()
                self._adopt_restored()
                self._take_a_turn()
                self._outbox.poll()
                if time.monotonic() >= next_report:
                    self._report()
                    next_report = time.monotonic() + 0.25
                if time.monotonic() >= next_checkpoint:
                    self._checkpoint()
                    next_checkpoint = time.monotonic() + self._settings.checkpoint_interval
            self._telemetry.is_ready = False
            self._release(list(self.tasks))
        finally:
            self._close()

    def streams(self) -> dict[str, Any]:
        """The processors held now. May be called from another thread."""
        tasks = list(self.tasks.values())
        return {name: held for task in tasks for name, held in task.streams.copy().items()}

    def _take_a_turn(self) -> None:
        had_queries = self._desk is not None and self._desk.serve()
        size = min(max(self._stream_count() * _BATCH_PER_STREAM, _SMALLEST_BATCH), _LARGEST_BATCH)
        if messages := self._reader.consume(size, 0):
            self._process(messages)
        elif self._desk is None:
            time.sleep(_IDLE_SECONDS)
        elif not had_queries:
            self._desk.serve(_IDLE_SECONDS)

    def _process(self, messages: list[Message]) -> None:
        by_partition: dict[Any, list[Any]] = defaultdict(list)
        for message in messages:
            if message.error():
                self._handle_error(message)
            else:
                by_partition[message.partition()].append(message)
        serve_at = time.monotonic() + _QUERY_PATIENCE_SECONDS
        for partition, records in by_partition.items():
            if (task := self.tasks.get(partition)) is None:
                continue
            for stream, output in task.process(records, partial(self._admit, task)):
                if isinstance(output, Rejection):
                    self._reject(*output)
                elif self._role.output_topic:
                    self._outbox.send(self._role.output_topic, stream.encode(), output)
                if self._desk and time.monotonic() > serve_at:
                    self._desk.serve()
                    serve_at = time.monotonic() + _QUERY_PATIENCE_SECONDS
            self._telemetry.records.inc(len(records))

    def _handle_error(self, message: Message) -> None:
        error, task = cast(KafkaError, message.error()), self.tasks.get(message.partition() or 0)
        if error.code() == KafkaError._AUTO_OFFSET_RESET and task:
            self._check_topic()
            raise self._recovery.gap(task.place.partition, task.position)
        report(error)

    def _admit(self, task: Task[Processor], stream: str) -> str | None:
        if self._stream_count() >= self._settings.max_streams:
            return f"a new stream is past max_streams ({self._settings.max_streams})"
        home = murmur2(stream.encode(), self._topic.partitions)
        if home != task.place.partition and not task.naming.fixed:
            self._telemetry.misplaced.inc()
            if not self._has_warned_of_partitioner:
                self._has_warned_of_partitioner = True
                log.warning(
                    "a stream is not where murmur2 would put it: all its examples and queries "
                    "must have one key and one partitioner",
                    extra={"stream": stream, "partition": task.place.partition, "expected": home},
                )
        return None

    def _reject(self, record: Record, reason: str) -> None:
        message = cast(Message, record)
        place = message.topic() or "", message.partition() or 0, record.offset()
        letter = DeadLetter(self._role.name, *place, reason, record.key(), record.value())
        send_dead_letter(self._outbox, self._cluster.settings.dead_letters, letter)
        self._telemetry.dead_letters.inc()

    def _checkpoint(self) -> None:
        try:
            self._check_topic()
        except KafkaException as error:
            log.warning("checkpoint put off", extra={"cause": error.args[0].str()})
            return
        self._commit(list(self.tasks.values()))

    def _commit(self, tasks: list[Task[Processor]]) -> bool:
        if (desk := self._desk) is None:
            return self._checkpointer.commit(tasks)
        answered = desk.positions()  # before the flush: later answers may not be delivered yet
        is_committed = self._checkpointer.commit(tasks, meanwhile=desk.serve)
        if is_committed:
            desk.commit(answered)
        return is_committed

    def _check_topic(self) -> None:
        self._recovery.check_topic(self._topic, self._cluster.require(self._role.input_topic))

    def _report(self) -> None:
        for partition, task in self.tasks.items():
            place = TopicPartition(self._role.input_topic, partition)
            # The reader's position also steps over the markers of other people's transactions.
            task.position = max(task.position, self._reader.position([place])[0].offset)
            _, end = self._reader.get_watermark_offsets(place, cached=True) or (0, 0)
            self._telemetry.set_lag(partition, max(end - task.position, 0))
        self._telemetry.streams.set(self._stream_count())
        self._telemetry.is_ready = self._membership.has_joined and not self._restoring
        self._telemetry.note_turn()

    def _stream_count(self) -> int:
        return sum(len(task.streams) for task in self.tasks.values())

    def _start_restoring(self, partitions: list[int]) -> None:
        for partition in partitions:
            fixed = self._role.one_stream
            if fixed and partition > 0:
                fixed = f"{fixed}/{partition}"
            naming, cancelled = Naming(self._settings.max_key_bytes, fixed), threading.Event()
            future = self._restorers.submit(self._recovery.recover, partition, naming, cancelled)
            self._restoring[partition] = future, cancelled

    def _adopt_restored(self) -> None:
        for partition in [
            number for number, (future, _) in self._restoring.items() if future.done()
        ]:
            task, chunk_counts = cast(Recovered, self._restoring.pop(partition)[0].result())
            self.tasks[partition] = task
            self._checkpointer.chunk_counts[partition] = chunk_counts
            place = TopicPartition(self._role.input_topic, partition, task.position)
            self._reader.incremental_assign([place])
            if self._desk:
                self._desk.open(partition)
            facts = {"partition": partition, "streams": len(task.streams), "offset": task.position}
            log.info("partition restored", extra=facts)

    def _release(self, partitions: list[int]) -> None:
        """Hands partitions over. Whatever cannot be saved in time, the next owner replays."""
        tasks = [self.tasks[partition] for partition in partitions if partition in self.tasks]
        deadline = time.monotonic() + _RELEASE_SECONDS
        while tasks and time.monotonic() < deadline and self._commit(tasks):
            tasks = [task for task in tasks if not task.is_saved]
        self._drop(partitions)

    def _drop(self, partitions: list[int]) -> None:
        for partition in partitions:
            if restoring := self._restoring.pop(partition, None):
                restoring[1].set()
            if task := self.tasks.pop(partition, None):
                self._reader.incremental_unassign(
                    [TopicPartition(self._role.input_topic, partition)]
                )
                self._telemetry.forget_partition(partition)
                if self._desk:
                    self._desk.shut(partition)
                log.info(
                    "partition given up", extra={"partition": partition, "saved": task.is_saved}
                )

    def _close(self) -> None:
        self._drop([*self.tasks, *self._restoring])
        if self._desk:
            self._desk.close()
        self._membership.leave()
        self._reader.close()
        self._restorers.shutdown(wait=False, cancel_futures=True)
