"""Runs the relay's polling loop, and commits its work in the right order."""

import gc
import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from confluent_kafka import TopicPartition

from iblds.job.definition import Job
from iblds.job.entries import offset_of
from iblds.job.intake import Intake
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges
from iblds.kafka.retries import Attempt
from iblds.kafka.topics import RELAY
from iblds_consumers.features.formats import STAGE_FORMAT
from iblds_consumers.relay.join.progress import JOIN_FORMAT, SOURCE_FORMAT
from iblds_consumers.relay.worker.barriers import BarrierTracker
from iblds_consumers.relay.worker.joins import JoinTasks
from iblds_consumers.relay.worker.pending_retention import PendingRetention
from iblds_consumers.relay.worker.progress_store import ProgressStore, progress_key
from iblds_consumers.relay.worker.sources import SourceTasks
from iblds_consumers.runtime.group.membership import Membership
from iblds_consumers.runtime.group.reader import SourcePartition
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.settings import ConsumerRole, GroupSettings
from iblds_consumers.runtime.state.committer import Committer, Transaction
from iblds_consumers.runtime.state.layout import StateRecord
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.state.writer import OutgoingRecord
from iblds_consumers.runtime.telemetry.metrics import Telemetry

if TYPE_CHECKING:
    from iblds_consumers.features.stage import FeatureStage

log = logging.getLogger(__name__)

_COMMIT_INTERVAL_SECONDS = 0.25
_IDLE_SECONDS = 0.01
# Entries live until the next commit and form no cycles, so frequent garbage collection is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class RestoreBounds(NamedTuple):
    """The offsets and topic ids that a relay must fetch before it takes over partitions."""

    progress_end: int
    """The progress store must be read up to this offset first."""
    topic_ids: dict[str, str]
    available_offsets: dict[SourcePartition, range]


class RelayWorker:
    """One member of the relays' consumer group. It reads the user's topics and runs the joins."""

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        group: GroupSettings,
        intake: Intake,
        telemetry: Telemetry,
        started: int,
        retention: PendingRetention,
        stage_type: "type[FeatureStage] | None" = None,
    ) -> None:
        """A job with a feature stage passes its class, which other jobs need not import."""
        self._cluster, self._telemetry = cluster, telemetry
        names, role = cluster.settings, ConsumerRole(RELAY, job.inputs.events)
        self._pending = names.pending
        internal_topics = names.answers, names.shadow_answers, names.pending
        inputs = {job.inputs.events, job.inputs.labels, names.posted_events, names.posted_labels}
        # The feature stage reads all inputs, in the relay that is assigned the entities topic.
        self._topics = sorted({*internal_topics, *([names.entities] if stage_type else inputs)})
        self._stage_source = SourcePartition(names.entities, 0)
        self._stage: FeatureStage | None = None
        self._scheduler = scheduler = Scheduler(threads=2)
        self._state_topic = ChangelogTopic(cluster, role, group.session_timeout, scheduler)
        self._outputs = Outputs(cluster, role, telemetry)
        self._progress_store = ProgressStore(cluster)
        self._request_pool = ThreadPoolExecutor(2)
        self._sources = SourceTasks(cluster, job, intake, self._outputs, telemetry, started)
        barriers = iter(
            BarrierTracker(
                cluster, job, self._progress_store, self._request_pool, self._outputs.warn
            )
        )
        self._joins = JoinTasks(
            cluster, job, self._progress_store, barriers, self._outputs, scheduler, retention
        )
        self._retention = retention
        parts = cluster, job, self._sources, self._progress_store, self._outputs
        self._new_stage = partial(stage_type, *parts, self._request_pool) if stage_type else None
        scheduler.serve = self._sources.read
        self._is_closing = threading.Event()
        self._to_restore: set[SourcePartition] = set()
        self._restore_bounds: Future[RestoreBounds] | None = None
        self._committed: dict[SourcePartition, bytes] = {}
        self.counts: dict[int, dict[str, int]] = {}
        """The committed counts by partition.

        The dict is replaced whole, so that the scrape thread can read it.
        """
        self._membership = Membership(
            cluster,
            RELAY,
            self._topics,
            group.session_timeout,
            on_assign=lambda partitions: self._request_restore(_as_source_partitions(partitions)),
            on_revoke=lambda partitions: self._on_revoke(_as_source_partitions(partitions)),
            on_lost=lambda partitions: self._on_lost(_as_source_partitions(partitions)),
        )
        self._committer = Committer(
            self._state_topic.writer,
            self._outputs.flush,
            self._membership.group_metadata,
            telemetry,
            group.session_timeout,
        )

    def run(self, stop: threading.Event) -> None:
        """Polls until `stop` is set, then commits. After an error, nothing more is committed."""
        self._outputs.stop = stop
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        next_commit = time.monotonic()
        self._retention.start()
        try:
            while not stop.is_set():
                self._membership.poll()
                self._progress_store.follow()
                self._poll_restore()
                has_joined = not self._to_restore and self._joins.work()
                has_enriched = self._stage is not None and self._stage.work()
                self._scheduler.idle(0 if has_joined or has_enriched else _IDLE_SECONDS)
                if time.monotonic() >= next_commit or self._sources.is_full or self._joins.is_full:
                    self._commit()
                    self._report()
                    next_commit = time.monotonic() + _COMMIT_INTERVAL_SECONDS
            self._telemetry.is_ready = False
            self._commit_everything()
        finally:
            self._is_closing.set()
            self._on_lost({*self._sources.progress, *self._joins.joins, self._stage_source})
            self._membership.leave()
            for part in (self._sources, self._joins, self._progress_store, self._retention):
                part.close()
            self._request_pool.shutdown(wait=False, cancel_futures=True)

    def _commit_everything(self) -> None:
        """Commits without reading on, so that no entry of a revoked partition stays buffered."""
        with self._scheduler.paused():
            self._commit()

    def _commit(self) -> None:
        stage_records = self._stage.prepare_commit() if self._stage else []
        changed, offsets = self._changes()
        if changed and not self._committer.commit(
            lambda: self._transaction(changed, offsets, stage_records)
        ):
            # All progress is read again, since the failed transaction may still have taken effect.
            self._request_restore(self._discard_uncommitted())
            return
        # Old entries may be deleted only after the progress is committed.
        if self._stage:
            self._stage.delete_old_changes()
        self._joins.delete_old_entries()
        self.counts = {
            source.partition: dict(progress.counts)
            for source, progress in self._joins.progress().items()
        }
        if not self._to_restore:
            self._telemetry.record_checkpoint()

    def _transaction(
        self,
        changed: dict[SourcePartition, bytes],
        offsets: list[TopicPartition],
        stage_records: list[OutgoingRecord],
    ) -> Transaction:
        """Takes the buffered examples and entries, to be written with the progress."""
        outgoing, blocks = self._joins.take_outgoing(), self._sources.take_blocks().serialized()
        outgoing += [(self._pending, partition, None, block) for partition, block in blocks]
        outgoing += stage_records
        records: list[tuple[int, StateRecord]] = [
            (0, (progress_key(source), state)) for source, state in changed.items()
        ]
        return Transaction(records, outgoing, offsets, lambda _: self._committed.update(changed))

    def _changes(self) -> tuple[dict[SourcePartition, bytes], list[TopicPartition]]:
        """Returns the uncommitted progress, and the consumer group offsets that go with it."""
        sources, joins = self._sources.progress, self._joins.progress()
        sources = sources | self._stage.positions_before_backlog if self._stage else sources
        states = {source: SOURCE_FORMAT.serialize(progress) for source, progress in sources.items()}
        states |= {source: JOIN_FORMAT.serialize(progress) for source, progress in joins.items()}
        offsets = {source: progress.position for source, progress in sources.items()}
        offsets |= {source: offset_of(progress.done.visible) for source, progress in joins.items()}
        if self._stage:
            states[self._stage_source] = STAGE_FORMAT.serialize(self._stage.progress)
            offsets[self._stage_source] = self._stage.progress.changes.end
        changed = {s: state for s, state in states.items() if state != self._committed.get(s)}
        return changed, [TopicPartition(*source, offsets[source]) for source in changed]

    def _discard_uncommitted(self) -> set[SourcePartition]:
        """Drops all uncommitted work, and returns the partitions that must be restored."""
        stage_sources = {self._stage_source} if self._stop_stage() else set()
        sources = set(self._sources.progress)
        for source in sources:
            self._sources.stop(source)
        self._sources.take_blocks()
        self._joins.take_outgoing()
        self._joins.paused = set(self._joins.joins)
        self._committed.clear()
        return sources | self._joins.paused | stage_sources

    def _stop_stage(self) -> bool:
        """Returns whether the stage was running."""
        stage, self._stage = self._stage, None
        if stage:
            stage.close()
            for source in stage.owned:
                self._committed.pop(source, None)
        return bool(stage)

    def _request_restore(self, sources: set[SourcePartition]) -> None:
        if sources:
            self._to_restore |= sources
            # Bounds that were fetched earlier could miss the previous owner's last commit.
            self._restore_bounds = None

    def _poll_restore(self) -> None:
        """Starts the assigned partitions once their committed progress has been read."""
        if not self._to_restore:
            return
        self._restore_bounds = self._restore_bounds or self._request_pool.submit(
            self._fetch_restore_bounds
        )
        if not self._restore_bounds.done():
            return
        with Attempt("restore delayed") as attempt:
            progress_end, topic_ids, available_offsets = self._restore_bounds.result()
        if attempt.failure is not None:
            self._restore_bounds = None
            return
        if self._progress_store.position >= progress_end:
            for source in sorted(self._to_restore):
                if source == self._stage_source and self._new_stage:
                    self._stage = self._new_stage()
                elif source.topic == self._pending:
                    self._joins.start(
                        source,
                        self._progress_store.join_progress(source),
                        available_offsets[source],
                    )
                else:
                    stored = self._progress_store.source_progress(source)
                    self._sources.start(
                        source, stored, topic_ids[source.topic], available_offsets[source]
                    )
            log.info(
                "partitions taken over", extra={"partitions": sorted(map(str, self._to_restore))}
            )
            self._to_restore.clear()

    def _fetch_restore_bounds(self) -> RestoreBounds:
        available_offsets = {
            SourcePartition(topic, partition): offsets
            for topic in self._topics
            for partition, offsets in offset_ranges(self._cluster, topic).items()
        }
        ids = {topic: self._cluster.require(topic).id for topic in self._topics}
        return RestoreBounds(
            self._state_topic.wait_until_stable(0, self._is_closing.is_set), ids, available_offsets
        )

    def _on_revoke(self, sources: set[SourcePartition]) -> None:
        """Commits and drops the partitions. If that fails, the next owner rereads the records."""
        self._commit_everything()
        self._drop(sources)

    def _on_lost(self, sources: set[SourcePartition]) -> None:
        self._request_restore(self._discard_uncommitted())
        self._drop(sources)

    def _drop(self, sources: set[SourcePartition]) -> None:
        self._to_restore -= sources
        if self._stage_source in sources:
            self._stop_stage()
        for source in sources:
            self._sources.stop(source)
            self._joins.stop(source)
            self._committed.pop(source, None)

    def _report(self) -> None:
        self._sources.report()
        is_restored = not self._to_restore and not self._joins.is_restoring
        is_restored &= self._stage is None or self._stage.is_restored
        self._telemetry.is_ready = self._membership.has_joined and is_restored
        self._telemetry.record_heartbeat()


def _as_source_partitions(partitions: list[TopicPartition]) -> set[SourcePartition]:
    return {SourcePartition(item.topic, item.partition) for item in partitions}
