"""Today's `iblds run` goes on from the topics that a release left in Kafka."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from harness.pipeline import Pipeline
from harness.processes import eventually
from iblds import load_learner
from iblds.kafka.topics import ensure_topic
from iblds_cli.demo.scrape import fetch, scrape
from tests.conftest import QUICK_WORKERS
from tests.formats.recorded import JOBS, ONE_STREAM, close_to
from tests.formats.restoring import restore


@pytest.fixture
def empty_pipeline(kafka):
    with Pipeline(kafka, partitions=None, **QUICK_WORKERS) as pipeline:
        yield pipeline


def write_job_file(folder, text):
    path = folder / "job.toml"
    path.write_text(text)
    return path


def start_job(pipeline, job_file):
    """Returns `iblds run` and its stages' ports once all are ready. Fails at once if it stops."""
    run = pipeline.start("run", job_file, "--metrics-port", 0)

    def ready_ports():
        assert run.process.poll() is None, "".join(run.lines[-20:])
        ports = {event["consumer"]: event["port"] for event in run.events("worker started")}
        return len(ports) == 3 and all(fetch(port, "/readyz") for port in ports.values()) and ports

    return run, eventually(ready_ports, "the relay, the learner and the metrics consumer", 180)


def export(pipeline, stream, path):
    pipeline.run("state", "export", stream, path)
    return load_learner(path.read_bytes())


def hold_waits(pipeline, payment, chargeback):
    """Sends both records in a transaction that stays open. No wait ends until it is committed."""
    prefix = pipeline.names.prefix
    producer = pipeline.cluster.producer(
        {"transactional.id": f"{prefix}.shop", "transaction.timeout.ms": 300_000}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(f"{prefix}.payments", json.dumps(payment))
    producer.produce(f"{prefix}.chargebacks", json.dumps(chargeback))
    assert producer.flush(60) == 0
    return producer


def relayed(pipeline, topic):
    """Returns the relay's messages. They are JSON, unlike commands and the client's queries."""
    values = (record.value() for record in pipeline.read(topic))
    return [json.loads(value) for value in values if value.startswith(b"{")]


def samples_of_totals(port):
    lines = (line.split() for line in (fetch(port, "/metrics") or "").splitlines())
    return {words[0]: float(words[1]) for words in lines if "_total{" in words[0]}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_workers_go_on_from_a_released_job(empty_pipeline, job, tmp_path):
    pipeline, names, stream = empty_pipeline, empty_pipeline.names, job["stream"]
    restore(pipeline, job["kafka"])
    waiting = [event for event in job["waiting"] if event["id"] != job["erased"]]
    labelled_now = next(event for event in waiting if not event["y"])
    # The new payment moves the relay's clock to today, which ends the shortened wait of all others.
    shop = hold_waits(
        pipeline,
        {"payment_id": "new", "time": datetime.now(UTC).isoformat(), "amount": 5.0},
        {"payment_id": labelled_now["id"], "time": labelled_now["time"]},
    )
    text = job["job_file"].replace(job["kafka"]["prefix"], names.prefix).replace("3650d", "30d")
    run, ports = start_job(pipeline, write_job_file(tmp_path, text))

    with pipeline.client() as client:
        for x, recorded in zip(job["queries"], job["answers"], strict=True):
            answer = client.ask(x, stream=stream, id=recorded["id"], timeout=60)
            expected = recorded | {"proba": close_to(recorded["proba"]), "threshold": 0.3}
            # A model version depends on the id of the examples topic, which is a new one here.
            expected["model_version"] = answer.model_version
            assert msgspec.to_builtins(answer) == expected
    totals = {key: value for key, value in job["series"].items() if "_total{" in key}
    eventually(lambda: stream in scrape(ports["metrics"]), "the restored metrics")
    assert samples_of_totals(ports["metrics"]).items() >= totals.items()

    shop.commit_transaction(60)
    count = len(job["learned"]) + len(waiting)
    eventually(lambda: scrape(ports["metrics"])[stream]["examples_total"] >= count, "the examples")
    eventually(lambda: scrape(ports["relay"])[""]["relay_waiting_events"] == 1, "the new payment")
    assert scrape(ports["relay"])[""]["relay_events_total:erased"] == 1
    figures = scrape(ports["metrics"])[stream]
    served_before = sum(value for key, value in totals.items() if "iblds_served_total" in key)
    assert figures["examples_total"] == count
    assert figures["served_total"] == served_before + len(waiting)
    assert run.stop() == 0

    examples = [own for own in relayed(pipeline, names.examples) if "provisional" not in own]
    ids = job["learned"] + [event["id"] for event in waiting]
    assert sorted(example["id"] for example in examples) == sorted(ids)
    for example, event in zip(examples[len(job["learned"]) :], waiting, strict=True):
        assert (example["id"], example["y"]) == (event["id"], event["y"] or event is labelled_now)
        assert example["served"]["y"] == event["served"]["y"]
        assert example["served"]["proba"] == close_to(event["served"]["proba"])
    queried = [query["id"] for query in relayed(pipeline, names.queries)]
    assert {queried.count(event["id"]) for event in waiting} == {1}
    learner = export(pipeline, stream, tmp_path / "after.model")
    assert (learner.name, learner.examples) == (job["answers"][0]["learner"], count)
    assert pipeline.read(names.dead_letters) == []


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_model_that_a_released_job_exported_answers_as_the_job_did(job):
    learner = load_learner(job["model"])
    assert learner.examples == len(job["learned"])
    for x, recorded in zip(job["queries"], job["answers"], strict=True):
        proba = {json.dumps(label): share for label, share in learner.predict_proba_one(x).items()}
        assert proba == close_to(recorded["proba"])


def test_workers_go_on_from_a_model_of_a_whole_partition(empty_pipeline, pipeline, tmp_path):
    """Release 0.2 could keep one model for each partition. Users export those into jobs."""
    restore(empty_pipeline, ONE_STREAM["kafka"])
    queries, path = ONE_STREAM["queries"], tmp_path / "partition.model"
    for stream in ("all", "all/1"):
        learner, recorded = export(empty_pipeline, stream, path), ONE_STREAM["streams"][stream]
        assert learner.examples == recorded["examples"]
        assert [learner.predict_one(x) for x in queries] == recorded["predicted"]
        for x, proba in zip(queries, recorded["proba"], strict=True):
            assert list(learner.predict_proba_one(x).values()) == close_to(proba)

    orders = f"{pipeline.names.prefix}.orders"
    ensure_topic(pipeline.cluster, orders, 1)
    job_file = write_job_file(
        tmp_path,
        f'[relay]\nevents_topic = "{orders}"\nstream = "orders"\nid = "order"\nlabel = "kind"\n'
        '[learn]\nlearner = "iblds"\n',
    )
    pipeline.run("state", "import", "orders", path, "--config", job_file)
    run, ports = start_job(pipeline, job_file)
    pipeline.send(orders, None, ({"order": number, **x} for number, x in enumerate(queries)))
    eventually(lambda: len(pipeline.read(pipeline.names.answers)) >= len(queries), "the answers")
    answers = [json.loads(record.value()) for record in pipeline.read(pipeline.names.answers)]
    assert [answer["y"] for answer in answers] == recorded["predicted"]
    assert {answer["examples"] for answer in answers} == {recorded["examples"]}
    pipeline.send(orders, None, [{"order": "labelled", "size": 0.5, "kind": "low"}])
    eventually(lambda: scrape(ports["metrics"]).get("orders", {}).get("examples_total"), "a label")
    assert run.stop() == 0
    assert export(pipeline, "orders", tmp_path / "job.model").examples == recorded["examples"] + 1
