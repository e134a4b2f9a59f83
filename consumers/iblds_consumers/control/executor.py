"""Executes the command at which a task has stopped."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from typing import TypeAlias, TypeVar

import msgspec

from iblds.core.erasure import Erasure
from iblds.errors import InvalidInputError, SettingsError, SnapshotError, quoted
from iblds.kafka.outbox import Outbox
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Eraser, JournalBuffer, Output, Processor, Rejection
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    PIECE_FORMAT,
    Command,
    EndOfHistory,
    Forget,
    Import,
    Reset,
    Rollback,
    commands_among,
    is_command,
)
from iblds_consumers.control.restore_points import (
    BEYOND_RETENTION,
    ReplayStart,
    erase_from_point,
    latest_start,
    skipped_ranges,
    with_rollback,
)
from iblds_consumers.forwarding import ForwardedRecord
from iblds_consumers.runtime.state.layout import CommandReceipt, Lineage, StreamState
from iblds_consumers.runtime.tasks.task import Task

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""A generator that does work in steps, for `Scheduler.advance`."""


class CommandExecutor:
    """Executes one command in small steps, so that the polling loop goes on between them."""

    def __init__(
        self,
        task: Task[Processor],
        consumer: str,
        eraser: Eraser | None,
        archive: PartitionArchive,
        outbox: Outbox,
        send: Callable[[str, Output], None],
    ) -> None:
        """`outbox` takes records for the history topic, and `send` takes a stream's outputs."""
        assert task.command
        self._task, self._streams, self._consumer = task, task.streams, consumer
        self._record, self._offset = task.command, task.command.offset()
        self._eraser, self._archive, self._outbox = eraser, archive, outbox
        self._send = send

    def steps(self) -> Steps[CommandReceipt | None]:
        """Runs the command. Returns its receipt, or None if no sender waits for one."""
        try:
            command = COMMAND_FORMAT.deserialize(self._record.value() or b"")
            if isinstance(command, Forget) and self._is_for_this_consumer(command):
                self._pass_on(command)
                erasure = self._in_background(partial(self._archive.with_secret, command.erasure))
                command = msgspec.structs.replace(command, erasure=erasure)
        except SnapshotError as error:
            self._send("", Rejection(self._record, str(error)))
            return CommandReceipt(self._offset, 0, str(error))
        if isinstance(command, EndOfHistory):
            self._streams.history_end = self._offset
            return None
        if not self._is_for_this_consumer(command):
            return None
        if isinstance(command, Forget):
            changed = yield from self._forget(command)
            assert self._eraser
            return CommandReceipt(self._offset, changed, self._eraser.limitation)
        try:
            return CommandReceipt(self._offset, (yield from self._change_stream(command)))
        except (InvalidInputError, SettingsError, SnapshotError) as error:
            return CommandReceipt(self._offset, 0, str(error))

    def _is_for_this_consumer(self, command: Command) -> bool:
        if isinstance(command, Reset | Import):
            return command.consumer == self._consumer
        is_for_another = isinstance(command, Forget) and command.consumer not in (
            None,
            self._consumer,
        )
        return self._eraser is not None and not is_for_another

    def _pass_on(self, command: Forget) -> None:
        """Records that were forwarded from here may reach their home after its own erasure."""
        for home in self._task.forwarding.homes if command.consumer is None else ():
            copy = msgspec.structs.replace(command, consumer=self._consumer)
            self._archive.append(copy, home, self._outbox)

    def _change_stream(self, command: Reset | Import | Rollback) -> Steps[int]:
        """Runs a command on one stream, and returns the number of changed streams, 0 or 1."""
        stream = command.stream
        is_known = stream in self._streams.names
        if is_known and self._is_already_applied(stream):
            return 1
        if isinstance(command, Import):
            yield from self._import(command)
        elif not is_known:
            return 0
        elif isinstance(command, Rollback):
            yield from self._roll_back(command)
        else:
            self._drop(stream)
        return 1

    def _drop(self, stream: str) -> None:
        for output in self._task.drop(stream, self._offset):
            self._send(stream, output)

    def _import(self, command: Import) -> Steps[None]:
        if command.stream in self._streams.names and not command.replaces:
            raise SettingsError(
                f"stream {quoted(command.stream)} already has a model: pass --replace"
            )
        self._task.replace_model(
            command.stream, (yield from self._load_import(command)), self._offset
        )

    def _load_import(self, command: Import) -> Steps[Processor]:
        """Reads the pieces of an import from the input topic, and creates their processor."""
        offsets, pieces = (
            range(min(command.pieces, default=0), max(command.pieces, default=0) + 1),
            [],
        )
        for batch in self._fetch_in_background(
            self._archive.batches(offsets[: max(self._offset - offsets.start, 0)])
        ):
            piece_records = (record for record in batch if record.offset() in command.pieces)
            pieces += [PIECE_FORMAT.deserialize(record.value() or b"") for record in piece_records]
            yield
        return self._in_background(partial(self._streams.open, command.stream, b"".join(pieces)))

    def _load_replay_start(self, stream: str, start: ReplayStart) -> Steps[Processor]:
        """Creates the processor that a replay starts with: restored, imported or empty."""
        if state := start.state:
            return self._in_background(
                partial(self._streams.open, stream, state.base.state, state.journal)
            )
        batches = self._archive.batches(range(start.offset, start.offset + 1))
        for command in commands_among(chain(*self._fetch_in_background(batches))):
            if isinstance(command, Import):
                return (yield from self._load_import(command))
        return self._streams.open(stream, None)

    def _roll_back(self, command: Rollback) -> Steps[None]:
        stream, archive, history = command.stream, self._archive, self._archive.history()
        for _ in self._fetch_in_background(history.fetch(stream)):
            yield
        lineage = with_rollback(self._streams.journal_of(stream).lineage, command, self._offset)
        points = chain(history.points(), self._task.restore_point(stream, self._offset))
        start = self._in_background(lambda: latest_start(points, lineage, archive.first_offset()))
        if start is None:
            raise InvalidInputError(BEYOND_RETENTION)
        processor = yield from self._load_replay_start(stream, start)
        for batch in self._fetch_in_background(archive.batches(range(start.offset, self._offset))):
            processor = self._in_background(
                partial(self._replay_batch, stream, processor, batch, lineage)
            )
            yield
        if (
            self._in_background(archive.first_offset) > start.offset
        ):  # retention ran during the replay
            raise InvalidInputError(BEYOND_RETENTION)
        if processor.is_empty:
            self._drop(stream)
        else:
            self._streams.journal_of(stream).lineage = lineage
            self._task.replace(stream, processor, self._offset)

    def _replay_batch(
        self, stream: str, processor: Processor, batch: list[KafkaRecord], lineage: Lineage
    ) -> Processor:
        """Replays a batch without the rolled-back records, and repeats any erasure in it.

        The scores are discarded, because they were counted the first time.
        """
        eraser, skipped = self._eraser, skipped_ranges(lineage.skips)
        assert eraser
        for are_commands, records in groupby(batch, is_command):
            if are_commands:
                for command in filter(self._is_for_this_consumer, commands_among(records)):
                    if isinstance(command, Forget) and command.covers(stream):
                        erasure = self._archive.with_secret(command.erasure)
                        state = eraser.erase(erasure, processor.to_bytes())
                        processor = self._streams.open(stream, state) if state else processor
            elif kept := list(self._kept_records(stream, list(records), skipped)):
                list(processor.process(kept, JournalBuffer(0)))
        return processor

    def _kept_records(
        self, stream: str, records: list[KafkaRecord], skipped: Sequence[range]
    ) -> Iterator[KafkaRecord]:
        assert self._eraser
        for record in self._task.router.group(records).streams.get(stream, ()):
            is_skipped = any(record.offset() in offsets for offsets in skipped)
            if not is_skipped or self._eraser.survives_rollback(record):
                yield record
            elif isinstance(record, ForwardedRecord):
                yield record.emptied()

    def _forget(self, command: Forget) -> Steps[int]:
        """Erases from the streams and then from the history. Returns how many streams changed.

        The streams come first, because a checkpoint may still move a snapshot of a stream that has
        not been erased yet to the history topic.
        """
        changed, history = set(), self._archive.history()
        for stream in list(filter(command.covers, self._streams.names)):
            if not self._is_already_applied(stream) and self._erase_from_stream(
                stream, command.erasure
            ):
                changed.add(stream)
            yield
        for _ in self._fetch_in_background(history.fetch(command.stream)):
            yield
        for name in history.names():
            point = history.point(name)
            erased_point = point and self._in_background(
                partial(self._erase_from_point, point, command.erasure)
            )
            if point is None or erased_point is not point:
                history.rewrite(name, erased_point, self._outbox)
                changed.add(name.partition("/")[2])
            yield
        return len(changed)

    def _erase_from_stream(self, stream: str, erasure: Erasure) -> bool:
        """Erases from a stream's state and local checkpoint. Returns whether anything matched."""
        streams, eraser, processor = self._streams, self._eraser, self._streams.get(stream)
        assert eraser
        assert processor
        journal, stored = streams.journal_of(stream), streams.local_store.records_of(stream)

        def erase() -> Processor | None:
            state = eraser.erase(erasure, processor.to_bytes())
            point = erase_from_point(stored.open(), erasure, eraser) if stored.chunks else None
            if point:
                streams.local_store.put_whole(stream, point)
            if state:
                return streams.open(stream, state)
            is_mentioned = any(eraser.mentions(erasure, part) for part in journal.changes.parts)
            return processor if point or is_mentioned else None

        if replacement := streams.do(stream, erase, in_background=journal.is_heavy):
            self._task.replace(stream, replacement, self._offset)
        return replacement is not None

    def _erase_from_point(self, point: StreamState, erasure: Erasure) -> StreamState | None:
        """Erases from a restore point. Returns None, to delete it, if it cannot be searched."""
        assert self._eraser
        with suppress(SettingsError, SnapshotError):
            return erase_from_point(point, erasure, self._eraser) or point
        return None

    def _is_already_applied(self, stream: str) -> bool:
        """Whether the stream already reflects this command, as it may during a replay."""
        with suppress(SnapshotError):
            return self._streams.journal_of(stream).last_offset >= self._offset
        return False

    def _in_background(self, work: Callable[[], T]) -> T:
        """Runs work on the background thread. The work must not touch a stream in memory."""
        return self._streams.do("", work, in_background=True)

    def _fetch_in_background(self, items: Iterator[T]) -> Iterator[T]:
        """Yields the items of a slow iterator, fetching each on the background thread."""
        while (item := self._in_background(partial(next, items, None))) is not None:
            yield item
