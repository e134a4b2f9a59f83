"""Runs the operator's commands against running workers and a real broker."""

import json
import struct
import threading
import time
from contextlib import contextmanager
from itertools import count, pairwise

from confluent_kafka import TopicPartition, murmur2

from harness.processes import eventually
from iblds import create_learner, load_learner
from iblds.core.erasure import Erasure
from iblds.core.events import Example, Query
from iblds.core.times import now
from iblds.wire.messages import Answer, decode, encode
from iblds_cli.control import format_time
from iblds_cli.demo.scrape import fetch, scrape
from iblds_consumers.control.commands import COMMAND_KEY
from iblds_consumers.control.erasure_secrets import current_secret
from iblds_consumers.control.restarts import RestartLog
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT
from iblds_consumers.relay.worker.progress_store import ERASURE_KEY
from tests.kafka.jobs import Job
from tests.kafka.test_clusters import configure
from tests.support import examples_of, one_line_error, trained

EXAMPLES = examples_of("sine2", 1_900)
HOME = murmur2(b"s", 2)  # the partition of the stream `s`


def status(pipeline):
    done = pipeline.run("status", "--json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["problems"])
    return {stage["name"]: stage for stage in report["stages"]}, [
        problem["what"] for problem in report["problems"]
    ]


def has_model(pipeline, examples, name="learner"):
    expected = trained(examples)[0].to_bytes()
    return eventually(lambda: pipeline.models(name).get("s") == expected, "the offline model")


def time_between_records():
    """Returns a time that lies strictly between the timestamps of earlier and later records."""
    time.sleep(0.005)
    moment = now()
    time.sleep(0.005)
    return format_time(moment)


@contextmanager
def load(pipeline, stream, rate=300):
    """Sends queries and examples of `stream` from a thread. Yields each query's time by its id."""
    asked, is_done = {}, threading.Event()

    def send():
        for id in count():
            example = EXAMPLES[id % len(EXAMPLES)]
            asked[id] = now()
            pipeline.outbox.send(
                pipeline.names.queries, b"a" if id % 2 else b"d", encode(Query(id, example.x))
            )
            pipeline.outbox.send(pipeline.names.examples, stream.encode(), encode(example))
            if is_done.wait(1 / rate):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield asked
    finally:
        is_done.set()
        sender.join()
        assert pipeline.outbox.flush(30)


def predict_rows(pipeline, asked):
    def everything():
        answers = [
            (decode(record.value(), Answer), record.timestamp()[1])
            for record in pipeline.read(pipeline.names.answers)
        ]
        return {answer.id for answer, _ in answers} == asked.keys() and answers

    return eventually(everything, "an answer to each query", pause=0.5)


def test_flipped_labels_are_rolled_back_under_load_and_through_a_kill(pipeline):
    topic, worker = pipeline.names.examples, pipeline.start("learn", "--log-level", "debug").ready()
    with load(pipeline, "other") as asked:
        pipeline.send(topic, "s", EXAMPLES[:500])
        start = time_between_records()
        pipeline.send(
            topic, "s", [Example(example.x, 1 - example.y) for example in EXAMPLES[500:1_500]]
        )
        end = time_between_records()
        pipeline.send(topic, "s", EXAMPLES[1_500:1_700])
        eventually(lambda: "s" in pipeline.models())
        worker.kill_at = "command carried out"
        rollback = pipeline.start(
            "state", "rollback", "s", "--to", start, "--skip", f"{start}..{end}"
        )
        worker.wait()
        pipeline.send(topic, "s", EXAMPLES[1_700:])
        pipeline.start("learn")
        assert (rollback.wait(), rollback.lines) == (0, ["learner: rolled back\n"])
    has_model(pipeline, EXAMPLES[:500] + EXAMPLES[1_500:])
    predict_rows(pipeline, asked)
    pipeline.start("learn", "--name", "later", "--shadow").ready()
    has_model(pipeline, EXAMPLES[:500] + EXAMPLES[1_500:], "later")

    points = json.loads(pipeline.run("state", "history", "s", "--json").stdout)
    assert (points[0]["point"], points[-1]["point"]) == ("first record", "checkpoint")
    done = pipeline.run("state", "rollback", "s", "--to", start)
    assert done.stderr == "later: rolled back\nlearner: rolled back\n"
    assert pipeline.models("later")["s"] == trained(EXAMPLES[:500])[0].to_bytes()

    def refusal(*options):
        return one_line_error(pipeline.run("state", "rollback", "s", *options, check=False))

    assert "had no model then" in refusal("--to", "2h")
    for request in pipeline.cluster.admin.delete_records(
        [TopicPartition(topic, HOME, 1_000)]
    ).values():
        request.result(30)
    assert "nothing was changed" in refusal("--skip", f"{start}..{end}")
    assert pipeline.read(pipeline.names.dead_letters) == []


def test_ten_promotions_lose_no_query_and_the_role_outlasts_a_restart(pipeline):
    def start_champion():
        return pipeline.start("learn", "--learner", "window:size=3").ready()

    def latest_to_answer():
        answers = [
            record for record in pipeline.read(pipeline.names.answers) if record.key() == b"d"
        ]
        return answers and decode(answers[-1].value(), Answer).learner

    champion = start_champion()
    assert "there is no learner 'new'" in one_line_error(
        pipeline.run("promote", "new", check=False)
    )
    pipeline.start("learn", "--name", "new", "--shadow").ready()
    with load(pipeline, "s") as asked:
        for name in ["new", "learner"] * 5:
            assert pipeline.run("promote", name).stderr == f"{name} answers the queries now\n"
            eventually(lambda name=name: (latest_to_answer() == "new") == (name == "new"))
    answers = predict_rows(pipeline, asked)
    assert len(answers) == len(asked), "each is answered once"
    even = [answer.learner for answer, _ in sorted(answers, key=lambda pair: pair[0].id)][::2]
    assert sum(one != other for one, other in pairwise(even)) >= 9

    assert status(pipeline)[0]["new"]["against_champion"]["verdict"] == "better"
    assert "better than the champion" in pipeline.run("promote", "new", "--if-better").stderr
    refusal = one_line_error(pipeline.run("promote", "window", "--if-better", check=False))
    assert "was not promoted: it is worse" in refusal
    assert champion.stop() == 0
    assert "has no worker" in one_line_error(pipeline.run("promote", "learner", check=False))
    start_champion()
    with pipeline.client() as client:
        assert {client.ask({}, stream="s").learner for _ in range(20)} == {"new"}
    assert len(pipeline.read(pipeline.names.answers)) == len(asked) + 20


def test_a_later_learner_is_a_shadow_until_it_is_promoted(pipeline):
    pipeline.start("learn").ready()
    second = pipeline.start("learn", "--name", "second").ready()
    with pipeline.client() as client:
        assert {client.ask({}, stream=str(n)).learner for n in range(20)} == {"iblds"}
    assert any("is a shadow until" in line for line in second.lines)
    pipeline.run("promote", "second")
    with pipeline.client() as client:
        assert {client.ask({}).learner for _ in range(20)} == {"second"}
    assert len(pipeline.read(pipeline.names.answers)) == 40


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


def erasures_in_relay(pipeline):
    records = pipeline.read(pipeline.names.state("relay"))
    return {item.key(): item.value() for item in records if item.key().startswith(ERASURE_KEY)}


def test_the_relay_deletes_an_erasure_once_the_events_before_it_are_gone(pipeline):
    job, fields = Job(pipeline), ("--label", "y", "--time", "at", "--after", "1s")
    pipeline.start("learn", "--learner", "window").ready()
    pipeline.start("relay", "--events-topic", job.events, *fields).ready()
    pipeline.send(job.events, None, [{"id": 1, "a": 1, "at": "2020-01-01T00:00Z", "y": 1}])
    job.examples(1)
    pipeline.run("forget", "--id", "1")
    (key,) = erasures_in_relay(pipeline)
    eventually(lambda: ERASURE_FORMAT.deserialize(erasures_in_relay(pipeline)[key]).ends)
    pipeline.send(job.events, None, [{"id": 2, "a": 2, "at": "2020-01-02T00:00Z", "y": 1}])
    eventually(lambda: erasures_in_relay(pipeline) == {key: None})


def test_a_command_that_did_nothing_fails_and_says_why(pipeline):
    job, names = Job(pipeline), pipeline.names

    def failure(*arguments):
        return one_line_error(pipeline.run(*arguments, check=False))

    assert "nothing was discarded" in failure("state", "reset", "--all", "--name", "typo")
    assert "no learner has run" in failure("state", "reset", "s", "--name", "typo")
    assert pipeline.cluster.describe(names.state("typo")) is None
    fields = "--label", "y", "--stream", "s", "--ignore", "customer"
    learner = pipeline.start("learn", "--learner", "window")
    relay = pipeline.start("relay", *job.topics, *fields)
    events = [{"id": n, "shop": f"S{n}", "customer": f"C{n}"} for n in range(3)]
    pipeline.send(job.events, None, [*events[:2], events[2] | {"coupon": "X"}])
    pipeline.send(job.labels, None, [{"id": 0, "y": True}])
    eventually(lambda: pipeline.models() and len(pipeline.read(names.queries)) == 3)
    assert relay.stop() == 0

    assert "the job ignores that field" in failure("forget", "--where", "customer=C1")
    assert "did you mean 'shop'" in failure("forget", "--where", "shpo=S1", "--id", "0")
    assert "holds a match" in failure("forget", "--where", "shop=S9")
    only_waiting = pipeline.run("forget", "--where", "coupon=X").stderr
    assert "relay: waiting events that match" in only_waiting

    start = time_between_records()
    pipeline.send(names.examples, "other", EXAMPLES[:1], HOME)
    assert "has no record from that time" in failure("state", "rollback", "s", "--to", start)
    assert learner.stop() == 0
    assert "already match" in failure("state", "resume")


def test_status_counts_restarts_and_names_a_stage_that_keeps_being_killed(pipeline):
    restarts = RestartLog(pipeline.cluster)
    for stage in ("learner", "gateway", "gateway", "gateway"):
        restarts.add(stage)
    eventually(lambda: len(pipeline.read(pipeline.names.ledger)) == 4)
    said = pipeline.run("status", check=False).stdout
    assert "learner: restarted 1 time(s)" in said
    assert [line for line in said.splitlines() if "killed" in line or "! gateway" in line] == [
        "! gateway: it was killed and restarted 3 times in the last ten minutes"
    ]


def served(metrics):
    lines = [
        line
        for line in fetch(metrics.port, "/metrics").splitlines()
        if line.startswith("iblds_served_total")
    ]
    return [float(line.split()[-1]) for line in lines]


def test_models_are_copied_replaced_and_dropped_while_workers_run(pipeline, tmp_path):
    topic, file = pipeline.names.examples, tmp_path / "model"
    pipeline.send(topic, "s", EXAMPLES[:900])
    pipeline.start("learn")
    metrics = pipeline.start("metrics")
    has_model(pipeline, EXAMPLES[:900])
    pipeline.run("state", "export", "s", file)
    after_export = time_between_records()
    pipeline.send(topic, "s", EXAMPLES[900:])
    pipeline.run("state", "import", "s", file, "--name", "copy")
    challenger = pipeline.start("learn", "--name", "copy", "--shadow")
    has_model(pipeline, EXAMPLES, "copy")
    listed = json.loads(pipeline.run("state", "list", "--json").stdout)
    assert [(row["name"], row["stream"]) for row in listed] == [("copy", "s"), ("learner", "s")]

    assert "pass --replace" in one_line_error(
        pipeline.run("state", "import", "s", file, check=False)
    )
    large, before_import = create_learner("iblds"), time_between_records()
    large.test_then_train(
        [{f"f{n}": n * row_number for n in range(300)} for row_number in range(600)], [0] * 600
    )
    file.write_bytes(large.to_bytes())
    pipeline.run("state", "import", "s", file, "--replace")
    assert pipeline.models()["s"] == large.to_bytes()
    assert len(large.to_bytes()) > 1_500_000
    for refused, cause in (
        (
            ("rollback", "s", "--skip", f"{after_export}..{before_import}"),
            "learner: the model was imported",
        ),
        (("resume", "--name", "cpy"), "no learner has run under --name cpy"),
        (("reset", "--all", "--name", "relay"), "another --prefix"),
    ):
        assert cause in one_line_error(pipeline.run("state", *refused, check=False))

    metrics.reaches("examples_total", 1_000, "s")
    assert challenger.stop() == 0
    assert "`iblds learn --name copy --shadow`" in pipeline.run("status", check=False).stdout
    for name in ("learner", "copy"):  # one is running, and one is not
        pipeline.run("state", "reset", "s", "--name", name)
        assert pipeline.models(name) == {}
    eventually(lambda: "s" not in scrape(metrics.port), "the removal of its metrics")
    pipeline.send(history := pipeline.names.history("copy"), "older snapshot", [b"of a customer"])
    pipeline.run("state", "reset", "--all", "--name", "copy")
    assert pipeline.read(history) == []


def test_a_fleet_comes_from_one_file_starts_from_a_template_and_expires(pipeline, tmp_path):
    template, table = tmp_path / "template", tmp_path / "fleet.csv"
    template.write_bytes(trained(EXAMPLES)[0].to_bytes())
    table.write_text("Device,x1,x2,y\n" + "007,0.1,0.2,1\n8,0.3,0.4,0\n" * 3)
    pipeline.start("learn", "--template", template, "--expire-idle", "5s").ready()
    metrics = pipeline.start("metrics").ready()
    with pipeline.client() as client:
        assert client.ask(EXAMPLES[0].x, stream="new").examples == len(EXAMPLES)
        pipeline.run("produce", table, "--stream-field", "device")
        metrics.reaches("examples_total", 3, "007")

        def only_the_asked_one_is_left():
            return client.ask({}, stream="8") and scrape(metrics.port).keys() - {""} == {"8"}

        eventually(only_the_asked_one_is_left)
        assert client.ask({}, stream="8").examples == len(EXAMPLES) + 3
    eventually(lambda: pipeline.models().keys() == {"8"})
    unfit = pipeline.run("learn", "--learner", "window", "--template", template, check=False)
    assert f"--template {template}: its model is of --learner iblds" in one_line_error(unfit)


def test_status_tells_what_is_wrong_also_when_all_workers_are_dead(pipeline):
    names = pipeline.names
    workers = [pipeline.start("learn"), metrics := pipeline.start("metrics")]
    pipeline.send(names.examples, "s", EXAMPLES)
    pipeline.send(names.queries, "s", [{"x": example.x} for example in EXAMPLES[:1_000]])
    metrics.reaches("examples_total", len(EXAMPLES), "s")
    eventually(lambda: status(pipeline)[0]["learner"]["examples"] == len(EXAMPLES))
    assert pipeline.run("status").stdout.endswith("Nothing is wrong.\n")

    pipeline.send(names.queries, "s", [{"x": example.x} for example in EXAMPLES[:1_000]])
    pipeline.send(
        names.queries, "s", [{"x": {"x1": example.x["x1"] * 100}} for example in EXAMPLES]
    )
    pipeline.send(names.examples, "s", [{"x": {"x1": f"text {n}"}, "y": 1} for n in range(30)])
    metrics.reaches("drifting_features", 2, "s")
    workers[0].reaches("dead_letters_total", 30)
    assert [worker.stop() for worker in workers] == [0, 0]
    pipeline.send(names.examples, "s", EXAMPLES[:7])
    stages, problems = status(pipeline)
    learner = stages["learner"]
    assert (learner["role"], learner["workers"], learner["lag"]) == ("champion", 0, 7)
    assert learner["quality"]["value"] > 0.8 > learner["quality"]["baseline"]
    assert learner["dead_letters"] == {"feature 'x1' is numeric, but got the text …": 30}
    assert problems.count("no worker is running") == 2
    assert {drift["feature"] for drift in learner["drifting"]} == {"x1", "x2"}
    assert "'x2' in 's' (its share of missing values" in pipeline.run("status", check=False).stdout
    listing = pipeline.run("dead-letters").stdout
    assert (listing.count("(learner)"), "The latest 20 of 30" in listing) == (20, True)
    assert pipeline.run("dead-letters", "--all").stdout.count("(learner)") == 30


def test_a_rollback_and_an_erasure_reach_a_later_challenger_through_forwarded_records(pipeline):
    def send(examples):
        pipeline.send(pipeline.names.examples, "s", examples, 1 - HOME)

    def count(name):
        return load_learner(model).examples if (model := pipeline.models(name).get("s")) else 0

    hers = {"x": {"who": "Zelda"}, "y": 1}
    pipeline.start("learn", "--learner", "window")
    send([hers, *EXAMPLES[:20]])
    eventually(lambda: count("learner") == 21)
    start = time_between_records()
    send(EXAMPLES[20:30])
    eventually(lambda: count("learner") == 31)
    pipeline.run("state", "rollback", "s", "--to", start)
    pipeline.run("forget", "--where", "who=Zelda")

    pipeline.start("learn", "--learner", "window", "--name", "next", "--shadow").ready()
    send(EXAMPLES[30:35])
    eventually(lambda: count("learner") == 26 and count("next") >= 26)
    assert pipeline.models("next") == pipeline.models()
    assert b"Zelda" not in pipeline.models("next")["s"]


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
