"""Examples, queries and late labels flow while workers and the broker are made to fail."""

import random
import signal
import threading
import time
from collections import Counter
from itertools import chain, cycle, islice, zip_longest

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from harness.pipeline import Pipeline
from harness.processes import eventually
from iblds import create_learner
from iblds.core.events import Query
from iblds.streams.concepts import CONCEPTS
from iblds.wire.messages import Answer, ExampleMessage, decode, encode
from iblds_cli.demo.scrape import scrape
from iblds_producers.plan import Plan, messages_by_row
from tests.conftest import local_kafka
from tests.support import examples_of, trained

WORKERS, PARTITIONS = 3, 6
SETTINGS = {
    "IBLDS_CHECKPOINT_INTERVAL": "0.4",
    "IBLDS_SESSION_TIMEOUT": "4",
    "IBLDS_LOG_LEVEL": "debug",
    # Too little for all streams, so that snapshots are usually ahead of their partition's offset.
    "IBLDS_CHECKPOINT_BYTES": "20000",
}


class Havoc:
    FAULTS = (
        "kill",
        "kill_inside_a_checkpoint",
        "freeze",
        "join_and_leave",
        "restart_broker",
        "kill_metrics",
    )

    def __init__(self, pipeline, broker, rng):
        self.pipeline, self.broker, self.rng = pipeline, broker, rng
        self.workers = [pipeline.start("learn") for _ in range(WORKERS)]
        self.metrics = pipeline.start("metrics")

    def strike(self, fault):
        for service in [*self.workers, self.metrics]:
            service.ready()
        eventually(lambda: all(map(self.held, self.workers)), "a share for each worker")
        time.sleep(self.rng.uniform(0.3, 1.5))
        self.rng.shuffle(self.workers)
        getattr(self, fault)()

    @staticmethod
    def held(worker):
        return len(worker.events("partition restored")) - len(worker.events("partition given up"))

    def replace_first(self):
        self.workers[0] = self.pipeline.start("learn")

    def kill(self):
        self.workers[0].kill()
        self.replace_first()

    def kill_inside_a_checkpoint(self):
        for _ in range(10):
            victim = self.workers[0]
            victim.kill_at = "checkpoint sent"
            victim.wait()
            self.replace_first()
            if "sent" in [line for line in victim.lines if "checkpoint" in line][-1]:
                return
        raise AssertionError("each commit was quicker than the kill")

    def freeze(self):
        zombie, *others = self.workers
        zombie.process.send_signal(signal.SIGSTOP)
        eventually(lambda: sum(map(self.held, others)) == PARTITIONS, "its replacement")
        time.sleep(1)
        zombie.process.send_signal(signal.SIGCONT)

    def join_and_leave(self):
        self.workers.append(self.pipeline.start("learn"))
        eventually(lambda: self.held(self.workers[-1]), "the newcomer's share")
        assert self.workers.pop(0).stop() == 0

    def restart_broker(self):
        self.rng.choice([self.broker.stop, self.broker.kill])()
        self.broker.start()

    def kill_metrics(self):
        self.metrics.kill()
        self.metrics = self.pipeline.start("metrics")


class Traffic(threading.Thread):
    """Lets out an equal share of the rows during each fault, and trickles on if one takes long."""

    def __init__(self, pipeline, rows, faults):
        super().__init__(daemon=True)
        self.pipeline, self.rows, self.share = pipeline, rows, len(rows) // (faults + 1)
        self.allowed, self.query_ids = 0, set()

    def run(self):
        names, outbox = self.pipeline.names, self.pipeline.outbox
        for number, (stream, messages) in enumerate(self.rows):
            if number >= self.allowed:
                time.sleep(0.02)
            elif number % 50 == 0 and self.allowed < len(self.rows):
                time.sleep(50 * 6 / self.share)
            for message in messages:
                is_query = isinstance(message, Query)
                self.query_ids.update([message.id] if is_query else [])
                topic = names.queries if is_query else names.examples
                outbox.send(topic, stream.encode(), encode(message))


def compact_eagerly(pipeline):
    eager = {
        "segment.ms": "1000",
        "min.cleanable.dirty.ratio": "0.01",
        "delete.retention.ms": "5000",
    }
    entries = [
        ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in eager.items()
    ]
    for consumer in ("learner", "metrics"):
        topic = ConfigResource("topic", pipeline.names.state(consumer), incremental_configs=entries)
        pipeline.cluster.admin.incremental_alter_configs([topic])[topic].result()


def joined_offline(log):
    """A model and its hits from a log of late labels, where a crash may have repeated a query."""
    learner, correct, halves = create_learner("iblds"), 0, {}
    for message in log:
        own = halves.setdefault(message.id, {})
        kind = "query" if message.awaiting else "label"
        if kind not in own:
            own[kind] = message
            if len(own) == 2:
                x, y = own["query"].awaiting.x, own["label"].y
                correct += learner.predict_one(x) == y
                learner.learn_one(x, y, message.id)
    return learner, correct


@pytest.mark.timeout(3_000)
def test_nothing_is_lost_or_learned_twice(request, tmp_path):
    is_full = request.config.getoption("--full-chaos")
    stream_count, length, fault_count = (50, 10_000, 36) if is_full else (24, 2_000, 6)
    rng = random.Random(request.config.getoption("--chaos-seed"))
    faults = list(islice(cycle(Havoc.FAULTS), fault_count))
    rng.shuffle(faults)

    sources = {
        f"{name}-{number}": examples_of(name, length, seed=number)
        for number, name in zip(range(stream_count), cycle(CONCEPTS), strict=False)
    }
    late = set(list(sources)[::8])
    plans = {s: Plan(label_delay=200) if s in late else Plan(query_every=50) for s in sources}
    each = [[(s, row) for row in messages_by_row(sources[s], plans[s], s, 0)] for s in sources]
    rows = list(filter(None, chain.from_iterable(zip_longest(*each))))

    with (
        local_kafka(tmp_path) as broker,
        Pipeline(broker.address, PARTITIONS, **SETTINGS) as pipeline,
    ):
        compact_eagerly(pipeline)
        havoc, traffic = Havoc(pipeline, broker, rng), Traffic(pipeline, rows, fault_count)
        traffic.start()
        for fault in faults:
            traffic.allowed += traffic.share
            havoc.strike(fault)
            assert traffic.is_alive(), "every fault struck while data was flowing"
        traffic.allowed = len(rows)
        traffic.join()
        assert pipeline.outbox.flush(120)

        def answered():
            return {decode(m.value(), Answer).id for m in pipeline.read(pipeline.names.answers)}

        for stream in sources:
            havoc.metrics.reaches("examples_total", length, stream, timeout=30)
        eventually(lambda: answered() == traffic.query_ids, "an answer to every query")
        for worker in havoc.workers:
            worker.ready()
        assert [worker.stop() for worker in havoc.workers] == [0] * WORKERS

        models, totals = pipeline.models(), scrape(havoc.metrics.port)
        logs = {stream: [] for stream in late}
        for record in pipeline.read(pipeline.names.examples):
            if record.key().decode() in late:
                logs[record.key().decode()].append(decode(record.value(), ExampleMessage))
        for stream, examples in sources.items():
            model, correct = joined_offline(logs[stream]) if stream in late else trained(examples)
            is_identical = models[stream] == model.to_bytes()
            assert is_identical, f"the model of {stream} differs from an offline run"
            assert model.examples == totals[stream]["examples_total"] == length
            assert totals[stream]["correct_total"] == correct
            assert totals[stream].get("served_total") == (length if stream in late else None)
        assert pipeline.read(pipeline.names.dead_letters) == []
        cleaned = (tmp_path / "data" / "cleaner-offset-checkpoint").read_text()
        assert pipeline.names.state("learner") in cleaned, "compaction ran"
    print(
        f"\n{stream_count * length:,} examples, {len(traffic.query_ids):,} queries", Counter(faults)
    )
