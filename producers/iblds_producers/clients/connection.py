"""The Kafka connection that both Python clients and the gateway are built on."""

import logging
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message

from iblds.core.events import Query
from iblds.core.nested import as_record, flatten, is_flat
from iblds.core.values import Features, Identifier, Target
from iblds.core.weights import checked_weight
from iblds.errors import ClusterError, IbldsError, InvalidInputError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import ANY_PARTITION, undelivered
from iblds.kafka.relay_detector import RelayDetector
from iblds.kafka.settings import KafkaSettings
from iblds.wire.messages import (
    CORRELATION_HEADER,
    RELAY_TOKEN_PREFIX,
    Answer,
    ExampleMessage,
    decode,
    encode,
)
from iblds_producers.clients.listener import AnswerListener, AnswerOrError

log = logging.getLogger(__name__)

_EXIT_FLUSH_SECONDS = 30
# The pause between attempts to send while the producer's queue is full.
RETRY_SECONDS = 0.01
# A query is normally sent at once. When more queries than this are waiting for answers, a second
# producer lingers to batch them, which saves the broker requests.
_BATCHING_THRESHOLD, _BATCHING_LINGER_MS = 8, 5

OnDelivery = Callable[[KafkaError | None, Message], None]


class ProducerRecord(NamedTuple):
    """An encoded record that is ready to be sent to a topic."""

    topic: str
    key: bytes | None
    value: bytes


class PreparedQuery(NamedTuple):
    """An encoded query, with the correlation token of its answer."""

    query: ProducerRecord
    token: bytes
    event: ProducerRecord | None
    """The record to post to the relay once the query is answered, if it awaits its label there."""


class Connection:
    """Encodes and sends a client's records, and owns the listener that receives its answers.

    After construction, only `flush`, `stop_listening` and `relay.refresh` block.
    """

    def __init__(self, cluster: Cluster, **tuning: Any) -> None:
        self._cluster, self.names = cluster, cluster.settings
        cluster.require(self.names.examples)
        self.relay = RelayDetector(cluster)
        self.producer = cluster.producer(linger_ms=0, **tuning)
        self._tuning, self._batching_producer = tuning, self.producer
        self._listener: AnswerListener | None = None
        self._listener_lock = threading.Lock()
        self._token_prefix, self._token_counter = secrets.token_hex(10).encode(), count()
        self._failure: ClusterError | None = None
        self._needs_flush = False
        # A queued record's callback refers to this object, which thus lives until the exit.
        weakref.finalize(self, _flush_at_exit, weakref.ref(self), os.getpid())

    def listener(self) -> AnswerListener:
        """Returns the answer listener, starting one on first use and after a failure."""
        with self._listener_lock:
            if self._listener is None or self._listener.is_closed:
                self._batching_producer = self._cluster.producer(
                    {"delivery.report.only.error": True},
                    linger_ms=_BATCHING_LINGER_MS,
                    **self._tuning,
                )
                producers = self.producer, self._batching_producer
                self._listener = AnswerListener(
                    self._cluster, lambda: [producer.poll(0) for producer in producers]
                )
                weakref.finalize(self, self._listener.close)
            return self._listener

    def new_token(self, *, is_relayed: bool = False) -> bytes:
        """Returns a unique correlation id, which matches an answer to its query."""
        mark = RELAY_TOKEN_PREFIX * is_relayed
        return b"%b%b%012x" % (mark, self._token_prefix, next(self._token_counter))

    def example_record(
        self, stream: str, x: Features, y: Target | None, id: Identifier | None, w: float
    ) -> ProducerRecord:
        message = ExampleMessage(_encodable_features(x), y, id, weight=checked_weight(w))
        is_enriched = self.relay.enriches and y is not None
        return _to_record(
            self.names.posted_events if is_enriched else self.names.examples, stream, message
        )

    def label_record(self, stream: str, id: Identifier, y: Target) -> ProducerRecord:
        topic = self.names.posted_labels if self.relay.has_relay else self.names.examples
        return _to_record(topic, stream, ExampleMessage(None, y, id))

    def prepare_query(self, stream: str, x: Features, query: Query) -> PreparedQuery:
        """Gives the query its features, and its correlation token as the id if it has none."""
        is_relayed = query.await_label and self.relay.has_relay
        token = self.new_token(is_relayed=is_relayed)
        query.id = token.decode() if query.id is None else query.id
        query.x, query.weight = _encodable_features(x), checked_weight(query.weight)
        query.await_label = query.await_label and not is_relayed
        event = ExampleMessage(query.x, None, query.id, weight=query.weight)
        return PreparedQuery(
            _to_record(self.names.queries, stream, query),
            token,
            _to_record(self.names.posted_events, stream, event) if is_relayed else None,
        )

    def try_to_send(
        self,
        record: ProducerRecord,
        on_delivery: OnDelivery | None = None,
        token: bytes | None = None,
    ) -> bool:
        """Queues a record, or returns False if the producer's queue is full.

        Without `on_delivery`, a failed delivery is kept for `raise_if_failed`.
        """
        should_batch = (
            token and self._listener and len(self._listener.waiters) > _BATCHING_THRESHOLD
        )
        producer = self._batching_producer if should_batch else self.producer
        headers: Any = [(CORRELATION_HEADER, token)] if token else None
        topic, key, value = record
        self._needs_flush |= on_delivery is None
        try:
            producer.produce(
                topic,
                value,
                key,
                ANY_PARTITION,
                on_delivery or self._record_failure,
                None,
                0,
                headers,
            )
        except BufferError:
            return False
        except KafkaException as error:
            is_too_large = error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
            error_type = InvalidInputError if is_too_large else ClusterError
            raise error_type(f"cannot send this: {error.args[0].str()}") from None
        finally:
            if not should_batch:  # a poll lets other threads run, and the listener polls anyway
                producer.poll(0)
        return True

    def try_to_ask(self, query: ProducerRecord, token: bytes, listener: AnswerListener) -> bool:
        """Queues a query like `try_to_send`. A failed delivery goes to the query's waiter."""

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error:
                listener.resolve(token, undelivered(error, message))

        return self.try_to_send(query, on_delivery, token)

    def raise_if_failed(self) -> None:
        """Raises if an earlier record could not be delivered. Each failure is raised only once."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def flush(self, timeout: float) -> None:
        self._needs_flush = False
        queued = self.producer.flush(timeout)
        self.raise_if_failed()
        if queued:
            raise ClusterError(f"Kafka did not take all records within {timeout:g} s")

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()

    def _record_failure(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            self._failure = undelivered(error, message)


def _flush_at_exit(reference: "weakref.ref[Connection]", pid: int) -> None:
    """Delivers what a client that was never closed has queued. A fork cannot use the producer."""
    if (connection := reference()) and connection._needs_flush and os.getpid() == pid:
        try:
            connection.flush(_EXIT_FLUSH_SECONDS)
        except ClusterError as error:
            log.error("records of an unclosed iblds client are lost: %s", error)


def kafka_settings(
    bootstrap_servers: str | None,
    prefix: str,
    kafka_config: Path | str | None,
    examples_topic: str | None,
    queries_topic: str | None,
) -> KafkaSettings:
    config = Path(kafka_config) if kafka_config else None
    return KafkaSettings(bootstrap_servers, config, prefix, examples_topic, queries_topic)


def decode_answer(outcome: AnswerOrError) -> Answer:
    """Decodes an answer, or raises the error that it carries or that came in its place."""
    if isinstance(outcome, IbldsError):
        raise outcome
    answer = decode(outcome, Answer)
    if answer.error:
        raise InvalidInputError(answer.error)
    return answer


def no_answer_error(timeout: float) -> TimeoutError:
    return TimeoutError(f"no answer within {timeout:g} s: is `iblds learn` running?")


def _encodable_features(x: Features) -> dict[str, Any]:
    """Flattens the features, and converts durations and dates.

    Otherwise the encoder would write those as text, which the model would treat as categories.
    """
    if is_flat(record := as_record(x)):
        return dict(record)
    flat = flatten(record)
    return {
        name: _aware_datetime(value) if isinstance(value, date) else value
        for name, value in flat.items()
    }


def _aware_datetime(day: date) -> datetime:
    """Returns a standard datetime with a time zone, the only type encoded as a timestamp."""
    time_of_day = day.timetz() if isinstance(day, datetime) else time()
    return datetime.combine(day, time_of_day, time_of_day.tzinfo or UTC)


def _to_record(topic: str, stream: str, message: object) -> ProducerRecord:
    try:
        return ProducerRecord(topic, stream.encode(), encode(message))
    except (TypeError, OverflowError, ValueError) as error:
        raise InvalidInputError(f"cannot send this: {error}") from None
