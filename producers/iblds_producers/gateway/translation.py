"""Translates the records in an HTTP request into Kafka records. It does no I/O."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from iblds.core.events import Query
from iblds.core.nested import flatten
from iblds.core.values import Identifier, as_text
from iblds.errors import InvalidInputError, NothingToLearnError, quoted
from iblds.features.checks import check_storable, check_text
from iblds.job.definition import Job
from iblds.job.entries import BlockBuilder, Entry
from iblds.job.intake import Intake
from iblds.kafka.settings import KafkaSettings
from iblds.limits import Limits
from iblds.wire.codecs.base import Record
from iblds.wire.envelopes import is_message, unwrap
from iblds.wire.fields import FieldMapping, ParsedRecord, missing_field_error
from iblds.wire.messages import ExampleMessage, QueryMessage, convert
from iblds.wire.records import RecordReader
from iblds_producers.clients.connection import ProducerRecord

_MESSAGE_FIELDS = {"x", "y", "id", "explain", "reasons", "await_label", "version"}

_encode = msgspec.json.Encoder().encode


class UrlFlags(NamedTuple):
    """The options in a request's query string, for which a plain record has no fields."""

    explain: bool = False
    await_label: bool | None = None
    reasons: bool = False


class TranslatedQuery(NamedTuple):
    """A query that is ready to send, with what the gateway needs to handle its answer."""

    query: ProducerRecord
    explain: bool
    entries: list[Entry]
    """The entries to post to the relay. Empty unless the event waits for its label there."""


class RequestTranslator:
    """Validates a request's records and turns them into records for the job's topics.

    A record is either an iblds message or a plain record, whose fields the job's options describe.
    """

    def __init__(
        self,
        names: KafkaSettings,
        job: Job,
        reader: RecordReader,
        limits: Limits,
    ) -> None:
        self._names, self._fields, self._limits = names, job.fields, limits
        self._reader, self._intake = reader, Intake(job, reader)
        self._mapping = FieldMapping(job.event_fields)
        self._enriches = bool(job.enrichment)
        self.has_relay = job.inputs.events_topic is not None

    def read(self, value: bytes) -> Record:
        """Decodes one record of a request, and unwraps its envelopes."""
        try:
            return unwrap(self._reader.read(value))[0]
        except NothingToLearnError as kind:
            raise InvalidInputError(f"a {kind} holds no record") from None

    def query(self, stream: str, record: Record, flags: UrlFlags, now: int) -> TranslatedQuery:
        explain, awaits_label, reasons = flags
        if self._is_message(record):
            message = convert(record, QueryMessage)
            parts = self._message_parts(message.x, None, message.id, message.weight)
            explain, awaits_label = explain or message.explain, awaits_label or message.await_label
            reasons = reasons or message.reasons
            if awaits_label and parts.id is None:
                raise InvalidInputError("a query that awaits its label needs an `id`")
        else:
            parts = self._plain_parts(stream, flat := flatten(record))
            awaits_label = self.has_relay if awaits_label is None else awaits_label
            if awaits_label and parts.id is None:
                missing = missing_field_error("--id", self._fields.id or "id", flat)
                raise InvalidInputError(f"{missing}; to only ask, add ?await_label=false")
        query = Query(
            parts.id, parts.x, explain, awaits_label and not self.has_relay, reasons=reasons
        )
        query.time_ms = parts.time_ms if self._enriches else None
        if awaits_label:
            query.weight = parts.checked_weight()
        is_relayed = awaits_label and self.has_relay
        entries = self._intake.posted_event(parts, stream, now) if is_relayed else []
        return TranslatedQuery(
            self._to_record(self._names.queries, stream, query), explain, entries
        )

    def example(self, stream: str, record: Record) -> ProducerRecord:
        if self._is_message(record):
            received = convert(record, ExampleMessage)
            parts = self._message_parts(received.x, received.y, received.id, received.weight)
            times = {
                "time_ms": received.time_ms or parts.time_ms,
                "labelled_ms": received.labelled_ms,
            }
            if parts.y is None:
                raise InvalidInputError("an example needs its label in `y`")
        else:
            parts = self._plain_parts(stream, flat := flatten(record))
            times = {"time_ms": parts.time_ms}
            if parts.y is None:
                raise self._missing_label_error("its features in `x` and its label in `y`", flat)
        message = ExampleMessage(parts.x, self._intake.checked_label(parts.y), parts.id, **times)  # type: ignore[arg-type]
        message.weight = parts.checked_weight()
        topic = self._names.posted_events if self._enriches else self._names.examples
        return self._to_record(topic, stream, message)

    def label(self, stream: str, record: Record) -> ProducerRecord:
        """Translates a label for a job with no relay, where the learner joins it to its query."""
        parts = self._label_parts(record)
        self._check_id(parts.id)
        message = ExampleMessage(y=self._intake.checked_label(parts.y), id=parts.id)
        return self._to_record(self._names.examples, stream, message)

    def relayed_label(self, record: Record, now: int, stream: str | None = None) -> Entry:
        """Translates a label for a job with a relay, which joins it to its event."""
        return self._intake.posted_label(self._label_parts(record), now, stream)

    def posted_events(self, entries: Iterable[Entry]) -> list[ProducerRecord]:
        """Packs entries into records for the topic from which the relay reads posted events."""
        return _to_block_records(self._names.posted_events, entries)

    def posted_labels(self, entries: Iterable[Entry]) -> list[ProducerRecord]:
        """Packs entries into records for the topic from which the relay reads posted labels."""
        return _to_block_records(self._names.posted_labels, entries)

    def _label_parts(self, record: Record) -> ParsedRecord:
        if "y" in record and record.keys() <= _MESSAGE_FIELDS:
            received = convert(record, ExampleMessage)
            if received.id is None or received.y is None:
                raise InvalidInputError(
                    f"a label needs {'an `id`' if received.id is None else '`y`'}"
                )
            return ParsedRecord({}, received.y, received.id)
        parts = self._intake.label_parts(flat := flatten(record))
        if parts.y is None:
            raise self._missing_label_error("an `id` and its label in `y`", flat)
        if parts.id is None:
            raise self._intake.missing_label_id_error(flat)
        return parts

    def _is_message(self, record: Record) -> bool:
        return record.keys() <= _MESSAGE_FIELDS or is_message(record, self._mapping)

    def _message_parts(
        self, x: dict[str, Any] | None, y: object, id: Identifier | None, weight: float
    ) -> ParsedRecord:
        if x is None:
            raise InvalidInputError("the features must be an object in `x`")
        parts = self._mapping.parts_of_features(x, weight)
        parts.y, parts.id = y, id
        return self._checked(parts)

    def _plain_parts(self, stream: str, flat: Mapping[str, Any]) -> ParsedRecord:
        parts = self._intake.event_parts(flat)
        if parts.stream is not None and as_text(parts.stream) != stream:
            raise InvalidInputError(
                f"the field of --stream-field holds {quoted(parts.stream)}, but the URL names "
                f"the stream {quoted(stream)}"
            )
        return self._checked(parts)

    def _checked(self, parts: ParsedRecord) -> ParsedRecord:
        check_storable(parts.x, self._limits)
        self._check_id(parts.id)
        return parts

    def _check_id(self, id: Identifier | None) -> None:
        if id is not None:
            check_text("the id", id, self._limits)

    def _missing_label_error(self, needed: str, flat: Mapping[str, Any]) -> InvalidInputError:
        if self._fields.label:
            return missing_field_error("--label", self._fields.label, flat)
        return InvalidInputError(f"the record needs {needed}; for plain records, name a --label")

    def _to_record(self, topic: str, stream: str, message: object) -> ProducerRecord:
        value, max_bytes = _encode(message), self._reader.limits.max_message_bytes
        if len(value) > max_bytes:
            raise InvalidInputError(
                f"flattened, the record is past max_message_bytes ({max_bytes})"
            )
        return ProducerRecord(topic, stream.encode(), value)


def _to_block_records(topic: str, entries: Iterable[Entry]) -> list[ProducerRecord]:
    blocks = BlockBuilder(1)
    for entry in entries:
        blocks.add(entry)
    return [ProducerRecord(topic, None, block) for _, block in blocks.serialized()]
