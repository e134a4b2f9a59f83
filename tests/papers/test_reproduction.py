"""Runs seeded subsets of both papers' experiments, to guard the results that the docs report."""

import csv
import json
from random import Random
from statistics import fmean

import numpy as np
import pytest
from sklearn.utils import Bunch

from harness.processes import run_iblds
from iblds.learners.registry import create_learner
from iblds.papers import published
from iblds.papers.experiments import EXPERIMENTS, self_training_trial
from iblds.papers.trials import DataOptions, Trial, run_trial
from iblds.sources.catalogue import open_source
from iblds.sources.datasets import MissingDataError, load_data_set
from tests.metrics.test_statistics import run
from tests.support import examples_of

STREAMS = list(dict.fromkeys(stream for stream, _ in published.FIRST_2))


def differences(table, keys, seeds, folder=None):
    """Returns our mean minus the published value, for each (row, column)."""
    cells = [cell for cell in EXPERIMENTS[table].cells if cell[:2] in keys]
    assert len(cells) == len(keys)
    data = DataOptions(folder, offline=True)
    runs = [[run_trial(c.trial, seed, data)[c.measure] for c in cells] for seed in range(seeds)]
    return np.mean(runs, axis=0) - [cell.published for cell in cells]


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.slow
def test_iblds_reaches_tables_2_and_4(stream):
    assert differences("table2", [(stream, "IBL-DS")], seeds=4) >= -0.01
    assert differences("table4", [(stream, "IBL-DS")], seeds=4) >= -0.02


@pytest.mark.long
@pytest.mark.parametrize("stream", ["gauss", "sine2", "distrib", "mixed"])
def test_the_windows_of_table_2_are_nearest_neighbour_rules(stream):
    keys = [(stream, f"Win{size}") for size in (200, 400, 800)]
    assert max(abs(differences("table2", keys, seeds=3))) <= 0.015


@pytest.mark.long
@pytest.mark.parametrize("stream", ["gauss", "sine2", "distrib", "means2", "means5"])
def test_locally_weighted_forgetting_fits_table_2(stream):
    assert max(abs(differences("table2", [(stream, "LWF02"), (stream, "LWF04")], seeds=3))) <= 0.03


def test_iblds_reaches_table_12(data):
    keys = [("IBL-DS", name) for name in ("balance", "car", "nursery")]
    assert min(differences("table12", keys, seeds=5, folder=data)) >= -0.02


@pytest.mark.slow
def test_a_self_trained_window_ends_worse_than_it_started_and_than_all():
    def error(strategy, moment):
        trial = self_training_trial("iris", strategy)
        return fmean(run_trial(trial, seed, DataOptions())[f"nn:{moment}"] for seed in range(20))

    assert error("window", "end") > max(error("window", "start"), error("all", "end")) + 0.03


def test_the_selftrain_learner_with_a_window_ends_worse_than_all():
    examples = load_data_set("iris", None, offline=True)

    def errors(strategy, seed):
        rows = Random(seed).sample(examples, len(examples))
        learner = create_learner(f"selftrain:strategy={strategy}")
        for index, row in enumerate(rows[:120]):
            learner.learn_one(row.x, row.y if index < 15 else None)
        return fmean(learner.predict_one(row.x) != row.y for row in rows[120:])

    window, kept_all = (
        fmean(errors(strategy, seed) for seed in range(20)) for strategy in ("window", "all")
    )
    assert window > kept_all + 0.03


def test_the_quadratic_classifier_starts_at_chance_and_recovers_as_in_the_second_paper():
    runs = [
        run_trial(self_training_trial("wine", "all"), seed, DataOptions()) for seed in range(10)
    ]
    for column in ("qda:start", "qda:end", "bayes:start", "bayes:end"):
        printed = published.SECOND_2["wine", column]
        assert fmean(run[column] for run in runs) == pytest.approx(printed, abs=0.06)


@pytest.mark.long
@pytest.mark.parametrize("stream", STREAMS)
def test_blend_keeps_up_with_the_best_of_table_3(stream):
    best = max(value for (row, _), value in published.FIRST_3.items() if row == stream)
    rates = [
        run_trial(Trial("rates", stream, "blend"), seed, DataOptions())["streaming"]
        for seed in range(3)
    ]
    assert fmean(rates) >= best - 0.01


@pytest.mark.parametrize(
    ("name", "prompt", "late"),
    [("electricity.arff", 0.93, 0.79), ("weather.csv", 0.80, 0.781), ("outdoor.csv", 0.93, 0.49)],
)
def test_blend_on_real_streams(data, name, prompt, late):
    examples = [example for _, example in open_source(str(data / "drift" / f"{name}.gz")).rows]
    blend = run(examples, "blend").summary()
    assert blend["accuracy"] >= prompt
    assert blend["log_loss"] < run(examples, "window").summary()["log_loss"]
    assert run(examples, "blend:lag=50", delay=50).summary()["accuracy"] >= late


def test_blend_finds_nothing_in_noise():
    examples, rng = examples_of("hyper5", 8_000), np.random.default_rng(0)
    for example in examples:
        example.y = int(rng.random() < 0.42)
    summary = run(examples, "blend").summary()
    assert summary["accuracy"] >= summary["majority_accuracy"] - 0.01


@pytest.mark.slow
@pytest.mark.long
def test_reproduce_reports_what_is_missing_and_resumes(tmp_path):
    command = (
        "reproduce",
        "table5",
        "table12",
        "figure4",
        "--runs",
        1,
        "--offline",
        "--out",
        tmp_path,
    )
    assert "the data set car is missing" in run_iblds(*command).stderr
    assert 'src="data:image/png' in (tmp_path / "report.html").read_text()
    assert {row["ours"] for row in csv.DictReader((tmp_path / "table12.csv").open())} == {""}

    # Simulate an interruption: keep one result, with a recognisable value, and truncate the next.
    (journal,) = tmp_path.glob("journal-*")
    lines = journal.read_text().split("\n")[1:]
    kept = next(json.loads(line) for line in lines if '"means15", "iblds", 1,' in line)
    kept[2]["absolute"] = 0.123
    journal.write_text(json.dumps(kept) + "\n" + lines[-1][:30])
    run_iblds(*command)
    rows = list(csv.DictReader((tmp_path / "table5.csv").open()))
    assert (rows[0]["ours"], rows[0]["published"], rows[0]["difference"]) == (
        "0.123",
        "0.784",
        "-0.661",
    )
    assert {row["runs"] for row in rows} == {"1"}


def test_openml_categories_are_decoded_and_an_outage_is_reported(monkeypatch):
    def unreachable(**options):
        raise OSError("no route")

    columns = {"feature_names": ["doors"], "categories": {"doors": ["2", "5more"]}}
    bunch = Bunch(data=np.array([[1.0]]), target=["acc"], **columns)
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **options: bunch)
    (example,) = load_data_set("car", None, offline=False)
    assert (example.x, example.y) == ({"doors": "5more"}, "acc")
    monkeypatch.setattr("sklearn.datasets.fetch_openml", unreachable)
    with pytest.raises(MissingDataError, match=r"no route.*--data-dir"):
        load_data_set("car", None, offline=False)
