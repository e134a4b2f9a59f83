"""Rebuilds a stream from an older snapshot and its input, for a rollback or to see its past."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import Generic

from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Eraser, JournalBuffer, P
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.commands import (
    PIECE_FORMAT,
    Forget,
    Import,
    commands_among,
    is_command,
)
from iblds_consumers.control.restore_points import (
    ReplayStart,
    skipped_ranges,
)
from iblds_consumers.control.start_search import StartSearch, find_start
from iblds_consumers.control.steps import Runner, Steps, in_steps, run_at_once
from iblds_consumers.forwarding import ForwardedRecord
from iblds_consumers.runtime.tasks.routing import KeyRouter


class StreamReplay(Generic[P]):
    """Opens an earlier state of one stream, and gives it the later input records again."""

    def __init__(
        self,
        stream: str,
        open_processor: Callable[..., P],
        router: KeyRouter,
        eraser: Eraser,
        archive: PartitionArchive,
        run: Runner = run_at_once,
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
