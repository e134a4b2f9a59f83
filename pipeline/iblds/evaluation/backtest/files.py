"""Reads a job's events and labels from files or frames into a history."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from iblds.core.nested import flatten
from iblds.core.times import milliseconds_of
from iblds.core.values import Identifier, hash_id
from iblds.errors import InvalidInputError
from iblds.evaluation.backtest.buffer import HistoryBuffer
from iblds.evaluation.backtest.history import History
from iblds.evaluation.backtest.matching import AT_EVENT_TIME, REFUSED
from iblds.evaluation.runs import OnProgress
from iblds.features.checks import check_storable, check_text
from iblds.job.definition import Job
from iblds.limits import Limits
from iblds.sources.examples import note_roles
from iblds.sources.files.parquet import rows_of
from iblds.sources.source import FlatRow, RecordSource
from iblds.sources.splitting import stream_name, take_stream, with_stream_field
from iblds.wire.fields import FieldMapping, Fields, ParsedRecord, missing_field_error
from iblds.wire.time_fields import time_in_field, time_value

_ROWS_BETWEEN_REPORTS = 4_096


@dataclass(frozen=True)
class FileLayout:
    """The names of the time and label id columns that a backtest reads from its files."""

    time: str
    """The events' time. The job may have none, where a live one goes by record timestamps."""
    label_time: str | None = None
    label_id: str | None = None
    label_date_format: str | None = None
    """The format of a separate file's label times, in place of the job's."""
    folds_ids: bool = False

    def hash_id(self, id: Identifier) -> int:
        return hash_id(str(id).lower() if self.folds_ids else id)


class FileReader:
    """Reads one file of events. Their labels are in a second file, or in the same rows."""

    def __init__(
        self,
        job: Job,
        layout: FileLayout,
        events: RecordSource,
        labels: RecordSource | None,
        limits: Limits,
    ) -> None:
        self.job, self.layout, self._limits = job, layout, limits
        self._events, self._labels = events, labels
        self._default, self._arrival_label = job.labels.policy.default, job.labels.arrival_label
        self._checked_label = job.label_reader()
        self.has_labels_in_rows = labels is None
        fields, task = with_stream_field(job.event_fields, job.inputs.stream_field), job.target.task
        note_roles(
            events.origin, Fields(fields.label, fields.id, time=layout.time, weight=fields.weight)
        )
        times = [layout.time] * (fields.time is None)
        if labels is None:
            times += [layout.label_time] if layout.label_time else []
        else:
            of_labels = fields.of_labels(layout.label_id, layout.label_time)
            if layout.label_date_format:
                of_labels = replace(of_labels, date_format=layout.label_date_format)
            stream_field = job.inputs.stream_field
            self._label_stream = labels.field_named(stream_field) if stream_field else None
            self._label_mapping, self._label_rows = labels.read(
                with_stream_field(of_labels, self._label_stream),
                task,
                is_label_named=True,
                has_features=bool(self._label_stream),
            )
            self._label_ids = FieldMapping(Fields(id=layout.label_id))
            fields = replace(fields, label=None)
        self.mapping, self._rows = events.read(fields, task, is_label_named=True, times=times)

    def read_into(self, history: History, max_events: int | None, on_progress: OnProgress) -> None:
        buffer = HistoryBuffer(history)
        if self._events.batches:
            self._read_batches(history, buffer, max_events, on_progress)
        else:
            rows = islice(self._rows, max_events)
            while batch := list(islice(rows, _ROWS_BETWEEN_REPORTS)):
                self._read_events(batch, history, buffer)
                on_progress("events read", buffer.event_count, self._events.length)
        if self._labels:
            for count, (place, record, change) in enumerate(self._label_rows, 1):
                try:
                    self._read_label(record, change, history, buffer)
                except InvalidInputError as problem:
                    self._labels.origin.refuse_row(problem, place)
                    self._add_refused_label(record, buffer)
                if count % _ROWS_BETWEEN_REPORTS == 0:
                    on_progress("labels read", count, self._labels.length)
        buffer.flush()

    def encode_label(self, label: object, history: History) -> float:
        return history.encode_label(self._checked_label(label))

    def needs_time(self, label: object) -> bool:
        """Tells whether a label is unusable without a label time. A default label needs none."""
        return label is not None and self._checked_label(label) != self._default

    def _read_batches(
        self,
        history: History,
        buffer: HistoryBuffer,
        max_events: int | None,
        on_progress: OnProgress,
    ) -> None:
        from iblds.evaluation.backtest.arrow import add_batch

        assert self._events.batches
        done = 0
        for whole in self._events.batches():
            batch = whole if max_events is None else whole.slice(0, max_events - done)
            if not add_batch(self, batch, done + 1, history, self._limits):
                self._read_events(self._flat_rows(rows_of(batch), done + 1), history, buffer)
                buffer.flush()
            done += len(batch)
            on_progress("events read", done, self._events.length)
            if done == max_events:
                break

    def _flat_rows(self, records: list[dict[str, Any]], first_place: int) -> Iterable[FlatRow]:
        for place, record in enumerate(records, first_place):
            try:
                yield place, flatten(record), None
            except InvalidInputError as problem:
                self._events.origin.refuse_row(problem, place)

    def _read_events(
        self, rows: Iterable[FlatRow], history: History, buffer: HistoryBuffer
    ) -> None:
        for place, record, change in rows:
            try:
                self._read_event(place, record, change, history, buffer)
            except InvalidInputError as problem:
                self._events.origin.refuse_row(problem, place)

    def _read_event(
        self,
        place: int,
        record: Mapping[str, Any],
        change: str | None,
        history: History,
        buffer: HistoryBuffer,
    ) -> None:
        parsed = self.mapping.parts(record)
        if parsed.id is None and (self._labels or change):
            raise missing_field_error("--id", self.job.fields.id or "id", record)
        key = buffer.event_count if parsed.id is None else self._key_of(parsed.id)
        label = self._label_in_row(parsed, record, history) if self.has_labels_in_rows else None
        stream_field = self.job.inputs.stream_field
        stream = take_stream(parsed.x, stream_field) if stream_field else None
        if change == "update":
            self._events.origin.passed_over[change] += label is None
        else:
            time_ms = milliseconds_of(parsed.time) if parsed.time else None
            time_ms = self._time_in(record, self.layout.time) if time_ms is None else time_ms
            if time_ms is None:
                raise missing_field_error("--time", self.layout.time, record)
            check_storable(parsed.x, self._limits)
            weight = parsed.checked_weight()
            buffer.add_event(key, (time_ms, time_ms), place, parsed.id, stream, parsed.x, weight)
        if label:
            buffer.add_label(key, (label[0], label[0]), label[1], stream)

    def _label_in_row(
        self, parsed: ParsedRecord, record: Mapping[str, Any], history: History
    ) -> tuple[int, float] | None:
        """Returns the time and the code of the label that an event's own row holds."""
        label, time_ms = parsed.y, AT_EVENT_TIME
        if self.layout.label_time:
            if (known_ms := self._time_in(record, self.layout.label_time)) is None:
                if not self.needs_time(label):
                    return None
                self._events.origin.passed_over[f"label(s) with no {self.layout.label_time}"] += 1
                return None if self._default is None else (AT_EVENT_TIME, REFUSED)
            label, time_ms = label if self.job.fields.label else self._arrival_label, known_ms
        return None if label is None else (time_ms, self.encode_label(label, history))

    def _read_label(
        self, record: Mapping[str, Any], change: str | None, history: History, buffer: HistoryBuffer
    ) -> None:
        assert self._labels
        parsed = self._label_mapping.parts(record)
        label = parsed.y if self._arrival_label is None else self._arrival_label
        if label is None or (change == "update" and self._arrival_label is not None):
            self._labels.origin.passed_over[change or "with no label"] += 1
            return
        if parsed.id is None:
            raise missing_field_error("--label-id", self.layout.label_id or "id", record)
        if parsed.time is None and self.layout.label_time:
            raise missing_field_error("--label-time", self.layout.label_time, record)
        time_ms = milliseconds_of(parsed.time) if parsed.time else AT_EVENT_TIME
        code, stream = self.encode_label(label, history), self._stream_of_label(parsed)
        buffer.add_label(self._key_of(parsed.id), (time_ms, time_ms), code, stream)

    def _add_refused_label(self, record: Mapping[str, Any], buffer: HistoryBuffer) -> None:
        """The event of a skipped label must not get the default label."""
        with suppress(InvalidInputError):
            parsed = self._label_ids.parts(record)
            with suppress(InvalidInputError):
                parsed = self._label_mapping.parts(record)
            if parsed.id is not None and self._default is not None:
                time_ms = milliseconds_of(parsed.time) if parsed.time else AT_EVENT_TIME
                stream = self._stream_of_label(parsed)
                buffer.add_label(self._key_of(parsed.id), (time_ms, time_ms), REFUSED, stream)

    def _stream_of_label(self, parsed: ParsedRecord) -> str | None:
        value = parsed.x.get(self._label_stream or "")
        return None if value in (None, "") else stream_name(value)

    def _key_of(self, id: Identifier) -> int:
        check_text("the id", id, self._limits)
        return self.layout.hash_id(id)

    def _time_in(self, record: Mapping[str, Any], name: str) -> int | None:
        moment = time_in_field(name, time_value(record, name), self.job.fields.date_format)
        return None if moment is None else milliseconds_of(moment)
