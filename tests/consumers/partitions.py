"""Simulates a partition, on which the real `CommandExecutor` runs commands."""

import random

import pytest

from iblds.core.erasure import Erasure
from iblds.core.events import Example
from iblds.wire.messages import encode
from iblds_consumers.control import snapshot_history, start_search
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    COMMAND_KEY,
    PIECE_FORMAT,
    EndOfHistory,
    Forget,
    Import,
    Reset,
    Rollback,
)
from iblds_consumers.control.executor import CommandExecutor
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.settings import WorkerSettings
from iblds_consumers.runtime.state import journal
from tests.consumers.simulation import CrashError, World, scores_among
from tests.consumers.test_tasks import feed, learning, new_task
from tests.support import FakeRecord, examples_of, trained

APPLICATION = learning()
EXAMPLES = examples_of("sine2", 200)
ZELDAS_ORDER = Example({"x1": 0.5, "x2": 0.5, "who": "Zelda"}, 1, "her-order")
SECRET = b"kept in the metadata store"
FORGET = Forget(None, Erasure.of(values=[("who", "Zelda")], secret=SECRET).without_secret())


class Stored(FakeRecord):
    """A record of the history topic, which has a length like a Kafka message."""

    def __len__(self):
        return len(self.content or b"")


class Partition(World):
    """A simulated partition with its input topic and history topic.

    The clock advances by 20 minutes at each checkpoint.
    """

    def __init__(self, *items, seed=0, crash_at=(), application=APPLICATION, has_trail=False):
        super().__init__(random.Random(seed), crash_at)
        self.log, self.history_records, self.receipts, self.retained, self.time = [], [], [], 0, 0
        self.application, self.has_trail = application, has_trail
        self.add(*items)

    def add(self, *items):
        """Appends commands, import pieces, events of the stream `s`, or (stream, event) pairs."""
        for item in items:
            if isinstance(item, Reset | Import | Rollback | Forget | EndOfHistory):
                key, value = COMMAND_KEY, COMMAND_FORMAT.serialize(item)
            elif isinstance(item, bytes):
                key, value = COMMAND_KEY, PIECE_FORMAT.serialize(item)
            else:
                key, event = item if isinstance(item, tuple) else (b"s", item)
                value = encode(event)
            self.log.append(FakeRecord(value, len(self.log), key, time=1))
        return self

    def write(self, records, fence, other_records):
        before = self.stored().manifest_bytes, self.stored().streams
        try:
            super().write(records, fence, other_records)
        finally:
            if (self.stored().manifest_bytes, self.stored().streams) != before:
                self.history_records += [(key, value) for _, _, key, value in other_records]

    def send(self, topic, key, value, partition):
        self.history_records.append((key, value))

    def history(self):
        numbered = enumerate(self.history_records)
        records = [Stored(value, offset, key) for offset, (key, value) in numbered]
        return snapshot_history.SnapshotHistory(records, "history", 0)

    def time_at(self, offset):
        return self.rng.random()

    def with_secret(self, erasure):
        return erasure.with_secret(SECRET)

    def first_offset(self):
        return self.retained

    def batches(self, offsets):
        assert offsets.start >= self.retained
        return (self.log[start : min(start + 30, offsets.stop)] for start in offsets[::30])

    def clock(self):
        self.time += 1_200_000
        return self.time

    def work(self, memory_bytes=10**9):
        """Runs a worker, restarting it after each crash, until all input is checkpointed."""
        while True:
            try:
                return self._run_worker(memory_bytes)
            except CrashError:
                continue

    def _run_worker(self, memory_bytes):
        manifest = self.stored().manifest()
        offset = manifest.resume_offset if manifest else 0
        task = new_task(
            self.application,
            list(self.state),
            offset,
            memory_bytes=memory_bytes,
            has_trail=self.has_trail,
        )
        settings = WorkerSettings(checkpoint_bytes=self.rng.choice([1, 10**6]))
        checkpointer = self.checkpointer(settings, "history", self.clock)
        while not (task.position == len(self.log) and task.is_saved):
            if batch := self.log[task.position : task.position + self.rng.choice([3, 25])]:
                self.outputs += feed(task, batch)
            if task.command:
                self._run_command(task, checkpointer)
            checkpointer.commit([task])
        return self

    def _run_command(self, task, checkpointer):
        def send(stream, output):
            self.outputs.append((stream, output))

        eraser = StateEraser(self.application)
        steps = CommandExecutor(task, "learner", eraser, self, self, send).steps()
        try:
            while True:
                next(steps)
                self.step()
                if self.rng.random() < 0.3:
                    checkpointer.commit([task])
        except StopIteration as end:
            self.step()
            if self.rng.random() < 0.3:
                checkpointer.commit([task])
            self.receipts.append(end.value)
            task.finish_command(end.value)

    def saved(self, stream="s"):
        processor = new_task(self.application, self.state).streams.get(stream)
        return processor and processor.state()

    def everything(self):
        """Returns the bytes that the changelog and history topics hold after compaction."""
        return b"".join(
            key + (value or b"") for key, value in dict(self.state + self.history_records).items()
        )

    def counted(self):
        """Returns the number of examples that the metrics consumer counts for each stream."""
        task = new_task(MetricsSupplier())
        feed(task, scores_among(self.outputs), batch=3)
        return {name: task.streams.get(name).readings["iblds"][0][1] for name in task.streams.names}


@pytest.fixture(autouse=True)
def short_journals_and_in_memory_history(monkeypatch):
    monkeypatch.setattr(journal, "_MAX_ENTRIES", 1)
    monkeypatch.setattr(start_search, "_FIRST_REACH", 2)
    for name, stand_in in {
        "read_offsets": lambda records, _, offsets: [records[offset] for offset in offsets[0]],
        "offset_ranges": lambda records, *_: {0: range(len(records))},
        "offset_at": lambda records, _, partition, share: int(share * len(records)),
    }.items():
        monkeypatch.setattr(snapshot_history, name, stand_in)


def model_of(examples):
    return trained(examples)[0].to_bytes()
