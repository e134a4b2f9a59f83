"""Tests --missing, on topics and in each kind of file."""

import json

import pandas as pd
import pytest

import iblds
from iblds import InvalidInputError, Job, SettingsError
from iblds.evaluation.backtest import arrow
from iblds.sources.catalogue import open_source
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from tests.job.test_intake import NOW, intake, record
from tests.wire.test_records import event


@pytest.mark.parametrize("marker", [-200, -200.0, "-200.0", " N.D. "])
def test_a_marker_is_a_missing_value(marker):
    fields = {"missing": ("-200", "n.d."), "numeric": ("b",), "categorical": ("c",)}
    example = event({"id": -200, **dict.fromkeys("abc", marker), "label": 1}, **fields)
    assert (example.x, example.id) == (dict.fromkeys("abc"), -200)


def test_a_marker_may_hold_for_one_field():
    content = {"air": {"ozone": 999}, "price": 999, "label": 999}
    example = event(content, missing=("Air=999",))
    assert (example.x, example.y) == ({"air.ozone": None, "price": 999}, 999)


def test_a_marker_of_0_leaves_booleans_and_derived_features_alone():
    x = {"at.hour": 0, "tags.length": 0, "is_new": False, "mass": 0}
    decoder = Decoder(MessageLimits(), Fields(missing=("0",)))
    assert decoder.event(json.dumps({"x": x, "y": 1}).encode()).x == x | {"mass": None}


def test_a_job_file_takes_markers_for_events_and_labels(tmp_path):
    (file := tmp_path / "job.toml").write_text('missing = [-200]\n[relay]\nlabel = "y"\nid = "tx"')
    job = Job.from_file(file)
    taking = intake(job.fields, labels_topic="labels")
    assert json.loads(taking.event(record({"tx": 1, "a": -200}), NOW)[0][5])["x"] == {"a": None}
    assert job.interface().parse({"a": -200}).x == {"a": None}
    with pytest.raises(InvalidInputError, match="--label"):
        taking.label(record({"tx": 1, "y": -200}), NOW)


@pytest.mark.parametrize(
    "text",
    [
        "a;label\n-200,0;x\nn.d.;x\n1,5;y\n",
        '{"a":-200,"label":"x"}\n{"a":"n.d.","label":"x"}\n{"a":"1.5","label":"y"}\n',
    ],
)
def test_markers_in_a_file_do_not_decide_the_kind(tmp_path, text):
    (file := tmp_path / "data").write_text(text)
    source = open_source(str(file), fields=Fields(missing=("a=-200", "n.d.")))
    assert [example.x["a"] for _, example in source.rows] == [None, None, 1.5]


def test_parquet_is_read_by_column_with_the_same_markers(tmp_path, monkeypatch):
    hours = pd.date_range("2024-03-04", periods=40, freq="h")
    marked = pd.DataFrame({"at": hours, "a": [1.5, -200, 4, 7] * 10, "y": [1, 2, 3, 4, -200] * 8})
    marked.to_parquet(tmp_path / "marked")
    added, add_batch = [], arrow.add_batch
    monkeypatch.setattr(arrow, "add_batch", lambda *a: added.append(add_batch(*a)) or added[-1])
    options = {"label": "y", "delay": "1h", "task": "regression", "learners": "window"}
    result = iblds.evaluate(tmp_path / "marked", missing=-200, **options)
    assert added == [True]
    assert result.predictions == iblds.evaluate(marked.replace(-200, None), **options).predictions


def test_a_marker_that_cannot_apply_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="VALUE or FIELD=VALUE"):
        Fields(missing=("a=",))
    (file := tmp_path / "data.csv").write_text("a,label\n1,x\n")
    with pytest.raises(InvalidInputError, match="--missing names 'b'"):
        open_source(str(file), fields=Fields(missing=("b=1",)))
