"""Weights of examples in the library: what hybrid learns from them, and who refuses them."""

import numpy as np
import pytest
from river import evaluate, linear_model, metrics, naive_bayes, preprocessing
from sklearn.linear_model import SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from iblds import IBLDS, Hybrid, InvalidInputError, load_learner
from iblds.adapters import river, sklearn
from iblds.core.events import Example, ProvisionalExample
from iblds.core.text_fields import TEXT_MARK
from iblds.learners.registry import build_learner
from iblds.limits import Limits


def stream(count, seed=0):
    """Returns rows, labels of which 6% are positive, and each row's chance of that."""
    random = np.random.default_rng(seed)
    numbers, shops = random.normal(size=(count, 2)), random.integers(0, 10, count)
    chances = 1 / (1 + np.exp(4.5 - numbers[:, 0] - numbers[:, 1] ** 2 / 2 - shops % 2))
    xs = [
        {"a": a, "b": b, "shop": f"s{s}"} for (a, b), s in zip(numbers.tolist(), shops, strict=True)
    ]
    return xs, (random.random(count) < chances).tolist(), chances


def trained(xs, ys, weights=None, **settings):
    (learner := Hybrid(**settings)).test_then_train(xs, ys, weights)
    return learner


def predicted(learner, xs):
    batch = learner.new_batch()
    for x in xs:
        batch.add_query(x)
    result = batch.run()
    return (
        np.array(result.y) if result.proba is None else result.proba[:, result.classes.index(True)]
    )


def subsampled(xs, ys):
    """Keeps every positive, and every tenth negative with the weight 10."""
    kept = [row for row, y in enumerate(ys) if y or row % 10 == 0]
    return [xs[i] for i in kept], [ys[i] for i in kept], [1 if ys[i] else 10 for i in kept]


QUERIES, _, CHANCES = stream(3_000, seed=1)


@pytest.mark.parametrize("count", [5_000, 60_000])
def test_subsampled_negatives_give_the_probabilities_of_the_full_stream(count):
    xs, ys, weights = subsampled(*stream(count)[:2])
    rate = predicted(trained(xs, ys, weights), QUERIES).mean() / CHANCES.mean()
    assert 0.8 < rate < 1.25
    assert predicted(trained(xs, ys), QUERIES).mean() > 3 * CHANCES.mean()


def test_the_long_term_memory_is_calibrated_where_it_alone_knows_the_labels():
    xs, ys, weights = subsampled(*stream(40_000)[:2])
    batch = (learner := Hybrid()).new_batch(tests=False)
    for time, (x, y, weight) in enumerate(zip(xs, ys, weights, strict=True)):
        batch.add_provisional(ProvisionalExample(x, False, time, time, weight=weight))
        if y:
            batch.add_provisional(ProvisionalExample(x, y, time, time, time + 1, weight=weight))
        if (old := time - 4_000) >= 0:
            timed = {"time_ms": old, "labelled_ms": time, "weight": weights[old]}
            batch.add_example(Example(xs[old], ys[old], old, **timed), 2_000)
    batch.run()
    assert 0.8 < predicted(learner, QUERIES).mean() / CHANCES.mean() < 1.25


@pytest.mark.parametrize("feature", ["kind", "kind" + TEXT_MARK])
def test_a_regression_predicts_the_weighted_mean(feature):
    random = np.random.default_rng(0)
    kinds, ys = random.choice(["heavy", "plain"], 6_000), random.choice([0.0, 10.0], 6_000)
    weights = np.where((kinds == "heavy") & (ys > 0), 4, 1)
    learner = Hybrid(task="regression")
    answers = learner.test_then_train([{feature: str(k)} for k in kinds], ys.tolist(), weights)
    late, late_kinds = np.array(answers[3_000:]), kinds[3_000:]
    means = [late[late_kinds == kind].mean() for kind in ("heavy", "plain")]
    assert means == pytest.approx([8, 5], abs=0.4)


def test_three_classes_get_their_weighted_shares():
    ys = np.random.default_rng(0).integers(0, 3, 6_000).tolist()
    learner = trained(stream(6_000)[0], ys, [(1, 3, 6)[y] for y in ys])
    shares = [[learner.predict_proba_one(x)[y] for y in range(3)] for x in QUERIES[:200]]
    assert np.mean(shares, axis=0) == pytest.approx([0.1, 0.3, 0.6], abs=0.05)


def test_only_the_ratios_of_weights_matter():
    xs, ys, weights = subsampled(*stream(10_000)[:2])
    plain, equal = trained(xs, ys), trained(xs, ys, [7.3] * len(ys))
    assert (predicted(plain, QUERIES) == predicted(equal, QUERIES)).all()
    small, large = (trained(xs, ys, np.multiply(weights, c)) for c in (2.0**-40, 2.0**40))
    assert (predicted(small, QUERIES) == predicted(large, QUERIES)).all()


@pytest.mark.parametrize("row", [0, 1, 1_500, 2_990])
def test_one_wild_weight_does_little_harm(row):
    xs, ys, _ = stream(3_000)
    weights, ys[row] = [1e25 if i == row else 1 for i in range(3_000)], True
    errors = [
        np.abs(predicted(trained(xs, ys, w), QUERIES) - CHANCES).mean() for w in (None, weights)
    ]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.parametrize(("task", "label"), [("classification", "new"), ("regression", -5.0)])
def test_the_weight_zero_is_predicted_and_changes_nothing(task, label):
    xs, ys, _ = stream(300)
    learner = trained(xs, list(map(int, ys)), task=task)
    before, batch = learner.to_bytes(), learner.new_batch()
    assert not batch.add_batch_fast([Example(xs[0], 1, weight=0.0)])
    batch.add_example(Example(xs[0] | {"shop": "other", "extra": 1}, label, "id", weight=0.0))
    result = batch.run()
    assert result.truth == [label]
    assert result.y[0] is not None
    assert learner.to_bytes() == before


def test_a_weighted_model_is_the_same_in_any_batching_and_after_saving():
    xs, ys, weights = subsampled(*stream(8_000)[:2])
    learner = trained(xs[:400], ys[:400], weights[:400])
    for x, y, weight in zip(xs[400:700], ys[400:700], weights[400:700], strict=True):
        learner.learn_one(x, y, w=weight)
    batch = (learner := load_learner(learner.to_bytes())).new_batch()
    rest = [Example(x, y, weight=w) for x, y, w in zip(xs, ys, weights, strict=True)][700:]
    assert batch.add_batch_fast(rest)
    batch.run()
    assert learner.to_bytes() == trained(xs, ys, weights).to_bytes()


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "2", True, None, 10**400])
def test_a_bad_weight_is_refused_with_its_place(weight):
    with pytest.raises(InvalidInputError, match="example 1: the weight must be a number from 0"):
        (learner := Hybrid()).test_then_train([{"a": 1}] * 2, [0, 1], [2, weight])
    assert learner.examples == 1


def own(model, task="classification"):
    return build_learner("own", lambda: model, {}, task, Limits())


def test_a_learner_that_cannot_use_weights_refuses_them():
    bayes = preprocessing.StandardScaler() | naive_bayes.GaussianNB()
    for learner in (IBLDS(), own(bayes), river.BlendClassifier()):
        learner.learn_one({"a": 1.0}, True, w=1)
        with pytest.raises(InvalidInputError, match="cannot learn from weights: choose hybrid"):
            learner.learn_one({"a": 1.0}, True, w=2)
    assert not IBLDS().new_batch().add_batch_fast([Example({"a": 1}, 1, weight=2.0)])


class Summing:
    total = 0.0

    def learn_one(self, x, y, sample_weight):
        self.total += sample_weight * y

    def predict_one(self, x):
        return self.total


def test_a_users_model_gets_the_weights():
    assert own(Summing(), "regression").test_then_train([{}] * 4, [1.0] * 4, [1, 5, 0, 2])[-1] == 6
    linear = preprocessing.StandardScaler() | linear_model.LinearRegression()
    for model in (linear, SGDRegressor()):
        learner = own(model, "regression")
        learner.test_then_train([{"a": 1.0}] * 400, [0.0, 1.0] * 200, [0.2, 1.8] * 200)
        assert learner.predict_one({"a": 1.0}) == pytest.approx(0.9, abs=0.1)


def test_the_adapters_pass_weights_on():
    xs, ys, weights = subsampled(*stream(3_000)[:2])
    rows = [[x["a"], x["b"]] for x in xs]
    xs = [{"x0": a, "x1": b} for a, b in rows]
    expected = trained(xs, ys, weights).predict_proba_one(xs[0])[True]
    pipeline = make_pipeline(sklearn.HybridClassifier())
    pipeline.fit(rows, ys, hybridclassifier__sample_weight=weights)
    assert pipeline.predict_proba(rows[:1])[0, 1] == expected
    triples = [(x, y, {"w": w}) for x, y, w in zip(xs, ys, weights, strict=True)]
    evaluate.progressive_val_score(triples, model := river.HybridClassifier(), metrics.Accuracy())
    assert model.predict_proba_one(xs[0])[True] == expected


@pytest.mark.parametrize("name", ["HybridClassifier", "HybridRegressor"])
def test_scikit_learns_checks_of_weights_that_do_not_shuffle_the_rows(name):
    for check in ("pandas_series", "not_an_array", "list", "shape", "not_overwritten"):
        getattr(estimator_checks, f"check_sample_weights_{check}")(name, getattr(sklearn, name)())
