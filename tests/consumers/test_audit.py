"""Tests the audit trail without Kafka: an id's entries, and the restore points that are kept."""

import json
from functools import partial

import pytest

from iblds.job.entries import ANSWER, REFUSED_LABEL, number_at
from iblds.job.policy import Gap
from iblds_consumers.audit.events import past_events
from iblds_consumers.contract import PartitionId
from iblds_consumers.control.commands import Import, Reset, Rollback
from iblds_consumers.control.replay import StreamReplay
from iblds_consumers.control.restore_points import lineage_before
from iblds_consumers.control.start_search import StartSearch
from iblds_consumers.control.steps import run_steps
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.model_version import LogPosition, origin_of
from iblds_consumers.relay.join.bounds import JoinBounds
from iblds_consumers.relay.join.progress import JobIdentity, JoinProgress
from iblds_consumers.runtime.state import journal
from iblds_consumers.runtime.state.journal import Journal
from iblds_consumers.runtime.state.layout import StreamRecords
from iblds_consumers.runtime.tasks.routing import KeyRouter
from tests.consumers.partitions import (
    APPLICATION,
    EXAMPLES,
    FORGET,
    ZELDAS_ORDER,
    Partition,
    model_of,
    short_journals_and_in_memory_history,  # noqa: F401
)
from tests.consumers.relays import DAY, WAIT, event, label

NOW = 100 * DAY


def answer(y=False, **fields):
    served = json.dumps({"y": y, "proba": {}, "learner": "l", **fields}).encode()
    return event(1, 0)[0], ANSWER, 0, 0, "", b"", served


def events_of(*entries, default="false", gaps=()):
    """Each entry is in a block of its own, a second after the last."""
    job = JobIdentity("e", bool(default), "", 1, {"default_label": default})
    done = JoinBounds(2**40, 2**40, NOW - WAIT)
    progress = JoinProgress(job, done=done, wait_ms=WAIT, gaps=list(gaps))
    numbered = [(number_at(offset), entry) for offset, entry in enumerate(entries)]
    return past_events(numbered, {n: n * 1_000 for n in range(len(entries))}, progress)


@pytest.mark.parametrize(
    ("entries", "options", "expected"),
    [
        ([event(1, NOW)], {}, ("waiting", None, NOW + WAIT)),
        ([event(1, DAY)], {}, ("default", False, DAY + WAIT)),
        ([event(1, DAY)], {"default": ""}, ("missing", None, None)),
        ([label(1, NOW + 5), event(1, NOW)], {}, ("labelled", True, NOW + 5)),
        ([event(1, DAY), label(1, DAY + 1), label(1, DAY + 2, b"0")], {}, ("labelled", 0, DAY + 2)),
        ([event(1, DAY), answer(True, blocked=True)], {}, ("blocked", None, None)),
        ([event(1, DAY), answer(blocked=True), label(1, DAY)], {}, ("labelled", True, DAY)),
        ([event(1, DAY), label(1, DAY, REFUSED_LABEL)], {}, ("refused", None, None)),
        ([event(1, DAY)], {"gaps": [Gap("silence", 0, 2, 3, (0, DAY))]}, ("gap", None, None)),
    ],
)
def test_what_became_of_an_event(entries, options, expected):
    (past,) = events_of(*entries, **options)
    assert past.outcome[:3] == expected


def test_a_late_label_is_shown_beside_the_default():
    (past,) = events_of(event(1, DAY), label(1, NOW))
    assert (past.outcome.state, past.outcome.late) == ("default", [(True, NOW)])


def test_each_event_gets_its_own_answers_and_none_of_a_shadow():
    def answers(*entries):
        return [[answer.y for answer in past.answers] for past in events_of(*entries)]

    first, again, shadows = event(1, DAY), event(1, NOW), answer("shadow", is_shadow=True)
    assert answers(first, shadows, answer("a"), answer("after a crash")) == [["a", "after a crash"]]
    assert answers(answer("a"), first, answer("b"), again) == [["a"], ["b"]]
    assert answers(first, shadows, shadows, again, answer("b")) == [[], ["b"]]


def test_a_model_version_is_read_back_and_other_text_is_not():
    for position in (LogPosition("a.b-2", 3, "0", 17), LogPosition("l", 0, "t1767225600000", -1)):
        assert LogPosition.of_version(position.version(2**32 - 1)) == position
    assert LogPosition.of_version("template:0a") is None


def rebuilt(partition, origin, end):
    checkpoint = partition.stored().streams["s"].with_closing_entry(len(partition.log)).open()
    states = [*partition.history().states("s"), checkpoint]
    lineages = {origin_of(state.base.lineage): state.base.lineage for state in states}
    opener = partial(APPLICATION.open, "s", PartitionId("", 0))
    replay = StreamReplay(
        "s", opener, KeyRouter(99, "learner"), StateEraser(APPLICATION), partition
    )
    search = StartSearch("s", lineage_before(lineages[origin], end), [checkpoint], end, end)
    return run_steps(replay.rebuild(search)).learner.to_bytes()


@pytest.mark.parametrize("seed", range(3))
def test_every_past_model_is_rebuilt_through_crashes_rollbacks_imports_and_resets(seed):
    imported = STREAM_FORMAT.serialize(SavedStream(model_of(EXAMPLES[:7])))
    partition = Partition(
        *EXAMPLES[:60],
        Rollback("s", 20, 40),
        *EXAMPLES[60:90],
        seed=seed,
        crash_at={10 + seed, 25, 41},
        has_trail=True,
    ).work()
    partition.add(imported, Import("learner", "s", [91], replaces=True), *EXAMPLES[90:120]).work()
    partition.add(Reset("learner", "s"), *EXAMPLES[120:150]).work()
    for origin, end, examples in [
        ("0", 33, EXAMPLES[:33]),
        ("0", 60, EXAMPLES[:60]),
        ("0", 61, EXAMPLES[:20] + EXAMPLES[40:60]),
        ("0", 91, EXAMPLES[:20] + EXAMPLES[40:90]),
        ("92", 93, EXAMPLES[:7]),
        ("92", 123, EXAMPLES[:7] + EXAMPLES[90:120]),
        ("124", 140, EXAMPLES[120:136]),
    ]:
        assert rebuilt(partition, origin, end) == model_of(examples)
        if end in (91, 123):  # the last model before it was discarded needs no input at all
            partition.retained = end
            assert rebuilt(partition, origin, end) == model_of(examples)
            partition.retained = 0


@pytest.mark.parametrize("seed", range(3))
def test_the_models_after_an_erasure_are_rebuilt_exactly(seed):
    partition = Partition(ZELDAS_ORDER, *EXAMPLES[:80], FORGET, seed=seed, has_trail=True).work()
    models = {}
    for start in range(80, 200, 10):
        models[len(partition.log)] = partition.saved().model
        partition.add(*EXAMPLES[start : start + 10]).work()
    for end, model in models.items():
        assert rebuilt(partition, "0", end) == model


def kept_snapshots(count, step_ms, seconds, input_bytes):
    """Replaces a snapshot of 1,000 bytes `count` times, and returns how many were archived."""
    tracked, kept = Journal(), 0
    for now_ms in range(1, count * step_ms + 2, step_ms):
        tracked.seconds, tracked.input_bytes = seconds, tracked.input_bytes + input_bytes
        is_kept = tracked.should_archive_snapshot(now_ms, has_trail=True)
        archived = StreamRecords({0: b"old"} if is_kept else {})
        tracked.mark_committed(tracked.base("s", bytes(1_000), archived, now_ms), now_ms)
        kept += is_kept
    return kept


def test_the_kept_snapshots_follow_the_learning_time_and_are_no_larger_than_the_input():
    busy = journal._SECONDS_BETWEEN_POINTS
    assert kept_snapshots(100, 5_000, 1.1 * busy, 5_000) == 100
    assert kept_snapshots(100, 5_000, 0.1 * busy, 5_000) in range(10, 13)
    assert kept_snapshots(100, 5_000, 1.1 * busy, 100) == 10
    assert kept_snapshots(240, DAY // 24, 0, 1) == 1 + 10
