"""Workers restore their state from a real broker, and refuse checkpoints that do not fit."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition, consistent, murmur2
from confluent_kafka.admin import NewPartitions

from harness.processes import eventually
from iblds import create_learner, load_learner
from iblds.core.events import Example
from iblds.kafka.cluster import Cluster
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import create_topics
from iblds_cli.demo.scrape import scrape
from iblds_consumers.contract import PartitionId
from iblds_consumers.forwarding import KEY_PREFIX
from iblds_consumers.runtime.group.membership import Membership
from iblds_consumers.runtime.settings import ConsumerRole, WorkerSettings
from iblds_consumers.runtime.state.checkpoints import Checkpointer
from iblds_consumers.runtime.state.committer import Committer
from iblds_consumers.runtime.state.layout import SNAPSHOT_FORMAT
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.state.writer import TransactionalWriter
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from iblds_consumers.runtime.worker import Worker
from tests.consumers.test_tasks import feed, learning, log_of, new_task
from tests.support import examples_of, one_line_error, trained

EXAMPLES = examples_of("sine2", 3_000)
HOME = murmur2(b"s", 2)  # the partition of the stream `s`


def learn(pipeline, examples, *options):
    """Sends examples of the stream `s`, and runs a worker until it has read them."""
    pipeline.send(pipeline.names.examples, "s", examples)
    worker = pipeline.start("learn", *options)
    worker.reaches("worker_records_total", len(examples))
    assert worker.stop() == 0


def refusal(pipeline, *options):
    """Runs a learner that must refuse to start, and returns its error message."""
    return one_line_error(pipeline.run("learn", *options, check=False))


def wait_for(requests):
    for request in requests.values():
        request.result()


def delete_topic(pipeline, topic):
    wait_for(pipeline.cluster.admin.delete_topics([topic]))
    eventually(lambda: pipeline.cluster.describe(topic) is None)


def test_sigterm_checkpoints_and_totals_survive_a_restart(pipeline):
    rarely = "--checkpoint-interval", 1_000
    for start in (0, 1_500):
        metrics = pipeline.start("metrics", *rarely)
        learn(pipeline, EXAMPLES[start : start + 1_500], *rarely)
        figures = metrics.reaches("examples_total", start + 1_500, "s")
        assert metrics.stop() == 0
    model, correct = trained(EXAMPLES)
    assert pipeline.models() == {"s": model.to_bytes()}
    assert (figures["examples_total"], figures["correct_total"]) == (3_000, correct)
    assert json.loads(pipeline.run("state", "show", "s", "--json").stdout)["examples"] == 3_000


def test_metrics_move_with_their_partitions(pipeline):
    streams = {f"s{number}" for number in range(8)}
    for stream in streams:
        pipeline.send(pipeline.names.examples, stream, EXAMPLES[:50])
    pipeline.start("learn")
    first = pipeline.start("metrics")

    def exported(worker):
        return scrape(worker.port).keys() - {""}

    eventually(lambda: exported(first) == streams)
    second = pipeline.start("metrics")
    eventually(lambda: exported(second) and exported(first) == streams - exported(second))
    second.stop()
    eventually(lambda: exported(first) == streams)
    assert {first.figures(stream)["examples_total"] for stream in streams} == {50}


def test_a_snapshot_of_an_earlier_hour_moves_to_the_history_topic(pipeline):
    learn(pipeline, EXAMPLES[:100])
    state = pipeline.names.state("learner")
    chunk = [record.value() for record in pipeline.read(state) if record.key() == b"chunk/0/s"][-1]
    old = SNAPSHOT_FORMAT.serialize(SNAPSHOT_FORMAT.deserialize(chunk)._replace(time_ms=1_000))
    pipeline.send(state, "chunk/0/s", [old], HOME)
    learn(pipeline, EXAMPLES[100:])
    first, *_ = pipeline.read(pipeline.names.history("learner"))
    assert (first.key(), first.value(), first.partition()) == (b"1000/chunk/0/s", old, HOME)
    assert pipeline.models() == {"s": trained(EXAMPLES)[0].to_bytes()}


def test_a_model_of_over_five_megabytes_is_restored(pipeline):
    rows = np.random.default_rng(0).random((4_000, 200)).tolist()
    examples = [
        Example({f"f{index}": v for index, v in enumerate(row)}, row[0] > 0.5) for row in rows
    ]
    learn(pipeline, examples[:3_900], "--learner", "knn")
    assert len(pipeline.models()["s"]) > 6_000_000
    learn(pipeline, examples[3_900:], "--learner", "knn")
    assert pipeline.models()["s"] == trained(examples, "knn")[0].to_bytes()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("knows_it_was_expelled", [False, True])
def test_a_zombie_cannot_overwrite_its_successor(
    pipeline, tmp_path, knows_it_was_expelled, protocol
):
    pipeline.variables["IBLDS_KAFKA_GROUP_PROTOCOL"] = protocol
    config = tmp_path / "zombie.properties"
    config.write_text(f"max.poll.interval.ms=2000\ngroup.protocol={protocol}\n")
    cluster = Cluster(KafkaSettings(pipeline.address, config, pipeline.names.prefix))
    role, assigned = ConsumerRole("learner", pipeline.names.examples), []
    ignore = {"on_revoke": lambda _: None, "on_lost": lambda _: None}
    membership = Membership(
        cluster, role.name, [role.input_topic], 2, on_assign=assigned.extend, **ignore
    )
    eventually(lambda: membership.poll() or assigned)
    old_metadata = membership.group_metadata()
    topic = cluster.require(role.input_topic)
    stale = new_task(place=PartitionId(topic.id, HOME))
    feed(stale, log_of({"x": {"x1": 0}, "y": 0}))

    time.sleep(2)  # the zombie stops polling, and so is expelled from the consumer group
    learn(pipeline, EXAMPLES)
    metadata = membership.group_metadata if knows_it_was_expelled else lambda: old_metadata
    store, telemetry = ChangelogTopic(cluster, role), Telemetry("zombie")
    committer = Committer(store.writer, pipeline.outbox.flush, metadata, telemetry, 10)
    zombie = Checkpointer(committer, role.input_topic, topic, WorkerSettings(), telemetry)
    is_committed = zombie.commit([stale])
    membership.leave()
    assert pipeline.models() == {"s": trained(EXAMPLES)[0].to_bytes()}
    assert not is_committed


def test_a_transaction_that_the_broker_leaves_open_is_aborted(pipeline):
    learn(pipeline, EXAMPLES[:100])
    stuck = pipeline.cluster.producer(
        {"transactional.id": "stuck", "transaction.timeout.ms": 600_000}
    )
    stuck.init_transactions(30)
    stuck.begin_transaction()
    state = pipeline.names.state("learner")
    stuck.produce(state, b"half", b"chunk/0/s", HOME, headers={"transactional-id": "stuck"})
    assert stuck.flush(30) == 0
    learn(pipeline, EXAMPLES[100:200], "--session-timeout", 2)
    assert pipeline.models()["s"] == trained(EXAMPLES[:200])[0].to_bytes()


def test_input_lost_to_retention_is_refused_until_accepted(pipeline):
    learn(pipeline, EXAMPLES[:100])
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[100:300])
    wait_for(
        pipeline.cluster.admin.delete_records([TopicPartition(pipeline.names.examples, HOME, 300)])
    )
    message = refusal(pipeline)
    assert "no longer holds offset 100" in message
    assert "`iblds state resume`" in message
    assert "skipped offsets 100 to 299" in pipeline.run("state", "resume").stderr
    learn(pipeline, EXAMPLES[300:400])
    assert pipeline.models()["s"] == trained(EXAMPLES[:100] + EXAMPLES[300:400])[0].to_bytes()


def test_a_recreated_topic_stops_a_running_worker(pipeline):
    learn(pipeline, EXAMPLES[:100])
    worker = pipeline.start("learn").ready()
    delete_topic(pipeline, pipeline.names.examples)
    create_topics(pipeline.cluster)
    assert worker.wait() == 1
    assert "deleted and created again" in refusal(pipeline)
    pipeline.run("state", "resume")
    learn(pipeline, EXAMPLES[100:200])
    assert pipeline.models()["s"] == trained(EXAMPLES[:200])[0].to_bytes()


def test_more_partitions_are_refused_until_the_models_have_moved(pipeline):
    count = next(count for count in range(3, 9) if murmur2(b"s", count) != HOME)
    learn(pipeline, EXAMPLES[:100])
    pipeline.send(pipeline.names.examples, "s", EXAMPLES[100:150])
    wait_for(
        pipeline.cluster.admin.create_partitions([NewPartitions(pipeline.names.examples, count)])
    )
    assert "queries would miss their models" in refusal(pipeline)
    pipeline.run("topics", "create")
    assert f"went from 2 to {count}" in refusal(pipeline)
    assert "skipped" not in pipeline.run("state", "resume").stderr
    pipeline.start("learn")
    eventually(lambda: pipeline.models() == {"s": trained(EXAMPLES[:150])[0].to_bytes()})


def test_resuming_a_widened_topic_of_the_users_loses_no_record_and_no_erasure(pipeline):
    topic, count = pipeline.names.examples, next(n for n in range(3, 9) if murmur2(b"s", n) != HOME)
    option, names = ("--examples-topic", topic), (f"s{n}" for n in range(999))
    stays, new = islice(
        (
            name
            for name in names
            if murmur2(name.encode(), 2) == murmur2(name.encode(), count) == HOME
        ),
        2,
    )
    pipeline.send(topic, stays, EXAMPLES[:5])
    pipeline.send(topic, "s", EXAMPLES[:100])
    worker = pipeline.start("learn", *option)
    worker.reaches("worker_records_total", 105)
    assert worker.stop() == 0
    pipeline.send(topic, stays, EXAMPLES[5:10])
    pipeline.send(topic, new, [*EXAMPLES[:3], {"x": {"who": "Zelda"}, "y": 1}])
    pipeline.send(topic, "s", EXAMPLES[100:110])
    pipeline.run("forget", "--where", "who=Zelda", *option, check=False)
    wait_for(pipeline.cluster.admin.create_partitions([NewPartitions(topic, count)]))
    pipeline.run("topics", "create")
    pipeline.outbox.producer.list_topics(topic)
    pipeline.send(topic, "s", EXAMPLES[110:150])
    assert "skipped" not in pipeline.run("state", "resume", *option).stderr
    pipeline.start("learn", *option)

    def is_complete():
        models = pipeline.models()
        counts = {name: load_learner(model).examples for name, model in models.items()}
        return counts == {"s": 150, stays: 10, new: 4} and b"Zelda" not in models[new] and models

    expected = trained(EXAMPLES[:100] + EXAMPLES[110:150] + EXAMPLES[100:110])[0].to_bytes()
    assert eventually(is_complete)["s"] == expected
    copies = [record for record in pipeline.read(topic) if record.key().startswith(KEY_PREFIX)]
    assert [record.value() for record in copies] == [None] * 19


@pytest.mark.parametrize("is_evident", [True, False])
def test_resuming_a_widened_topic_of_the_users_follows_librdkafkas_partitioner(
    pipeline, is_evident
):
    """Where both partitioners chose the same partition before, the command has to ask."""
    topic, keys = pipeline.names.examples, (f"s{n}".encode() for n in range(999))
    option = "--examples-topic", topic
    key = next(
        key
        for key in keys
        if (consistent(key, 2) != murmur2(key, 2)) == is_evident
        and consistent(key, 3) not in (murmur2(key, 3), consistent(key, 2))
    )
    stream = key.decode()
    pipeline.send(topic, stream, EXAMPLES[:100], consistent(key, 2))
    worker = pipeline.start("learn", *option)
    worker.reaches("worker_records_total", 100)
    assert worker.stop() == 0
    pipeline.send(topic, stream, EXAMPLES[100:110], consistent(key, 2))
    wait_for(pipeline.cluster.admin.create_partitions([NewPartitions(topic, 3)]))
    pipeline.run("topics", "create")
    pipeline.outbox.producer.list_topics(topic)
    if is_evident:
        pipeline.run("state", "resume", *option)
    else:
        assert "--partitioner" in pipeline.run("state", "resume", *option, check=False).stderr
        pipeline.run("state", "resume", *option, "--partitioner", "crc32")
    pipeline.send(topic, stream, EXAMPLES[110:150], consistent(key, 3))
    pipeline.start("learn", *option)
    eventually(lambda: pipeline.models() == {stream: trained(EXAMPLES[:150])[0].to_bytes()})


def test_unusable_checkpoints_are_refused_until_they_are_reset(pipeline):
    learn(pipeline, EXAMPLES[:100])
    assert "of --learner iblds, not window" in refusal(pipeline, "--learner", "window")

    state = pipeline.names.state("learner")
    chunk = [m.value() for m in pipeline.read(state) if m.key() == b"chunk/0/s"][-1]
    for damaged, cause in [(chunk[:-1], "corrupt"), (chunk[:10] + b"\x09" + chunk[11:], "upgrade")]:
        pipeline.send(state, "chunk/0/s", [damaged], HOME)
        message = refusal(pipeline)
        assert cause in message
        assert "stream 's'" in message
        assert "iblds state reset" in message
    pipeline.run("state", "reset", "s")
    learn(pipeline, EXAMPLES[100:200])
    assert pipeline.models()["s"] == trained(EXAMPLES[100:200])[0].to_bytes()

    delete_topic(pipeline, state)
    assert "has no checkpoint for partition" in refusal(pipeline)
    pipeline.run("state", "reset", "--all")
    worker = pipeline.start("learn")
    worker.reaches("worker_records_total", 200)
    worker.stop()
    assert pipeline.models()["s"] == trained(EXAMPLES[:200])[0].to_bytes()


def test_a_stream_starts_warm_from_an_offline_model(pipeline, tmp_path):
    saved, exported = tmp_path / "saved", tmp_path / "exported"
    pipeline.run("evaluate", "sine2", "--examples", 1_000, "--save", saved)
    wrong_partition = "state", "import", "s", saved, "--replace", "--partition", int(not HOME)
    pipeline.run(*wrong_partition)
    again = pipeline.run("state", "import", "s", saved, check=False)
    assert "--replace" in one_line_error(again)
    pipeline.run("state", "import", "s", saved, "--replace", "--partition", HOME)
    mistyped = pipeline.run("state", "show", "s", "--name", "typo", check=False)
    assert "no learner has run under --name typo" in one_line_error(mistyped)

    pipeline.send(pipeline.names.examples, "s", EXAMPLES[1_000:])
    worker = pipeline.start("learn")
    worker.reaches("worker_records_total", 2_000)
    assert "stop them first" in one_line_error(pipeline.run("state", "reset", "--all", check=False))
    assert f"a model on partition {HOME}" in one_line_error(
        pipeline.run(*wrong_partition, check=False)
    )
    worker.stop()
    pipeline.run("state", "export", "s", exported)
    assert exported.read_bytes() == trained(EXAMPLES)[0].to_bytes()
    (listed,) = json.loads(pipeline.run("state", "list", "--json").stdout)
    assert (listed["stream"], listed["partition"], listed["offset"]) == ("s", HOME, 1_999)


def test_self_training_goes_on_from_a_checkpoint(pipeline):
    spec = "selftrain:strategy=window,classifier=bayes"
    examples = EXAMPLES[:30] + [Example(example.x) for example in EXAMPLES[30:200]]
    learn(pipeline, examples[:120], "--learner", spec)
    learn(pipeline, examples[120:], "--learner", spec)
    offline = create_learner(spec)
    offline.test_then_train([e.x for e in examples], [e.y for e in examples])
    assert (offline.examples, offline.size) == (200, 30)
    assert pipeline.models()["s"] == offline.to_bytes()


def test_other_ways_to_read_the_records_are_refused(pipeline):
    flat = [{"a": index, "churned": True, "left": True} for index in range(10)]
    learn(pipeline, flat, "--label", "churned")
    assert "with --label 'churned', not 'left'" in refusal(pipeline, "--label", "left")
    pipeline.run("state", "resume")
    learn(pipeline, flat, "--label", "left")
    assert load_learner(pipeline.models()["s"]).examples == 20


def test_a_last_checkpoint_that_meets_a_rebalance_is_tried_again(pipeline, monkeypatch):
    role, stop = ConsumerRole("learner", pipeline.names.examples), threading.Event()
    settings, telemetry = WorkerSettings(checkpoint_interval=600), Telemetry("learner")
    worker = Worker(pipeline.cluster, role, settings, telemetry, learning())
    refusals, write = [KafkaError(KafkaError.ILLEGAL_GENERATION)], TransactionalWriter.write

    def write_or_refuse(*arguments):
        if stop.is_set() and refusals:
            raise KafkaException(refusals.pop())
        write(*arguments)

    def records_read():
        labels = {"consumer": "learner"}
        return telemetry.registry.get_sample_value("iblds_worker_records_total", labels)

    monkeypatch.setattr(TransactionalWriter, "write", write_or_refuse)
    pipeline.send(role.input_topic, "s", EXAMPLES[:10])
    with ThreadPoolExecutor() as thread:
        running = thread.submit(worker.run, stop)
        try:
            eventually(lambda: records_read() == 10)
        finally:
            stop.set()
        running.result()
    assert not refusals
    assert load_learner(pipeline.models()["s"]).examples == 10
