"""Defines four jobs for the chaos test: their input, and the checks on their final results."""

import heapq
import json
import math
import time
from collections import Counter, defaultdict
from itertools import chain, count, cycle, takewhile, zip_longest

import pytest

from harness.processes import eventually
from iblds import create_learner
from iblds.core.events import Example, Query
from iblds.core.times import now
from iblds.entities.spec import Events
from iblds.kafka.outbox import Outbox
from iblds.kafka.topics import ensure_topic
from iblds.serving.decision import Decision
from iblds.sources.synthetic.concepts import CONCEPTS
from iblds.sources.synthetic.generator import synthetic_stream
from iblds.sources.synthetic.payments import Payments
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.messages import Answer, ExampleMessage, decode, encode
from iblds.wire.records import MessageLimits
from iblds_cli.demo.scrape import scrape
from iblds_consumers.contract import JournalBuffer, PartitionId
from iblds_consumers.control.commands import is_command
from iblds_consumers.features.admin import read_history
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.relay.join.metrics import count_outcomes, count_waiting
from iblds_consumers.relay.worker.progress_store import read_progress
from iblds_producers.publishing.messages import PublishSettings, messages_by_row
from tests.chaos.brokers import TIMEOUT_SECONDS
from tests.kafka.test_clusters import configure
from tests.support import FakeRecord, trained

EAGER_COMPACTION = {
    "segment.ms": "3000",
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "5000",
}


class Job:
    """Base class that sends a job's input and compares the results with an offline run."""

    # Examples per second. It is low because the test forces evictions, which are slow for hybrid.
    rate = 25

    def __init__(self, pipeline, rng):
        self.pipeline, self.names, self.rng = pipeline, pipeline.names, rng
        self.should_stop, self.query_ids, self.sent = False, set(), Counter()

    def compact_eagerly(self, stages):
        for stage in stages:
            topic = self.names.state(stage.name.replace("learn", "learner"))
            configure(self.pipeline, topic, EAGER_COMPACTION)

    def send_until_stopped(self):
        outbox = Outbox(self.pipeline.cluster.producer({"message.timeout.ms": 0}, linger_ms=400))
        start = time.monotonic()
        for number, records in enumerate(self.rows()):
            for topic, key, value in records:
                outbox.send(topic, key.encode(), value)
            if number % 10 == 0:
                outbox.poll()
                time.sleep(max(start + number / self.rate - time.monotonic(), 0))
        assert outbox.flush(TIMEOUT_SECONDS)

    def check(self, stages):
        for stage in stages:
            stage.wait_until_ready()
        *writers, (metrics,) = (stage.workers for stage in stages)
        for stream, examples in self.sent.items():
            metrics.reaches("examples_total", examples, stream, TIMEOUT_SECONDS)
        eventually(
            lambda: self.answered_ids() == self.query_ids,
            "an answer to each query",
            TIMEOUT_SECONDS,
        )
        for workers in writers:
            assert [worker.stop() for worker in workers] == [0] * len(workers)
        logs = defaultdict(list)
        for record in self.pipeline.read(self.names.examples):
            if not is_command(record):
                logs[record.key().decode()].append(record)
        models = self.pipeline.models()
        assert models.keys() == logs.keys() == self.sent.keys()
        for stream, log in logs.items():
            model, totals = self.offline(stream, log)
            is_identical = models[stream] == model.to_bytes()
            assert is_identical, f"the model of {stream} differs from an offline run"
            assert model.examples == totals["examples_total"] == self.sent[stream]
            assert metrics.reaches("served_total", totals.get("served_total", -1), stream)
            exported = {name: scrape(metrics.port)[stream][name] for name in totals}
            assert exported == pytest.approx(totals, rel=1e-9), stream
            self.check_log(stream, log, models[stream], totals)
        assert self.pipeline.read(self.names.dead_letters) == []

    def answered_ids(self):
        return {
            decode(record.value(), Answer).id for record in self.pipeline.read(self.names.answers)
        }

    def offline(self, stream, log):
        """Returns the model and the metric totals of a fault-free pass over a stream's log."""
        partition, decoder = PartitionId("topic", 0), Decoder(MessageLimits(), Fields())
        learner_supplier = LearnerSupplier(
            self.spec, self.spec.split(":")[0], decoder, **self.options
        )
        learner, metrics = (
            supplier.open(stream, partition, None)
            for supplier in (learner_supplier, MetricsSupplier())
        )
        scores = [
            FakeRecord(output)
            for output in learner.process(log, JournalBuffer(0))
            if type(output) is bytes
        ]
        assert list(metrics.process(scores, JournalBuffer(0))) == []
        totals = Counter()
        for name, value, label in metrics.readings[learner_supplier.name]:
            if name.endswith("_total") and not label:
                totals[name] += value
        return learner.learner, totals


class ClassificationJob(Job):
    """Runs IBL-DS on streams of examples and queries. Every fourth stream has late labels."""

    rate, spec, options = 300, "iblds", {}
    # The memory is too small for all streams, so they are constantly evicted and reloaded.
    stages = ((("learn", "--memory-bytes", 400_000), 3), (("metrics",), 1))

    def sources(self):
        for number, name in zip(range(24), cycle(CONCEPTS), strict=False):
            seed = self.rng.randrange(10**6)
            examples = synthetic_stream(name, seed=seed, test_points=0, reports_drift=False)
            yield f"{name}-{number}", examples

    def rows(self):
        self.examples, rows_by_stream = defaultdict(list), []
        for number, (stream, source) in enumerate(self.sources()):
            settings = (
                PublishSettings(query_every=50) if number % 4 else PublishSettings(label_delay=100)
            )
            rows_by_stream.append(self.rows_of(stream, source, settings))
        return filter(None, chain.from_iterable(zip_longest(*rows_by_stream)))

    def rows_of(self, stream, source, settings):
        def examples():
            for example in takewhile(lambda _: not self.should_stop, source):
                self.examples[stream].append(example)
                self.sent[stream] += 1
                yield stream, example

        for messages in messages_by_row(examples(), settings, stream, 0):
            self.query_ids.update(
                message.id for _, message in messages if isinstance(message, Query)
            )
            yield [(self.topic_of(message), stream, encode(message)) for _, message in messages]

    def topic_of(self, message):
        return self.names.queries if isinstance(message, Query) else self.names.examples

    def check_log(self, stream, log, saved, totals):
        """Checks the model again with the library alone, independently of the worker's code."""
        messages = [decode(record.value(), ExampleMessage) for record in log]
        is_late = any(message.awaiting for message in messages)
        model, correct = joined_offline(messages) if is_late else trained(self.examples[stream])
        is_identical = saved == model.to_bytes()
        assert is_identical, f"the model of {stream} differs from the library's"
        assert totals["correct_total"] == correct
        assert totals["served_total"] == (self.sent[stream] if is_late else 0)


def joined_offline(log):
    """Joins queries with their late labels offline, and returns the model and its correct count.

    A crash may have repeated a query in the log, so only the first of each id counts.
    """
    learner, correct, sides_by_id = create_learner("iblds"), 0, {}
    for message in log:
        sides = sides_by_id.setdefault(message.id, {})
        side = "query" if message.awaiting else "label"
        if side not in sides:
            sides[side] = message
            if len(sides) == 2:
                x, y = sides["query"].awaiting.x, sides["label"].y
                correct += learner.predict_one(x) == y
                learner.learn_one(x, y, message.id)
    return learner, correct


class RegressionJob(ClassificationJob):
    """Runs hybrid on a regression task, with prediction intervals."""

    rate, spec, options = Job.rate, "hybrid", {"task": "regression", "interval": 0.9}
    learn = ("learn", "--learner", spec, "--task", "regression", "--interval", 0.9)
    stages = (((*learn, "--memory-bytes", 3_000_000), 2), (("metrics",), 1))

    def sources(self):
        def readings(rng):
            for number in count():
                x = {"load": rng.random(), "site": f"s{rng.randrange(30)}"}
                yield Example(x, x["load"] * (1 + number % 900 / 300) + rng.gauss(0, 0.1))

        return ((f"sensor-{number}", readings(self.rng)) for number in range(16))

    def check_log(self, stream, log, saved, totals):
        messages = [decode(record.value(), ExampleMessage) for record in log]
        targets = [message.y for message in messages if message.y is not None]
        assert targets == [example.y for example in self.examples[stream]]


class FraudJob(Job):
    """Runs hybrid behind two relays, on nested payments and their chargebacks."""

    spec, options, entities = "hybrid", {"decision": Decision("true")}, "none"

    def __init__(self, pipeline, rng):
        super().__init__(pipeline, rng)
        self.events, self.labels = (
            f"{self.names.prefix}-{suffix}" for suffix in ("sales", "returns")
        )
        ensure_topic(pipeline.cluster, self.events, 6)
        ensure_topic(pipeline.cluster, self.labels, 3)
        relay = (
            *("relay", "--events-topic", self.events, "--labels-topic", self.labels),
            *("--id", "transaction_id", "--numeric", "amount", "--stream-field", "shop"),
            *("--label-on-arrival", "true", "--default-label", "false", "--after", "45s"),
            *("--entities", self.entities),
        )
        learn = ("learn", "--learner", self.spec, "--positive", "true", "--memory-bytes", 5_000_000)
        self.stages = ((relay, 2), (learn, 2), (("metrics",), 1))
        self.labelled = defaultdict(dict)

    def rows(self):
        """Yields payments. A chargeback comes shortly before its payment, or up to 3 s after.

        The chargebacks' producer stops for longer than the wait, and then sends its backlog.
        """
        payments, due = Payments(self.rng.randrange(10**6)), []
        outage = range(40 * self.rate, 100 * self.rate)
        for number in takewhile(lambda n: n <= outage.stop or not self.should_stop, count()):
            payment, stream = payments.next(time.time()), f"shop-{self.rng.randrange(16)}"
            id, is_fraud = payment.record["transaction_id"], self.rng.random() < 0.1
            self.query_ids.add(id)
            self.sent[stream] += 1
            self.labelled[stream][id] = is_fraud
            if is_fraud:
                heapq.heappush(due, (number + self.rng.randrange(-self.rate, 3 * self.rate), id))
            records = []
            while due and due[0][0] <= number and number not in outage:
                records.append((self.labels, heapq.heappop(due)[1], b"{}"))
            record = json.dumps(payment.record | {"shop": stream, "till": "main"}).encode()
            yield [*records, (self.events, payment.record["card"]["id"], record)]
        yield [(self.labels, id, b"{}") for _, id in due]

    def check(self, stages):
        """First waits for all served scores, as a late answer is scored by a separate record."""
        stages[0].wait_until_ready()
        counts = eventually(self.final_counts, "the end of all waits", TIMEOUT_SECONDS)
        assert sum(count_outcomes(counts).values()) == self.sent.total(), counts
        assert counts["labelled_examples"] + counts["default_examples"] == self.sent.total(), counts
        for stream, events in self.sent.items():
            stages[-1].wait_until_ready()
            stages[-1].workers[0].reaches("served_total", events, stream, TIMEOUT_SECONDS)
        super().check(stages)

    def final_counts(self):
        """Returns the joins' counts once no event waits."""
        store = read_progress(self.pipeline.cluster)
        self.gaps = [join.gaps for join in store.joins()]
        counts = sum((Counter(join.counts) for join in store.joins()), Counter())
        return not count_waiting(counts) and counts

    def check_log(self, stream, log, saved, totals):
        messages = [json.loads(record.value()) for record in log]
        learned = sorted((message["id"], message["y"]) for message in messages if "x" in message)
        wrong = [
            message
            for message in messages
            if "x" in message and message["y"] != self.labelled[stream][message["id"]]
        ]
        assert not wrong, ([message["time_ms"] for message in wrong], self.gaps)
        assert learned == sorted(self.labelled[stream].items())
        assert totals["served_total"] == len(learned)
        # An event gets none while a gap in the labels leaves it out, so only most are expected.
        provisional = [message["provisional"] for message in messages if "provisional" in message]
        early = Counter((example["id"], example["y"]) for example in provisional)
        assert set(early.values()) == {1}
        assert all(self.labelled[stream][id] >= y for id, y in early)
        assert len(early) > len(learned) / 2


class EntityJob(FraudJob):
    """The same job with a feature stage, whose history must count each event and label once."""

    entities = "card.id,till"

    def check(self, stages):
        super().check(stages)
        history = read_history(self.pipeline.cluster)
        assert history.saved().event_count == self.sent.total()
        for stream, labels in self.labelled.items():
            history.describe(Events([x := {"till": "main"}], [now()], None, [stream]))
            # Over minutes nothing decays, and a young stream's count is scaled up fiftyfold.
            events = math.expm1(x["till.log_count_45d"]) / 50
            frauds = x["till.label_rate_45d"] * (events + 1)
            assert (round(events), round(frauds)) == (len(labels), sum(labels.values())), stream
