"""Tests a job with --weight on Kafka, by each way in."""

from random import Random

import iblds
from harness.processes import eventually
from iblds.wire.messages import ExampleMessage, decode
from iblds_consumers.control.commands import is_command
from iblds_producers import Client
from tests.kafka.jobs import Job
from tests.support import one_line_error


def test_weights_pass_through_the_relay_to_the_model(pipeline, tmp_path):
    job, file, random = Job(pipeline), tmp_path / "job.toml", Random(0)
    labels = [random.random() < 0.5 for _ in range(400)]
    events = [{"id": i, "a": random.random(), "w": 1 if y else 9} for i, y in enumerate(labels)]
    pipeline.send(job.events, "k", [*events, {"id": 400, "a": 0.5, "w": -1}])
    pipeline.send(job.labels, "k", [{"id": i, "label": y} for i, y in enumerate(labels)])
    pipeline.run("init", *job.topics, "--weight", "w", "--output", file)
    assert iblds.Job.from_file(file).fields.weight == "w"
    pipeline.start("run", file, "--metrics-port", 0)
    job.examples(400)
    with Client(pipeline.address, prefix=pipeline.names.prefix) as client:
        client.send_example({"a": 0.5}, False, stream=job.events, id="sent", w=7)
        client.ask({"a": 0.5}, stream=job.events, id="asked", await_label=True, w=8, timeout=60)
        client.send_label("asked", False, stream=job.events)

        def ask():
            answer = client.ask({"a": 0.5, "w": 3}, stream=job.events, timeout=60)
            return answer.examples == 402 and answer

        answer = eventually(ask)
    assert answer.proba["true"] < 0.25
    assert answer.warning is None
    records = pipeline.read(job.names.examples)
    examples = [
        decode(record.value(), ExampleMessage) for record in records if not is_command(record)
    ]
    weights = {event["id"]: event["w"] for event in events} | {"sent": 7, "asked": 8}
    assert {example.id: example.weight for example in examples if example.x} == weights
    assert all(example.x.keys() == {"a"} for example in examples if example.x)
    (refused,) = pipeline.read(job.names.dead_letters)
    assert "the field 'w' of --weight must be a number" in str(refused.headers())
    backtest = iblds.evaluate(file, bootstrap_servers=pipeline.address)
    assert backtest.models["hybrid"].predict_proba_one({"a": 0.5})[True] < 0.25
    challenger = pipeline.run("learn", file, "--name", "other", "--learner", "blend", check=False)
    assert "blend cannot learn from weights" in one_line_error(challenger)
