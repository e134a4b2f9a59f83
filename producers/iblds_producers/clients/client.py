"""The blocking Python client, which sends examples and labels and asks for predictions."""

import time
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from iblds.core.events import Query
from iblds.core.values import Features, Identifier, Target
from iblds.kafka.cluster import Cluster
from iblds.wire.messages import DEFAULT_STREAM, Answer
from iblds_producers.clients.connection import (
    RETRY_SECONDS,
    Connection,
    ProducerRecord,
    decode_answer,
    kafka_settings,
    no_answer_error,
)
from iblds_producers.clients.listener import AnswerOrError

_MAX_WAIT_SECONDS = 1e6  # locks reject an infinite timeout


class Client:
    """Sends examples and labels to a running job over Kafka, and asks it for predictions.

    Sending is asynchronous, so use the client in a `with` block, or call `close`. Any number of
    clients may run at once, and any number of threads may share one. Each call gets its own answer.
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
        settings = kafka_settings(
            bootstrap_servers, prefix, kafka_config, examples_topic, queries_topic
        )
        self._connection = Connection(Cluster(settings))

    def send_example(
        self,
        x: Features,
        y: Target | None,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
        w: float = 1.0,
    ) -> None:
        """Sends an example of weight `w`. `y` may be None if the learner derives the label."""
        self._detect_relay()
        self._send(self._connection.example_record(stream, x, y, id, w))

    def send_label(self, id: Identifier, y: Target, *, stream: str = DEFAULT_STREAM) -> None:
        """Sends the label of a query that was asked with `await_label`."""
        self._detect_relay()
        self._send(self._connection.label_record(stream, id, y))

    def ask(
        self,
        x: Features,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
        explain: bool = False,
        reasons: bool = False,
        await_label: bool = False,
        w: float = 1.0,
        timeout: float = 10.0,
    ) -> Answer:
        """Asks the stream's model for a prediction, and waits for the answer.

        `reasons` fills the answer's `features`, and `explain` also its `neighbors`.
        With `await_label`, `w` is the weight of the example that the query becomes.

        Raises `TimeoutError` after `timeout` seconds, or `InvalidInputError` if the query is
        rejected.
        """
        connection, wait_seconds = self._connection, min(timeout, _MAX_WAIT_SECONDS)
        deadline = time.monotonic() + wait_seconds
        if await_label:
            self._detect_relay()
        asked = Query(id, {}, explain, await_label, weight=w, reasons=reasons)
        query, token, event = connection.prepare_query(stream, x, asked)
        listener, outcomes = connection.listener(), SimpleQueue[AnswerOrError]()
        listener.waiters[token] = outcomes.put
        try:
            listener.started.result(wait_seconds)
            while not connection.try_to_ask(query, token, listener) and time.monotonic() < deadline:
                time.sleep(RETRY_SECONDS)
            outcome = outcomes.get(timeout=max(deadline - time.monotonic(), 0))
        except (Empty, TimeoutError):
            listener.refresh_partition_count()
            raise no_answer_error(timeout) from None
        finally:
            listener.waiters.pop(token, None)
        answer = decode_answer(outcome)
        if event:
            self._send(event)
        return answer

    def flush(self, timeout: float = 30.0) -> None:
        """Waits until Kafka has acknowledged everything that was sent."""
        self._connection.flush(timeout)

    def close(self) -> None:
        """Stops reading answers, and flushes the records that were sent."""
        self._connection.stop_listening()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _detect_relay(self) -> None:
        if self._connection.relay.is_stale:
            self._connection.relay.refresh()

    def _send(self, record: ProducerRecord) -> None:
        while not self._connection.try_to_send(record):
            time.sleep(RETRY_SECONDS)
        self._connection.raise_if_failed()
