"""Measures what an entity history costs: in a backtest, in a live job, and near its limit."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import psutil

from benchmarks.backtest_command import run_backtest
from benchmarks.common import table, verdict
from benchmarks.event_streams import HANDBOOK, NEVER, load
from benchmarks.relay import answer_times, make_topics, topic_of
from benchmarks.workers import Row, peak_megabytes
from harness.pipeline import Pipeline
from harness.processes import Service, eventually
from iblds.entities import history
from iblds.entities.spec import ANY_STREAM, EntitySpec, Events
from iblds.learners.preparation import warm_up
from iblds.sources.synthetic.payments import as_iso
from iblds_cli.brokers.apache import LocalKafka, free_port

_ROUNDS, _BATCH_EVENTS = 3, 4_096
_EVENTS, _LIVE_RATE, _LIVE_SECONDS, _MANY_ENTITIES = 150_000, 1_000, 15, 5_000_000
_CARDS, _TERMINALS = 5_000, 10_000
_SETTINGS = ("none", "card,terminal")


def run() -> Iterator[str]:
    warm_up("hybrid")
    history.warm_up()
    headings = ["measure", "measured", "target", ""]
    if HANDBOOK.path.exists():
        yield table("Entity history in a backtest of handbook", headings, _backtest_rows())
    os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4"
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder), free_port()) as kafka:
        yield table("Entity history in a live job", headings, _live_rows(kafka.address))
        yield table("Five million entities", headings, _limit_rows(kafka.address))


def _backtest_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        learner = run_backtest(HANDBOOK, HANDBOOK.path, Path(folder) / "answers").learner_seconds
    of_history = _history_seconds()
    yield ["CPU seconds of the learner", learner, "", ""]
    yield [
        "CPU seconds of the history",
        of_history,
        "the learner's",
        verdict(of_history <= learner),
    ]


def _history_seconds() -> float:
    """From the events' own features to those with their entities', with the labels."""
    events, seconds = load(HANDBOOK), 0.0
    entities = history.EntityHistory(EntitySpec(HANDBOOK.entities, default_label=0))
    columns = {name: column.to_pylist() for name, column in events.texts.items()}
    columns |= {name: column.tolist() for name, column in events.numbers.items()}
    for start in range(0, len(events.targets), _BATCH_EVENTS):
        rows = slice(start, start + _BATCH_EVENTS)
        values = zip(*(column[rows] for column in columns.values()), strict=True)
        xs = [dict(zip(columns, row, strict=True)) for row in values]
        ids = np.arange(start, start + len(xs))
        labelled = ids[events.label_times_ms[rows] != NEVER]
        started = time.process_time()
        entities.add_labels(
            labelled, events.label_times_ms[labelled], [1] * len(labelled), ANY_STREAM
        )
        entities.add_events(Events(xs, events.times_ms[rows], ids))
        seconds += time.process_time() - started
    return seconds


def _live_rows(address: str) -> Iterator[Row]:
    # The machine's speed varies, so the two jobs run alternately.
    rounds = [
        [_rate_and_median(address, settings) for settings in _SETTINGS] for _ in range(_ROUNDS)
    ]
    (plain_rate, plain_ms), (rate, median_ms) = np.median(rounds, axis=0).tolist()
    yield ["events per CPU second of relay and learner, without", plain_rate, "", ""]
    yield ["with the history", rate, "60%", verdict(rate >= 0.6 * plain_rate)]
    yield [f"median ms to an answer at {_LIVE_RATE:,} a second, without", plain_ms, "", ""]
    yield ["with the history", median_ms, "20 more", verdict(median_ms <= plain_ms + 20)]


def _rate_and_median(address: str, entities: str) -> tuple[float, float]:
    with Pipeline(address, 6) as pipeline:
        relay = _start_relay(pipeline, entities, "2s").ready()
        learner = pipeline.start("learn", "--learner", "hybrid").ready()
        live_events = _LIVE_RATE * _LIVE_SECONDS
        _send(pipeline, range(live_events), _CARDS, _LIVE_RATE)
        _wait_until_learned(learner, live_events)
        median_ms = np.median(answer_times(pipeline, "id"))
        processes = [psutil.Process(stage.process.pid) for stage in (relay, learner)]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        _send(pipeline, range(live_events, live_events + _EVENTS), _CARDS)
        _wait_until_learned(learner, live_events + _EVENTS)
        seconds = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        return _EVENTS / seconds, float(median_ms)


def _limit_rows(address: str) -> Iterator[Row]:
    """Each card has one event, which still waits for its label."""
    with Pipeline(address, 6) as pipeline:
        make_topics(pipeline)
        _send(pipeline, range(_MANY_ENTITIES), None, age_seconds=86_400)
        first = _start_relay(pipeline, "card", "30d")
        first.reaches("relay_waiting_events", _MANY_ENTITIES, timeout=1_800)
        peak = peak_megabytes(first)
        first.kill()
        killed, second = time.monotonic(), _start_relay(pipeline, "card", "30d")
        _send(pipeline, range(-1, 0), 1)
        (query,) = eventually(lambda: pipeline.read(pipeline.names.queries), timeout=600)
        seconds, peak = time.monotonic() - killed, max(peak, peak_megabytes(second))
        if json.loads(query.value() or "")["x"]["card.log_count_45d"] == 0:
            raise RuntimeError("the restarted relay has lost the history of a card")
    yield ["peak MB of the relay, with its join", peak, 1_500, verdict(peak <= 1_500)]
    yield ["seconds from kill -9 to a query with features", seconds, 60, verdict(seconds <= 60)]


def _start_relay(pipeline: Pipeline, entities: str, after: str) -> Service:
    make_topics(pipeline)
    events, labels = topic_of(pipeline.names), topic_of(pipeline.names, "labels")
    return pipeline.start(
        *("relay", "--events-topic", events, "--labels-topic", labels, "--time", "time"),
        *("--label-on-arrival", 1, "--default-label", 0, "--after", after, "--entities", entities),
    )


def _send(
    pipeline: Pipeline, ids: range, cards: int | None, rate: float = 0, age_seconds: float = 0
) -> None:
    """Sends payments like handbook's, and a chargeback for every hundredth."""
    random, outbox, start = Random(0), pipeline.outbox, time.monotonic()
    events, labels = topic_of(pipeline.names), topic_of(pipeline.names, "labels")
    template = '{"id":%d,"time":"%s","card":"c%d","terminal":"t%d","amount":%.2f}'
    for number, id in enumerate(ids):
        if number % 10 == 0:
            outbox.poll()
            if rate:
                time.sleep(max(start + number / rate - time.monotonic(), 0))
            moment = as_iso(time.time() - age_seconds)
        card, terminal = random.randrange(cards) if cards else id, random.randrange(_TERMINALS)
        payment = template % (id, moment, card, terminal, random.lognormvariate(3, 1))
        outbox.send(events, b"%d" % card, payment.encode())
        if number % 100 == 99:
            outbox.send(labels, None, json.dumps({"id": id, "time": moment}).encode())
    outbox.flush(600)


def _wait_until_learned(learner: Service, events: int) -> None:
    while learner.figures().get("worker_records_total", 0) < events:
        time.sleep(1)  # each scrape costs the learner a little
