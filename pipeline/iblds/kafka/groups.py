"""What a consumer group's coordinator knows."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConsumerGroupDescription  # type: ignore[attr-defined]

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster

T = TypeVar("T")

# librdkafka 2.16 aborts the process if it finds the coordinator after the request has timed out.
# So the request gets the longest time allowed, and only our wait for it ends.
_LONGEST_REQUEST_SECONDS = 3_600
# A coordinator has moved, or a new cluster is making its coordinators as they are first asked for.
_NOT_READY = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


def describe_group(
    cluster: Cluster, group: str, *, with_rights: bool = False
) -> ConsumerGroupDescription | None:
    """None if there is no such group."""
    request = cluster.admin.describe_consumer_groups
    return _ask(request, group, include_authorized_operations=with_rights)


def committed_offsets(cluster: Cluster, group: str, topic: str, partitions: int) -> dict[int, int]:
    """By partition, for those that have one."""
    places = [TopicPartition(topic, partition) for partition in range(partitions)]
    # Not through the admin client, which crashes the process if the coordinator has moved.
    # A committed read would wait for any transaction that a killed member has left open.
    with closing(cluster.consumer(group, {"isolation.level": "read_uncommitted"})) as consumer:
        found = consumer.committed(places, REQUEST_SECONDS)
    for own in found:
        if own.error:
            raise KafkaException(own.error)
    return {own.partition: own.offset for own in found if own.offset >= 0}


def delete_group(cluster: Cluster, group: str) -> None:
    _ask(cluster.admin.delete_consumer_groups, group)


def _ask(request: Callable[..., Mapping[str, Future[T]]], group: str, **options: Any) -> T | None:
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        (answer,) = request([group], request_timeout=_LONGEST_REQUEST_SECONDS, **options).values()
        try:
            return answer.result(REQUEST_SECONDS)
        except TimeoutError:
            silence = KafkaError(KafkaError._TIMED_OUT, "a group's coordinator does not answer")
            raise KafkaException(silence) from None
        except KafkaException as error:
            if (code := error.args[0].code()) == KafkaError.GROUP_ID_NOT_FOUND:
                return None
            if code not in _NOT_READY or time.monotonic() > deadline:
                raise
        time.sleep(0.2)
