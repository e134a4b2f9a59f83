"""Tests IBL-DS against its plain-Python reference, and its shift detection and settings."""

import random

import numpy as np
import pytest

from iblds import IBLDS, SettingsError, create_learner, load_learner
from iblds.core.events import Example
from tests.learners.kernel_checks import checked_kernels  # noqa: F401
from tests.learners.reference_iblds import ReferenceIblds
from tests.support import examples_of, trained


def messy_stream(count, seed):
    """Yields three classes that rotate over time, with missing values and a late feature."""
    rng = random.Random(seed)
    for step in range(count):
        x = {"a": rng.random(), "b": rng.gauss(500, 30), "c": rng.choice("pqr")}
        y = (int(x["a"] * 2) + (x["c"] == "p") + step // 450) % 3
        if step > 200:
            x["late"] = rng.random()
        if rng.random() < 0.05:
            del x[rng.choice("bc")]
        yield x, y if rng.random() > 0.04 else rng.randrange(3)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_size": 150},
        {"max_size": 150, "index": "mtree"},
        {"k": 3, "k_cand": 4, "k_test": 30, "history": 50, "recent": 10, "max_size": 120}
        | {"shift_threshold": 0.2, "confidence": 0.99},
    ],
)
def test_agrees_with_the_reference_at_every_step(settings):
    learner = IBLDS(**settings)
    reference = ReferenceIblds(learner.settings)
    for step, (x, y) in enumerate(messy_stream(1_100, seed=3)):
        assert learner.test_then_train([x], [y]) == [reference.step(x, y)], step
        assert learner.model.arrays()["arrivals"].tolist() == [
            c.arrival for c in reference.cases
        ], step
    assert min(learner.events().values()) > 0, "every kind of removal took place"


def test_a_shift_is_detected_and_accuracy_recovers():
    examples = examples_of("sine2", 2_400, noise=0)
    learner, _ = trained(examples[:2_000])
    assert learner.events()["shifts"] == 0
    size_before = learner.size
    xs, ys = [e.x for e in examples[2_000:]], [e.y for e in examples[2_000:]]
    hits = [p == y for p, y in zip(learner.test_then_train(xs, ys), ys, strict=True)]
    assert learner.events()["shifts"] > 0
    assert learner.size < size_before / 3
    assert sum(hits[:20]) < 5
    assert sum(hits[-100:]) > 85


def rare_class_stream(rates, separation):
    """Returns normal features, whose mean is `separation` in the rare class and else 0."""
    rng = np.random.default_rng(1)
    is_rare = rng.random(len(rates)) < rates
    rows = rng.normal(size=(len(rates), 3)) + separation * is_rare[:, None]
    return [dict(zip("abc", row, strict=True)) for row in rows.tolist()], is_rare.tolist()


def predictions_of(learner, xs, ys):
    batch = learner.new_batch()
    for x, y in zip(xs, ys, strict=True):
        batch.add_example(Example(x, y))
    return batch.run()


@pytest.mark.parametrize("separation", [0, 1.5])
@pytest.mark.parametrize("rate", [0.005, 0.01, 0.05])
def test_the_mean_probability_of_a_rare_class_is_its_rate(rate, separation):
    xs, ys = rare_class_stream(np.full(40_000, rate), separation)
    result = predictions_of(IBLDS(), xs, ys)
    assert 0.8 < result.proba[:, result.classes.index(True)].sum() / sum(ys) < 1.25


def test_the_probability_follows_a_rate_that_falls():
    xs, ys = rare_class_stream(np.repeat([0.05, 0.005], 20_000), 0)
    result = predictions_of(IBLDS(), xs, ys)
    assert 0.8 < result.proba[30_000:, result.classes.index(True)].mean() / 0.005 < 1.25


def test_corrected_probabilities_agree_with_the_class_and_ignore_batches_queries_and_saving():
    xs, ys = rare_class_stream(np.full(2_500, 0.2), 0.5)
    ys[1_800::15] = ["late"] * len(ys[1_800::15])
    whole, single = IBLDS(), IBLDS()
    result = predictions_of(whole, xs, ys)
    assert np.isin(result.proba[1_000:], np.arange(6) / 5).mean() < 0.5
    for step, (x, y) in enumerate(zip(xs, ys, strict=True)):
        if step % 700 == 0:
            single = load_learner(single.to_bytes())
        if proba := single.predict_proba_one(x):
            assert list(proba.values()) == result.proba[step, : len(proba)].tolist()
            assert sum(proba.values()) == pytest.approx(1)
            assert proba[single.predict_one(x)] == max(proba.values())
        single.learn_one(x, y)
    assert single.to_bytes() == whole.to_bytes()


def test_the_size_bound_always_holds():
    learner = IBLDS(max_size=80)
    sizes = [learner.learn_one(e.x, e.y) or learner.size for e in examples_of("gauss", 3_000)]
    assert max(sizes) == 80


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("iblds:k=0", "k must be at least 1"),
        ("iblds:k=five", "`k`"),
        ("iblds:kk=3", "no setting 'kk'"),
        ("iblds:k_cand=60", "must not exceed k_test"),
        ("iblds:index=kd", "index"),
        ("iblds:confidence=1", "below 1"),
        (f"iblds:k={10**30}", "k must be at most"),
        (f"blend:lag={2**63}", "lag must be at most"),
        ("window:size=" + "9" * 5_000, "size"),
        ("forest", "no learner 'forest'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_setting_is_named_in_the_error(spec, cause):
    with pytest.raises(SettingsError, match=cause):
        create_learner(spec)
