"""Simulates a relay's joins with lists as the pending topic, and with a crash at any step."""

import json
from collections import Counter

from iblds.core.values import hash_id
from iblds.job.entries import ANSWER, EVENT, LABEL, BlockBuilder
from iblds.job.policy import LabelPolicy
from iblds_consumers.relay.join.bounds import NEVER
from iblds_consumers.relay.join.erasures import ErasureFilter
from iblds_consumers.relay.join.guard import CompletenessGuard
from iblds_consumers.relay.join.partition import Join, advance_together
from iblds_consumers.relay.join.progress import JOIN_FORMAT, JobIdentity, JoinProgress
from iblds_consumers.relay.join.store import PendingStore
from iblds_consumers.relay.join.watermarks import Barrier, TopicPosition, WatermarkGenerator

DAY = 86_400_000
WAIT, PARTITIONS = 10 * DAY, 3
SERVED = b'{"y":false,"proba":{},"learner":"l"}'


def event(id, time):
    return hash_id(id), EVENT, time, 1, "s", b'{"id":%d,"x":{}}' % id, None


def label(id, time, y=b"true"):
    return hash_id(id), LABEL, time, 1, "", y, None


def answer(id, served=SERVED):
    return hash_id(id), ANSWER, 0, 0, "", b"", served


class Relay:
    """Simulates a relay without Kafka. `crashes` decides at which commits it restarts."""

    partition_count = PARTITIONS
    """With more, the others belong to other relays."""
    is_replay = False
    """In a replay, an event with no time of its own does not move the clock."""
    is_blocking = False

    def __init__(self, default=b"false", crashes=lambda step: False, wait=WAIT, has_streams=False):
        self.default, self.crashes, self.wait = default, crashes, wait
        self.has_streams = has_streams
        self.accepted_ms, self.lag_ms, self.lost, self.newest_label = 0, 0, (), NEVER
        self.erasures, self.zones = ErasureFilter(), {}
        self.log = [[] for _ in range(PARTITIONS)]
        self.stored = [
            JOIN_FORMAT.serialize(JoinProgress(JobIdentity("e", bool(default), "", 3)))
        ] * PARTITIONS
        self.sent, self.records, self.newest, self.wall_clock_ms = [], 0, NEVER, 10_000 * DAY
        self.provisional, self.values = [], []
        self.watermarks = WatermarkGenerator(wait)
        self.restart()

    def restart(self):
        self.guard = CompletenessGuard(self.wait, self.partition_count)
        self.joins = [
            Join(
                PendingStore(has_streams=self.has_streams),
                JOIN_FORMAT.deserialize(progress),
                LabelPolicy(self.wait, self.default, is_blocking=self.is_blocking),
                self.erasures,
            )
            for progress in self.stored
        ]

    def take(self, *entries):
        """Appends the entries to the pending topic, and runs one step of the joins."""
        blocks = BlockBuilder(PARTITIONS)
        for entry in entries:
            blocks.add(entry)
            if entry[1] == EVENT:
                self.records += 1
                if entry[2] != entry[3] or not self.is_replay:
                    self.newest = max(self.newest, entry[2])
            elif entry[1] == LABEL:
                self.newest_label = max(self.newest_label, entry[2])
        for partition, block in blocks.serialized():
            self.log[partition].append(block)
        self.wall_clock_ms += 1_000
        ends = dict(enumerate(map(len, self.log)))
        events = TopicPosition(
            self.records, self.newest, self.lag_ms, (), tuple(self.zones.items())
        )
        labels = TopicPosition(newest=self.newest_label, lost=self.lost)
        barrier = Barrier(self.wall_clock_ms, ends, events, labels)
        self._load()
        bounds = self.watermarks.next_bounds(barrier, self.joins)
        while not self._attempt(bounds, barrier):
            self.restart()
        return self

    def idle(self, seconds=8):
        for _ in range(seconds):
            self.take()
        return self

    def _load(self):
        for partition, join in enumerate(self.joins):
            for offset in range(join.position, len(self.log[partition])):
                join.load(offset, self.log[partition][offset])

    def _attempt(self, bounds, barrier):
        self._load()
        if all(join.is_idle for join in self.joins):
            bounds = dict(zip(self.joins, bounds.values(), strict=True))
            if self.default:
                bounds = self.guard.limit(bounds, barrier, self.accepted_ms)
            for join, step in bounds.items():
                join.begin(step, self.watermarks.clock_ms)
        for join in self.joins:
            if join.needs_plan:
                join.plan()
        while not all(join.is_idle for join in self.joins):
            if not self._commit(advance_together(self.joins, [])):
                return False
        for join in self.joins:
            join.advance_log_start()
        if not self._commit([]):
            return False
        for partition, join in enumerate(self.joins):
            join.delete_before(join.progress.log_start)
            self.log[partition][: join.progress.log_start] = [None] * join.progress.log_start
        return True

    def _commit(self, outgoing):
        step = self.wall_clock_ms, *(JOIN_FORMAT.serialize(join.progress) for join in self.joins)
        if self.crashes(("before", step)):
            return False
        for _, name, value in outgoing:
            self.values.append(value)
            if "provisional" in (message := json.loads(value)):
                self.provisional.append(message["provisional"] | {"stream": name})
            else:
                self.sent.append(message | {"stream": name})
        self.stored = step[1:]
        return not self.crashes(("after", step))

    @property
    def learned(self):
        return [(message["id"], message["y"]) for message in self.sent if "x" in message]

    @property
    def counts(self):
        return sum(
            (Counter(JOIN_FORMAT.deserialize(progress).counts) for progress in self.stored),
            Counter(),
        )
