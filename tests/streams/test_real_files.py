"""Each public file that was collected for the project has the shape that its description gives."""

import re
from collections import Counter

import pytest

from iblds import InvalidInputError
from iblds.records import Fields
from iblds.streams.catalogue import open_source
from iblds.streams.datasets import load_data_set
from iblds.streams.files import read_file
from iblds.streams.hidden_context import hide_context
from iblds.streams.options import FileOptions
from iblds.streams.source import Origin

ENTRY = re.compile(r"^\| `(.+?)` \| (\d+) x (\d+)(?: columns)? \| (\S+) \| (\w+)", re.MULTILINE)


def examples_in(path, label=None, **options):
    source = open_source(str(path), fields=Fields(label), file_options=FileOptions(**options))
    return [example for _, example in source.rows]


def test_every_file_has_its_shape(data):
    entries = ENTRY.findall((data / "README.md").read_text())
    files = {str(path.relative_to(data)) for path in data.rglob("*") if path.is_file()}
    assert {entry[0] for entry in entries} == files - {"README.md"}
    for name, rows, width, classes, label in entries:
        if label == "none":
            table = read_file(data / name, Origin(name), FileOptions())
            further_header_lines = 2 if "multi-header" in name else 0
            assert (len(list(table.rows())) - further_header_lines, len(table.names)) == (
                int(rows),
                int(width),
            ), name
        else:
            examples = examples_in(data / name, "1" if label == "first" else None)
            shape = len(examples), len(examples[0].x), len({example.y for example in examples})
            assert shape == (int(rows), int(width), int(classes)), name


@pytest.mark.parametrize(
    ("name", "days", "features"),
    [
        ("cars-2016-2021", 1_176, 6),
        ("ariva-2000-2020", 5_153, 2),
        ("automakers-long-2010-2022.csv.gz", 2_456, 9),
        ("sp500-20-stocks-1990-2022.csv.gz", 8_312, 19),
        ("toyota-1980-2024.csv.gz", 11_290, 5),
        ("exports/yahoo-UG.PA.csv", 253, 5),
        ("exports/stooq-wig20_d.csv", 999, 5),
        ("exports/yfinance-multi-header.csv", 716, 2),
    ],
)
def test_prices_are_recognised(data, name, days, features):
    examples = examples_in(data / "stocks" / name)
    assert (len(examples), len(examples[0].x)) == (days, features)


def test_the_car_makers_have_the_known_class_split(data):
    counts = Counter(example.y for example in examples_in(data / "stocks/cars-2016-2021"))
    shares = [round(100 * counts[move] / 1_176, 1) for move in ("down", "unchanged", "up")]
    assert shares == [37.1, 27.6, 35.3]


def test_returns_are_not_taken_for_prices(data):
    path = data / "stocks/dji30-log-returns-1987-2009.csv.gz"
    with pytest.raises(InvalidInputError, match=r"line 2: .* --returns"):
        examples_in(path)
    assert len(examples_in(path, "GM", returns="log")) == 5_520


def test_arff_quoting_is_kept(data):
    assert {e.y for e in examples_in(data / "arff/quoted_nominal_spaces.arff")} == {"  yes", "no  "}
    first = examples_in(data / "arff/issue69.arff")[0]
    assert first.x == {"input1": '"mean"', "input2": '\\"mean\\"', "input3": '"mean"'}


@pytest.mark.parametrize(
    ("name", "feature"), [("balance", "right-distance"), ("car", "safety"), ("nursery", "health")]
)
def test_correlation_picks_the_hidden_feature_of_the_paper(data, name, feature):
    assert hide_context(load_data_set(name, data, offline=True), "auto", 0)[0] == feature
