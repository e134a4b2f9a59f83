"""Tests producers, learners and the metrics consumer together, as real processes."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.pipeline import Pipeline
from harness.processes import eventually, run_iblds
from iblds import InvalidInputError, load_learner
from iblds.kafka.dead_letters import read_dead_letters
from iblds.wire.messages import Answer, decode, encode
from iblds_cli.brokers.apache import free_port
from iblds_cli.brokers.embedded import embedded_broker
from iblds_cli.demo.scrape import fetch
from iblds_consumers.control.state_admin import StateAdmin
from iblds_consumers.runtime.group.discovery import topics_by_worker
from iblds_consumers.runtime.settings import ConsumerRole
from tests.support import examples_of, one_line_error, trained


def answers_of(pipeline, count):
    def enough():
        answers = pipeline.read(pipeline.names.answers)
        return answers if len(answers) >= count else None

    return eventually(enough, f"{count} answers")


def check_against_offline(pipeline, *sources):
    learner, metrics = pipeline.start("learn"), pipeline.start("metrics")
    learner.ready()
    for number, source in enumerate(sources):
        offline = json.loads(pipeline.run("evaluate", *source, "--json").stdout)
        pipeline.run("produce", *source, "--stream", number, "--query-every", 100, "--rate", 10_000)
        online = metrics.reaches("examples_total", offline["examples"], str(number))
        assert online["examples_total"] == offline["examples"]
        assert online["correct_total"] == offline["correct"]
        assert online["kappa"] == offline["kappa"]
        assert online["case_base_size"] == offline["cases"]
        yield offline


def test_real_data_gives_the_counts_of_an_offline_run(pipeline, data):
    sources = [data / "drift/electricity.arff.gz"], [data / "stocks/cars-2016-2021"]
    electricity, cars = check_against_offline(pipeline, *sources)
    assert (electricity["examples"], cars["examples"]) == (45_312, 1_176)
    assert electricity["accuracy"] > 0.82
    answers = [decode(message.value(), Answer) for message in answers_of(pipeline, 454 + 12)]
    assert len({answer.id for answer in answers}) == 454 + 12


def test_queries_are_answered_while_examples_flow(pipeline):
    pipeline.start("learn").ready()
    pipeline.start("produce", "sine2", "--loop", "--rate", 2_000)
    with pipeline.client() as client:
        seen = set()
        eventually(lambda: seen.add(client.ask({}, stream="sine2").examples) or len(seen) > 20)


def test_a_first_worker_learns_what_waits_before_it_answers(pipeline):
    pipeline.send(pipeline.names.queries, "s", [{"x": {"a": 1}}])
    pipeline.send(pipeline.names.examples, "s", [{"x": {"a": n}, "y": n % 2} for n in range(3_000)])
    pipeline.start("learn")
    assert decode(answers_of(pipeline, 1)[0].value(), Answer).examples == 3_000


def test_the_embedded_broker_gives_the_same_counts():
    with embedded_broker() as address, Pipeline(address) as pipeline:
        (offline,) = check_against_offline(pipeline, ["mixed", "--examples", 3_000])
        assert offline["examples"] == 3_000
        assert len(answers_of(pipeline, 30)) == 30


def test_bad_records_become_dead_letters_and_leave_the_model_alone(pipeline):
    examples, rng = examples_of("sine2", 3_000), random.Random(0)
    junk = [
        b"\xc1junk",
        b'{"x": {"x1": "high", "x2": 0}, "y": 1}',
        b'{"x": {"x1": Infinity}, "y": "new class"}',
        b'{"x": {"x1": 0.5}}',
        encode(examples[0])[:-3],
        b"",
    ]
    values, bad = [encode(example) for example in examples], {}
    for number, index in enumerate(sorted(rng.sample(range(10, 3_000), 30))):
        bad[index] = junk[number % len(junk)] if number else rng.randbytes(990_000)
        values.insert(index, bad[index])
    pipeline.send(pipeline.names.examples, "s", values)
    worker = pipeline.start("learn")
    assert worker.reaches("worker_records_total", 3_030)["dead_letters_total"] == 30
    assert worker.stop() == 0

    assert pipeline.models() == {"s": trained(examples)[0].to_bytes()}
    letters = list(read_dead_letters(pipeline.cluster))
    assert {letter.offset: letter.value for letter in letters} == bad
    assert {(letter.topic, letter.key) for letter in letters} == {(pipeline.names.examples, b"s")}
    listing = pipeline.run("dead-letters", "--all").stdout
    assert len(listing.splitlines()) == 30
    assert "feature 'x1' is numeric, but got the text 'high'" in listing


def test_clients_get_their_own_answers_and_errors(pipeline):
    worker = pipeline.start("learn", "--max-streams", 2).ready()
    assert fetch(worker.port, "/healthz") == "ok\n"
    with pipeline.client() as client:
        empty = client.ask({"a": 1})
        assert (empty.y, empty.proba, empty.examples, empty.error) == (None, {}, 0, None)
        for index in range(40):
            client.send_example({"a": index % 4}, f"class {index % 4}", id=index)
        client.flush()
        worker.reaches("worker_records_total", 40)
        nearest = client.ask({"a": 2}, explain=True).neighbors[0]
        assert (nearest.id, nearest.y, nearest.age, nearest.x) == (38, "class 2", 1, {"a": 2})
        with pytest.raises(InvalidInputError, match="feature 'a' is numeric"):
            client.ask({"a": "high"})
        for stream in ("second", "third"):
            client.send_example({"a": 1}, 1, stream=stream)

    def ask_repeatedly(value):
        with pipeline.client() as thread_client:
            return {thread_client.ask({"a": value}, id="same").y for _ in range(15)}

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ask_repeatedly, range(4))) == [
            {f"class {index}"} for index in range(4)
        ]
    assert json.loads(pipeline.run("query", '{"a": 3}').stdout)["y"] == "class 3"
    assert "past max_streams (2)" in pipeline.run("dead-letters").stdout

    worker.stop()
    with pipeline.client() as client, pytest.raises(TimeoutError, match="iblds learn"):
        client.ask({"a": 1}, timeout=0.3)


def test_a_stream_has_one_model_wherever_its_records_land(pipeline, tmp_path):
    names, example = pipeline.names, {"x": {"a": 1}, "y": "yes"}
    for partition in (0, 1):
        pipeline.send(names.examples, None, [example] * 5 + [b"bad"], partition)
    workers = [pipeline.start("learn").ready() for _ in range(2)]
    eventually(
        lambda: [len(topics) for topics in topics_by_worker(pipeline.cluster, "learner")] == [1, 1]
    )

    def learned(name):
        model = pipeline.models(name).get("default")
        return model and load_learner(model).examples

    eventually(lambda: learned("learner") == 10)
    for partition in (0, 1):
        pipeline.send(names.queries, None, [{"id": partition, "x": {"a": 1}}], partition)
    answers = [decode(answer.value(), Answer) for answer in answers_of(pipeline, 2)]
    assert [answer.examples for answer in answers] == [10, 10]
    assert [worker.stop() for worker in workers] == [0, 0]

    pipeline.run("state", "export", "default", tmp_path / "model")
    pipeline.run("state", "import", "default", tmp_path / "model", "--name", "copy")
    for partition in (0, 1):
        pipeline.send(names.examples, None, [example], partition)
    pipeline.start("learn", "--name", "copy", "--shadow")
    eventually(lambda: learned("copy") == 12)


def test_a_stream_has_one_model_in_the_users_own_topic(pipeline):
    names, example = pipeline.names, {"x": {"a": 1}, "y": "yes"}
    own_topic = "--examples-topic", names.examples
    workers = [pipeline.start("learn", *own_topic).ready() for _ in range(2)]
    eventually(
        lambda: [len(topics) for topics in topics_by_worker(pipeline.cluster, "learner")] == [1, 1]
    )
    streams = [f"s{number}" for number in range(20)]
    for stream in streams:
        for partition in (0, 1):
            pipeline.outbox.send(names.examples, stream.encode(), encode(example), partition)
    assert pipeline.outbox.flush(10)
    eventually(lambda: len(pipeline.models()) == len(pipeline.read(names.dead_letters)) == 20)
    for stream in streams:
        pipeline.send(names.queries, stream, [{"id": stream, "x": {"a": 1}}])
    assert {decode(record.value(), Answer).examples for record in answers_of(pipeline, 20)} == {1}
    assert [worker.stop() for worker in workers] == [0, 0]
    admin = StateAdmin(pipeline.cluster, ConsumerRole("learner", names.examples))
    assert sorted(stored.stream for stored in admin.streams()) == sorted(streams)
    assert len(pipeline.read(names.examples)) == 40

    other = 1 - admin.find("s0").partition
    admin.reset("s0")
    pipeline.start("learn", *own_topic).ready()
    eventually(lambda: pipeline.send(names.examples, "s0", [example], other) or admin.look_up("s0"))


def test_one_existing_topic_may_hold_events_and_their_outcomes(kafka):
    with Pipeline(kafka, partitions=1) as pipeline:
        topic = pipeline.names.examples
        worker = pipeline.start("learn", "--queries-topic", topic, "--label", "ok", "--id", "n")
        for n in range(20):
            query = {"id": n, "x": {"size": n % 2}, "await_label": True}
            pipeline.send(topic, "all", [query, {"n": n, "ok": n % 2 == 1}])
        assert worker.reaches("worker_records_total", 60)["dead_letters_total"] == 0
        worker.stop()
        assert len(answers_of(pipeline, 20)) == 20
        assert load_learner(pipeline.models()["all"]).predict_one({"size": 1}) is True


def test_a_missing_topic_is_one_line(kafka):
    with Pipeline(kafka, partitions=None) as pipeline:
        for command in (["learn"], ["metrics"], ["produce", "gauss"], ["query", "{}"]):
            message = one_line_error(pipeline.run(*command, check=False))
            assert "does not exist: run `iblds topics create`" in message


def test_an_unreachable_broker_is_one_line():
    address = f"127.0.0.1:{free_port()}"
    commands = [["learn"], ["metrics"], ["produce", "gauss"], ["topics", "create"], ["demo"]]

    def fail(command):
        return run_iblds(*command, "--bootstrap-servers", address, check=False)

    with ThreadPoolExecutor(len(commands)) as pool:
        for done in pool.map(fail, commands):
            assert f"cannot reach Kafka at {address}" in one_line_error(done)
            assert len(done.stderr.splitlines()) == 1


def test_a_file_is_copied_to_a_topic_as_plain_records(pipeline, tmp_path):
    topic, file = f"{pipeline.names.prefix}-orders", tmp_path / "orders.csv"
    file.write_text(
        "order;at;amount;zip;note\n7;2026-03-13 10:00;1,5;00123;a\n8;2026-03-14 11:00;;00456;é\n"
    )
    assert "sent 2 to" in pipeline.run("produce", file, "--to-topic", topic).stderr
    assert [json.loads(record.value()) for record in pipeline.read(topic)] == [
        {"order": 7, "at": "2026-03-13 10:00", "amount": 1.5, "zip": "00123", "note": "a"},
        {"order": 8, "at": "2026-03-14 11:00", "amount": None, "zip": "00456", "note": "é"},
    ]
    for arguments in (["sine2"], [file, "--label", "note"]):
        assert pipeline.run("produce", *arguments, "--to-topic", topic, check=False).returncode
    assert len(pipeline.read(topic)) == 2
