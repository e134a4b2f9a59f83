"""Runs a job while faults are injected into its workers and brokers, several at a time.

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
from tests.chaos.jobs import ClassificationJob, EntityJob, FraudJob, RegressionJob
from tests.chaos.stages import SESSION_TIMEOUT, Stage
from tests.conftest import local_kafka

JOBS = (FraudJob, ClassificationJob, RegressionJob, EntityJob)
PARTITIONS = 4
SETTINGS = {
    "IBLDS_CHECKPOINT_INTERVAL": "0.5",
    "IBLDS_SESSION_TIMEOUT": str(SESSION_TIMEOUT),
    "IBLDS_LOG_LEVEL": "debug",
    # One checkpoint cannot hold all streams, so streams are usually ahead of the committed offset.
    "IBLDS_CHECKPOINT_BYTES": "20000",
    # Without batching, three brokers would leave the workers no CPU on a small machine.
    "IBLDS_KAFKA_LINGER_MS": "100",
    "IBLDS_KAFKA_FETCH_WAIT_MAX_MS": "300",
}


class FaultInjector:
    """Injects faults from several threads until enough have taken effect, or a thread fails."""

    def __init__(self, faults):
        self.target_count, self.injected, self.lock = faults, Counter(), threading.Lock()
        self.has_failed = False

    def keep_injecting(self, target):
        try:
            for fault in cycle(target.rng.sample(target.faults, len(target.faults))):
                if self.has_failed or self.injected.total() >= self.target_count:
                    return
                if target.inject(fault):
                    with self.lock:
                        self.injected[f"{target.name}: {fault}"] += 1
                        print(self.injected.total(), target.name, fault, flush=True)
        except BaseException:
            self.has_failed = True
            raise


@pytest.mark.long
@pytest.mark.timeout(3_600)
def test_nothing_is_lost_or_learned_twice(request, tmp_path):
    local_kafka(tmp_path)  # skips the test if Kafka is unavailable
    faults, seed = map(request.config.getoption, ("--chaos-faults", "--chaos-seed"))
    job_class, injector, seeds = JOBS[seed % len(JOBS)], FaultInjector(faults or 8), Random(seed)
    # Compiles once here, so that the workers do not each compile.
    warm_up(job_class.spec, job_class.options.get("task", "classification"))

    def rng():
        return Random(seeds.random())

    with (
        running_brokers(tmp_path, 3 if faults else 1, rng()) as brokers,
        Pipeline(brokers.address, PARTITIONS, **SETTINGS) as pipeline,
    ):
        job = job_class(pipeline, rng())
        stages = [Stage(pipeline, brokers, rng(), *stage_spec) for stage_spec in job.stages]
        for stage in stages:
            stage.wait_until_ready()
        job.compact_eagerly(stages)

        with ThreadPoolExecutor(1 + len(stages)) as threads:
            sender = threads.submit(job.send_until_stopped)
            injections = [threads.submit(injector.keep_injecting, stage) for stage in stages]
            try:
                # This runs on the main thread, as a broker stops with the thread that started it.
                injector.keep_injecting(brokers)
                for injection in injections:
                    injection.result()
            finally:
                job.should_stop = True
            sender.result()

        brokers.wait_until_in_sync()
        job.check(stages)
        cleaned = [path.read_text() for path in tmp_path.glob("*/data/cleaner-offset-*")]
        assert job.names.state("learner") in "".join(cleaned), "compaction ran"

    print(f"\n{injector.injected.total()} faults, {job.sent.total():,} examples")
    print(f"{len(job.query_ids):,} queries", dict(sorted(injector.injected.items())))
    print(dict(sum((stage.count_trouble_events() for stage in stages), Counter())))
