"""Chooses the earlier state of a stream from which a replay starts. Nothing here does I/O.

A restore point is a snapshot with its journal. A replay can start at the snapshot, or after any of
the journal's entries.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from iblds.core.erasure import Erasure
from iblds_consumers.contract import Eraser
from iblds_consumers.control.commands import Rollback
from iblds_consumers.runtime.state.layout import JournalEntry, Lineage, SkippedRange, StreamState

BEYOND_RETENTION = (
    "retention has removed the records that this rollback needs, so nothing was changed"
)


class ReplayStart(NamedTuple):
    """A state from which a stream can be rebuilt by replaying its input."""

    state: StreamState | None
    """The state to start with, or None to start at the stream's first record or import."""
    offset: int
    """The first input offset that the replay needs."""


def starts_among(points: Iterable[StreamState], lineage: Lineage) -> Iterator[ReplayStart]:
    """Yields the states that, up to their offset, left out the same records as `lineage`."""
    if lineage.origin_offset is not None:
        yield ReplayStart(None, lineage.origin_offset)
    wanted_skips = skipped_ranges(lineage.skips)
    for base, entries in points:
        if base.lineage.created_ms != lineage.created_ms:
            continue
        base_skips, last_offset = skipped_ranges(base.lineage.skips), base.last_offset
        for count, next_entry in enumerate([*entries, JournalEntry.closing(0)]):
            if _up_to(base_skips, last_offset) == _up_to(wanted_skips, last_offset):
                state = StreamState(base, entries[:count])
                yield ReplayStart(state, max(last_offset + 1, next_entry.since))
            if next_entry.is_closing:
                break
            last_offset = next_entry.last_offset


def latest_start(
    starts: Iterable[ReplayStart | None], retained: int, end: int
) -> ReplayStart | None:
    """Returns the latest start of a replay up to the offset `end`, of those whose input exists.

    `retained` is the oldest input offset.
    """
    usable = (
        start
        for start in filter(None, starts)
        if start.offset >= min(retained, end)
        and (start.state.last_offset if start.state else start.offset) < end
    )
    return max(usable, key=lambda start: start.offset, default=None)


def lineage_before(lineage: Lineage, end: int) -> Lineage:
    """Returns the lineage as it was before the rollbacks from the offset `end` on."""
    return lineage._replace(skips=tuple(s for s in lineage.skips if s.command_offset < end))


def with_rollback(lineage: Lineage, command: Rollback, offset: int) -> Lineage:
    """Returns the lineage after the rollback command at `offset`."""
    end = offset if command.end is None else min(command.end, offset)
    skip = SkippedRange(command.start, end, offset, is_to_point_in_time=command.end is None)
    return lineage._replace(skips=(*lineage.skips, skip))


def removes_model(lineage: Lineage, command: Rollback) -> bool:
    """Returns whether the rollback goes back to before the stream's first record."""
    origin = lineage.origin_offset
    return command.end is None and origin is not None and command.start <= origin


def skipped_ranges(skips: Sequence[SkippedRange]) -> list[range]:
    """Returns the offset ranges that the rollbacks leave out.

    A rollback to a point in time also undoes the rollbacks that were made since then.
    """
    kept: list[SkippedRange] = []
    for skip in reversed(skips):
        if not any(
            later.is_to_point_in_time and later.start <= skip.command_offset for later in kept
        ):
            kept.append(skip)
    return [range(skip.start, skip.end) for skip in kept]


def erase_from_point(point: StreamState, erasure: Erasure, eraser: Eraser) -> StreamState | None:
    """Applies an erasure to a restore point, or returns None if nothing in it matches.

    The journal is cut off before the first entry that mentions the erased data.
    """
    base, entries = point
    state = eraser.erase(erasure, base.state)
    for count, entry in enumerate(entries):
        if any(eraser.mentions(erasure, part) for part in entry.parts):
            entries = [*entries[:count], JournalEntry.closing(entry.since)]
            break
    if state is None and entries is point.entries:
        return None
    return StreamState(base._replace(state=state or base.state), entries)


def _up_to(ranges: list[range], last_offset: int) -> set[range]:
    """Clips the ranges after `last_offset`, and drops those that become empty."""
    return {range(offsets.start, min(offsets.stop, last_offset + 1)) for offsets in ranges} - {
        range(0)
    }
