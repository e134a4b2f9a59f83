"""--weight on each path from records to a model, without a broker."""

import json

import numpy as np
import pandas as pd
import pytest

import iblds
from iblds import Hybrid, InvalidInputError, Job, Limits, SettingsError
from iblds.core.events import Example
from iblds.job.identity import check_same_job, identity_of
from iblds.job.intake import Intake
from iblds.job.policy import LabelPolicy
from iblds.kafka.settings import KafkaSettings
from iblds.serving.horizon import Horizon
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.messages import encode
from iblds.wire.records import MessageLimits, RecordReader
from iblds_consumers.contract import QueryContext, Rejection
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.relay.join.provisional import ProvisionalEncoder
from iblds_producers.gateway.translation import RequestTranslator, UrlFlags
from iblds_producers.publishing.messages import PublishSettings, messages_by_row
from tests.consumers.test_journal import exported, trickle
from tests.consumers.test_tasks import feed, learning, log_of, new_task

_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": _RANDOM.normal(size=600).round(3), "label": _RANDOM.random(600) < 0.5})
FRAME["w"] = np.where(FRAME["label"], 1, 9) * (FRAME.index % 50 != 7)
RECORDS = FRAME.to_dict("records")
EXAMPLES = [Example({"a": row["a"]}, row["label"], weight=float(row["w"])) for row in RECORDS]
TIMED = FRAME.assign(at=pd.date_range("2026-01-01", periods=600, freq="h", tz="UTC"))


def chance(model, **more):
    return model.predict_proba_one({"a": 0.3, **more})[True]


@pytest.fixture(scope="module")
def expected():
    (model := Hybrid()).test_then_train([e.x for e in EXAMPLES], FRAME["label"], FRAME["w"])
    assert chance(model) < 0.25
    return chance(model)


def written(frame, path):
    writers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True, date_format="iso"),
        ".parquet": lambda: frame.to_parquet(path),
    }
    writers[path.suffix]()
    return path


def test_every_kind_of_source_gives_the_same_weighted_model(tmp_path, expected):
    messages = tmp_path / "messages.jsonl"
    messages.write_text(
        "\n".join(json.dumps({"x": e.x, "y": e.y, "weight": e.weight}) for e in EXAMPLES)
    )
    pairs = [({"a": row["a"], "w": row["w"]}, row["label"]) for row in RECORDS]
    files = [written(FRAME, tmp_path / f"t.{kind}") for kind in ("csv", "jsonl", "parquet")]
    for source in (FRAME, pairs, messages, *files):
        result = iblds.evaluate(source, weight="W")
        model = result.models["hybrid"]
        assert (chance(model), list(model.feature_names)) == (expected, ["a"])
        assert (result.table[0]["examples"], model.examples) == (600, 588)
    assert chance(iblds.evaluate(FRAME, weight="w", delay=20).models["hybrid"]) < 0.25


def test_a_saved_model_takes_the_weight_from_a_raw_event(expected):
    model = iblds.evaluate(FRAME[:500], weight="w").models["hybrid"]
    model.test_then_train(RECORDS[500:], FRAME["label"][500:])
    assert chance(model) == expected


def test_a_backtest_reads_weights_by_row_and_by_column(tmp_path):
    frame = TIMED.assign(known=(TIMED["at"] + pd.Timedelta("2h")).where(FRAME["label"]))
    options = {"label": "label", "time": "at", "label_time": "known", "weight": "w"}
    options |= {"default_label": False, "after": "1d"}
    results = [
        iblds.evaluate(source, **options).predictions
        for source in (frame, *(written(frame, tmp_path / n) for n in ("t.csv", "t.parquet")))
    ]
    rates = {np.mean([line["proba"]["true"] for line in lines[300:]]) for lines in results}
    assert len(rates) == 1
    assert 0.07 < rates.pop() < 0.14


def test_a_forecast_has_the_weight_of_the_row_that_it_was_made_for():
    frame = pd.DataFrame({"level": _RANDOM.choice([0.0, 10.0], 2_000)})
    frame["w"] = np.where(frame["level"].shift(-1) > 0, 9, 1)
    result = iblds.evaluate(frame, "level", horizon=1, weight="w")
    assert np.mean([line["y"] for line in result.predictions[1_000:]]) == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("value", "problem"),
    [(None, "is missing"), (-2, "must be a number"), ("x", "must be a number")],
)
def test_a_bad_weight_is_refused_with_its_place(tmp_path, kind, value, problem):
    frame = TIMED[:40].astype({"w": str if value == "x" else float})
    frame.loc[30, "w"] = value
    path = written(frame, tmp_path / f"t.{kind}")
    for options in ({}, {"delay": "1h"}):
        with pytest.raises(InvalidInputError, match=f"3[12]: the field 'w' of --weight {problem}"):
            iblds.evaluate(path, "label", weight="w", **options)
    assert iblds.evaluate(path, "label", weight="w", skip_bad_rows=True).table[0]["examples"] == 39


def test_options_that_would_drop_the_weights_are_refused():
    for arguments, options, problem in [
        ((FRAME, "label", "iblds"), {"skip_bad_rows": True}, "iblds cannot learn from weights"),
        ((FRAME.drop(columns="w"),), {}, "--weight names 'w', but the fields are a, label"),
        (([({"a": 1}, 0)],), {}, "row 0: the field 'w' of --weight is missing"),
        (("sine2",), {}, "no field that could be the --weight"),
        ((FRAME, "w"), {}, "both --weight and --label"),
    ]:
        with pytest.raises(iblds.IbldsError, match=problem):
            iblds.evaluate(*arguments, weight="w", **options)


def test_the_weight_is_part_of_a_jobs_identity():
    job = Job.from_options(events_topic="sales", label="label")
    of_older_release = {k: v for k, v in identity_of(job).items() if k != "weight"}
    check_same_job(of_older_release, job)
    with pytest.raises(SettingsError, match="with --weight none, not 'w'"):
        check_same_job(of_older_release, job.with_options(weight="w"))


@pytest.mark.parametrize(
    ("fields", "messages"),
    [
        (Fields(), list(map(encode, EXAMPLES))),
        (Fields("label", weight="w"), RECORDS),
        (Fields(weight="w"), [{"x": e.x | {"w": str(e.weight)}, "y": e.y} for e in EXAMPLES]),
    ],
)
def test_a_worker_and_its_journal_keep_the_weights(fields, messages, expected):
    task = new_task(learning("hybrid", fields))
    saved = exported(trickle(task, log_of(*messages), each=20))
    assert saved.model == task.streams.get("s").learner.to_bytes()
    assert saved.probes == task.streams.get("s").state().probes
    assert chance(task.streams.get("s").learner) == expected


def test_a_query_keeps_its_weight_until_its_label_comes(expected):
    supplier, settings = learning("hybrid"), PublishSettings(label_delay=0)
    responder, log = QueryResponder(supplier), []
    for (_, query), (_, label) in list(
        messages_by_row((("s", e) for e in EXAMPLES), settings, "r", 0)
    ):
        (reply,) = responder.respond(None, log_of(encode(query)), QueryContext())
        log += [reply[2], encode(label)]
    feed(task := new_task(supplier), log_of(*log))
    assert chance(task.streams.get("s").learner) == expected


@pytest.mark.parametrize("options", [{}, {"task": "regression", "horizon": Horizon.of("1", "y")}])
def test_a_worker_refuses_what_it_cannot_weigh(options):
    log = log_of(*({"x": {"a": 1}, "y": 1, "weight": weight} for weight in (2, -1, "x")))
    outputs = feed(new_task(learning("iblds", **options)), log)
    reasons = [output.reason for _, output in outputs if isinstance(output, Rejection)]
    assert "iblds cannot learn from weights" in reasons[0]
    assert ["at `weight`" in reason for reason in reasons[1:]] == [True, True]


def test_the_gateway_needs_a_weight_only_for_what_will_be_learned():
    job = Job.from_options(events_topic="sales", label="label", weight="w")
    translator = RequestTranslator(KafkaSettings(), job, RecordReader(MessageLimits()), Limits())
    for record in ({"id": 1, "a": 2, "w": 3}, {"id": 1, "x": {"a": 2}, "weight": 3}):
        (event,) = translator.query("s", record, UrlFlags(await_label=True), 1).entries
        assert json.loads(event[5]) == {"id": 1, "x": {"a": 2}, "weight": 3}
        labelled = record | {"y" if "x" in record else "label": True}
        assert json.loads(translator.example("s", labelled).value)["weight"] == 3
    translator.query("s", {"a": 2}, UrlFlags(await_label=False), 1)
    with pytest.raises(InvalidInputError, match="the field 'w' of --weight is missing"):
        translator.query("s", {"id": 1, "a": 2}, UrlFlags(), 1)


def test_the_weight_one_is_left_out_of_messages():
    for fields, record in [(Fields(), {"x": {"a": 1}, "y": 1}), (Fields("y"), {"a": 1, "y": 1})]:
        assert b"weight" not in encode(Decoder(MessageLimits(), fields).event(encode(record)))


@pytest.mark.parametrize("option", [None, "w"])
def test_a_provisional_example_has_its_events_weight(option):
    """Without the option, the relay leaves the field to the learner."""
    job = Job.from_options(events_topic="sales", label="label", weight=option)
    intake = Intake(job, RecordReader(MessageLimits()))
    (event,) = intake.posted_event(intake.event_parts({"id": 1, "a": 2, "w": 3}), "s", 1)
    message = ProvisionalEncoder(LabelPolicy(1_000, b"false"), 1).first(event[5], 1)
    example = Decoder(MessageLimits(), Fields(weight="w")).event(message)
    assert (example.x, example.weight) == ({"a": 2}, 3)
