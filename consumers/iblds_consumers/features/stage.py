"""Runs the feature stage in the relay that is assigned the entities topic.

That relay reads all partitions of the events and the labels, so an entity's events meet in one
place. It commits its positions, its entries and the changes of the history in one transaction.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

from iblds.core.times import now
from iblds.entities.chains import MAX_ROWS
from iblds.entities.history import EntityHistory
from iblds.errors import SettingsError, SnapshotError
from iblds.job.definition import Job
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import last_stable_offsets, offset_ranges
from iblds.kafka.topics import RELAY
from iblds_consumers.features.backlog import Backlog
from iblds_consumers.features.enricher import Enricher
from iblds_consumers.features.formats import (
    STAGE_COMMAND_FORMAT,
    BacklogProgress,
    EraseEntities,
    ImportHistory,
    Recount,
    StageProgress,
)
from iblds_consumers.features.history_topic import HistoryTopic
from iblds_consumers.features.routing import EnrichedRoutes
from iblds_consumers.features.tables import LookupTables
from iblds_consumers.features.work import T, Work, request
from iblds_consumers.relay.join.progress import SourceProgress
from iblds_consumers.relay.worker.progress_store import ProgressStore
from iblds_consumers.relay.worker.sources import SourceTasks
from iblds_consumers.runtime.group.reader import SourcePartition
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.state.writer import OutgoingRecord

log = logging.getLogger(__name__)

_MAX_UNSORTED_LAG, _PARTITIONS_INTERVAL_SECONDS = 20_000, 15


class FeatureStage:
    """One run of the stage, from its restore until its partition is revoked or a commit fails."""

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        sources: SourceTasks,
        store: ProgressStore,
        outputs: Outputs,
        background: Executor,
    ) -> None:
        self._cluster, self._names, self._job = cluster, cluster.settings, job
        self._sources, self._store, self._outputs = sources, store, outputs
        self._background = background
        self.progress = store.stage_progress() or StageProgress()
        # A backlog is read in the order of the backtest, which decides between equal times.
        topics = job.inputs.labels, job.inputs.events
        self._topics = [
            *dict.fromkeys(topics),
            self._names.posted_events,
            self._names.posted_labels,
        ]
        self.owned: list[SourcePartition] = []
        self.positions_before_backlog: dict[SourcePartition, SourceProgress] = {}
        """The positions to commit while a backlog is sorted, so that a restart reads it again."""
        self.is_restored = False
        self._history_topic = HistoryTopic(cluster, background)
        self._routes: EnrichedRoutes | None = None
        self._applied_commands: set[bytes] = set()
        self._outgoing: list[OutgoingRecord] = []
        self._tables = LookupTables(cluster, job, sources.record_reader, outputs)
        self._work = self._run()

    def work(self) -> bool:
        """Does the next small piece of work. Returns whether there was any."""
        return self._tables.work() | next(self._work)

    def prepare_commit(self) -> list[OutgoingRecord]:
        """Takes the records that must be committed together with `progress`."""
        outgoing, self._outgoing = self._outgoing + self._history_topic.take_changes(), []
        return outgoing + (self._routes.take_examples() if self._routes else [])

    def delete_old_changes(self) -> None:
        self._history_topic.trim()

    def close(self) -> None:
        self._work.close()
        self._outputs.telemetry.history_fill.clear()
        self._sources.router = None
        self._tables.close()
        for source in self.owned:
            self._sources.stop(source)

    def _run(self) -> Work[None]:
        history = None
        if spec := self._job.entity_spec():
            history = yield from self._history_topic.restore(spec, self.progress.changes)
        if history:
            for name in ("entities", "pairs", "ids"):
                self._outputs.telemetry.watch_history(name, partial(_fill, history, name))
        enricher = Enricher(
            self._tables.join,
            history,
            self._store.erasures,
            self.progress.imported_spans,
            has_streams=bool(self._job.inputs.stream_field),
        )
        yield from self._tables.load_files()
        yield from self._read_tables_to_their_ends()
        self._sources.router = self._routes = EnrichedRoutes(
            self._names, enricher, self._sources, self._outputs, self._tables.drain
        )
        # An erasure or an import must precede the events that it concerns.
        yield from self._maintain(enricher)
        yield from self._start_new_partitions()
        self.is_restored = True
        while True:
            yield from self._merge_backlog(enricher, self._routes)
            for source in self._inputs():
                self._sources.resume(source)
            deadline = time.monotonic() + _PARTITIONS_INTERVAL_SECONDS
            while self._sources.lag(self._inputs()) <= _MAX_UNSORTED_LAG:
                yield False
                if self._tables.is_behind:
                    break
                yield from self._maintain(enricher)
                if time.monotonic() > deadline:
                    has_new_table = yield from self._start_tables()
                    if (yield from self._start_new_partitions()) or has_new_table:
                        break
                    deadline = time.monotonic() + _PARTITIONS_INTERVAL_SECONDS

    def _start_tables(self) -> Work[bool]:
        """Returns whether a topic of the lookups had a partition that was not yet being read."""
        is_new = False
        for topic in self._tables.topics:
            info = yield from self._request(self._cluster.require, topic)
            is_new |= self._tables.start(topic, info.id, info.partitions)
        return is_new

    def _read_tables_to_their_ends(self) -> Work[None]:
        """Waits until `work` has read each lookup topic up to its present end."""
        yield from self._start_tables()
        for topic in self._tables.topics:
            ends = yield from self._request(last_stable_offsets, self._cluster, topic)
            while not self._tables.has_reached(topic, ends):
                yield False

    def _inputs(self) -> list[SourcePartition]:
        inputs = (source for source in self.owned if source.topic in self._topics)
        return sorted(inputs, key=lambda source: (self._topics.index(source.topic), source))

    def _start_new_partitions(self) -> Work[bool]:
        """Starts the queries, and leaves the inputs paused. Returns whether any was new."""
        count = len(self.owned)
        for topic in (*self._topics, self._names.queries):
            ranges = yield from self._request(offset_ranges, self._cluster, topic)
            sources = {SourcePartition(topic, number) for number in ranges}.difference(self.owned)
            topic_id = (
                (yield from self._request(self._cluster.require, topic)).id if sources else ""
            )
            for source in sorted(sources):
                stored, offsets = self._store.source_progress(source), ranges[source.partition]
                self._sources.start(source, stored, topic_id, offsets)
                self.owned.append(source)
                if topic in self._topics:
                    self._sources.pause(source)
        return len(self.owned) > count

    def _merge_backlog(self, enricher: Enricher, routes: EnrichedRoutes) -> Work[None]:
        """Reads the inputs up to their present ends, and releases them in the order of time."""
        sources, progress, routes.is_live = self._sources, self.progress, False
        for source in self._inputs():
            sources.pause(source)
        if progress.backlog is None:
            ends = {}
            # Labels come last, so that every label that precedes one of the events is included.
            for topic in sorted(self._topics, key=self._holds_labels):
                ends[topic] = yield from self._request(last_stable_offsets, self._cluster, topic)
            progress.backlog = BacklogProgress(now(), ends)
        self.positions_before_backlog = {s: deepcopy(sources.progress[s]) for s in self._inputs()}
        with closing(Backlog(progress.backlog)) as backlog:
            routes.backlog, sources.fixed_now_ms = backlog, progress.backlog.started_ms
            for source in self._inputs():
                end = progress.backlog.ends[source.topic].get(source.partition, 0)
                if sources.progress[source].position < end:
                    sources.resume(source, end)
                while sources.progress[source].position < end:
                    yield sources.read()
            # Read the tables again, so that each event finds the rows that were written before it.
            yield from self._read_tables_to_their_ends()
            while backlog:
                if is_ready := routes.is_ready and not sources.is_full:
                    routes.release(backlog.release())
                yield is_ready
                if backlog:
                    yield from self._maintain(enricher)
        routes.backlog = sources.fixed_now_ms = progress.backlog = None
        self.positions_before_backlog, routes.is_live = {}, True

    def _holds_labels(self, topic: str) -> bool:
        return topic in (self._job.inputs.labels_topic, self._names.posted_labels)

    def _maintain(self, enricher: Enricher) -> Work[None]:
        """Carries out new commands, and starts a sweep of the changelog if one is due."""
        self._applied_commands &= self._store.stage_commands.keys()
        has_stale_rows = False
        for key, value in list(self._store.stage_commands.items()):
            if key not in self._applied_commands:
                match command := STAGE_COMMAND_FORMAT.deserialize(value):
                    case EraseEntities():
                        self.progress.erased_rows += enricher.erase(command)
                    case Recount():
                        enricher.recount(command)
                    case ImportHistory():
                        yield from self._import(enricher, command)
                # The command is deleted in the transaction that stores its effect.
                self._outgoing.append((self._names.state(RELAY), 0, key, None))
                self._applied_commands.add(key)
                self.progress.commands += 1
                has_stale_rows |= not isinstance(command, Recount)
        yield from self._history_topic.sweep_if_due(has_stale_rows=has_stale_rows)

    def _import(self, enricher: Enricher, command: ImportHistory) -> Work[None]:
        try:
            saved = yield from self._request(self._history_topic.read_import, command)
            if not enricher.import_history(command.stream, saved):
                raise SettingsError("the job keeps the history of the events that it has read")
        except (SettingsError, SnapshotError) as error:
            log.warning("an imported entity history is not used", extra={"cause": str(error)})

    def _request(self, function: Callable[..., T], *arguments: Any) -> Work[T]:
        return request(self._background, function, *arguments)


def _fill(history: EntityHistory, name: str) -> float:
    table = getattr(history.tables, name)
    return float(len(table) / table.arrays.counts[MAX_ROWS])
