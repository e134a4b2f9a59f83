"""With weights, the figures are those of scikit-learn's `sample_weight`, and counts stay counts."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import iblds
from iblds.metrics.comparison import Losses
from iblds.metrics.messages import read_scores
from iblds.metrics.scores import Scores, concatenate
from iblds.metrics.statistics import Statistics
from tests.consumers.test_tasks import feed, learning, log_of, new_task
from tests.evaluation.test_weight_field import FRAME, TIMED

COUNT = 900
_RANDOM = np.random.default_rng(0)
CHANCES = _RANDOM.uniform(0.01, 0.99, COUNT)
LABELS, FLAGS = (_RANDOM.random(COUNT) < CHANCES).astype(int), (CHANCES > 0.5).astype(int)
# The first examples have no weights, as in a job that gets them later.
WEIGHTS = np.where(
    np.arange(COUNT) < 300, 1, _RANDOM.choice([0, 0.3, 1, 1], COUNT) * (1 + 4 * LABELS)
)


def scores_of(y, predicted, rows=slice(None), scale=1.0, **fields):
    positions = list(range(COUNT))[rows]
    scores = Scores(
        positions[-1], positions, y[rows].tolist(), predicted[rows].tolist(), [], {}, **fields
    )
    scores.set_weights((scale * WEIGHTS[rows]).tolist())
    return scores


def classified(rows=slice(None), scale=1.0):
    proba = np.column_stack([1 - CHANCES, CHANCES])[rows].tobytes()
    return scores_of(LABELS, FLAGS, rows, scale, classes=[0, 1], proba=proba, positive="1", delay=3)


def estimated(rows=slice(None)):
    radii = [0.4] * len(CHANCES[rows])
    return scores_of(LABELS * 1.0, CHANCES, rows, task="regression", radii=radii, delay=3)


def figures_of(*parts):
    """Each part is followed by a checkpoint and a restart."""
    statistics = Statistics()
    for part in parts:
        statistics.update(part)
        statistics = Statistics(msgspec.msgpack.decode(msgspec.msgpack.encode(statistics.by_name)))
    return statistics.summary() | {f"{n}:{label}": v for n, v, label in statistics.readings()}


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_the_figures_of_classes_agree_with_scikit_learn(scale):
    figures = figures_of(classified(scale=scale))
    for name, function, answers in [
        ("accuracy", metrics.accuracy_score, FLAGS),
        ("balanced_accuracy", metrics.balanced_accuracy_score, FLAGS),
        ("kappa", metrics.cohen_kappa_score, FLAGS),
        ("precision", metrics.precision_score, FLAGS),
        ("recall", metrics.recall_score, FLAGS),
        ("log_loss", metrics.log_loss, CHANCES),
        ("roc_auc", metrics.roc_auc_score, CHANCES),
        ("pr_auc", metrics.average_precision_score, CHANCES),
        ("positive_rate", lambda y, _, sample_weight: np.average(y, weights=sample_weight), None),
    ]:
        expected = pytest.approx(function(LABELS, answers, sample_weight=WEIGHTS), abs=3e-4)
        assert figures[name] == expected, name
        assert figures["recent"].get(name, figures[name]) == expected, name
    hits = LABELS == FLAGS
    recent = np.average(hits[-100:], weights=WEIGHTS[-100:])
    assert figures["prequential_accuracy:None"] == pytest.approx(recent)
    assert figures["majority_accuracy"] == pytest.approx(figures["positive_rate"], abs=0.03)
    assert (figures["examples"], figures["correct"]) == (COUNT, hits.sum())
    assert figures["true_positives"] == (LABELS & FLAGS).sum()


def test_the_figures_of_numbers_agree_with_scikit_learn():
    figures, given = figures_of(estimated()), {"sample_weight": WEIGHTS}
    means = np.cumsum(LABELS * WEIGHTS)[:-4] / np.cumsum(WEIGHTS)[:-4]
    expected = {
        "mae": metrics.mean_absolute_error(LABELS, CHANCES, **given),
        "rmse": metrics.root_mean_squared_error(LABELS, CHANCES, **given),
        "coverage": np.average(np.abs(LABELS - CHANCES) <= 0.4, weights=WEIGHTS),
        "mean_mae": metrics.mean_absolute_error(LABELS[4:], means, sample_weight=WEIGHTS[4:]),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("scores", [classified, estimated])
def test_the_figures_do_not_depend_on_batching(scores):
    parts = [scores(slice(start, start + 2)) for start in range(0, COUNT, 2)]
    whole = scores()
    assert figures_of(*parts) == figures_of(*concatenate(parts)) == figures_of(whole)
    assert figures_of(whole.up_to(500), whole.after(500)) == figures_of(whole)


def test_unweighted_scores_merge_with_weighted_ones_that_a_replay_has_emptied():
    unweighted = Scores(1, [0, 1], [1, 0], [1, 1], [], {})
    replayed = Scores(2, [0, 1], [1, 0], [1, 1], [], {}, weights=[2.0, 1.0])
    (merged,) = concatenate([unweighted, replayed.after(1)])
    assert (merged.last_position, merged.y, merged.weights) == (2, [1, 0], None)


def test_a_promotion_compares_weighted_losses():
    champion, challenger = Losses(), Losses()
    champion.add(0, scores_of(LABELS, np.zeros(COUNT, int)))
    challenger.add(0, scores_of(LABELS, np.ones(COUNT, int)))
    comparison = challenger.compare_with(champion)
    assert comparison.champion == pytest.approx(np.average(LABELS, weights=WEIGHTS))
    assert comparison.verdict == "better"


@pytest.mark.parametrize("options", [{}, {"delay": 5}, {"delay": "5h"}])
def test_evaluate_weighs_its_figures(options):
    result = iblds.evaluate(TIMED, "label", weight="w", **options)
    lines = zip(result.predictions, FRAME["w"], strict=True)
    rows = [
        (line["label"], line["proba"].get("true", 0), w)
        for line, w in lines
        if "label" in line and line["y"] is not None
    ]
    labels, chances, weights = zip(*rows, strict=True)
    expected = metrics.log_loss(labels, np.clip(chances, 1e-3, 1 - 1e-3), sample_weight=weights)
    assert result.table[0]["log_loss"] == pytest.approx(expected, rel=1e-3)


def test_weights_that_are_all_zero_leave_the_figures_undefined():
    result = iblds.evaluate(FRAME.assign(w=0), "label", weight="w")
    assert "accuracy" not in result.table[0]
    assert "600 examples" in repr(result)


def test_a_worker_weighs_served_answers_also_if_they_come_late():
    served = {"y": 1, "proba": {"0": 0.2, "1": 0.8}, "learner": "iblds"}
    log = log_of(
        {"x": {"a": 1}, "y": 1, "served": served, "weight": 3},
        {"id": 7, "y": 0, "served": served, "weight": 9},
    )
    statistics = Statistics()
    for _, output in feed(new_task(learning("hybrid")), log):
        statistics.update(read_scores(output).scores)
    readings = {name: value for name, value, _ in statistics.readings()}
    assert (readings["served_accuracy"], readings["served_total"]) == (0.25, 2)


@pytest.mark.parametrize("options", [{}, {"delay": "2h"}])
def test_quantiles_and_intervals_have_weighted_coverage(options):
    amounts = np.random.default_rng(0).random(4_000)
    at = pd.date_range("2025-01-01", periods=4_000, freq="h", tz="UTC")
    frame = pd.DataFrame({"at": at, "amount": amounts, "w": np.where(amounts > 0.8, 16, 1)})
    options = options | {"task": "regression", "time": "at", "quantiles": "0.5", "interval": 0.8}
    figures = iblds.evaluate(frame, "amount", weight="w", **options).table[0]
    assert figures["quantile_coverage"]["0.5"] == pytest.approx(0.5, abs=0.05)
    assert figures["coverage"] == pytest.approx(0.8, abs=0.05)
