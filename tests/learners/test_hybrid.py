"""Tests the hybrid learner's accuracy, late labels, explanations, size and validation."""

import math
from random import Random

import numpy as np
import pytest

from iblds import Hybrid, Limits, SnapshotError, create_learner, load_learner
from iblds.core.events import Example
from iblds.evaluation.scorer import Scorer
from iblds.learners.description import describe
from iblds.learners.saved import MODEL_FORMAT
from tests.learners.kernel_checks import checked_kernels  # noqa: F401


def loans(count, seed=0):
    """Yields loans whose risk depends on the interaction of two of their five features."""
    random = Random(seed)
    for _ in range(count):
        x = {name: random.random() for name in ("debt", "age", "noise")}
        x |= {"trade": random.choice("abcdef"), "ref": f"r{random.randrange(10**9)}"}
        yield x, random.random() < (0.9 if x["debt"] > 0.6 and x["trade"] in "ab" else 0.05)


def log_loss(spec, rows, delay=0):
    scorer = Scorer(create_learner(spec, lag=delay), delay=delay)
    for position, (x, y) in enumerate(rows):
        scorer.add(position, Example(x, y))
    scores = scorer.flush(0)
    return -np.log(scores.true_probabilities()[2_000:].clip(1e-3)).mean()


@pytest.fixture(scope="module")
def trained():
    learner = Hybrid()
    learner.test_then_train(*zip(*loans(4_000), strict=True))
    return learner


def test_an_interaction_is_learned_with_nearly_the_best_possible_loss():
    assert log_loss("hybrid", loans(8_000)) < 0.24 < log_loss("window", loans(8_000))


def test_late_labels_do_not_make_the_model_trust_the_latest_label():
    """Labels come in runs of 100 and the features are noise, so a late query knows nothing."""
    random = Random(0)
    runs = [random.random() < 0.5 for _ in range(120)]
    rows = [({"a": random.random()}, label) for label in runs for _ in range(100)]
    assert log_loss("hybrid", rows) < 0.1
    assert log_loss("hybrid", rows, delay=500) < math.log(2) + 0.04


def test_with_varying_lags_the_model_depends_on_neither_batching_nor_saving():
    random = Random(1)
    rows = [(*row, random.choice([0, 3, 40, 10**6]) * (i > 70)) for i, row in enumerate(loans(900))]
    learners = []
    for size in (900, 1, 37):
        learner = Hybrid(size=120, window=250)
        for start in range(0, len(rows), size):
            batch = learner.new_batch(tests=size > 1)
            for x, y, lag in rows[start : start + size]:
                batch.add_example(Example(x, y), lag)
            batch.run()
            learner = load_learner(learner.to_bytes()) if start % 111 == 0 else learner
        learners.append(learner.to_bytes())
    assert len(set(learners)) == 1


def test_an_explanation_names_the_features_that_moved_the_prediction(trained):
    x = {"debt": 0.9, "trade": "a", "age": 0.5, "noise": 0.5}
    first, second, *rest = trained.explain_features(x)
    assert {(first.feature, first.value), (second.feature, second.value)} == {
        ("debt", 0.9),
        ("trade", "a"),
    }
    assert all(abs(other.effect) < second.effect / 3 for other in rest)
    assert trained.explain_one(x)[0].x["trade"] in "ab"
    assert create_learner("iblds").explain_features(x) == []


def test_a_description_lists_the_features_that_matter_and_the_trust(trained):
    facts = describe(trained.to_bytes())
    assert set(list(facts["features_that_matter"])[:2]) == {"debt", "trade"}
    assert facts["trust"]["final"]["trees"] > 0.3


@pytest.mark.parametrize("kind", [float, str])
def test_a_small_stream_has_a_small_model(kind):
    random, learner = Random(0), Hybrid()
    batch = learner.new_batch()
    for step in range(200):
        batch.add_example(
            Example({f"f{i}": kind(random.randrange(30)) for i in range(10)}, step % 2), lag=5
        )
    batch.run()
    assert len(learner.to_bytes()) < 200_000


def test_the_model_size_is_bounded_for_any_number_of_ids():
    learner, sizes = Hybrid(size=200, window=400, limits=Limits(max_categories=100)), []
    for start in (0, 20_000):
        learner.test_then_train(*zip(*loans(15_000, start), strict=True))
        sizes.append(len(learner.to_bytes()))
    assert sizes[1] < 1.01 * sizes[0]


@pytest.mark.parametrize(("third_class_step", "cases"), [(30, 100), (50, 100), (51, 50)])
def test_a_third_class_doubles_the_cases_unless_the_ring_has_wrapped(third_class_step, cases):
    labels = [step % (2 if step <= third_class_step else 3) for step in range(300)]
    labels[third_class_step] = 2
    rows = [{"a": step % 17} for step in range(300)]
    whole, stepwise = Hybrid(size=50), Hybrid(size=50)
    whole.test_then_train(rows, labels)
    for x, y in zip(rows, labels, strict=True):
        stepwise.learn_one(x, y)
        stepwise = load_learner(stepwise.to_bytes())
    assert describe(whole.to_bytes())["cases"] == cases
    assert stepwise.to_bytes() == whole.to_bytes()


def test_classes_beyond_the_limit_of_the_trees_are_learned():
    labels = [step * 7 % 90 for step in range(3_000)]
    predicted = Hybrid().test_then_train([{"a": label} for label in labels], labels)
    assert predicted[-200:] == labels[-200:]


@pytest.mark.parametrize(
    ("array", "value"),
    [("forest.inputs", 99), ("cases.targets", 5), ("cases.values", 1e6), ("window.cut_counts", 64)],
)
def test_a_saved_model_with_an_index_out_of_range_is_refused(trained, array, value):
    saved = MODEL_FORMAT.deserialize(trained.to_bytes())
    saved.arrays[array][...] = value
    with pytest.raises(SnapshotError):
        load_learner(MODEL_FORMAT.serialize(saved))
