"""Rebuilds a stream from an older snapshot and its input, for a rollback or to see its past."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Eraser, JournalBuffer, P
from iblds_consumers.control.archive import BYTES_PER_STEP, PartitionArchive, StoredPoint
from iblds_consumers.control.commands import (
    PIECE_FORMAT,
    Forget,
    Import,
    commands_among,
    is_command,
)
from iblds_consumers.control.restore_points import (
    ReplayStart,
    latest_start,
    skipped_ranges,
    starts_among,
)
from iblds_consumers.forwarding import ForwardedRecord
from iblds_consumers.runtime.state.layout import Lineage, StreamState
from iblds_consumers.runtime.tasks.routing import KeyRouter

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""A generator that does work in steps, for `Scheduler.advance`."""

# The search of the history topic first reads this many records to each side.
_FIRST_REACH = 64
# Reading this much of the history topic takes about a tenth as long as replaying one input record.
_BYTES_PER_REPLAYED_RECORD = 1_000


class Runner(Protocol):
    """Runs slow work. A worker does so on its background thread."""

    def __call__(self, work: Callable[[], T], /) -> T: ...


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


def _at_once(work: Callable[[], T]) -> T:
    return work()


def run_steps(steps: Steps[T]) -> T:
    """Runs all steps, outside a worker."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def in_steps(items: Iterator[T], run: Runner) -> Iterator[T]:
    """Yields the items of a slow iterator, and has `run` fetch each."""
    while (item := run(partial(next, items, None))) is not None:
        yield item


def find_start(
    search: StartSearch, archive: PartitionArchive, run: Runner = _at_once
) -> Steps[ReplayStart | None]:
    """Searches the history topic outwards from the time of the goal.

    An erasure moves the points that it rewrites to the topic's end, so the best one may be
    anywhere. The search ends once it has cost a share of the replay that it could save. It must
    also have met a later snapshot, or it could miss the first one after an erasure, which the
    rewritten ones do not lead to.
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
                has_passed_goal |= any(own.base.last_offset >= search.goal for own in states)
            yield
        is_near = best and (search.goal - best.offset) * _BYTES_PER_REPLAYED_RECORD <= size
        if window == offsets or (is_near and (has_passed_goal or window.stop == offsets.stop)):
            return best
        reach *= 2


def _opened(points: list[StoredPoint]) -> list[StreamState]:
    return list(filter(None, map(StoredPoint.open, points)))


class StreamReplay(Generic[P]):
    """Opens an earlier state of one stream, and gives it the later input records again."""

    def __init__(
        self,
        stream: str,
        open_processor: Callable[..., P],
        router: KeyRouter,
        eraser: Eraser,
        archive: PartitionArchive,
        run: Runner = _at_once,
    ) -> None:
        """`open_processor` takes a snapshot or None, and optionally the journal after it."""
        self._stream, self._open, self._router = stream, open_processor, router
        self._eraser, self._archive, self._run = eraser, archive, run

    def rebuild(self, search: StartSearch) -> Steps[P | None]:
        """Returns the state before the offset `search.end`, or None if its records are gone."""
        archive, run = self._archive, self._run
        if (start := (yield from find_start(search, archive, run))) is None:
            return None
        processor = yield from self._load(start, search.end)
        skipped, offsets = skipped_ranges(search.lineage.skips), range(start.offset, search.end)
        for batch in in_steps(archive.batches(offsets), run) if offsets else ():
            processor = run(partial(self._replay_batch, processor, batch, skipped))
            yield
        has_lost_input = offsets and run(archive.first_offset) > start.offset
        return None if has_lost_input else processor

    def load_import(self, command: Import, end: int) -> Steps[P]:
        """Reads the pieces of an import, which precede the offset `end`, and opens their state."""
        first, last = min(command.pieces, default=0), max(command.pieces, default=0)
        pieces = []
        for batch in in_steps(self._archive.batches(range(first, min(last + 1, end))), self._run):
            piece_records = (record for record in batch if record.offset() in command.pieces)
            pieces += [PIECE_FORMAT.deserialize(record.value() or b"") for record in piece_records]
            yield
        return self._run(partial(self._open, b"".join(pieces)))

    def erased_by(self, processor: P, records: Iterable[KafkaRecord]) -> P:
        """Repeats the erasures that are among the records."""
        for command in commands_among(records):
            if (
                isinstance(command, Forget)
                and command.is_for(self._router.learner)
                and command.covers(self._stream)
            ):
                erasure = self._archive.with_secret(command.erasure)
                if state := self._eraser.erase(erasure, processor.to_bytes()):
                    processor = self._open(state)
        return processor

    def _load(self, start: ReplayStart, end: int) -> Steps[P]:
        """Creates the processor that a replay starts with: restored, imported or empty."""
        if state := start.state:
            return self._run(partial(self._open, state.base.state, state.journal))
        batches = self._archive.batches(range(start.offset, start.offset + 1))
        for command in commands_among(chain(*in_steps(batches, self._run))):
            if isinstance(command, Import):
                return (yield from self.load_import(command, end))
        return self._open(None)

    def _replay_batch(self, processor: P, batch: list[KafkaRecord], skipped: list[range]) -> P:
        """Replays a batch without the rolled-back records, and repeats any erasure in it.

        The scores are discarded, because they were counted the first time.
        """
        for are_commands, records in groupby(batch, is_command):
            if are_commands:
                processor = self.erased_by(processor, records)
            elif kept := list(self._kept_records(list(records), skipped)):
                list(processor.process(kept, JournalBuffer(0)))
        return processor

    def _kept_records(
        self, records: list[KafkaRecord], skipped: list[range]
    ) -> Iterator[KafkaRecord]:
        for record in self._router.group(records).streams.get(self._stream, ()):
            is_skipped = skipped and any(record.offset() in offsets for offsets in skipped)
            if not is_skipped or self._eraser.survives_rollback(record):
                yield record
            elif isinstance(record, ForwardedRecord):
                yield record.emptied()
