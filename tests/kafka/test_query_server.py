"""A learner's query server by itself, on a real broker."""

from contextlib import closing
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness.processes import eventually
from iblds.core.events import Query
from iblds.kafka.outbox import Outbox
from iblds.kafka.stranding import LastingConsumer
from iblds.wire.messages import FROM_RELAY, encode
from iblds_consumers.learning.answers import Answering
from iblds_consumers.runtime.duty import Duty
from iblds_consumers.runtime.ledger import Ledger
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.queries import QueryServer
from iblds_consumers.runtime.replying import Replier
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.telemetry import Telemetry
from tests.consumers.test_tasks import learning, new_task


@pytest.fixture
def duty(pipeline):
    with closing(Ledger(pipeline.cluster)) as ledger:
        yield Duty(ledger, pipeline.names.group("queries"), "iblds", is_shadow=False)


@pytest.fixture
def server(pipeline, duty):
    cluster, names, tasks = pipeline.cluster, pipeline.names, {0: new_task()}
    outputs = Outputs(cluster, Role("learner", names.examples), telemetry := Telemetry("learner"))
    replier = Replier(names, 2, Answering(learning()), tasks, outputs, telemetry)
    with closing(QueryServer(cluster, replier, tasks, outputs, duty, 10**7)) as server:
        yield server


def ask(pipeline, server, headers=None):
    after = {0: server.positions().get(0, 0) + 1}
    pipeline.outbox.send(pipeline.names.queries, b"s", encode(Query(1, {})), 0, headers)
    assert pipeline.outbox.flush(10)
    eventually(lambda: server.serve(0.1) and server.positions() == after)


def test_queries_are_taken_up_while_no_controller_answers(pipeline, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline.cluster, "describe", Mock(side_effect=KafkaException("timed out")))
        ask(pipeline, server)
    assert len(eventually(lambda: pipeline.read(pipeline.names.answers))) == 1


def test_a_partition_whose_offset_the_group_did_not_tell_starts_again(
    pipeline, server, monkeypatch
):
    failure = Mock(error=lambda: KafkaError(KafkaError.NOT_COORDINATOR))
    with monkeypatch.context() as patch:
        patch.setattr(LastingConsumer, "read", lambda *_: [failure])
        assert server.serve()
    assert server.positions() == {}
    ask(pipeline, server)


def test_the_relay_is_no_caller(pipeline, server):
    ask(pipeline, server, FROM_RELAY)
    assert not server.has_callers
    ask(pipeline, server)
    assert server.has_callers


def test_a_position_is_noted_only_once_its_answers_are_out(pipeline, server, duty, monkeypatch):
    ask(pipeline, server)
    monkeypatch.setattr(duty, "note", note := Mock(return_value=None))
    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "flush", lambda *_: False)
        server.commit(server.positions())
    note.assert_not_called()
    eventually(lambda: server.commit(server.positions()) or note.called)
    assert note.call_args.args[::2] == (0, 1)
