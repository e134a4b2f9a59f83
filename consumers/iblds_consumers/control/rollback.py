"""Plans a rollback on the operator's side, before any command is sent to the workers."""

import sys
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple, cast

from iblds.errors import InvalidInputError, quoted
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import read_offsets
from iblds.wire.records import KafkaRecord
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.commands import Import, Rollback, commands_among
from iblds_consumers.control.restore_points import (
    BEYOND_RETENTION,
    removes_model,
    skipped_ranges,
    starts_among,
    with_rollback,
)
from iblds_consumers.control.start_search import StartSearch, find_start
from iblds_consumers.control.state_admin import StoredStream
from iblds_consumers.control.steps import run_steps
from iblds_consumers.runtime.group.discovery import last_checkpoints
from iblds_consumers.runtime.state.layout import StreamState
from iblds_consumers.runtime.tasks.routing import KeyRouter


class RestorePoint(NamedTuple):
    """A state that a stream can be rolled back to, as `iblds state history` lists it."""

    kind: str
    time_ms: int
    offset: int
    """The offset of the last input record in this state, or of the stream's first record."""


class RollbackPlanner:
    """Lists a stream's restore points, and builds and checks its rollback commands."""

    def __init__(self, cluster: Cluster, learner: str, stored: StoredStream) -> None:
        names, (self._stream, self._partition, records) = cluster.settings, stored
        self._cluster, self._input_topic = cluster, names.examples
        self._latest = records.open()
        checkpoint = last_checkpoints(cluster, learner).get(stored.partition)
        self._current = records.with_closing_entry(
            checkpoint.manifest.resume_offset if checkpoint else 0
        ).open()
        self._archive = PartitionArchive.of_learner(cluster, learner, stored.partition)
        self._retained = self._archive.offsets()

    def points(self) -> list[RestorePoint]:
        """Returns the usable restore points, oldest first.

        A rollback can also go to any time after the first of them.
        """
        by_time = {}
        for state, offset in starts_among(self._states(), self._latest.base.lineage):
            if offset < self._retained.start or (state is None and offset not in self._retained):
                continue
            if state is None:
                by_time[-1] = RestorePoint("first record", self._archive.time_at(offset), offset)
            else:
                by_time.setdefault(
                    state.base.time_ms, RestorePoint("base", state.time_ms, state.last_offset)
                )
        latest = RestorePoint("checkpoint", self._latest.time_ms, self._latest.last_offset)
        return [
            *(by_time[key] for key in sorted(by_time) if by_time[key][1:] != latest[1:]),
            latest,
        ]

    def rollback(self, first_ms: int, last_ms: int | None) -> Rollback:
        """Builds the command that leaves out the records between two times.

        If `last_ms` is None, the command leaves out all records from `first_ms` on.
        """
        if self._retained.start and first_ms < self._archive.time_at(self._retained.start):
            raise InvalidInputError(
                f"{self._input_topic} starts after that time: {BEYOND_RETENTION}"
            )
        start = self._offset_at(first_ms)
        command = Rollback(self._stream, start, last_ms and self._offset_at(last_ms + 1))
        if not self._concerns_stream(
            range(start, self._retained.stop if command.end is None else command.end)
        ):
            raise InvalidInputError(
                f"the stream {quoted(self._stream)} has no record from that time, so nothing "
                "was changed: a time with no zone is in UTC"
            )
        return command

    def check(self, command: Rollback) -> None:
        """Raises `InvalidInputError` if the workers could not carry out the rollback."""
        lineage = with_rollback(self._latest.base.lineage, command, self._retained.stop)
        origin = lineage.origin_offset
        if origin is not None and command.start <= origin and self._is_import(origin):
            raise InvalidInputError(
                "the model was imported after that time, and what it had learned before cannot "
                "be undone: reset the stream, or import another model"
            )
        search = StartSearch(
            self._stream, lineage, [self._current], command.start, self._retained.stop
        )
        if run_steps(find_start(search, self._archive)) is None:
            began_later = lineage.origin_offset is None and all(
                state.base.last_offset >= command.start for state in self._states()
            )
            other_cause = "the model was imported or upgraded after that time, or " * began_later
            raise InvalidInputError(f"{other_cause}{BEYOND_RETENTION}: see `iblds state history`")

    def changes(self, command: Rollback, offset: int) -> list[tuple[range, int]]:
        """Returns the offsets that a rollback at `offset` leaves out (-1), or brings back (1)."""
        lineage = self._latest.base.lineage
        before = skipped_ranges(lineage.skips)
        after = skipped_ranges(with_rollback(lineage, command, offset).skips)
        edges = sorted({edge for span in before + after for edge in (span.start, span.stop)})
        signs = (any(edge in s for s in before) - any(edge in s for s in after) for edge in edges)
        return [
            (range(*span), sign) for span, sign in zip(pairwise(edges), signs, strict=False) if sign
        ]

    def removes_model(self, command: Rollback) -> bool:
        return removes_model(self._latest.base.lineage, command)

    def _concerns_stream(self, offsets: range) -> bool:
        """Whether any record at these offsets belongs to the stream, or replaced its model."""
        router = KeyRouter(sys.maxsize)
        for message in read_offsets(self._cluster, self._input_topic, {self._partition: offsets}):
            routed = router.group([cast(KafkaRecord, message)])
            if self._stream in routed.streams or any(
                isinstance(command, Import | Rollback) and command.stream == self._stream
                for command in commands_among(routed.commands)
            ):
                return True
        return False

    def _is_import(self, offset: int) -> bool:
        ranges = {self._partition: range(offset, min(offset + 1, self._retained.stop))}
        records = cast(
            Iterator[KafkaRecord], read_offsets(self._cluster, self._input_topic, ranges)
        )
        return any(isinstance(command, Import) for command in commands_among(records))

    def _states(self) -> Iterator[StreamState]:
        return chain(self._archive.history().states(self._stream), [self._current])

    def _offset_at(self, time_ms: int) -> int:
        return min(self._archive.offset_at(time_ms), self._retained.stop)
