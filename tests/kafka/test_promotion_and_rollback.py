"""Promotes learners and rolls models back, with running workers and a real broker."""

import json
import threading
from contextlib import contextmanager
from itertools import count, pairwise

from confluent_kafka import TopicPartition

from harness.processes import eventually
from iblds import load_learner
from iblds.core.events import Example, Query
from iblds.core.times import now
from iblds.wire.messages import Answer, decode, encode
from tests.kafka.control import EXAMPLES, HOME, has_model, status, time_between_records
from tests.support import one_line_error, trained


@contextmanager
def load(pipeline, stream, rate=300):
    """Sends queries and examples of `stream` from a thread. Yields each query's time by its id."""
    asked, is_done = {}, threading.Event()

    def send():
        for id in count():
            example = EXAMPLES[id % len(EXAMPLES)]
            asked[id] = now()
            pipeline.outbox.send(
                pipeline.names.queries, b"a" if id % 2 else b"d", encode(Query(id, example.x))
            )
            pipeline.outbox.send(pipeline.names.examples, stream.encode(), encode(example))
            if is_done.wait(1 / rate):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield asked
    finally:
        is_done.set()
        sender.join()
        assert pipeline.outbox.flush(30)


def predict_rows(pipeline, asked):
    def everything():
        answers = [
            (decode(record.value(), Answer), record.timestamp()[1])
            for record in pipeline.read(pipeline.names.answers)
        ]
        return {answer.id for answer, _ in answers} == asked.keys() and answers

    return eventually(everything, "an answer to each query", pause=0.5)


def test_flipped_labels_are_rolled_back_under_load_and_through_a_kill(pipeline):
    topic, worker = pipeline.names.examples, pipeline.start("learn", "--log-level", "debug").ready()
    with load(pipeline, "other") as asked:
        pipeline.send(topic, "s", EXAMPLES[:500])
        start = time_between_records()
        pipeline.send(
            topic, "s", [Example(example.x, 1 - example.y) for example in EXAMPLES[500:1_500]]
        )
        end = time_between_records()
        pipeline.send(topic, "s", EXAMPLES[1_500:1_700])
        eventually(lambda: "s" in pipeline.models())
        worker.kill_at = "command carried out"
        rollback = pipeline.start(
            "state", "rollback", "s", "--to", start, "--skip", f"{start}..{end}"
        )
        worker.wait()
        pipeline.send(topic, "s", EXAMPLES[1_700:])
        pipeline.start("learn")
        assert (rollback.wait(), rollback.lines) == (0, ["learner: rolled back\n"])
    has_model(pipeline, EXAMPLES[:500] + EXAMPLES[1_500:])
    predict_rows(pipeline, asked)
    pipeline.start("learn", "--name", "later", "--shadow").ready()
    has_model(pipeline, EXAMPLES[:500] + EXAMPLES[1_500:], "later")

    points = json.loads(pipeline.run("state", "history", "s", "--json").stdout)
    assert (points[0]["point"], points[-1]["point"]) == ("first record", "checkpoint")
    done = pipeline.run("state", "rollback", "s", "--to", start)
    assert done.stderr == "later: rolled back\nlearner: rolled back\n"
    assert pipeline.models("later")["s"] == trained(EXAMPLES[:500])[0].to_bytes()

    def refusal(*options):
        return one_line_error(pipeline.run("state", "rollback", "s", *options, check=False))

    assert "had no model then" in refusal("--to", "2h")
    for request in pipeline.cluster.admin.delete_records(
        [TopicPartition(topic, HOME, 1_000)]
    ).values():
        request.result(30)
    assert "nothing was changed" in refusal("--skip", f"{start}..{end}")
    assert pipeline.read(pipeline.names.dead_letters) == []


def test_ten_promotions_lose_no_query_and_the_role_outlasts_a_restart(pipeline):
    def start_champion():
        return pipeline.start("learn", "--learner", "window:size=3").ready()

    def latest_to_answer():
        answers = [
            record for record in pipeline.read(pipeline.names.answers) if record.key() == b"d"
        ]
        return answers and decode(answers[-1].value(), Answer).learner

    champion = start_champion()
    assert "there is no learner 'new'" in one_line_error(
        pipeline.run("promote", "new", check=False)
    )
    pipeline.start("learn", "--name", "new", "--shadow").ready()
    with load(pipeline, "s") as asked:
        for name in ["new", "learner"] * 5:
            assert pipeline.run("promote", name).stderr == f"{name} answers the queries now\n"
            eventually(lambda name=name: (latest_to_answer() == "new") == (name == "new"))
    answers = predict_rows(pipeline, asked)
    assert len(answers) == len(asked), "each is answered once"
    even = [answer.learner for answer, _ in sorted(answers, key=lambda pair: pair[0].id)][::2]
    assert sum(one != other for one, other in pairwise(even)) >= 9

    assert status(pipeline)[0]["new"]["against_champion"]["verdict"] == "better"
    assert "better than the champion" in pipeline.run("promote", "new", "--if-better").stderr
    refusal = one_line_error(pipeline.run("promote", "window", "--if-better", check=False))
    assert "was not promoted: it is worse" in refusal
    assert champion.stop() == 0
    assert "has no worker" in one_line_error(pipeline.run("promote", "learner", check=False))
    start_champion()
    with pipeline.client() as client:
        assert {client.ask({}, stream="s").learner for _ in range(20)} == {"new"}
    assert len(pipeline.read(pipeline.names.answers)) == len(asked) + 20


def test_a_later_learner_is_a_shadow_until_it_is_promoted(pipeline):
    pipeline.start("learn").ready()
    second = pipeline.start("learn", "--name", "second").ready()
    with pipeline.client() as client:
        assert {client.ask({}, stream=str(n)).learner for n in range(20)} == {"iblds"}
    assert any("is a shadow until" in line for line in second.lines)
    pipeline.run("promote", "second")
    with pipeline.client() as client:
        assert {client.ask({}).learner for _ in range(20)} == {"second"}
    assert len(pipeline.read(pipeline.names.answers)) == 40


def test_a_rollback_and_an_erasure_reach_a_later_challenger_through_forwarded_records(pipeline):
    def send(examples):
        pipeline.send(pipeline.names.examples, "s", examples, 1 - HOME)

    def count(name):
        return load_learner(model).examples if (model := pipeline.models(name).get("s")) else 0

    hers = {"x": {"who": "Zelda"}, "y": 1}
    pipeline.start("learn", "--learner", "window")
    send([hers, *EXAMPLES[:20]])
    eventually(lambda: count("learner") == 21)
    start = time_between_records()
    send(EXAMPLES[20:30])
    eventually(lambda: count("learner") == 31)
    pipeline.run("state", "rollback", "s", "--to", start)
    pipeline.run("forget", "--where", "who=Zelda")

    pipeline.start("learn", "--learner", "window", "--name", "next", "--shadow").ready()
    send(EXAMPLES[30:35])
    eventually(lambda: count("learner") == 26 and count("next") >= 26)
    assert pipeline.models("next") == pipeline.models()
    assert b"Zelda" not in pipeline.models("next")["s"]
