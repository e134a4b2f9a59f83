"""Jobs run while their workers and their brokers are made to fail, several at a time.

The short run has one job and one broker. `make chaos` has three of each.
"""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from random import Random

import pytest

from harness.pipeline import Pipeline
from iblds.learners.preparation import warm_up
from tests.chaos.brokers import running_brokers
from tests.chaos.jobs import Classes, Fraud, Numbers
from tests.chaos.stages import SESSION_TIMEOUT, Stage
from tests.conftest import local_kafka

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
    faults, seeds = (
        request.config.getoption("--chaos-faults"),
        Random(request.config.getoption("--chaos-seed")),
    )
    kinds, havoc = (Classes, Numbers, Fraud) if faults else (Classes,), Havoc(faults or 8)
    if faults:  # or each of a dozen workers would compile them at once
        warm_up("hybrid")
        warm_up("hybrid", "regression")
    warm_up("iblds")

    def rng():
        return Random(seeds.random())

    with ExitStack() as stack:
        brokers = stack.enter_context(running_brokers(tmp_path, len(kinds), rng()))
        stages_of = {}
        for kind in kinds:
            pipeline = stack.enter_context(Pipeline(brokers.address, PARTITIONS, **SETTINGS))
            job = kind(pipeline, rng())
            stages_of[job] = [Stage(pipeline, brokers, rng(), *own) for own in job.stages]
        stages = [stage for own in stages_of.values() for stage in own]
        for job, own in stages_of.items():
            for stage in own:
                stage.wait_until_ready()
            job.compact_eagerly(own)

        with ThreadPoolExecutor(len(kinds) + len(stages)) as threads:
            senders = [threads.submit(job.send_until_over) for job in stages_of]
            strikers = [threads.submit(havoc.keep_striking, stage) for stage in stages]
            try:
                # On this thread, as a broker ends with the thread that starts it.
                havoc.keep_striking(brokers)
                for striker in strikers:
                    striker.result()
            finally:
                for job in stages_of:
                    job.is_over = True
            for sender in senders:
                sender.result()

        brokers.wait_until_whole()
        for job, own in stages_of.items():
            job.check(own)
            cleaned = [path.read_text() for path in tmp_path.glob("*/data/cleaner-offset-*")]
            assert job.names.state("learner") in "".join(cleaned), "compaction ran"

    examples = sum(job.sent.total() for job in stages_of)
    queries = sum(len(job.asked) for job in stages_of)
    print(f"\n{havoc.struck.total()} faults, {examples:,} examples, {queries:,} queries")
    print(dict(sorted(havoc.struck.items())))
    print(dict(sum((stage.trouble() for stage in stages), Counter())))
