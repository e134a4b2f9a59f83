"""Holds one partition's streams, each either in memory or in the local state store."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from iblds.errors import SettingsError, SnapshotError, quoted
from iblds_consumers.contract import Output, P, PartitionId, ProcessorSupplier
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.state.journal import Journal, StreamUpdate
from iblds_consumers.runtime.state.layout import (
    ChangelogKey,
    StateRecord,
    StreamRecords,
)
from iblds_consumers.runtime.state.local_store import LocalStateStore
from iblds_consumers.runtime.tasks.cache import StreamCache

T = TypeVar("T")

# A stream larger than this takes longer to load than a query should wait.
_SLOW_TO_LOAD_BYTES = 200_000


class WorkerResources(NamedTuple):
    """The resources that all of a worker's partitions share."""

    cache: StreamCache
    scheduler: Scheduler
    remedy: str = "discard the stream"
    """The advice to give in the error for a stream that cannot be loaded."""
    has_trail: Callable[[], bool] = lambda: False
    """Tells whether the job has an audit trail, for which any past model must be rebuilt."""


class PartitionStreams(Generic[P]):
    """Loads, evicts and checkpoints the streams of one partition, and keeps a journal for each."""

    def __init__(
        self,
        supplier: ProcessorSupplier[P],
        partition_id: PartitionId,
        local_store: LocalStateStore,
        resources: WorkerResources,
    ) -> None:
        self._supplier, self.partition_id, self.local_store = supplier, partition_id, local_store
        self._cache, self.scheduler, self._remedy, self._has_trail = resources
        self.in_memory: dict[str, P] = {}
        self.names: dict[str, None] = {}
        """The names of all streams, in memory or not, in the order in which they became known."""
        self.is_restored = False
        self.history_end: int | None = None
        """The offset of a relay's `EndOfHistory` once it is read, or -1 if a checkpoint has it."""
        self.journals: dict[str, Journal] = {}
        """The journals of the streams used so far, and of deleted ones until that is committed."""
        self.queried: set[str] = set()
        """The streams that were queried since idle expiry last recorded their use."""
        self._dirty: set[str] = set()
        """The streams whose state in memory is newer than their snapshot in the local store."""

    def add_restored(self, streams: Iterable[str]) -> None:
        """Registers streams that the restore thread has put in the local store."""
        self.names.update(dict.fromkeys(streams))

    def is_available(self, stream: str) -> bool:
        """Returns whether `get` may be called during a yield, and would load nothing."""
        if stream not in self.names:
            return self.is_restored
        return stream in self.in_memory and self.scheduler.subject != (self, stream)

    def needs_load(self, stream: str) -> bool:
        """Returns whether the stream exists, but is not in memory."""
        return stream in self.names and stream not in self.in_memory

    def get(self, stream: str) -> P | None:
        """Returns the stream's processor, loading it if needed, or None for an unknown stream.

        The processor is valid only until another stream is loaded, as any yield may do.
        """
        if (processor := self.in_memory.get(stream)) is not None:
            self._cache.touch(self, stream)
        elif stream in self.names:
            self._cache.trim()
            is_slow = self.local_store.size_of(stream) > _SLOW_TO_LOAD_BYTES
            processor, size = self.run(stream, partial(self._load, stream), in_background=is_slow)
            self._keep_in_memory(stream, processor, size)
        return processor

    def new(self, stream: str) -> P:
        """Creates an empty processor. The stream exists only once `add` is called."""
        self._cache.trim()
        return self.open(stream, None)

    def open(self, stream: str, saved: bytes | None, journal: Sequence[bytes] = ()) -> P:
        return self._supplier.open(stream, self.partition_id, saved, journal)

    def add(self, stream: str, processor: P, journal: Journal) -> None:
        if dropped := self.journals.get(stream):
            journal.key_counts, journal.dropped_history = (
                dropped.key_counts,
                dropped.dropped_history,
            )
        self.names[stream], self.journals[stream] = None, journal
        self._keep_in_memory(stream, processor, None)

    def replace(self, stream: str, processor: P) -> None:
        """Replaces the stream's processor, and forces a snapshot at the next checkpoint."""
        journal = self.journal_of(stream)
        journal.changes.force_snapshot()
        journal.is_edited = True
        self._keep_in_memory(stream, processor, journal.snapshot_bytes or None)

    def drop(self, stream: str, unsaved_since: int) -> list[Output]:
        """Deletes the stream, and returns its final outputs."""
        archived = self._as_restore_point(stream, unsaved_since) if self._has_trail() else []
        journal = self.journals.get(stream)
        key_counts = (
            journal.key_counts if journal else self.local_store.records_of(stream).key_counts
        )
        self.journals[stream] = Journal(key_counts=key_counts, dropped_history=archived)
        del self.names[stream]
        self.in_memory.pop(stream, None)
        self._cache.remove(self, stream)
        self.local_store.remove(stream)
        self.queried.discard(stream)
        self._dirty.discard(stream)
        return self._supplier.on_delete(self.partition_id)

    def journal_of(self, stream: str) -> Journal:
        """Returns the stream's journal, without loading the stream into memory."""
        if stream not in self.journals:
            stored = self.local_store.records_of(stream)
            self.journals[stream] = Journal.of(stored, stored.open())
        return self.journals[stream]

    def mark_dirty(self, stream: str) -> None:
        self._dirty.add(stream)

    def evict(self, stream: str) -> None:
        """Moves the stream out of memory, saving it to the local store if it has changed."""
        processor, journal = self.in_memory[stream], self.journals[stream]
        if stream in self._dirty:
            self.run(
                stream,
                lambda: self.local_store.put_evicted(stream, processor.to_bytes()),
                in_background=journal.is_heavy,
            )
            self._dirty.remove(stream)
        if journal.changes.parts:
            journal.changes.force_snapshot()
        del self.in_memory[stream]

    def update_of(
        self, stream: str, since: int, now_ms: int, *, has_spare_budget: bool
    ) -> StreamUpdate:
        """Returns the stream's part of a checkpoint: a journal entry, a snapshot or tombstones.

        A long journal is replaced by a snapshot only if the checkpoint has budget to spare.
        """
        journal = self.journals[stream]
        if stream not in self.names:
            return journal.tombstones(stream)._replace(replaced=journal.dropped_history)
        if journal.changes.is_recording and not (journal.is_long and has_spare_budget):
            return journal.entry(stream, since, now_ms)
        return self.run(
            stream,
            partial(self._snapshot_update, stream, since, now_ms),
            in_background=journal.is_heavy,
        )

    def mark_saved(self, stream: str, update: StreamUpdate, now_ms: int) -> None:
        """Applies a committed update to the stream's journal and to the local store."""
        if stream not in self.names:
            del self.journals[stream]
            return
        journal = self.journals[stream]
        journal.mark_committed(update, now_ms)
        is_heavy = bool(update.snapshot_bytes) and journal.is_heavy
        self.run(stream, partial(self._store_locally, update), in_background=is_heavy)
        if update.snapshot_bytes:
            self._dirty.discard(stream)
            if stream in self.in_memory:
                self._cache.set_size(self, stream, update.snapshot_bytes)

    def run(self, stream: str, work: Callable[[], T], *, in_background: bool) -> T:
        """Runs `work` on a stream.

        With `in_background`, the work runs on another thread while other streams answer queries.
        """
        return self.scheduler.run((self, stream), work) if in_background else work()

    def close(self) -> None:
        self._cache.release(self)

    def _keep_in_memory(self, stream: str, processor: P, saved_bytes: int | None) -> None:
        self.in_memory[stream] = processor
        self._cache.set_size(self, stream, saved_bytes)

    def _load(self, stream: str) -> tuple[P, int]:
        """Returns the processor from the local store, and the size of its snapshot."""
        try:
            if latest := self.local_store.evicted_state_of(stream):
                return self.open(stream, latest), len(latest)
            stored, started = self.local_store.records_of(stream), time.perf_counter()
            state = stored.open()
            processor = self.open(stream, state.base.state, state.journal)
        except (SnapshotError, SettingsError) as error:
            problem = f"stream {quoted(stream)}: {error}. To continue without it, {self._remedy}"
            raise type(error)(problem) from None
        if stream not in self.journals:
            journal = self.journals[stream] = Journal.of(stored, state)
            journal.seconds = time.perf_counter() - started if state.entries else 0.0
        return processor, len(state.base.state)

    def _snapshot_update(self, stream: str, since: int, now_ms: int) -> StreamUpdate:
        journal, processor = self.journals[stream], self.in_memory.get(stream)
        state = (
            self.local_store.evicted_state_of(stream) if processor is None else processor.to_bytes()
        )
        assert state  # `evict` saves a changed stream to the local store
        is_archived = journal.should_archive_snapshot(now_ms, has_trail=self._has_trail())
        archived = (
            self.local_store.records_of(stream).with_closing_entry(since)
            if is_archived
            else StreamRecords()
        )
        update = journal.base(stream, state, archived, now_ms)
        return update._replace(replaced=journal.dropped_history + update.replaced)

    def _as_restore_point(self, stream: str, unsaved_since: int) -> list[StateRecord]:
        """Returns the history records of the stream's last checkpoint, unless that is corrupt."""
        if not (stored := self.local_store.records_of(stream)).chunks:
            return journal.dropped_history if (journal := self.journals.get(stream)) else []
        with suppress(SnapshotError):
            return stored.as_restore_point(stream, unsaved_since)
        return []

    def _store_locally(self, update: StreamUpdate) -> None:
        for key, value in update.records:
            if value is not None and (parsed := ChangelogKey.parse(key)):
                self.local_store.put(parsed, value)
