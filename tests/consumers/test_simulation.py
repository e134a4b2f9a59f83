"""Runs the real checkpoint, journal and restore on a simulated partition, crashing at each step.

A step is anything that others can see: an output, and each way in which a transaction may end.
"""

import random
from functools import cache
from itertools import count

import pytest

from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.serving.decision import Decision
from iblds.serving.horizon import Horizon
from iblds.wire.messages import encode
from iblds_consumers.learner.join_buffer import WaitingLimits
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.settings import WorkerSettings
from tests.consumers.simulation import CrashError, World, scores_among
from tests.consumers.test_tasks import feed, learning, new_task
from tests.support import FakeRecord

STREAMS = "abc"
APPLICATIONS = {
    "classes": learning(waiting_limits=WaitingLimits(max_waiting=6), decision=Decision("1", 0.3)),
    "hybrid": learning("hybrid:size=30,window=50"),
    "numbers": learning("hybrid:size=30,window=50", task="regression", interval=0.8),
    "horizon": learning("window", task="regression", horizon=Horizon("y", 3, is_timed=False)),
    "metrics": MetricsSupplier(Decision("1", 0.5)),
}


def work(world, supplier, log, memory_bytes):
    """Runs one worker until it finishes or crashes.

    Simulated queries load streams at any moment, and so evict others.
    """
    rng, manifest = world.rng, world.stored().manifest()
    offset = manifest.resume_offset if manifest else 0
    task = new_task(supplier, list(world.state), offset, memory_bytes=memory_bytes)
    settings = WorkerSettings(checkpoint_bytes=rng.choice([1, 10**6]))
    checkpointer = world.checkpointer(settings)

    def query():
        if rng.random() < 0.2:
            task.streams.get(rng.choice(STREAMS))

    world.scheduler = task.streams.scheduler
    world.scheduler.load = query
    while not (task.position == len(log) and task.is_saved):
        if batch := log[task.position : task.position + rng.choice([2, 6, 20])]:
            for stream, outputs in task.process(batch, lambda _: None, batch_seconds=60):
                world.outputs += [(stream, output) for output in outputs]
                query()
            world.step()
        checkpointer.commit([task])


@cache
def log_for(kind):
    if kind == "metrics":
        outputs = feed(new_task(APPLICATIONS["classes"]), log_for("classes"), batch=1)
        return scores_among(outputs)
    rng, values = random.Random(kind), []
    for id in range(100):
        x = {"size": rng.random(), "colour": rng.choice(["red", "teal", f"rare {id}", None])}
        y = int(x["size"] > 0.5) if kind in ("classes", "hybrid") else x["size"] * 9
        stream = rng.choice(STREAMS)
        if rng.random() < 0.3 and kind != "horizon":
            values.append((id, stream, encode(WaitingQuery(id, Served(x, y, "iblds")))))
            values.append((id + rng.uniform(-3, 40), stream, encode(LateLabel(id, y))))
        else:
            wrong = {"size": "large"} if id > 20 and rng.random() < 0.1 else {}
            values.append((id, stream, encode(Example(x | wrong, y))))
    return [
        FakeRecord(value, index, stream.encode(), time=1 + index * 10)
        for index, (_, stream, value) in enumerate(sorted(values))
    ]


def states_of(task):
    return {stream: task.streams.get(stream).to_bytes() for stream in STREAMS}


def totals_of(outputs):
    task = new_task(MetricsSupplier())
    feed(task, scores_among(outputs))
    return {
        (stream, name, label): value
        for stream in task.streams.names
        for name, value, label in task.streams.get(stream).readings["iblds"]
        if name.endswith("_total")
    }


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(APPLICATIONS, 1)))
@pytest.mark.parametrize("memory_bytes", [30_000, 10**9])
@pytest.mark.slow
def test_a_crash_at_any_step_changes_nothing(seed, kind, memory_bytes):
    supplier, log = APPLICATIONS[kind], log_for(kind)
    reference = new_task(supplier)
    totals, has_journalled = totals_of(feed(reference, log)), False
    for first in count(1):
        world = World(random.Random(seed), crash_at={first, first + 1 + first % 7})
        while True:
            try:
                work(world, supplier, log, memory_bytes)
                break
            except CrashError:
                has_journalled |= any(stored.entries for stored in world.stored().streams.values())
        assert states_of(new_task(supplier, world.state)) == states_of(reference), first
        assert totals_of(world.outputs) == totals, first
        for stream, records in world.stored().streams.items():
            live = [key for key, value in dict(world.state).items() if value]
            assert sum(key.endswith(b"/" + stream.encode()) for key in live) == sum(
                records.key_counts
            )
        if world.steps < first:
            break
    assert has_journalled
    assert first > 20
