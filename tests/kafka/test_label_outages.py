"""Tests a real relay through an outage of the labels, and through their deletion by retention."""

import json
import time

from confluent_kafka import TopicPartition

from harness.processes import eventually
from iblds.kafka.reading import offset_ranges
from iblds.sources.synthetic.payments import as_iso
from tests.kafka.jobs import Job
from tests.support import one_line_error

START, HOUR = time.time() - 2_160 * 3_600, 3_600
OPTIONS = ("--id=tx", "--time=at", "--label-on-arrival=1", "--default-label=0", "--after=10d")
EVENTS = [{"tx": hour, "at": as_iso(START + hour * HOUR), "n": hour % 5} for hour in range(2_160)]


def labels(first_hour, end_hour):
    """Every fifth event gets a label a day later."""
    hours = range(first_hour, end_hour, 5)
    return [{"tx": hour, "at": as_iso(START + (hour + 24) * HOUR)} for hour in hours]


def relay_problems(pipeline):
    report = json.loads(pipeline.run("status", "--json", check=False).stdout)
    return [problem["what"] for problem in report["problems"] if problem["stage"] == "relay"]


def test_an_outage_stops_the_default_labels_until_the_labels_are_sent_or_waived(pipeline):
    job = Job(pipeline)
    pipeline.send(job.events, "k", EVENTS)
    pipeline.send(job.labels, "k", labels(0, 700))
    relay = pipeline.start("relay", *job.topics, *OPTIONS)
    assert len(job.examples(480)) == 480
    (problem,) = eventually(lambda: relay_problems(pipeline))
    assert f"the labels on {job.labels} are incomplete" in problem
    assert relay.figures()["warnings_total:missing_labels"] >= 1

    pipeline.send(job.labels, "k", labels(700, 1_400))
    examples = job.examples(1_180)
    assert [example["y"] for example in examples] == [hour % 5 == 0 for hour in range(1_180)]

    pipeline.run("accept-silence")
    assert len(job.examples(1_920)) >= 1_920
    assert relay_problems(pipeline) == []
    assert "no labels are missing" in one_line_error(pipeline.run("accept-silence", check=False))


def test_the_events_of_deleted_or_refused_labels_are_left_out_live_and_in_the_backtest(pipeline):
    job = Job(pipeline)
    pipeline.send(job.events, "k", EVENTS)
    # So few are deleted, from one partition, that the flow of the labels does not show it.
    pipeline.send(job.labels, "k", labels(0, 2_130)[::2], partition=0)
    pipeline.send(job.labels, "k", labels(0, 2_130)[1::2], partition=1)
    (deletion,) = pipeline.cluster.admin.delete_records(
        [TopicPartition(job.labels, 0, 10)]
    ).values()
    deletion.result()
    assert offset_ranges(pipeline.cluster, job.labels)[0].start == 10
    pipeline.send(job.labels, "k", [{"tx": 501, "at": "soon"}], partition=1)
    summary = json.loads(pipeline.run("evaluate", *job.topics, *OPTIONS, "--json").stdout)
    assert summary["refused_label_events"] == 1
    assert "deleted before they were read" in summary["label_gaps"][0]

    pipeline.start("relay", *job.topics, *OPTIONS)
    learned = {example["id"]: example["y"] for example in job.examples(1_819)}
    hours = set(range(100, 101 + len(learned))) - {501}
    assert learned == {hour: hour % 5 == 0 for hour in hours}
