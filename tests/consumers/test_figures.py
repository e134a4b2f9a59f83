"""Tests that figures of quality are those of answers given before their labels were known."""

import json
import random
from collections import defaultdict

import pytest

import iblds
from iblds.core.erasure import Erasure
from iblds.metrics.comparison import Losses, add_latest_losses
from iblds.serving.decision import Decision
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, QueryContext
from iblds_consumers.control.status.facts import StageStatus
from iblds_consumers.control.status.summaries import LearnerSummary
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from tests.consumers.relays import DAY, Relay, event, label
from tests.consumers.test_warnings import PLACE, records
from tests.support import FakeRecord

MINUTE, WAIT = 60_000, 400
QUICK, SLOW = "window:size=100,k=5", "window:size=2000,k=15"


def history(count=3_000, wait=WAIT):
    """Large amounts are always fraud. So is one shop, which changes before its labels come."""
    rng, messages = random.Random(1), []
    for id in range(count):
        x, time_ms = {"amount": rng.random(), "shop": f"s{rng.randrange(5)}"}, (id + 10**7) * MINUTE
        y = x["amount"] > 0.9 or x["shop"] == f"s{id // 300 % 5}"
        times = {"time_ms": time_ms, "labelled_ms": time_ms + wait * MINUTE}
        messages.append({"id": id, "x": x, "y": y, **times})
    return messages


def learning(spec=QUICK, **options):
    options = options or {"decision": Decision("true")}
    return LearnerSupplier(spec, spec, Decoder(MessageLimits(), Fields()), **options)


def learn(stream, log, size=250, changes=None):
    batches = (log[start : start + size] for start in range(0, len(log), size))
    outputs = (stream.process(batch, changes or JournalBuffer(0)) for batch in batches)
    return [output for batch in outputs for output in batch if isinstance(output, bytes)]


def scores_of(messages, spec=QUICK, **options):
    return learn(learning(spec, **options).open("s", PLACE, None), records(messages))


def statistics_of(scores):
    metrics = MetricsSupplier().open("s", PLACE, None)
    list(metrics.process(list(map(FakeRecord, scores)), JournalBuffer(0)))
    (statistics,) = metrics.statistics.values()
    return statistics


def status_of(scores):
    summary, stage = LearnerSummary(), StageStatus("l", "champion", 1, 0, 0)
    summary.add("s", statistics_of(scores))
    summary.fill_in(stage)
    return stage


def compare(challenger_scores, champion_scores):
    losses, log = defaultdict(Losses), champion_scores + challenger_scores
    add_latest_losses(losses, [QUICK, SLOW], ((b"s", value) for value in reversed(log)))
    return losses[SLOW].compare_with(losses[QUICK])


def test_the_status_of_a_history_is_close_to_its_exact_replay():
    messages, learner, hits = history(), iblds.create_learner(QUICK), []
    for known, asked in zip(messages, messages[WAIT:], strict=False):
        learner.learn_one(known["x"], known["y"])
        hits.append(learner.predict_one(asked["x"]) == asked["y"])
    scores = scores_of(messages)
    readings = {(name, label): value for name, value, label in statistics_of(scores).readings()}
    right = sum(readings["served_outcomes_total", f"true_{c}"] for c in ("positive", "negative"))
    assert right / readings["backtested_total", None] == pytest.approx(
        sum(hits) / len(hits), abs=0.03
    )
    quality = status_of(scores).quality
    assert quality.is_served
    assert quality.value == readings["served_pr_auc", "recent"] < readings["pr_auc", "recent"] - 0.3
    assert readings["served_total", None] == 0


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_there_is_no_figure_until_answers_have_met_their_late_labels(task):
    messages = [message | {"y": int(message["y"])} for message in history(1_000)]
    early, later = (status_of(scores_of(messages[:end], task=task)) for end in (WAIT, None))
    assert (early.quality, early.is_quality_pending) == (None, True)
    assert (later.quality.is_served, later.is_quality_pending) == (True, False)


def test_labels_that_come_with_their_events_need_no_copy():
    stream = learning().open("s", PLACE, None)
    plain = [{"x": message["x"], "y": message["y"]} for message in history(500)]
    timed = status_of(learn(stream, records(history(500, wait=0)))).quality
    untimed = status_of(scores_of(plain)).quality
    assert (timed.value, untimed.is_served) == (pytest.approx(untimed.value, abs=0.01), False)
    assert stream.state().backtest.copies == []


def test_copies_are_few_and_go_once_events_are_answered():
    stream, messages = learning().open("s", PLACE, None), history(2_000)
    served = {"served": {"y": True, "proba": {}, "learner": QUICK}}
    log = records(messages[:1_400] + [message | served for message in messages[1_400:]])
    learn(stream, log[:1_400])
    assert 0 < len(stream.state().backtest.copies) <= 10
    learn(stream, log[1_400:])
    assert stream.state().backtest.copies == []


def test_a_crash_and_the_size_of_batches_change_nothing():
    log, supplier = records(history(1_500)), learning()
    whole, crashing = supplier.open("s", PLACE, None), supplier.open("s", PLACE, None)
    expected = statistics_of(learn(whole, log)).readings()
    scores, changes = learn(crashing, log[:600], 70), JournalBuffer(10**7)
    snapshot = crashing.to_bytes()
    scores += learn(crashing, log[600:900], 70, changes)
    restored = supplier.open("s", PLACE, snapshot, changes.parts)
    scores += learn(restored, log[900:], 33)
    assert (statistics_of(scores).readings(), restored.to_bytes()) == (expected, whole.to_bytes())


def test_an_erasure_reaches_an_example_that_only_a_copy_holds():
    messages, supplier = history(1_000), learning()
    messages[750]["id"] = "zelda"
    learn(stream := supplier.open("s", PLACE, None), records(messages))
    assert b"zelda" in stream.to_bytes()
    assert b"zelda" not in stream.learner.to_bytes()
    assert b"zelda" not in StateEraser(supplier).erase(Erasure.of(["zelda"]), stream.to_bytes())


def test_learners_are_ranked_by_answers_before_their_labels():
    messages = history()
    comparison = compare(scores_of(messages, SLOW), scores_of(messages))
    assert (comparison.verdict, comparison.is_of_served_answers) == ("better", True)
    assert compare(scores_of(messages[:WAIT], SLOW), scores_of(messages[:WAIT])) is None


def test_the_champions_scores_are_found_behind_those_of_a_challenger(monkeypatch):
    monkeypatch.setattr("iblds.metrics.comparison._MAX_EXAMPLES", 500)
    messages = history(2_000)
    assert 200 <= compare(scores_of(messages, SLOW), scores_of(messages)).examples <= 500


def test_null_answers_are_no_measure_of_quality():
    served = {"served": {"y": None, "proba": {}, "learner": QUICK}}
    stage = status_of(scores_of([message | served for message in history(WAIT)]))
    assert (stage.quality, stage.is_quality_pending, stage.labels.joined) == (None, True, WAIT)


@pytest.mark.parametrize("default", [b"false", None])
def test_a_relay_marks_the_history_and_nothing_later(default):
    def entries(ids):
        return [kind(id, 100 * DAY + id * DAY // 4) for id in ids for kind in (event, label)]

    relay = Relay(default).take(*entries(range(300))).take()
    count = len(relay.sent)
    relay.take(*entries(range(300, 400))).idle()
    assert 250 < count < len(relay.sent)
    assert [message["id"] for message in relay.sent if message.get("is_history")] == [*range(count)]


def test_a_job_that_starts_on_empty_topics_has_no_history():
    relay = Relay(None).take().take(event(1, DAY), label(1, DAY)).idle()
    assert [message.get("is_history") for message in relay.sent] == [None]


def answer_of(supplier, stream, *, is_learned=False):
    query = records([{"x": {"amount": 0.99, "shop": "s0"}}])
    reply, *_ = QueryResponder(supplier).respond(
        stream, query, QueryContext(is_history_learned=is_learned)
    )
    return json.loads(reply.answer)


def test_answers_are_null_until_the_history_is_learned_also_after_a_crash():
    supplier, messages = learning(), history(301)
    log = records([message | {"is_history": True} for message in messages[:300]] + messages[300:])
    learn(stream := supplier.open("s", PLACE, None), log)
    for each in (stream, learning().open("s", PLACE, stream.to_bytes())):
        assert answer_of(supplier, each)["y"] is None
        assert "history" in answer_of(supplier, each)["warning"]
        assert answer_of(supplier, each, is_learned=True)["y"] is True
    learn(stream := supplier.open("another", PLACE, None), log[300:])
    assert answer_of(supplier, stream)["y"] is not None


def test_an_imported_model_answers_while_it_learns_the_history():
    model = iblds.create_learner(QUICK)
    model.learn_one({"amount": 0.99, "shop": "s0"}, True)
    supplier = learning(template=model.to_bytes())
    log = records([message | {"is_history": True} for message in history(100)])
    learn(stream := supplier.open("s", PLACE, None), log)
    assert answer_of(supplier, stream)["y"] is True


def test_a_few_slow_labels_do_not_hold_back_the_figure_of_a_history():
    messages = [message | {"is_history": True} for message in history(2_000, wait=10)]
    quick = status_of(scores_of(messages)).quality.value
    for message in messages[50::100]:
        message["labelled_ms"] += WAIT * MINUTE
    assert status_of(scores_of(messages)).quality.value == pytest.approx(quick, abs=0.1)
