"""What workers write when many streams each send a trickle, and under a quota."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import table, uniform_rows, verdict
from benchmarks.workers import Row, fill, trickle
from harness.pipeline import Pipeline
from harness.processes import Service
from harness.quotas import limit_producers
from iblds.learners.preparation import warm_up
from iblds.wire.messages import encode
from iblds_cli.brokers.apache import LocalKafka, free_port

_HISTORY = 500
# Long enough for each stream to get a new base.
_SECONDS, _QUOTA_SECONDS = 900, 120


def run() -> Iterator[str]:
    warm_up("iblds")
    values = [encode(example) for example in uniform_rows(_HISTORY + _SECONDS, 10)]
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder), free_port()) as kafka:
        rows = [*_steady(kafka.address, values), *_under_quota(kafka.address, values)]
    title = "Streams of 10 features and 500 earlier examples, each with one more a second"
    yield table(title, ["measure", "measured", "target", ""], rows)


def _steady(address: str, values: list[bytes]) -> Iterator[Row]:
    streams = [f"stream-{number}" for number in range(1_000)]
    with Pipeline(address, 6) as pipeline:
        learner = _caught_up(pipeline, values, streams)
        workers = [learner, pipeline.start("metrics").ready()]
        time.sleep(30)  # until the first bases are written
        before = [worker.figures() for worker in workers]
        trickle(pipeline, values[_HISTORY:], streams)
        after = [worker.figures() for worker in workers]
    cores, traffic = (
        [(late[name] - early[name]) / _SECONDS for early, late in zip(before, after, strict=True)]
        for name in ("process_cpu_seconds_total", "checkpoint_bytes_total")
    )
    own, of_metrics = (size / 1e6 for size in traffic)
    yield ["1,000 streams: the learner's cores", f"{cores[0]:.2f}", "", ""]
    yield ["the learner's MB of state a second", f"{own:.2f}", "0.5", verdict(own <= 0.5)]
    yield ["the metrics consumer's", f"{of_metrics:.2f}", "", ""]


def _under_quota(address: str, values: list[bytes]) -> Iterator[Row]:
    """The quota holds from the start, so the first bases must get through it too."""
    streams, ages = [f"stream-{number}" for number in range(500)], []
    limit_producers(address, "throttled", 1_000_000)
    with Pipeline(address, 6, IBLDS_KAFKA_CLIENT_ID="throttled") as pipeline:
        worker = _caught_up(pipeline, values, streams)
        for value in values[_HISTORY : _HISTORY + _QUOTA_SECONDS]:
            trickle(pipeline, [value], streams)
            ages.append(worker.figures()["checkpoint_age_seconds"])
        failures = worker.reaches(
            "worker_records_total", len(streams) * (_HISTORY + _QUOTA_SECONDS)
        )["checkpoint_failures_total"]
        is_saved = worker.stop() == 0 and all(
            own["saved"] for own in worker.events("partition given up")
        )
    yield ["500 streams under a quota of 1 MB/s: failed checkpoints", int(failures), "", ""]
    for when, own in (("in the first minute", ages[:60]), ("in the second", ages[60:])):
        yield [f"most seconds without a checkpoint {when}", f"{max(own):.0f}", "", ""]
    yield ["all is saved at the end", "yes" if is_saved else "no", "yes", verdict(is_saved)]


def _caught_up(pipeline: Pipeline, values: list[bytes], streams: list[str]) -> Service:
    fill(pipeline, values, len(streams) * _HISTORY, streams)
    worker = pipeline.start("learn")
    worker.reaches("worker_records_total", len(streams) * _HISTORY, timeout=300)
    return worker
