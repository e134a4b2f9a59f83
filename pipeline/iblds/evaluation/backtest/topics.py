"""Reads a job's own topics into a history, through the relay's intake. It writes nothing."""

from collections import Counter
from collections.abc import Callable

import msgspec

from iblds.core.events import Query
from iblds.core.times import now
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.evaluation.backtest.blocked_events import read_blocked_events
from iblds.evaluation.backtest.buffer import HistoryBuffer
from iblds.evaluation.backtest.history import History
from iblds.evaluation.backtest.matching import AT_EVENT_TIME, REFUSED
from iblds.evaluation.runs import OnProgress
from iblds.job.completeness import NO_EVENT
from iblds.job.definition import Job
from iblds.job.entries import EVENT, EXAMPLE, Entry
from iblds.job.intake import Intake
from iblds.job.policy import Gap
from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import kind_of_reason
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.kafka.topics import check_user_topics
from iblds.notes import Note, framed
from iblds.sources.source import Origin
from iblds.wire.records import KafkaRecord, RecordReader

_RECORDS_BETWEEN_REPORTS = 4_096
_MAX_REASONS = 10

_decode_query = msgspec.json.Decoder(Query).decode


class RefusalCounter(Origin):
    """Counts, by reason, the topic records that a backtest skips and a live job dead-letters."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "offset", skips_bad_rows=True)
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def refuse_row(self, problem: object, place: int) -> None:
        self.refuse(f"{self.name}, offset {place}", problem)

    def refuse(self, where: str, problem: object) -> None:
        self.skipped += 1
        if (kind := kind_of_reason(str(problem))) in self._first or len(self._first) < _MAX_REASONS:
            self._first.setdefault(kind, f"{where}: {problem}")
            self._counts[kind] += 1

    def losses(self) -> list[str]:
        losses = super().losses()
        for kind, count in self._counts.most_common():
            loss = f"{count:,} would be dead letters"
            losses.append(Note.of(loss, full=f"{loss}, such as {self._first[kind]}"))
        return losses


class TopicReader:
    """Reads the topics from their start to where they ended when it was made."""

    def __init__(self, job: Job, cluster: Cluster, reader: RecordReader) -> None:
        job.check_can_relay()
        inputs, names = job.inputs, cluster.settings
        check_user_topics(cluster, {inputs.events, inputs.labels})
        self.origin = RefusalCounter(inputs.events)
        self._job, self._cluster = job, cluster
        intake = Intake(
            job, reader, lambda advice: self.origin.notes.append(framed("warning: ", advice))
        )
        self._refused_label = intake.refused_label
        self._parsers: dict[str, Callable[[KafkaRecord, int], list[Entry]]] = {
            inputs.labels: intake.label
        }
        self._parsers[inputs.events] = intake.event
        # Events and labels that came by HTTP belong to the job's past too.
        for topic in (names.posted_events, names.posted_labels):
            if cluster.describe(topic):
                self._parsers[topic] = intake.posted
        self._offsets = {topic: offset_ranges(cluster, topic) for topic in self._parsers}

    def read_into(self, history: History, max_events: int | None, on_progress: OnProgress) -> None:
        buffer, now_ms, done = HistoryBuffer(history), now(), 0
        total = sum(len(part) for ranges in self._offsets.values() for part in ranges.values())
        for topic, parse in self._parsers.items():
            # One partition at a time, so that events of equal time keep one order in every run.
            for partition, offsets in self._offsets[topic].items():
                has_lost = topic == self._job.inputs.labels and offsets.start > 0
                for message in read_offsets(self._cluster, topic, {partition: offsets}):
                    offset = message.offset() or 0
                    try:
                        for entry in parse(message, now_ms):  # type: ignore[arg-type]
                            if has_lost:
                                history.lost_labels.append((NO_EVENT, entry[2]))
                                has_lost = False
                            self._add(entry, offset, history, buffer)
                    except NothingToLearnError as kind:
                        self.origin.passed_over[str(kind)] += 1
                    except InvalidInputError as problem:
                        self.origin.refuse(f"{topic}[{partition}]@{offset}", problem)
                        for entry in self._refused_label(message, topic, now_ms):  # type: ignore[arg-type]
                            buffer.add_label(entry[0], entry[2:4], REFUSED, entry[4])
                    if (done := done + 1) % _RECORDS_BETWEEN_REPORTS == 0:
                        on_progress("records read", done, total)
        if self._job.labels.policy.waits_to_the_end:
            self._leave_out_blocked(history, buffer)
        buffer.flush()

    def _leave_out_blocked(self, history: History, buffer: HistoryBuffer) -> None:
        """An event that the live job has blocked must not get the default label here either."""
        blocked = read_blocked_events(self._cluster)
        if blocked.has_all_expired and self._job.decision.blocking:
            raise self.origin.error(
                "the job's audit trail has expired, so the events that it blocked would be taken "
                "as negatives: backtest a file of the time before it blocked. If the job never "
                "blocked, give a new --prefix"
            )
        if not blocked.keys:
            return
        for key, stream in sorted(blocked.keys):
            buffer.add_label(key, (AT_EVENT_TIME, 0), REFUSED, stream)
        self.origin.doubts.append(
            f"the live job has blocked {len(blocked.keys):,} events. Those that have no label are "
            "left out, so these figures describe only the other events"
        )
        if (until_ms := blocked.expired_until_ms) is not None:
            history.known_gaps.append(
                Gap("expired_answers", NO_EVENT, NO_EVENT, NO_EVENT, (NO_EVENT, until_ms))
            )

    def _add(self, entry: Entry, offset: int, history: History, buffer: HistoryBuffer) -> None:
        key, kind, time_ms, timestamp, stream, body, _ = entry
        inputs = self._job.inputs
        if kind == EXAMPLE:
            raise NothingToLearnError("posted example")
        if kind != EVENT:
            code = history.encode_label(msgspec.json.decode(body))
            buffer.add_label(key, (time_ms, timestamp), code, stream)
        elif not inputs.stream_field and stream != inputs.only_stream:
            raise NothingToLearnError("of another stream")
        else:
            query = _decode_query(body)
            name = stream if inputs.stream_field else None
            buffer.add_event(
                key, (time_ms, timestamp), offset, query.id, name, query.x, query.weight
            )
