"""A job runs while its workers and its brokers are made to fail, several at a time.

The seed picks the job. The short run has one broker, and `make chaos` has three.
"""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from random import Random

import pytest

from harness.pipeline import Pipeline
from iblds.learners.preparation import warm_up
from tests.chaos.brokers import running_brokers
from tests.chaos.jobs import Classes, Fraud, Numbers
from tests.chaos.stages import SESSION_TIMEOUT, Stage
from tests.conftest import local_kafka

JOBS = (Fraud, Classes, Numbers)
PARTITIONS = 4
SETTINGS = {
    "IBLDS_CHECKPOINT_INTERVAL": "0.5",
    "IBLDS_SESSION_TIMEOUT": str(SESSION_TIMEOUT),
    "IBLDS_LOG_LEVEL": "debug",
    # Too little for all streams, so that they are usually ahead of their partition's offset.
    "IBLDS_CHECKPOINT_BYTES": "20000",
    # Fewer requests, or three brokers would leave the workers no CPU on a small machine.
    "IBLDS_KAFKA_LINGER_MS": "100",
    "IBLDS_KAFKA_FETCH_WAIT_MAX_MS": "300",
}


class Havoc:
    def __init__(self, faults):
        self.wanted, self.struck, self.counting = faults, Counter(), threading.Lock()
        self.has_failed = False

    def keep_striking(self, target):
        try:
            for fault in cycle(target.rng.sample(target.faults, len(target.faults))):
                if self.has_failed or self.struck.total() >= self.wanted:
                    return
                if target.strike(fault):
                    with self.counting:
                        self.struck[f"{target.name}: {fault}"] += 1
                        print(self.struck.total(), target.name, fault, flush=True)
        except BaseException:
            self.has_failed = True
            raise


@pytest.mark.long
@pytest.mark.timeout(3_600)
def test_nothing_is_lost_or_learned_twice(request, tmp_path):
    local_kafka(tmp_path)  # skips where there is no Kafka
    faults, seed = map(request.config.getoption, ("--chaos-faults", "--chaos-seed"))
    kind, havoc, seeds = JOBS[seed % len(JOBS)], Havoc(faults or 8), Random(seed)
    warm_up(kind.spec, kind.options.get("task", "classification"))  # or each worker would compile

    def rng():
        return Random(seeds.random())

    with (
        running_brokers(tmp_path, 3 if faults else 1, rng()) as brokers,
        Pipeline(brokers.address, PARTITIONS, **SETTINGS) as pipeline,
    ):
        job = kind(pipeline, rng())
        stages = [Stage(pipeline, brokers, rng(), *own) for own in job.stages]
        for stage in stages:
            stage.wait_until_ready()
        job.compact_eagerly(stages)

        with ThreadPoolExecutor(1 + len(stages)) as threads:
            sender = threads.submit(job.send_until_over)
            strikers = [threads.submit(havoc.keep_striking, stage) for stage in stages]
            try:
                # On this thread, as a broker ends with the thread that starts it.
                havoc.keep_striking(brokers)
                for striker in strikers:
                    striker.result()
            finally:
                job.is_over = True
            sender.result()

        brokers.wait_until_whole()
        job.check(stages)
        cleaned = [path.read_text() for path in tmp_path.glob("*/data/cleaner-offset-*")]
        assert job.names.state("learner") in "".join(cleaned), "compaction ran"

    print(f"\n{havoc.struck.total()} faults, {job.sent.total():,} examples")
    print(f"{len(job.asked):,} queries", dict(sorted(havoc.struck.items())))
    print(dict(sum((stage.trouble() for stage in stages), Counter())))
