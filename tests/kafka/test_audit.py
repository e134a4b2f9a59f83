"""Explains past events and exports past models, with running workers and a real broker."""

import json
import random
import time

import pytest
from confluent_kafka import TopicPartition

from harness.processes import eventually
from iblds import InvalidInputError, load_learner
from iblds.core.events import Example
from iblds.kafka.reading import offset_ranges
from iblds.wire.messages import Answer, decode
from tests.kafka.control import EXAMPLES, has_model, time_between_records
from tests.kafka.jobs import Job
from tests.kafka.test_clusters import configure
from tests.kafka.test_gateway import GatewayClient, serve
from tests.support import one_line_error, trained

DAY_MS = 86_400_000


def sales(ids, **fields):
    sizes = (random.Random(id).random() for id in ids)
    return [
        {"id": id, "size": size, "who": f"c{number % 7}", **fields}
        for number, (id, size) in enumerate(zip(ids, sizes, strict=True))
    ]


def teach(job, events, count):
    job.pipeline.send(job.events, None, events)
    job.pipeline.send(job.labels, None, [event | {"y": event["size"] > 0.7} for event in events])
    job.examples(count)


def answer_to(job, event):
    def answers():
        every = (decode(record.value(), Answer) for record in job.pipeline.read(job.names.answers))
        return [answer for answer in every if answer.id == event["id"]]

    count = len(answers())
    job.pipeline.send(job.events, None, [event])
    return eventually(lambda: answers()[count:])[0]


def explained(pipeline, id, *options, count=1):
    """Waits until the relay has stored the answers, and returns what `explain` says."""

    def lines():
        output = pipeline.run("explain", id, "--json", *options, check=False).stdout
        shown = list(map(json.loads, output.splitlines()))
        return len(shown) == count and all(line["answered"] for line in shown) and shown

    return eventually(lines, f"the trail of {id}")


def refusal(pipeline, *arguments):
    done = pipeline.run(*arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return one_line_error(done)


def wait_for_model(pipeline, examples, stream="s"):
    with pipeline.client() as client:
        eventually(lambda: client.ask({}, stream=stream).examples == examples)


def retention_days(pipeline, topic):
    return int(pipeline.cluster.config_of(topic)["retention.ms"]) / DAY_MS


def test_an_answer_is_reproduced_after_a_restart_a_rollback_a_promotion_and_a_reset(pipeline):
    job, names = Job(pipeline), pipeline.names
    decision = "--positive", "true", "--threshold", 0.4, "--blocking"
    options = "learn", "--learner", "hybrid", "--reasons", 1, *decision
    learner = pipeline.start(*options)
    shadow = pipeline.start("learn", "--name", "next", "--shadow", *decision)
    relay = pipeline.start("relay", *job.topics, "--label", "y", "--stream", "s", "--blocking")
    for worker in (learner, shadow, relay):
        worker.ready()
    teach(job, sales(range(200)), 200)
    wait_for_model(pipeline, 200)
    hers = {"id": "big", "size": 0.93, "who": "Zelda\x1b[2J"}
    served = [answer_to(job, hers), answer_to(job, {"id": "small", "size": 0.1, "who": "c1"})]
    assert [answer.features and answer.features[0].feature for answer in served] == ["size", None]

    assert learner.stop() == 0
    pipeline.start(*options).ready()
    start = time_between_records()
    teach(job, sales(range(200, 300)), 300)
    wait_for_model(pipeline, 300)
    served.append(answer_to(job, {"id": "later", "size": 0.6, "who": "c2"}))
    pipeline.run("state", "rollback", "s", "--to", start)
    served.append(answer_to(job, {"id": "back", "size": 0.6, "who": "c2"}))
    pipeline.run("promote", "next")
    served.append(answer_to(job, {"id": "new", "size": 0.95, "who": "c2"}))
    pipeline.run("state", "reset", "s")
    assert len({answer.model_version for answer in served[1:]}) == 4

    shown = {answer.id: explained(pipeline, answer.id)[0] for answer in served}
    for answer in served:
        line = shown[answer.id]
        assert line["rebuilt"]["proba"] == line["proba"] == answer.proba
        assert (line["model_version"], line["learner"]) == (answer.model_version, answer.learner)
        assert (line["y"], line["threshold"], line["other_answers"]) == (answer.y, 0.4, [])
    assert [shown[id]["label_state"] for id in ("big", "small")] == ["blocked", "waiting"]
    big, small, new = (shown[id]["reasons"][0] for id in ("big", "small", "new"))
    assert {big["feature"], small["feature"], new["feature"]} == {"size"}
    assert min(big["effect"], new["effect"]) > 0 > small["effect"]
    assert big["effect"] == served[0].features[0].effect
    text = pipeline.run("explain", "big").stdout
    assert all(part in text for part in ("true, and blocked", "(as served)", "Zelda\\x1b[2J"))
    assert {
        retention_days(pipeline, topic) for topic in (names.examples, names.history("next"))
    } == {64}

    pipeline.run("forget", "--where", f"who={hers['who']}", "--id", "new")
    for id in ("big", "new"):
        assert "was erased" in refusal(pipeline, "explain", id)
    assert "is unknown" in refusal(pipeline, "explain", "nobody")
    pipeline.run("forget", "--where", "who=c5")
    (after,) = explained(pipeline, "small")
    assert after["proba"] == served[1].proba
    assert after["rebuilt"]["is_as_served"] or "iblds forget" in after["caveat"]

    for topic in (names.examples, names.history("learner")):
        ranges = offset_ranges(pipeline.cluster, topic).items()
        ends = [TopicPartition(topic, number, offsets.stop) for number, offsets in ranges]
        for request in pipeline.cluster.admin.delete_records(ends).values():
            request.result(30)
    (lost,) = explained(pipeline, "small")
    assert (lost["rebuilt"], lost["features"]) == (None, {"size": 0.1, "who": "c1"})
    assert "cannot be rebuilt" in lost["caveat"]


@pytest.mark.long
def test_streams_repeats_and_posted_events_have_the_features_that_were_served(pipeline, tmp_path):
    job, file = Job(pipeline), tmp_path / "job.toml"
    file.write_text(
        f'positive = "true"\n[relay]\nevents_topic = "{job.events}"\n'
        f'labels_topic = "{job.labels}"\nlabel = "y"\nstream_field = "shop"\nentities = ["who"]\n'
        '[learn]\nlearner = "window"\n'
    )
    pipeline.start("relay", file).ready()
    pipeline.start("learn", file).ready()
    teach(job, sales(range(60), shop="a") + sales(range(60), shop="b"), 120)
    wait_for_model(pipeline, 60, "a"), wait_for_model(pipeline, 60, "b")
    before = time_between_records()
    events = [
        {"id": "x", "size": size, "who": "c1", "shop": shop}
        for shop, size in (("a", 0.9), ("b", 0.2), ("a", 0.3))
    ]
    served = [answer_to(job, event) for event in events]
    shown = explained(pipeline, "x", file, count=3)
    assert [line["rebuilt"]["proba"] for line in shown] == [answer.proba for answer in served]
    assert [line["label_state"] for line in shown] == ["waiting", "waiting", "repeat"]
    assert any(name.startswith("who.") for name in shown[0]["features"])
    assert explained(pipeline, "x", "--stream", "b")[0]["features"]["size"] == 0.2
    pipeline.run("state", "export", "a", tmp_path / "then.model", "--to", before)
    then = load_learner((tmp_path / "then.model").read_bytes())
    with pytest.raises(InvalidInputError, match=r"no entity history.*'who\."):
        then.predict_one(events[0])
    proba = then.predict_proba_one(shown[0]["features"])
    assert {str(y).lower(): share for y, share in proba.items()} == served[0].proba

    gateway = GatewayClient(serve(pipeline, file).port)
    event = {"id": "web", "size": 0.9, "who": "c2", "shop": "a"}
    status, by_http = gateway.call("/streams/a/predict?reasons=true", event)
    assert (status, "neighbors" in by_http) == (200, False)
    with pipeline.client() as client:
        asked = client.ask({"size": 0.1, "who": "c3"}, stream="b", id=7_000, await_label=True)
        client.send_label(7_000, False, stream="b")
    (web,) = explained(pipeline, "web")
    assert (web["rebuilt"]["proba"], web["reasons"]) == (by_http["proba"], by_http["features"])
    eventually(lambda: explained(pipeline, 7_000)[0]["label_state"] == "labelled")
    (posted,) = explained(pipeline, 7_000)
    assert (posted["rebuilt"]["proba"], posted["label"]) == (asked.proba, False)


def test_an_event_outlasts_its_wait_and_then_expires(pipeline):
    job, names = Job(pipeline), pipeline.names
    assert "has no relay" in refusal(pipeline, "explain", "1")
    configure(pipeline, names.history("learner"), {"retention.ms": str(5 * DAY_MS)})
    options = "relay", "--events-topic", job.events, "--label", "y", "--time", "at", "--after", "1s"
    relay = pipeline.start(*options, "--audit-retention", "90d").ready()
    pipeline.send(job.events, None, [{"id": 1, "a": 1, "at": "2020-01-01T00:00Z", "y": 1}])
    job.examples(1)
    pipeline.send(job.events, None, [{"id": 2, "a": 2, "at": "2020-01-02T00:00Z", "y": 1}])
    eventually(lambda: pipeline.read(names.past_ids), "the join to be done with the first event")
    assert relay.stop() == 0
    assert [logged["advice"].split()[0] for logged in relay.events("check the topic")] == [
        names.history("learner")
    ]
    assert json.loads(pipeline.run("explain", 1, "--json").stdout)["label"] == 1
    assert retention_days(pipeline, names.examples) == 92

    time.sleep(1)
    pipeline.start(*options, "--audit-retention", "1s")
    eventually(
        lambda: (
            not [record for record in pipeline.read(names.pending) if b'"a":1' in record.value()]
        )
    )
    for id in (1, 2):
        assert "has expired" in refusal(pipeline, "explain", id)
    assert "is unknown" in refusal(pipeline, "explain", 3)
    assert retention_days(pipeline, names.examples) == 7


def test_an_export_of_the_past_leaves_the_live_model_and_brings_back_no_erased_data(
    pipeline, tmp_path
):
    topic, file = pipeline.names.examples, tmp_path / "past.model"

    def exported(time):
        pipeline.run("state", "export", "s", file, "--to", time)
        return file.read_bytes()

    pipeline.start("learn").ready()
    times = [time_between_records()]
    for part in (EXAMPLES[:300], EXAMPLES[300:500]):
        pipeline.send(topic, "s", part)
        times.append(time_between_records())
    has_model(pipeline, EXAMPLES[:500])
    pipeline.run("state", "rollback", "s", "--to", times[1])
    pipeline.send(topic, "s", EXAMPLES[500:600])
    times.append(time_between_records())
    live = EXAMPLES[:300] + EXAMPLES[500:600]
    for moment, examples in zip(times[1:], (EXAMPLES[:300], EXAMPLES[:500], live), strict=True):
        assert exported(moment) == trained(examples)[0].to_bytes()
    has_model(pipeline, live)
    assert "had no model then" in refusal(pipeline, "state", "export", "s", file, "--to", times[0])

    pipeline.send(topic, "s", [Example({"x1": 0.5, "x2": 0.5, "who": "Zelda"}, 1)])
    before = time_between_records()
    assert b"Zelda" in exported(before)
    pipeline.run("forget", "--where", "who=Zelda")
    assert b"Zelda" not in exported(before)
    assert load_learner(file.read_bytes()).examples == 401


@pytest.mark.long
def test_no_model_is_rebuilt_across_a_reset_with_no_worker(pipeline, tmp_path):
    job, export = Job(pipeline), ("state", "export", "s", tmp_path / "past.model", "--to")
    learner = pipeline.start("learn").ready()
    pipeline.start("relay", *job.topics, "--label", "y", "--stream", "s").ready()
    teach(job, sales(range(50)), 50)
    wait_for_model(pipeline, 50)
    before = time_between_records()
    assert learner.stop() == 0
    pipeline.run("state", "reset", "s")
    teach(job, sales(range(50, 80)), 80)
    assert "had no model then" in refusal(pipeline, *export, time_between_records())
    pipeline.run(*export, before)
    assert load_learner((tmp_path / "past.model").read_bytes()).examples == 50


@pytest.mark.long
def test_a_regression_is_explained_and_gets_no_reasons_from_a_later_learner(pipeline):
    job, task = Job(pipeline), ("--task", "regression")
    learner = pipeline.start(
        "learn", "--learner", "hybrid", "--quantiles", "0.1,0.9", *task
    ).ready()
    pipeline.start("relay", *job.topics, "--label", "y", "--stream", "s", *task).ready()
    for ids in (range(150), range(150, 200)):  # null answers do not calibrate the quantiles
        pipeline.send(job.events, None, events := sales(ids))
        pipeline.send(job.labels, None, [{"id": e["id"], "y": 100 * e["size"]} for e in events])
        wait_for_model(pipeline, ids.stop)
    served = answer_to(job, {"id": "big", "size": 0.93, "who": "c1"})
    (shown,) = explained(pipeline, "big")
    assert shown["rebuilt"] == {"proba": {}, "number": served.y, "is_as_served": True}
    assert (shown["y"], shown["quantiles"]) == (served.y, served.quantiles)
    assert (shown["reasons"][0]["feature"], shown["reasons"][0]["effect"] > 20) == ("size", True)
    text = pipeline.run("explain", "big").stdout
    for part in ("(as served)", "effects on the number", f"0.9: {served.quantiles['0.9']:.6g}"):
        assert part in text

    assert learner.stop() == 0
    pipeline.run("state", "reset", "--all")
    pipeline.start("learn", "--learner", "hybrid:window=64", *task).ready()
    wait_for_model(pipeline, 200)
    (shown,) = explained(pipeline, "big")
    assert (shown["y"], shown["reasons"]) == (served.y, None)
    assert "options" in shown["caveat"]


@pytest.mark.long
def test_your_own_model_is_imported_only_on_request(pipeline, tmp_path):
    spec, file = "river.dummy:PriorClassifier", tmp_path / "past.model"
    pipeline.variables["IBLDS_STATE_KEY"] = "k" * 32
    learner = pipeline.start("learn", "--learner", spec).ready()
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[:20])
    export = "state", "export", "s", file, "--to", time_between_records()
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[20:40])
    wait_for_model(pipeline, 40)
    assert learner.stop() == 0
    assert f"--learner {spec}" in refusal(pipeline, *export)
    pipeline.run(*export, "--learner", spec)
    imported = pipeline.run("state", "import", "copy", file)
    assert "(20 examples)" in imported.stderr
