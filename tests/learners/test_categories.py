"""Tests that a new category never causes a refusal, and that the category table stays bounded."""

from random import Random

import pytest

from iblds import Limits, create_learner, load_learner
from iblds.learners.registry import LEARNERS
from iblds.learners.saved import MODEL_FORMAT

SMALL = Limits(max_categories=20)


def zipf(count, seed=0, names=2_000, shift=0):
    """Returns the features and labels of examples whose shops follow a Zipf distribution."""
    random = Random(seed)
    shops = random.choices(range(names), [1 / rank for rank in range(1, names + 1)], k=count)
    return [{"shop": f"s{shop + shift}", "n": random.random()} for shop in shops], [
        shop % 2 for shop in shops
    ]


def category_codes(learner):
    (categories,) = MODEL_FORMAT.deserialize(learner.to_bytes()).categories.values()
    return categories.codes


@pytest.mark.parametrize("spec", [*LEARNERS, "iblds:index=mtree", "blend:lag=5"])
def test_eviction_depends_on_neither_batches_nor_saving(spec):
    xs, ys = zipf(500)
    whole, single = (create_learner(spec, limits=SMALL) for _ in range(2))
    predicted = whole.test_then_train(xs, ys)
    for step, (x, y) in enumerate(zip(xs, ys, strict=True)):
        if step % 97 == 0:
            single = load_learner(single.to_bytes(), limits=SMALL)
        assert single.predict_one(x) == predicted[step]
        single.learn_one(x, y)
    assert single.to_bytes() == whole.to_bytes()
    assert len(category_codes(whole)) <= 20


@pytest.mark.parametrize("spec", ["iblds", "blend"])
def test_frequent_categories_stay_and_keep_their_meaning(spec):
    learner = create_learner(spec, limits=Limits(max_categories=100))
    learner.test_then_train(*zipf(20_000, names=20_000))
    assert {f"s{shop}" for shop in range(8)} <= category_codes(learner).keys()
    assert [learner.predict_one({"shop": f"s{shop}", "n": 0.5}) for shop in range(4)] == [0, 1] * 2


def test_stale_categories_are_evicted():
    learner = create_learner("window", limits=SMALL)
    learner.test_then_train(*zipf(3_000))
    learner.test_then_train(*zipf(3_000, shift=10_000))
    assert {"s10000", "s10001"} <= category_codes(learner).keys()
    assert not {"s0", "s1"} & category_codes(learner).keys()


def test_values_that_each_repeat_three_times_are_all_learned():
    learner = create_learner("iblds")
    learner.test_then_train([{"visit": f"v{step // 3}"} for step in range(9_000)], [0] * 9_000)
    assert (learner.examples, len(category_codes(learner)) <= 1_000) == (9_000, True)


def test_a_case_never_shows_the_category_that_took_its_code():
    learner = create_learner("knn", limits=Limits(max_categories=4))
    for step in range(50):
        learner.learn_one({"name": f"n{step}", "at": step}, 0)
    for step in range(50):
        for neighbor in learner.explain_one({"at": step}):
            assert neighbor.x.get("name") in (None, f"n{neighbor.x['at']:.0f}")


def test_a_reused_code_is_shown_as_its_new_category():
    learner, (xs, ys) = create_learner("window", limits=SMALL), zipf(500)
    for id, (x, y) in enumerate(zip(xs, ys, strict=True)):
        learner.learn_one(x, y, id)
    for model in (learner, load_learner(learner.to_bytes(), limits=SMALL)):
        cases = [case for x in xs[-50:] for case in model.explain_one(x)]
        assert {"shop" in case.x for case in cases} == {True, False}  # some were evicted
        assert all(case.x.items() <= xs[case.id].items() for case in cases)
