"""A producer that waits when its queue is full, and never loses a record in silence."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from iblds.errors import ClusterError

Headers = list[tuple[str, Any]]
ANY_PARTITION = -1


class Outbox:
    def __init__(self, producer: Producer, is_stopping: Callable[[], bool] = lambda: False) -> None:
        self.producer, self._is_stopping = producer, is_stopping
        self._failure: ClusterError | None = None
        self._on_delivery = self._note

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int = ANY_PARTITION,
        headers: Headers | None = None,
    ) -> None:
        while True:
            try:
                # By position, which saves a fifth of the call.
                self.producer.produce(
                    topic, value, key, partition, self._on_delivery, None, 0, headers
                )
            except BufferError:
                waiting = len(self.producer)
                self.poll(1)
                if self._is_stopping() and len(self.producer) >= waiting:
                    raise ClusterError("stopped while Kafka was taking no records") from None
            else:
                return

    def poll(self, timeout: float = 0) -> None:
        self.producer.poll(timeout)
        if self._failure:
            raise self._failure

    def flush(self, timeout: float) -> bool:
        """Whether everything was delivered in time."""
        waiting = self.producer.flush(timeout)
        self.poll()
        return waiting == 0

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            self._failure = undelivered(error, message)


def undelivered(error: KafkaError, message: Message) -> ClusterError:
    return ClusterError(f"a record could not be delivered to {message.topic()}: {error.str()}")


def append(producer: Producer, topic: str, partition: int, key: bytes, value: bytes | None) -> int:
    """Sends one record, and waits for its offset."""
    outcome: Future[int] = Future()

    def note(error: KafkaError | None, message: Message) -> None:
        if error:
            outcome.set_exception(KafkaException(error))
        else:
            outcome.set_result(message.offset() or 0)

    producer.produce(topic, value, key, partition, on_delivery=note)
    while not outcome.done():
        producer.poll(0.1)
    return outcome.result()
