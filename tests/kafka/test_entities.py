"""Tests the feature stage on real Kafka, against the backtest and through each way in."""

import json
import time
from collections import Counter
from math import expm1
from urllib.request import urlopen

import pytest

import iblds
from harness.processes import eventually
from iblds.entities.spec import Events
from iblds.kafka.dead_letters import read_dead_letters
from iblds.sources.synthetic.payments import as_iso
from iblds.wire.messages import QueryMessage, decode
from iblds_consumers.features.admin import read_history
from iblds_consumers.relay.worker.progress_store import read_progress
from tests.entities.payments import Recorder, payments
from tests.kafka.jobs import Job, port_of


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def filled_job(pipeline, folder, count):
    """Returns a job whose topics hold 60 days up to now, and its file."""
    job, file = Job(pipeline), folder / "job.toml"
    # Without a zone, the last hours would pass for local times in the west, and wait longer.
    events, chargebacks = map(records, payments(count, end=as_iso(time.time())))
    for partition in range(6):
        pipeline.send(job.events, "k", events[partition::6], partition=partition)
    pipeline.send(job.labels, "k", chargebacks[::-1])
    pipeline.run("init", *job.topics, "--after", "5d", "--output", file)
    return job, file


def counted(pipeline, entity, feature="log_count_with_terminal"):
    history, x = read_history(pipeline.cluster), {"card": entity, "terminal": entity}
    history.describe(Events([x], [history.clock_ms + 1]))
    return x[feature]


def test_a_new_job_logs_the_features_of_the_backtest_although_its_relay_is_killed(
    pipeline, tmp_path
):
    job, file = filled_job(pipeline, tmp_path, 20_000)
    assert 'entities = ["card", "terminal"]' in file.read_text()
    first = pipeline.start("relay", file)
    eventually(
        lambda: pipeline.cluster.describe(job.names.entities) and read_history(pipeline.cluster)
    )
    first.kill()
    pipeline.start("relay", file)

    result = iblds.evaluate(file, learners={"own": Recorder()})
    expected = Counter(frozenset(x.items()) for x in result.models["own"].model.examples)
    examples = job.examples(expected.total())[: expected.total()]
    assert Counter(frozenset(example["x"].items()) for example in examples) == expected
    assert expected.total() > 18_000
    assert max(example["x"]["terminal.label_rate_7d"] for example in examples) > 0.3
    assert read_history(pipeline.cluster).saved().event_count == 20_000


@pytest.mark.slow
def test_every_way_in_gets_the_history_and_the_operator_can_change_it(pipeline, tmp_path):
    job, file = filled_job(pipeline, tmp_path, 3_000)
    file.write_text(file.read_text() + "\n[serve]\nport = 0\nallow_explain = true\n")
    run = pipeline.start("run", file, "--metrics-port", 0, "--partitions", 2)
    url = f"http://127.0.0.1:{port_of(run, 'gateway')}/streams/{job.events}"
    client = pipeline.client()

    def post(route, body):
        urlopen(f"{url}/{route}", json.dumps(body).encode(), 30).close()

    def event(id=None):
        fields = {"time": as_iso(time.time()), "card": "X", "terminal": "X", "amount": 20.0}
        return fields | ({"id": id} if id else {})

    def fraud():
        return client.ask(event(), stream=job.events, timeout=60).proba.get("true")

    def seen(id):
        """Returns how many earlier events of the card the query with this id was told of."""
        queries = (
            decode(record.value(), QueryMessage) for record in pipeline.read(job.names.queries)
        )
        *_, x = (query.x for query in queries if query.id == id)
        return round(expm1(x["card.log_count_with_terminal"]))

    usual = eventually(fraud, timeout=120)
    post("predict", [event("h1"), event("h2")])
    client.ask(event(), stream=job.events, id="c1", await_label=True)
    client.ask(event(), stream=job.events, id="only asked")
    post("predict?await_label=false", event("also only asked"))
    pipeline.send(job.events, "k", [event("t1")])
    eventually(lambda: b'"t1"' in b"".join(r.value() for r in pipeline.read(job.names.answers)))
    ids = ("h1", "h2", "c1", "only asked", "also only asked", "t1")
    assert list(map(seen, ids)) == [0, 1, 2, 3, 3, 3]

    post("labels", [{"id": "h1"}, {"id": "h2"}])
    client.send_label("c1", True, stream=job.events)
    eventually(lambda: fraud() > 5 * usual, "a positive to count as it arrives")
    before = as_iso(time.time())
    client.send_example(event() | {"card": "Y", "terminal": "Y"}, True, stream=job.events)
    eventually(lambda: job.examples(1)[-1]["x"].get("card") == "Y")
    assert counted(pipeline, "Y", "card.label_rate_45d") == pytest.approx(0.5, abs=0.01)

    def shown():
        show = pipeline.run("state", "show", job.events, "--json", check=False)
        return show.stdout and json.loads(show.stdout)

    assert eventually(shown)["entity_history"]["entities"] == 300 + 40 + 4
    pipeline.run("state", "export", job.events, tmp_path / "model")
    exported = iblds.load_learner((tmp_path / "model").read_bytes())
    assert exported.predict_proba_one(event())[True] > 5 * usual

    pipeline.run("state", "rollback", job.events, "--to", before)
    assert counted(pipeline, "Y", "card.label_rate_45d") == 0
    assert round(expm1(counted(pipeline, "X", "card.log_count_with_terminal"))) == 4
    pipeline.run("forget", "--where", "card=X")
    assert "nothing was erased" in pipeline.run("forget", "--where", "card=Z", check=False).stderr
    assert counted(pipeline, "X", "card.log_count_45d") == 0
    assert counted(pipeline, "X", "terminal.log_count_45d") > 0
    assert [letter.reason for letter in read_dead_letters(pipeline.cluster)] == []
    status = pipeline.run("status", check=False).stdout
    assert ("Nothing is wrong" in status, "still learning" in status) == (True, False)
    client.close()


def test_an_imported_model_brings_its_history(pipeline, tmp_path):
    job, file, model = Job(pipeline), tmp_path / "job.toml", tmp_path / "model"
    events, chargebacks = payments(3_000)
    result = iblds.evaluate(events, labels=chargebacks, time="time", after="5d")
    result.save(model)
    options = result.job.with_options(events_topic=job.events, labels_topic=job.labels).options()
    file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items()))
    pipeline.run("state", "import", job.events, model)
    port_of(pipeline.start("run", file, "--metrics-port", 0), "relay")
    compromised = events.merge(chargebacks["id"])["terminal"].iloc[-1]
    event = records(events[-1:])[0] | {
        "id": "new",
        "time": "2025-06-01T00:00Z",
        "terminal": compromised,
    }
    pipeline.send(job.events, "k", [event])
    (answer,) = eventually(lambda: job.messages(job.names.answers), timeout=120)
    expected = result.models["hybrid"].predict_proba_one(event)[True]
    assert answer["proba"]["true"] == pytest.approx(expected, rel=1e-3)


def test_an_event_with_no_usable_time_moves_no_clock_in_a_replay(pipeline):
    job, start = Job(pipeline), 1_700_000_000
    options = ("--id=id", "--time=at", "--label=y", "--entities=card")
    pipeline.start("relay", *job.topics, *options)

    def logged(*times):
        count = len(job.messages(job.names.queries)) + len(times)
        events = [{"id": str(at), "at": at, "card": "c"} for at in times]
        pipeline.send(job.events, "k", events)
        eventually(lambda: len(job.messages(job.names.queries)) == count, timeout=120)
        return job.messages(job.names.queries)[-1]["x"]

    eventually(lambda: pipeline.cluster.describe(job.names.entities))
    logged(as_iso(start))
    logged(None, "2099-01-01T00:00:00Z")
    assert round(expm1(logged(as_iso(start + 60))["card.log_seconds_since_last"])) == 60
    eventually(lambda: read_history(pipeline.cluster).saved().event_count == 4)
    store = read_progress(pipeline.cluster)
    sources = (source for source in store.sources() if source.topic == job.events)
    assert max(store.source_progress(source).newest for source in sources) == (start + 60) * 1_000
