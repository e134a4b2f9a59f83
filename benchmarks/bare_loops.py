"""What Kafka costs with no learner behind it, and a source of steady load."""

import time
from itertools import cycle, islice
from types import ModuleType

from msgspec import msgpack

from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.settings import KafkaSettings
from iblds.wire.messages import Answer, encode

_LONGEST_SECONDS = 60
_FROM_THE_START = {"auto.offset.reset": "earliest"}


def relay_rate(
    names: KafkaSettings, count: int, source: str | None = None, codec: ModuleType = msgpack
) -> float:
    """Records per CPU second of consume, decode, encode and produce, by default of examples."""
    cluster = Cluster(names)
    consumer, producer = cluster.consumer(names.group("bare"), _FROM_THE_START), cluster.producer()
    consumer.subscribe([source or names.examples])
    consumer.poll(30)
    start, left, topic = time.process_time(), count - 1, names.answers
    while left:
        messages = consumer.consume(min(left, 1_000), 1)
        for message in messages:
            producer.produce(
                topic, codec.encode(codec.decode(message.value() or b"")), message.key()
            )
        producer.poll(0)
        left -= len(messages)
    producer.flush()
    seconds = time.process_time() - start
    consumer.close()
    return count / seconds


def echo(names: KafkaSettings) -> None:
    """Answers each query at once, with nothing."""
    cluster = Cluster(names)
    consumer = cluster.consumer(names.group("echo"), _FROM_THE_START)
    producer, answer = cluster.producer(linger_ms=0), encode(Answer(None, None, {}, 0, "echo"))
    consumer.subscribe([names.queries])
    end = time.monotonic() + _LONGEST_SECONDS
    while time.monotonic() < end:
        if (message := consumer.poll(0.1)) is not None:
            producer.produce(names.answers, answer, message.key(), headers=message.headers())


def load(names: KafkaSettings, values: list[bytes], rate: float) -> None:
    outbox, start = Outbox(Cluster(names).producer()), time.monotonic()
    for number, value in enumerate(islice(cycle(values), int(rate * _LONGEST_SECONDS))):
        outbox.send(names.examples, b"stream", value)
        if number % 100 == 0:
            outbox.poll()
            time.sleep(max(start + number / rate - time.monotonic(), 0))
