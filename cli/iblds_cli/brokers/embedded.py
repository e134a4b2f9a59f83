"""librdkafka's in-process cluster. It speaks Kafka's protocol, but fences and compacts nothing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yields a loopback address that other processes can use too."""
    host = Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger("librdkafka")})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        del host
