"""Tests reading daily stock prices from each supported table layout."""

import math

import pytest

from iblds import InvalidInputError
from iblds.sources.catalogue import open_source
from iblds.sources.options import FileOptions
from iblds.wire.fields import Fields

DAYS = [f"2024-01-{day}" for day in (11, 12, 15, 16)]
VW, BMW = [100.0, 100.5, 102.51, 99.25], [50.5, 55.55, 49.995, 49.995]
TRADES = list(zip(DAYS, VW, BMW, strict=True))


def lines(header, rows):
    return "\n".join([header, *rows]) + "\n"


def german(price):
    return f"{price:.4f}".replace(".", ",")


SHAPES = {
    "a file for each stock": {
        "vw.csv": lines(
            "Date,Close,Volume", [f"{d},{v},9" for d, v, _ in TRADES] + ["2024-01-17,1,9"]
        ),
        "bmw.csv": lines(
            "Date,Open,Close", ["2024-01-13,null,null"] + [f"{d},1,{b}" for d, _, b in TRADES]
        ),
    },
    "German, newest first, and Stooq": {
        "vw.csv": lines(
            "Datum;Schlusskurs", [f"{d[8:]}.01.2024;{german(v)}" for d, v, _ in TRADES[::-1]]
        ),
        "bmw.csv": lines("Data,Zamkniecie", [f"{d},{b}" for d, _, b in TRADES]),
    },
    "wide": {"all.csv": lines("Date,bmw,vw", [f"1/{d[8:]}/2024,{b},{v}" for d, v, b in TRADES])},
    "long": {
        "all.csv": lines(
            ",Date,Symbol,Close",
            [f"0,{d},vw,{v}\n1,{d} 00:00:00-05:00,bmw,{b}" for d, v, b in TRADES],
        )
    },
    "yfinance": {
        "all.csv": lines(
            "Price,Close,Close,Open\nTicker,vw,bmw,vw\nDate,,,",
            [f"{d},{v},{b},1" for d, v, b in TRADES],
        )
    },
}


def read(folder, files, label=None, **options):
    for name, content in files.items():
        (folder / name).write_text(content)
    path = folder if len(files) > 1 else folder / next(iter(files))
    fields = Fields(label, date_format=options.pop("date_format", None))
    source = open_source(str(path), fields=fields, file_options=FileOptions(**options))
    return [example for _, example in source.rows]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_task(tmp_path, shape):
    examples = read(tmp_path, SHAPES[shape], format="prices")
    assert [(e.id, e.y) for e in examples] == list(
        zip(DAYS[1:], ["unchanged", "up", "down"], strict=True)
    )
    assert [example.x["bmw"] for example in examples] == pytest.approx([10, -10, 0])


def test_the_label_names_the_stock_to_predict(tmp_path):
    assert [e.y for e in read(tmp_path, SHAPES["long"], "BMW")] == ["up", "down", "unchanged"]


def test_a_lone_stock_is_predicted_from_its_own_past(tmp_path):
    examples = read(tmp_path, {"bmw.csv": SHAPES["a file for each stock"]["bmw.csv"]})
    assert math.isnan(examples[0].x["1 days before"])
    assert [examples[2].x[f"{lag} days before"] for lag in (1, 2)] == pytest.approx([-10, 10])


@pytest.mark.parametrize(
    ("rows", "cause", "options"),
    [
        (
            ["1/2/2024,5", "1/3/2024,6"],
            "line 2: .*day or the month first",
            {"date_format": "%m/%d/%Y"},
        ),
        (["2024-01-02,0.01", "2024-01-03,-0.02"], "line 3: .* --returns", {"returns": "log"}),
        (
            ["2024-01-02,5", "2024-01-02,6", "2024-01-03,6"],
            "line 3: .*second price",
            {"skip_bad_rows": True},
        ),
    ],
)
def test_an_ambiguous_table_is_rejected_until_an_option_settles_it(tmp_path, rows, cause, options):
    files = {"one.csv": lines("Date,Close", rows)}
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path, files)
    assert len(read(tmp_path, files, **options)) == 1


def test_day_numbers_and_a_stock_with_no_prices_are_read(tmp_path):
    rows = [f"{45_300 + n},{100.1 + n},,{50.3 + n}" for n in range(30)]
    examples = read(tmp_path, {"stocks.csv": lines("Date,vw,sap,bmw", rows)})
    assert (len(examples), examples[0].id, list(examples[0].x)) == (29, "2024-01-10", ["bmw"])


def test_the_rows_that_a_folder_skips_are_counted(tmp_path):
    rows = [f"{day},{price}" for day, price in zip(DAYS, [10.5, "soon", 11.5, 12.5], strict=True)]
    for stock in ("vw", "bmw"):
        (tmp_path / f"{stock}.csv").write_text(lines("Date,Close", rows))
    source = open_source(str(tmp_path), file_options=FileOptions(skip_bad_rows=True))
    assert source.origin.losses() == ["bad rows skipped: 2"]
