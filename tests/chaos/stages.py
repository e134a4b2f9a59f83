"""The workers of one stage of a job, and their faults."""

import resource
import signal
import time
from collections import Counter
from itertools import count

from harness.processes import eventually
from iblds_cli.demo.scrape import fetch
from tests.chaos.brokers import PATIENCE

SESSION_TIMEOUT = 4
TROUBLE = (
    "checkpoint failed",
    "checkpoint put off",
    "restore delayed",
    "aborting a stuck checkpoint",
)


class Stage:
    """Its first worker reaches the brokers through the proxy."""

    faults = (
        *("kill", "kill_inside_a_checkpoint", "freeze", "join_and_leave"),
        *("cut_off", "throttle", "fill_disk"),
    )

    def __init__(self, pipeline, brokers, rng, arguments, workers):
        self.pipeline, self.brokers, self.rng, self.arguments = pipeline, brokers, rng, arguments
        self.name, self.numbers, self.everyone = arguments[0], count(), []
        self.workers = [self.new_worker(seat) for seat in range(workers)]

    def strike(self, fault):
        """Returns whether the fault took hold."""
        seat = 0 if fault == "cut_off" else self.rng.randrange(len(self.workers))
        self.wait_for_a_checkpoint(seat)
        time.sleep(self.rng.uniform(0, 0.5))
        return getattr(self, fault)(seat, self.workers[seat]) is not False

    def kill(self, seat, worker):
        worker.kill()
        self.workers[seat] = self.new_worker(seat)

    def kill_inside_a_checkpoint(self, seat, worker):
        worker.kill_at = "checkpoint sent"
        assert worker.wait(PATIENCE) == -signal.SIGKILL, worker.lines[-1]
        self.workers[seat] = self.new_worker(seat)
        return "sent" in [line for line in worker.lines if '"checkpoint ' in line][-1]

    def freeze(self, seat, worker):
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(0.5, 2) * SESSION_TIMEOUT)
        worker.process.send_signal(signal.SIGCONT)

    def join_and_leave(self, seat, worker):
        self.workers[seat] = self.new_worker(seat)
        self.wait_for_a_checkpoint(seat)
        assert worker.stop() == 0, worker.lines[-1]

    def cut_off(self, seat, worker):
        ports = self.brokers.proxied_ports
        some = self.rng.sample(ports, self.rng.randint(1, max(len(ports) - 1, 1)))
        with self.brokers.proxy.cutting_off(worker.client_id, some):
            time.sleep(self.rng.uniform(0.5, 3) * SESSION_TIMEOUT)

    def throttle(self, seat, worker):
        self.brokers.set_quota(worker.client_id, 5_000)
        time.sleep(self.rng.uniform(0.5, 2) * SESSION_TIMEOUT)
        self.brokers.set_quota(worker.client_id, 1e9)

    def fill_disk(self, seat, worker):
        """Each write to a file fails. A worker that needs none for a while is let off."""
        pid, unlimited = worker.process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
        time.sleep(2)
        if not (has_ended := worker.process.poll() is not None):
            worker.stop()
        if worker.wait():
            assert worker.lines[-1].endswith("point TMPDIR at a folder with room\n")
            assert "Traceback" not in "".join(worker.lines)
        self.workers[seat] = self.new_worker(seat)
        return has_ended or worker.wait() == 1

    def new_worker(self, seat):
        client_id = f"{self.pipeline.names.prefix}-{self.name}-{next(self.numbers)}"
        worker = self.pipeline.start(
            *self.arguments,
            IBLDS_KAFKA_CLIENT_ID=client_id,
            IBLDS_BOOTSTRAP_SERVERS=self.brokers.address if seat else self.brokers.proxy.address,
        )
        worker.client_id = client_id
        self.everyone.append(worker)
        return worker

    def wait_for_a_checkpoint(self, seat):
        """So each fault meets a stage that has come through the one before."""
        before = {worker: len(worker.lines) for worker in self.workers}

        def has_committed():
            worker = self.at_work(seat)
            news = worker.lines[before.get(worker, 0) :]
            return any("checkpoint committed" in line for line in news)

        eventually(has_committed, f"a checkpoint of {self.workers[seat].client_id}", PATIENCE)

    def at_work(self, seat):
        """A worker may refuse to start while a broker is away. It may not end by itself later."""
        if (worker := self.workers[seat]).process.poll() is not None:
            assert worker.wait() == 1
            assert not worker.events("worker started"), "".join(worker.lines[-30:])
            assert worker.lines[-1].startswith("iblds: "), "".join(worker.lines[-30:])
            self.workers[seat] = self.new_worker(seat)
        return self.workers[seat]

    def wait_until_ready(self):
        def is_ready(seat):
            started = self.at_work(seat).events("worker started")
            return started and fetch(started[0]["port"], "/readyz")

        eventually(lambda: all(map(is_ready, range(len(self.workers)))), "readiness", PATIENCE)

    def trouble(self):
        """What the workers have noticed of it all."""
        told = Counter(
            event for event in TROUBLE for own in self.everyone for _ in own.events(event)
        )
        told["refused to start"] = sum(
            not own.events("worker started") and own.process.poll() == 1 for own in self.everyone
        )
        return told
