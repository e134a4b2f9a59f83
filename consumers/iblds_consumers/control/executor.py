"""Executes the command at which a task has stopped."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from iblds.core.erasure import Erasure
from iblds.errors import InvalidInputError, SettingsError, SnapshotError, quoted
from iblds.kafka.outbox import Outbox
from iblds_consumers.contract import Eraser, Output, Processor, Rejection
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    Command,
    EndOfHistory,
    Forget,
    Import,
    Reset,
    Rollback,
)
from iblds_consumers.control.replay import StreamReplay
from iblds_consumers.control.restore_points import (
    BEYOND_RETENTION,
    erase_from_point,
    with_rollback,
)
from iblds_consumers.control.snapshot_history import SnapshotHistory, StoredPoint
from iblds_consumers.control.start_search import StartSearch
from iblds_consumers.control.steps import Steps, in_steps
from iblds_consumers.runtime.state.layout import CommandReceipt
from iblds_consumers.runtime.tasks.task import Task

T = TypeVar("T")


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
                self._repeat_at_homes(command)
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
        is_for_another = isinstance(command, Forget) and not command.is_for(self._consumer)
        return self._eraser is not None and not is_for_another

    def _repeat_at_homes(self, command: Forget) -> None:
        """Sends the erasure again to each partition that this one has forwarded records to.

        A forwarded record may arrive there after that partition has applied the original erasure.
        """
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
        processor = yield from self._replay_of(command.stream).load_import(command, self._offset)
        self._task.replace_model(command.stream, processor, self._offset)

    def _roll_back(self, command: Rollback) -> Steps[None]:
        stream, offset = command.stream, self._offset
        lineage = with_rollback(self._streams.journal_of(stream).lineage, command, offset)
        checkpoint = self._task.restore_point(stream, offset)
        search = StartSearch(stream, lineage, checkpoint, goal=command.start, end=offset)
        processor = yield from self._replay_of(stream).rebuild(search)
        if processor is None:
            raise InvalidInputError(BEYOND_RETENTION)
        if processor.is_empty:
            self._drop(stream)
        else:
            self._streams.journal_of(stream).lineage = lineage
            self._task.replace(stream, processor, offset)

    def _replay_of(self, stream: str) -> StreamReplay[Processor]:
        assert self._eraser
        opener, router = partial(self._streams.open, stream), self._task.router
        return StreamReplay(
            stream, opener, router, self._eraser, self._archive, self._in_background
        )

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
        for journal in self._streams.journals.values():
            journal.dropped_history = []  # it would reach the history topic after this search
        retained = self._in_background(self._archive.first_offset)
        for points in in_steps(history.latest_points(command.stream), self._in_background):
            for stored in points:
                erase = partial(
                    self._erase_from_history, history, stored, command.erasure, retained
                )
                if self._in_background(erase):
                    changed.add(stored.stream)
                yield
            yield
        for stream in changed & self._streams.journals.keys():
            self._streams.journals[stream].keep_snapshot()  # the older ones no longer lead to it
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

        if replacement := streams.run(stream, erase, in_background=journal.is_heavy):
            self._task.replace(stream, replacement, self._offset)
        return replacement is not None

    def _erase_from_history(
        self, history: SnapshotHistory, stored: StoredPoint, erasure: Erasure, retained: int
    ) -> bool:
        """Rewrites a restore point if it matches, and deletes it if it cannot be searched.

        A rewrite starts its retention again. So a match is also deleted if the input that follows
        it is gone, since nothing can then use it.
        """
        assert self._eraser
        erased = None
        with suppress(SettingsError, SnapshotError):
            point = stored.records.open()
            if (erased := erase_from_point(point, erasure, self._eraser)) is None:
                return False
            if (
                point.entries
                and point.entries[-1].is_closing
                and point.entries[-1].since < retained
            ):
                erased = None
        history.rewrite(stored, erased, self._outbox)
        return True

    def _is_already_applied(self, stream: str) -> bool:
        """Whether the stream already reflects this command, as it may during a replay."""
        with suppress(SnapshotError):
            return self._streams.journal_of(stream).last_offset >= self._offset
        return False

    def _in_background(self, work: Callable[[], T]) -> T:
        """Runs work on the background thread. The work must not touch a stream in memory."""
        return self._streams.run("", work, in_background=True)
