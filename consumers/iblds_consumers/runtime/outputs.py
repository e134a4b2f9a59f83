"""Everything that a worker writes outside its checkpoints."""

from typing import cast

from confluent_kafka import Message

from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import DeadLetter, send_dead_letter
from iblds.kafka.outbox import Outbox
from iblds_consumers.contract import Record, Rejection
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.telemetry import Telemetry


class Outputs:
    def __init__(self, cluster: Cluster, role: Role, telemetry: Telemetry) -> None:
        self._role, self._telemetry = role, telemetry
        self._dead_letters = cluster.settings.dead_letters
        cluster.require(self._dead_letters)
        # No time limit on delivery: a score that was dropped would leave a hole in the totals.
        producer = cluster.producer({"message.timeout.ms": 0}, linger_ms=0, batch_size=100_000)
        self.outbox = Outbox(producer)

    def send(self, stream: str, output: bytes | Rejection) -> None:
        if isinstance(output, Rejection):
            self.reject(*output)
        elif self._role.output_topic:
            self.outbox.send(self._role.output_topic, stream.encode(), output)

    def reject(self, record: Record, reason: str) -> None:
        message = cast(Message, record)
        place = message.topic() or "", message.partition() or 0, record.offset()
        letter = DeadLetter(self._role.name, *place, reason, record.key(), record.value())
        send_dead_letter(self.outbox, self._dead_letters, letter)
        self._telemetry.dead_letters.inc()
