import pytest

from harness.processes import eventually
from iblds import load_learner
from iblds.core.events import LateLabel, Served, WaitingQuery
from iblds.wire.messages import encode
from tests.support import examples_of, one_line_error

FACTORY = """\
from river import preprocessing, tree


def make():
    return preprocessing.StandardScaler() | tree.HoeffdingTreeClassifier()
"""


@pytest.fixture
def make(pipeline, tmp_path, monkeypatch):
    (tmp_path / "my_tree.py").write_text(FACTORY)
    monkeypatch.syspath_prepend(tmp_path)
    pipeline.variables["PYTHONPATH"] = str(tmp_path)
    return __import__("my_tree").make


@pytest.mark.long
def test_a_river_challenger_survives_kill_9(pipeline, make, monkeypatch, tmp_path):
    challenger = "learn", "--learner", "my_tree:make", "--name", "mine"
    assert "IBLDS_STATE_KEY" in one_line_error(pipeline.run(*challenger, check=False))
    monkeypatch.setenv("IBLDS_STATE_KEY", "a secret")

    examples, topic = examples_of("hyper2", 6_000), pipeline.names.examples
    log = [encode(example) for example in examples[:-1]]
    log.insert(10, encode(WaitingQuery("late", Served(examples[-1].x, None, "iblds"))))
    log.append(encode(LateLabel("late", examples[-1].y)))
    metrics, worker = pipeline.start("metrics"), pipeline.start(*challenger, "--shadow").ready()
    pipeline.send(topic, "s", log[:2_000])
    eventually(lambda: pipeline.models("mine"), "a checkpoint")
    worker.kill()
    worker = pipeline.start(*challenger, "--shadow", "--checkpoint-interval", 1_000)
    pipeline.send(topic, "s", log[2_000:4_000])
    metrics.reaches("examples_total", 3_999, "s")
    worker.kill()  # with examples that are scored, and in no checkpoint
    pipeline.send(topic, "s", log[4_000:])
    worker = pipeline.start(*challenger)

    offline, correct = make(), 0
    for example in examples:
        correct += offline.predict_one(example.x) == example.y
        offline.learn_one(example.x, example.y)
    figures = metrics.reaches("examples_total", 6_000, "s")
    assert (figures["examples_total"], figures["correct_total"]) == (6_000, correct)
    with pipeline.client() as client:
        for example in examples[:100]:
            answer, proba = client.ask(example.x, stream="s"), offline.predict_proba_one(example.x)
            assert answer.y == offline.predict_one(example.x)
            assert answer.proba == {str(label): share for label, share in proba.items()}
    assert worker.stop() == 0
    assert "a signed pickle" in pipeline.run("state", "show", "s", "--name", "mine").stdout
    assert load_learner(pipeline.models("mine")["s"], learner="my_tree:make").examples == 6_000
