"""Tests a job with quantiles on Kafka, from its answers to its metrics and its exported model."""

import json

import iblds
from harness.processes import eventually
from iblds.core.times import now
from iblds_cli.demo.scrape import fetch
from iblds_producers import Client
from tests.kafka.jobs import Job, port_of
from tests.kafka.test_gateway import GatewayClient, serve
from tests.learners.test_quantiles import trips


def test_each_way_in_gets_quantiles_and_the_served_ones_are_scored(pipeline, tmp_path):
    job, file, path = Job(pipeline), tmp_path / "job.toml", tmp_path / "model"
    records = trips(900).to_dict("records")
    # Recent events would be answered too, and a late answer of the trained model would be scored.
    producer, an_hour_ago = pipeline.cluster.producer(), now() - 3_600_000
    for at, record in enumerate(records):
        producer.produce(job.events, json.dumps({"id": at} | record), "k", timestamp=an_hour_ago)
    assert producer.flush(60) == 0
    options = ("--label", "minutes", "--task", "regression", "--quantiles", "0.9,0.5")
    pipeline.run("init", "--events-topic", job.events, "--output", file, *options)
    assert iblds.Job.from_file(file).target.quantiles == ("0.5", "0.9")
    run = pipeline.start("run", file, "--metrics-port", 0)
    web = GatewayClient(serve(pipeline, file, "--timeout", 30).port)
    job.examples(900)
    x = {"rider": "tourist", "wind": 0.5}

    def answer():
        return web.answer(x, job.events, "?await_label=false")

    eventually(lambda: answer()["examples"] == 900)
    quantiles = answer()["quantiles"]
    assert 10 < quantiles["0.5"] < quantiles["0.9"]
    pipeline.send(job.events, "k", [{"id": "new"} | x])
    answers = eventually(lambda: [a for a in job.messages(job.names.answers) if a["id"] == "new"])
    assert answers[0]["quantiles"] == quantiles
    with Client(pipeline.address, prefix=pipeline.names.prefix) as client:
        assert client.ask(x, stream=job.events, timeout=60).quantiles == quantiles

    def exported():
        done = pipeline.run("state", "export", job.events, path, check=False)
        model = done.returncode == 0 and iblds.load_learner(path.read_bytes())
        return model and model.examples == 900 and model

    assert eventually(exported).predict_quantiles_one(x) == quantiles

    pipeline.send(job.events, "k", [{"id": "new", "minutes": quantiles["0.5"] + 8}])

    def served_losses():
        lines = fetch(port_of(run, "metrics"), "/metrics").splitlines()
        return [line for line in lines if line.startswith("iblds_served_pinball_loss{")]

    (of_median,) = (line for line in eventually(served_losses) if 'level="0.5"' in line)
    assert round(float(of_median.split()[-1]), 6) == 4
    assert pipeline.read(job.names.dead_letters) == []
