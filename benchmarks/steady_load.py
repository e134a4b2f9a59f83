"""What a worker costs when many streams each send a trickle, so that batches stay small."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import table, uniform_rows
from benchmarks.workers import drain, fill
from harness.pipeline import Pipeline
from iblds.learners.preparation import warm_up
from iblds.wire.messages import encode
from iblds_cli.brokers.apache import LocalKafka, free_port

_STREAMS, _HISTORY, _SECONDS = 1_000, 500, 20
_SERIES = ("process_cpu_seconds_total", "checkpoint_bytes_total")


def run() -> Iterator[str]:
    warm_up("iblds")
    values = [encode(example) for example in uniform_rows(_HISTORY + _SECONDS, 10)]
    streams = [f"stream-{number}" for number in range(_STREAMS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(Path(folder), free_port()) as kafka,
        Pipeline(kafka.address, 6) as pipeline,
    ):
        fill(pipeline, values, _STREAMS * _HISTORY, streams)
        worker = pipeline.start("learn")
        drain([worker], _STREAMS * _HISTORY)
        before, start = worker.figures(), time.monotonic()
        for second, value in enumerate(values[_HISTORY:]):
            for number, stream in enumerate(streams):
                pipeline.outbox.send(pipeline.names.examples, stream.encode(), value)
                time.sleep(max(start + second + number / _STREAMS - time.monotonic(), 0))
        after = worker.figures()
    cores, traffic = ((after[name] - before[name]) / _SECONDS for name in _SERIES)
    title = "1,000 streams of 500 cases and 10 features, each with one example a second"
    yield table(title, ["cores", "MB of snapshots a second"], [[f"{cores:.2f}", traffic / 1e6]])
