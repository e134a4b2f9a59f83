"""Routes one partition's records to their streams, and tracks what has yet to be checkpointed."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Generic, NamedTuple

from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Output, P, Rejection
from iblds_consumers.forwarding import MAX_FORWARDED_BYTES, Forward, ForwardingState, source_of
from iblds_consumers.runtime.scheduler import LONG_SLICE_SECONDS
from iblds_consumers.runtime.state.journal import Journal, StreamUpdate
from iblds_consumers.runtime.state.layout import CommandReceipt, Lineage, StreamState
from iblds_consumers.runtime.tasks.batching import BatchSizer, timed
from iblds_consumers.runtime.tasks.routing import KeyRouter
from iblds_consumers.runtime.tasks.streams import PartitionStreams

# A task that starts with no model learns its backlog for up to this long before it takes queries.
_WARM_UP_SECONDS = 2


class Checkpoint(NamedTuple):
    """The stream updates and the input offset that one partition commits together."""

    partition: int
    updates: dict[str, StreamUpdate]
    resume_offset: int
    """The offset at which a restore resumes. Some streams have already learned later records."""
    label: str | None
    time_ms: int
    receipts: tuple[CommandReceipt, ...]
    is_history_learned: bool
    forwarding: ForwardingState


class Task(Generic[P]):
    """Processes the records of one input partition, in micro-batches for each stream."""

    def __init__(
        self,
        streams: PartitionStreams[P],
        router: KeyRouter,
        home_of: Callable[[str], int] | None = None,
    ) -> None:
        """With `home_of`, a new stream starts only on the partition that it returns."""
        self._home_of = home_of
        self.streams, self.partition_id, self.router = streams, streams.partition_id, router
        self.position = 0
        """The offset of the next record to process."""
        self.backlog_end = 0
        """The partition's end offset at the restore. An earlier owner may have got that far."""
        self.command: KafkaRecord | None = None
        """The command record that the task is stopped at.

        Until it is done, no records are taken.
        """
        self.forwarding = ForwardingState()
        self._receipts: list[CommandReceipt] = []
        self._label: str | None = None
        self._unsaved_since: dict[str, int] = {}
        """For each stream with unsaved changes, the offset of the first such change."""
        self._saved_position: int | None = None
        self._batch_sizer, self._warm_up_until = BatchSizer(), 0.0

    def resume(
        self,
        offset: int,
        backlog_end: int,
        label: str | None = None,
        forwarding: ForwardingState | None = None,
    ) -> None:
        """Starts processing at `offset`. All restored streams must be in the local store."""
        self.position, self.backlog_end, self._label = offset, backlog_end, label
        self.forwarding = forwarding or ForwardingState()
        self.router = replace(self.router, shared_before=self.forwarding.shared_before)
        self.streams.is_restored = True
        if not self.streams.names:
            self._warm_up_until = time.monotonic() + _WARM_UP_SECONDS

    @property
    def takes_queries(self) -> bool:
        """Whether the worker should start reading this partition's queries."""
        if not self.streams.is_restored:
            return bool(self.streams.names)
        return self.position >= self.backlog_end or time.monotonic() >= self._warm_up_until

    def process(
        self,
        records: Sequence[KafkaRecord],
        admit: Callable[[str], str | None],
        batch_seconds: float = LONG_SLICE_SECONDS,
    ) -> Iterator[tuple[str, list[Output]]]:
        """Yields the stream and the outputs of each micro-batch.

        `admit` returns the reason to refuse a new stream, or None. Processing stops at a command,
        and the caller must pass the records after the command again.
        """
        streams, rejections, commands = self.router.group(records)
        if commands:
            streams, rejections, _ = self.router.group(records[: records.index(commands[0])])
        if rejections:
            yield "", list(rejections)
        for stream, stream_records in streams.items():
            if stream not in self.streams.names and (
                moved := self._forward(stream, stream_records)
            ):
                yield stream, moved
                continue
            start = 0
            while start < len(stream_records):
                is_new = stream not in self.streams.names
                end = start + self._batch_sizer.batch_size(stream, batch_seconds, is_new=is_new)
                yield stream, self._process_micro_batch(stream, stream_records[start:end], admit)
                start = end
        self.command = commands[0] if commands else None
        self.position = commands[0].offset() if commands else records[-1].offset() + 1

    def finish_command(self, receipt: CommandReceipt | None) -> None:
        """Moves past the current command, and keeps its receipt for the next checkpoint."""
        self.command, self.position = None, self.position + 1
        self._receipts += [receipt] if receipt else []

    def replace(self, stream: str, processor: P, offset: int) -> None:
        """Replaces the stream's processor and keeps its lineage."""
        self.streams.replace(stream, processor)
        self._record_change(stream, offset, offset)

    def replace_model(self, stream: str, processor: P, offset: int) -> None:
        """Replaces the model, starts a new lineage and keeps the stream's metrics."""
        if stream in self.streams.names:
            self.streams.drop(stream, self._unsaved_since.get(stream, offset))
        self.streams.add(stream, processor, Journal(lineage=Lineage(origin_offset=offset)))
        self._record_change(stream, offset, offset)

    def drop(self, stream: str, offset: int) -> list[Output]:
        self._batch_sizer.forget(stream)
        return self.streams.drop(stream, self._unsaved_since.setdefault(stream, offset))

    def touch(self, stream: str) -> None:
        """Marks the stream as changed, so that the next checkpoint records it as in use."""
        self.streams.get(stream)
        self._record_change(stream, self.position, self.streams.journals[stream].last_offset)

    def is_fully_committed(self, stream: str) -> bool:
        """Returns whether the stream exists, is saved, and would get no record from a replay."""
        if stream not in self.streams.names or stream in self._unsaved_since:
            return False
        return self.streams.journal_of(stream).last_offset < (self._saved_position or 0)

    def restore_point(self, stream: str, offset: int) -> list[StreamState]:
        """Returns the stream's last checkpoint, if any, as a restore point for a rollback."""
        stored = self.streams.local_store.records_of(stream)
        since = self._unsaved_since.get(stream, offset)
        return [stored.with_closing_entry(since).open()] if stored.chunks else []

    @property
    def is_saved(self) -> bool:
        return not self._unsaved_since and self._saved_position == self.position

    def checkpoint(self, budget: int, now_ms: int) -> Checkpoint:
        """Builds a checkpoint of about `budget` bytes, taking the longest-unsaved streams first."""
        updates: dict[str, StreamUpdate] = {}
        resume_offset, size = self.position, 0
        for stream, since in sorted(self._unsaved_since.items(), key=lambda item: item[1]):
            if size >= budget:
                resume_offset = since
                break
            has_spare_budget = size < budget / 2
            updates[stream] = self.streams.update_of(
                stream, since, now_ms, has_spare_budget=has_spare_budget
            )
            size += updates[stream].size
            self.streams.scheduler.offer()
        partition, receipts = self.partition_id.partition, tuple(self._receipts)
        history_end = self.streams.history_end
        is_history_learned = history_end is not None and history_end < resume_offset
        return Checkpoint(
            partition,
            updates,
            resume_offset,
            self._label,
            now_ms,
            receipts,
            is_history_learned,
            self.forwarding,
        )

    def mark_saved(self, checkpoint: Checkpoint) -> None:
        """Marks a checkpoint as committed. No record may have been processed since it was built."""
        for stream, update in checkpoint.updates.items():
            self.streams.mark_saved(stream, update, checkpoint.time_ms)
            del self._unsaved_since[stream]
            self.streams.scheduler.offer()
        self._saved_position = saved = checkpoint.resume_offset
        self._receipts = [receipt for receipt in self._receipts if receipt.offset >= saved]

    def _forward(self, stream: str, records: list[KafkaRecord]) -> list[Output]:
        """Returns the outputs that move records to their stream's home, unless that is here."""
        topic_id, partition = self.partition_id
        if self._home_of is None or (home := self._home_of(stream)) == partition:
            return []
        if home not in self.forwarding.homes:
            self.forwarding = self.forwarding._replace(homes=(*self.forwarding.homes, home))
        return [
            Forward(record, source_of(topic_id, partition), home)
            if len(record.value() or b"") <= MAX_FORWARDED_BYTES
            else Rejection(record, "the record is too large to move to its stream's partition")
            for record in records
        ]

    def _process_micro_batch(
        self, stream: str, records: list[KafkaRecord], admit: Callable[[str], str | None]
    ) -> list[Output]:
        processor = self.streams.get(stream)
        if is_new := processor is None:
            if reason := admit(stream):
                return [Rejection(record, reason) for record in records]
            processor = self.streams.new(stream)
        journal = Journal() if is_new else self.streams.journals[stream]
        if records[0].offset() <= journal.last_offset:  # a stream may be ahead of its partition
            records = [record for record in records if record.offset() > journal.last_offset]
        if not records:
            return []
        work = partial(timed, processor.process(records, journal.changes))
        outputs, seconds = self.streams.run(
            stream, work, in_background=self._batch_sizer.is_slow(stream)
        )
        first = records[0].offset()
        if processor.is_empty:
            return outputs if is_new else outputs + self.drop(stream, first)
        if is_new:
            journal.lineage = Lineage(origin_offset=first)
            self.streams.add(stream, processor, journal)
        self._batch_sizer.observe(stream, len(records), seconds)
        journal.seconds += seconds
        journal.input_bytes += sum([len(record.value() or b"") for record in records])
        self._record_change(stream, first, records[-1].offset())
        return outputs

    def _record_change(self, stream: str, first_offset: int, last_offset: int) -> None:
        self.streams.journals[stream].last_offset = last_offset
        self.streams.mark_dirty(stream)
        self._unsaved_since.setdefault(stream, first_offset)
