"""Schema inference where a stray value, an id, a leak or an unnamed label could mislead it."""

import json
import tomllib
from pathlib import Path
from random import Random

import pandas as pd
import pytest

import iblds
from iblds.core.values import unmarked
from iblds.evaluation.layout import fit_job
from iblds.evaluation.request import EvaluationRequest
from iblds.job.definition import Job
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
from iblds.job.writing import job_file
from iblds.sources.catalogue import open_source
from iblds.sources.files.opening import open_file
from iblds.sources.options import FileOptions
from iblds.wire.fields import Fields
from tests.evaluation.histories import CHARGEBACKS, at, payments


def rows_of(make, count=400):
    return [make(number, Random(number)) for number in range(count)]


def init(events, labels=None, **given):
    """Returns the options of the job file, from all its tables, and its text."""
    samples = [Sample("topic", len(records), records) for records in (events, labels) if records]
    text = job_file(propose(samples[0], samples[1] if labels else None, given), samples)
    options = tomllib.loads(text)
    return options | options["relay"] | options["learn"], text


def saved(folder, rows, form):
    if form == "frame":
        return pd.DataFrame(rows)
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (path := folder / "table").write_text(
        pd.DataFrame(rows).to_csv(index=False) if form == "csv" else lines
    )
    return str(path)


@pytest.mark.parametrize("place", [0, 250])
@pytest.mark.parametrize("typed", [int, float, "{:.2f}".format, "{:.0f}".format])
def test_one_missing_value_marker_leaves_a_number_a_number(typed, place):
    events = rows_of(lambda n, r: {"id": n, "amount": typed(r.random() * 9_000), "label": n % 2})
    events[place]["amount"] = "N/A"
    options, _ = init(events)
    assert options["numeric"] == ["amount"]
    assert not {"ignore", "categorical"} & options.keys()


@pytest.mark.parametrize("form", ["csv", "jsonl", "frame"])
@pytest.mark.parametrize("name", ["merchant_id", "merchant"])
@pytest.mark.parametrize(
    ("first", "typed"), [(41_000_000, int), (9 * 10**18, str), (-9 * 10**18, int)]
)
def test_long_ids_are_categories_with_every_digit(tmp_path, form, name, first, typed):
    rows = rows_of(lambda n, r: {name: typed(first + r.randrange(50)), "label": n % 2})
    found = [example.x[name] for _, example in open_source(saved(tmp_path, rows, form)).rows]
    assert list(map(unmarked, found)) == [str(row[name]) for row in rows]
    assert init(rows)[0]["categorical"] == [name]


def test_long_amounts_and_readings_stay_numbers():
    def row(n, r):
        amounts = {"flat": r.randrange(20, 60) * 50_000, "debt": r.randrange(10**7, 10**8)}
        return amounts | {"meter": 12_345_678 + n // 10, "label": n % 2}

    assert "categorical" not in init(rows_of(row))[0]


def sale(n, r):
    is_bad = r.random() < 0.2
    return {"id": n, "size": r.randrange(500), "way": r.choice("ab"), "label": int(is_bad)}


MIRRORS = {
    "a status": lambda row: ["paid", "returned"][row["label"]],
    "blank for one class": lambda row: f"desk {row['id'] % 30}" if row["label"] else None,
    "zero for one class": lambda row: row["label"] * (row["size"] + 1.5),
}


@pytest.mark.parametrize("how", MIRRORS)
def test_a_mirror_of_the_label_is_left_out_of_a_job_and_named_first_in_a_report(how):
    rows = [{"after": MIRRORS[how](row)} | row for row in rows_of(sale)]
    options, text = init(rows)
    assert options["ignore"] == ["after"]
    assert 'ignore = ["after"]  # CHECK: after mirrors the label' in text
    result = iblds.evaluate(rows)
    (warning,) = result.table[0]["warnings"]
    assert warning.startswith("after may leak the label")
    assert repr(result).startswith("CHECK")
    assert "warnings" not in iblds.evaluate(rows, ignore=["after"]).table[0]


def test_a_mirror_is_found_where_labels_come_apart():
    events, labels = payments()
    charged = {label["payment"] for label in labels}
    for event in events:
        del event["shop"]
    assert "warnings" not in iblds.evaluate(events, None, "window", labels=labels).table[0]
    events = [event | {"state": "back" if event["tx"] in charged else "ok"} for event in events]
    assert init(events, labels)[0]["ignore"] == ["state"]
    job = Job.from_options(**CHARGEBACKS)
    (warning,) = iblds.evaluate(events, None, "window", labels=labels, config=job).table[0][
        "warnings"
    ]
    assert warning.startswith("state may leak the label")


def test_a_threshold_that_gives_the_label_is_named_but_kept():
    rows = [row | {"label": int(row["size"] > 400)} for row in rows_of(sale)]
    options, text = init(rows)
    assert "ignore" not in options
    assert "CHECK: size is kept, but a threshold on it gives the label" in text


def test_a_number_in_another_unit_mirrors_a_target():
    rows = rows_of(lambda n, r: {"id": n, "km": r.random(), "target": r.random() * 90})
    rows = [row | {"took": row["target"] * 60} for row in rows]
    assert init(rows)[0]["ignore"] == ["took"]


LABELS = {
    "bought": lambda n, r: {"id": n, "bought": n % 2, "slot": n % 5, "zip": r.randrange(99)},
    "click": lambda n, r: {"id": n, "slot": n % 5, "click": n % 2, "device": r.randrange(3)},
    "kind": lambda n, r: {"kind": "ab"[n % 2], "sex": "mf"[n % 3 > 0], "width": r.random()},
    "grade": lambda n, r: {"sex": "mf"[n % 2], "width": r.random(), "grade": r.randrange(30)},
    "late": lambda n, r: {"km": r.random(), "late": r.randrange(2), "version": 1},
}


@pytest.mark.parametrize("label", LABELS)
def test_the_likeliest_label_is_reported_as_a_guess_and_never_written_into_a_job(label):
    rows = rows_of(LABELS[label])
    result = iblds.evaluate(rows)
    assert result.job.fields.label == label
    assert f"The label {label} is a guess" in repr(result)
    assert "is a guess" not in repr(iblds.evaluate(rows, label))
    options, text = init(rows)
    assert "label" not in options
    assert f"--label, perhaps {label}" in text


@pytest.mark.parametrize("name", ["minutes", "ride"])
@pytest.mark.parametrize("typed", [int, str])
def test_labels_of_an_id_and_an_amount_are_a_regression(name, typed):
    events = rows_of(lambda n, r: {"order_id": n, "km": r.random()})
    labels = rows_of(lambda n, r: {"order_id": n, name: typed(r.randrange(5, 100))})
    for given in ({}, {"label": name}):
        options, _ = init(events, labels, **given)
        found = options["label"], options["label_id"], options["task"]
        assert found == (name, "order_id", "regression")


def test_many_numbered_classes_are_no_regression():
    assert "task" not in init(rows_of(lambda n, r: {"id": n, "km": r.random(), "y": n % 40}))[0]


def test_the_amount_of_a_rare_report_is_not_its_label():
    events = rows_of(lambda n, r: {"id": n, "amount": r.random()})
    options, _ = init(events, [{"payment": e["id"], "amount": e["amount"]} for e in events[::9]])
    assert options["label_on_arrival"] is True


def test_a_lone_frequent_value_far_from_the_rest_is_proposed_as_missing():
    def reading(n, r):
        sensors = {"temp": round(r.gauss(15, 8), 1), "gas": r.randrange(2, 1_500)}
        sensors = dict.fromkeys(sensors, -200) if n % 25 == 0 else sensors
        days = "999" if n % 3 else str(r.randrange(30))
        real = {"claim": r.choice([0, 5_000 + r.random() * 90]), "score": min(r.randrange(130), 99)}
        return sensors | real | {"days": days, "wild": r.random() if n else 1e9, "label": n % 2}

    options, text = init(rows_of(reading))
    assert options["missing"] == ["temp=-200", "gas=-200", "days=999"]
    assert "CHECK: a lone frequent value" in text


def fit(path, labels=None):
    """Infers a job from the first 1,000 rows of each file."""
    request = EvaluationRequest(str(path), Job(), labels and str(labels))
    sources = [
        open_file(p, Fields(), FileOptions(), "classification", detects_prices=False)
        for p in (path, labels)
        if p
    ]
    for source in sources:
        source.origin.inference_rows = 1_000
    return fit_job(request, sources[0], sources[1] if labels else None).job


def test_a_last_column_whose_second_class_comes_after_the_sample_is_the_label(tmp_path):
    rows = rows_of(lambda n, r: {"way": r.choice("ab"), "late": n > 2_000}, 3_000)
    assert fit(Path(saved(tmp_path, rows, "csv"))).fields.label == "late"


def test_rare_reports_stay_rare_where_both_files_are_longer_than_the_sample(tmp_path):
    events = [f"e{n},{at(n)},{n % 7}" for n in range(8_000)]
    labels = [f"e{n},{at(n + 1)},{n % 90}" for n in range(0, 8_000, 7)]
    (tmp_path / "events").write_text("\n".join(["id,time,size", *events]))
    (tmp_path / "labels").write_text("\n".join(["id,time,fee", *labels]))
    job = fit(tmp_path / "events", tmp_path / "labels")
    assert (job.fields.label, job.labels.arrival_label) == (None, True)
