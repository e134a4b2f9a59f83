"""Reads the partitions of events, labels and answers that are assigned to a relay."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

from confluent_kafka import OFFSET_BEGINNING

from iblds.core.times import now
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.job.definition import Job
from iblds.job.entries import EVENT, MAX_UNCOMMITTED_BYTES, BlockBuilder, Entry
from iblds.job.intake import AskedQuery, Intake
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import ANY_PARTITION
from iblds.wire.messages import RELAY_HEADERS, has_relay_header, is_enriched
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import ModelWarning, Rejection, may_be_same_topic
from iblds_consumers.relay.join.bounds import NEVER
from iblds_consumers.relay.join.clock import SourceClock
from iblds_consumers.relay.join.progress import SourceProgress
from iblds_consumers.relay.join.zones import note_zones
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.telemetry.metrics import Telemetry

if TYPE_CHECKING:
    from iblds_consumers.features.routing import EnrichedRoutes

ReadEntry: TypeAlias = tuple[Entry, bool]
"""An entry, and whether it is an event that is to be sent as a query."""

_BATCH_SIZE = 1_000
# An event that predates the first relay is sent as a query only if it is this recent.
_MAX_QUERY_AGE_MS = 300_000
# No time zone is further behind UTC. An older event is taken to be a replay.
_MAX_LAG_MS = 13 * 3_600_000
_MAX_LOST_SPANS = 4


class SourceTasks:
    """Turns events into queries, and events, labels and answers into pending entries."""

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        intake: Intake,
        outputs: Outputs,
        telemetry: Telemetry,
        started: int,
    ) -> None:
        self._names, self._events_topic = cluster.settings, job.inputs.events
        self._event_topics = self._events_topic, self._names.posted_events
        self._intake, self._outputs, self._telemetry = intake, outputs, telemetry
        self.record_reader = intake.reader
        self._pending_partitions = cluster.require(self._names.pending).partitions
        # After a fetch that returns events, the next waits 10 ms, which saves broker requests.
        self._event_reader = PartitionReader.committed(
            cluster, self._skip_gap, queued_min_messages=1
        )
        # No caller waits for labels and answers, so they are fetched in fewer, larger requests.
        self._other_reader = PartitionReader.committed(
            cluster, self._skip_gap, fetch_min_bytes=100_000, fetch_wait_max_ms=30
        )
        self._started, self._labels_topic = started, job.inputs.labels
        self._after_loss: set[SourcePartition] = set()
        """The partitions of labels that have lost records, and have had no record since."""
        self._blocks = BlockBuilder(self._pending_partitions)
        self.progress: dict[SourcePartition, SourceProgress] = {}
        self._ends: dict[SourcePartition, int] = {}
        """The offsets at which partitions pause again."""
        self.router: EnrichedRoutes | None = None
        """The feature stage sets this, and then gets the events, labels and callers' queries."""
        self.fixed_now_ms: int | None = None
        """Replaces the clock, so that a backlog that is read again gets the same times."""

    @property
    def is_full(self) -> bool:
        return self._blocks.size >= MAX_UNCOMMITTED_BYTES

    @property
    def event_clock(self) -> SourceClock:
        sources = self.progress.items()
        return SourceClock.of(
            progress for source, progress in sources if source.topic in self._event_topics
        )

    def start(
        self,
        source: SourcePartition,
        stored: SourceProgress | None,
        topic_id: str,
        available_offsets: range,
    ) -> None:
        since_ms: int | None
        if stored and not may_be_same_topic(stored.topic_id, topic_id):
            self._warn_of_lost_records(
                f"{source.topic} was deleted and created again: it is read from its start"
            )
            since_ms, stored = _last_label_ms(stored), None
        else:
            since_ms = NEVER if not stored and available_offsets.start > 0 else None
        stored = stored or SourceProgress(
            topic_id, available_offsets.start, available_offsets.stop, self._started
        )
        stored.topic_id = topic_id
        self.progress[source] = stored
        if since_ms is not None and (available_offsets or since_ms > NEVER):
            self._note_loss(source, since_ms)
        self._reader_of(source).start(source, stored.position)

    def stop(self, source: SourcePartition) -> None:
        """Stops reading a partition.

        The caller must have taken its entries, or must discard all buffered entries.
        """
        self.pause(source)
        self._after_loss.discard(source)
        if self.progress.pop(source, None):
            self._telemetry.forget_partition(source)

    def pause(self, source: SourcePartition) -> None:
        self._reader_of(source).stop(source)
        self._ends.pop(source, None)

    def resume(self, source: SourcePartition, end: int | None = None) -> None:
        """Reads a paused partition again, or only up to the offset `end`."""
        self._reader_of(source).start(source, self.progress[source].position)
        if end is not None:
            self._ends[source] = end

    def lag(self, sources: Iterable[SourcePartition]) -> int:
        return sum(self._reader_of(s).lag(s, self.progress[s].position) for s in sources)

    def read(self, timeout: float = 0) -> bool:
        """Sends queries and buffers entries for new records. Returns whether there were any."""
        if self.is_full or (self.router and not self.router.is_ready):
            return False
        has_read, names, entries, asked = False, self._names, list[ReadEntry](), []
        others = list(self._other_reader.read(2 * _BATCH_SIZE))
        events = list(self._event_reader.read(_BATCH_SIZE, 0 if others else timeout))
        for source, all_records, reached in chain(others, events):
            progress, (records, position) = (
                self.progress[source],
                self._up_to_end(source, all_records, reached),
            )
            if records and source in self._after_loss:
                self._end_loss(source, records[0])
            first_entry = len(entries)
            if source.topic == self._events_topic:
                entries += self._ingest(records, self._intake.event, progress, sends_queries=True)
            elif source.topic in (names.posted_events, names.posted_labels):
                entries += self._ingest(records, self._intake.posted, progress)
            elif source.topic == names.queries:
                asked += [record for record in records if not is_enriched(record.headers())]
            elif source.topic not in (names.answers, names.shadow_answers):
                entries += self._ingest(records, self._intake.label, progress)
            else:
                relay_answers = [record for record in records if has_relay_header(record.headers())]
                parse = partial(self._intake.answer, is_shadow=source.topic != names.answers)
                self.send_on(self._ingest(relay_answers, parse, progress))
            # A gateway does not say whether a time had a zone.
            if self._intake.has_local_times or source.topic == names.posted_events:
                note_zones(progress.zones, (entry for entry, _ in entries[first_entry:]))
            progress.position = position
            has_read |= bool(records)
        if entries:
            (self.router.route_entries if self.router else self.send_on)(entries)
        if asked and self.router:
            self.router.route_queries([(record, self._asked(record)) for record in asked])
        self._outputs.poll()
        return has_read

    def send_on(self, entries: list[ReadEntry]) -> None:
        """Sends the queries, and buffers the entries for the join."""
        # Sending the queries in one burst costs less than sending each between two entries.
        send, topic, add = self._outputs.outbox.send, self._names.queries, self._blocks.add
        for entry, is_queried in entries:
            if is_queried:
                query = b'%b,"time_ms":%d}' % (entry[5][:-1], entry[2])
                send(topic, entry[4].encode(), query, ANY_PARTITION, RELAY_HEADERS)
        for entry, _ in entries:
            add(entry)

    def take_blocks(self) -> BlockBuilder:
        blocks, self._blocks = self._blocks, BlockBuilder(self._pending_partitions)
        return blocks

    def report(self) -> None:
        for source in self.progress:
            self._telemetry.set_lag(source, self.lag([source]))

    def close(self) -> None:
        self._event_reader.close()
        self._other_reader.close()

    def _reader_of(self, source: SourcePartition) -> PartitionReader:
        is_urgent = source.topic in (self._events_topic, self._names.queries)
        return self._event_reader if is_urgent else self._other_reader

    def _up_to_end(
        self, source: SourcePartition, records: list[Any], position: int
    ) -> tuple[list[Any], int]:
        if (end := self._ends.get(source)) is None or position < end:
            return records, position
        self.pause(source)
        return [record for record in records if record.offset() < end], end

    def _asked(self, record: Any) -> AskedQuery | None:
        with suppress(InvalidInputError):
            is_event = has_relay_header(record.headers())
            return self._intake.asked(record, now(), self._names.queries, is_event=is_event)
        return None

    def _ingest(
        self,
        records: list[Any],
        entries_of: Callable[[KafkaRecord, int], list[Entry]],
        progress: SourceProgress,
        *,
        sends_queries: bool = False,
    ) -> list[ReadEntry]:
        now_ms, newest, lag_ms = self.fixed_now_ms or now(), progress.newest, progress.lag_ms
        stale_before_ms, read = progress.started - _MAX_QUERY_AGE_MS, []
        untimed_ms = NEVER
        for record in records:
            try:
                entries = entries_of(record, now_ms)
            except InvalidInputError as error:
                self._outputs.reject(Rejection.of(record, error))
                if isinstance(error, NothingToLearnError):
                    continue
                entries = self._intake.refused_label(record, record.topic(), now_ms)
            for entry in entries:
                _, kind, time, timestamp, _, _, _ = entry
                if time == timestamp:
                    untimed_ms = max(untimed_ms, time)
                elif time > newest:
                    newest, progress.timed_stamp = time, timestamp
                    if kind == EVENT and record.offset() >= progress.history_end:
                        lag_ms = timestamp - time if 0 < timestamp - time <= _MAX_LAG_MS else 0
                is_queried = (
                    sends_queries
                    and kind == EVENT
                    and (
                        time > stale_before_ms
                        or timestamp >= progress.started
                        or record.offset() >= progress.history_end
                    )
                )
                read.append((entry, is_queried))
        progress.newest, progress.lag_ms = newest, lag_ms
        if untimed_ms > 0 and records[0].topic() in self._event_topics:
            untimed_ms = self.event_clock.time_at(untimed_ms)
        progress.newest = max(newest, untimed_ms)
        self._telemetry.records.inc(len(records))
        return read

    def _skip_gap(self, source: SourcePartition, position: int) -> None:
        self._warn_of_lost_records(
            f"{source} no longer holds offset {position}: records were removed before the relay "
            "read them, so the relay continues at the oldest remaining record"
        )
        self._reader_of(source).stop(source)
        self._reader_of(source).start(source, OFFSET_BEGINNING)
        self._note_loss(source, _last_label_ms(self.progress[source]))

    def _note_loss(self, source: SourcePartition, since_ms: int) -> None:
        """Records a span of lost labels. It ends now, unless the next record shows otherwise."""
        if source.topic == self._labels_topic:
            progress = self.progress[source]
            progress.lost = [*progress.lost, (since_ms, now())][-_MAX_LOST_SPANS:]
            self._after_loss.add(source)

    def _end_loss(self, source: SourcePartition, record: KafkaRecord) -> None:
        lost, end_ms = self.progress[source].lost, record.timestamp()[1]
        parse = self._intake.event if source.topic == self._events_topic else self._intake.label
        with suppress(InvalidInputError):
            end_ms = parse(record, now())[0][2]
        lost[-1] = lost[-1][0], min(lost[-1][1], end_ms)
        self._after_loss.remove(source)

    def _warn_of_lost_records(self, text: str) -> None:
        self._outputs.warn(ModelWarning("lost_records", text))


def _last_label_ms(progress: SourceProgress) -> int:
    return progress.started if progress.newest == NEVER else progress.newest
