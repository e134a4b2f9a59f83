"""Sends what a worker produces outside its checkpoints: results, dead letters and warnings."""

import threading
import time
from functools import cached_property
from typing import cast

from confluent_kafka import Message

from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import DeadLetter, send_dead_letter
from iblds.kafka.outbox import Outbox
from iblds_consumers.contract import ModelWarning, Output, Rejection
from iblds_consumers.forwarding import Forward
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from iblds_consumers.runtime.telemetry.rate_limited_log import RateLimitedLogger

# Records are sent one by one. Without a short linger, a burst would cause many requests.
_LINGER_MS = 4
# Delivery has no time limit, because a dropped score would be missing from the totals.
_REQUIRED_CONFIG = {"message.timeout.ms": 0, "delivery.report.only.error": True}


class Outputs:
    """Owns a worker's non-transactional producers, and sends each output to its destination."""

    def __init__(self, cluster: Cluster, role: ConsumerRole, telemetry: Telemetry) -> None:
        self._cluster, self._role, self.telemetry = cluster, role, telemetry
        self._dead_letter_topic = cluster.settings.dead_letters
        cluster.require(self._dead_letter_topic)
        self.stop = threading.Event()
        """Once this event is set, a send no longer waits for space in a full producer queue."""
        self._outboxes: list[Outbox] = []
        self.outbox = self._new_outbox(_LINGER_MS)
        self._dead_letter_log = RateLimitedLogger("dead letter")
        self._warning_log = RateLimitedLogger("warning")

    @cached_property
    def low_latency_outbox(self) -> Outbox:
        """An outbox for the records that a caller is waiting for.

        It has its own producer with no linger, so its records never queue behind other outputs.
        """
        return self._new_outbox(0)

    def poll(self) -> None:
        for outbox in self._outboxes:
            outbox.poll()

    def flush(self, timeout: float) -> bool:
        """Waits for all outboxes, and returns whether everything was delivered in time."""
        deadline = time.monotonic() + timeout
        return all(outbox.flush(max(deadline - time.monotonic(), 0)) for outbox in self._outboxes)

    def send(self, stream: str, output: Output) -> None:
        """Sends bytes to the output topic, and any other output to where it belongs."""
        if isinstance(output, Rejection):
            self.reject(output)
        elif isinstance(output, ModelWarning):
            self.warn(output, stream)
        elif isinstance(output, Forward):
            key, value = output.key(self._role.name, stream), output.record.value()
            self.outbox.send(self._role.input_topic, key, value, output.home, output.headers())
            self.telemetry.misplaced.inc()
        elif self._role.output_topic:
            self.outbox.send(self._role.output_topic, stream.encode(), output)

    def reject(self, rejection: Rejection) -> None:
        """Sends an invalid record to the dead-letter queue. A skipped record is only counted."""
        record, reason, is_dead_letter = rejection
        if not is_dead_letter:
            self.telemetry.count_skipped(reason)
            return
        message = cast(Message, record)
        topic, partition, offset = message.topic() or "", message.partition() or 0, record.offset()
        dead_letter = DeadLetter(
            self._role.name, topic, partition, offset, reason, record.key(), record.value()
        )
        send_dead_letter(self.outbox, self._dead_letter_topic, dead_letter)
        self.telemetry.dead_letters.inc()
        self._dead_letter_log.warn(reason, topic=topic, partition=partition, offset=offset)

    def warn(self, warning: ModelWarning, stream: str | None = None, times: int = 1) -> None:
        """Counts a warning in the metrics, and writes it to the rate-limited log."""
        self.telemetry.count_warning(warning.kind, times)
        self._warning_log.warn(warning.text, times, kind=warning.kind, stream=stream)

    def _new_outbox(self, linger_ms: int) -> Outbox:
        producer = self._cluster.producer(_REQUIRED_CONFIG, linger_ms=linger_ms, batch_size=100_000)
        self._outboxes.append(Outbox(producer, lambda: self.stop.is_set()))
        return self._outboxes[-1]
