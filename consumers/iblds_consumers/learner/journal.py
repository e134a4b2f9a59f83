"""Writes and reads a stream's journal: the events that changed the stream since its snapshot.

Events are stored decoded, so that a replay needs neither the field options nor a schema registry.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from iblds.core.events import Example, Served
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


Change: TypeAlias = Example | JoinSide

_truth_of = attrgetter("truth")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Change]).decode


def append_to_journal(events: Sequence[Change], changes: JournalBuffer) -> None:
    """Adds events to the journal, or forces a snapshot if a value would not survive encoding."""
    examples = [event for event in events if isinstance(event, Example)]
    xs = [example.x for example in examples]
    if len(examples) < len(events):
        xs += [side.query.x for side in events if isinstance(side, JoinSide) and side.query]
    if not are_flat(xs):
        return changes.force_snapshot()
    if any(map(_truth_of, examples)):
        events = list(map(_without_truth, events))
    try:
        return changes.add(_encode(events))
    except (OverflowError, UnicodeEncodeError):
        return changes.force_snapshot()


def read_journal(journal: Sequence[bytes]) -> Iterator[Change]:
    try:
        for part in journal:
            yield from _decode(part)
    except msgspec.DecodeError as error:
        raise SnapshotError(f"the journal is corrupt: {error}") from None


def _without_truth(change: Change) -> Change:
    return replace(change, truth=None) if isinstance(change, Example) and change.truth else change
