"""Searches the history topic for the restore point from which a replay is shortest."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.restore_points import (
    ReplayStart,
    latest_start,
    starts_among,
)
from iblds_consumers.control.snapshot_history import BYTES_PER_STEP, StoredPoint
from iblds_consumers.control.steps import Runner, Steps, in_steps, run_at_once
from iblds_consumers.runtime.state.layout import Lineage, StreamState

# The search of the history topic first reads this many records to each side.
_FIRST_REACH = 64
# Reading this much of the history topic takes about a tenth as long as replaying one input record.
_BYTES_PER_REPLAYED_RECORD = 1_000


class StartSearch(NamedTuple):
    """Describes a replay whose start is to be found."""

    stream: str
    lineage: Lineage
    known: Sequence[StreamState]
    """The restore points that need no search, such as the latest checkpoint."""
    goal: int
    """The input offset at which the best possible start would be."""
    end: int
    """The replay stops before this offset."""


def find_start(
    search: StartSearch, archive: PartitionArchive, run: Runner = run_at_once
) -> Steps[ReplayStart | None]:
    """Searches the history topic outwards from the time of the goal.

    An erasure moves the restore points that it rewrites to the topic's end, so the best point may
    be anywhere. The search stops when two conditions hold. First, it has cost a set share of the
    replay that a better point could save. Second, it has seen a snapshot from after the goal.
    Otherwise it could miss the first snapshot after an erasure, which a replay from a rewritten
    point does not reproduce exactly.
    """
    history, retained = archive.history(), run(archive.first_offset)

    def improved(best: ReplayStart | None, states: Sequence[StreamState]) -> ReplayStart | None:
        starts = chain([best], starts_among(states, search.lineage))
        return latest_start(starts, retained, search.end)

    best, offsets = improved(None, search.known), run(history.offsets)
    if not offsets or (best and best.offset >= search.goal):
        return best
    middle = run(lambda: history.offset_at(archive.time_at(search.goal)))
    middle, reach, size = offsets.stop if middle is None else middle, _FIRST_REACH, 0
    has_passed_goal = any(state.base.last_offset < search.goal for state in search.known)
    while True:
        window = range(max(middle - reach, offsets.start), min(middle + reach, offsets.stop))
        for points in in_steps(history.points(search.stream, window), run):
            size += BYTES_PER_STEP
            if points:
                best = improved(best, states := run(partial(_opened, points)))
                has_passed_goal |= any(state.base.last_offset >= search.goal for state in states)
            yield
        is_near = best and (search.goal - best.offset) * _BYTES_PER_REPLAYED_RECORD <= size
        if window == offsets or (is_near and (has_passed_goal or window.stop == offsets.stop)):
            return best
        reach *= 2


def _opened(points: list[StoredPoint]) -> list[StreamState]:
    return list(filter(None, map(StoredPoint.open, points)))
