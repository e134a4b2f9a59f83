"""Checks that an erasure matched something, so that `forget` reports a mistyped request."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches

import msgspec

from iblds.core.erasure import Erasure
from iblds.core.events import Query
from iblds.core.nested import flatten
from iblds.core.text_fields import field_of
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.job.entries import BLOCK_FORMAT, EVENT, decode_page
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import read_to_end
from iblds.learners.saved import MODEL_FORMAT
from iblds.wire.fields import FieldMapping, FieldRole
from iblds_consumers.control.state_admin import StateAdmin
from iblds_consumers.learner.journal import features_of, read_journal
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.layout import StreamState
from iblds_consumers.runtime.state.metadata import JOB_INTERFACE, read_metadata

_MAX_SUGGESTIONS = 10_000
_BY_ID = "find the ids of those events in your own records, and give them in --id"
_REASON_BY_ROLE = {
    FieldRole.IGNORED: f"the job ignores that field, so {_BY_ID}",
    FieldRole.LABEL: f"it is the job's label, so {_BY_ID}",
    FieldRole.TIME: f"it is the job's time, so {_BY_ID}",
    FieldRole.ID: "it is the job's id, so give its value in --id",
    FieldRole.STREAM: "it names the stream, so use `iblds state reset STREAM`",
}

_decode_query = msgspec.json.Decoder(Query).decode


def check_erasure(
    cluster: Cluster,
    erasure: Erasure,
    stream: str | None,
    learners: Iterable[str],
    *,
    has_changed_a_learner: bool,
) -> None:
    """Raises if nothing stored has one of the erasure's fields, or if nothing matched at all.

    It reads checkpoints and waiting events only until both are ruled out.
    """
    seen: set[str] = set()
    has_match = has_changed_a_learner

    def note(names: Iterable[str]) -> None:
        folded = {field_of(name).casefold() for name in names}
        seen.update(folded if len(seen) < _MAX_SUGGESTIONS else folded & erasure.fields)

    for names in _fields_in_learners(cluster, learners, stream) if erasure.fields else ():
        note(names)
        if erasure.fields <= seen:
            break
    if not (has_match and erasure.fields <= seen):
        for event in _waiting_events(cluster, stream):
            if not erasure.fields <= seen:
                note(event.x)
            has_match = has_match or erasure.matches(event.id, event.x)
            if has_match and erasure.fields <= seen:
                break
    if unknown := sorted(erasure.fields - seen):
        raise InvalidInputError(
            f"nothing was erased by {quoted(unknown[0])}, which no model or waiting event has: "
            f"{_why_unknown(cluster, unknown[0], seen, stream)}"
        )
    if not has_match:
        raise InvalidInputError(
            f"nothing was erased, as no model or waiting event{_of_stream(stream)} holds a match: "
            "check the values, or else the data has already gone"
        )


def _why_unknown(cluster: Cluster, field: str, known: set[str], stream: str | None) -> str:
    if job := read_metadata(cluster).read(JOB_INTERFACE):
        role = FieldMapping(job.fields, stream=job.stream_field).role_of(field)
        if role in _REASON_BY_ROLE:
            return _REASON_BY_ROLE[role]
    if not known:
        return f"there is no model or event{_of_stream(stream)}, see `iblds state list`"
    nested = sorted(name for name in known if name.startswith(f"{field}."))
    if similar := nested or get_close_matches(field, known, 1):
        return f"did you mean {quoted(similar[0])}?"
    return f"check its name, and if it is no feature, {_BY_ID}"


def _of_stream(stream: str | None) -> str:
    return "" if stream is None else f" of the stream {quoted(stream)}"


def _fields_in_learners(
    cluster: Cluster, learners: Iterable[str], stream: str | None
) -> Iterator[Iterable[str]]:
    """Yields the names of the fields in each checkpointed stream."""
    for learner in learners:
        admin = StateAdmin(cluster, ConsumerRole(learner, cluster.settings.examples))
        for stored in admin.each_stream(stream):
            with suppress(SnapshotError):
                yield set(_fields_in(stored.records.open()))


def _fields_in(state: StreamState) -> Iterator[str]:
    saved = STREAM_FORMAT.deserialize(state.base.state)
    yield from MODEL_FORMAT.deserialize(saved.model).columns
    for entry in saved.join_buffer.queries:
        yield from flatten(entry.query.x if entry.query else {})
    for change in read_journal(state.journal):
        yield from flatten(features_of(change))


def _waiting_events(cluster: Cluster, stream: str | None) -> Iterator[Query]:
    """Yields the events that the relay keeps, some of which may already have been learned."""
    if not (topic := cluster.describe(pending := cluster.settings.pending)):
        return
    for record in read_to_end(cluster, pending, range(topic.partitions)):
        for page in BLOCK_FORMAT.deserialize(record.value() or b"").pages:
            for _, kind, _, _, its_stream, body, *_ in decode_page(page):
                if kind == EVENT and stream in (None, its_stream):
                    yield _decode_query(body)
