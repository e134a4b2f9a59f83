"""Tests against production-like clusters: replication, quotas, strict settings, expired offsets."""

import os
import time
from dataclasses import replace
from threading import Timer
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from harness.pipeline import Pipeline
from harness.processes import Service, eventually, run_iblds
from harness.quotas import limit_producers
from iblds.core.events import Example, Query
from iblds.errors import ClusterError
from iblds.kafka import topics
from iblds.kafka.cluster import Cluster
from iblds.wire.messages import encode
from iblds_cli.brokers.apache import free_port, is_free
from iblds_cli.demo.scrape import scrape
from iblds_consumers.runtime.group.membership import Membership
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.writer import TransactionalWriter
from tests.conftest import QUICK_WORKERS, local_kafka
from tests.kafka.test_recovery import EXAMPLES, HOME, delete_topic, learn, refusal, wait_for
from tests.support import one_line_error, trained


def configure(pipeline, topic, settings):
    entries = [
        ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in settings.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    wait_for(pipeline.cluster.admin.incremental_alter_configs([resource]))
    eventually(lambda: pipeline.cluster.config_of(topic).items() >= settings.items())


def test_topics_are_made_without_only_the_settings_that_a_service_refuses(kafka, monkeypatch):
    """MSK Serverless reports a min.insync.replicas, but lets no one set that or the segments."""
    create = AdminClient.create_topics

    def create_on_strict_service(admin, new_topics, **options):
        (new,) = new_topics
        if new.config.keys() & {"min.insync.replicas", "segment.ms", "segment.bytes"}:
            new.config = {"not.allowed": "1"}
        return create(admin, new_topics, **options)

    with Pipeline(kafka, None) as pipeline:
        cluster, names = pipeline.cluster, pipeline.names
        in_sync = topics.TopicSetup(1, {"min.insync.replicas": "2"})
        topics.ensure_topic(cluster, names.examples, 1, setup=in_sync)
        monkeypatch.setattr(AdminClient, "create_topics", create_on_strict_service)
        topics.create_topics(cluster)
        state, history = map(cluster.config_of, (names.ledger, names.history("learner")))
    assert (state["cleanup.policy"], state["max.compaction.lag.ms"]) == ("compact", "86400000")
    assert history["retention.ms"] == "259200000"


@pytest.mark.parametrize(("brokers", "expected"), [(2, (2, None)), (3, (3, "2")), (9, (3, "2"))])
def test_a_cluster_of_several_brokers_gets_replicated_topics(kafka, monkeypatch, brokers, expected):
    create, requested = AdminClient.create_topics, []

    def record(admin, new_topics, **options):
        (new,) = new_topics
        requested.append((new.replication_factor, new.config.get("min.insync.replicas")))
        return create(admin, new_topics, **options)

    with Pipeline(kafka, None) as pipeline:
        cluster, kind = pipeline.cluster, topics.TopicKind.LOG
        monkeypatch.setattr(AdminClient, "create_topics", record)
        monkeypatch.setattr(cluster, "brokers", brokers)
        topics.try_to_create(
            cluster, pipeline.names.examples, 1, kind, topics.DEFAULT_SETUP, validate_only=True
        )
    assert requested == [expected]


def test_every_topic_has_deadlines_and_an_older_one_gets_them(kafka):
    with Pipeline(kafka, None) as pipeline:
        cluster, names = pipeline.cluster, pipeline.names
        chosen = {"cleanup.policy": "compact", "segment.ms": "7200000"}
        old = NewTopic(names.state("learner"), 1, config=chosen)
        wait_for(cluster.admin.create_topics([old, NewTopic(names.ledger, 1, config=chosen)]))
        topics.create_topics(cluster, 1)
        eventually(lambda: cluster.config_of(names.ledger)["max.compaction.lag.ms"] == "86400000")
        assert cluster.config_of(old.topic).items() >= chosen.items()
        for topic in topics.topic_kinds(names):
            config = cluster.config_of(topic)
            assert int(config["segment.ms"]) <= 86_400_000
            if "compact" in config["cleanup.policy"]:
                assert config["max.compaction.lag.ms"] == "86400000"


def test_a_file_of_settings_cannot_override_what_the_promise_rests_on(
    pipeline, tmp_path, monkeypatch
):
    given = []
    for kind in ("Consumer", "Producer"):
        monkeypatch.setattr(
            f"iblds.kafka.cluster.{kind}", lambda config: given.append(config) or Mock()
        )
    (file := tmp_path / "client.properties").write_text(
        "isolation.level=read_uncommitted\nsession.timeout.ms=45000\ntransactional.id=mine\n"
        "acks=1\nclient.rack=a"
    )
    cluster = Cluster(replace(pipeline.names, kafka_config=file))
    cluster.bounded_consumer("group", "error", 1_000_000)
    Membership(cluster, "learner", [], 6, on_assign=print, on_revoke=print, on_lost=print)
    cluster.producer()
    reader, member, producer = given
    assert (reader["isolation.level"], reader["client.rack"]) == ("read_committed", "a")
    assert member["session.timeout.ms"] == 6_000
    assert not producer.keys() & {"transactional.id", "acks"}


def test_topic_settings_are_applied_but_cannot_lose_state(kafka):
    with Pipeline(kafka, None) as pipeline:
        wrong = pipeline.run("topics", "check", "--topic-setting", "no.such=1", check=False)
        assert "cannot be made (Unknown topic config name: no.such)" in wrong.stdout
        output = pipeline.run("topics", "check", "--events-topic", "absent", check=False).stdout
        assert f"{pipeline.names.scores} can be made by `iblds topics create`" in output
        assert f"{pipeline.names.pending} can be made by `iblds run`" in output
        pipeline.run("topics", "check")
        assert pipeline.cluster.describe(pipeline.names.examples) is None
        settings = "retention.ms=600000,cleanup.policy=delete"
        pipeline.run("topics", "create", "--topic-setting", settings)
        config = pipeline.cluster.config_of(pipeline.names.state("learner"))
        assert (config["retention.ms"], config["cleanup.policy"]) == ("600000", "compact")
        checked = pipeline.run("topics", "check").stdout
        assert f"warning  {pipeline.names.examples} keeps records for 10 minutes" in checked
        assert "ok       transactions work" in checked


def test_a_compacted_examples_topic_is_refused(pipeline):
    configure(pipeline, pipeline.names.examples, {"cleanup.policy": "compact,delete"})
    assert "set its cleanup.policy to delete" in refusal(pipeline)
    checked = pipeline.run("topics", "check", "--events-topic", "absent", check=False)
    assert "the 2 problem(s)" in one_line_error(checked)
    assert "problem  absent does not exist" in checked.stdout


def test_a_query_older_than_the_examples_topics_timestamp_limit_is_learned(pipeline):
    names = pipeline.names
    configure(pipeline, names.examples, {"message.timestamp.before.max.ms": "3600000"})
    asked_ms = int(time.time() - 7_200) * 1_000
    query = encode(Query("old", {"a": 1}, await_label=True))
    pipeline.outbox.producer.produce(names.queries, query, b"s", timestamp=asked_ms)
    pipeline.send(names.examples, "s", [{"id": "old", "y": "yes"}])
    worker = pipeline.start("learn")
    worker.reaches("worker_records_total", 2)
    assert worker.stop() == 0
    assert '"examples": 1,' in pipeline.run("state", "show", "s", "--json").stdout


def test_workers_do_not_depend_on_committed_group_offsets(pipeline):
    names = pipeline.names

    def expire(*groups):
        wait_for(pipeline.cluster.admin.delete_consumer_groups(list(map(names.group, groups))))

    for id, options in (("first", ()), ("second", ("--name", "next"))):
        worker = pipeline.start("learn", *options).ready()
        if options:
            pipeline.run("promote", "next")
        with pipeline.client() as client:
            client.ask({"a": 1}, stream="s", id=id, timeout=60)
        assert worker.stop() == 0
        expire("queries")
    assert len(pipeline.read(names.answers)) == 2
    expire("learner")
    delete_topic(pipeline, names.state("learner"))
    assert "has no checkpoint for partition" in refusal(pipeline)


def test_a_job_with_no_metadata_store_continues_from_its_group_offsets(pipeline):
    """Release 0.1 leaves a job in this state."""
    names = pipeline.names
    for id in ("first", "second"):
        worker = pipeline.start("learn")
        with pipeline.client() as client:
            client.ask({"a": 1}, stream="s", id=id, timeout=60)
        assert worker.stop() == 0
        delete_topic(pipeline, names.ledger)
    assert len(pipeline.read(names.answers)) == 2
    delete_topic(pipeline, names.state("learner"))
    assert "has no checkpoint for partition" in refusal(pipeline)


def test_a_topic_that_cannot_be_created_is_an_error_with_a_remedy(pipeline):
    delete_topic(pipeline, pipeline.names.history("learner"))
    for learner in ("learner", "challenger"):
        with pytest.raises(ClusterError, match=r"cannot create .*`iblds topics create`"):
            topics.ensure_history_topic(pipeline.cluster, learner, 2, topics.TopicSetup(9))


def test_workers_run_on_the_group_protocol_of_kafka_4(pipeline):
    pipeline.variables["IBLDS_KAFKA_GROUP_PROTOCOL"] = "consumer"
    learn(pipeline, EXAMPLES[:100])
    learn(pipeline, EXAMPLES[100:200])
    assert pipeline.models()["s"] == trained(EXAMPLES[:200])[0].to_bytes()


def test_a_restore_opens_few_connections(kafka):
    with Pipeline(kafka, 8, IBLDS_KAFKA_DEBUG="generic") as pipeline:
        worker = pipeline.start("metrics", "--log-level", "debug").ready()
        eventually(lambda: len(worker.events("partition restored")) == 8)
        consumer_ids = {
            line.split("#consumer-")[1].split("]")[0]
            for line in worker.lines
            if "#consumer-" in line
        }
    assert 2 <= len(consumer_ids) <= 8 + 4


def test_a_counter_never_falls_while_the_metrics_consumer_catches_up(pipeline):
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[:100])
    learner = pipeline.start("learn")
    learner.reaches("worker_records_total", 100)
    (scores, *_) = eventually(lambda: pipeline.read(pipeline.names.scores))
    pipeline.send(pipeline.names.scores, "s", [scores.value()] * 60_000, HOME)  # replays take time
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[100:200])
    learner.reaches("worker_records_total", 200)
    assert learner.stop() == 0
    metrics = pipeline.start("metrics")
    assert eventually(lambda: scrape(metrics.port).get("s"))["examples_total"] == 200


@pytest.mark.long
def test_checkpoints_shrink_to_fit_a_quota(pipeline):
    rows = np.random.default_rng(0).random((300, 200)).tolist()
    examples = [encode(Example({f"f{index}": v for index, v in enumerate(row)}, 1)) for row in rows]
    for stream in range(30):
        pipeline.send(pipeline.names.examples, f"s{stream}", examples)
    limit_producers(pipeline.address, pipeline.names.prefix, 500_000)
    pipeline.variables["IBLDS_KAFKA_CLIENT_ID"] = pipeline.names.prefix
    worker = pipeline.start(
        "learn", "--learner", "window", "--checkpoint-interval", 5, "--log-level", "debug"
    )
    failure = eventually(lambda: worker.events("checkpoint failed"))[0]
    assert "quota" in failure["cause"]
    assert failure["next"] < failure["bytes"]
    before = len(worker.events("checkpoint committed"))
    eventually(lambda: len(worker.events("checkpoint committed")) > before, timeout=120)
    assert pipeline.models()


def test_a_writer_that_is_fenced_under_a_quota_fails_like_any_other(pipeline, monkeypatch):
    names = pipeline.names
    limit_producers(pipeline.address, names.prefix, 100_000)
    monkeypatch.setenv("IBLDS_KAFKA_CLIENT_ID", names.prefix)
    writer = TransactionalWriter(
        Cluster(replace(names)), ConsumerRole("learner", names.examples), 20
    )
    writer.write([(0, (b"first", b""))])
    successor = pipeline.cluster.producer({"transactional.id": writer._transactional_id})
    fencing = Timer(0.5, successor.init_transactions, [20])
    fencing.start()
    with pytest.raises(KafkaException, match="quota"):
        writer.write(
            [(index % 2, (b"large", os.urandom(150_000))) for index in range(14)], ([], None)
        )
    fencing.join()
    writer.write([(0, (b"again", b""))])


def three_free_ports():
    while not all(map(is_free, ports := range(first := free_port(), first + 3))):
        pass
    return ports


@pytest.mark.long
def test_no_example_is_lost_when_one_of_three_brokers_dies(tmp_path):
    local_kafka(tmp_path)  # skips where there is no Kafka
    ports = three_free_ports()
    options = ["--port", ports[0], "--data-dir", tmp_path]
    cluster = Service(["broker", "--nodes", 3, *options], {})
    try:
        ready = eventually(lambda: [line for line in cluster.lines if "ready" in line], timeout=180)
        variables = QUICK_WORKERS | {"IBLDS_SESSION_TIMEOUT": "10"}
        with Pipeline(ready[0].split()[-1], None, **variables) as pipeline:
            names = pipeline.names
            pipeline.run("topics", "create", "--partitions", 2, "--replication", 2)
            assert "needs all its 2 replicas" in pipeline.run("topics", "check").stdout
            pipeline.start("learn", "--name", "next", "--shadow").ready().stop()
            assert pipeline.cluster.replication_of(names.state("next")) == 2
        with Pipeline(pipeline.address, **variables) as pipeline:
            assert "warning" not in pipeline.run("topics", "check").stdout
            worker = pipeline.start("learn")
            pipeline.send(pipeline.names.examples, "s", EXAMPLES[:1_000])
            worker.reaches("worker_records_total", 1_000)
            state = pipeline.cluster.description_of(pipeline.names.state("learner"))
            leader, admin = state.partitions[HOME].leader.id, pipeline.cluster.admin
            # Metadata names a random broker as the controller. Wait for the one to be killed.
            eventually(lambda: admin.list_topics(timeout=10).controller_id == leader)
            nodes = psutil.Process(cluster.process.pid).children()
            next(node for node in nodes if f"node-{leader}" in node.cmdline()[-1]).kill()
            pipeline.send(pipeline.names.examples, "s", EXAMPLES[1_000:])
            expected = {"s": trained(EXAMPLES)[0].to_bytes()}
            worker.reaches("worker_records_total", len(EXAMPLES))
            eventually(lambda: pipeline.models() == expected, "the checkpoint", 120)
    finally:
        assert cluster.stop() == 0
    assert "use --nodes 3" in one_line_error(run_iblds("broker", *options, check=False))
