"""Tests the backtest on files and frames: what is learned when, and what is counted."""

import json
import pickle
from random import Random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iblds
from harness.processes import run_iblds
from iblds import InvalidInputError, Job, SettingsError
from iblds.evaluation import spool
from iblds.evaluation.backtest import arrow, buffer, history
from tests.evaluation.histories import CHARGEBACKS, Recorder, at, payments
from tests.support import one_line_error

EVENTS, LABELS = payments()
HOURS = st.integers(0, 30)
EVENT_LISTS = st.lists(st.tuples(st.integers(0, 15), HOURS), min_size=1, max_size=25)
LABEL_LISTS = st.lists(st.tuples(st.integers(0, 17), HOURS, st.integers(1, 9)), max_size=25)
POLICIES = st.fixed_dictionaries(
    {"after": st.sampled_from(["0", "3h", "40h"]), "default_label": st.sampled_from([None, 0])}
)


def answers_of(events, labels, policy):
    """Backtests (id, hour) events and (id, hour, label) labels. Returns each row's answer."""
    job = Job.from_options(id="id", time="at", label="y", task="regression", **policy)
    result = iblds.evaluate(
        [{"id": id, "at": at(hour), "size": 1} for id, hour in events],
        labels=[{"id": id, "at": at(hour), "y": y} for id, hour, y in [*labels, (99, 0, 1)]],
        learners=Recorder(),
        config=job,
    )
    return {line["row"]: line["y"] or 0 for line in result.predictions}


def expected_answers(events, labels, policy):
    """The documented rules, written out event by event."""
    wait, default, examples = int(policy["after"].rstrip("h")), policy["default_label"], []
    for id in {id for id, _ in events}:
        hour = min(hour for own, hour in events if own == id)
        own = [(h, n, y) for n, (i, h, y) in enumerate(labels) if i == id and h <= hour + wait]
        if default is not None:
            examples.append((hour + wait, max(own)[2] if own else default))
        elif own:
            examples.append((max(min(own)[0], hour), min(own)[2]))
    return {
        row: sum(1_000 + y for released, y in examples if released < hour)
        for row, (_, hour) in enumerate(events)
    }


@settings(max_examples=60)
@given(EVENT_LISTS, LABEL_LISTS, POLICIES)
def test_each_event_is_answered_from_the_examples_released_before_it(events, labels, policy):
    assert answers_of(events, labels, policy) == expected_answers(events, labels, policy)


@settings(max_examples=40)
@given(HOURS, st.tuples(EVENT_LISTS, LABEL_LISTS), st.tuples(EVENT_LISTS, LABEL_LISTS), POLICIES)
def test_what_arrives_after_a_moment_changes_no_answer_before_it(moment, past, future, policy):
    def lines(events, labels):
        job = Job.from_options(id="id", time="at", label="y", positive=1, threshold=0.3, **policy)
        result = iblds.evaluate(
            [{"id": id, "at": at(hour), "size": id % 4} for id, hour in events],
            labels=[{"id": id, "at": at(hour), "y": y % 3} for id, hour, y in labels],
            learners=["hybrid", "iblds"],
            config=job,
        )
        early = (line for line in result.predictions if events[line["row"]][1] <= moment)
        return {(line["learner"], line["row"]): (line["y"], line["proba"]) for line in early}

    events = [(99, -2), *(event for event in past[0] if event[1] <= moment)]
    labels = [(99, -2, 1), *(label for label in past[1] if label[1] <= moment)]
    later = [[(id, moment + 1 + hour, *rest) for id, hour, *rest in part] for part in future]
    before = lines(events, labels)
    assert len(before) == 2 * len(events)
    assert lines(events + later[0], labels + later[1]) == before


def test_the_answers_are_those_of_a_model_that_is_fed_by_hand():
    result = iblds.evaluate(EVENTS, labels=LABELS, learners="iblds", **CHARGEBACKS)
    model, frauds = iblds.create_learner("iblds"), {label["payment"] for label in LABELS}
    xs = [result.job.interface().parse(event).x for event in EVENTS]
    assert xs[1].keys() == {"at.hour", "at.weekday", "amount", "shop.mcc", "shop.land"}
    for row, line in enumerate(result.predictions):
        if row > 72:
            model.learn_one(xs[row - 73], f"t{row - 73}" in frauds)
        assert (line["id"], line["y"]) == (f"t{row}", model.predict_one(xs[row]))
    assert result.predictions[1]["time"] == "2026-01-01T01:00:00.000Z"


def test_the_report_scores_the_served_answers_and_counts_the_others_apart():
    early = [label for label in LABELS if label["reported"] <= EVENTS[-1]["at"]]
    result = iblds.evaluate(EVENTS, labels=early, **CHARGEBACKS)
    (summary,) = result.table
    scored = [line for line in result.predictions if line["y"] is not None and "label" in line]
    assert (summary["learner"], len(result.predictions)) == ("hybrid", 600)
    assert (summary["no_model_events"], summary["pending_events"]) == (73, 72)
    assert summary["examples"] == len(scored) == 600 - 73 - 72
    assert summary["correct"] == sum(line["y"] == line["label"] for line in scored)
    assert (summary["period"], summary["periods"][1]["start"]) == ("week", "2026-01-05")
    assert sum(period["events"] for period in summary["periods"]) == 600
    assert sum(period.get("correct", 0) for period in summary["periods"]) == summary["correct"]


def test_odd_ids_and_labels_are_counted_and_shown():
    events = [{"id": id, "at": at(hour), "size": 1} for hour, id in enumerate("abcdea")]
    labels = [("a", 1), ("a", 2), ("b", 0), ("c", 30), ("x", 1), ("y", 1), ("d", 4)]
    labels = [{"id": id, "at": at(hour), "label": hour % 2} for id, hour in labels]
    result = iblds.evaluate(events, labels=labels, id="id", time="at", after="1h")
    expected = {"labels": 7, "unmatched_labels": 2, "late_labels": 2, "early_labels": 1}
    expected |= {"repeated_ids": 1, "repeated_events": 1, "expired_events": 2}
    assert {name: result.table[0][name] for name in expected} == expected
    assert "labels dated before their event" in repr(result)


def lines_by_id(result):
    return {line["id"]: line | {"row": 0} for line in result.predictions}


def test_neither_the_order_of_the_input_nor_its_size_matters(monkeypatch):
    expected = lines_by_id(iblds.evaluate(EVENTS, labels=LABELS, **CHARGEBACKS))
    monkeypatch.setattr(buffer, "_MAX_RECORDS", 7)
    monkeypatch.setattr(history, "_MAX_BATCH_EVENTS", 5)
    monkeypatch.setattr(spool, "_MAX_BATCHES_IN_MEMORY", 2)
    events, labels = (Random(0).sample(rows, len(rows)) for rows in (EVENTS, LABELS))
    assert lines_by_id(iblds.evaluate(events, labels=labels, **CHARGEBACKS)) == expected


def one_table():
    frame = pd.json_normalize(EVENTS)
    frame["reported"] = frame["tx"].map({label["payment"]: label["reported"] for label in LABELS})
    frame["fraud"] = frame["reported"].notna()
    for name in ("at", "reported"):
        frame[name] = pd.to_datetime(frame[name], format="ISO8601")
    return frame


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "parquet", "parquet by rows"])
def test_one_table_with_label_times_gives_the_answers_of_two(form, tmp_path, monkeypatch):
    data, frame = tmp_path / "table", one_table()
    added, add_batch = [], arrow.add_batch
    if form == "frame":
        data = frame
    elif form == "csv":
        frame.to_csv(data, index=False)
    elif form == "jsonl":
        frame.to_json(data, orient="records", lines=True, date_format="iso")
    else:
        frame.to_parquet(data)

        def add_or_refuse(*arguments):
            added.append(form == "parquet" and add_batch(*arguments))
            return added[-1]

        monkeypatch.setattr(arrow, "add_batch", add_or_refuse)
    result = iblds.evaluate(data, "fraud", label_time="reported", default_label=False, after="3d")
    assert result.predictions == iblds.evaluate(EVENTS, labels=LABELS, **CHARGEBACKS).predictions
    assert any(added) == (form == "parquet")


def test_a_delay_may_be_a_span():
    rows = [{"at": at(hour), "size": 1, "y": 1} for hour in (0, 1, 2, 24, 25, 50)]
    result = iblds.evaluate(rows, "y", Recorder(), delay="1d", task="regression")
    assert [line["y"] for line in result.predictions] == [0] * 4 + [1_001, 5_005]


def test_each_stream_has_a_model_of_its_own():
    options = CHARGEBACKS | {"labels": LABELS, "learners": "iblds", "categorical": "shop.mcc"}
    split = iblds.evaluate(EVENTS, stream_field="shop.land", **options)
    norway = [event for event in EVENTS if event["shop"]["land"] == "NO"]
    alone = iblds.evaluate(norway, ignore="shop.land", **options)
    lines = [line for line in split.predictions if line["stream"] == "NO"]
    assert [(line["id"], line["proba"]) for line in lines] == [
        (line["id"], line["proba"]) for line in alone.predictions
    ]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_numbered_stream_is_named_by_its_number(tmp_path, form):
    times = pd.date_range("2026-01-01 00:10", periods=40, freq="h")
    frame = pd.DataFrame({"at": times, "shop": [7, 8] * 20, "size": 1.5, "label": [0, 1] * 20})
    getattr(frame, f"to_{form}")(path := tmp_path / f"events.{form}", index=False)
    result = iblds.evaluate(path, stream_field="shop", time="at", delay="1m", learners="iblds")
    assert {line["stream"] for line in result.predictions} == {"7", "8"}


def test_a_saved_model_takes_raw_events_and_gives_the_jobs_answers(tmp_path):
    job = Job.from_options(**CHARGEBACKS, categorical="shop.mcc", positive=True, threshold=0.05)
    # Every example has been learned when these events are answered.
    last = [event | {"tx": f"new{n}", "at": at(9_000)} for n, event in enumerate(EVENTS[:80])]
    result = iblds.evaluate(EVENTS + last, labels=LABELS, config=job)
    result.save(tmp_path / "model")
    loaded = iblds.load_learner((tmp_path / "model").read_bytes())
    lines = result.predictions[-80:]
    assert any(line["y"] and line["proba"]["true"] < 0.5 for line in lines), "the threshold acts"
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert [model.predict_one(event) for event in last] == [line["y"] for line in lines]
        assert model.predict_proba_one(last[0])[True] == lines[0]["proba"]["true"]


JOB_FILE = """time = "at"
categorical = ["shop.mcc"]
ignore = ["note"]
[relay]
events_topic = "payments"
labels_topic = "chargebacks"
id = "tx"
label_id = "payment"
label_time = "reported"
label_on_arrival = true
default_label = false
after = "3d"
[learn]
learner = "blend"
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(JOB_FILE)
    for name, rows in (("events", EVENTS), ("labels", LABELS)):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path


def test_the_command_runs_a_job_file_on_files_as_python_does(files):
    arguments = "events", "--labels", "labels", "--predictions", "answers"
    done = run_iblds("evaluate", "--config", "job.toml", *arguments)
    lines = list(map(json.loads, (files / "answers").read_text().splitlines()))
    assert (
        lines == iblds.evaluate(EVENTS, labels=LABELS, learners="blend", **CHARGEBACKS).predictions
    )
    assert "guessed" not in done.stderr
    assert "by week, in UTC" in done.stdout
    assert "is the labels" in one_line_error(
        run_iblds("evaluate", "job.toml", *arguments[:-1], "labels", check=False)
    )


def test_a_job_takes_a_labelled_file_with_no_times_in_row_order(files):
    frame = one_table().drop(columns=["at", "reported", "tx"])
    result = iblds.evaluate(frame, "fraud", config="job.toml")
    plain = iblds.evaluate(frame, "fraud", "blend", categorical="shop.mcc")
    assert (result.table[0]["examples"], result.predictions) == (600, plain.predictions)
    assert (
        "warning: the job's time field 'at' is absent, so rows are taken in order" in result.notes
    )


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"at": "yesterday"}, {}, "row 0: .*'yesterday' in 'at'"),
        ({"at": None}, {}, "'at'"),
        ({}, {"time": "when"}, "--time names 'when'"),
        ({"at": "01/02/2026"}, {"time": None}, "day or the month first: set --date-format"),
        ({"at": "1 Mai 2026"}, {"time": None}, "the field 'at' looks like the event's time"),
        ({}, {"label_time": "known"}, "--label-time names 'known'"),
        ({}, {"delay": 5}, "--delay must be a span"),
        ({}, {"after": "30"}, "--after must be a span"),
    ],
)
def test_a_refusal_names_the_column_or_the_option(changes, options, cause):
    with pytest.raises((InvalidInputError, SettingsError), match=cause):
        iblds.evaluate([row | changes for row in EVENTS], labels=LABELS, **CHARGEBACKS | options)


def test_a_history_that_is_shorter_than_the_wait_is_explained():
    result = iblds.evaluate(EVENTS, labels=LABELS, **CHARGEBACKS | {"after": "30d"})
    assert any("learned after 30d" in note for note in result.notes)


@pytest.mark.parametrize("form", ["labels with the shop", "labels without it", "one table"])
def test_shops_may_number_their_orders_alike(form, tmp_path):
    rows = [{"id": n // 2, "shop": "ab"[n % 2], "at": at(n // 2), "n": n % 7} for n in range(200)]
    labels = [{"id": row["id"], "shop": "b", "known": at(row["id"] + 1)} for row in rows[1::10]]
    options = CHARGEBACKS | {"id": "id", "label_id": None, "label_time": "known", "after": "2h"}
    if form == "one table":
        frame = pd.DataFrame(rows).merge(pd.DataFrame(labels), how="left")
        frame[["at", "known"]] = frame[["at", "known"]].apply(pd.to_datetime)
        frame.to_parquet(rows := tmp_path / "orders")
    else:
        options["labels"] = pd.DataFrame(labels).drop(columns=["shop"] * ("without" in form))
    result = iblds.evaluate(rows, learners="window", stream_field="shop", **options)
    frauds = [(line["stream"], line["id"]) for line in result.predictions if line.get("label")]
    assert frauds == ([] if "without" in form else [("b", id) for id in range(0, 100, 5)])
    assert result.table[0]["ambiguous_events"] == (38 if "without" in form else 0)


def test_ids_that_pandas_wrote_as_floats_match(files):
    events = [event | {"tx": int(event["tx"][1:])} for event in EVENTS]
    labels = [label | {"payment": float(label["payment"][1:])} for label in LABELS]
    pd.DataFrame(labels).to_csv("labels.csv", index=False)
    assert (
        iblds.evaluate(events, labels="labels.csv", **CHARGEBACKS).table[0]["unmatched_labels"] == 0
    )


def test_a_class_that_never_has_a_label_time_is_the_default_label():
    result = iblds.evaluate(one_table(), "fraud", label_time="reported", after=pd.Timedelta("3D"))
    assert result.predictions == iblds.evaluate(EVENTS, labels=LABELS, **CHARGEBACKS).predictions
    with pytest.raises(InvalidInputError, match="--positive names 'fraud', but the classes are"):
        iblds.evaluate(EVENTS, labels=LABELS, positive="fraud", **CHARGEBACKS)


@pytest.mark.parametrize("learner", ["window", "twf", "lwf", "knn", "blend", "selftrain"])
def test_every_learner_answers_in_a_backtest(learner):
    job = Job.from_options(**CHARGEBACKS)
    result = iblds.evaluate(EVENTS[:200], labels=LABELS, config=job, learner=learner)
    assert None not in [line["y"] for line in result.predictions[100:]]
