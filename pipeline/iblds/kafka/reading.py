"""Reads ranges of offsets without joining a consumer group, and looks up partition offsets."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from confluent_kafka import (
    OFFSET_BEGINNING,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from iblds.errors import ClusterError
from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.retries import is_non_retriable
from iblds.kafka.topics import READER

_MAX_STALL_SECONDS = 120
_LEADER_RETRIES = 3
_MIN_CHUNK_OFFSETS, _MAX_CHUNK_OFFSETS = 16, 4_096
_LEADER_CATCH_UP_SECONDS = 15


def read_to_end(cluster: Cluster, topic: str, partitions: Iterable[int]) -> Iterator[Message]:
    """Yields the committed records of these partitions, from the beginning to the end."""
    everything = dict.fromkeys(partitions, range(OFFSET_BEGINNING, sys.maxsize))
    return read_offsets(cluster, topic, everything)


def read_backwards(
    cluster: Cluster, topic: str, partition: int, offsets: range
) -> Iterator[Message]:
    """Yields the committed records at these offsets, newest first."""
    chunk_size = _MIN_CHUNK_OFFSETS
    while offsets:
        yield from reversed(list(read_offsets(cluster, topic, {partition: offsets[-chunk_size:]})))
        offsets, chunk_size = offsets[:-chunk_size], min(4 * chunk_size, _MAX_CHUNK_OFFSETS)


def read_offsets(
    cluster: Cluster,
    topic: str,
    offsets: Mapping[int, range],
    *,
    are_stable: bool = False,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Iterator[Message]:
    """Yields the committed records in each partition's range of offsets.

    The last offset may hold a transaction marker and no record, so the broker's end-of-partition
    event also ends a range. With `are_stable`, the offsets are known to exist and are waited for,
    because a new leader may at first report fewer.
    """
    if not (
        unfinished := {partition for partition, offset_range in offsets.items() if offset_range}
    ):
        return
    required = {
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
    }
    tuning = {"fetch_wait_max_ms": 20, "queued_max_messages_kbytes": 4_000}
    consumer = cluster.consumer(cluster.settings.group(READER), required, **tuning)
    last_progress = time.monotonic()
    try:
        consumer.assign(
            [TopicPartition(topic, number, offsets[number].start) for number in unfinished]
        )
        while unfinished and not is_cancelled():
            message = consumer.poll(0.2)
            if message is None:
                if time.monotonic() - last_progress > _MAX_STALL_SECONDS:
                    raise TimeoutError(f"{topic} could not be read to its end")
                continue
            last_progress = time.monotonic()
            partition, error = message.partition() or 0, message.error()
            if error is None:
                if (offset := message.offset() or 0) >= offsets[partition].stop:
                    unfinished.discard(partition)
                    consumer.pause([TopicPartition(topic, partition)])
                elif partition in unfinished and offset >= offsets[partition].start:
                    yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                if not are_stable or (message.offset() or 0) >= offsets[partition].stop:
                    unfinished.discard(partition)
            elif is_non_retriable(error):
                raise ClusterError(f"cannot read {topic}: {error.str()}")
    finally:
        consumer.close()


def offset_ranges(
    cluster: Cluster, topic: str, partitions: Iterable[int] | None = None
) -> dict[int, range]:
    """Returns the offsets that each partition now holds, including those of open transactions."""
    numbers = list(range(cluster.require(topic).partitions) if partitions is None else partitions)
    starts, ends = (
        _list_offsets(cluster, topic, numbers, spec, IsolationLevel.READ_UNCOMMITTED)
        for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
    )
    return dict(zip(numbers, map(range, starts, ends), strict=True))


def is_out_of_range(cluster: Cluster, topic: str, partition: int, offset: int) -> bool:
    """Returns whether the offset is certainly outside the partition's range.

    A leader that is still catching up reports too low an end, so an offset past the end is checked
    again for a while.
    """
    deadline = time.monotonic() + _LEADER_CATCH_UP_SECONDS
    while offset > (retained := offset_ranges(cluster, topic, [partition])[partition]).stop:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.5)
        cluster.describe(topic)
    return 0 <= offset < retained.start


def last_stable_offset(cluster: Cluster, topic: str, partition: int) -> int:
    """Returns the first offset of the oldest open transaction, or else the partition's end."""
    latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
    return _list_offsets(cluster, topic, [partition], latest, IsolationLevel.READ_COMMITTED)[0]


def last_stable_offsets(cluster: Cluster, topic: str) -> dict[int, int]:
    numbers, latest = list(range(cluster.require(topic).partitions)), OffsetSpec.latest()  # type: ignore[no-untyped-call]
    return dict(
        enumerate(_list_offsets(cluster, topic, numbers, latest, IsolationLevel.READ_COMMITTED))
    )


def offset_at(cluster: Cluster, topic: str, partition: int, time_ms: int) -> int | None:
    """Returns the offset of the first record with a timestamp of at least `time_ms`, if any."""
    spec = OffsetSpec.for_timestamp(max(time_ms, 0))
    (offset,) = _list_offsets(cluster, topic, [partition], spec, IsolationLevel.READ_UNCOMMITTED)
    return offset if offset >= 0 else None


def _list_offsets(
    cluster: Cluster, topic: str, partitions: list[int], spec: OffsetSpec, level: IsolationLevel
) -> list[int]:
    topic_partitions = [TopicPartition(topic, number) for number in partitions]

    def fetch() -> list[int]:
        request = cluster.admin.list_offsets(
            dict.fromkeys(topic_partitions, spec),
            isolation_level=level,
            request_timeout=REQUEST_SECONDS,
        )
        return [request[topic_partition].result().offset for topic_partition in topic_partitions]

    for _ in range(_LEADER_RETRIES):
        try:
            return fetch()
        except KafkaException as error:
            if is_non_retriable(error) or error.args[0].code() == KafkaError._TIMED_OUT:
                raise
        time.sleep(0.2)
        cluster.describe(topic)  # refreshes the metadata, which may name a former leader
    return fetch()
