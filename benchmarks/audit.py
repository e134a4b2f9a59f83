"""Measures what decisions and the audit trail cost a live job, and how long `explain` takes."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import table, verdict
from benchmarks.relay import RELAY_OPTIONS, make_topics, send_payments, topic_of
from benchmarks.workers import Row
from harness.pipeline import Pipeline
from harness.processes import Service, eventually
from iblds.kafka.reading import read_to_end
from iblds.learners.preparation import warm_up
from iblds_cli.brokers.apache import LocalKafka, free_port

_WAVE, _MEASURED_WAVES, _ROUNDS, _LONG_JOB_WAVES = 50_000, 3, 3, 20
_DECISIONS = ("--budget", "50/d", "--value", "amount", "--blocking", "--explore", "0.02")
_STAGES = ("relay", "learner", "metrics consumer")


def run() -> Iterator[str]:
    warm_up("hybrid"), warm_up("window")  # type: ignore[func-returns-value]
    os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4"  # as in production
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder), free_port()) as kafka:
        headings = ["events per CPU second", "neither", "both", "cost", "at most 15%"]
        yield table("Decisions and the audit trail", headings, cost_rows(kafka.address))
        headings = ["measure", "measured", "target", ""]
        yield table("A job of a million events", headings, long_job_rows(kafka.address))


class _LiveJob:
    """A relay and a hybrid learner, which get their payments in waves."""

    def __init__(self, pipeline: Pipeline, *, has_both: bool) -> None:
        make_topics(pipeline)
        self._pipeline, self.sent = pipeline, 0
        self._decision = ("--positive", "true", *_DECISIONS * has_both)
        self.learner = self.start_learner("--learner", "hybrid")
        self.relay = pipeline.start(
            *("relay", "--events-topic", topic_of(pipeline.names), *RELAY_OPTIONS),
            *("--labels-topic", topic_of(pipeline.names, "labels"), "--after", "2s"),
            *(["--blocking"] if has_both else ["--audit-retention", "0"]),
        ).ready()

    def start_learner(self, *options: str) -> Service:
        return self._pipeline.start("learn", *self._decision, *options).ready()

    def send_waves(self, count: int) -> None:
        """Each wave is sent at full speed, once the one before it has been learned."""
        for _ in range(count):
            send_payments(self._pipeline.names, _WAVE, lambda _: time.time(), first=self.sent)
            self.sent += _WAVE
            eventually(self._has_caught_up, "the end of a wave", 600, 1)

    def _has_caught_up(self) -> bool:
        is_joined = self.relay.figures().get("relay_events_total", 0) >= self.sent
        return is_joined and not self.learner.figures().get("lag_records")


def cost_rows(address: str) -> Iterator[Row]:
    # The machine's speed varies, so the two jobs run alternately.
    seconds = [[_cpu_seconds(address, own) for own in (False, True)] for _ in range(_ROUNDS)]
    by_stage = np.concatenate([seconds, np.sum(seconds, axis=2, keepdims=True)], axis=2)
    rates = _WAVE * _MEASURED_WAVES / np.median(by_stage, axis=0)
    for stage, (neither, both) in zip([*_STAGES, "all three"], rates.T.tolist(), strict=True):
        limits_job = stage == "all three" or both == rates[1, :-1].min()
        cost = 1 - both / neither
        yield [stage, neither, both, f"{cost:.1%}", verdict(cost <= 0.15) if limits_job else ""]


def _cpu_seconds(address: str, has_both: bool) -> list[float]:
    with Pipeline(address, 6) as pipeline:
        metrics, job = pipeline.start("metrics").ready(), _LiveJob(pipeline, has_both=has_both)
        processes = [psutil.Process(own.process.pid) for own in (job.relay, job.learner, metrics)]
        job.send_waves(1)
        before = np.array([sum(process.cpu_times()[:2]) for process in processes])
        job.send_waves(_MEASURED_WAVES)
        return list(np.array([sum(process.cpu_times()[:2]) for process in processes]) - before)


def long_job_rows(address: str) -> Iterator[Row]:
    with Pipeline(address, 6) as pipeline:
        job = _LiveJob(pipeline, has_both=True)
        job.send_waves(_LONG_JOB_WAVES // 2)
        job.learner.kill()
        job.learner = job.start_learner("--learner", "hybrid")
        job.send_waves(_LONG_JOB_WAVES // 2)
        challenger = job.start_learner("--name", "next", "--learner", "hybrid:window=1000")
        challenger.reaches("records_total", job.sent, timeout=1_200)
        eventually(lambda: not challenger.figures().get("lag_records"), timeout=1_200, pause=1)
        pipeline.run("promote", "next")
        ids = [f"t{wave * _WAVE + wave * 2_411}" for wave in range(1, _LONG_JOB_WAVES)]
        yield from _explain_rows(pipeline, ids)
        names = pipeline.names
        for topic in (names.pending, names.examples, names.history("learner")):
            size = sum(map(len, read_to_end(pipeline.cluster, topic, range(6))))
            yield [f"MB in {topic.removeprefix(names.prefix + '.')}", round(size / 1e6), "", ""]
        started = time.monotonic()
        pipeline.run("forget", "--id", ids[len(ids) // 2], "--timeout", 1_200)
        yield ["seconds for `forget`", time.monotonic() - started, "", ""]


def _explain_rows(pipeline: Pipeline, ids: Sequence[str]) -> Iterator[Row]:
    seconds, reproduced = [], 0
    for id in ids:
        started = time.monotonic()
        shown = json.loads(pipeline.run("explain", id, "--json").stdout)
        seconds.append(time.monotonic() - started)
        reproduced += bool(shown["rebuilt"]) and shown["rebuilt"]["proba"] == shown["proba"]
    yield [
        "probabilities reproduced exactly",
        reproduced,
        len(ids),
        verdict(reproduced == len(ids)),
    ]
    yield ["seconds for `explain`, median", float(np.median(seconds)), "", ""]
    yield ["seconds for `explain`, longest", max(seconds), 10, verdict(max(seconds) <= 10)]
