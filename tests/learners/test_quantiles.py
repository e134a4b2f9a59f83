"""Quantiles and each row's own interval, from the learners to a worker's answers."""

import json
from random import Random

import numpy as np
import pandas as pd
import pytest

import iblds
from harness.processes import run_iblds
from iblds import SettingsError, SnapshotError, load_learner
from iblds.core.erasure import Erasure
from iblds.learners.saved import MODEL_FORMAT
from iblds.serving.horizon import Horizon
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, QueryContext
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from tests.learners.test_numbers import PLACE, feed
from tests.support import FakeRecord, one_line_error

LEVELS = ("0.1", "0.5", "0.9")


def trips(count, seed=0):
    """A tourist's trip is longer than a commuter's, and far less certain."""
    random = np.random.default_rng(seed)
    is_tourist = random.random(count) < 0.3
    minutes = np.exp(random.normal(2 + is_tourist, 0.2 + 0.6 * is_tourist))
    rider = np.where(is_tourist, "tourist", "commuter")
    return pd.DataFrame({"rider": rider, "wind": random.random(count), "minutes": minutes})


def evaluated(frame, **options):
    options = {"task": "regression", "quantiles": LEVELS, "learners": "hybrid"} | options
    result = iblds.evaluate(frame, "minutes", **options)
    lines = pd.DataFrame([line | line.get("quantiles", {}) for line in result.predictions])
    assert (np.diff(lines[list(LEVELS)].dropna(), axis=1) >= 0).all()
    return result, lines.dropna(subset=["label", *LEVELS])


def assert_covers(lines, within):
    for level in LEVELS:
        share = (lines["label"] <= lines[level]).mean()
        assert share == pytest.approx(float(level), abs=within)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, -1e12)])
def test_each_kind_of_row_gets_its_own_quantiles_and_bounds_at_any_scale(scale, shift):
    frame = trips(6_000)
    frame["minutes"] = frame["minutes"] * scale + shift
    lines = evaluated(frame, interval=0.9)[1].iloc[-4_000:]
    for _, of_kind in lines.groupby(frame["rider"]):
        assert_covers(of_kind, within=0.04)
        is_within = of_kind["label"].between(of_kind["lower"], of_kind["upper"])
        assert is_within.mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("learner", ["hybrid", "window"])
@pytest.mark.parametrize("options", [{}, {"delay": 200}, {"horizon": 5}], ids=str)
def test_quantiles_keep_their_coverage_under_drift(learner, options):
    frame = trips(9_000)
    frame.loc[3_000:, "minutes"] *= 4
    frame.loc[6_000:, "minutes"] = 500 - frame.loc[6_000:, "minutes"]
    assert_covers(evaluated(frame, learners=learner, **options)[1], within=0.03)


def test_coverage_holds_where_a_large_target_has_a_late_label():
    frame = trips(8_000).assign(at=1_700_000_000 + np.arange(8_000) * 10)
    frame["ended"] = frame["at"] + (60 * frame["minutes"]).astype(int)
    result, lines = evaluated(frame, time="at", label_time="ended", learners="window")
    assert_covers(lines, within=0.015)
    errors, figures = lines["label"] - lines["0.9"], result.table[0]
    assert figures["pinball_loss"]["0.9"] == pytest.approx((errors * (0.9 - (errors < 0))).mean())
    assert figures["quantile_coverage"]["0.9"] == pytest.approx((errors <= 0).mean())
    assert "pinball loss" in repr(result)


def test_where_most_targets_are_zero_so_is_the_median():
    frame = trips(6_000)
    frame.loc[frame["wind"].sample(frac=0.75, random_state=0).index, "minutes"] = 0
    lines = evaluated(frame)[1].iloc[-4_000:]
    assert lines["0.1"].min() == 0
    assert lines["0.5"].mean() < 0.02 * lines["label"].mean()
    assert (lines["label"] <= lines["0.9"]).mean() == pytest.approx(0.9, abs=0.02)


def test_quantiles_do_not_change_the_mean_and_leave_nothing_in_a_model_without_them():
    frame = trips(1_200)
    plain = iblds.evaluate(frame, "minutes", "hybrid", task="regression")
    answers = [line["y"] for line in evaluated(frame)[0].predictions]
    assert answers == [line["y"] for line in plain.predictions]
    assert b"spread.tally" not in plain.models["hybrid"].to_bytes()
    with pytest.raises(SettingsError, match="--quantiles"):
        plain.models["hybrid"].predict_quantiles_one({"wind": 1})


def test_a_saved_model_gives_its_quantiles_and_keeps_them_up_to_date(tmp_path):
    frame, file, path = trips(1_600), tmp_path / "trips.csv", tmp_path / "model"
    frame[:1_200].to_csv(file, index=False)
    (job := tmp_path / "job.toml").write_text('task = "regression"\nquantiles = [0.9, 0.1, 0.5]')
    run_iblds("evaluate", file, "--config", job, "--label", "minutes", "--save", path)
    model, lines = load_learner(path.read_bytes()), evaluated(pd.read_csv(file))[1]
    assert model.to_bytes() == path.read_bytes()
    later = frame[1_200:].to_dict("records")
    whole = evaluated(pd.concat([pd.read_csv(file), frame[1_200:]]))[0].predictions
    assert len(lines) > 1_100
    for x, line in zip(later, whole[1_200:], strict=True):
        y = x.pop("minutes")
        assert model.predict_quantiles_one(x) == pytest.approx(line["quantiles"])
        model.learn_one(x, y)


@pytest.mark.parametrize("levels", ["0", "0.5,90", "nan", "half", np.arange(1, 30) / 30])
def test_bad_levels_are_refused(levels):
    with pytest.raises(SettingsError, match="--quantiles takes"):
        iblds.Job.from_options(task="regression", quantiles=levels)


def test_quantiles_need_a_regression():
    done = run_iblds("evaluate", "sine2", "--quantiles", "0.5", check=False)
    assert "need --task regression" in one_line_error(done)


def worker(fields=None, **options):
    decoder = Decoder(MessageLimits(), fields or Fields(), keeps_label="horizon" in options)
    return LearnerSupplier("hybrid", "hybrid", decoder, task="regression", **options)


def examples(count):
    """They have late labels, and a feature and many categories that appear on the way."""
    random, messages = Random(0), []
    for at, x in enumerate(trips(count).to_dict("records")):
        x |= {"rain": random.random(), "dock": f"dock-{random.randrange(at)}"} if at > 700 else {}
        messages.append({"y": x.pop("minutes"), "x": x, "time_ms": at, "labelled_ms": at + 20})
    return messages


def answer_of(learning, stream):
    query = FakeRecord(b'{"x": {"rider": "tourist", "wind": 0.5}}')
    return json.loads(
        next(QueryResponder(learning).respond(stream, [query], QueryContext())).answer
    )


@pytest.mark.parametrize("horizon", [None, Horizon.of("3", "minutes")])
def test_a_worker_is_exact_in_any_batching_and_across_restarts(horizon):
    options = {"fields": Fields("minutes"), "horizon": horizon} if horizon else {}
    learning = worker(quantiles=LEVELS, interval=0.8, **options)
    messages = trips(1_100).to_dict("records") if horizon else examples(1_100)
    whole, restarted = (feed(learning, messages, size)[0] for size in (1_100, 37))
    assert b"spread.effects" in whole.to_bytes()
    assert whole.to_bytes() == restarted.to_bytes()


def test_levels_can_be_added_changed_and_removed_on_a_running_job():
    messages = examples(1_200)
    state = feed(worker(interval=0.9), messages[:1_000], 1_000)[0].to_bytes()
    learning = worker(interval=0.9, quantiles=("0.5",))
    stream = learning.open("s", PLACE, state)
    assert {"lower", "quantiles"} & answer_of(learning, stream).keys() == {"lower"}
    records = [FakeRecord(json.dumps(item).encode(), at) for at, item in enumerate(messages)]
    list(stream.process(records[1_000:], JournalBuffer(0)))
    median, state = answer_of(learning, stream)["quantiles"]["0.5"], stream.to_bytes()
    learning = worker(quantiles=LEVELS)
    changed = answer_of(learning, learning.open("s", PLACE, state))["quantiles"]
    assert changed["0.1"] < changed["0.5"] == median < changed["0.9"]
    assert b"spread.tally" not in worker().open("s", PLACE, state).learner.to_bytes()


def test_a_worker_scores_the_quantiles_that_it_served():
    messages = examples(200)
    for message in messages:
        served = {"0.5": message["y"] + 4, "0.9": 1e300, "other": 1}
        message["served"] = {"y": 1, "proba": {}, "learner": "hybrid", "quantiles": served}
    scores = feed(worker(quantiles=("0.5", "0.9")), messages, 50)[1]
    measured = MetricsSupplier().open("s", PLACE, None)
    assert list(measured.process([FakeRecord(part) for part in scores], JournalBuffer(0))) == []
    readings = {(name, label): value for name, value, label in measured.readings["hybrid"]}
    assert readings["served_pinball_loss", "0.5"] == pytest.approx(2)
    assert readings["served_quantile_coverage", "0.5"] == 1
    assert ("served_pinball_loss", "0.9") not in readings
    assert readings["quantile_coverage", "0.9"] > 0.7


def test_an_erased_category_no_longer_shapes_the_quantiles():
    model = evaluated(trips(2_000))[0].models["hybrid"]
    assert model.forget(Erasure.of(values=[("rider", "tourist")]))
    saved = MODEL_FORMAT.deserialize(model.to_bytes())
    assert b"tourist" not in model.to_bytes()
    assert model.predict_quantiles_one({"rider": "tourist"}) == model.predict_quantiles_one(
        {"rider": "stranger"}
    )
    saved.arrays["spread.columns"] = saved.arrays["spread.columns"] + 100
    with pytest.raises(SnapshotError, match="corrupt"):
        load_learner(MODEL_FORMAT.serialize(saved))


def test_a_checkpoint_from_before_spreads_keeps_its_interval():
    saved = STREAM_FORMAT.deserialize(feed(worker(), examples(600), 600)[0].to_bytes())
    saved.interval = {"errors": [2.0] * 300, "correction": 0.01}
    learning = worker(interval=0.9)
    answer = answer_of(learning, learning.open("s", PLACE, STREAM_FORMAT.serialize(saved)))
    assert answer["upper"] == answer["y"] + 2
