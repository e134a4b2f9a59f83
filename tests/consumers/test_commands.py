"""Runs commands with the real `CommandExecutor` on a simulated partition."""

from itertools import count

import pytest

from iblds.core.erasure import Erasure
from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.wire.messages import encode
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    COMMAND_KEY,
    EndOfHistory,
    Forget,
    Import,
    Reset,
    Rollback,
)
from iblds_consumers.control.restore_points import BEYOND_RETENTION
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.runtime.tasks.routing import KeyRouter
from tests.consumers.partitions import (
    EXAMPLES,
    FORGET,
    SECRET,
    ZELDAS_ORDER,
    Partition,
    model_of,
    short_journals_and_in_memory_history,  # noqa: F401
)
from tests.consumers.test_forwarding import on_partition, record
from tests.consumers.test_tasks import feed, learning, log_of, new_task
from tests.support import FakeRecord, trained
from tests.texts import tickets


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
