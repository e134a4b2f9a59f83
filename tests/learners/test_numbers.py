"""Regression, from the learners to a worker's answers."""

import json
import math
from random import Random
from statistics import fmean

import numpy as np
import pandas as pd
import pytest

import iblds
from harness.processes import run_iblds
from iblds import InvalidInputError, SettingsError, create_learner, load_learner
from iblds.core.erasure import Erasure
from iblds.core.events import Example
from iblds.evaluation.lag import LagMeter
from iblds.evaluation.progressive import evaluate
from iblds.learners.batch import Predictions
from iblds.metrics.messages import read_scores
from iblds.serving.horizon import Forecasts, Horizon
from iblds.serving.intervals import CalibrationState, Calibrator, Estimate
from iblds.sources.source import Origin, Source
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, PartitionId, QueryContext
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from tests.support import FakeRecord, one_line_error

EACH = pytest.mark.parametrize("spec", ["hybrid", "iblds:max_size=1500", "window"])
PLACE = PartitionId("topic", 0)


def rents(count, seed=0, noise=lambda step: 1):
    random = Random(seed)
    xs = [{"size": random.uniform(0, 10), "town": random.choice("abc")} for _ in range(count)]
    ys = [
        100 + 3 * x["size"] + 20 * (x["town"] == "a") + random.gauss(0, noise(at))
        for at, x in enumerate(xs)
    ]
    return xs, ys


def rmse(predicted, ys):
    return math.sqrt(np.mean((np.array(predicted, float) - ys) ** 2))


def summary(spec, xs, ys, **options):
    source = Source(Origin("test"), enumerate(map(Example, xs, ys)))
    return evaluate(source, {spec: create_learner(spec, task="regression")}, **options)[0].summary()


@EACH
def test_it_comes_near_the_noise(spec):
    xs, ys = rents(3_000)
    predicted = create_learner(spec, task="regression").test_then_train(xs, ys)
    assert (predicted[0], predicted[1]) == (None, ys[0])
    assert rmse(predicted[1_000:], ys[1_000:]) < 1.25


@EACH
def test_neither_batches_nor_saving_change_anything(spec):
    xs, ys = rents(1_800)
    xs[900]["new"] = 1
    whole, single = (create_learner(spec, task="regression") for _ in range(2))
    for step, expected in enumerate(whole.test_then_train(xs, ys)):
        single = load_learner(single.to_bytes()) if step % 299 == 0 else single
        assert single.predict_one(xs[step]) == expected
        single.learn_one(xs[step], ys[step], id=None)
    assert single.to_bytes() == whole.to_bytes()
    assert min(abs(single.explain_one(xs[-1])[0].y - y) for y in ys) < 1e-9


@EACH
@pytest.mark.parametrize("at", [0, 1, 2, 5, 1_500])
def test_one_wild_target_spoils_nothing(spec, at):
    xs, ys = rents(2_600)
    start, taught = max(at + 1, 30), [1e12 if step == at else y for step, y in enumerate(ys)]
    clean, wild = (
        rmse(
            create_learner(spec, task="regression").test_then_train(xs, own)[start:][:1_000],
            ys[start:][:1_000],
        )
        for own in (ys, taught)
    )
    assert wild < 2.5 * clean


@EACH
def test_a_repeated_wild_target_does_little_harm(spec):
    xs, ys = rents(3_000)
    taught = [1e12 if step in (300, 700) else y for step, y in enumerate(ys)]
    predicted = create_learner(spec, task="regression").test_then_train(xs, taught)
    assert np.median(np.abs(np.array(predicted[701:]) - ys[701:])) < 1.25


@EACH
def test_a_far_change_of_level_is_followed(spec):
    xs, ys = rents(3_000)
    ys = [y + 1e6 * (step >= 500) for step, y in enumerate(ys)]
    predicted = create_learner(spec, task="regression").test_then_train(xs, ys)
    assert rmse(predicted[-300:], ys[-300:]) < 1e4


def claims(count, rate):
    """Amounts that are mostly 0, and otherwise have a long tail."""
    random = Random(3)
    xs = [{"risk": random.random(), "age": random.random()} for _ in range(count)]
    return xs, [random.lognormvariate(6, 1) * (random.random() < 2 * rate * x["risk"]) for x in xs]


@pytest.mark.parametrize("rate", [0.05, 0.008])
@pytest.mark.parametrize("wild", [None, 5_000])
def test_hybrid_predicts_the_mean_of_amounts_that_are_mostly_zero(rate, wild):
    xs, ys = claims(15_000, rate)
    taught = [1e12 if step == wild else y for step, y in enumerate(ys)]
    predicted = create_learner("hybrid", task="regression").test_then_train(xs, taught)[1:]
    assert np.mean(predicted) == pytest.approx(np.mean(ys), rel=0.3 if wild else 0.15)
    assert min(predicted) >= 0


@pytest.mark.parametrize("sign", [1, -1])
def test_iblstreams_keeps_the_rare_large_targets(sign):
    xs, ys = claims(15_000, 0.05)
    ys = [sign * y for y in ys]
    predicted = create_learner("iblds", task="regression").test_then_train(xs, ys)[1:]
    assert np.mean(predicted) == pytest.approx(np.mean(ys), rel=0.15)


def test_the_default_learner_predicts_the_mean():
    xs, ys = claims(15_000, 0.05)
    lines = iblds.evaluate(zip(xs, ys, strict=True), task="regression").predictions
    assert np.mean([line["y"] for line in lines[1:]]) == pytest.approx(np.mean(ys), rel=0.15)


@EACH
@pytest.mark.parametrize("options", [{}, {"horizon": "1"}, {"time": "at", "delay": "1m"}])
def test_no_answer_or_bound_lies_below_the_least_target(spec, options):
    xs, ys = claims(600, 0.3)
    least = 0 if spec.startswith("iblds") else 5
    frame = pd.DataFrame(xs).assign(y=[least + y for y in [0, 0, *ys[2:]]])
    if "time" in options:
        frame["at"] = pd.date_range("2026-01-01", periods=600, freq="h")
    options = options | {"label": "y", "task": "regression", "interval": 0.9, "learner": spec}
    lines = pd.DataFrame(iblds.evaluate(frame, **options).predictions)
    assert lines["y"].min() >= lines["lower"].min() == least


def test_a_falling_target_is_expected_to_fall_further():
    xs, ys = [{"hour": hour} for hour in range(300)], [1_000.0 - hour for hour in range(300)]
    learner = create_learner("iblds", task="regression")
    learner.test_then_train(xs, ys)
    assert learner.floor.value == 0


@pytest.mark.parametrize("wrong", [0, 10**15])
def test_one_wrong_time_costs_only_its_own_forecast(wrong):
    times = [wrong if step == 100 else 10**12 + step * 1_000 for step in range(500)]
    rows = enumerate(Example({"a": 1}, step % 7, time_ms=own) for step, own in enumerate(times))
    learners = {"window": create_learner("window", task="regression")}
    (run,) = evaluate(Source(Origin("test"), rows), learners, horizon=Horizon.of("5s", None))
    assert run.summary()["examples"] == 494


@pytest.mark.parametrize("error_ms", [-9_000, -3_000, -1_500, 1_500, 3_000, 9_000])
@pytest.mark.parametrize("jitter_ms", [0, 300])
def test_one_slightly_wrong_time_labels_no_forecast_early(error_ms, jitter_ms):
    random, forecasts, labelled = Random(0), Forecasts(Horizon.of("5s", None), []), []
    times = [step * 1_000 + random.randint(0, jitter_ms) for step in range(60)]
    for step, time_ms in enumerate(times):
        new, _ = forecasts.open(Example({}, time_ms, time_ms=time_ms + error_ms * (step == 30)))
        labelled += [label - due.x["y"] for due, label in forecasts.pop_due(new)]
        forecasts.waiting.append(new)
    assert 5_000 <= min(labelled) <= max(labelled) < 10_000
    assert len(labelled) >= len(times) - 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--predictions", "FILE"], "is the source, and would be overwritten"),
        (["--horizon", "500"], "no row has another one a --horizon later"),
        (["--horizon", "1.5"], "--horizon must be a span"),
        (["--positive", "3"], "--task regression has none"),
        (["--learner", "iblds:k=3"], "no setting k for numbers"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, cause):
    file, text = tmp_path / "rows.csv", "a,temp\n" + "1,2.5\n" * 30
    file.write_text(text)
    options = [file if own == "FILE" else own for own in options]
    done = run_iblds("evaluate", file, "--task", "regression", *options, check=False)
    assert cause in one_line_error(done)
    assert file.read_text() == text


def test_a_guessed_label_keeps_its_name_as_a_feature(tmp_path):
    file, saved = tmp_path / "rows.csv", tmp_path / "model"
    file.write_text("a,temp\n" + "".join(f"1,{step % 40}\n" for step in range(200)))
    assert "use --task regression" in run_iblds("evaluate", file).stderr
    run_iblds("evaluate", file, "--task", "regression", "--horizon", 2, "--save", saved)
    assert set(load_learner(saved.read_bytes()).feature_names) == {"a", "temp"}


@EACH
@pytest.mark.parametrize("scale", [0, 1e-9, 1e9])
def test_the_scale_of_the_target_does_not_matter(spec, scale):
    xs, ys = rents(1_500)
    predicted = create_learner(spec, task="regression").test_then_train(xs, [y * scale for y in ys])
    assert rmse(predicted[700:], np.array(ys[700:]) * scale) <= 1.35 * scale


def test_iblstreams_notices_a_shift_and_recovers():
    xs, ys = rents(4_000)
    ys = [y if step < 3_000 else 250 - y for step, y in enumerate(ys)]
    learner = create_learner("iblds", task="regression")
    learner.test_then_train(xs[:3_000], ys[:3_000])
    before = learner.events()
    predicted = learner.test_then_train(xs[3_000:], ys[3_000:])
    assert (before["shifts"], learner.events()["shifts"] > 0, before["removed_edit"] > 0) == (
        0,
        True,
        True,
    )
    assert rmse(predicted[-200:], ys[-200:]) < rmse(predicted[:200], ys[3_000:3_200]) / 1.5


def test_what_is_no_number_and_what_cannot_do_numbers():
    with pytest.raises(InvalidInputError, match="must be a finite number"):
        create_learner("hybrid", task="regression").learn_one({"a": 1}, "high")
    with pytest.raises(InvalidInputError, match="--task regression"):
        create_learner("hybrid").learn_one({"a": 1}, 0.5)
    with pytest.raises(SettingsError, match="choose hybrid"):
        create_learner("blend", task="regression")


@pytest.mark.parametrize("delay", [0, 200])
def test_bounds_keep_their_coverage_as_the_noise_changes(delay):
    xs, ys = rents(12_000, noise=lambda step: 1 + 5 * (step // 3_000 % 2))
    found = summary("window", xs, ys, interval=0.9, delay=delay)
    assert found["coverage"] == pytest.approx(0.9, abs=0.02)
    assert found["rmse"] < found["mean_rmse"] < found["last_value_rmse"]


def test_one_wild_error_does_not_widen_the_bounds():
    calibrator = Calibrator(0.9, (), CalibrationState([at / 100 for at in range(100)]))
    calibrator.observe(1e12, Estimate(0.0), 0)
    assert radius_of(calibrator) < 1


def radius_of(calibrator):
    return calibrator.estimate(Predictions([0.0], [], [], None, 0, [0.0]), 0).radius


def test_a_horizon_cannot_see_the_future():
    random, walk = Random(0), [0.0]
    for _ in range(5_000):
        walk.append(walk[-1] + random.gauss(0, 1))
    found = summary("hybrid", [{"a": 1}] * len(walk), walk, horizon=Horizon.of("25", None))
    assert found["examples"] == len(walk) - 25
    assert found["last_value_rmse"] == pytest.approx(rmse(walk[:-25], walk[25:]))
    assert found["rmse"] > 0.95 * found["last_value_rmse"]


def test_a_horizon_in_time_from_a_file(tmp_path):
    hours = [*range(1_000), *range(1_050, 1_500)]
    rows = [
        f"{1767571200 + hour * 3_600},{10 * math.sin(hour * math.pi / 12):.3f}" for hour in hours
    ]
    file, answers = tmp_path / "sensor.csv", tmp_path / "answers.jsonl"
    file.write_text("\n".join(["at,temp", *rows]))
    options = ("--learner", "window", "--label", "temp", "--task", "regression", "--horizon", "6h")
    done = run_iblds(
        "evaluate",
        file,
        *options,
        "--time",
        "at",
        "--interval",
        0.9,
        "--json",
        "--predictions",
        answers,
    )
    found, last = json.loads(done.stdout), json.loads(answers.read_text().splitlines()[-7])
    assert found["examples"] == len(hours) - 12  # six before the gap, and six at the end
    assert found["mae"] < found["last_value_mae"] / 4
    assert last["lower"] <= last["y"] == pytest.approx(last["label"], abs=0.01)
    assert "the record has no time" in one_line_error(
        run_iblds("evaluate", file, *options, "--ignore", "at", check=False)
    )


def worker(spec="window", fields=None, **options):
    decoder = Decoder(MessageLimits(), fields or Fields(), keeps_label="horizon" in options)
    return LearnerSupplier(spec, spec, decoder, task="regression", interval=0.9, **options)


def feed(learning, messages, restart_every):
    stream, scores = learning.open("s", PLACE, None), []
    records = [
        FakeRecord(json.dumps(own).encode(), at, time=at * 1_000) for at, own in enumerate(messages)
    ]
    for start in range(0, len(records), restart_every):
        scores += stream.process(records[start : start + restart_every], JournalBuffer(0))
        stream = learning.open("s", PLACE, stream.to_bytes())
    return stream, scores


def test_a_worker_forecasts_through_restarts_and_answers_with_bounds():
    learning = worker(fields=Fields("temp"), horizon=Horizon.of("3s", "temp"))
    messages = [{"temp": step % 10, "room": "a"} for step in range(400)]
    (whole, scores), (restarted, parts) = (feed(learning, messages, size) for size in (400, 7))
    assert whole.to_bytes() == restarted.to_bytes()
    assert [y for part in parts for y in read_scores(part).scores.predicted] == read_scores(
        scores[0]
    ).scores.predicted
    (reply,) = QueryResponder(learning).respond(
        whole, [FakeRecord(b'{"temp": 8, "room": "a"}')], QueryContext()
    )
    answer = json.loads(reply.answer)
    assert 0 <= answer["lower"] <= answer["y"] == 1 <= answer["upper"]


@pytest.mark.parametrize(
    "options", [{}, {"horizon": "1"}, {"delay": "2h"}], ids=["rows", "forecast", "backtest"]
)
def test_the_reported_width_and_coverage_are_those_of_the_bounds_that_were_given(options):
    rng = Random(0)
    claims = [
        {"at": 1_700_000_000 + 3_600 * hour, "a": rng.random(), "cost": 100.0 * (hour % 4 == 0)}
        for hour in range(300)
    ]
    options = {"time": "at", "task": "regression", "interval": 0.9} | options
    result = iblds.evaluate(claims, "cost", learners="window", **options)
    bounded = [line for line in result.predictions if {"lower", "label"} <= line.keys()]
    assert result.table[0]["interval_width"] == pytest.approx(
        fmean(line["upper"] - line["lower"] for line in bounded)
    )
    assert result.table[0]["coverage"] == pytest.approx(
        fmean(line["lower"] <= line["label"] <= line["upper"] for line in bounded), abs=0.01
    )


def test_an_erasure_by_id_reaches_a_forecast_and_the_case_that_it_became():
    learning = worker(fields=Fields("temp", "id"), horizon=Horizon.of("1", "temp"))
    messages = [{"id": step, "temp": step, "room": f"room-{step}"} for step in range(5)]
    state = feed(learning, messages, 2)[0].to_bytes()
    state = StateEraser(learning).erase(Erasure.of([1]), state)
    assert b"room-1" not in state
    assert STREAM_FORMAT.deserialize(state).forecasts
    state = StateEraser(learning).erase(Erasure.of([4]), state)
    assert not STREAM_FORMAT.deserialize(state).forecasts


def test_a_worker_measures_the_lag_and_scores_what_it_served():
    xs, ys = rents(600)
    messages = [
        {"x": x, "y": y, "time_ms": at, "labelled_ms": at + 51}
        | {
            "served": {
                "y": y + 2,
                "upper": y + 5,
                "lower": y - 0.5,
                "proba": {},
                "learner": "hybrid",
            }
        }
        for at, (x, y) in enumerate(zip(xs, ys, strict=True))
    ]
    stream, scores = feed(worker("hybrid"), messages, 100)
    assert stream.learner.details()["lag"] == 50
    assert radius_of(stream.trainer.calibrator) == pytest.approx(2)
    measured = MetricsSupplier().open("s", PLACE, None)
    assert list(measured.process([FakeRecord(own) for own in scores], JournalBuffer(0))) == []
    readings = {(name, label): value for name, value, label in measured.readings["hybrid"]}
    assert (readings["served_rmse", "all"], readings["served_coverage", "recent"]) == (
        pytest.approx(2),
        1,
    )
    assert readings["served_interval_width", "all"] == pytest.approx(5.5)
    assert readings["mae", "recent"] < readings["baseline_mae", "mean"]
    assert 0 < readings["drift_rate", "model"] < 0.01


def test_a_label_that_came_with_its_event_has_no_lag():
    meter = LagMeter([5, 7, 7])
    assert [meter.lag_of(Example({}, 1, time_ms=at, labelled_ms=9)) for at in (7, 6, None)] == [
        0,
        2,
        0,
    ]
