import gzip
import json
import tracemalloc

import pandas as pd
import pytest

from iblds import InvalidInputError
from iblds.notes import in_full
from iblds.sources.catalogue import open_source
from iblds.sources.options import FileOptions
from iblds.wire.fields import Fields

ROWS = [
    {
        "size": 1000.5 + 7 * at,
        "colour": ["grün", "dark blue"][at % 2],
        "label": ["yes", "no", "no"][at % 3],
    }
    for at in range(30)
]
EXPECTED = [({"size": row["size"], "colour": row["colour"]}, row["label"]) for row in ROWS]
CLEAN = pd.DataFrame(ROWS).to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, fields=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_source(
            str(path), fields=fields or Fields(), file_options=FileOptions(**options)
        )
        read.origin = source.origin
        return [({k.lower(): v for k, v in e.x.items()}, e.y) for _, e in source.rows]

    return read


SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   ").replace("dark blue", '"dark blue"'),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("\n1", "\n1."),
    "sep line": "sep=;\n" + GERMAN,
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "upper-case names": f"{HEADER.upper()}\n{BODY}",
    "title": f"Sales, all regions, by day, 2025\n\n{CLEAN}".replace(
        "Sales, all regions, by day, ", "Sales "
    ),
    "padded title": f"Report,,\nMade by,Ops,\n,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n", 3),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "pandas index": pd.DataFrame(ROWS).to_csv(),
    "dates and ids": pd.DataFrame(ROWS).assign(day="31/01/2024", ID=range(30)).to_csv(index=False),
    "label first": pd.DataFrame(ROWS)[["label", "size", "colour"]].to_csv(index=False),
    "json lines": "\n\n".join(map(json.dumps, ROWS)),
    "json messages": "\n".join(json.dumps({"x": x, "y": y}) for x, y in EXPECTED),
    "parquet": pd.DataFrame(ROWS).assign(at=pd.Timestamp("2024-01-31")).to_parquet(),
    "arff as MOA writes it": "@relation r\n@attribute size numeric\n@attribute colour string\n"
    + "@attribute label {yes,no}\n@data\n\n"
    + BODY.replace("\n", ",\n").replace("dark blue", "'dark blue'"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_however_it_was_saved_it_reads_the_same(read, how):
    assert read(SAVED_AS[how]) == EXPECTED


def test_it_says_what_it_chose(read):
    read(SAVED_AS["dates and ids"])
    assert list(map(in_full, read.origin.notes)) == [
        "label: label; id: ID",
        "numeric: size",
        "categorical: colour",
        "dates, left out: day",
    ]


@pytest.mark.parametrize("gap", ["", "?", "NA", "n/a", "NaN", "null", "None", "-", "#DIV/0!"])
def test_a_missing_number_keeps_its_column_numeric(read, gap):
    found = read(CLEAN.replace("1007.5", gap))
    assert [x["size"] for x, _ in found[:3]] == [1000.5, None, 1014.5]


def test_with_no_header_the_first_row_is_data(read):
    assert read(BODY)[0] == ({"column1": 1000.5, "column2": "grün"}, "yes")
    assert len(read("a,b,yes\nb,b,no\na,a,yes\n")) == 3


def test_options_name_the_columns(read):
    fields = Fields(label="KIND", ignore=("3",), categorical=("zip",))
    assert read("kind,zip,note\n1,07,x\n0,12.0,y\n", fields) == [
        ({"zip": "07"}, 1),
        ({"zip": "12"}, 0),
    ]


def test_a_column_of_numbers_and_words_is_categorical_throughout(read):
    found = read("doors,y\n" + "2,a\n3,b\n5more,a\n" * 9)
    assert {x["doors"] for x, _ in found} == {"@2", "@3", "5more"}


def test_sparse_arff_rows_stand_among_dense_ones(read):
    header = "@relation r\n@attribute n real\n@attribute c {p, 'q, r'}\n@attribute y {a,b}\n@data\n"
    found = read(header + "1,?,b % a comment\n{1 'q, r', 2 b}\n{0 4}\n{}\n")
    assert found == [
        ({"n": 1, "c": None}, "b"),
        ({"n": 0, "c": "q, r"}, "b"),
        ({"n": 4, "c": "p"}, "a"),
        ({"n": 0, "c": "p"}, "a"),
    ]


LONG = "doors,y\n" + "2,a\n3,b\n" * 2_500
REFUSED = {
    "the file is empty": "",
    "no rows below the header": "size,colour,label\n",
    "line 5002: '5more' is not a number.* 'doors'.* --categorical": LONG + "5more,a\n",
    "line 3: 'about 7' is not a number": CLEAN.replace("1007.5", "about 7"),
    "line 2: '1000.5 kg' is not a number": CLEAN.replace(".5,", ".5 kg,"),
    "line 3: 2 fields, where the table has 3": CLEAN.replace("1007.5,", ""),
    "line 3: 4 fields": CLEAN.replace("1007.5,", "1,2,"),
    "line 3: a quote is never closed": CLEAN.replace("1007.5,", '1,"'),
    "line 2: 1,234 may have a decimal mark.* --decimal": "a;y\n1,234;p\n5,678;q\n",
    "line 1: this may be a header.* --no-header": "a,b,c\na,x,y\nz,x,y\n",
    "'size' holds measurements.* --label": pd.DataFrame(ROWS)
    .eval("area = size * 3.3")[["area", "size"]]
    .to_csv(index=False),
    "two columns are named 'a'": "a,a,y\n1,2,p\n",
    "only one column.* --separator": "a:b\n1:2\n",
    "workbook": b"PK\x03\x04....",
    "cannot be read|ended before": gzip.compress(LONG.encode())[:-12],
    "line 300002: this is not utf-8 text.* --encoding": (LONG + LONG[8:] * 59).encode()[:-1]
    + b"\xc3\xa9\n2,\xe9\n",
    "longer than 4,000,000 characters": "a," * 2_000_001,
    "line 2: expected one JSON object": '{"a": 1, "y": 2}\n{"a": \n',
    "line 2: the attribute type 'relational'": "@relation r\n@attribute bag relational\n",
    "line 4: a sparse row": "@attribute a real\n@attribute y real\n@data\n{7 1}\n",
    "cannot be read as Parquet": b"PAR1 and no more",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause_and_the_place(read, cause):
    with pytest.raises(InvalidInputError, match=f"table.*({cause})"):
        read(REFUSED[cause])


def test_the_named_option_settles_it(read):
    assert read("a;y\n1,234;p\n", decimal=",") == [({"a": 1.234}, "p")]
    assert len(read("a,b,c\na,x,y\nz,x,y\n", header=True)) == 2
    assert read("a:y\n1:p\n", separator=":") == [({"a": 1}, "p")]
    assert read("a,y\n1,Łódź\n".encode("cp1250"), encoding="cp1250") == [({"a": 1}, "Łódź")]
    assert read(LONG + "5more,a\n", Fields(categorical=("doors",)))[-1] == ({"doors": "5more"}, "a")


def test_bad_rows_are_named_even_when_they_are_skipped(read, caplog):
    assert len(read(CLEAN.replace("1007.5", "x").replace("1021.5,", ""), skip_bad_rows=True)) == 28
    assert ["line 3" in caplog.messages[0], "line 5" in caplog.messages[1]] == [True, True]


def test_a_file_is_never_held_whole(tmp_path):
    path = tmp_path / "long.csv.gz"
    path.write_bytes(
        gzip.compress((HEADER + "\n" + BODY.replace("grün", "g" * 2_000) * 700).encode())
    )
    tracemalloc.start()
    count = sum(1 for _ in open_source(str(path)).rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 21_000
    assert peak < 10_000_000, "the content is over 20 MB"
