"""Tests the Python clients, above all that each concurrent caller gets its own answer."""

import asyncio
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime, timedelta

import pandas as pd
import pytest
from confluent_kafka.admin import NewPartitions

from harness.pipeline import Pipeline
from harness.processes import eventually
from iblds import InvalidInputError
from iblds.errors import ClusterError
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_producers import AsyncClient

CALLERS = 30


def start_echo(pipeline):
    """Starts a worker that answers {"n": n} with n, once `teach` has run."""
    return pipeline.start("learn", "--learner", "window:k=1", "--session-timeout", 2)


def teach(pipeline):
    for stream in "ad":
        pipeline.send(
            pipeline.names.examples, stream, [{"x": {"n": n}, "y": n} for n in range(CALLERS)]
        )
    eventually(lambda: len(pipeline.models()) == 2)


def async_client(pipeline):
    return AsyncClient(pipeline.address, prefix=pipeline.names.prefix)


def test_answers_are_never_mixed_up_through_timeouts_cancellation_and_a_restart(pipeline):
    worker, is_done = start_echo(pipeline), threading.Event()
    teach(pipeline)
    answers = {"threads": [], "tasks": []}
    failures = {"threads": [], "tasks": [], "cancelled": []}

    def arguments(rng):
        n = rng.randrange(CALLERS)
        timeout = rng.choice([0, 0.002, 0.5, 0.5])
        return n, {"stream": rng.choice("ad"), "id": "same", "timeout": timeout}

    def call(client, seed):
        rng = random.Random(seed)
        while not is_done.wait(0.02):
            n, options = arguments(rng)
            try:
                answers["threads"].append((n, client.ask({"n": n}, **options).y))
            except TimeoutError:
                failures["threads"].append(n)

    async def await_calls(client, seed):
        rng = random.Random(seed)
        while not is_done.is_set():
            n, options = arguments(rng)
            asking = asyncio.create_task(client.ask({"n": n}, **options))
            if rng.random() < 0.2:
                asyncio.get_running_loop().call_later(rng.random() / 500, asking.cancel)
            try:
                answers["tasks"].append((n, (await asking).y))
            except TimeoutError:
                failures["tasks"].append(n)
            except asyncio.CancelledError:
                failures["cancelled"].append(n)
            await asyncio.sleep(0.02)

    async def run_tasks():
        async with async_client(pipeline) as client:
            await asyncio.gather(*(await_calls(client, seed) for seed in range(CALLERS)))
            assert client._connection.listener().waiters == {}

    def wait_for_more():
        before = {kind: len(pairs) for kind, pairs in answers.items()}
        eventually(lambda: all(len(answers[kind]) > count + 300 for kind, count in before.items()))

    with pipeline.client() as client, ThreadPoolExecutor(CALLERS + 1) as pool:
        calls = [pool.submit(call, client, seed) for seed in range(CALLERS)]
        calls.append(pool.submit(asyncio.run, run_tasks()))
        try:
            wait_for_more()
            worker.kill()
            start_echo(pipeline).ready()
            wait_for_more()
        finally:
            is_done.set()
        for future in calls:
            future.result()
        assert client._connection.listener().waiters == {}
    assert [(n, y) for pairs in answers.values() for n, y in pairs if n != y] == []
    assert all(failures.values())


def test_the_async_client_does_all_that_the_client_does(pipeline):
    start_echo(pipeline)
    row = pd.Series({"n": 1.5, "gap": pd.NA, "at": pd.Timestamp("2026-01-01")})

    async def use(client):
        await client.send_example(row, "low")
        assert (await client.ask({"n": 9}, id="A1", await_label=True, timeout=60)).id == "A1"
        await client.send_label("A1", "high")
        await client.flush()
        while (answer := await client.ask({"n": 8}, explain=True)).examples < 2:
            await asyncio.sleep(0.05)
        assert (answer.y, answer.neighbors[0].id) == ("high", "A1")
        with pytest.raises(InvalidInputError, match="'n' is numeric"):
            await client.ask({"n": "text"})
        with pytest.raises(InvalidInputError, match="cannot send"):
            await client.send_example({"n": object()}, 1)

    client = async_client(pipeline)
    asyncio.run(use(client))
    assert asyncio.run(client.ask(row)).y == "low", "a later loop may use it too"
    asyncio.run(client.close())


def test_waiting_threads_do_not_take_turns_and_closing_ends_their_wait(pipeline):
    client = pipeline.client()
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(client.ask, {"n": n}, timeout=float("inf")) for n in range(5)]
        eventually(lambda: len(pipeline.read(pipeline.names.queries)) == 5)
        with pytest.raises(TimeoutError, match="is `iblds learn` running"):
            client.ask({}, timeout=0.1)
        client.close()
        assert [str(future.exception()) for future in calls] == ["the client was closed"] * 5


def test_answers_are_found_in_partitions_that_were_added(pipeline):
    with pipeline.client() as client:
        with pytest.raises(TimeoutError):
            client.ask({}, timeout=1)
        topic = pipeline.names.answers
        pipeline.cluster.admin.create_partitions([NewPartitions(topic, 16)])[topic].result()
        start_echo(pipeline).ready()

        def answers_all():
            with suppress(TimeoutError):
                return all(client.ask({}, stream=stream, timeout=1) for stream in "abcdef")

        eventually(answers_all)


def test_spans_and_dates_reach_a_worker_as_the_library_takes_them(pipeline):
    x = {"wait": timedelta(seconds=90), "day": date(2026, 1, 1), "at": {"on": datetime(2026, 1, 1)}}
    with pipeline.client() as client:
        client.send_example(x, 1)
    (record,) = pipeline.read(pipeline.names.examples)
    assert Decoder(MessageLimits(), Fields()).event(record.value()).x == {"wait": 90.0}


def test_a_missing_topic_is_named_and_may_be_made_later(kafka):
    async def ask(client):
        with pytest.raises(ClusterError, match="run `iblds topics create`"):
            await client.ask({})
        pipeline.run("topics", "create", "--partitions", 1)
        started = time.monotonic()
        with pytest.raises(TimeoutError):
            await client.ask({}, timeout=0.5)
        assert time.monotonic() - started >= 0.5
        await client.close()

    with Pipeline(kafka, partitions=None) as pipeline:
        asyncio.run(ask(async_client(pipeline)))


def test_a_script_that_never_closes_its_clients_loses_no_example(pipeline):
    script = f"""
import asyncio
from iblds_producers import AsyncClient, Client

address, prefix = {pipeline.address!r}, {pipeline.names.prefix!r}
asyncio.run(AsyncClient(address, prefix=prefix).send_example({{"a": 0}}, 0))
Client(address, prefix=prefix).send_example({{"a": 1}}, 1)
kept = Client(address, prefix=prefix)
kept.send_example({{"a": 2}}, 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(pipeline.read(pipeline.names.examples)) == 3
