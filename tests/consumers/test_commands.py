"""Runs commands with the real `CommandExecutor` on a simulated partition."""

import random
from dataclasses import replace
from itertools import count

import pytest

from iblds.core.erasure import Erasure
from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.wire.messages import Answer, decode, encode
from iblds_consumers.contract import QueryContext, Rejection
from iblds_consumers.control import archive, replay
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
from iblds_consumers.control.restore_points import BEYOND_RETENTION
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.settings import WorkerSettings
from iblds_consumers.runtime.state import journal
from iblds_consumers.runtime.state.upgrade import Upgrade
from iblds_consumers.runtime.tasks.expiry import IdleStreamExpiry
from iblds_consumers.runtime.tasks.routing import KeyRouter
from tests.consumers.test_forwarding import on_partition, record
from tests.consumers.test_simulation import CrashError, World, scores_among
from tests.consumers.test_tasks import feed, learning, log_of, new_task, save
from tests.support import FakeRecord, examples_of, trained
from tests.texts import tickets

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
        return archive.SnapshotHistory(records, "history", 0)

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
    monkeypatch.setattr(replay, "_FIRST_REACH", 2)
    for name, stand_in in {
        "read_offsets": lambda records, _, offsets: [records[offset] for offset in offsets[0]],
        "offset_ranges": lambda records, *_: {0: range(len(records))},
        "offset_at": lambda records, _, partition, share: int(share * len(records)),
    }.items():
        monkeypatch.setattr(archive, name, stand_in)


def model_of(examples):
    return trained(examples)[0].to_bytes()


def test_a_range_is_left_out_also_by_a_learner_that_starts_later():
    live = Partition()
    for start in range(0, 150, 10):
        live.add(*EXAMPLES[start : start + 10]).work()
    live.add(Rollback("s", 90, 120), *EXAMPLES[150:]).retained = 40
    later = Partition(*EXAMPLES[:150], Rollback("s", 90, 120), *EXAMPLES[150:], seed=1)
    for partition in (live, later):
        assert partition.work().saved().model == model_of(EXAMPLES[:90] + EXAMPLES[120:])
        assert partition.counted() == {"s": 200}


def test_a_second_rollback_keeps_the_first_unless_it_goes_back_before_it():
    partition = Partition(
        *EXAMPLES[:100], Rollback("s", 20, 60), *EXAMPLES[100:], Rollback("s", 70, 80)
    )
    assert partition.work().saved().model == model_of(
        EXAMPLES[:20] + EXAMPLES[60:70] + EXAMPLES[80:]
    )
    assert partition.add(Rollback("s", 90, None)).work().saved().model == model_of(EXAMPLES[:90])


def test_a_rollback_beyond_retention_changes_nothing():
    partition = Partition(*EXAMPLES).work()
    partition.retained = 100
    assert partition.add(Rollback("s", 50, 60)).work().saved().model == model_of(EXAMPLES)
    assert partition.receipts[-1].problem == BEYOND_RETENTION


def test_a_stream_that_was_idle_for_longer_than_retention_can_be_rolled_back():
    others = [(b"other", example) for example in EXAMPLES[:50]]
    partition = Partition(*EXAMPLES[:100], *others).work().add(*EXAMPLES[100:]).work()
    partition.retained = 140
    assert partition.add(Rollback("s", 150, None)).work().saved().model == model_of(EXAMPLES[:100])


def test_waiting_queries_survive_and_take_a_corrected_label():
    asked = [WaitingQuery(id, Served(EXAMPLES[id].x, 0, "iblds")) for id in (1, 2)]
    partition = Partition(*EXAMPLES[:9], *asked, LateLabel(1, "wrong"), Rollback("s", 9, None))
    assert [entry.id for entry in partition.work().saved().join_buffer.queries] == ["1", "2"]
    expected = trained(EXAMPLES[:9])[0]
    expected.learn_one(EXAMPLES[1].x, 1, 1)
    assert partition.add(LateLabel(1, 1)).work().saved().model == expected.to_bytes()


@pytest.mark.parametrize("seed", range(4))
def test_nothing_stored_holds_what_was_forgotten_and_no_rollback_brings_it_back(seed):
    waiting = WaitingQuery("her-query", Served(ZELDAS_ORDER.x, 1, "iblds"))
    partition = Partition(
        ZELDAS_ORDER,
        *EXAMPLES[:99],
        ZELDAS_ORDER,
        waiting,
        (b"other", ZELDAS_ORDER),
        *EXAMPLES[99:],
        seed=seed,
        has_trail=seed % 2,
    )
    assert b"Zelda" in b"".join(value for _, value in partition.work().history_records)
    for command in (FORGET, Rollback("s", 150, None), Rollback("s", 1, 5)):
        partition.add(command).work()
        assert partition.receipts[-1].problem is None
        assert not [needle for needle in (b"Zelda", b"her-") if needle in partition.everything()]
    assert partition.receipts[0].changed == 2


def test_a_model_with_text_rolls_back_exactly_and_keeps_no_copy_of_a_forgotten_text():
    def partition_of(*records):
        return Partition(*records, application=learning("hybrid")).work()

    texts = [Example({"subject:words": text}, queue) for text, queue in tickets(60)]
    rolled_back = partition_of(*texts).add(Rollback("s", 20, 40)).work()
    assert rolled_back.saved().model == partition_of(*texts[:20], *texts[40:]).saved().model

    partition = partition_of(Example({"subject:words": "Zelda is ill"}, "access"), *texts)
    assert b"Zelda" in partition.everything()
    erasure = Erasure.of(values=[("subject", "Zelda is ill")], secret=SECRET)
    partition.add(Forget(None, erasure.without_secret())).work()
    assert b"Zelda" not in partition.everything()


def test_a_plugin_model_reports_that_it_cannot_forget(monkeypatch):
    monkeypatch.setenv("IBLDS_STATE_KEY", "k" * 32)
    application = learning("river.dummy:PriorClassifier")
    assert (
        "cannot be searched"
        in Partition(ZELDAS_ORDER, FORGET, application=application).work().receipts[0].problem
    )


def test_an_import_needs_consent_to_replace_and_a_model_that_fits():
    fitting, other = (
        STREAM_FORMAT.serialize(SavedStream(trained(EXAMPLES, s)[0].to_bytes()))
        for s in ("iblds", "window")
    )
    partition = Partition(
        ZELDAS_ORDER, fitting[:99], fitting[99:], other, Import("learner", "s", [1, 2], False)
    )
    partition.add(Import("learner", "s", [3], True), Import("another", "s", [1, 2], True)).work()
    refused, unfit, skipped = partition.receipts
    assert ("--replace" in refused.problem, "--learner window" in unfit.problem, skipped) == (
        True,
        True,
        None,
    )
    partition.add(Import("learner", "s", [1, 2], True), *EXAMPLES[:50], Rollback("s", 18, None))
    assert partition.work().saved().model == model_of(EXAMPLES + EXAMPLES[:10])


def test_a_reset_drops_the_model_and_its_metrics():
    partition = Partition(*EXAMPLES, (b"other", ZELDAS_ORDER), Reset("learner", "s")).work()
    assert (partition.saved(), partition.counted()) == (None, {"other": 1})
    assert not [
        key for key, value in dict(partition.state).items() if value and key.endswith(b"/s")
    ]


@pytest.mark.parametrize("memory_bytes", [20_000, 10**9])
def test_a_crash_at_any_step_of_any_command_changes_nothing(memory_bytes):
    def of(stream, examples):
        return [(stream, example) for example in examples]

    state = STREAM_FORMAT.serialize(SavedStream(model_of(EXAMPLES[:30])))
    items = [
        *EXAMPLES[:40],
        *of(b"a", EXAMPLES[:9]),
        state,
        *of(b"b", [ZELDAS_ORDER, *EXAMPLES[:5]]),
    ]
    items += [Rollback("s", 10, 30), Reset("learner", "a"), *of(b"a", EXAMPLES[:4]), FORGET]
    items += [Import("learner", "c", [49], False), *EXAMPLES[40:50], *of(b"c", EXAMPLES[30:35])]
    expected = {"s": EXAMPLES[:10] + EXAMPLES[30:50], "a": EXAMPLES[:4], "c": EXAMPLES[:35]}
    without_crashes = Partition(*items).work()
    for first in count(1):
        partition = Partition(*items, crash_at={first, first + 1 + first % 5}, seed=1).work(
            memory_bytes
        )
        for stream, examples in expected.items():
            assert partition.saved(stream).model == model_of(examples), first
        assert partition.saved("b") == without_crashes.saved("b"), first
        assert b"Zelda" not in partition.everything(), first
        assert partition.counted() == {"s": 50, "a": 4, "b": 6, "c": 5}, first
        if partition.steps < first:
            break
    assert first > 30


def test_no_record_of_a_user_is_a_command():
    command, example = COMMAND_FORMAT.serialize(Reset("learner", "s")), encode(ZELDAS_ORDER)
    records = [FakeRecord(command, 0, b"s"), FakeRecord(example, 1, COMMAND_KEY)]
    streams, rejections, commands = KeyRouter(99).group(records)
    assert (sum(map(len, streams.values())) + len(rejections), commands) == (2, [])


def test_a_new_stream_answers_from_the_template_and_learns_on():
    application = replace(APPLICATION, template=model_of(EXAMPLES[:150]))
    (reply,) = QueryResponder(application).respond(
        None, log_of({"x": EXAMPLES[0].x}), QueryContext()
    )
    assert (decode(reply.answer, Answer).examples, reply.warning) == (150, None)
    partition = Partition(
        *EXAMPLES[150:], (b"bad", Example({"x1": "text"}, 1)), application=application
    )
    assert partition.work().saved().model == model_of(EXAMPLES)
    assert partition.saved("bad") is None
    assert sum(isinstance(output, Rejection) for _, output in partition.outputs) == 1


def test_a_stream_expires_unless_it_is_asked_even_across_restarts():
    task, expiry = new_task(), IdleStreamExpiry(idle_ms=80)
    outputs = feed(task, Partition((b"idle", ZELDAS_ORDER), (b"asked", ZELDAS_ORDER)).log)
    stored = save(task, now_ms=1)
    for now_ms, expected in ((50, {"idle", "asked"}), (100, {"asked"}), (200, set())):
        task = new_task(stored=stored, offset=2)
        save(task, now_ms=now_ms)
        task.streams.queried |= {"asked"} if now_ms == 50 else set()
        outputs += [
            (stream, output) for stream, last in expiry.sweep(task, now_ms) for output in last
        ]
        stored += save(task, now_ms=now_ms)
        metrics = new_task(MetricsSupplier())
        feed(metrics, scores_among(outputs), batch=1)
        assert set(new_task(stored=stored).streams.names) == set(metrics.streams.names) == expected


def test_a_stream_of_release_0_1_is_idle_only_from_the_upgrade_on():
    task, expiry = new_task(), IdleStreamExpiry(idle_ms=80)
    feed(task, Partition((b"old", ZELDAS_ORDER)).log)
    save(task, now_ms=0)  # a snapshot of release 0.1 has no time
    Upgrade(None, None, None, None, has_idle_expiry=True).fill_in_times(task.streams)
    for now_ms, expected in ((1_000, {"old"}), (1_050, {"old"}), (1_100, set())):
        list(expiry.sweep(task, now_ms))
        save(task, now_ms=now_ms)
        assert set(task.streams.names) == expected


def test_a_shadow_is_scored_on_what_it_would_have_said_before_the_label():
    x, task = {"a": 1.0}, new_task(learning("window:k=1,size=1"))
    events = (
        Example(x, "old"),
        WaitingQuery(1, Served(x, "new", "other")),
        Example(x, "new"),
        LateLabel(1, "new"),
    )
    metrics = new_task(MetricsSupplier())
    feed(metrics, scores_among(feed(task, Partition(*events).log)))
    figures = {name: value for name, value, _ in metrics.streams.get("s").readings["iblds"]}
    assert (figures["served_total"], figures["served_correct_total"], figures["correct_total"]) == (
        1,
        0,
        1,
    )


def test_the_end_of_a_history_is_stored_with_the_checkpoint_that_passes_it():
    partition = Partition(*EXAMPLES[:9]).work()
    assert not partition.stored().manifest().is_history_learned
    assert partition.add(EndOfHistory()).work().stored().manifest().is_history_learned


def test_a_rollback_of_all_copies_still_makes_their_repeats_known():
    log = log_of(*({"x": {"a": a}, "y": 1} for a in range(5)))
    forwards = [output for _, output in feed(on_partition(1), log)]
    partition = Partition()

    def forward(items):
        for item in items:
            key, value = item.key("learner", "s"), item.record.value()
            partition.log.append(record(len(partition.log), key, value, item.headers()))

    forward(forwards[:3])
    partition.work().add(Rollback("s", 0, 3)).work()
    forward(forwards)
    task = new_task(stored=list(partition.work().state))
    assert task.streams.get("s").learner.examples == 2
