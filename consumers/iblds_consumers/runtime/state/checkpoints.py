"""Builds the checkpoints of a learner's or a metrics worker's tasks, and commits them."""

import logging
from collections.abc import Callable, Iterator, Sequence

from confluent_kafka import TopicPartition

from iblds.core.times import now
from iblds.kafka.cluster import TopicInfo
from iblds_consumers.contract import Processor
from iblds_consumers.runtime.settings import WorkerSettings
from iblds_consumers.runtime.state.budget import CheckpointBudget
from iblds_consumers.runtime.state.committer import Committer, Transaction
from iblds_consumers.runtime.state.layout import Manifest, StateRecord, manifest_record
from iblds_consumers.runtime.state.writer import OutgoingRecord
from iblds_consumers.runtime.tasks.task import Checkpoint, Task
from iblds_consumers.runtime.telemetry.metrics import Telemetry

log = logging.getLogger(__name__)

# Kafka closes a segment only when a record arrives, and compacts only closed segments. So idle
# partitions write their manifest this often, and an empty record to the history topic, or erased
# checkpoints would stay.
_REFRESH_MS = 3_600_000
_REFRESH_RECORD = b"refresh", b""
# A snapshot somewhat above --checkpoint-bytes is harmless, and a default job's can reach 40 MB.
# Only one above this multiple of the limit gets a warning.
_OVERSIZED_FACTOR = 4


class Checkpointer:
    """Turns the unsaved changes of tasks into one transaction, within a budget of bytes."""

    def __init__(
        self,
        committer: Committer,
        input_topic: str,
        topic: TopicInfo,
        settings: WorkerSettings,
        telemetry: Telemetry,
        history_topic: str | None = None,
        clock: Callable[[], int] = now,
    ) -> None:
        self._history_topic, self._clock = history_topic, clock
        self._committer, self._input_topic, self._topic = committer, input_topic, topic
        self._settings, self._telemetry = settings, telemetry
        self._budget = CheckpointBudget(settings.checkpoint_bytes, settings.session_timeout)
        self._oversized: set[str] = set()
        self._refresh_at_ms = clock() + _REFRESH_MS

    def commit(self, tasks: Sequence[Task[Processor]]) -> bool:
        """Checkpoints the tasks, and returns whether that succeeded.

        After a failure, every stream stays marked as changed.
        """
        if is_committed := self._committer.commit(lambda: self._transaction(tasks)):
            self._telemetry.record_checkpoint()
        return is_committed

    def _transaction(self, tasks: Sequence[Task[Processor]]) -> Transaction | None:
        now_ms = self._clock()
        is_refresh = now_ms >= self._refresh_at_ms
        if not (unsaved := [task for task in tasks if is_refresh or not task.is_saved]):
            return None
        bytes_per_task = max(self._budget.bytes // len(unsaved), 1)
        checkpoints = [task.checkpoint(bytes_per_task, now_ms) for task in unsaved]
        offsets = [
            TopicPartition(self._input_topic, c.partition, c.resume_offset) for c in checkpoints
        ]
        size = sum(
            update.size for checkpoint in checkpoints for update in checkpoint.updates.values()
        )
        self._telemetry.checkpoint_bytes.inc(size)

        def on_success(seconds: float) -> None:
            self._budget.record_success(size, seconds)
            if is_refresh:
                self._refresh_at_ms = now_ms + _REFRESH_MS
            for task, checkpoint in zip(unsaved, checkpoints, strict=True):
                task.mark_saved(checkpoint)

        def on_failure(seconds: float) -> dict[str, int]:
            self._budget.record_failure(size, seconds)
            return {"bytes": size, "next": self._budget.bytes}

        records = self._records(checkpoints)
        replaced = self._history_records(checkpoints, is_refresh=is_refresh)
        return Transaction(list(records), list(replaced), offsets, on_success, on_failure)

    def _records(self, checkpoints: list[Checkpoint]) -> Iterator[tuple[int, StateRecord]]:
        for checkpoint in checkpoints:
            for stream, update in checkpoint.updates.items():
                yield from ((checkpoint.partition, record) for record in update.records)
                self._warn_if_oversized(stream, update.snapshot_bytes)
            manifest = Manifest(
                checkpoint.resume_offset,
                *self._topic,
                is_keyed=True,
                label=checkpoint.label,
                receipts=checkpoint.receipts,
                is_history_learned=checkpoint.is_history_learned,
                forwarding=checkpoint.forwarding,
            )
            yield checkpoint.partition, manifest_record(manifest)

    def _history_records(
        self, checkpoints: list[Checkpoint], *, is_refresh: bool
    ) -> Iterator[OutgoingRecord]:
        """Yields the records that move replaced snapshots to the history topic."""
        if history_topic := self._history_topic:
            for checkpoint in checkpoints:
                if is_refresh:
                    yield history_topic, checkpoint.partition, *_REFRESH_RECORD
                for update in checkpoint.updates.values():
                    yield from (
                        (history_topic, checkpoint.partition, *record) for record in update.replaced
                    )

    def _warn_if_oversized(self, stream: str, size: int) -> None:
        max_bytes = self._settings.checkpoint_bytes
        if size > _OVERSIZED_FACTOR * max_bytes and stream not in self._oversized:
            self._oversized.add(stream)
            advice = (
                f"the state of one stream, {size:,} bytes, is far above --checkpoint-bytes "
                f"({max_bytes:,}) and is written whole: if checkpoints fail, raise "
                "--session-timeout, or give the stream fewer categories, classes or waiting queries"
            )
            log.warning("check the options", extra={"stream": stream, "advice": advice})
