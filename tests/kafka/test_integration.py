"""Tests against a real schema registry and Debezium on PostgreSQL. Run `make integration`."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext

from harness.debezium import LocalDebezium
from harness.pipeline import Pipeline
from harness.processes import eventually
from harness.registry import LocalRegistry
from tests.conftest import QUICK_WORKERS
from tests.kafka.jobs import Job, check_init_and_run

pytestmark = [
    pytest.mark.timeout(900),  # the first run builds the servers
    pytest.mark.skipif("not config.getoption('--integration')", reason="run `make integration`"),
]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with LocalRegistry(tmp_path_factory.mktemp("registry")) as local_registry:
        yield local_registry


def test_a_job_runs_in_avro(kafka, registry, tmp_path):
    with Pipeline(kafka, None, **QUICK_WORKERS) as pipeline:
        text = check_init_and_run(pipeline, tmp_path, "--schema-registry", registry.url)
    assert "Avro; 6,000 records were sampled" in text


def test_schemas_change_while_the_registry_is_away(pipeline, registry):
    job, client = Job(pipeline), SchemaRegistryClient({"url": registry.url})
    by_topic = {"subject.name.strategy": topic_subject_name_strategy}
    fields = [{"name": "id", "type": "int"}, {"name": "a", "type": "int", "default": 0}]
    for id in (1, 2):
        schema = json.dumps({"type": "record", "name": "Sale", "fields": fields[:id]})
        write = AvroSerializer(client, schema, conf=by_topic)
        value = write({"id": id, "a": 5}, SerializationContext(job.events, "value"))
        pipeline.send(job.events, "k", [value])
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Outcome"})
    write = JSONSerializer(schema, client, conf=by_topic)
    context = SerializationContext(job.labels, "value")
    pipeline.send(job.labels, "k", [write({"id": id, "y": "ok"}, context) for id in (1, 2)])

    with registry.frozen():
        relay = pipeline.start(
            "relay", *job.topics, "--label", "y", "--schema-registry", registry.url
        )
        eventually(lambda: relay.events("waiting for the schema registry"))
    examples = sorted(job.examples(2), key=lambda example: example["id"])
    assert [(example["x"], example["y"]) for example in examples] == [({}, "ok"), ({"a": 5}, "ok")]
    assert pipeline.read(job.names.dead_letters) == []


def test_an_unknown_schema_id_is_a_dead_letter(pipeline, registry):
    job = Job(pipeline)
    unknown = b"\0" + (999_999).to_bytes(4) + b"\2"
    pipeline.send(job.events, "k", [unknown, {"id": 1, "a": 5, "y": "ok"}])
    pipeline.start("relay", *job.topics[:2], "--label", "y", "--schema-registry", registry.url)
    assert [example["id"] for example in job.examples(1)] == [1]
    (letter,) = pipeline.read(job.names.dead_letters)
    assert "no schema with id 999999" in str(letter.headers())


def test_a_table_with_labels_that_come_as_updates(pipeline, tmp_path):
    job, file = Job(pipeline), tmp_path / "job.toml"
    with LocalDebezium(tmp_path, pipeline.address, pipeline.names.prefix) as database:
        database.sql(
            "create table sales (id int primary key, amount numeric(8,2), at timestamp, fraud bool)"
        )
        rows = "select n, n % 50 * 1.25, now() + n * interval '1 ms', {} from generate_series({}) n"
        database.sql(f"insert into sales {rows.format('n % 20 = 0', '1, 100')}")
        topic = database.capture("sales", schemas=True)
        eventually(lambda: pipeline.cluster.describe(topic) and len(pipeline.read(topic)) == 100)
        pipeline.run("init", "--events-topic", topic, "--output", file)
        assert "JSON from Debezium" in file.read_text()
        run = pipeline.start("run", file, "--metrics-port", 0)
        database.sql(f"insert into sales {rows.format('null', '101, 120')}")
        database.sql("update sales set fraud = id % 20 = 0, amount = 0 where id > 100")
        database.sql("delete from sales where id = 1")
        examples = job.examples(120)
    assert sorted(
        (example["id"], example["x"]["amount"], example["y"]) for example in examples
    ) == [(n, n % 50 * 1.25, n % 20 == 0) for n in range(1, 121)]
    assert run.stop() == 0
    assert pipeline.read(job.names.dead_letters) == []
