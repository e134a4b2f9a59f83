"""Tests the warnings in answers, logs and the status, and the scoring of served answers."""

import json

import pytest

from iblds.serving.decision import Decision
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, ModelWarning, PartitionId, QueryContext
from iblds_consumers.control.status.facts import StageStatus
from iblds_consumers.control.status.problems import problems_of
from iblds_consumers.control.status.summaries import LearnerSummary
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.telemetry.rate_limited_log import RateLimitedLogger
from tests.support import FakeRecord

PLACE = PartitionId("topic", 0)


def learning(**options):
    return LearnerSupplier("knn", "knn", Decoder(MessageLimits(), Fields()), **options)


def records(messages):
    return [
        FakeRecord(json.dumps(message).encode(), offset) for offset, message in enumerate(messages)
    ]


def ask(labels, x, **options):
    supplier = learning(**options)
    stream = supplier.open("s", PLACE, None) if labels else None
    if stream:
        list(
            stream.process(records({"x": {"amount": 1}, "y": y} for y in labels), JournalBuffer(0))
        )
    (reply,) = QueryResponder(supplier).respond(stream, records([{"x": x}]), QueryContext())
    return reply.warning and reply.warning.kind, json.loads(reply.answer)


@pytest.mark.parametrize(
    ("labels", "x", "kind", "text"),
    [
        (["fraud"] * 3, {"amount": 1}, "one_class", "one class only, 'fraud'"),
        ([0, 1], {"amuont": 1}, "no_known_feature", "which are amount"),
        ([], {"amount": 1}, "no_model", "check the stream's name"),
        ([0, 1], {"Amount": 1, "other": 2}, None, ""),
    ],
)
def test_a_doubtful_answer_says_so(labels, x, kind, text):
    actual_kind, answer = ask(labels, x)
    assert (actual_kind, "warning" in answer) == (kind, bool(kind))
    assert text in answer.get("warning", "")


def test_a_threshold_decides_what_is_served():
    labels = ["ok"] * 4 + ["fraud"]
    assert ask(labels, {"amount": 1})[1]["y"] == "ok"
    assert ask(labels, {"amount": 1}, decision=Decision("fraud", 0.2))[1]["y"] == "fraud"


@pytest.mark.parametrize(
    ("positive", "count", "is_reported"),
    [(None, 30, True), ("true", 30, True), ("fraud", 999, False), ("fraud", 1_000, True)],
)
def test_the_log_and_the_status_report_one_class_at_the_same_point(positive, count, is_reported):
    stream = learning(decision=Decision(positive)).open("s", PLACE, None)
    outputs = list(stream.process(records([{"x": {"a": 1}, "y": True}] * count), JournalBuffer(0)))
    assert [output.kind for output in outputs if isinstance(output, ModelWarning)] == [
        "one_class"
    ] * is_reported

    metrics = MetricsSupplier().open("s", PLACE, None)
    scores = [FakeRecord(output) for output in outputs if isinstance(output, bytes)]
    list(metrics.process(scores, JournalBuffer(0)))
    summary, stage = LearnerSummary(), StageStatus("knn", "champion", 1, 0, 0)
    summary.add("s", metrics.statistics["knn"])
    summary.fill_in(stage)
    assert any("one class only" in str(problem) for problem in problems_of([stage])) == is_reported


def test_served_answers_are_scored_once_by_their_own_learner():
    def served(p, learner="knn"):
        return {"y": p > 0.5, "proba": {"false": 1 - p, "true": p}, "learner": learner}

    messages = [
        {"x": {"a": 1}, "y": True, "served": served(0.4)},
        {"x": {"a": 2}, "y": False, "served": served(0.1)},
        {"x": {"a": 3}, "y": False, "served": served(0.9, "another")},
        {"id": 9, "y": True, "served": served(0.8)},
    ]
    (scores,) = learning().open("s", PLACE, None).process(records(messages), JournalBuffer(0))
    metrics = MetricsSupplier(Decision("true", 0.3)).open("s", PLACE, None)
    list(metrics.process([FakeRecord(scores)] * 2, JournalBuffer(0)))
    readings = {(name, label): value for name, value, label in metrics.readings["knn"]}
    assert (readings["examples_total", None], readings["served_total", None]) == (3, 3)
    assert readings["served_correct_total", None] == 2
    assert readings["served_recall", "all"] == readings["served_roc_auc", "recent"] == 1


def test_each_reason_is_logged_once_a_minute_with_its_count(caplog):
    now = 0
    log = RateLimitedLogger("dead letter", lambda: now)
    for now in range(70):
        for number in range(50):
            log.warn(f"feature 'a' is numeric, but got the text 'v{number}'")
            log.warn(f"{now} bytes is past the limit")
    assert [(line.reason[:9], line.times) for line in caplog.records] == [
        *(("feature '", 1), ("0 bytes i", 1), ("feature '", 3_050), ("61 bytes ", 3_050))
    ]
