"""Tests what the join, the learner and `iblds status` make of blocked and explored events."""

import json
from random import Random

import msgspec
import pytest

from iblds.core.events import ServedAnswer
from iblds.serving.decision import Decision
from iblds_consumers.contract import QueryContext, Reply
from iblds_consumers.control.status.problems import problems_of
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.relay.join import watermarks
from tests.consumers.relays import DAY, WAIT, Relay, answer, event, label
from tests.consumers.test_figures import (
    QUICK,
    history,
    learn,
    learning,
    scores_of,
    statistics_of,
    status_of,
)
from tests.consumers.test_warnings import PLACE, records
from tests.learners.test_explored_events import count_imputed_rows

START = 100 * DAY
BLOCKED, EXPLORED = {"blocked": True, "propensity": 0.1}, {"explored": True, "propensity": 0.1}


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(watermarks, "GRACE_MS", 0)


class BlockingRelay(Relay):
    is_blocking = True


def served(id, learner="l", **decision):
    return answer(id, msgspec.json.encode(ServedAnswer(False, {}, learner, **decision)))


def summary(messages):
    return sorted(
        (message["id"], message["y"], message.get("weight", 1))
        for message in messages
        if "x" in message
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_join_learns_an_event_as_its_answer_says(seed, monkeypatch):
    monkeypatch.setattr(watermarks, "IDLE_MS", DAY)
    random = Random(seed)
    relay = BlockingRelay(crashes=lambda step: random.random() < 0.2).take().take()
    relay.take(*(event(id, START + id) for id in range(7))).take()
    relay.take(*(served(id, "shadow", is_shadow=True) for id in range(7))).take()
    assert relay.provisional == []
    decisions = [{}, BLOCKED, BLOCKED, EXPLORED, EXPLORED, {}]
    relay.take(*(served(id, **decision) for id, decision in enumerate(decisions))).take()
    assert summary(relay.provisional) == [(0, 0, 1), (3, 0, 10), (4, 0, 10), (5, 0, 1)]
    relay.take(label(2, START + DAY), label(4, START + DAY), served(5, **BLOCKED)).take()
    assert summary(relay.provisional[4:]) == [(2, True, 1), (4, True, 10)]
    relay.take(event(9, START + WAIT + DAY)).take().take()
    assert summary(relay.sent) == [(0, 0, 1), (2, 1, 1), (3, 0, 10), (4, 1, 10), (6, 0, 1)]
    assert relay.counts["blocked_events"] == 2
    for message in (*relay.provisional, *relay.sent):
        assert message.get("propensity") == (0.1 if message["id"] in (3, 4) else None)


def example(id, y, p, **decision):
    y_served = p >= 0.5 and "explored" not in decision
    given = {"y": y_served, "proba": {"true": p, "false": 1 - p}, "learner": QUICK} | decision
    weight = 10 if "explored" in decision else 1
    return {"id": id, "x": {"amount": 2.0}, "y": y, "served": given, "weight": weight}


def readings(messages, **options):
    supplier = learning("hybrid", decision=Decision("true", 0.5, value="amount", **options))
    messages = [
        message | {"served": message["served"] | {"learner": "hybrid"}} for message in messages
    ]
    scores = learn(supplier.open("s", PLACE, None), records(messages))
    values = {(name, label): value for name, value, label in statistics_of(scores).readings()}
    return values, status_of(scores)


def test_explored_events_stand_for_the_blocked_ones_in_the_metrics():
    cases = [(False, 0.1, {})] * 200 + [(True, 0.1, {})] * 10 + [(True, 0.9, BLOCKED)] * 50
    cases += [(True, 0.9, EXPLORED)] * 3 + [(False, 0.9, EXPLORED)]
    messages = [example(id, y, p, **decision) for id, (y, p, decision) in enumerate(cases)]
    values, status = readings(messages, blocking=True, explore=0.1)
    assert (values["served_precision", "all"], values["served_recall", "all"]) == (0.75, 0.75)
    assert [values["served_positive_value_total", outcome] for outcome in ("caught", "missed")] == [
        60,
        20,
    ]
    assert (status.positives.recall, status.positives.is_weighted) == (0.75, True)


def test_without_exploring_no_recall_is_reported():
    messages = [example(id, id % 10 == 0, 0.1) for id in range(200)]
    values, status = readings(messages, blocking=True)
    assert ("served_pr_auc", "all") in values
    assert not any(name.endswith(("recall", "precision", "value_total")) for name, _ in values)
    assert (status.is_censored, status.positives) == (True, None)


@pytest.mark.parametrize(("is_blocked", "resumes"), [(False, False), (True, False), (True, True)])
def test_status_names_blocking_when_the_highest_scores_get_no_labels(is_blocked, resumes):
    random, messages = Random(0), []
    for id in range(3_000):
        p = 0.6 if random.random() < 0.04 else 0.02
        is_hidden = is_blocked and p > 0.5 and 1_000 < id < (2_500 if resumes else 3_000)
        messages.append(example(id, random.random() < p and not is_hidden, p))
    problems = [problem.what for problem in problems_of([status_of(scores_of(messages))])]
    assert any("being blocked" in what for what in problems) == (is_blocked and not resumes)


def test_a_shadow_blocks_nothing_and_the_same_ids_are_always_explored():
    supplier = learning(decision=Decision("true", 0.0, blocking=True, explore=0.5))
    learn(stream := supplier.open("s", PLACE, None), records(history(200)))

    def answers(ids, **context):
        queries = records([{"id": id, "x": {"amount": 0.99}} for id in ids])
        replies = QueryResponder(supplier).respond(stream, queries, QueryContext(**context))
        return [json.loads(reply.answer) for reply in replies if not isinstance(reply, bytes)]

    explored = [answer.get("explored", False) for answer in answers(range(200))]
    assert 80 < sum(explored) < 120
    assert [not answer["y"] for answer in answers(map(str, range(200)))] == explored
    assert all(
        answer["y"] and "propensity" not in answer for answer in answers(range(20), is_shadow=True)
    )


@pytest.mark.parametrize("awaits_label", [False, True])
def test_an_events_propensity_reaches_the_model(awaits_label):
    supplier = learning("hybrid", decision=Decision("true", 0.0, blocking=True, explore=0.5))
    learn(stream := supplier.open("s", PLACE, None), records(past := history(2_500)))
    messages = [{"id": "e", "x": {"amount": 0.99}, "y": True, "weight": 2, "propensity": 0.5}]
    if awaits_label:
        queries = records({"id": f"q{n}", "x": past[n]["x"], "await_label": True} for n in range(9))
        replies = QueryResponder(supplier).respond(stream, queries, QueryContext())
        notes = [json.loads(reply.waiting_query) for reply in replies if type(reply) is Reply]
        note = next(note for note in notes if note["awaiting"].get("explored"))
        messages = [note, {"id": note["id"], "y": True}]
    learn(stream, records(past + messages)[len(past) :])
    assert count_imputed_rows(stream.trainer.learner) == 2


def test_an_event_with_no_value_gets_a_warning():
    supplier = learning(decision=Decision("true", value="amount", cost=0.1))
    learn(stream := supplier.open("s", PLACE, None), records(history(200)))
    (reply,) = QueryResponder(supplier).respond(
        stream, records([{"x": {"shop": "s1"}}]), QueryContext()
    )
    assert (reply.warning.kind, json.loads(reply.answer)["y"]) == ("no_value", False)
