"""Tests that a model's bytes hold nothing about a customer after that customer is erased."""

import random
import struct

import pytest

from iblds import create_learner, load_learner
from iblds.core.erasure import Erasure
from iblds.learners.registry import LEARNERS

SMALL_HYBRID = "hybrid:size=60,window=400"
KINDS = [
    *((spec, "classification") for spec in [*LEARNERS, SMALL_HYBRID, "blend:size=90"]),
    *(
        (spec, "regression")
        for spec in ["iblds", "window", SMALL_HYBRID, "hybrid:size=99,window=20"]
    ),
]
AMOUNT, NUMBER = 0.7531234, 123_456_789


def rows(count, task, seed=0):
    rng = random.Random(seed)
    for step in range(count):
        who = rng.randrange(30)
        x = {
            "who": f"c{who}",
            "mail": f"{who}@x",
            "number": NUMBER + 1 + who,
            "amount": rng.random(),
        }
        if is_hers := step % 40 == 39:
            x = {"who": "Zelda", "mail": "zelda@hyrule", "number": NUMBER, "amount": AMOUNT}
        y = x["amount"] * 3 if task == "regression" else int(x["amount"] > 0.5)
        yield x, y, f"{'hers' if is_hers else 'other'}-{step}"


def trained(spec, task, examples):
    learner = create_learner(spec, task=task)
    for example in examples:
        learner.learn_one(*example)
    return learner


def traces_in(learner):
    needles = b"Zelda", b"zelda@", b"hers-", struct.pack("<d", AMOUNT), struct.pack("<f", AMOUNT)
    return [
        needle for needle in (*needles, struct.pack("<d", NUMBER)) if needle in learner.to_bytes()
    ]


@pytest.mark.parametrize(("spec", "task"), KINDS)
@pytest.mark.parametrize(
    "erasure",
    [
        Erasure.of(values=[("WHO", "Zelda")]),
        Erasure.of(values=[("number", str(NUMBER))]),
        Erasure.of([f"hers-{step}" for step in range(39, 320, 40)]),
    ],
    ids=["category", "number", "ids"],
)
def test_nothing_is_left_and_the_model_keeps_learning(spec, task, erasure):
    learner = trained(spec, task, rows(320, task))
    assert len(traces_in(learner)) >= 4
    assert learner.forget(erasure)
    assert traces_in(learner) == []
    assert b"other-318" in learner.to_bytes()

    loaded, later = load_learner(learner.to_bytes()), list(rows(39, task, seed=1))
    xs, ys = [x for x, _, _ in later], [y for _, y, _ in later]
    assert learner.test_then_train(xs, ys) == loaded.test_then_train(xs, ys)
    assert learner.to_bytes() == loaded.to_bytes()


@pytest.mark.parametrize(("spec", "task"), KINDS)
def test_a_model_that_holds_only_the_erased_customer_is_emptied(spec, task):
    learner = trained(spec, task, [row for row in rows(400, task) if row[2].startswith("hers")])
    assert learner.forget(Erasure.of(values=[("who", "Zelda")]))
    assert traces_in(learner) == []
    learner = load_learner(learner.to_bytes())
    learner.learn_one(*next(rows(1, task)))
    assert learner.predict_one({"amount": 0.5}) is not None


@pytest.mark.parametrize("spec", LEARNERS)
def test_an_erasure_that_matches_nothing_changes_nothing(spec):
    learner = trained(spec, "classification", rows(100, "classification"))
    before = learner.to_bytes()
    assert not learner.forget(
        Erasure.of(["hers"], [("who", "Zeld"), ("amount", "7"), ("no", "c1")])
    )
    assert learner.to_bytes() == before


@pytest.mark.parametrize("spec", ["iblds", "window:size=20", "blend:size=90", SMALL_HYBRID])
def test_a_customers_words_and_keys_leave_the_names_of_the_features(spec):
    def with_names(x, y, id):
        return x | {"mails": [x["mail"]], "visits": {x["who"]: 1}}, y, id

    examples = [with_names(*row) for row in rows(230, "classification")]
    learner = trained(spec, "classification", examples)
    assert learner.forget(Erasure.of(values=[("who", "Zelda")]))
    assert traces_in(learner) == []
    assert b"mails[%b]" % examples[-1][0]["mail"].encode() in learner.to_bytes()
    loaded, (xs, ys, _) = load_learner(learner.to_bytes()), zip(*examples, strict=True)
    assert learner.test_then_train(xs, ys) == loaded.test_then_train(xs, ys)


def test_a_copy_that_fills_an_erased_place_is_erased_with_its_original():
    learner = create_learner("window")
    for id, amount in enumerate([0.25, AMOUNT, 0.5]):
        learner.learn_one({"amount": amount}, "a", id)
    for id in (0, 1):
        learner.forget(Erasure.of([id]))
    assert {neighbor.x["amount"] for neighbor in learner.explain_one({"amount": 0})} == {0.5}


def test_a_record_matches_in_any_spelling():
    erasure = Erasure.of([7], [("card.id", "42"), ("vip", "TRUE")])
    for x in ({"card": {"id": 42}}, {"Card.ID": "42"}, {"card.id": 42.0}, {"vip": True}):
        assert erasure.matches(None, x)
    assert erasure.matches("7", {})
    assert not erasure.matches(42, {"card.id": "042", "other": 42, "vip": 10**400})
