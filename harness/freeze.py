"""Records what a release stores and answers, for the tests in tests/formats.

    RELEASE/bin/python harness/freeze.py FOLDER KAFKA_ADDRESS

Run it with the Python of an install of that release. It uses the documented interface alone.
"""

import base64
import gzip
import json
import os
import pickle
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from iblds import create_learner
from iblds_producers import Client

# Small memories, so that each learner is forgetting by the time it is saved.
SPECS = (
    "iblds:max_size=150",
    "blend",
    "blend:size=180,lag=7",
    "window:size=100",
    "lwf",
    "twf:decay=0.99",
    "knn",
    "selftrain",
    "selftrain:strategy=window,start=60",
    "hybrid:size=60,window=200",
)
SPECS_FOR_NUMBERS = ("hybrid:size=100,window=200", "iblds:max_size=150", "window:size=100")
STREAMS = ("a", "d")  # on different partitions
_SAVED_AFTER, _LENGTH, _WAITING = 400, 560, 40
_PARTITIONS, _METRICS_PORT = 2, 19_464

Row = tuple[dict[str, Any], Any]


def mixed_stream() -> list[Row]:
    """Numbers, text and booleans that go missing and come late, under classes that rotate."""
    rng, rows = random.Random(1), []
    for step in range(_LENGTH):
        x: dict[str, Any] = {"size": round(rng.random(), 4), "count": rng.randrange(900, 1_100)}
        x |= {"colour": rng.choice(["red", "teal", "True"]), "is_new": rng.random() < 0.3}
        rank = int(x["size"] * 2) + (x["colour"] == "red") + step // 230 + (rng.random() < 0.05)
        if step > 150:
            x["late"] = round(rng.gauss(0, 1), 3)
        if step > 450 and step % 7 == 0:
            x["colour"] = "amber"
        if rng.random() < 0.08:
            x[rng.choice(["count", "colour"])] = None
        rows.append((x, ("low", 2, False)[rank % 3]))
    return rows


def with_numbers(rows: list[Row]) -> list[Row]:
    return [(x, 10 * x["size"] + len(str(y))) for x, y in rows]


def record_learner(spec: str, task: Any, rows: list[Row]) -> dict[str, Any]:
    learner = create_learner(spec, task=task)
    record: dict[str, Any] = {"saved_after": _SAVED_AFTER, "predicted": [], "proba": []}
    for step, (x, y) in enumerate(rows):
        if step == _SAVED_AFTER:
            record |= {"model": learner.to_bytes(), "pickle": pickle.dumps(learner)}
            record["neighbors"] = msgspec.to_builtins(learner.explain_one(x))
        record["predicted"].append(learner.predict_one(x))
        record["proba"].append(list(learner.predict_proba_one(x).values()))
        learner.learn_one(x, y, id=step)
    return record


class Deployment:
    def __init__(self, address: str) -> None:
        self.address, self.prefix = address, f"freeze-{uuid.uuid4().hex[:8]}"
        variables = {"IBLDS_BOOTSTRAP_SERVERS": address, "IBLDS_PREFIX": self.prefix}
        self._environment = os.environ | variables
        self._start("topics", "create", "--partitions", _PARTITIONS).wait()

    @contextmanager
    def running(self) -> Iterator[Client]:
        workers = [
            self._start("learn", "--learner", "blend"),
            self._start("metrics", "--metrics-port", _METRICS_PORT),
        ]
        try:
            with Client(self.address, prefix=self.prefix) as client:
                yield client
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()

    def series(self, name: str, value: int) -> dict[str, float]:
        """All of the streams' series, once each stream has reached the value."""

        def reached() -> dict[str, float] | None:
            with urlopen(f"http://127.0.0.1:{_METRICS_PORT}/metrics") as page:
                lines = [line.split() for line in page.read().decode().splitlines()]
            found = {words[0]: float(words[1]) for words in lines if 'stream="' in words[0]}
            own = [figure for key, figure in found.items() if key.startswith(name + "{")]
            return found if own == [value] * len(STREAMS) else None

        return _eventually(reached)

    def records(self, topic: str) -> list[list[Any]]:
        settings = {"bootstrap.servers": self.address, "group.id": self.prefix}
        consumer = Consumer(settings | {"enable.partition.eof": True})
        name, numbers = f"{self.prefix}.{topic}", range(_PARTITIONS)
        consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in numbers])
        records, ends = [], 0
        while ends < _PARTITIONS and (message := consumer.poll(30)) is not None:
            if message.error():
                ends += 1
            else:
                records.append([message.partition(), message.key(), message.value()])
        consumer.close()
        return records

    def _start(self, *arguments: object) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "iblds_cli", *map(str, arguments)]
        return subprocess.Popen(command, env=self._environment)


def record_checkpoint(address: str, rows: list[Row]) -> dict[str, Any]:
    """Stops both workers while queries wait, and notes how they then go on."""
    deployment, waiting = Deployment(address), range(_SAVED_AFTER, _SAVED_AFTER + _WAITING)
    with deployment.running() as client:
        for stream in STREAMS:
            for step, (x, y) in enumerate(rows[:_SAVED_AFTER]):
                client.send_example(x, y, stream=stream, id=step)
            client.send_label("early", "low", stream=stream)
        client.flush()
        deployment.series("iblds_examples_total", _SAVED_AFTER)
        for stream in STREAMS:
            for step in waiting:
                client.ask(rows[step][0], stream=stream, id=step, await_label=True)
        deployment.series("iblds_waiting_queries", _WAITING)
    topics = ("examples", "scores", "state.learner", "state.metrics")
    record: dict[str, Any] = {"topics": {topic: deployment.records(topic) for topic in topics}}
    with deployment.running() as client:
        for stream in STREAMS:
            for step in waiting:
                client.send_label(step, rows[step][1], stream=stream)
        client.flush()
        record["series"] = deployment.series("iblds_examples_total", waiting.stop)
        record["labelled"] = list(waiting)
        record["answers"] = [
            [stream, msgspec.to_builtins(client.ask(rows[at][0], stream=stream, id=at))]
            for stream in STREAMS
            for at in range(waiting.stop, _LENGTH, 4)
        ]
    return record


def _eventually(attempt: Callable[[], dict[str, float] | None]) -> dict[str, float]:
    for _ in range(600):
        try:
            if found := attempt():
                return found
        except OSError:
            pass
        time.sleep(0.2)
    raise TimeoutError("the workers did not get there")


def _write(path: Path, content: object) -> None:
    text = json.dumps(content, default=lambda data: base64.b64encode(data).decode())
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    folder, stream = Path(sys.argv[1]), mixed_stream()
    for name, task, specs, rows in (
        ("learners", "classification", SPECS, stream),
        ("numbers", "regression", SPECS_FOR_NUMBERS, with_numbers(stream)),
    ):
        learners = {spec: record_learner(spec, task, rows) for spec in specs}
        _write(folder / f"{name}.json.gz", {"stream": rows, "learners": learners})
    _write(folder / "checkpoint.json.gz", record_checkpoint(sys.argv[2], stream))
