"""Tests a learner's query server by itself, on a real broker."""

import threading
from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException

from harness.processes import eventually
from iblds.core.events import Query
from iblds.kafka.relay_detector import RelayDetector
from iblds.kafka.topics import create_relay_topics
from iblds.wire.messages import RELAY_HEADERS, Answer, decode, encode
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.queries.champion import ChampionState
from iblds_consumers.runtime.queries.replier import Replier
from iblds_consumers.runtime.queries.server import QueryServer
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.metadata import MetadataStore
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from tests.consumers.test_tasks import feed, learning, new_task
from tests.support import FakeRecord


@pytest.fixture
def outputs(pipeline):
    return Outputs(
        pipeline.cluster, ConsumerRole("learner", pipeline.names.examples), Telemetry("learner")
    )


@pytest.fixture
def task():
    return new_task()


@contextmanager
def serving(pipeline, outputs, task, *, is_shadow=False):
    cluster, names, tasks = pipeline.cluster, pipeline.names, {0: task}
    replier = Replier(
        names,
        "learner",
        lambda stream: 0,
        QueryResponder(learning()),
        tasks,
        outputs,
        Telemetry("learner"),
    )
    with closing(MetadataStore(cluster)) as metadata:
        champion = ChampionState(metadata, names.group("queries"), "iblds", is_shadow=is_shadow)
        parts = replier, tasks, outputs, champion, RelayDetector(cluster)
        with closing(QueryServer(cluster, *parts, 10**7)) as server:
            yield server


@pytest.fixture
def server(pipeline, outputs, task):
    with serving(pipeline, outputs, task) as server:
        yield server


def ask(pipeline, server, headers=None):
    after = {0: server.positions().get(0, 0) + 1}
    pipeline.outbox.send(pipeline.names.queries, b"a", encode(Query(1, {})), 0, headers)
    assert pipeline.outbox.flush(10)
    eventually(lambda: server.serve(0.1) and server.positions() == after)


def test_queries_are_served_while_no_controller_answers(pipeline, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline.cluster, "describe", Mock(side_effect=KafkaException("timed out")))
        ask(pipeline, server)
    assert len(eventually(lambda: pipeline.read(pipeline.names.answers))) == 1


def test_a_query_is_deferred_while_its_stream_loads_and_others_are_answered(
    pipeline, server, task, outputs, monkeypatch
):
    streams, example, may_load = task.streams, b'{"x": {"a": 1}, "y": 1}', threading.Event()
    feed(task, [FakeRecord(example, 0, b"cold"), FakeRecord(example, 1, b"warm")])
    streams.evict("cold")
    stored, positions = streams.local_store.evicted_state_of("cold"), []
    monkeypatch.setattr(streams.local_store, "size_of", lambda stream: 10**9)
    monkeypatch.setattr(
        streams.local_store, "evicted_state_of", lambda stream: may_load.wait(60) and stored
    )

    def serve(timeout):
        is_loading = streams.scheduler.subject is not None
        if is_loading and not positions:
            pipeline.send(pipeline.names.queries, "warm", [encode(Query("warm", {"a": 1}))], 0)
        server.serve(timeout)
        if is_loading:
            positions.append(server.positions())
        if "warm" in streams.queried:
            may_load.set()

    streams.scheduler.serve, streams.scheduler.load = serve, server.load
    pipeline.send(pipeline.names.queries, "cold", [encode(Query("cold", {"a": 1}))], 0)
    eventually(lambda: streams.scheduler.idle(0.1) or server.positions() == {0: 2})
    assert all(position == {0: 0} for position in positions)
    assert outputs.flush(10)
    answers = [decode(record.value(), Answer) for record in pipeline.read(pipeline.names.answers)]
    assert {(answer.id, answer.examples) for answer in answers} == {("cold", 1), ("warm", 1)}
    assert (len(answers), may_load.is_set()) == (2, True)


def test_a_shadow_answers_every_query_since_its_start_and_no_older_one(pipeline, outputs, task):
    def send(id):
        pipeline.outbox.send(pipeline.names.queries, b"a", encode(Query(id, {})), 0, RELAY_HEADERS)
        assert pipeline.outbox.flush(10)

    create_relay_topics(pipeline.cluster)
    send("older")
    with serving(pipeline, outputs, task, is_shadow=True) as server:
        send("first")
        server.refresh(has_joined=True)
        eventually(lambda: server.serve(0.1))
    assert outputs.flush(10)
    (answer,) = pipeline.read(pipeline.names.shadow_answers)
    assert decode(answer.value(), Answer).id == "first"


def test_the_relay_is_no_caller(pipeline, server):
    ask(pipeline, server, RELAY_HEADERS)
    assert not server.has_callers
    ask(pipeline, server)
    assert server.has_callers


def test_the_flush_before_a_checkpoint_waits_for_callers_answers(pipeline, outputs, monkeypatch):
    """The query position is saved after the flush, so an undelivered answer would be lost."""
    assert outputs.flush(10)
    no_broker = partial(pipeline.cluster.producer, {"bootstrap.servers": ""})
    monkeypatch.setattr(pipeline.cluster, "producer", lambda *_, **__: no_broker())
    outputs.low_latency_outbox.send(pipeline.names.answers, b"s", b"{}")
    assert not outputs.flush(0.1)
