"""A producer that waits when its queue is full, and never loses a record in silence."""

from collections.abc import Sequence

from confluent_kafka import KafkaError, Message, Producer

from iblds.errors import ClusterError

Headers = Sequence[tuple[str, bytes]]
ANY_PARTITION = -1


class Outbox:
    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self._failure: str | None = None

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int = ANY_PARTITION,
        headers: Headers = (),
    ) -> None:
        while True:
            try:
                self.producer.produce(
                    topic, value, key, partition, on_delivery=self._note, headers=list(headers)
                )
            except BufferError:
                self.poll(0.1)
            else:
                return

    def poll(self, timeout: float = 0) -> None:
        self.producer.poll(timeout)
        if self._failure:
            raise ClusterError(self._failure)

    def flush(self, timeout: float) -> bool:
        """Whether everything was delivered in time."""
        waiting = self.producer.flush(timeout)
        self.poll()
        return waiting == 0

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            self._failure = f"a record could not be delivered to {message.topic()}: {error.str()}"
