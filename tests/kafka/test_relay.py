"""Tests the relay as a real process on a real broker."""

import os
import re
import signal
import threading
import time
import tomllib
from contextlib import closing
from functools import partial
from random import Random
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException

from harness.pipeline import Pipeline
from harness.processes import eventually
from iblds.kafka.reading import offset_ranges
from iblds.sources.synthetic.payments import as_iso
from iblds_cli.demo.scrape import scrape
from iblds_consumers.control.restarts import recent_restarts
from iblds_consumers.relay.worker.progress_store import ProgressStore, stored_identity
from iblds_consumers.runtime.state.metadata import read_metadata
from tests.conftest import QUICK_WORKERS
from tests.kafka.jobs import Job, check_init_and_run, port_of
from tests.support import one_line_error

BY_ARRIVAL = ("--id", "tx", "--label-on-arrival", "true", "--default-label", "false")


def test_a_job_runs_from_init_and_run(kafka, tmp_path):
    with Pipeline(kafka, None, **QUICK_WORKERS) as pipeline:
        assert "JSON; 6,000 records were sampled" in check_init_and_run(pipeline, tmp_path)


def test_every_event_is_learned_once_through_kills_and_a_second_relay(pipeline, tmp_path):
    job, file = Job(pipeline), tmp_path / "job.toml"
    file.write_text(
        f"""session_timeout = 3
        [relay]
        events_topic = "{job.events}"
        labels_topic = "{job.labels}"
        id = "tx"
        label_on_arrival = true
        default_label = false
        after = "5s"
        stream_field = "land"
        """
    )
    del pipeline.variables["IBLDS_SESSION_TIMEOUT"]
    run = pipeline.start("run", file, "--metrics-port", 0)
    sent, is_done = {}, threading.Event()

    def produce():
        random = Random(0)
        while not is_done.wait(0.005):
            id = len(sent)
            sent[id] = random.random() < 0.1
            records = [(job.events, f"card{id % 50}", {"tx": id, "land": "ab"[id % 2], "n": id})]
            records += [(job.labels, str(id), {"reason": "stolen"})] * sent[id]
            for topic, key, record in random.sample(records, len(records)):
                pipeline.send(topic, key, [record])

    def kill(stage):
        starts = run.events("stage started") + run.events("stage started again")
        os.kill([line["pid"] for line in starts if line["stage"] == stage][-1], signal.SIGKILL)

    def wait_for_progress():
        job.examples(len(job.examples(1)) + 50)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        wait_for_progress()
        for stage in ("relay", "learner", "metrics consumer"):
            kill(stage)
        wait_for_progress()
        restarted = dict.fromkeys(("relay", "learner", "metrics"), 1)
        eventually(lambda: recent_restarts(read_metadata(pipeline.cluster)) == restarted)
        second = pipeline.start("relay", file).ready()
        wait_for_progress()
        assert second.stop() == 0
        third = pipeline.start("relay", file, "--log-level", "debug").ready()
        third.kill_at = "checkpoint sent"  # inside a transaction
        third.wait()
        wait_for_progress()
    finally:
        is_done.set()
        producer.join()

    examples = job.examples(len(sent))
    assert sorted((example["id"], example["y"]) for example in examples) == list(sent.items())

    def totals(name):
        streams = scrape(port_of(run, "metrics"))
        return sum(streams.get(stream, {}).get(name, 0) for stream in "ab")

    eventually(lambda: totals("examples_total") == totals("served_total") == len(sent))
    assert {answer["id"] for answer in job.messages(job.names.answers)} == sent.keys()
    assert len(job.examples(0)) == len(sent)
    assert run.stop() == 0


def test_problems_are_counted_and_logged_and_old_entries_are_deleted(pipeline):
    job, start = Job(pipeline), time.time() - 100 * 86_400
    options = (*job.topics, *BY_ARRIVAL, "--time", "at", "--ignore", "custmer")
    events = [{"tx": day, "at": as_iso(start + day * 86_400), "customer": 1} for day in range(9)]
    pipeline.send(job.events, "k", [*events, None, b"{", b"[", {"at": as_iso(start)}])
    pipeline.send(job.labels, "k", [{"tx": 0, "at": as_iso(start + 3 * 86_400)}])
    pipeline.send(job.labels, "k", [{"tx": f"other{n}", "at": as_iso(start)} for n in range(9)])
    relay = pipeline.start("relay", *options, "--after", "2d")
    assert [example["y"] for example in job.examples(9)] == [False] * 9

    metrics = relay.reaches("relay_events_total", 9)
    assert (metrics["passed_over_total:tombstone"], metrics["dead_letters_total"]) == (1, 3)
    assert metrics["warnings_total:late_labels"] == metrics["warnings_total:unmatched_labels"] == 1
    assert [line["reason"][:12] for line in relay.events("dead letter")] == [
        *("not a JSON o", "not a JSON o", "--id names '")
    ]
    assert "the fields seen are tx, at, customer" in relay.events("check the options")[0]["advice"]
    assert relay.stop() == 0

    changed = [option for option in options if option not in ("--default-label", "false")]
    assert "with --default-label 'false', not none" in one_line_error(
        pipeline.run("relay", *changed, check=False)
    )
    # More than 16 events with no label in time would be a gap in the labels.
    pipeline.send(job.events, "k", [{"tx": f"new{n}", "at": as_iso(start + 5e6)} for n in range(7)])
    relay = pipeline.start("relay", *options, "--after", "2d", "--audit-retention", "0")
    assert len(job.examples(16)) == 16
    pending = job.names.pending
    eventually(
        lambda: all(offsets.start for offsets in offset_ranges(pipeline.cluster, pending).values())
    )


def test_status_accounts_for_every_event_and_judges_the_recent_labels(pipeline):
    job = Job(pipeline)
    pipeline.send(job.events, "k", [{"tx": min(n, 2_400), "size": 1} for n in range(5_000)])
    pipeline.send(job.labels, "k", [{"tx": n, "y": n % 2} for n in range(2_300)])
    pipeline.start("relay", *job.topics, "--id", "tx", "--label", "y")
    job.examples(2_300)
    pipeline.send(job.labels, "k", [{"tx": f"new-{n}", "y": 1} for n in range(1_000)])

    def status():
        said = pipeline.run("status", check=False).stdout
        return "and 1,000 late or unmatched" in said and said

    said = eventually(status)
    assert "5,000 events: 2,300 learned with a label, 101 waiting, 2,599 repeating an id" in said
    assert re.search(r"! relay: \d+ of the last \d+ labels were lost", said)


def test_local_times_set_the_clock_back_also_beside_a_placeholder(pipeline):
    job, lag = Job(pipeline), 5 * 3_600
    pipeline.send(job.events, "k", [{"tx": 1, "at": as_iso(time.time() - 9 * lag), "size": 1}])
    relay = pipeline.start("relay", *job.topics, *BY_ARRIVAL, "--time", "at", "--after", "3h")
    relay.reaches("worker_records_total", 1)
    times = as_iso(time.time() - lag)[:19], 0
    pipeline.send(job.events, "k", [{"tx": str(at), "at": at, "size": 1} for at in times])
    with closing(ProgressStore(pipeline.cluster)) as store:

        def progress_of_all_events():
            store.follow(0.1)
            stored = (store.source_progress(s) for s in store.sources() if s.topic == job.events)
            return next((progress for progress in stored if progress.position == 3), None)

        progress = eventually(progress_of_all_events)
    assert progress.lag_ms / 1_000 == pytest.approx(lag, abs=600)
    assert list(progress.zones) == [lag * 1_000]
    assert time.time() - progress.newest / 1_000 == pytest.approx(lag, abs=600)


def test_a_second_job_gets_a_prefix_of_its_own_and_leaves_the_first_alone(pipeline, tmp_path):
    job, file = Job(pipeline), tmp_path / "job.toml"
    for topic in (job.events, job.labels):
        pipeline.send(topic, "k", [{"tx": n, "size": n % 7, "y": n % 2} for n in range(50)])
    relay = pipeline.start("relay", "--events-topic", job.events, "--id", "tx", "--label", "y")
    job.examples(50)

    pipeline.run("init", "--events-topic", job.labels, "--output", file)
    assert tomllib.loads(file.read_text())["prefix"] == f"{job.names.prefix}-{job.labels}"
    for command in ("run", "relay"):  # the environment still gives the first job's prefix
        refusal = one_line_error(pipeline.run(command, file, check=False))
        assert f"this prefix relays {job.events}, not {job.labels}" in refusal
    assert len(relay.events("partitions taken over")) == 1


def test_a_broker_fault_does_not_fail_the_prefix_check(pipeline, monkeypatch):
    job = Job(pipeline)
    pipeline.send(job.events, "k", [{"tx": 1, "size": 1, "y": 1}])
    pipeline.start("relay", "--events-topic", job.events, "--id", "tx", "--label", "y")
    job.examples(1)
    assert stored_identity(pipeline.cluster)["events_topic"] == job.events
    monkeypatch.setattr(pipeline.cluster, "describe", Mock(side_effect=KafkaException("timed out")))
    assert stored_identity(pipeline.cluster) == {}


def test_a_job_that_would_learn_something_else_is_refused(pipeline, tmp_path):
    job, file = Job(pipeline), tmp_path / "job.toml"
    options = ("relay", "--events-topic", job.events, "--id", "tx", "--label", "y")
    pipeline.send(job.events, "k", [{"tx": n, "size": n % 7, "y": n % 2} for n in range(50)])
    pipeline.send(job.labels, "k", [{"tx": n} for n in range(5)])
    pipeline.start(*options)
    job.examples(50)
    for change, remedy in (("--labels-topic", "--prefix of its own"), ("--ignore", "challenger")):
        refusal = one_line_error(pipeline.run(*options, change, job.labels, check=False))
        assert f"has learned with {change}" in refusal
        assert remedy in refusal
    for topics, suffix in ((job.topics, f"-{job.events}"), (options[1:], "")):
        pipeline.run("init", *topics, "--output", file, "--replace")
        assert tomllib.loads(file.read_text())["prefix"] == job.names.prefix + suffix


def test_a_mistyped_topic_is_named_with_the_likely_one(pipeline):
    job = Job(pipeline)
    done = pipeline.run("init", "--events-topic", f"{job.events}z", check=False)
    assert f"did you mean {job.events}?" in one_line_error(done)
    for internal_topic in (job.names.examples, job.names.scores):
        done = pipeline.run("relay", "--events-topic", internal_topic, "--label", "y", check=False)
        assert "iblds writes to" in one_line_error(done)


def test_a_first_start_answers_only_from_the_whole_history_and_judges_a_challenger(pipeline):
    job, count, start = Job(pipeline), 12_000, time.time() - 200 * 86_400
    events = [{"tx": n, "at": as_iso(start + 600 * n), "n": n * 37 % 100} for n in range(count)]
    is_fraud = [(event["n"] < 20) == (event["tx"] < count // 2) for event in events]
    pipeline.send(job.events, "k", events)
    pipeline.send(
        job.labels, "k", [{"tx": e["tx"], "at": e["at"], "y": is_fraud[e["tx"]]} for e in events]
    )
    pipeline.start("learn", "--learner", "window:size=20,k=15").ready()
    pipeline.start("relay", *job.topics, "--id", "tx", "--time", "at", "--label", "y")
    ids = iter(range(count, 2 * count))

    def real_answers():
        pipeline.send(job.events, "k", [{"tx": next(ids), "n": 1} for _ in range(5)])
        return [answer for answer in job.messages(job.names.answers) if answer["y"] is not None]

    assert {answer["examples"] for answer in eventually(real_answers)} == {count}
    pipeline.start("learn", "--learner", "window:size=500", "--name", "new", "--shadow").ready()

    def promotion():
        return "answers before their labels" in (
            pipeline.run("promote", "new", "--if-better", check=False).stderr
        )

    eventually(promotion, "a verdict")


def test_answers_are_null_until_the_log_says_that_the_history_has_ended(pipeline):
    job, examples = Job(pipeline), pipeline.names.examples
    history = [{"x": {"a": n % 2}, "y": n % 2, "is_history": True} for n in range(20)]
    pipeline.send(examples, "s", history)  # as from a relay that then stalls
    learner = pipeline.start("learn")
    learner.reaches("worker_records_total", 20)
    with pipeline.client() as client:
        ask = partial(client.ask, {"a": 1}, stream="s", timeout=60)
        assert (ask().y, "history" in ask().warning) == (None, True)
        assert learner.stop() == 0
        relay = pipeline.start("relay", *job.topics, "--label", "y", "--stream", "s").ready()
        assert "learner: still learning" in pipeline.run("status", check=False).stdout
        learner = pipeline.start("learn")
        eventually(lambda: ask().y == 1)
        assert (relay.stop(), learner.stop()) == (0, 0)
        pipeline.start("learn")
        assert ask().y == 1
    pipeline.send(pipeline.names.queries, "s", [{"id": 1, "x": {"a": 1}, "await_label": True}])
    pipeline.send(examples, "s", [{"id": 1, "y": 1}])
    eventually(lambda: len(pipeline.read(pipeline.names.dead_letters)) == 2)


def test_a_table_whose_rows_start_as_false_is_refused_without_a_default_label(pipeline):
    job = Job(pipeline)
    # Compaction has removed the creates of the rows that were updated.
    changes = [
        {"op": "c" if n % 10 else "u", "source": {}, "before": None, "after": row}
        for n in range(50)
        for row in [{"id": n, "amount": n, "fraud": not n % 10}]
    ]
    pipeline.send(job.events, "k", changes)
    refused = pipeline.run("relay", "--events-topic", job.events, "--label", "fraud", check=False)
    assert "add --default-label false" in one_line_error(refused)


def test_the_first_integer_keys_that_a_relay_reads_may_be_printable(pipeline):
    job, ids = Job(pipeline), range(int.from_bytes(b"ABCu"), int.from_bytes(b"ABCu") + 20)
    pipeline.send(job.events, "k", [{"tx": id, "size": 1} for id in ids])
    for id in ids:
        pipeline.outbox.send(job.labels, id.to_bytes(4), b'{"y": 1}', 0)
    assert pipeline.outbox.flush(30)
    pipeline.start("relay", *job.topics, "--id", "tx", "--label", "y")
    assert {example["id"] for example in job.examples(20, 30)} == set(ids)
