"""Finds barriers: moments up to which the relays have read all of the user's topics."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor

from iblds.core.times import now
from iblds.job.definition import Job
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges
from iblds.kafka.retries import Attempt
from iblds_consumers.contract import ModelWarning
from iblds_consumers.relay.join.bounds import NEVER
from iblds_consumers.relay.join.progress import SourceProgress
from iblds_consumers.relay.join.watermarks import BARRIER_INTERVAL_SECONDS, Barrier, TopicPosition
from iblds_consumers.relay.worker.progress_store import ProgressStore
from iblds_consumers.runtime.group.reader import SourcePartition

_STALL_WARNING_SECONDS = 30


class BarrierTracker:
    """Tracks how far all relays have read the user's topics, and yields each new `Barrier`.

    Its generators yield None whenever they have to wait, so the polling loop never blocks.
    """

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        progress_store: ProgressStore,
        background: Executor,
        warn: Callable[[ModelWarning], None],
    ) -> None:
        self._cluster, self._inputs = cluster, job.inputs
        self._progress_store, self._background, self._warn = progress_store, background, warn

    def __iter__(self) -> Iterator[Barrier | None]:
        while True:
            barrier = None
            with Attempt("the join is held up"):
                barrier = yield from self._find_barrier()
            next_search = time.monotonic() + BARRIER_INTERVAL_SECONDS
            yield barrier
            while time.monotonic() < next_search:
                yield None

    def _find_barrier(self) -> Generator[None, None, Barrier]:
        started, names = now(), self._cluster.settings
        events = self._inputs.events, names.posted_events
        labels = self._inputs.labels, names.posted_labels
        ends = {}
        for topic in {*events, *labels}:
            ends[topic] = yield from self._end_offsets(topic)
        events_position = yield from self._wait_for_topics({topic: ends[topic] for topic in events})
        labels_position = yield from self._wait_for_topics({topic: ends[topic] for topic in labels})
        return Barrier(
            started, (yield from self._end_offsets(names.pending)), events_position, labels_position
        )

    def _end_offsets(self, topic: str) -> Generator[None, None, dict[int, int]]:
        bounds = self._background.submit(offset_ranges, self._cluster, topic)
        while not bounds.done():
            yield None
        return {partition: offsets.stop for partition, offsets in bounds.result().items()}

    def _wait_for_topics(
        self, ends: dict[str, dict[int, int]]
    ) -> Generator[None, None, TopicPosition]:
        """Waits until `ends` are read, and sums the user's and the gateways' topic as one."""
        newest, records, lag_ms, lost = NEVER, 0, 0, list[tuple[int, int]]()
        zones: list[tuple[int, int]] = []
        for topic, topic_ends in ends.items():
            for partition, end in topic_ends.items():
                progress = yield from self._wait_for_partition(
                    SourcePartition(topic, partition), end
                )
                newest, lag_ms = max((newest, lag_ms), (progress.newest, progress.lag_ms))
                records, lost = records + end, lost + progress.lost
                zones += progress.zones.items()
        return TopicPosition(records, newest, lag_ms, tuple(lost), tuple(zones))

    def _wait_for_partition(
        self, source: SourcePartition, end: int
    ) -> Generator[None, None, SourceProgress]:
        position, last_moved = None, time.monotonic()
        while (
            not (progress := self._progress_store.source_progress(source))
            or progress.position < end
        ):
            if progress and progress.position != position:
                position, last_moved = progress.position, time.monotonic()
            elif (stage := self._progress_store.stage_progress()) and stage.backlog:
                last_moved = time.monotonic()
            elif time.monotonic() > last_moved + _STALL_WARNING_SECONDS:
                last_moved = time.monotonic()
                text = (
                    f"no event's wait can end until {source} is read up to offset {end}, and "
                    "reading has stalled: a producer may have left a transaction open there"
                )
                self._warn(ModelWarning("held_up", text))
            yield None
        return progress
