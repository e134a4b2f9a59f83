"""Simulates the Kafka state that outlives a worker, with crashes and failed transactions."""

from confluent_kafka import KafkaError, KafkaException

from iblds.kafka.cluster import TopicInfo
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.state.checkpoints import Checkpointer
from iblds_consumers.runtime.state.committer import Committer
from iblds_consumers.runtime.state.layout import StoredPartition
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from tests.support import FakeRecord


class CrashError(Exception):
    """Simulates the crash of a worker."""


class World:
    """The Kafka state that outlives a worker. It stands in for the state writer and the outbox."""

    def __init__(self, rng, crash_at):
        self.rng, self.crash_at, self.steps = rng, crash_at, 0
        self.state, self.outputs, self.scheduler = [], [], Scheduler()

    def step(self):
        self.steps += 1
        if self.steps in self.crash_at:
            raise CrashError

    def flush(self, timeout):
        return self.rng.random() > 0.05

    def write(self, records, fence, other_records):
        self.scheduler.idle(0)
        self.step()
        outcome = self.rng.choices(["written", "aborted", "written, but unknown"], [6, 1, 1])[0]
        if outcome != "aborted":
            self.state += [record for _, record in records]
            self.step()
        if self.rng.random() < 0.3:
            self.compact()
        if outcome != "written":
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def checkpointer(self, settings, *options):
        telemetry = Telemetry("simulated")
        committer = Committer(self, self.flush, object, telemetry, settings.session_timeout)
        return Checkpointer(
            committer, "input", TopicInfo("topic", 1), settings, telemetry, *options
        )

    def compact(self):
        clean = self.rng.randrange(len(self.state) + 1)
        last = {key: index for index, (key, _) in enumerate(self.state[:clean])}
        kept = [
            record
            for index, record in enumerate(self.state[:clean])
            if last[record[0]] == index and record[1]
        ]
        self.state[:clean] = kept

    def stored(self):
        stored = StoredPartition()
        for record in self.state:
            stored.apply(*record)
        return stored


def scores_among(outputs):
    scores = [(stream, value) for stream, value in outputs if isinstance(value, bytes)]
    return [
        FakeRecord(value, index, stream.encode()) for index, (stream, value) in enumerate(scores)
    ]
