"""Sends a source's messages to Kafka, at a steady rate or as fast as possible."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from iblds.core.events import Query
from iblds.errors import ClusterError, InvalidInputError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.topics import ensure_topic
from iblds.wire.codecs import json, msgpack
from iblds.wire.codecs.base import Codec
from iblds.wire.messages import MAX_RECORD_BYTES
from iblds_producers.publishing.messages import Message, PublishSettings

T = TypeVar("T")

_DELIVERY_SECONDS = 60


def publish(
    cluster: Cluster, rows: Iterable[list[tuple[str, Message]]], settings: PublishSettings
) -> Counter[str]:
    """Sends the messages of each row, and returns the number sent to each topic."""
    names = cluster.settings
    cluster.require(names.examples)
    if settings.query_every or settings.label_delay is not None:
        cluster.require(names.queries)
    codec = json.CODEC if settings.json else msgpack.CODEC
    sent: Counter[str] = Counter()
    with flushing_outbox(cluster) as outbox:
        for row, messages in _paced(rows, settings.rate, outbox):
            for stream, message in messages:
                topic = names.queries if isinstance(message, Query) else names.examples
                outbox.send(topic, stream.encode(), _encode(message, codec, row))
                sent[topic] += 1
    return sent


def publish_records(
    cluster: Cluster, topic: str, records: Iterable[dict[str, Any]], rate: float
) -> Counter[str]:
    """Sends plain records in JSON to a topic, which is created if it is missing."""
    ensure_topic(cluster, topic, 1)
    sent: Counter[str] = Counter()
    with flushing_outbox(cluster) as outbox:
        for row, record in _paced(records, rate, outbox):
            outbox.send(topic, None, _encode(record, json.CODEC, row))
            sent[topic] += 1
    return sent


def _paced(rows: Iterable[T], rate: float, outbox: Outbox) -> Iterator[tuple[int, T]]:
    """Yields each row with its number once it is due. A rate of 0 is no limit."""
    start = time.monotonic()
    for number, row in enumerate(rows):
        if rate and (wait_seconds := start + number / rate - time.monotonic()) > 0.002:
            time.sleep(wait_seconds)
        yield number, row
        if rate or number % 1_000 == 0:
            outbox.poll()


@contextmanager
def flushing_outbox(cluster: Cluster) -> Iterator[Outbox]:
    """Provides an `Outbox` that is flushed however the block ends. Ctrl-C ends it quietly."""
    outbox = Outbox(cluster.producer(message_timeout_ms=_DELIVERY_SECONDS * 1_000))
    try:
        yield outbox
    except KeyboardInterrupt:
        pass
    finally:
        is_delivered = outbox.flush(_DELIVERY_SECONDS)
    if not is_delivered:
        raise ClusterError(f"Kafka did not take all records within {_DELIVERY_SECONDS} s")


def _encode(message: Message | dict[str, Any], codec: Codec, row: int) -> bytes:
    try:
        value = codec.encode(message)
    except OverflowError as error:
        raise InvalidInputError(f"example {row + 1} cannot be sent: {error}") from None
    if len(value) > MAX_RECORD_BYTES:
        raise InvalidInputError(f"example {row + 1} is too large for Kafka: {len(value)} bytes")
    return value
