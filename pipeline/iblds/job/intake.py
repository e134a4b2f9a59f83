"""The intake: turns a user's events and labels, and our answers, into entries for the join."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from iblds.core.events import Query, ServedAnswer
from iblds.core.nested import flatten
from iblds.core.times import ASSUMED_UTC, milliseconds_of
from iblds.core.values import Identifier, Target, as_text, hash_id
from iblds.errors import InvalidInputError, NothingToLearnError, SnapshotError, quoted
from iblds.features.checks import check_text
from iblds.job.definition import Job
from iblds.job.entries import (
    ANSWER,
    BLOCK_FORMAT,
    EVENT,
    EXAMPLE,
    LABEL,
    MAX_ANSWER_BYTES,
    MAX_ENTRY_BYTES,
    REFUSED_LABEL,
    Entry,
    decode_page,
)
from iblds.limits import Limits
from iblds.serving.decision import is_named
from iblds.wire.envelopes import is_message, unwrap
from iblds.wire.fields import FieldMapping, Fields, ParsedRecord, find_name, missing_field_error
from iblds.wire.keys import KEY, KeyReader
from iblds.wire.messages import (
    DEFAULT_MAX_KEY_BYTES,
    DEFAULT_STREAM,
    Answer,
    ExampleMessage,
    QueryMessage,
    convert,
)
from iblds.wire.profile import FieldAdviser
from iblds.wire.records import KafkaRecord, RecordReader

# An example is its query, a label and an answer, and must still be within the learner's limit.
_BYTES_FOR_LABEL = 2 * MAX_ANSWER_BYTES
_CLASSES_ALWAYS_KEPT = 20
# The answers of three learners fit into one example.
_PROBA_BYTES = MAX_ANSWER_BYTES // 3 - 300
# A time on or before 1 January 1970, in any zone, stands for no time.
_PLACEHOLDER_BEFORE_MS = 86_400_000
_LIMITS = Limits()

_encode = msgspec.json.Encoder().encode
_decode_answer = msgspec.json.Decoder(Answer).decode
_unpack_answer = msgspec.msgpack.Decoder(Answer).decode  # as the Python clients ask


class AskedQuery(NamedTuple):
    """A caller's query, on its way to get its looked-up and entity features."""

    query: Query
    stream: str
    time_ms: int
    is_event: bool
    """Whether the caller posts it as an event once it is answered."""
    has_time: bool = True


class Intake:
    """Parses the records of a job's topics into entries for the join.

    Each method takes a record and the present time in milliseconds. It raises `InvalidInputError`
    for a record that it cannot use.
    """

    def __init__(
        self,
        job: Job,
        reader: RecordReader,
        on_advice: Callable[[str], None] = lambda advice: None,
    ) -> None:
        inputs, fields, labels = job.inputs, job.event_fields, job.labels
        self._job, self._reader = job, reader
        self._event_keys = KeyReader(reader, inputs.events)
        self._label_keys = KeyReader(reader, inputs.labels)
        self._id, self._label = fields.id or "id", fields.label or ""
        self._label_id = labels.label_id or self._id
        self._stream = checked_stream(inputs.stream) if inputs.stream else inputs.events
        self._on_arrival, self._read_label = labels.arrival_label, job.label_reader()
        max_bytes = min(reader.limits.max_message_bytes, MAX_ENTRY_BYTES)
        self._max_query_bytes = max(max_bytes - _BYTES_FOR_LABEL, max_bytes // 2)
        self._has_labels = inputs.labels == inputs.events
        self._is_forecast = bool(job.target.horizon)
        self._events = FieldMapping(replace(fields, id=self._id), stream=inputs.stream_field)
        self._message_fields = FieldMapping(fields)
        of_labels = fields.of_labels(self._label_id, labels.label_time or fields.time)
        self._labels = FieldMapping(of_labels, stream=inputs.stream_field)
        self._updates = FieldMapping(
            replace(of_labels, time=labels.label_time), stream=inputs.stream_field
        )
        self._refused_labels = FieldMapping(
            Fields(fields.label, self._label_id, missing=fields.missing), stream=inputs.stream_field
        )
        self._event_adviser = FieldAdviser(replace(fields, label=None, id=None), on_advice)
        self.has_local_times = False
        """Whether the time of any event so far had no zone."""

    @property
    def reader(self) -> RecordReader:
        return self._reader

    def event(self, record: KafkaRecord, now: int) -> list[Entry]:
        content, change = unwrap(self._reader.read(record.value(), self._job.inputs.events))
        flat = flatten(content)
        if change == "update":
            if not self._has_labels:
                raise NothingToLearnError(change)
            return [self._label_in(record, flat, change, now)]
        parts = self.event_parts(flat)
        is_labelled = self._has_labels and parts.y is not None
        if (
            is_labelled
            and not change
            and (self._job.inputs.labels_topic or _is_bare(parts))
            and not self._is_forecast
        ):
            return [self._label_in(record, flat, change, now)]
        if parts.time and parts.time.tzinfo is ASSUMED_UTC:
            self.has_local_times = True
        if self._event_adviser.is_sampling:
            self._event_adviser.add(flat)
        if parts.id is None:
            if self._id != KEY:
                raise missing_field_error("--id", self._id, flat)
            parts.id = self._event_keys.id_in(record.key())
        key, (time, stamp) = _key(parts.id), _times(parts.time, record.timestamp()[1], now)
        event = key, EVENT, time, stamp, self._stream_of(parts, flat), self._query(parts), None
        if is_labelled:
            if self._job.labels.label_time:
                parts.time = self._labels.parts(flat).time
            return [event, self._label_entry(parts, stamp, now)]
        return [event]

    def label(self, record: KafkaRecord, now: int) -> list[Entry]:
        try:
            content, change = unwrap(self._reader.read(record.value(), self._job.inputs.labels))
        except InvalidInputError as error:
            is_needed = self._on_arrival is None or self._label_id != KEY
            if is_needed or isinstance(error, NothingToLearnError):
                raise
            content, change = {}, None
        if change == "update" and self._on_arrival is not None:
            raise NothingToLearnError(change)
        return [self._label_in(record, flatten(content), change, now)]

    def refused_label(self, record: KafkaRecord, topic: str, now: int) -> list[Entry]:
        """Returns an entry for a refused record, if that was a label and its id can be read.

        Its event has had a label, and so must not get the default.
        """
        if self._job.labels.policy.default is None:
            return []
        with suppress(InvalidInputError):
            if parts := self._refused_parts(record, topic):
                return [self._label_entry(parts, record.timestamp()[1], now, REFUSED_LABEL)]
        return []

    def _refused_parts(self, record: KafkaRecord, topic: str) -> ParsedRecord | None:
        inputs, moment = self._job.inputs, None
        flat: Mapping[str, Any] = {}
        if topic != inputs.labels:
            if topic == inputs.events or not (key := record.key()):
                return None
            message = convert(self._reader.read(record.value()), ExampleMessage)
            stream = key.decode(errors="replace") if inputs.stream_field else None
            is_label = message.x is None and message.id is not None and message.y is not None
            return ParsedRecord({}, id=message.id, stream=stream) if is_label else None
        with suppress(InvalidInputError):
            content, change = unwrap(self._reader.read(record.value(), topic))
            moment = self.label_parts(flat := flatten(content), change).time
        parts = self._refused_labels.parts(flat)
        # A null is no label. Among the events, a record with no label is an event.
        is_null = self._on_arrival is None and find_name([self._label], flat)
        if parts.y is None and (is_null or self._has_labels):
            return None
        parts.id, parts.time = self._id_of_label(parts, record, flat), moment
        return parts

    def answer(self, record: KafkaRecord, now: int, *, is_shadow: bool = False) -> list[Entry]:
        """Parses the answer to one of the relay's own queries."""
        try:
            value = record.value() or b""
            answer = _decode_answer(value) if value[:1] == b"{" else _unpack_answer(value)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"not an answer: {error}") from None
        if answer.id is None or answer.error:
            return []
        proba = answer.proba
        if len(proba) > _CLASSES_ALWAYS_KEPT:
            proba = _shortened(proba, self._job.decision.positive)
        served = _encode(
            ServedAnswer(
                *(answer.y, proba, answer.learner, answer.examples),
                *(answer.upper, answer.lower, answer.quantiles),
                *(answer.threshold, answer.expected_value),
                *(answer.blocked, answer.explored),
                propensity=answer.propensity,
                model_version=answer.model_version,
                is_shadow=is_shadow,
            )
        )
        fits = len(served) < MAX_ANSWER_BYTES
        stream = (
            (record.key() or b"").decode(errors="replace") if self._job.inputs.stream_field else ""
        )
        return [(hash_id(answer.id), ANSWER, 0, 0, stream, b"", served)] if fits else []

    def posted(self, record: KafkaRecord, now: int) -> list[Entry]:
        """Unpacks a gateway's entries, or parses a client's message, whose key is its stream."""
        if key := record.key():
            return self._posted_message(record, checked_stream(key.decode(errors="replace")), now)
        try:
            pages = BLOCK_FORMAT.deserialize(record.value() or b"").pages
            return [entry for page in pages for entry in decode_page(page)]
        except (SnapshotError, msgspec.DecodeError) as error:
            raise InvalidInputError(f"not from a gateway: {error}") from None

    def _posted_message(self, record: KafkaRecord, stream: str, now: int) -> list[Entry]:
        message = convert(self._reader.read(record.value()), ExampleMessage)
        _, stamp = _times(None, record.timestamp()[1], now)
        if message.x is not None and message.y is not None and self._job.enrichment:
            parts = self._message_parts(message.x, message)
            time, label = _time_of(parts, message.time_ms, stamp), self.checked_label(message.y)
            return [(0, EXAMPLE, time, stamp, stream, self._query(parts), _encode(label))]
        if message.id is None or (message.x is None) == (message.y is None):
            raise InvalidInputError("a posted message needs an `id`, and either `x` or `y`")
        if message.x is None:
            return [self.posted_label(ParsedRecord({}, message.y, message.id), stamp, stream)]
        return self.posted_event(self._message_parts(message.x, message), stream, stamp)

    def asked(self, record: KafkaRecord, now: int, topic: str, *, is_event: bool) -> AskedQuery:
        """Parses a record of the queries topic."""
        content, _ = unwrap(self._reader.read(record.value(), topic))
        if is_message(content, self._message_fields):
            message = convert(content, QueryMessage)
            if message.x is None:
                raise InvalidInputError("a query needs its features in x")
            parts = self._message_parts(message.x, message)
        else:
            message, parts = QueryMessage(), self.event_parts(flatten(content))
        if not (is_event or message.await_label):
            parts.weight = parts.weight_field = None
        query = Query(
            parts.id, parts.x, message.explain, message.await_label, reasons=message.reasons
        )
        query.weight = parts.checked_weight()
        self._query(parts)  # refuses what cannot be sent on
        stream = (record.key() or DEFAULT_STREAM.encode()).decode(errors="replace")
        time = _time_of(parts, message.time_ms, now)
        return AskedQuery(query, stream, time, is_event and parts.id is not None, time != now)

    def _message_parts(
        self, x: Mapping[str, Any], message: ExampleMessage | QueryMessage
    ) -> ParsedRecord:
        parts = self._message_fields.parts_of_features(x, message.weight)
        parts.id = message.id
        return parts

    # The gateway uses the following steps too.

    def event_parts(self, flat: Mapping[str, Any]) -> ParsedRecord:
        parts = self._events.parts(flat)
        if self._is_forecast:
            parts.x[self._label] = parts.y
        return parts

    def label_parts(self, flat: Mapping[str, Any], change: str | None = None) -> ParsedRecord:
        # In a later state of a row, --time is still that of the event.
        parts = (self._updates if change == "update" else self._labels).parts(flat)
        if self._on_arrival is not None:
            parts.y = self._on_arrival
        return parts

    def missing_label_id_error(self, flat: Mapping[str, Any]) -> InvalidInputError:
        return missing_field_error(
            "--label-id" if self._job.labels.label_id else "--id", self._label_id, flat
        )

    def posted_event(self, parts: ParsedRecord, stream: str, now: int) -> list[Entry]:
        key, (time, stamp) = _key(parts.id), _times(parts.time, now, now)
        event = key, EVENT, time, stamp, stream, self._query(parts), None
        is_labelled = self._has_labels and parts.y is not None
        return [event, self.posted_label(parts, now, stream)] if is_labelled else [event]

    def posted_label(self, parts: ParsedRecord, now: int, stream: str | None = None) -> Entry:
        if self._job.inputs.stream_field and parts.stream is None:
            parts.stream = stream
        return self._label_entry(parts, now, now)

    def checked_label(self, given: object) -> Target:
        return self._read_label(given)

    def _label_in(
        self, record: KafkaRecord, flat: Mapping[str, Any], change: str | None, now: int
    ) -> Entry:
        parts = self.label_parts(flat, change)
        if parts.y is None:
            if change and find_name([self._label], flat):
                raise NothingToLearnError(f"unlabelled {change}")
            raise missing_field_error("--label", self._label, flat)
        parts.id = self._id_of_label(parts, record, flat)
        return self._label_entry(parts, record.timestamp()[1], now)

    def _id_of_label(
        self, parts: ParsedRecord, record: KafkaRecord, flat: Mapping[str, Any]
    ) -> Identifier:
        if parts.id is not None:
            return parts.id
        if self._label_id != KEY and (self._job.labels.label_id or not record.key()):
            raise self.missing_label_id_error(flat)
        return self._label_keys.id_in(record.key())

    def _label_entry(self, parts: ParsedRecord, stamp: int, now: int, body: bytes = b"") -> Entry:
        key, (time, stamp) = _key(parts.id), _times(parts.time, stamp, now)
        stream = "" if parts.stream in (None, "") else checked_stream(as_text(parts.stream))
        return key, LABEL, time, stamp, stream, body or _encode(self.checked_label(parts.y)), None

    def _stream_of(self, parts: ParsedRecord, flat: Mapping[str, Any]) -> str:
        if (field := self._job.inputs.stream_field) is None:
            return self._stream
        if parts.stream is None or parts.stream == "":
            raise missing_field_error("--stream-field", field, flat)
        return checked_stream(as_text(parts.stream))

    def _query(self, parts: ParsedRecord) -> bytes:
        weight = parts.checked_weight()
        try:
            query = _encode(Query(parts.id, parts.x, weight=weight))
        except (TypeError, ValueError) as error:
            raise InvalidInputError(
                f"a field of the event cannot be encoded as JSON: {error}"
            ) from None
        if len(query) > self._max_query_bytes:
            raise InvalidInputError(
                f"the flattened event exceeds {self._max_query_bytes:,} bytes: --ignore some fields"
            )
        return query


def checked_stream(stream: str) -> str:
    if not 0 < len(stream.encode()) <= DEFAULT_MAX_KEY_BYTES or stream[0] == "\0":
        raise InvalidInputError(
            f"{quoted(stream)} is no name for a stream, which must be text of up to "
            f"{DEFAULT_MAX_KEY_BYTES} bytes"
        )
    return stream


def _shortened(proba: dict[str, float], positive: str | None) -> dict[str, float]:
    """Keeps the positive class, and as many of the likeliest classes as fit, to four digits."""
    kept = {name: p for name, p in proba.items() if positive and is_named(name, positive)}
    size = 0
    for name in sorted(proba, key=proba.__getitem__, reverse=True):
        rounded = float(f"{proba[name]:.4g}")
        size += len(_encode({name: rounded})) - 1
        if size > _PROBA_BYTES and len(kept) >= _CLASSES_ALWAYS_KEPT:
            break
        kept.setdefault(name, rounded)
    return kept


def _is_bare(parts: ParsedRecord) -> bool:
    """Tells whether a record has no features but the hour and weekday of its time."""
    return len(parts.x) == 2 * (parts.time is not None)


def _key(id: Identifier | None) -> int:
    assert id is not None
    check_text("the id", id, _LIMITS)
    return hash_id(id)


def _time_of(parts: ParsedRecord, time_ms: int | None, now: int) -> int:
    """Returns the time in a message's features, or else its `time_ms`, or else the present."""
    if parts.time or time_ms is None:
        return _times(parts.time, now, now)[0]
    return time_ms if _PLACEHOLDER_BEFORE_MS <= time_ms <= now else now


def _times(moment: datetime | None, stamp: int, now: int) -> tuple[int, int]:
    """Returns a record's own time and its timestamp. A false time would cut waits short."""
    if not 0 < stamp <= now:
        stamp = now
    time = stamp if moment is None else milliseconds_of(moment)
    return (time if _PLACEHOLDER_BEFORE_MS <= time <= now else stamp), stamp
