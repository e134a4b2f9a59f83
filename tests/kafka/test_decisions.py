"""Tests a live job that has a budget, blocks what it flags, and explores some of it."""

import json
import time
from collections import Counter
from random import Random

import msgspec
from confluent_kafka import TopicPartition

from harness.processes import eventually
from iblds.core.events import ServedAnswer
from iblds.core.values import hash_id
from iblds.job.entries import BLOCK_FORMAT, EVENT, Block
from iblds.kafka.topics import TopicKind, TopicSetup, ensure_topic
from iblds.learners.preparation import warm_up
from iblds.sources.synthetic.payments import as_iso
from iblds_cli.demo.scrape import scrape
from tests.kafka.jobs import Job, port_of

DAY, PER_DAY, DAYS, HISTORY_DAYS, BUDGET = 86_400, 300, 16, 8, 20
JOB_FILE = """
time = "at"
positive = "true"
{decision}

[relay]
events_topic = "{job.events}"
labels_topic = "{job.labels}"
id = "tx"
label_on_arrival = true
default_label = false
after = "2d"
"""


def job_file(job, folder, decision):
    (file := folder / "job.toml").write_text(JOB_FILE.format(job=job, decision=decision))
    return file


def test_a_budget_outlasts_a_restart_and_blocked_events_are_not_learned(pipeline, tmp_path):
    job, random = Job(pipeline), Random(0)
    start = (time.time() // DAY - DAYS - 3) * DAY
    events = [
        {"tx": tx, "at": as_iso(start + tx * DAY / PER_DAY), "risk": random.random() ** 4}
        | {"amount": random.choice([5, 50, 500])}
        for tx in range(DAYS * PER_DAY)
    ]
    frauds = {event["tx"] for event in events if random.random() < event["risk"] * 0.8}

    def send_labels(due):
        labels = [{"tx": event["tx"], "at": event["at"]} for event in due if event["tx"] in frauds]
        pipeline.send(job.labels, "k", labels)

    def answered(first, end):
        def answers():
            records = [
                record for record in pipeline.read(job.names.answers) if record.value()[:1] == b"{"
            ]
            by_id = {
                answer["id"]: answer
                for answer in (json.loads(record.value()) for record in records)
            }
            return end - 1 in by_id and by_id

        pipeline.send(job.events, "k", events[first:end])
        by_id = eventually(answers, "the answers")
        send_labels(event for event in events[first:end] if not by_id[event["tx"]].get("blocked"))
        return by_id

    warm_up("hybrid")
    live = HISTORY_DAYS * PER_DAY
    pipeline.send(job.events, "k", events[:live])
    send_labels(events[:live])
    decision = f'budget = "{BUDGET}/d"\nvalue = "amount"\nblocking = true\nexplore = 0.25'
    file = job_file(job, tmp_path, decision)
    run = pipeline.start("run", file, "--metrics-port", 0)
    job.examples(live)
    with pipeline.client() as client:
        asked = eventually(
            lambda: (
                (answer := client.ask({"risk": 1, "amount": 500}, stream=job.events)).proba
                and answer
            )
        )
    assert (asked.blocked, asked.explored) == (False, False)  # it is no event
    answers = answered(live, len(events))
    flags = [
        answer for answer in answers.values() if answer.get("blocked") or answer.get("explored")
    ]
    by_day = Counter(answer["id"] // PER_DAY for answer in flags)
    assert 0.8 * BUDGET <= len(flags) / (DAYS - HISTORY_DAYS) <= 1.2 * BUDGET
    assert max(by_day.values()) <= 1.4 * BUDGET
    for answer in (answers[event["tx"]] for event in events[live:]):
        assert answer["expected_value"] == answer["proba"]["true"] * events[answer["id"]]["amount"]
        assert (answer["expected_value"] >= answer["threshold"]) == (answer in flags)
        assert answer["y"] == answer.get("blocked", False)
    assert scrape(port_of(run, "learner"))[""]["flags_total"] == len(flags)

    blocked = {answer["id"] for answer in flags if answer["y"]}
    reviewed = min(blocked & frauds)
    send_labels([events[reviewed]])
    explored = {answer["id"] for answer in flags} - blocked
    examples = {example["id"]: example for example in job.examples(len(events) - len(blocked) + 1)}
    assert examples.keys() == set(range(len(events))) - blocked | {reviewed}
    assert all(example["y"] == (tx in frauds) for tx, example in examples.items())
    assert {
        tx: (example["weight"], example["propensity"])
        for tx, example in examples.items()
        if "weight" in example
    } == dict.fromkeys(explored, (4, 0.25))
    assert len(explored) > 10
    metrics = port_of(run, "metrics")
    eventually(lambda: scrape(metrics)[job.events]["examples_total"] == len(examples))
    assert scrape(metrics)[job.events]["served_positive_value_total:caught"] > 0

    # Events that each outrank all earlier ones use up the budget.
    for tx in range(len(events), len(events) + 200):
        events.append(events[-1] | {"tx": tx, "risk": 1, "amount": 1_000 + tx})
    answered(len(events) - 200, len(events) - 100)
    assert run.stop() == 0
    said = pipeline.run("status", check=False).stdout
    assert f"{len(blocked) - 1} left out, as they were blocked" in said
    pipeline.start("run", file, "--metrics-port", 0)
    answers = answered(len(events) - 100, len(events))
    assert not any("propensity" in answers[event["tx"]] for event in events[-100:])
    assert pipeline.read(job.names.dead_letters) == []

    backtest = pipeline.run("evaluate", file, "--json")
    assert "the live job has blocked" in json.loads(backtest.stdout)["warnings"][0]
    assert json.loads(backtest.stdout)["refused_label_events"] >= len(blocked) - 1


def test_a_backtest_takes_no_blocked_event_as_a_negative_when_the_trail_expires(pipeline, tmp_path):
    job, start = Job(pipeline), (time.time() // DAY - 30) * DAY
    events = [{"tx": tx, "at": as_iso(start + tx * DAY / 50), "risk": tx % 5} for tx in range(1000)]
    pipeline.send(job.events, "k", events)
    pipeline.send(job.labels, "k", [e for e in events if e["tx"] % 10 == 0])
    blocked = {tx for tx in range(1000) if tx % 10 == 5}
    pending = pipeline.names.pending
    ensure_topic(pipeline.cluster, pending, 1, TopicKind.PENDING, TopicSetup())
    producer = pipeline.cluster.producer({})
    for first in range(0, 1000, 10):
        entries = [
            (
                *(hash_id(tx), EVENT, int((start + tx * DAY / 50) * 1000), 0, job.events, b"{}"),
                msgspec.json.encode(ServedAnswer(tx in blocked, {}, "a", 1, blocked=tx in blocked)),
            )
            for tx in range(first, first + 10)
        ]
        producer.produce(pending, BLOCK_FORMAT.serialize(Block.of(entries)), partition=0)
    assert producer.flush(30) == 0

    def backtest_after_deleting(blocks, decision):
        target = TopicPartition(pending, 0, blocks)
        pipeline.cluster.admin.delete_records([target])[target].result(30)
        file, lines = job_file(job, tmp_path, decision), tmp_path / f"{blocks}.jsonl"
        options = "--json", "--learner", "window", "--predictions", lines
        return pipeline.run("evaluate", file, *options, check=False), lines

    result, lines = backtest_after_deleting(40, "")
    answers = map(json.loads, lines.read_text().splitlines())
    scored = {answer["id"] for answer in answers if answer.get("label") is not None}
    assert min(scored) in range(400, 410)
    assert len(scored) > 400
    assert not scored & blocked
    assert "no longer tells which events were blocked" in json.loads(result.stdout)["label_gaps"][0]
    result, _ = backtest_after_deleting(100, "threshold = 0.5\nblocking = true")
    assert result.returncode
    assert "audit trail has expired" in result.stderr


def test_a_new_job_that_flags_must_say_whether_it_blocks(pipeline, tmp_path):
    job = Job(pipeline)
    file = job_file(job, tmp_path, "threshold = 0.3")
    for command in ("run", "learn"):
        refused = pipeline.run(command, file, check=False)
        assert refused.returncode
        assert "give --blocking or --no-blocking" in refused.stderr
    assert pipeline.start("learn", file, "--no-blocking", "--learner", "window").ready().stop() == 0
    assert pipeline.run("learn", file, check=False).returncode
