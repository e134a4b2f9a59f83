"""Tests lookups on real Kafka, against the backtest and through each way in."""

import json
import time
from collections import Counter
from urllib.request import urlopen

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

import iblds
from harness.processes import eventually
from iblds.kafka.topics import TopicKind, ensure_topic
from iblds.sources.synthetic.payments import as_iso
from iblds.wire.messages import QueryMessage, decode, is_enriched
from tests.entities.payments import Recorder, payments
from tests.kafka.jobs import Job, port_of
from tests.kafka.test_entities import records

DAY_MS = 86_400_000


class JobWithTables(Job):
    """Payments of the last 60 days, a compacted topic of cards, and Debezium's terminals."""

    def __init__(self, pipeline, count):
        super().__init__(pipeline)
        self.cards, self.terminals = (
            f"{self.names.prefix}.{table}" for table in ("cards", "terminals")
        )
        self.lookups = ("--lookup", f"{self.cards}:card", "--lookup", f"{self.terminals}:terminal")
        for topic in (self.cards, self.terminals):
            ensure_topic(pipeline.cluster, topic, 3, TopicKind.STATE)
            # Compaction between the job and the backtest would change what they read.
            config = {"min.compaction.lag.ms": 100 * DAY_MS, "max.compaction.lag.ms": 200 * DAY_MS}
            set_config(pipeline.cluster, topic, config)
        self.start_ms = int(time.time() * 1_000) - 60 * DAY_MS
        events, chargebacks = map(records, payments(count, end=as_iso(time.time())))
        pipeline.send(self.events, "k", events)
        pipeline.send(self.labels, "k", chargebacks)

    def write_card(self, day, card, row):
        value, time_ms = row and json.dumps(row), self.start_ms + day * DAY_MS
        self.pipeline.outbox.producer.produce(self.cards, value, card, timestamp=time_ms)

    def change_terminal(self, day, op, terminal, **row):
        key, source = {"code": terminal}, {"ts_ms": self.start_ms + day * DAY_MS}
        rows = {"before": key, "after": None} if op == "d" else {"after": key | row}
        values = [{"op": op, "source": source, **rows}, *[None] * (op == "d")]
        self.pipeline.send(self.terminals, json.dumps(key), values)


def set_config(cluster, topic, config):
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in config.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    cluster.admin.incremental_alter_configs([resource])[resource].result()


@pytest.mark.parametrize("entities", ["none", pytest.param("cards.bank", marks=pytest.mark.long)])
def test_a_new_job_logs_the_rows_of_the_backtest(pipeline, tmp_path, entities):
    job, file = JobWithTables(pipeline, 3_000), tmp_path / "job.toml"
    # The events' cards come last in a long topic, so the events would overtake them.
    for number in reversed(range(90_000)):
        row = {"bank": f"b{number % 9}", "limit": 1, "holder": f"Ann {number}"}
        job.write_card(5, f"c{number}", None if 300 < number < 80_000 else row)
    for number in range(100):
        job.write_card(20, f"c{number}", {"bank": "b0", "limit": 2} if number % 2 else None)
    for number in range(30):
        job.change_terminal(10, "r", f"t{number}", kind="old", opened="2020-01-01")
    job.change_terminal(20, "c", "t35", kind="new")
    job.change_terminal(30, "u", "t1", kind="updated")
    job.change_terminal(40, "d", "t2")
    pipeline.send(job.cards, "c3", [b"{broken"])
    options = (*job.topics, *job.lookups, "--entities", entities, "--after", "5d")
    pipeline.run("init", *options, "--ignore", "terminal", "--output", file)
    assert "Left out: cards.holder: nearly every value is new" in file.read_text()
    relay = pipeline.start("relay", file)

    result = iblds.evaluate(file, learners={"own": Recorder()})
    expected = Counter(frozenset(x.items()) for x in result.models["own"].model.examples)
    xs = [example["x"] for example in job.examples(expected.total())[: expected.total()]]
    present = ((item for item in x.items() if item[1] is not None) for x in xs)
    assert Counter(map(frozenset, present)) == expected
    assert {x.get("cards.limit") for x in xs} == {None, 1, 2}
    assert {x.get("terminals.kind") for x in xs} == {None, "old", "new", "updated"}
    assert not {"terminal", "cards.holder", "terminals.code", "terminals.opened"} & xs[-1].keys()
    for counts in result.table[0]["lookups"]:
        assert counts["current"] > counts["later"] > 100 < counts["no_row"]
    assert any(f"would be dead letters, such as {job.cards}[" in note for note in result.notes)
    assert eventually(lambda: pipeline.read(job.names.dead_letters))
    if entities != "none":  # a restart rebuilds the tables
        relay.kill()
        job.change_terminal(59, "u", "t1", kind="while stopped")
        pipeline.send(
            job.events,
            "k",
            [{"id": "new", "time": as_iso(time.time()), "card": "c1", "terminal": "t1"}],
        )
        pipeline.start("relay", file)
        (query,) = eventually(
            lambda: [q for q in job.messages(job.names.queries) if q["id"] == "new"], timeout=90
        )
        assert (query["x"]["cards.limit"], query["x"]["terminals.kind"]) == (2, "while stopped")


def test_a_live_job_follows_its_tables_for_every_way_in(pipeline, tmp_path):
    job, file, shops = JobWithTables(pipeline, 500), tmp_path / "job.toml", tmp_path / "shops.csv"
    shops.write_text("id,size\nt1,small\n")
    lookups = ("--lookup", f"{job.cards}:card", "--lookup", f"{shops}:terminal")
    pipeline.run("init", *job.topics, *lookups, "--entities=none", "--after=5d", "--output", file)
    file.write_text(file.read_text().replace(str(shops), shops.name) + "\n[serve]\nport = 0\n")
    run = pipeline.start("run", file, "--metrics-port", 0, "--partitions", 2)
    url = f"http://127.0.0.1:{port_of(run, 'gateway')}/streams/{job.events}"
    client = pipeline.client()

    def event(id):
        return {"id": id, "time": as_iso(time.time() + 1), "card": "X", "terminal": "t1"}

    def seen(id):
        logged = (
            record for record in pipeline.read(job.names.queries) if is_enriched(record.headers())
        )
        queries = (decode(record.value(), QueryMessage) for record in logged)
        found = [(q.x.get("cards.bank"), q.x.get("shops.size")) for q in queries if q.id == id]
        return found and found[-1]

    def ask():
        client.ask(event("asked"), stream=job.events, id="asked", timeout=120)
        return seen("asked")

    assert ask() == (None, "small")
    pipeline.send(job.cards, "X", [{"bank": "b1"}])
    eventually(lambda: ask() == ("b1", "small"), "the new card")
    urlopen(f"{url}/predict", json.dumps(event("posted")).encode(), 30).close()
    pipeline.send(job.events, "k", [event("on the topic")])
    assert seen("posted") == eventually(lambda: seen("on the topic")) == ("b1", "small")
    client.send_example(event("example"), True, stream=job.events)
    eventually(lambda: job.examples(1)[-1]["x"].get("cards.bank") == "b1")

    shops.write_text("id,size\nt1,large\nt2\nt3,small\n")
    eventually(lambda: "shops.csv, line 3" in str(run.events("warning")), "a warning")
    assert ask() == ("b1", "small")
    shops.write_text("id,size\nt1,large\n")
    pipeline.send(job.cards, "X", [None])
    eventually(lambda: ask() == (None, "large"), "the new file and the tombstone")

    assert "your tables are unchanged" in pipeline.run("forget", "--where", "card=X").stderr
    eventually(
        lambda: (
            not pipeline.run("state", "export", job.events, tmp_path / "m", check=False).returncode
        )
    )
    exported = iblds.load_learner((tmp_path / "m").read_bytes())
    assert exported.predict_proba_one(event("e") | {"cards": None, "shops": {"size": "large"}})
    with pytest.raises(iblds.InvalidInputError, match="does not hold that table"):
        exported.predict_proba_one(event("e"))
    client.close()


def test_a_table_that_cannot_be_used_is_refused_at_the_start(pipeline):
    job = JobWithTables(pipeline, 50)
    pipeline.send(job.cards, '{"a": 1, "b": 2}', [{"number": "c1", "bank": "b1"}])
    for command, lookup, message in [
        ("run", f"{job.cards}z:card", f"there is no topic {job.cards}z: did you mean {job.cards}?"),
        (
            "relay",
            f"{job.cards}:card",
            "]@0: the record has no key of one value, and no field card",
        ),
        ("relay", "cards.csv:card", "there is no file cards.csv"),
    ]:
        said = pipeline.run(command, *job.topics, "--label=y", "--lookup", lookup, check=False)
        assert (said.returncode, message in said.stderr) == (1, True), said.stderr
    # With this topic, the learners of a job with no lookup would wait for a feature stage.
    assert not pipeline.cluster.describe(job.names.entities)
