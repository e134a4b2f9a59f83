"""All spellings of a label are one class, in the library, a job, a backtest and a worker."""

import json
from random import Random

import pandas as pd
import pytest

from iblds import InvalidInputError, Job, create_learner, evaluate, load_learner
from iblds.core.events import ServedAnswer
from iblds.metrics.scores import Scores
from iblds.metrics.served import ServedAnswers
from iblds.serving.decision import Decision, rare_class
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, PartitionId, Rejection
from iblds_consumers.learner.supplier import LearnerSupplier
from tests.support import FakeRecord


def payments(count=300):
    random = Random(0)
    amounts = [990, *(random.randrange(1_000) for _ in range(count - 1))]
    return [{"amount": n} for n in amounts], ["fraud" if n > 880 else "ok" for n in amounts]


@pytest.mark.parametrize("at", [0, 1, 200])
@pytest.mark.parametrize("spoil", [str.upper, " {} ".format])
def test_a_stray_spelling_gives_the_model_of_clean_labels(at, spoil):
    xs, ys = payments()
    clean, stray = create_learner("iblds"), create_learner("iblds")
    clean.test_then_train(xs, ys)
    for step, (x, y) in enumerate(zip(xs, ys, strict=True)):
        stray = load_learner(stray.to_bytes()) if step < 30 else stray
        stray.learn_one(x, spoil(y) if step == at else y)
    assert stray.to_bytes() == clean.to_bytes()


@pytest.mark.parametrize("spec", ["iblds", "tests.own_models:scaled_tree"])
def test_true_and_false_and_later_one_and_zero_are_two_classes(spec):
    (xs, ys), learner = payments(), create_learner(spec)
    for spell in (bool, int, str):
        learner.test_then_train(xs, [spell(y == "fraud") for y in ys])
    assert repr(learner.classes) == "[True, False]"


@pytest.mark.parametrize("options", [{}, {"time": "at", "id": "id", "after": "1h", "delay": "1m"}])
def test_a_stray_spelling_changes_no_figure(options):
    xs, ys = payments()
    frame = pd.DataFrame(xs)
    if options:
        frame = frame.assign(id=range(300), at=pd.date_range("2026-01-01", periods=300, freq="h"))
    clean, stray = (
        evaluate(frame.assign(y=labels), label="y", learner="iblds", **options).table[0]
        for labels in (ys, ["FRAUD", *ys[1:-1], ys[-1].title() + " "])
    )
    assert stray["positive"] == "fraud"
    assert [stray[name] for name in ("accuracy", "pr_auc")] == [
        clean[name] for name in ("accuracy", "pr_auc")
    ]


def test_a_lone_value_is_not_the_rare_class():
    assert rare_class(["ok"] * 90 + ["fraud"] * 9 + ["oops"]) == "fraud"
    assert rare_class(["maybe"] * 50 + [False] * 50 + [True] * 3) is None


@pytest.mark.parametrize("options", [{"positive": "true"}, {"default_label": False, "after": "1d"}])
def test_a_job_of_true_and_false_refuses_a_third_value(options):
    read = Job.from_options(**options).label_reader()
    assert repr(list(map(read, [1, "0", " TRUE ", 0.0]))) == "[True, False, True, False]"
    for third in (2, "maybe", ""):
        with pytest.raises(InvalidInputError, match="must be true or false"):
            read(third)


def test_a_job_spells_labels_as_its_options_do_and_takes_other_classes():
    read = Job.from_options(positive="Fraud", default_label="ok", after="1d").label_reader()
    assert list(map(read, ["FRAUD ", "Ok", "refund"])) == ["Fraud", "ok", "refund"]


def test_a_model_of_a_job_refuses_a_third_value():
    learner = create_learner("iblds")
    learner.job = Job.from_options(positive="true").interface()
    learner.test_then_train([{"a": 1}, {"a": 2}], [1, "false"])
    with pytest.raises(InvalidInputError, match="must be true or false"):
        learner.learn_one({"a": 1}, 2)
    assert repr(learner.classes) == "[True, False]"


def test_a_worker_makes_a_dead_letter_of_a_third_value():
    decoder = Decoder(MessageLimits(), Fields())
    supplier = LearnerSupplier("iblds", "iblds", decoder, positive=Decision("true"))
    stream = supplier.open("s", PartitionId("topic", 0), None)
    labels = [True, False] * 10 + [1, 0] * 10 + [2]
    records = [
        FakeRecord(json.dumps({"x": {"a": 1}, "y": y}).encode(), at) for at, y in enumerate(labels)
    ]
    outputs = list(stream.process(records, JournalBuffer(0)))
    assert sum(isinstance(output, Rejection) for output in outputs) == 1
    assert (stream.learner.examples, repr(stream.learner.classes)) == (40, "[True, False]")


def test_a_served_answer_is_right_in_any_spelling():
    served, scores = ServedAnswers(), Scores(0, [], [], [], [], {})
    served.add(0, 1, ServedAnswer(True, {"true": 0.9, "false": 0.1}, "iblds"))
    served.move_into(scores, [True, False])
    assert scores.served.y[0] is scores.served.predicted[0] is True
