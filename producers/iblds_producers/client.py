"""A small client: it sends examples and labels, and waits for answers."""

import threading
import time
import uuid
from pathlib import Path
from typing import Self

from confluent_kafka import Consumer, KafkaException, TopicPartition

from iblds.core.events import Query
from iblds.core.values import Features, Identifier, Label
from iblds.errors import ClusterError, InvalidInputError
from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.settings import KafkaSettings
from iblds.wire.messages import (
    CORRELATION_HEADER,
    DEFAULT_STREAM,
    Answer,
    ExampleMessage,
    decode,
    encode,
)


class Client:
    """Use it in a `with` block, or call `close`: sending is asynchronous.

    Any number of clients may run at once, and each gets its own answers. Threads may share one;
    their queries then take turns.
    """

    def __init__(
        self,
        bootstrap_servers: str | None = None,
        *,
        prefix: str = "iblds",
        kafka_config: Path | str | None = None,
        examples_topic: str | None = None,
        queries_topic: str | None = None,
    ) -> None:
        config = Path(kafka_config) if kafka_config else None
        self._names = KafkaSettings(
            bootstrap_servers, config, prefix, examples_topic, queries_topic
        )
        self._cluster = Cluster(self._names)
        self._cluster.require(self._names.examples)
        self._outbox = Outbox(self._cluster.producer(linger_ms=0))
        self._answers: Consumer | None = None
        self._asking = threading.Lock()

    def send_example(
        self,
        x: Features,
        y: Label | None,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
    ) -> None:
        """With no label, the example is for a learner that labels it itself."""
        self._send(self._names.examples, stream, ExampleMessage(dict(x), y, id))

    def send_label(self, id: Identifier, y: Label, *, stream: str = DEFAULT_STREAM) -> None:
        """The label of a query that was asked with `await_label`."""
        self._send(self._names.examples, stream, ExampleMessage(y=y, id=id))

    def ask(
        self,
        x: Features,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
        explain: bool = False,
        await_label: bool = False,
        timeout: float = 10.0,
    ) -> Answer:
        """Raises `TimeoutError`, or `InvalidInputError` if the query is refused."""
        token = uuid.uuid4().hex
        query = Query(token if id is None else id, dict(x), explain, await_label)
        with self._asking:
            if self._answers is None:
                self._answers = self._listen()
            self._send(self._names.queries, stream, query, token)
            answer = self._wait(self._answers, token.encode(), timeout)
        if answer.error:
            raise InvalidInputError(answer.error)
        return answer

    def flush(self, timeout: float = 30.0) -> None:
        """Waits until Kafka has everything that was sent."""
        if not self._outbox.flush(timeout):
            raise ClusterError(f"Kafka did not take all records within {timeout:g} s")

    def close(self) -> None:
        answers, self._answers = self._answers, None
        if answers is not None:
            answers.close()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, topic: str, stream: str, message: object, token: str | None = None) -> None:
        headers = [(CORRELATION_HEADER, token.encode())] if token else []
        try:
            value = encode(message)
            self._outbox.send(topic, stream.encode(), value, headers=headers)
        except (TypeError, OverflowError, ValueError, KafkaException) as error:
            raise InvalidInputError(f"cannot send this: {error}") from None
        self._outbox.poll()

    def _listen(self) -> Consumer:
        """Starts at offsets looked up now: "latest" could be resolved after the answer is there."""
        topic = self._names.answers
        self._cluster.require(self._names.queries)
        places = [TopicPartition(topic, n) for n in range(self._cluster.require(topic).partitions)]
        consumer = self._cluster.consumer(self._names.group("reader"))
        for place in places:
            place.offset = consumer.get_watermark_offsets(place, REQUEST_SECONDS)[1]
        consumer.assign(places)
        return consumer

    def _wait(self, answers: Consumer, token: bytes, timeout: float) -> Answer:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            message = answers.poll(min(left, 0.5))
            if (
                message is not None
                and dict(message.headers() or ()).get(CORRELATION_HEADER) == token
            ):
                return decode(message.value() or b"", Answer)
        self._answers = None  # it may be stranded, so the next query gets another
        answers.close()
        self._outbox.poll()
        raise TimeoutError(f"no answer within {timeout:g} s: is `iblds learn` running?")
