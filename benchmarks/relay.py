"""Measures one relay on nested JSON payments: throughput, latency, memory and restart time."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil

from benchmarks import bare_loops
from benchmarks.common import table, uniform_rows, verdict
from benchmarks.workers import Row, fill, peak_megabytes
from harness.pipeline import Pipeline
from harness.processes import Service, eventually
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_ranges
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import ensure_topic
from iblds.learners.preparation import warm_up
from iblds.sources.synthetic.payments import Payments, as_iso
from iblds.wire.messages import encode
from iblds_cli.brokers.apache import LocalKafka, free_port

_EVENTS, _WAITING, _BARE_RECORDS = 400_000, 5_000_000, 1_500_000
_ROUNDS = 3
_LIVE_RATE, _LIVE_SECONDS = 7_500, 20
RELAY_OPTIONS = (
    *("--id", "transaction_id", "--time", "time", "--numeric", "amount"),
    *("--label-on-arrival", "true", "--default-label", "false"),
)


def run() -> Iterator[str]:
    warm_up("window")
    # Enables Java's full JIT compiler, as in production. `iblds broker` omits it to start sooner.
    os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4"
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder), free_port()) as kafka:
        yield table("One relay", ["measure", "measured", "target", ""], _rows(kafka.address))


def _rows(address: str) -> Iterator[Row]:
    with Pipeline(address, 1) as pipeline:
        fill(pipeline, list(map(encode, uniform_rows(1_000, 8))), _BARE_RECORDS, ["stream"])
        bare_example_rate = bare_loops.relay_rate(pipeline.names, _BARE_RECORDS)
    # The machine's speed varies, so the bare loop and the relay run alternately.
    rounds = [
        (_bare_rate(address), events_per_cpu_second(address, _EVENTS, "10s"))
        for _ in range(_ROUNDS)
    ]
    bare, relay_rate = np.median(rounds, axis=0).tolist()
    yield ["bare loop on flat msgpack examples, records per CPU second", bare_example_rate, "", ""]
    yield ["bare loop on the same payments", bare, "", ""]
    yield [
        "events per CPU second, asked, joined and sent on",
        relay_rate,
        "a tenth",
        verdict(relay_rate >= bare / 10),
    ]
    rates = relay_rate / 2, bare / 10 / 2, _LIVE_RATE
    times = [
        [np.percentile(_answer_times(address, rate), [50, 99]) for rate in rates]
        for _ in range(_ROUNDS)
    ]
    for rate, (median, p99) in zip(rates, np.median(times, axis=0), strict=True):
        measure = f"from an event to its answer at {rate:,.0f} a second"
        yield [f"{measure}, median, ms", f"{median:.0f}", 50, verdict(median <= 50)]
        yield [f"{measure}, 99th percentile, ms", f"{p99:.0f}", "", ""]
    megabytes, seconds = _many_waiting(address)
    yield [f"peak MB with {_WAITING:,} events waiting", megabytes, 500, verdict(megabytes < 500)]
    yield ["seconds from kill -9 until they are joined again", seconds, 60, verdict(seconds <= 60)]


def _bare_rate(address: str) -> float:
    with Pipeline(address, 6) as pipeline:
        make_topics(pipeline)
        send_payments(pipeline.names, _EVENTS, lambda number: time.time())
        return bare_loops.relay_rate(
            pipeline.names, _EVENTS, topic_of(pipeline.names), msgspec.json
        )


def events_per_cpu_second(address: str, events: int, after: str, **variables: str) -> float:
    """Returns the relay's events per CPU second.

    This includes the relay's handling of answers, but not the learner's CPU time.
    """
    with Pipeline(address, 6, **variables) as pipeline:
        pipeline.start("learn", "--learner", "window:size=100").ready()
        relay = _start_relay(pipeline, after).ready()
        process = psutil.Process(relay.process.pid)
        before = sum(process.cpu_times()[:2])
        send_payments(pipeline.names, events, lambda number: time.time())
        _wait_for_examples(relay, events)
        return events / float(sum(process.cpu_times()[:2]) - before)


def _answer_times(address: str, rate: float) -> list[float]:
    """Earlier events reach the end of their wait at the same rate in the meantime."""
    with Pipeline(address, 6) as pipeline:
        pipeline.start("learn", "--learner", "window:size=100").ready()
        relay, events = _start_relay(pipeline, "2s").ready(), int(rate * _LIVE_SECONDS)
        send_payments(pipeline.names, events, lambda number: time.time(), rate)
        _wait_for_examples(relay, events)
        return answer_times(pipeline, "transaction_id")


def answer_times(pipeline: Pipeline, id_field: str) -> list[float]:
    """Returns the milliseconds from each event to its answer, from the records' timestamps."""
    sent, answered = (
        {json.loads(m.value() or "")[id]: m.timestamp()[1] for m in pipeline.read(topic)}
        for topic, id in ((topic_of(pipeline.names), id_field), (pipeline.names.answers, "id"))
    )
    return [answered[id] - sent[id] for id in sent]


def _many_waiting(address: str) -> tuple[float, float]:
    """Returns the peak MB with many events waiting, and the seconds to recover from kill -9."""
    with Pipeline(address, 6) as pipeline:
        make_topics(pipeline)
        start = time.time() - 20 * 86_400
        send_payments(pipeline.names, _WAITING, lambda number: start + number / 5)
        first = _start_relay(pipeline, "30d")
        first.reaches("relay_waiting_events", _WAITING, timeout=1_200)
        peak = peak_megabytes(first)
        first.kill()
        killed, second = time.monotonic(), _start_relay(pipeline, "30d")
        joined = _labels_sent(pipeline) + 1
        pipeline.send(topic_of(pipeline.names, "labels"), None, [{"transaction_id": "t0"}])
        eventually(lambda: second.figures().get("relay_labels_total", 0) >= joined, timeout=600)
        return max(peak, peak_megabytes(second)), time.monotonic() - killed


def _labels_sent(pipeline: Pipeline) -> int:
    return sum(
        map(len, offset_ranges(pipeline.cluster, topic_of(pipeline.names, "labels")).values())
    )


def send_payments(
    names: KafkaSettings,
    events: int,
    time_of: Callable[[int], float],
    rate: float = 0,
) -> None:
    """Sends payments, and a chargeback for every hundredth.

    It reuses a few thousand payments with new ids, because generating each one would take longer
    than the rest of the benchmark.
    """
    payments, outbox = Payments(0), Outbox(Cluster(names).producer(compression_type="lz4"))
    records: list[dict[str, Any]] = [
        payments.next(0).record | {"transaction_id": "%s", "time": "%s"} for _ in range(5_000)
    ]
    templates = [(record["card"]["id"].encode(), json.dumps(record)) for record in records]
    start, topic = time.monotonic(), topic_of(names)
    for number, (key, template) in zip(range(events), cycle(templates), strict=False):
        if number % 20 == 0:
            moment = as_iso(time_of(number))
            outbox.poll()
            if rate:
                time.sleep(max(start + number / rate - time.monotonic(), 0))
        outbox.send(topic, key, (template % (f"t{number}", moment)).encode())
        if number % 100 == 99:
            chargeback = json.dumps({"transaction_id": f"t{number}", "time": moment})
            outbox.send(topic_of(names, "labels"), None, chargeback.encode())
    outbox.flush(600)


def _start_relay(pipeline: Pipeline, after: str) -> Service:
    make_topics(pipeline)
    events, labels = topic_of(pipeline.names), topic_of(pipeline.names, "labels")
    return pipeline.start(
        "relay",
        "--events-topic",
        events,
        "--labels-topic",
        labels,
        *RELAY_OPTIONS,
        "--after",
        after,
    )


def make_topics(pipeline: Pipeline) -> None:
    ensure_topic(pipeline.cluster, topic_of(pipeline.names), 6)
    ensure_topic(pipeline.cluster, topic_of(pipeline.names, "labels"), 3)


def topic_of(names: KafkaSettings, kind: str = "events") -> str:
    return f"{names.prefix}-{kind}"


def _wait_for_examples(relay: Service, events: int) -> None:
    while relay.figures().get("relay_events_total", 0) < events:
        time.sleep(2)  # each scrape costs the relay a little
