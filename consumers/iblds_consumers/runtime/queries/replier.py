"""Passes a stream's queries to its model, and sends the replies to their topics."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from confluent_kafka import Message

from iblds.kafka.settings import KafkaSettings
from iblds.wire.messages import CORRELATION_HEADER, RELAY_HEADERS
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import (
    ModelWarning,
    Processor,
    QueryContext,
    Rejection,
    Reply,
    Responder,
)
from iblds_consumers.forwarding import MAX_FORWARDED_BYTES
from iblds_consumers.model_version import LogPosition, origin_of
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.queries.budgets import BudgetStore
from iblds_consumers.runtime.tasks.streams import PartitionStreams
from iblds_consumers.runtime.tasks.task import Task
from iblds_consumers.runtime.telemetry.metrics import Telemetry

_MAX_ECHO_BYTES = 1_000


class Replier:
    """Finds the model for a stream's queries, and sends its answers, dead letters and warnings."""

    def __init__(
        self,
        names: KafkaSettings,
        learner: str,
        home_of: Callable[[str], int],
        responder: Responder[Any],
        tasks: Mapping[int, Task[Processor]],
        outputs: Outputs,
        telemetry: Telemetry,
    ) -> None:
        self._names, self._home_of, self._responder = names, home_of, responder
        self._learner, self._tasks, self._telemetry = learner, tasks, telemetry
        self._outputs, self._outbox = outputs, outputs.outbox
        self._low_latency_outbox = outputs.low_latency_outbox
        self.last_caller_time = float("-inf")
        """The monotonic time of the last answer to anyone but the relay."""
        self.is_shadow = False
        """A shadow learner answers only the relay, and its queries have no other effect."""

    def can_answer(self, partition: int, stream: str) -> bool:
        """Returns whether `answer` may be called now. It then loads nothing."""
        streams = self._streams_with_model(partition, stream)
        return streams is None or streams.is_available(stream)

    def needs_load(self, partition: int, stream: str) -> bool:
        streams = self._streams_with_model(partition, stream)
        return streams is not None and streams.needs_load(stream)

    def load(self, partition: int, stream: str) -> None:
        if streams := self._streams_with_model(partition, stream):
            streams.get(stream)

    def answer(
        self, partition: int, stream: str, queries: list[KafkaRecord], budgets: BudgetStore
    ) -> None:
        """Answers a stream's queries from its model, which must be in memory if there is one."""
        model_partition, warning = self._locate_model(stream, partition)
        task, processor, position = self._tasks.get(model_partition), None, None
        if task is None and not self._names.queries_topic:
            queries = self._forward(queries, model_partition)
        if task and stream in task.streams.in_memory:
            processor = task.streams.get(stream)
            task.streams.queried.add(stream)
            journal = task.streams.journals[stream]
            origin = origin_of(journal.lineage)
            position = LogPosition(self._learner, model_partition, origin, journal.last_offset)
        # Build all replies before sending any, or each would be a separate request to the broker.
        is_learned = task is not None and task.streams.history_end is not None
        budget_for = partial(budgets.get, model_partition, stream)
        context = QueryContext(warning, is_learned, self.is_shadow, budget_for, position)
        replies = list(self._responder.respond(processor, queries, context))
        if self.is_shadow:
            for answer in (reply.answer for reply in replies if isinstance(reply, Reply)):
                self._outbox.send(self._names.shadow_answers, None, answer, headers=RELAY_HEADERS)
            return
        if warning:
            self._telemetry.misplaced.inc(len(queries))
        warnings: list[ModelWarning] = []
        for reply in replies:
            if not isinstance(reply, Reply):
                self._outputs.send(stream, reply)
                continue
            self._send(model_partition, reply)
            if reply.warning:
                warnings.append(reply.warning)
            if reply.flag:
                self._telemetry.count_flag(reply.flag)
        for model_warning, times in Counter(warnings).items() if warnings else ():
            self._outputs.warn(model_warning, stream, times)

    def refuse(self, partition: int, rejection: Rejection) -> None:
        if not self.is_shadow:
            self._send(partition, self._responder.refuse(rejection.record, rejection.reason))

    def _forward(self, queries: list[KafkaRecord], partition: int) -> list[KafkaRecord]:
        """Sends queries on to another worker's partition, and returns those that are too large."""
        too_large = []
        for query in queries:
            headers = cast(Any, query).headers()
            if len(query.value() or b"") + len(repr(headers)) > MAX_FORWARDED_BYTES:
                too_large.append(query)
            elif not self.is_shadow:
                self._low_latency_outbox.send(
                    self._names.queries, query.key(), query.value(), partition, headers
                )
                self._telemetry.misplaced.inc()
        return too_large

    def _streams_with_model(
        self, partition: int, stream: str
    ) -> PartitionStreams[Processor] | None:
        """Returns the streams that hold or may yet restore the model, if this worker has them."""
        streams = self._tasks[partition].streams
        if stream in streams.names or not streams.is_restored:
            return streams
        task = self._tasks.get(self._locate_model(stream, partition)[0])
        return task.streams if task else None

    def _locate_model(self, stream: str, partition: int) -> tuple[int, str | None]:
        """Returns the partition of the stream's model, and a warning if the query missed it."""
        if stream in self._tasks[partition].streams.names:
            return partition, None
        advice = "give examples and queries the same key and partitioner (murmur2_random)"
        home = self._home_of(stream)
        if (task := self._tasks.get(home)) and not self._names.queries_topic:
            is_elsewhere = any(stream in other.streams.names for other in self._tasks.values())
            if stream in task.streams.names or not is_elsewhere:
                return home, None
        for number, other in self._tasks.items():
            if stream in other.streams.names:
                return number, (
                    f"the query came to partition {partition} and its model is on {number}, "
                    f"which works only while one worker has both: {advice}"
                )
        if home != partition:
            return home, f"partition {partition} has no model of this stream: {advice}"
        return partition, None

    def _send(self, partition: int, reply: Reply) -> None:
        query = cast(Message, reply.query)
        key = query.key() and (query.key() or b"")[:_MAX_ECHO_BYTES]
        if reply.waiting_query:
            self._low_latency_outbox.send(
                self._names.examples, query.key(), reply.waiting_query, partition
            )
        if reply.refusal:
            self._outputs.reject(Rejection(reply.query, reply.refusal))
        if (headers := query.headers()) == RELAY_HEADERS:
            self._outbox.send(self._names.answers, key, reply.answer, headers=RELAY_HEADERS)
        else:
            token = dict(headers or ()).get(CORRELATION_HEADER)
            echo = (
                [(CORRELATION_HEADER, token[:_MAX_ECHO_BYTES])] if isinstance(token, bytes) else []
            )
            self._low_latency_outbox.send(self._names.answers, key, reply.answer, headers=echo)
            self.last_caller_time = time.monotonic()
        self._telemetry.query_latency.observe(max(time.time() - query.timestamp()[1] / 1e3, 0))
