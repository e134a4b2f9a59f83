"""Finds in a job's audit trail the events that it has blocked, which could get no label."""

from typing import NamedTuple

import msgspec
import numpy as np

from iblds.core.events import ServedAnswer
from iblds.job.entries import BLOCK_FORMAT, EVENT, Block, decode_page
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges, read_offsets


class BlockedEvents(NamedTuple):
    """What the audit trail still tells about a job's blocking."""

    keys: set[tuple[int, str]]
    """Each blocked event's hashed id and stream."""
    expired_until_ms: int | None
    """If the start of the trail has expired, the event time from which it is complete."""
    has_all_expired: bool


def read_blocked_events(cluster: Cluster) -> BlockedEvents:
    topic = cluster.settings.pending
    offsets = offset_ranges(cluster, topic) if cluster.describe(topic) else {}
    shortened = {partition for partition, retained in offsets.items() if retained.start}
    keys, first_times_ms = set[tuple[int, str]](), dict[int, int]()
    for record in read_offsets(cluster, topic, offsets):
        block, partition = BLOCK_FORMAT.deserialize(record.value() or b""), record.partition() or 0
        keys.update(_blocked_in(block))
        if partition in shortened and partition not in first_times_ms and EVENT in block.kinds:
            is_event = np.frombuffer(block.kinds, np.uint8) == EVENT
            # The median is not moved by an event with a wrong time.
            first_times_ms[partition] = int(np.median(np.frombuffer(block.times, "<i8")[is_event]))
    expired_until_ms = max(first_times_ms.values(), default=None)
    return BlockedEvents(keys, expired_until_ms, bool(shortened) and not first_times_ms)


def _blocked_in(block: Block) -> list[tuple[int, str]]:
    pages = (page for page in block.pages if b'"blocked":true' in page)
    return [
        (key, stream)
        for page in pages
        for key, _, _, _, stream, _, stored in decode_page(page)
        if stored
        and (answer := msgspec.json.decode(stored, type=ServedAnswer)).blocked
        and not answer.is_shadow
    ]
