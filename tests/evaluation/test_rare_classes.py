import json
from itertools import islice

import msgspec
import numpy as np
import pytest
from sklearn import metrics

import iblds
from harness.processes import run_iblds
from iblds import create_learner
from iblds.core.events import Example
from iblds.evaluation.scorer import Scorer
from iblds.metrics.scores import Scores
from iblds.metrics.statistics import Statistics
from iblds.serving.decision import Decision, rare_class
from iblds.sources.synthetic.payments import payment_examples
from tests.support import one_line_error

SHAPES = {
    "smooth": lambda p: p,
    "votes of five": lambda p: np.round(p * 5) / 5,
    "too sure": lambda p: 1 / (1 + (1 / p - 1) ** 9),
}


def scores_of(truth, p, threshold=None):
    proba = np.column_stack([1 - p, p]).astype("<f8").tobytes()
    positions, predicted = list(range(len(p))), (p > 0.5).tolist()
    scores = Scores(
        len(p), positions, truth.tolist(), predicted, [], {}, proba=proba, classes=[False, True]
    )
    scores.positive, scores.threshold = "TRUE", threshold
    return scores


def expected(truth, p, threshold):
    flagged = p >= threshold
    (_, false_positives), (false_negatives, _) = metrics.confusion_matrix(truth, flagged)
    tenths = np.searchsorted(np.linspace(0, 1, 11)[1:-1] + 1e-9, p)
    return {
        "false_positives": false_positives,
        "false_negatives": false_negatives,
        "precision": metrics.precision_score(truth, flagged),
        "recall": metrics.recall_score(truth, flagged),
        "roc_auc": metrics.roc_auc_score(truth, p),
        "pr_auc": metrics.average_precision_score(truth, p),
        "log_loss": metrics.log_loss(truth, np.where(truth, p.clip(1e-3), p.clip(max=1 - 1e-3))),
        "predicted_rate": p.mean(),
        "calibration_error": np.abs(np.bincount(tenths, p - truth)).sum() / len(p),
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_the_figures_are_scikit_learns_in_bounded_memory(shape):
    random = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(-random.normal(-7, 2.5, 150_000)))
    truth, p = random.random(len(chance)) < chance, SHAPES[shape](chance)
    statistics = Statistics()
    for part in np.array_split(np.arange(len(p)), 37):
        statistics.update(scores_of(truth[part], p[part], threshold=0.2))
        stored = msgspec.msgpack.encode(statistics.by_name)
        statistics = Statistics(msgspec.msgpack.decode(stored))
    assert len(stored) < 170_000
    summary = statistics.summary()
    for found, last in ((summary, len(p)), (summary["recent"], 20_000)):
        wanted = expected(truth[-last:], p[-last:], 0.2)
        assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=0.002)


def test_what_is_undefined_is_left_out():
    statistics = Statistics()
    statistics.update(scores_of(np.zeros(5, bool), np.full(5, 0.1)))
    assert not {"precision", "recall", "roc_auc", "pr_auc"} & statistics.summary().keys()


def test_a_threshold_decides_the_answer():
    scorer = Scorer(create_learner("knn"), decision=Decision("1", 0.2))
    for position, y in enumerate([0, 2, 0, 0, 1, 0]):
        scorer.add(position, Example({"a": 1}, y))
    assert scorer.flush(5).predicted[-2:] == [0, 1]


def test_which_class_counts_as_rare():
    assert rare_class(["no"] * 95 + ["yes"] * 5) == "yes"
    assert rare_class([0] * 60 + [1] * 40) is None
    assert rare_class(list(range(10)) * 10) is None
    assert rare_class([True] * 10) is None


def test_evaluate_shows_a_rare_class_unasked(tmp_path):
    done = run_iblds("evaluate", "payments", "--examples", 4_000, "--plot", tmp_path / "run.svg")
    assert "PR-AUC" in done.stdout
    assert "PR-AUC" in (tmp_path / "run.svg").read_text()
    blind = run_iblds("evaluate", "payments", "--examples", 4_000, "--learner", "window:k=50")
    assert "no positive event was flagged: a rare class needs a low --threshold" in blind.stderr
    common = json.loads(run_iblds("evaluate", "sine2", "--examples", 300, "--json").stdout)
    assert "roc_auc" not in common


def test_a_positive_class_that_never_comes_is_named():
    done = run_iblds("evaluate", "iris", "--positive", "rose", check=False)
    assert "--positive names 'rose', but the classes are" in one_line_error(done)


@pytest.mark.parametrize("spec", ["blend", "hybrid"])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.slow
def test_probabilities_are_honest_although_labels_come_late(spec, seed):
    """As from the relay: each is learned, in order, when 3,000 later events have been answered."""
    examples = list(islice(payment_examples(seed, 1), 45_000))
    scorer = Scorer(create_learner(spec), delay=3_000)
    for position, example in enumerate(examples):
        scorer.add(position, example)
    scores = scorer.flush(len(examples))
    predicted, true = (
        np.convolve(own[8_000:], np.ones(20_000), "valid")
        for own in (scores.shares[:, scores.classes.index(True)], np.array(scores.y, float))
    )
    assert np.abs(predicted / true - 1).max() < 0.25


def test_rows_before_the_first_model_count_only_for_accuracy():
    random = np.random.default_rng(0)
    rows = [({"a": a}, int(a + random.normal() > 2)) for a in random.normal(size=900).tolist()]
    result = iblds.evaluate(rows, learners="hybrid", delay=300, positive="1", threshold=0.3)
    (summary,), answered = result.table, [p for p in result.predictions if p["y"] is not None]
    truth, p = zip(*((a["label"], a["proba"].get("1", 0)) for a in answered), strict=True)
    wanted = expected(np.array(truth, bool), np.array(p), 0.3)
    for name in ("pr_auc", "roc_auc", "log_loss", "predicted_rate", "false_positives"):
        assert summary[name] == pytest.approx(wanted[name], abs=0.01)
    assert summary["recent"]["log_loss"] == pytest.approx(wanted["log_loss"], abs=0.01)
    assert summary["accuracy"] == sum(a["y"] == a["label"] for a in answered) / 900
    assert summary["examples_with_proba"] == len(answered) < 900
    assert f"{900 - len(answered)} had no answer" in repr(result)
