"""Measures what decisions and the audit trail cost a live job, and how long `explain` takes."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import table, verdict
from benchmarks.relay import RELAY_OPTIONS, make_topics, send_payments, topic_of
from benchmarks.workers import Row
from harness.pipeline import Pipeline
from harness.processes import Service
from iblds.kafka.reading import read_to_end
from iblds.learners.preparation import warm_up
from iblds_cli.brokers.apache import LocalKafka, free_port

_EVENTS, _MAX_BACKLOG, _ROUNDS = 100_000, 25_000, 3
_LONG_JOB_EVENTS, _EXPLAINED, _TIMEOUT_SECONDS = 1_000_000, 12, 1_800
_DECISIONS = ("--budget", "50/d", "--value", "amount", "--blocking", "--explore", "0.02")
_STAGES = ("relay", "learner", "metrics consumer")


def run() -> Iterator[str]:
    warm_up("hybrid")
    os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4"  # as in production
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder), free_port()) as kafka:
        headings = ["events per CPU second", "neither", "both", "cost", "at most 15%"]
        yield table("Decisions and the audit trail", headings, cost_rows(kafka.address))
        headings = ["measure", "measured", "target", ""]
        yield table("A job of a million events", headings, long_job_rows(kafka.address))


class _LiveJob:
    """A relay and a hybrid learner, which get their payments as fast as they learn."""

    def __init__(self, pipeline: Pipeline, *, has_both: bool) -> None:
        make_topics(pipeline)
        self._pipeline, self._learned = pipeline, 0.0
        self._decision = ("--positive", "true", *_DECISIONS * has_both)
        self.learner = self.start_learner("--learner", "hybrid")
        self.relay = pipeline.start(
            *("relay", "--events-topic", topic_of(pipeline.names), *RELAY_OPTIONS),
            *("--labels-topic", topic_of(pipeline.names, "labels"), "--after", "2s"),
            *(["--blocking"] if has_both else ["--audit-retention", "0"]),
        ).ready()

    def start_learner(self, *options: str) -> Service:
        return self._pipeline.start("learn", *self._decision, *options).ready()

    def take(self, events: int, restart_at: int | None = None) -> None:
        """Sends payments as fast as the job learns them, and waits until it has."""
        arguments = self._pipeline.names, events, self._time_of
        threading.Thread(target=send_payments, args=arguments, daemon=True).start()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(1)
            joined = self.relay.figures().get("relay_events_total", 0)
            lag = self.learner.figures().get("lag_records", 0)
            self._learned = joined - lag / 2  # most events also have a provisional example
            if restart_at is not None and self._learned >= restart_at:
                self.learner.kill()
                self.learner, restart_at = self.start_learner("--learner", "hybrid"), None
            elif joined >= 0.99 * events and not lag:
                return
        raise TimeoutError(f"only {self._learned:,.0f} events were learned")

    def _time_of(self, number: int) -> float:
        """Slows the sender down. The relay could take a full pause for a gap in the labels."""
        if number > self._learned + _MAX_BACKLOG:
            time.sleep(0.05)
        return time.time()


def cost_rows(address: str) -> Iterator[Row]:
    # The machine's speed varies, so the two jobs run alternately.
    seconds = [
        [_cpu_seconds(address, has_both) for has_both in (False, True)] for _ in range(_ROUNDS)
    ]
    by_stage = np.concatenate([seconds, np.sum(seconds, axis=2, keepdims=True)], axis=2)
    rates = _EVENTS / np.median(by_stage, axis=0)
    for stage, (neither, both) in zip([*_STAGES, "all three"], rates.T.tolist(), strict=True):
        limits_job = stage == "all three" or both == rates[1, :-1].min()
        cost = 1 - both / neither
        yield [stage, neither, both, f"{cost:.1%}", verdict(cost <= 0.15) if limits_job else ""]


def _cpu_seconds(address: str, has_both: bool) -> list[float]:
    with Pipeline(address, 6) as pipeline:
        metrics, job = pipeline.start("metrics").ready(), _LiveJob(pipeline, has_both=has_both)
        processes = [
            psutil.Process(stage.process.pid) for stage in (job.relay, job.learner, metrics)
        ]
        before = np.array([sum(process.cpu_times()[:2]) for process in processes])
        job.take(_EVENTS)
        return list(np.array([sum(process.cpu_times()[:2]) for process in processes]) - before)


def long_job_rows(address: str) -> Iterator[Row]:
    with Pipeline(address, 6) as pipeline:
        job = _LiveJob(pipeline, has_both=True)
        job.take(_LONG_JOB_EVENTS, restart_at=_LONG_JOB_EVENTS * 9 // 10)
        stream = topic_of(pipeline.names)
        with tempfile.TemporaryDirectory() as folder:
            pipeline.run("state", "export", stream, file := Path(folder) / "model")
            pipeline.run("state", "import", stream, file, "--name", "next")
            yield ["MB in the model", file.stat().st_size / 1e6, "", ""]
        job.start_learner("--name", "next", "--learner", "hybrid")
        pipeline.run("promote", "next")
        numbers = np.linspace(_LONG_JOB_EVENTS // 10, _LONG_JOB_EVENTS - 1, _EXPLAINED)
        ids = [f"t{number:.0f}" for number in numbers]
        yield from _explain_rows(pipeline, ids)
        names = pipeline.names
        for topic in (names.pending, names.examples, names.history("learner")):
            size = sum(map(len, read_to_end(pipeline.cluster, topic, range(6))))
            yield [f"MB in {topic.removeprefix(names.prefix + '.')}", round(size / 1e6), "", ""]
        started = time.monotonic()
        pipeline.run("forget", "--id", ids[len(ids) // 2], "--timeout", _TIMEOUT_SECONDS)
        yield ["seconds for `forget`", time.monotonic() - started, "", ""]


def _explain_rows(pipeline: Pipeline, ids: Sequence[str]) -> Iterator[Row]:
    seconds, cpu_seconds, reproduced = [], [], 0
    for id in ids:
        started, cpu_before = time.monotonic(), sum(os.times()[2:4])
        shown = json.loads(pipeline.run("explain", id, "--json").stdout)
        seconds.append(time.monotonic() - started)
        cpu_seconds.append(sum(os.times()[2:4]) - cpu_before)
        reproduced += bool(shown["rebuilt"]) and shown["rebuilt"]["proba"] == shown["proba"]
    yield [
        "probabilities reproduced exactly",
        reproduced,
        len(ids),
        verdict(reproduced == len(ids)),
    ]
    yield ["seconds for `explain`, median", float(np.median(seconds)), "", ""]
    yield ["its CPU seconds, most", max(cpu_seconds), "", ""]
    yield ["seconds for `explain`, longest", max(seconds), 10, verdict(max(seconds) <= 10)]
