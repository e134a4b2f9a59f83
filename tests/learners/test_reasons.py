"""Reasons are effects on the positive class, in the library and in a worker's answers."""

import json
import random

import pytest

from iblds import Job, create_learner, load_learner
from iblds.learners.saved import with_job
from iblds.serving.decision import Decision
from iblds_consumers.contract import JournalBuffer, QueryContext
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.model_version import LogPosition
from tests.consumers.test_tasks import PLACE, learning, log_of
from tests.texts import tickets

RISKY, SAFE = {"risk": "high", "noise": 0.5}, {"risk": "low", "noise": 0.5}


def payments():
    """Even a high risk is fraud in only 30% of the payments."""
    rng = random.Random(0)
    for _ in range(1_500):
        risk = rng.choice(["low", "high"])
        yield {"risk": risk, "noise": rng.random()}, risk == "high" and rng.random() < 0.3


def effect_of_risk(effects):
    return next(own.effect for own in effects if own.feature == "risk")


@pytest.mark.parametrize("spec", ["hybrid", "blend", "window:size=500,k=50"])
def test_a_risk_below_one_half_raises_the_positive_class(spec):
    learner = create_learner(spec)
    learner.test_then_train(*zip(*payments(), strict=True))
    assert learner.predict_proba_one(RISKY)[True] < 0.5
    saved = load_learner(
        with_job(learner.to_bytes(), Job.from_options(positive="true").interface())
    )
    on_positive = effect_of_risk(saved.explain_features(RISKY))
    assert on_positive > 0 > effect_of_risk(saved.explain_features(SAFE))
    assert effect_of_risk(learner.explain_features(RISKY, True)) == on_positive
    assert effect_of_risk(learner.explain_features(RISKY)) == pytest.approx(-on_positive)
    assert learner.explain_features(RISKY, "unseen") == []


def test_a_word_counts_against_another_class_than_its_own():
    learner = create_learner("hybrid")
    for text, queue in tickets(400):
        learner.learn_one({"subject:words": text}, queue)
    x = {"subject:words": "invoice"}
    own, other = (learner.explain_features(x, name)[0] for name in ("billing", "access"))
    assert (own.value, other.value) == ("invoice", "invoice")
    assert own.effect > 0 > other.effect


def test_a_worker_gives_reasons_for_flags_and_on_request_and_neighbours_only_with_explain():
    options = learning("hybrid", decision=Decision("true", 0.15))
    stream = options.open("s", PLACE, None)
    list(stream.process(log_of(*({"x": x, "y": y} for x, y in payments())), JournalBuffer(0)))
    queries = {"x": RISKY}, {"x": SAFE}, {"x": SAFE, "reasons": True}, {"x": SAFE, "explain": True}
    context = QueryContext(position=LogPosition("learner", 0, "0", 1_499))
    replies = QueryResponder(options, flag_reasons=1).respond(stream, log_of(*queries), context)
    flagged, plain, asked, explained = (json.loads(reply.answer) for reply in replies)
    (reason,) = flagged["features"]
    assert (flagged["y"], reason["feature"], reason["effect"] > 0) == (True, "risk", True)
    assert flagged["model_version"].startswith("learner:0:0..1499:")
    assert ("features" in plain, asked["features"]) == (False, explained["features"])
    assert ["neighbors" in own for own in (flagged, asked, explained)] == [False, False, True]


def test_a_text_field_whose_first_value_was_a_boolean_has_an_effect():
    learner = create_learner("window")
    learner.test_then_train([{"note:words": n % 2 == 0} for n in range(30)], [0, 1] * 15)
    (effect,) = learner.explain_features({"note:words": True}, 0)
    assert (effect.feature, effect.value) == ("note:words", "true")
    assert effect.effect > 0
