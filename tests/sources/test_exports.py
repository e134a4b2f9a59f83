"""Exports of warehouses and price sites, and events and labels saved in two different ways."""

from datetime import date, timedelta
from random import Random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import iblds
from iblds import InvalidInputError
from iblds.sources.catalogue import open_source
from iblds.sources.options import FileOptions
from tests.evaluation.histories import START, Recorder, payments


def examples_in(source):
    return [example for _, example in open_source(source).rows]


def test_a_map_column_is_read_by_key(tmp_path):
    maps = [[("a", 1.0), ("b", 2.0)], [("b", 3.0), ("a", 4.0)], [("b", 5.0)]]
    times = [START + timedelta(hours=hour) for hour in (1, 5, 9)]
    attrs = pa.array(maps, pa.map_(pa.string(), pa.float64()))
    table = pa.table({"time": times, "attrs": attrs, "label": [0, 1, 0]})
    pq.write_table(table, path := str(tmp_path / "maps.parquet"))
    for source in (path, pd.read_parquet(path)):
        assert [example.x["attrs.b"] for example in examples_in(source)] == [2, 3, 5]
    result = iblds.evaluate(path, None, Recorder(), delay="1s", task="regression")
    (model,) = result.models.values()
    assert [x["attrs.b"] for x, _ in model.model.examples] == [2, 3, 5]


def save_months(folder):
    frame = pd.DataFrame({"month": [1, 2, 10, 11], "km": [1.5, 2, 3, 4], "label": [0, 1, 0, 1]})
    frame.to_parquet(folder, partition_cols=["month"])


def test_partitions_are_read_in_numeric_order(tmp_path):
    save_months(tmp_path)
    assert [example.x["month"] for example in examples_in(str(tmp_path))] == [1, 2, 10, 11]


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/a"),
        ("Iceberg", "metadata/1.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, name, log):
    save_months(table := tmp_path / "table")
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for folder in (table, table / "month=2", tmp_path):
        with pytest.raises(InvalidInputError, match=f"{name} table"):
            examples_in(str(folder))


def candles():
    random, close = Random(1), 100.0
    for number in range(40):
        start = round(close + random.gauss(0, 0.1), 2)
        close = round(start + random.gauss(0, 2), 2)
        high, low = round(max(start, close) + 0.5, 2), round(min(start, close) - 0.5, 2)
        day = date(2024, 1, 1) + timedelta(number)
        epoch, volume = pd.Timestamp(day).value // 1_000, random.randrange(10**4, 10**6)
        yield {"day": day, "t": epoch, "o": start, "h": high, "l": low, "c": close, "v": volume}


EXPORTS = {
    "an exchange, no header": ("", "{t},{o},{h},{l},{c},{v},{t},0", 1),
    "dates, no header": ("", "{day},{o},{h},{l},{c},{v}", 1),
    "dates in digits, no header": ("", "ACME,{day:%Y%m%d},{o},{h},{l},{c},{v}", 1),
    "dates and times, no header": ("", "{day:%Y.%m.%d},00:00,{o},{h},{l},{c},{v}", 1),
    "close first, newest first": (
        "Fecha;Último;Apertura;Máximo;Mínimo;Vol",
        "{day:%d.%m.%Y};{c};{o};{h};{l};7,4M",
        -1,
    ),
    "no volume": ("Päivä,Ylin,Alin,Avaus,Päätös", "{day},{h},{l},{o},{c}", 1),
    "only a close": ("日付,終値,出来高", "{day},{c},{v}", 1),
}


@pytest.mark.parametrize("how", EXPORTS)
def test_prices_are_recognised_without_english_names(tmp_path, how):
    def moves(header, line, step):
        lines = [line.format(**candle) for candle in candles()][::step]
        (path := tmp_path / "acme.csv").write_text("\n".join([header, *lines]))
        return [(example.id, example.y) for example in examples_in(str(path))]

    assert moves(*EXPORTS[how]) == moves("Date,Close", "{day},{c}", 1)


def test_a_table_that_may_hold_prices_gets_advice_that_leads_there(tmp_path):
    lines = ["{day},{v},{c}".format(**candle) for candle in candles()]
    (path := tmp_path / "acme.csv").write_text("\n".join(["Päivä,Vaihto,Päätös", *lines]))
    with pytest.raises(InvalidInputError, match="--price-column"):
        examples_in(str(path))


def test_prices_with_a_column_of_classes_are_a_table(tmp_path):
    lines = ["{day},{o},{h},{l},{c},".format(**c) + str(int(c["c"] > c["o"])) for c in candles()]
    (path := tmp_path / "acme.csv").write_text("\n".join(lines))
    assert {example.y for example in examples_in(str(path))} == {0, 1}


def as_csv(encoding="utf-8", **options):
    return lambda frame: frame.to_csv(index=False, **options).encode(encoding)


SAVED_AS = {
    "csv": as_csv(),
    "continental": as_csv("cp1252", sep=";", decimal=","),
    "unicode text": as_csv("utf-16", sep="\t", lineterminator="\r\n"),
    "utf-16 with no mark": as_csv("utf-16-le"),
    "pipes and a mark": as_csv("utf-8-sig", sep="|", quoting=1),
    "capitals": lambda frame: as_csv()(frame.rename(columns=str.upper)),
    "an index": lambda frame: frame.to_csv().encode(),
    "ids as floats": lambda frame: as_csv()(frame.astype({"order_id": float})),
    "json in capitals": lambda f: f.rename(columns=str.title).to_json(orient="records").encode(),
    "parquet in capitals": lambda frame: frame.rename(columns=str.upper).to_parquet(),
}


def backtest(folder, save_events, save_labels, **options):
    events, labels = payments(120)
    events = [
        {"order_id": 700 + n, "time": e["at"], "amount": e["amount"], "town": "Tromsø"}
        for n, e in enumerate(events)
    ]
    labels = [{"order_id": 700 + int(a["payment"][1:]), "reported": a["reported"]} for a in labels]
    (folder / "events").write_bytes(save_events(pd.DataFrame(events)))
    (folder / "labels").write_bytes(save_labels(pd.DataFrame(labels)))
    options |= {"labels": folder / "labels", "after": "2d"}
    (summary,) = iblds.evaluate(folder / "events", None, "window", **options).table
    assert summary["labels"] == len(labels) > summary["unmatched_labels"] == 0
    return summary | {"learner_seconds": 0, "warnings": []}


@pytest.mark.parametrize("how", SAVED_AS)
def test_events_and_labels_may_be_saved_in_different_ways(tmp_path, how):
    clean, other = as_csv(), SAVED_AS[how]
    expected = backtest(tmp_path, clean, clean)
    named = {"id": "order_id", "time": "time", "label_time": "reported"}
    for options in ({}, named):
        assert backtest(tmp_path, other, clean, **options) == expected
        assert backtest(tmp_path, clean, other, **options) == expected


@pytest.mark.parametrize("header", [True, False])
def test_labels_may_be_one_column_of_ids(tmp_path, header):
    backtest(tmp_path, as_csv(), as_csv(columns=["order_id"], header=header), delay="1d")


def test_a_windows_file_that_is_ascii_for_its_first_megabyte_needs_its_encoding(tmp_path):
    text = "town,label\n" + f"{'Oslo' * 200},a\n" * 1_500 + "Tromsø,b\nBodø,a\n"
    (path := tmp_path / "towns.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(InvalidInputError, match=r"line 1502: .* --encoding, such as cp1252"):
        examples_in(str(path))
    source = open_source(str(path), file_options=FileOptions(encoding="cp1252"))
    assert [example.x["town"] for _, example in source.rows][-2:] == ["Tromsø", "Bodø"]


def test_the_ids_of_two_files_may_differ_in_letter_case():
    events, labels = payments(200)
    upper = [label | {"payment": label["payment"].upper()} for label in labels]
    same, other = (
        iblds.evaluate(events, labels=own, after="3d", learner="iblds") for own in (labels, upper)
    )
    assert other.predictions == same.predictions
