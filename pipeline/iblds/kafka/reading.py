"""Reading partitions from start to end, outside any group."""

import time
from collections.abc import Callable, Iterable, Iterator

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster

_PATIENCE_SECONDS = 120


def read_to_end(
    cluster: Cluster,
    topic: str,
    partitions: Iterable[int],
    *,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Iterator[Message]:
    """Committed records, until each partition has no more.

    The end is told by the broker and not by a last record: transaction markers take offsets too.
    """
    required = {
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
    }
    consumer = cluster.consumer(cluster.settings.group("reader"), required, fetch_wait_max_ms=20)
    unfinished, last_progress = set(partitions), time.monotonic()
    try:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        while unfinished and not is_cancelled():
            message = consumer.poll(0.2)
            if message is None:
                if time.monotonic() - last_progress > _PATIENCE_SECONDS:
                    raise TimeoutError(f"{topic} could not be read to its end")
                continue
            last_progress = time.monotonic()
            partition, error = message.partition() or 0, message.error()
            if error is None:
                if partition in unfinished:
                    yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(partition)
            elif is_refusal(error):
                raise ClusterError(f"cannot read {topic}: {error.str()}")
    finally:
        consumer.close()


def is_refusal(error: KafkaError | KafkaException) -> bool:
    """Whether trying again cannot help."""
    cause: KafkaError = error.args[0] if isinstance(error, KafkaException) else error
    return "AUTHORIZATION_FAILED" in cause.name() or cause.code() in (
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.INVALID_TRANSACTION_TIMEOUT,
        KafkaError.INVALID_SESSION_TIMEOUT,
    )
