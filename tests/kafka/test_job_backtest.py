"""Tests that a job does on Kafka what its backtest says."""

import asyncio
import json
from random import Random

import pytest

import iblds
from harness.processes import eventually
from iblds.kafka.reading import offset_ranges
from iblds.learners.saved import with_job
from iblds_producers import AsyncClient
from tests.evaluation.histories import CHARGEBACKS, Recorder, at, payments
from tests.kafka.jobs import Job

VERDICTS = CHARGEBACKS | {"label": "fraud", "label_on_arrival": None, "default_label": None}


def untidy_history():
    """Has repeated events and labels, early, late and unmatched labels, and a record to refuse."""
    events, labels = payments(300)
    events += [events[5] | {"at": at(6), "amount": 1}, {"at": at(7), "amount": 2}]
    labels += [
        {"payment": f"t{n}", "reported": at(n + hours)} for n, hours in enumerate((-2, 72, 73))
    ]
    labels += [label | {"reported": label["reported"][:17] + "59Z"} for label in labels[:5]]
    labels += [{"payment": "unknown", "reported": at(9)}]
    labels = [label | {"fraud": number % 3} for number, label in enumerate(labels)]
    # The last event ends the wait of all others.
    return [*events, events[0] | {"tx": "last", "at": at(999)}], Random(0).sample(
        labels, len(labels)
    )


def send_history(job, events, labels):
    for event in events:
        job.pipeline.outbox.send(
            job.events, event.get("tx", "").encode(), json.dumps(event).encode()
        )
    job.pipeline.send(job.labels, "k", labels)


def all_offsets(pipeline):
    topics = pipeline.cluster.admin.list_topics(timeout=10).topics
    job_topics = (topic for topic in topics if topic.startswith(pipeline.names.prefix))
    return {topic: offset_ranges(pipeline.cluster, topic) for topic in job_topics}


def as_arguments(options):
    return [
        f"--{k.replace('_', '-')}={str(v).lower()}" for k, v in options.items() if v is not None
    ]


@pytest.mark.parametrize("options", [CHARGEBACKS, VERDICTS], ids=["default label", "verdicts"])
def test_the_relay_and_the_backtest_make_the_same_examples(pipeline, options):
    job, (events, labels) = Job(pipeline), untidy_history()
    send_history(job, events, labels)
    options = options | {"events_topic": job.events, "labels_topic": job.labels}
    definition, before = iblds.Job.from_options(**options), all_offsets(pipeline)

    class Classifier(Recorder):
        def predict_one(self, x):
            return None

    def examples_of(data, **more):
        result = iblds.evaluate(data, learners={"recorder": Classifier()}, **more)
        return result.models["recorder"].model.examples, result.notes

    kafka = {"bootstrap_servers": pipeline.address, "prefix": pipeline.names.prefix}
    of_topics, notes = examples_of(definition, **kafka)
    assert all_offsets(pipeline) == before, "the backtest writes nothing"
    assert any("1 would be dead letters" in note for note in notes)
    assert examples_of(events, labels=labels, config=definition, skip_bad_rows=True)[0] == of_topics

    pipeline.start("relay", *as_arguments(options))
    relayed = sorted(job.examples(len(of_topics)), key=lambda example: example["labelled_ms"])
    assert [(example["x"], example["y"]) for example in relayed] == of_topics
    assert len(of_topics) > 30


def test_a_job_from_options_learns_with_hybrid_and_exports_its_answers(pipeline, tmp_path):
    job, (events, labels) = Job(pipeline), payments(400)
    send_history(job, events, labels)
    options = CHARGEBACKS | {"categorical": "shop.mcc", "positive": True, "threshold": 0.05}
    arguments = [*job.topics, *as_arguments(options)]
    summary = json.loads(pipeline.run("evaluate", *arguments, "--json").stdout)
    assert (summary["learner"], summary["events"]) == ("hybrid", 400)

    pipeline.start("run", *arguments, "--no-blocking", "--metrics-port", 0)
    count, path = len(job.examples(400)), tmp_path / "model"

    def exported():
        done = pipeline.run("state", "export", job.events, path, check=False)
        model = done.returncode == 0 and iblds.load_learner(path.read_bytes())
        return model and model.examples == count and model

    model = eventually(exported)
    new = [event | {"tx": f"new{n}", "at": at(399)} for n, event in enumerate(events[:60])]
    pipeline.send(job.events, "k", new)
    eventually(lambda: len(job.messages(job.names.answers)) == 60)
    answers = {answer["id"]: answer for answer in job.messages(job.names.answers)}
    assert model.name == "hybrid"
    for event in new:
        answer = answers[event["tx"]]
        assert model.predict_one(event) == answer["y"]
        assert model.predict_proba_one(event)[True] == pytest.approx(answer["proba"]["true"])
    pipeline.run("state", "import", "copy", path)
    eventually(lambda: pipeline.models().get("copy") == with_job(path.read_bytes(), None))


@pytest.mark.parametrize("options", [CHARGEBACKS, VERDICTS], ids=["default label", "verdicts"])
def test_a_job_goes_on_from_where_an_imported_model_has_learned(pipeline, tmp_path, options):
    job, (events, labels), path = Job(pipeline), untidy_history(), tmp_path / "model"
    send_history(job, events, labels)
    definition = iblds.Job.from_options(**options, learner="iblds")

    def model_of(events, labels):
        result = iblds.evaluate(events, labels=labels, config=definition, skip_bad_rows=True)
        return result.models["iblds"]

    whole = model_of(events, labels)
    earlier = model_of(
        [event for event in events if event["at"] < at(200)],
        [label for label in labels if label["reported"] < at(200)],
    )
    assert 0 < earlier.examples < whole.examples
    path.write_bytes(earlier.to_bytes())
    assert "a job will skip" in pipeline.run("state", "import", job.events, path).stderr
    pipeline.start("relay", *job.topics, *as_arguments(options))
    worker = pipeline.start("learn")
    job.examples(whole.examples)
    worker.reaches("worker_records_total", whole.examples)
    assert worker.stop() == 0
    pipeline.run("state", "export", job.events, path)
    exported = iblds.load_learner(path.read_bytes())
    assert exported.examples == whole.examples
    assert exported.job.learned_until == whole.job.learned_until


def test_the_clients_get_the_label_policy_of_the_job(pipeline):
    job, x = Job(pipeline), {"amount": 5, "note": "private"}
    options = "--label", "fraud", "--ignore", "note", "--after", "1h"
    pipeline.start("relay", *job.topics, *options).ready()
    pipeline.start("learn")

    async def use_async_client():
        async with AsyncClient(pipeline.address, prefix=pipeline.names.prefix) as client:
            await client.ask(x, stream=job.events, id="b", await_label=True, timeout=60)
            await client.send_label("a", "yes", stream=job.events)

    with pipeline.client() as client:
        client.ask(x, stream=job.events, id="a", await_label=True, timeout=60)
        client.send_label("b", "no", stream=job.events)
        client.ask(x, stream=job.events, id="c", await_label=True)
    asyncio.run(use_async_client())
    pipeline.send(job.labels, "k", [{"id": "c", "fraud": "yes"}])
    examples = {example["id"]: (example["x"], example["y"]) for example in job.examples(3)}
    features = {"amount": 5}
    assert examples == {"a": (features, "yes"), "b": (features, "no"), "c": (features, "yes")}
