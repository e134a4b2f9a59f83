"""Tests how hybrid learns an explored event, which stands for the blocked ones."""

from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from iblds import Hybrid, load_learner
from iblds.core.erasure import Erasure
from iblds.core.events import Example, ProvisionalExample
from iblds.learners.hybrid.memory.arrays import IMPUTED
from iblds.learners.saved import MODEL_FORMAT
from tests.learners.test_long_term_memory import (
    SMALL,
    WAIT,
    chance,
    feed,
    job_log,
    models_by_batching,
)

SHARE = 0.05


def explored(item, share=SHARE):
    return replace(item, weight=1 / share, propensity=share)


def blocking(log, since, *, names_propensity=True):
    """Blocks the payments at the shop s1 from a time on, and lets every 20th through."""
    for item in log:
        if item.x["shop"] != "s1" or item.time_ms < since:
            yield item
        elif item.id % round(1 / SHARE) == 0:
            yield explored(item) if names_propensity else replace(item, weight=1 / SHARE)


def steady_risk(_, x):
    return 0.5 if x["shop"] == "s1" else 0.02


def final_examples(count):
    return [item for item in job_log(count + WAIT, steady_risk) if isinstance(item, Example)]


def arrays_of(learner):
    return MODEL_FORMAT.deserialize(learner.to_bytes()).arrays


def count_imputed_rows(learner):
    return (arrays_of(learner)["memory.sample.rows"]["status"] == IMPUTED).sum()


def trained():
    learner = Hybrid(**SMALL)
    feed(learner, job_log(12_000, steady_risk))
    return learner


def test_imputed_rows_take_the_rest_of_the_weight_by_the_events_probabilities():
    learner, x = trained(), {"amount": 0.5, "shop": "s1", "age": 0.5}
    served = feed(learner, [explored(ProvisionalExample(x, False, "e", 12_000), 1 / 4)])[12_000]
    arrays = arrays_of(learner)
    own, *imputed = arrays["memory.sample.rows"][: arrays["memory.tally"]["count"][0]][-3:]
    assert own["weight"] == pytest.approx(4 ** (2 / 3))
    assert [(row["status"], row["target"]) for row in imputed] == [(IMPUTED, 0), (IMPUTED, 1)]
    rest = 4 - float(own["weight"])
    assert [row["weight"] for row in imputed] == pytest.approx([rest * (1 - served), rest * served])


@pytest.mark.parametrize(("weight", "clipped"), [(1, 1), (50, 3)])
def test_only_the_users_part_of_a_rare_explored_events_weight_is_clipped(weight, clipped):
    learner, x = trained(), {"amount": 0.5, "shop": "s1", "age": 0.5}
    event = ProvisionalExample(x, False, "e", 12_000, weight=weight / 0.01, propensity=0.01)
    feed(learner, [event])
    arrays = arrays_of(learner)
    rows = arrays["memory.sample.rows"][: arrays["memory.tally"]["count"][0]][-3:]
    assert rows["weight"].sum() == pytest.approx(clipped * 100, rel=1e-3)


@pytest.mark.parametrize(("share", "right", "wrong"), [(0.05, 20, 7.4), (0.02, 20, 50)])
def test_the_calibration_takes_an_explored_label_with_a_weight_of_up_to_20(share, right, wrong):
    later = [item for item in final_examples(7_000) if item.labelled_ms >= 12_000]

    def coefficients(**weights):
        learner, x = trained(), {"amount": 0.5, "shop": "s2", "age": 0.5}
        # Earlier large weights keep the plain ones from being clipped.
        feed(learner, [ProvisionalExample(x, False, id, 12_000, weight=20) for id in "abc"])
        event = ProvisionalExample(x, False, "e", 12_000, **weights)
        feed(learner, [event, replace(event, y=True, labelled_ms=12_001), *later])
        return arrays_of(learner)["memory.coefficients"]

    found = coefficients(weight=1 / share, propensity=share)
    errors = [np.abs(found - coefficients(weight=weight)).max() for weight in (right, wrong)]
    assert errors[0] < 0.2 * errors[1]


@pytest.mark.slow
def test_the_probabilities_of_blocked_events_are_steadier_than_with_plain_weights():
    errors = {True: [], False: []}
    for seed in range(2):
        log = list(job_log(36_000, steady_risk, seed=seed))
        for names_propensity, found in errors.items():
            learner = Hybrid(**SMALL)
            kept = list(blocking(log, 12_000, names_propensity=names_propensity))
            answers = feed(learner, kept)
            times = {item.time_ms for item in kept if item.weight > 1}
            found += [answers[time] - 0.5 for time in times]
    with_imputed_rows, plain = (np.sqrt(np.mean(np.square(found))) for found in errors.values())
    assert with_imputed_rows < 0.8 * plain


def test_explored_events_show_that_a_blocked_shop_has_become_honest():
    def risk(time, x):
        return steady_risk(time, x) if time < 14_000 else 0.02

    learner = Hybrid(**SMALL)
    feed(learner, blocking(job_log(32_000, risk), 12_000))
    assert chance(learner, shop="s1") < 0.2


@pytest.mark.parametrize("is_early", [True, False])
def test_batching_and_saving_change_nothing(is_early):
    random, log = Random(0), list(job_log(9_000, steady_risk))
    if not is_early:
        log = [replace(e, y="third") if random.random() < 0.1 else e for e in final_examples(5_000)]
    log = [explored(item, 0.5) if item.id % 3 == 0 else item for item in log]
    results = models_by_batching(log)
    learner = load_learner(results[0])
    arrays = arrays_of(learner)
    assert arrays["memory.tally"]["threshold"] > 0
    assert count_imputed_rows(learner) > 50
    assert results[0] == results[1] == results[2]


def test_a_model_opens_whose_sample_has_more_rows_than_it_was_offered():
    learner = Hybrid()
    feed(learner, map(explored, final_examples(4_000)))
    tally = arrays_of(learner)["memory.tally"]
    assert tally["count"] > tally["offered"]
    assert load_learner(learner.to_bytes()).to_bytes() == learner.to_bytes()


@pytest.mark.parametrize(
    "erasure",
    [Erasure.of(["secret"]), Erasure.of(values=[("note", "call ann")])],
    ids=["id", "text"],
)
def test_an_erasure_removes_the_imputed_rows_too(erasure):
    learner, x = trained(), {"amount": 0.5, "shop": "s1", "age": 0.987654321}
    event = ProvisionalExample(x | {"note:words": "call ann"}, False, "secret", 12_000)
    feed(learner, [explored(event)])
    age = np.float32(x["age"]).tobytes()
    assert learner.to_bytes().count(age) == 3
    assert learner.forget(erasure)
    assert age not in learner.to_bytes()


def test_a_regression_takes_the_whole_weight_whatever_the_propensity():
    log = [replace(item, y=item.x["age"]) for item in final_examples(3_000)]
    learners = [Hybrid(task="regression") for _ in range(2)]
    for learner, propensity in zip(learners, (1, SHARE), strict=True):
        batch = learner.new_batch(tests=False)
        for item in log:
            batch.add_example(
                replace(item, weight=20, propensity=propensity) if item.id % 9 else item
            )
        batch.run()
    assert learners[0].to_bytes() == learners[1].to_bytes()
