"""Erases customers from running workers, and from a real broker."""

import struct

from harness.processes import eventually
from iblds.core.erasure import Erasure
from iblds.wire.messages import encode
from iblds_cli.demo.scrape import fetch
from iblds_consumers.control.commands import COMMAND_KEY
from iblds_consumers.control.erasure_secrets import current_secret
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT
from iblds_consumers.relay.worker.progress_store import ERASURE_KEY
from tests.kafka.control import HOME, status
from tests.kafka.jobs import Job
from tests.kafka.test_clusters import configure
from tests.support import one_line_error


def served(metrics):
    lines = [
        line
        for line in fetch(metrics.port, "/metrics").splitlines()
        if line.startswith("iblds_served_total")
    ]
    return [float(line.split()[-1]) for line in lines]


def erasures_in_relay(pipeline):
    records = pipeline.read(pipeline.names.state("relay"))
    return {item.key(): item.value() for item in records if item.key().startswith(ERASURE_KEY)}


def test_a_customer_is_forgotten_everywhere_and_a_shadow_is_scored_behind_the_relay(
    pipeline, tmp_path
):
    job, names = Job(pipeline), pipeline.names
    workers = [
        pipeline.start("learn", "--learner", "hybrid"),
        pipeline.start("learn", "--name", "shadow", "--shadow"),
        pipeline.start("relay", *job.topics, "--label", "y", "--stream", "s"),
        metrics := pipeline.start("metrics"),
    ]
    for worker in workers:
        worker.ready()
    hers = {"a": 0.7531234, "customer": {"name": "Zelda", "mail": "zelda@hyrule"}}
    events = [{"id": f"hers-{n}", **hers} for n in range(3)]
    events += [{"id": n, "a": n / 50, "customer": {"name": f"c{n % 9}"}} for n in range(50)]
    pipeline.send(job.events, None, events)
    pipeline.send(
        job.labels, None, [{"id": event["id"], "y": event["a"] > 0.5} for event in events[1:-1]]
    )
    eventually(lambda: served(metrics) == [51, 51], "both learners' answers")

    output = pipeline.run("forget", "--where", "customer.name=Zelda", "--id", "48").stderr
    assert output.count("erased from 1 stream(s)") == 2
    pipeline.send(job.labels, None, [{"id": "hers-0", "y": True}, {"id": 49, "y": True}])
    assert {example["id"] for example in job.examples(52)} == {"hers-1", "hers-2", *range(50)}
    needles = b"Zelda", b"zelda@", b"hers-", struct.pack("<d", hers["a"])
    for name in ("learner", "shadow"):
        pipeline.run("state", "export", "s", tmp_path / name, "--name", name)
        assert not [needle for needle in needles if needle in (tmp_path / name).read_bytes()]
    with pipeline.client() as client:
        explained = encode(client.ask(hers, stream="s", explain=True).neighbors)
    assert not [needle for needle in needles if needle in explained]
    commands = [
        record.value() for record in pipeline.read(names.examples) if record.key() == COMMAND_KEY
    ]
    assert len(commands) == 4  # the end of the history and the erasure, in each partition
    stored = [*commands, *erasures_in_relay(pipeline).values()]
    guess = Erasure.of([48], [("customer.name", "Zelda")])
    for needle in (b"Zelda", *guess.digests, current_secret(pipeline.cluster)):
        assert not [value for value in stored if needle in value]

    topics = [names.state(name) for name in ("learner", "shadow", "metrics", "relay")]
    for topic in topics:
        configure(pipeline, topic, {"segment.ms": "200", "min.cleanable.dirty.ratio": "0.01"})

    def is_compacted():
        for topic in topics:  # only a new record ends a segment
            pipeline.send(topic, "filler", [b""], HOME if "relay" not in topic else 0)
        stored = b"".join(
            record.value() or b"" for topic in topics for record in pipeline.read(topic)
        )
        return not [needle for needle in needles if needle in stored]

    eventually(is_compacted, "compaction", pause=0.5)
    stages, _ = status(pipeline)
    assert stages["relay"]["labels"].items() >= {"joined": 53, "waiting": 0, "lost": 0}.items()
    assert workers[1].stop() == 0
    late = pipeline.run("forget", "--id", "nobody", check=False)
    assert "shadow: no worker is running" in one_line_error(late)
    assert "learner: nothing matched" in late.stderr


def test_the_relay_deletes_an_erasure_once_the_events_before_it_are_gone(pipeline):
    job, fields = Job(pipeline), ("--label", "y", "--time", "at", "--after", "1s")
    pipeline.start("learn", "--learner", "window").ready()
    pipeline.start("relay", "--events-topic", job.events, *fields, "--audit-retention", 0).ready()
    pipeline.send(job.events, None, [{"id": 1, "a": 1, "at": "2020-01-01T00:00Z", "y": 1}])
    job.examples(1)
    pipeline.run("forget", "--id", "1")
    (key,) = erasures_in_relay(pipeline)
    eventually(lambda: ERASURE_FORMAT.deserialize(erasures_in_relay(pipeline)[key]).ends)
    pipeline.send(job.events, None, [{"id": 2, "a": 2, "at": "2020-01-02T00:00Z", "y": 1}])
    eventually(lambda: erasures_in_relay(pipeline) == {key: None})


def test_an_erasure_reaches_a_record_that_is_forwarded_after_it(pipeline):
    pipeline.start("learn", "--learner", "window").ready().stop()
    pipeline.send(pipeline.names.examples, "s", [{"x": {"who": "Zelda"}, "y": 1}], 1 - HOME)
    assert "no worker" in one_line_error(
        pipeline.run("forget", "--where", "who=Zelda", check=False)
    )
    pipeline.send(pipeline.names.examples, "s", [{"x": {"who": "Link"}, "y": 1}], 1 - HOME)
    pipeline.start("learn", "--learner", "window")
    eventually(lambda: b"Link" in pipeline.models().get("s", b""))
    assert b"Zelda" not in pipeline.models()["s"]
