"""Tests the prequential statistics against scikit-learn and against worked examples."""

import random

import numpy as np
import pytest
from msgspec.msgpack import encode
from sklearn import metrics

from iblds import create_learner
from iblds.core.events import Example, ServedAnswer
from iblds.evaluation.progressive import evaluate
from iblds.metrics.scores import Measurement, Scores, concatenate
from iblds.metrics.served import ServedAnswers
from iblds.metrics.statistics import Statistics
from iblds.sources.source import Origin, Source
from tests.support import examples_of, trained


def statistics_of(y, predicted):
    statistics = Statistics()
    statistics.update(Scores(len(y) - 1, list(range(len(y))), y, predicted, [], {}))
    return statistics.summary() | {name: value for name, value, _ in statistics.readings()}


def run(examples, spec="iblds", **options):
    source = Source(Origin("test"), enumerate(examples))
    return evaluate(source, {spec: create_learner(spec)}, **options)[0]


def test_agrees_with_scikit_learn():
    rng = random.Random(0)
    y = rng.choices("abc", (5, 3, 1), k=500)
    predicted = [label if rng.random() < 0.6 else rng.choice("abc") for label in y]
    statistics = statistics_of(y, predicted)
    assert statistics["accuracy"] == metrics.accuracy_score(y, predicted)
    assert statistics["kappa"] == pytest.approx(metrics.cohen_kappa_score(y, predicted))
    assert statistics["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, predicted)
    )
    assert statistics["prequential_accuracy"] == metrics.accuracy_score(y[-100:], predicted[-100:])


def test_the_baselines_and_kappa_temporal():
    statistics = statistics_of(list("aaabbaab"), [None, *"aabbaaa"])
    assert statistics["no_change_accuracy"] == 4 / 8
    assert statistics["majority_accuracy"] == 4 / 8
    assert statistics["kappa_temporal"] == (6 - 4) / (8 - 4)


def test_a_class_that_was_only_predicted_does_not_count():
    assert statistics_of([0, 0, 1, 1], [0, 2, 1, 1])["balanced_accuracy"] == 0.75


def test_true_is_not_one():
    assert statistics_of([1, True], [True, True])["accuracy"] == 0.5


def test_an_undefined_kappa_is_left_out():
    summary = run([Example({"a": 1}, "only")] * 5).summary()
    assert summary["accuracy"] == 0.8
    assert not {"kappa", "kappa_temporal"} & summary.keys()


def test_delayed_labels_are_all_scored_and_delay_the_baselines_too():
    summary = run([Example({"a": 1}, "only")] * 10, delay=5).summary()
    assert (summary["examples"], summary["accuracy"], summary["no_change_accuracy"]) == (
        10,
        0.4,
        0.4,
    )


@pytest.mark.parametrize("spec", ["iblds", "blend"])
def test_a_label_delay_equals_predicting_early_and_learning_late(spec):
    examples, learner, correct = examples_of("mixed", 2_500), create_learner(spec), 0
    for index, example in enumerate(examples):
        correct += learner.predict_one(example.x) == example.y
        if index >= 50:
            learner.learn_one(examples[index - 50].x, examples[index - 50].y)
    delayed = run(examples, spec, delay=50)
    assert delayed.summary()["correct"] == correct
    assert (
        delayed.scorer.learner.model.arrays()["labels"].tolist()
        == trained(examples, spec)[0].model.arrays()["labels"].tolist()
    )


def random_scores(rng, position, task, classes):
    size, is_number = rng.randrange(6), task == "regression"

    def targets():
        return [rng.random() if is_number else rng.choice(classes) for _ in range(size)]

    checks = [Measurement(position, "absolute", rng.random(), 1)] * rng.randrange(2)
    scores = Scores(
        position,
        [position] * size,
        targets(),
        targets(),
        checks,
        {f"n{position % 3}": position},
        task,
    )
    if is_number:
        scores.radii = targets() if position % 20 else None
        scores.last_values = targets() if position > 100 else None
    elif position % 20:
        scores.classes = classes
        scores.proba = np.array([rng.random() for _ in range(size * len(classes))]).tobytes()
    return scores


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_concatenated_scores_give_bit_identical_statistics(task):
    rng, parts = random.Random(0), []
    for position in range(300):
        classes = [[0, 1], [False, True], [1, 0, 2]][position // 25 % 3]
        scores = random_scores(rng, position, task, classes)
        scores.delay, scores.positive = 3 * (position > 210), "1" if position > 30 else None
        scores.threshold = 0.3 if position > 160 else None
        scores.served = (
            random_scores(rng, position + 5, task, classes) if position % 50 > 8 else None
        )
        parts.append(scores)
    apart, together, fewer = Statistics(), Statistics(), list(concatenate(parts))
    for statistics, batches in ((apart, parts), (together, fewer)):
        for scores in batches:
            statistics.update(scores)
    assert len(fewer) < len(parts) / 3
    assert encode(together.by_name) == encode(apart.by_name)


def test_the_classes_that_a_served_answer_leaves_out_share_its_remaining_probability():
    answers, scores = ServedAnswers(), Scores(0, [], [], [], [], {})
    answers.add(0, "c", ServedAnswer("a", {"a": 0.6}, "hybrid"))
    answers.move_into(scores, ["a", "b", "c"])
    assert scores.served.shares.tolist() == [[0.6, 0.2, 0.2]]
