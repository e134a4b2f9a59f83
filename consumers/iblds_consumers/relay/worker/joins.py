"""Runs the joins of the pending partitions that are assigned to a relay."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import msgspec

from iblds.errors import ClusterError, SettingsError
from iblds.job.definition import Job
from iblds.job.entries import MAX_UNCOMMITTED_BYTES, number_at
from iblds.job.identity import check_same_job, identity_of
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import ANY_PARTITION
from iblds_consumers.contract import may_be_same_topic
from iblds_consumers.control.commands import COMMAND_FORMAT, COMMAND_KEY, EndOfHistory
from iblds_consumers.relay.join.bounds import JoinBounds
from iblds_consumers.relay.join.guard import CompletenessGuard
from iblds_consumers.relay.join.partition import Join, advance_together
from iblds_consumers.relay.join.past_ids import encode_past_ids
from iblds_consumers.relay.join.progress import JobIdentity, JoinProgress
from iblds_consumers.relay.join.store import PendingStore
from iblds_consumers.relay.join.warnings import JoinMonitor, gap_warnings
from iblds_consumers.relay.join.watermarks import Barrier, WatermarkGenerator
from iblds_consumers.relay.worker.erasure_records import ErasureRecords
from iblds_consumers.relay.worker.pending_retention import PendingRetention
from iblds_consumers.relay.worker.progress_store import ProgressStore
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.state.writer import OutgoingRecord

_MAX_BLOCKS_PER_READ = 6
_DELETION_INTERVAL_SECONDS = 30
_START_AFRESH = "start afresh under another --prefix"


class JoinTasks:
    """Loads the assigned pending partitions, advances their joins and buffers the examples.

    Work on a join may take seconds over millions of entries, so the scheduler runs it on other
    threads while events are still sent as queries.
    """

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        progress_store: ProgressStore,
        barriers: Iterator[Barrier | None],
        outputs: Outputs,
        scheduler: Scheduler,
        retention: PendingRetention,
    ) -> None:
        self._retention = retention
        self._cluster, self._names = cluster, cluster.settings
        self._progress_store, self._barriers = progress_store, barriers
        self._outputs, self._scheduler = outputs, scheduler
        self._policy = policy = job.label_policy.with_labels_as(msgspec.json.encode)
        self._definition = job
        self._example_partitions = cluster.require(self._names.examples).partitions
        self._job = JobIdentity(
            job.inputs.events,
            policy.waits_to_the_end,
            *cluster.require(self._names.pending),
            identity_of(job),
        )
        self._reader = PartitionReader.committed(
            cluster, self._fail_on_gap, max_partition_fetch_bytes=500_000
        )
        self._watermarks = WatermarkGenerator(policy.wait_ms)
        self._guard = CompletenessGuard(policy.wait_ms, self._job.pending_partitions)
        self._monitor = JoinMonitor(has_default=policy.waits_to_the_end)
        self._erasures = ErasureRecords(cluster, progress_store, outputs.outbox)
        self.joins: dict[SourcePartition, Join] = {}
        self.paused: set[SourcePartition] = set()
        """The partitions whose last commit has an unknown outcome. They wait for a restore."""
        self._barrier: Barrier | None = None
        self._next_bounds: dict[int, JoinBounds] = {}
        self._monitored_counts: dict[SourcePartition, Counter[str]] = {}
        self._outgoing: list[OutgoingRecord] = []
        self._outgoing_bytes = 0
        self._deleted_before: dict[SourcePartition, int] = {}
        self._next_deletion = time.monotonic()

    @property
    def is_full(self) -> bool:
        return self._outgoing_bytes >= MAX_UNCOMMITTED_BYTES

    @property
    def is_restoring(self) -> bool:
        return bool(self.paused) or any(
            not join.is_loaded or join.needs_plan for join in self.joins.values()
        )

    def progress(self) -> dict[SourcePartition, JoinProgress]:
        return {s: join.progress for s, join in self.joins.items() if s not in self.paused}

    def start(
        self, source: SourcePartition, stored: JoinProgress | None, available_offsets: range
    ) -> None:
        self._check_compatible(stored, available_offsets)
        progress = stored or JoinProgress(self._job)
        progress.job = self._job
        self._monitored_counts[source] = Counter(progress.counts)
        if source in self.joins:
            self.paused.remove(source)
            self.joins[source].reset_to(progress)
            return
        self.joins[source] = Join(
            PendingStore(has_streams=bool(self._definition.inputs.stream_field)),
            progress,
            self._policy,
            self._progress_store.erasures,
            is_classification=self._definition.target.task == "classification",
        )
        self._deleted_before[source] = 0
        self._reader.start(source, progress.log_start)

    def stop(self, source: SourcePartition) -> None:
        self._reader.stop(source)
        self.paused.discard(source)
        if join := self.joins.pop(source, None):
            join.store.close()

    def work(self) -> bool:
        """Does the next small piece of loading or joining. Returns whether it made progress."""
        if not self._erasures.fetch_secrets():
            return False
        for join in self.joins.values():
            join.progress.erasure_offset = self._progress_store.erasures.next_offset
        has_loaded = self._load()
        joins = self.joins.values()
        if self.paused or not all(join.is_loaded for join in joins):
            return has_loaded
        if self._advanced_log_starts():
            return has_loaded  # a step must see the same entries after a crash as before it
        if all(join.is_idle for join in joins):
            self._send_history_end()
            self._begin_step()
        self._scheduler.run_all([join.plan for join in joins if join.needs_plan])
        return self._advance() or has_loaded

    def take_outgoing(self) -> list[OutgoingRecord]:
        outgoing, self._outgoing, self._outgoing_bytes = self._outgoing, [], 0
        return outgoing

    def delete_old_entries(self) -> None:
        """Deletes the entries before each log start. All progress must be committed first."""
        log_starts = self._advanced_log_starts()
        jobs = [
            partial(self.joins[source].delete_before, log_start)
            for source, log_start in log_starts.items()
        ]
        self._scheduler.run_all(jobs)
        self._deleted_before |= log_starts
        if log_starts:
            self._next_deletion = time.monotonic() + _DELETION_INTERVAL_SECONDS
            self._retention.release(
                {source.partition: start for source, start in log_starts.items()}
            )

    def close(self) -> None:
        self._reader.close()

    def _advanced_log_starts(self) -> dict[SourcePartition, int]:
        """Returns the log starts whose earlier entries have not been deleted yet."""
        log_starts = {source: progress.log_start for source, progress in self.progress().items()}
        return {
            s: log_start
            for s, log_start in log_starts.items()
            if log_start > self._deleted_before[s]
        }

    def _load(self) -> bool:
        has_loaded = False
        for source, blocks, position in self._reader.read(_MAX_BLOCKS_PER_READ):
            join = self.joins[source]
            for block in blocks:
                join.load(block.offset(), block.value() or b"")
            join.position = position
            has_loaded |= bool(blocks)
        return has_loaded

    def _send_history_end(self) -> None:
        """Marks the end of the history in each examples partition, once all joins are past it."""
        first = self.joins.get(SourcePartition(self._names.pending, 0))
        if first is None or first.progress.history_end_partitions >= self._example_partitions:
            return
        for partition in range(self._job.pending_partitions):
            join = self.joins.get(source := SourcePartition(self._names.pending, partition))
            progress = join.progress if join else self._progress_store.join_progress(source)
            if not (progress and progress.is_past_history):
                return
        end = COMMAND_FORMAT.serialize(EndOfHistory())
        for partition in range(first.progress.history_end_partitions, self._example_partitions):
            self._outgoing.append((self._names.examples, partition, COMMAND_KEY, end))
        first.progress.history_end_partitions = self._example_partitions

    def _begin_step(self) -> None:
        """Begins a step in all joins together, so that their examples can be merged by time."""
        if self._barrier is None:
            if not (barrier := next(self._barriers)):
                return
            self._barrier = barrier
            self._erasures.expire(barrier, self._retention.log_starts)
            self._next_bounds = self._watermarks.next_bounds(barrier, self.joins.values())
            if time.monotonic() >= self._next_deletion:
                self._scheduler.run_all([partial(self._advance_log_start, s) for s in self.joins])
                return
        bounds_by_join = {
            join: self._next_bounds[source.partition] for source, join in self.joins.items()
        }
        if all(
            number_at(join.position) >= bounds.visible for join, bounds in bounds_by_join.items()
        ):
            barrier, self._barrier = self._barrier, None
            self._scheduler.run_all([partial(self._begin, bounds_by_join, barrier)])
            for warning in gap_warnings(join.progress for join in self.joins.values()):
                self._outputs.warn(warning)

    def _advance_log_start(self, source: SourcePartition) -> None:
        """Advances a join's log start, and commits the ids before it to the past-ids topic."""
        join = self.joins[source]
        start = number_at(join.progress.log_start)
        join.advance_log_start()
        if self._retention.has_trail:
            keys = join.store.event_keys(start, number_at(join.progress.log_start))
            self._outgoing.extend(
                [(self._names.past_ids, source.partition, None, v) for v in encode_past_ids(keys)]
            )

    def _begin(self, bounds_by_join: dict[Join, JoinBounds], barrier: Barrier) -> None:
        if self._policy.waits_to_the_end:
            accepted_ms = self._progress_store.accepted_ms
            bounds_by_join = self._guard.limit(bounds_by_join, barrier, accepted_ms)
        for join, bounds in bounds_by_join.items():
            join.begin(bounds, self._watermarks.clock_ms)

    def _advance(self) -> bool:
        if self.is_full or all(join.is_idle for join in self.joins.values()):
            return False
        all_partitions = (
            SourcePartition(self._names.pending, partition)
            for partition in range(self._job.pending_partitions)
        )
        others = [
            self._progress_store.join_progress(source)
            for source in all_partitions
            if source not in self.joins
        ]
        before = [join.progress.done_up_to for join in self.joins.values()]
        for _, stream, message in advance_together(
            self.joins.values(), (other.frontier for other in others if other)
        ):
            self._outgoing.append((self._names.examples, ANY_PARTITION, stream.encode(), message))
            self._outgoing_bytes += len(message)
        if all(join.is_idle for join in self.joins.values()):
            self._end_step()
        return before != [join.progress.done_up_to for join in self.joins.values()]

    def _end_step(self) -> None:
        added: Counter[str] = Counter()
        for source, join in self.joins.items():
            added.update(join.progress.counts)
            added.subtract(self._monitored_counts[source])
            self._monitored_counts[source] = Counter(join.progress.counts)
        for warning in self._monitor.warnings(added):
            self._outputs.warn(warning)

    def _check_compatible(self, stored: JoinProgress | None, available_offsets: range) -> None:
        job, pending = self._job, self._names.pending
        if stored is None:
            if available_offsets.start > 0:
                raise ClusterError(
                    f"the relay's state is lost, but {pending} remains from an earlier run: "
                    f"{_START_AFRESH}"
                )
            return
        if stored.job.has_default != job.has_default:
            was = "with" if stored.job.has_default else "without"
            raise SettingsError(
                f"the waiting events were read {was} --default-label, so some would now be learned "
                f"twice or never: restore that setting, or {_START_AFRESH}"
            )
        check_same_job(stored.job.known_options, self._definition)
        if stored.job.pending_partitions != job.pending_partitions or not may_be_same_topic(
            stored.job.pending_id, job.pending_id
        ):
            raise ClusterError(f"{pending} was recreated or given more partitions: {_START_AFRESH}")

    def _fail_on_gap(self, source: SourcePartition, position: int) -> None:
        raise ClusterError(
            f"{source} has lost events that were waiting: it needs retention.ms=-1. To go on, "
            f"{_START_AFRESH}"
        )
