"""All spellings of a label are one class, in the library, a job, a backtest and a worker."""

import json
from random import Random

import pandas as pd
import pytest

from iblds import InvalidInputError, Job, SettingsError, create_learner, evaluate, load_learner
from iblds.core.events import ServedAnswer
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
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
@pytest.mark.parametrize("spoil", [str.upper, " {} ".format, "{}.".format, '"{}";'.format])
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


@pytest.mark.parametrize(
    "options",
    [{"default_label": "ok", "label_on_arrival": "fraud"}, {"classes": ["ok", "fraud"]}],
)
def test_a_job_whose_options_name_both_classes_refuses_a_third_value(options):
    job, learner = Job.from_options(**options, after="1d"), create_learner("iblds")
    learner.job = job.interface()
    assert list(map(job.label_reader(), ["FRAUD ", "ok"])) == ["fraud", "ok"]
    for use in (job.label_reader(), lambda label: learner.learn_one({"a": 1}, label)):
        with pytest.raises(InvalidInputError, match="must be ok or fraud, not 'refund'"):
            use("refund")


@pytest.mark.parametrize(
    "options",
    [
        {"classes": "ok"},
        {"classes": "ok,fraud", "positive": "refund"},
        {"classes": "ok,fraud", "default_label": "none"},
        {"classes": "1,2", "task": "regression"},
    ],
)
def test_classes_that_contradict_the_job_are_refused(options):
    with pytest.raises(SettingsError, match="--classes"):
        Job.from_options(**options)


def test_init_names_two_classes_despite_a_lone_value_but_never_more():
    def classes(labels, **given):
        records = [{"id": n, "amount": n % 7, "label": label} for n, label in enumerate(labels)]
        return propose(Sample("events", len(records), records), None, given).value("classes")

    assert classes([0, 1] * 500 + ["oops"]) == ["0", "1"]
    assert classes(["fraud"] * 1_000, default_label="ok") == ["fraud", "ok"]
    assert classes([0, 1] * 500 + [2, 2]) is classes([0, 1] * 50) is None
    assert classes([0, 1] * 500, positive="2") is classes([0, 1] * 500, task="regression") is None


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


@pytest.mark.parametrize(
    ("decision", "labels", "refused", "classes"),
    [
        (Decision("true"), [True, False] * 10 + [1, 0] * 10 + [2], 1, [True, False]),
        (Decision("1"), [0, 1] * 500 + [2, True, "yes"], 2, [0, 1]),
        (Decision("1"), [0, 1] * 499 + [2] + [0, 1] * 50 + [3], 0, [0, 1, 2, 3]),
        (Decision("1"), [0, 2] * 500 + [1], 0, [0, 2, 1]),
        (Decision("1", classes=("0", "1", "2")), [0, 1] * 500 + [2, 3], 1, [0, 1, 2]),
        (Decision(), [0, 1] * 500 + [2], 0, [0, 1, 2]),
    ],
)
def test_a_worker_makes_a_dead_letter_of_a_third_value(decision, labels, refused, classes):
    decoder = Decoder(MessageLimits(), Fields())
    supplier = LearnerSupplier("iblds", "iblds", decoder, decision=decision)
    stream = supplier.open("s", PartitionId("topic", 0), None)
    records = [
        FakeRecord(json.dumps({"x": {"a": 1}, "y": y}).encode(), at) for at, y in enumerate(labels)
    ]
    outputs = list(stream.process(records, JournalBuffer(0)))
    assert sum(isinstance(output, Rejection) for output in outputs) == refused
    assert stream.learner.examples == len(labels) - refused
    assert repr(stream.learner.classes) == repr(classes)


def test_a_backtest_refuses_the_third_value_that_a_worker_would():
    labels = ([0] * 9 + [1]) * 101 + [2] + [0] * 9
    times = pd.date_range("2026-01-01", periods=len(labels), freq="h")
    frame = pd.DataFrame({"a": 1.5, "at": times, "y": labels})
    options = {"label": "y", "time": "at", "delay": "1m", "learner": "iblds"}
    with pytest.raises(InvalidInputError, match="would be a third class"):
        evaluate(frame, positive=1, **options)
    assert evaluate(frame, **options).table[0]["positive"] == "1"
    assert evaluate(frame, positive=1, classes=[0, 1, 2], **options).table[0]["examples"] > 1_010


def test_a_served_answer_is_right_in_any_spelling():
    served, scores = ServedAnswers(), Scores(0, [], [], [], [], {})
    served.add(0, 1, ServedAnswer(True, {"true": 0.9, "false": 0.1}, "iblds"))
    served.move_into(scores, [True, False])
    assert scores.served.y[0] is scores.served.predicted[0] is True


@pytest.mark.parametrize("at", [0, 200])
def test_a_stray_label_that_spells_no_class_changes_no_figure(at):
    xs, ys = payments(1_000)
    clean, stray = (
        evaluate(zip(xs, labels, strict=True), learner="iblds").table[0]
        for labels in (ys, [*ys[:at], "oops", *ys[at + 1 :]])
    )
    for name in ("accuracy", "balanced_accuracy", "kappa", "log_loss", "pr_auc", "recall"):
        assert stray[name] == pytest.approx(clean[name], abs=0.02), name


def test_signs_that_carry_meaning_keep_classes_apart():
    labels, learner = (
        ["C", "C++", "C#", "A-", "A", ".", ",", "''", ".5", "5"],
        create_learner("iblds"),
    )
    learner.test_then_train([{"a": 1}] * len(labels), labels)
    assert learner.classes == labels
