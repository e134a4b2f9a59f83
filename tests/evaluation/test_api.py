"""`iblds.evaluate`, and rows of frames wherever a dict is taken."""

import html
import json
import re
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from river import preprocessing, tree
from sklearn.linear_model import SGDClassifier

import iblds
from harness.processes import run_iblds
from iblds import IBLDS, InvalidInputError, Limits, SettingsError
from iblds.adapters import river, sklearn
from iblds.wire.messages import ExampleMessage, decode, encode

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "at": pd.date_range("2026-01-01", periods=600, freq="h"),
        "size": RANDOM.random(600).round(3),
        "shop": RANDOM.choice(["<b>a", "b$", "c"], 600),
    }
).assign(returned=lambda own: (own["size"] > 0.9) | (own["shop"] == "c") & (own["size"] < 0.1))
FRAME.loc[5, "size"] = None
OPTIONS = {"label": "returned", "learners": ["hybrid", "window:k=1"], "delay": 7, "time": "at"}
PAIRS = [({"a": at % 10, "b": at % 3}, at % 10 > 4) for at in range(200)]


def figures(table):
    return [{key: own[key] for key in own if key != "learner_seconds"} for own in table]


@pytest.fixture(scope="module")
def of_the_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    FRAME.to_csv(path := folder / "orders.csv", index=False)
    options = "--label returned --learner hybrid --learner window:k=1 --delay 7 --time at --json"
    done = run_iblds("evaluate", path, *options.split(), "--predictions", folder / "answers")
    lines = (folder / "answers").read_text().splitlines()
    return path, list(map(json.loads, done.stdout.splitlines())), list(map(json.loads, lines))


@pytest.mark.parametrize("form", ["path", "pandas", "nullable", "polars", "lazy", "records"])
def test_every_form_of_the_data_gives_the_commands_figures(of_the_command, form):
    path, table, predictions = of_the_command
    data = {"path": path, "pandas": FRAME, "nullable": FRAME.convert_dtypes()}.get(form)
    if form in ("polars", "lazy"):
        data = pytest.importorskip("polars").from_pandas(FRAME)
        data = data.lazy() if form == "lazy" else data
    result = iblds.evaluate(FRAME.itertuples() if data is None else data, **OPTIONS)
    for own, expected in zip(figures(result.table), figures(table), strict=True):
        assert own.pop("recent") == pytest.approx(expected.pop("recent"))
        assert own.pop("thresholds") == expected.pop("thresholds")
        assert own == pytest.approx(expected)
    by_learner = lambda line: line["learner"]  # noqa: E731
    found, expected = (
        sorted(result.predictions, key=by_learner),
        sorted(predictions, key=by_learner),
    )
    assert [(own["row"], own["y"]) for own in found] == [(own["row"], own["y"]) for own in expected]


def test_objects_are_copied_named_and_trained():
    given = [IBLDS(k=3), preprocessing.StandardScaler() | tree.HoeffdingTreeClassifier(20)]
    result = iblds.evaluate(PAIRS, learners=[*given, SGDClassifier(random_state=0), "iblds:k=3"])
    names = [own["learner"] for own in result.table]
    assert names[1:3] == [
        "StandardScaler | HoeffdingTreeClassifier",
        "SGDClassifier(random_state=0)",
    ]
    assert list(result.models) == names
    assert [model.examples for model in result.models.values()] == [200] * 4
    assert (given[0].examples, given[1].predict_one({"a": 1})) == (0, None)
    assert result.table[0]["accuracy"] == result.table[3]["accuracy"] > 0.9
    assert result.models[names[1]].predict_one({"a": 9, "b": 0}) is True


def test_a_saved_model_is_the_trained_one(tmp_path):
    result = iblds.evaluate(
        PAIRS, learners={"ours": "hybrid", "tree": tree.HoeffdingTreeClassifier()}
    )
    result.save(tmp_path / "model", "ours")
    assert iblds.load_learner((tmp_path / "model").read_bytes()).examples == 200
    with pytest.raises(SettingsError, match="one of: ours, tree"):
        result.save(tmp_path / "model")
    with pytest.raises(SettingsError, match=r"package\.module:factory"):
        result.save(tmp_path / "model", "tree")


def test_it_shows_in_a_notebook_with_users_text_as_text():
    result = iblds.evaluate(FRAME, "shop", {"<i>": "window"}, positive="<b>a")
    (page,) = map(html.unescape, re.findall(r'srcdoc="([^"]*)"', result._repr_html_()))
    assert "&lt;i&gt;" in page
    assert "class &lt;b&gt;a" in page
    assert "<i>" not in page
    assert f"{result.table[0]['accuracy']:.3f}" in repr(result)
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


def test_numbers_streams_and_a_frames_own_types():
    frame = FRAME.assign(code=pd.Categorical(range(600)), order=range(600)).set_index("order")
    result = iblds.evaluate(frame, "size", task="regression", interval=0.9, stream_field="shop")
    assert [own.get("stream") for own in result.table].count(None) == 1
    assert len(result.table) == 4
    assert {
        "label: size; id: order; time: at",
        "categorical: at.weekday, shop, returned, code",
    } <= set(result.notes)
    assert "passed over: 1 with no label" in result.notes
    with pytest.raises(SettingsError, match="for one stream"):
        result.plot()


def test_an_easy_stream_beside_a_hard_one_raises_no_alarm():
    coin = np.random.default_rng(0).integers(2, size=40_000)
    rows = [{"s": at % 2, "a": 1, "label": int(own) * (at % 2)} for at, own in enumerate(coin)]
    table = iblds.evaluate(rows, learners="window:size=9", stream_field="s").table
    assert [own["alarms"] for own in table] == [0, 0, 0]


def test_a_series_alone_is_forecast_from_pairs_and_from_a_file(tmp_path):
    hours, file = pd.date_range("2026-01-01", periods=50, freq="h"), tmp_path / "sales.csv"
    pd.DataFrame({"at": hours, "sales": range(50)}).to_csv(file, index=False)
    pairs = [({"at": at}, sales) for sales, at in enumerate(hours)]
    for data, options in ((file, {"horizon": "1"}), (pairs, {"horizon": "1h", "time": "at"})):
        result = iblds.evaluate(data, learners="window", task="regression", **options)
        assert result.table[0]["examples"] == 49


@pytest.mark.parametrize(
    ("cause", "data", "options"),
    [
        ("no option 'dely': did you mean delay", PAIRS, {"dely": 3}),
        ("Expected `float | null`, got `str` - at `threshold`", PAIRS, {"threshold": "high"}),
        ("--label names 'nope', but the fields are at, size", FRAME, {"label": "nope"}),
        ("the data, row 1: expected a pair", [PAIRS[0], 3], {}),
        ("the data, row 2: feature 'a' is numeric", [*PAIRS[:2], ({"a": "x"}, 1)], {}),
        ("two columns are named 'size'", FRAME[["size", "size", "shop"]], {}),
        ("can only be late by a count of rows", PAIRS, {"delay": "1h"}),
        ("--positive names 'frad'", FRAME, {"positive": "frad", "stream_field": "shop"}),
        ("there are no rows", FRAME[:0], {}),
        ("must be a frame, a path", {"a": [1]}, {}),
        ("is a class", PAIRS, {"learners": [IBLDS]}),
        ("neither learn_one", PAIRS, {"learners": [3]}),
        ("is for classification", PAIRS, {"learners": IBLDS(), "task": "regression"}),
    ],
)
def test_a_refusal_names_the_cause(cause, data, options):
    with pytest.raises(iblds.IbldsError) as refusal:
        iblds.evaluate(data, **options)
    assert cause in str(refusal.value)


ODD = {
    "gap": pd.NA,
    "never": pd.NaT,
    "stamp": pd.Timestamp("2026-01-01 12:00"),
    "moment": np.datetime64("2026-01-01T12:00:00.000000001"),
    "time": datetime(2026, 1, 1, 12),
    "price": Decimal("1.5"),
    "count": np.int8(3),
    "share": np.float32(0.5),
    "is_new": np.True_,
    "word": np.str_("teal"),
    "span": pd.Timedelta(seconds=90),
}
PLAIN = {"price": 1.5, "count": 3, "share": 0.5, "is_new": True, "word": "teal", "span": 90.0}
ROWS = {
    "dict": lambda: ODD,
    "series": lambda: pd.Series(ODD),
    "tuple": lambda: next(pd.DataFrame([ODD]).itertuples()),
    "wire": lambda: decode(encode(ExampleMessage(ODD)), ExampleMessage).x,
}


@pytest.mark.parametrize("learner", ["hybrid", "tests.own_models:Majority"])
@pytest.mark.parametrize("form", ROWS)
def test_a_frames_row_and_values_are_taken_like_plain_ones(form, learner):
    one, other = iblds.create_learner(learner), iblds.create_learner(learner)
    for _ in range(2):  # a familiar row takes another way
        one.learn_one(ROWS[form](), np.int64(1))
        other.learn_one(PLAIN, 1)
    assert one.to_bytes() == other.to_bytes()
    assert one.predict_one(ROWS[form]()) == 1


@pytest.mark.parametrize("name", river.__all__)
def test_the_adapters_take_the_limits(name):
    limits = Limits(max_features=1)
    with pytest.raises(InvalidInputError, match="max_features"):
        getattr(river, name)(limits=limits).clone().learn_one({"a": 1, "b": 2}, 1)
    with pytest.raises(InvalidInputError, match="max_features"):
        getattr(sklearn, name)(limits=limits).fit([[1, 2], [2, 3]], [0, 1])
