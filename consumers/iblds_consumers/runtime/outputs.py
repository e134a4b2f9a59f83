"""Everything that a worker writes outside its checkpoints."""

from typing import cast

from confluent_kafka import Message

from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import DeadLetter, send_dead_letter
from iblds.kafka.outbox import Outbox
from iblds_consumers.contract import Concern, Output, Rejection
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.sparing_log import SparingLog
from iblds_consumers.runtime.telemetry import Telemetry


class Outputs:
    def __init__(
        self, cluster: Cluster, role: Role, telemetry: Telemetry, linger_ms: int = 0
    ) -> None:
        self._role, self._telemetry = role, telemetry
        self._dead_letters = cluster.settings.dead_letters
        cluster.require(self._dead_letters)
        # No time limit on delivery: a score that was dropped would leave a hole in the totals.
        required = {"message.timeout.ms": 0, "delivery.report.only.error": True}
        producer = cluster.producer(required, linger_ms=linger_ms, batch_size=100_000)
        self.outbox = Outbox(producer)
        self._letter_log = SparingLog("dead letter")
        self._concern_log = SparingLog("warning")

    def send(self, stream: str, output: Output) -> None:
        if isinstance(output, Rejection):
            self.reject(output)
        elif isinstance(output, Concern):
            self.warn(output, stream)
        elif self._role.output_topic:
            self.outbox.send(self._role.output_topic, stream.encode(), output)

    def reject(self, rejection: Rejection) -> None:
        record, reason, is_fault = rejection
        if not is_fault:
            self._telemetry.count_passed_over(reason)
            return
        message = cast(Message, record)
        topic, partition, offset = message.topic() or "", message.partition() or 0, record.offset()
        letter = DeadLetter(
            self._role.name, topic, partition, offset, reason, record.key(), record.value()
        )
        send_dead_letter(self.outbox, self._dead_letters, letter)
        self._telemetry.dead_letters.inc()
        self._letter_log.warn(reason, topic=topic, partition=partition, offset=offset)

    def warn(self, concern: Concern, stream: str | None = None, times: int = 1) -> None:
        self._telemetry.count_warning(concern.kind, times)
        self._concern_log.warn(concern.text, times, kind=concern.kind, stream=stream)
