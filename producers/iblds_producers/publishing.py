"""Sending a stream to Kafka, at a steady rate or flat out."""

import time
from collections import Counter
from collections.abc import Iterable

from iblds.core.events import Query
from iblds.errors import ClusterError, InvalidInputError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.wire.codecs import json, msgpack
from iblds.wire.codecs.base import Codec
from iblds.wire.messages import LARGEST_RECORD
from iblds_producers.plan import Message, Plan

_DELIVERY_SECONDS = 60


def publish(
    cluster: Cluster, stream: str, rows: Iterable[list[Message]], plan: Plan
) -> Counter[str]:
    """Returns how many records each topic took. What was sent is delivered, however it ends."""
    names = cluster.settings
    cluster.require(names.examples)
    if plan.query_every or plan.label_delay is not None:
        cluster.require(names.queries)
    outbox = Outbox(cluster.producer(message_timeout_ms=_DELIVERY_SECONDS * 1_000))
    codec, key = json.CODEC if plan.json else msgpack.CODEC, stream.encode()
    sent: Counter[str] = Counter()
    start = time.monotonic()
    try:
        for row, messages in enumerate(rows):
            if plan.rate and (early := start + row / plan.rate - time.monotonic()) > 0.002:
                time.sleep(early)
            for message in messages:
                topic = names.queries if isinstance(message, Query) else names.examples
                outbox.send(topic, key, _encoded(message, codec, row))
                sent[topic] += 1
            if plan.rate or row % 1_000 == 0:
                outbox.poll()
    except KeyboardInterrupt:
        pass
    finally:
        is_delivered = outbox.flush(_DELIVERY_SECONDS)
    if not is_delivered:
        raise ClusterError(f"Kafka did not take all records within {_DELIVERY_SECONDS} s")
    return sent


def _encoded(message: Message, codec: Codec, row: int) -> bytes:
    try:
        value = codec.encode(message)
    except OverflowError as error:
        raise InvalidInputError(f"example {row + 1} cannot be sent: {error}") from None
    if len(value) > LARGEST_RECORD:
        raise InvalidInputError(f"example {row + 1} is too large for Kafka: {len(value)} bytes")
    return value
