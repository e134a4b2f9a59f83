"""Writes and reads a stream's journal: the events that changed the stream since its snapshot.

Events are stored decoded, so that a replay needs neither the field options nor a schema registry.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from iblds.core.events import Example, ProvisionalExample, Served
from iblds.core.nested import are_flat
from iblds.core.values import Identifier, Target
from iblds.errors import SnapshotError
from iblds_consumers.contract import JournalBuffer


class JoinSide(NamedTuple):
    """One side of a join: a waiting query or a late label, with its record's timestamp and size."""

    id: Identifier
    query: Served | None
    label: Target | None
    timestamp: int
    size: int


Change: TypeAlias = Example | ProvisionalExample | JoinSide

_truth_of = attrgetter("truth")
_encode = msgspec.msgpack.Encoder().encode
# The type of a value tells the changes apart: a map, an array, or a provisional example's bytes.
_decode = msgspec.msgpack.Decoder(list[Example | JoinSide | bytes]).decode
_decode_provisional = msgspec.msgpack.Decoder(ProvisionalExample).decode


def append_to_journal(events: Sequence[Change], changes: JournalBuffer) -> None:
    """Adds events to the journal, or forces a snapshot if a value would not survive encoding."""
    examples = [event for event in events if isinstance(event, Example)]
    xs = [example.x for example in examples]
    if len(examples) < len(events):
        xs = list(map(features_of, events))
    if not are_flat(xs):
        return changes.force_snapshot()
    if any(map(_truth_of, examples)):
        events = list(map(_without_truth, events))
    try:
        if len(examples) == len(events):
            return changes.add(_encode(events))
        stored = [_encode(e) if isinstance(e, ProvisionalExample) else e for e in events]
        return changes.add(_encode(stored))
    except (OverflowError, UnicodeEncodeError):
        return changes.force_snapshot()


def read_journal(journal: Sequence[bytes]) -> Iterator[Change]:
    try:
        for part in journal:
            for change in _decode(part):
                yield _decode_provisional(change) if isinstance(change, bytes) else change
    except msgspec.DecodeError as error:
        raise SnapshotError(f"the journal is corrupt: {error}") from None


def features_of(change: Change) -> dict[str, Any]:
    if isinstance(change, JoinSide):
        return change.query.x if change.query else {}
    return change.x


def _without_truth(change: Change) -> Change:
    return replace(change, truth=None) if isinstance(change, Example) and change.truth else change
