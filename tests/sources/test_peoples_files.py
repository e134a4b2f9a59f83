"""Files as programs and data sites write them, and those that are far too large."""

import bz2
import gzip
import json
import lzma
import tracemalloc

import pandas as pd
import pytest

import iblds
from iblds import InvalidInputError
from iblds.notes import in_full
from iblds.sources.catalogue import open_source
from iblds.sources.options import FileOptions
from iblds.wire.fields import Fields
from tests.sources.test_files import BODY, CLEAN, EXPECTED, HEADER, ROWS, read  # noqa: F401

# ruff: noqa: F811 (the fixture)

ARFF = "@relation r\n@attribute size numeric\n@attribute colour {grün,'dark blue'}\n"
ARFF += "@attribute label {yes,no}\n@data\n"
ARFF_ROWS = BODY.replace("dark blue", "'dark blue'")
QUOTED = [f'"{at + 1}",{line}' for at, line in enumerate(BODY.splitlines(keepends=True))]


def with_sizes(written):
    return pd.DataFrame(ROWS).assign(size=[written(row["size"]) for row in ROWS])


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


SAVED_AS = {
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "utf-32": CLEAN.encode("utf-32"),
    "gzipped windows": gzip.compress(CLEAN.encode("cp1252")),
    "dollars": with_sizes("${:,.2f}".format).to_csv(index=False),
    "euros": with_sizes(lambda size: f"{size} €".replace(".", ",")).to_csv(index=False, sep=";"),
    "percentages": with_sizes(lambda size: f"{size * 100:.0f}%").to_csv(index=False),
    "a row of totals": CLEAN + "Total,,\n",
    "full-width digits": CLEAN.translate({code: code + 0xFEE0 for code in b"0123456789."}),
    "joined files": CLEAN.replace("\n1070.5", f"\n\ufeff{HEADER}\n1070.5") + HEADER,
    "R's row names": HEADER + "\n" + "".join(QUOTED),
    "json with numbers as text": json_lines(with_sizes(str).to_dict("records")),
    "json with blanks": json_lines(row | {"colour": f" {row['colour']} "} for row in ROWS),
    "json array": json.dumps(ROWS),
    "indented json array": json.dumps(ROWS, indent=2),
    "indented json objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "arff with spaces": ARFF + ARFF_ROWS.replace(",", " "),
    "wrapped arff": ARFF.replace(" {", "\n  {").replace(",", ",\n% why\n ") + ARFF_ROWS,
    "arff with weights": ARFF + ARFF_ROWS.replace("\n", ", {0.5}\n"),
    "parquet with an index": pd.DataFrame(ROWS).rename_axis("order").rename(str).to_parquet(),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_however_it_was_saved_it_reads_the_same(read, how):
    assert read(SAVED_AS[how]) == EXPECTED


def test_a_name_does_not_decide_the_compression(tmp_path):
    (path := tmp_path / "unpacked.csv.gz").write_text(CLEAN)
    assert len(list(open_source(str(path)).rows)) == len(ROWS)


def test_what_is_not_used_is_told(read):
    read(SAVED_AS["arff with weights"])
    assert "the weights of its rows are not used" in read.origin.notes
    assert read(ARFF + "{0 2, 2 no}, {3}\n") == [({"size": 2, "colour": "grün"}, "no")]


def test_amounts_keep_their_signs(read):
    found = read('amount,y\n-$5,a\n"($1,200)",b\n$-2.5,a\n0,b\n')
    assert [x["amount"] for x, _ in found] == [-5, -1_200, -2.5, 0]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_json_has_the_kinds_and_gaps_of_the_same_table(read, form):
    table = pd.DataFrame(
        {
            "age": ["", "n/a", "3.5", "4"],
            "branch": ["007", "07", "12", ""],
            "late": ["", "", "", "1.5"],
            "y": ["a", "b", "", "a"],
        }
    )
    text = table.to_csv(index=False) if form == "csv" else json_lines(table.to_dict("records"))
    assert read(text) == [
        ({"age": None, "branch": "007", "late": None}, "a"),
        ({"age": None, "branch": "07", "late": None}, "b"),
        ({"age": 3.5, "branch": "@12", "late": None}, None),
        ({"age": 4, "branch": None, "late": 1.5}, "a"),
    ]


def test_a_json_field_that_comes_late_is_read_alike(read):
    rows = [{"a": 1, "y": 0}] * 1_000 + [{"b": "", "y": 1}, {"b": "2.5", "y": 1}]
    assert [x for x, _ in read(json_lines(rows))[-2:]] == [{"b": None}, {"b": 2.5}]


def test_na_is_a_value_only_where_its_column_is_named(read):
    table = "region,n,label\nNA,1,EU\nEU,NA,NA\nAPAC,3,APAC\n"
    assert read(table)[:2] == [
        ({"region": None, "n": 1}, "EU"),
        ({"region": "EU", "n": None}, "NA"),
    ]
    assert "NA is read as missing in region (--categorical keeps it)" in read.origin.notes
    named = read(table, Fields(categorical=("region", "n")))
    assert (named[0][0]["region"], named[1][0]["n"]) == ("NA", None)
    assert [y for _, y in read("n,label\n1,yes\n2,NA\n3,no\n")] == ["yes", None, "no"]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_rows_with_no_label_are_counted_and_passed_over(tmp_path, task):
    (path := tmp_path / "table.csv").write_text("size,label\n1,5\n2,\n3,6\n")
    result = iblds.evaluate(path, task=task)
    assert [line.get("label") for line in result.predictions] == [5, None, 6]
    assert "passed over: 1 with no label" in result.notes


@pytest.mark.parametrize(
    ("labels", "sign"),
    [(range(30), "nearly every row is a new class"), ([7] * 30, "all 30 rows have the label '7'")],
)
def test_a_wrong_guess_of_the_label_is_warned_of(read, caplog, labels, sign):
    read(CLEAN)
    assert caplog.messages == []
    read(pd.DataFrame(ROWS).assign(n=labels).to_csv(index=False), Fields("n"))
    (warning,) = caplog.messages
    assert sign in warning
    assert "is 'n' the label?" in warning


def test_a_frames_index_and_folders_are_never_the_label(tmp_path):
    frame = pd.DataFrame({"site": ["a", "a", "b"], "km": [1.5, 2, 3], "late": [True, False, True]})
    frame.index = pd.Index(["o1", "o2", "o3"], name="order")
    frame.to_parquet(tmp_path / "one.parquet")
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"])
    for name in ("one.parquet", "parts"):
        found = [(own.id, own.x, own.y) for _, own in open_source(str(tmp_path / name)).rows]
        assert found[1:] == [
            ("o2", {"site": "a", "km": 2}, False),
            ("o3", {"site": "b", "km": 3}, True),
        ]


def test_a_json_array_may_be_one_line_of_any_length(read):
    rows = [{"a": at, "note": "é" * 900, "y": at % 2} for at in range(5_000)]
    assert [x["a"] for x, _ in read(json.dumps(rows, ensure_ascii=False))] == list(range(5_000))


REFUSED = {
    "LIBSVM's format": "+1 1:0.5 7:1e-3\n-1 2:4\n",
    "Vowpal Wabbit's format": "1 | size:0.5 tint=red\n-1 | size:2\n",
    "Vowpal Wabbit's": "1 'tag |words some of them\n",
    "line 21: 'north' is not a number.* --categorical": '{"bay":3,"y":0}\n' * 20
    + '{"bay":"north","y":1}\n',
    "line 3: '€2' is not in \\$": "amount,y\n$1,a\n€2,b\n$3,a\n",
    "line 4: '0.3' is not in %": "share,y\n10%,a\n20%,b\n0.3,a\n",
    "line 3: this is not JSON": '[\n{"a": 1, "y": 1},\n{"a": oops},\n{"a": 2}\n]\n',
    "line 1: the array is never closed": '[{"a": 1, "y": 1}',
    "line 2: expected an array of objects": "[\n[1, 2]]",
    "the header names 2 columns, but rows have 3": "a,b\n1.5,2,x\n2.5,3,y\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause_and_the_place(read, cause):
    with pytest.raises(InvalidInputError, match=f"table.*{cause}"):
        read(REFUSED[cause])


def test_a_table_with_pipes_and_times_is_no_foreign_format(read):
    assert len(read("1 | 12:30 | dark blue\n2 | 13:00 | red\n")) == 2


LONG = 3_900_000
HUGE = {
    "line 1: the row is past the limit of 100,000 fields": ("", "1," * (LONG // 2) + "1\n"),
    "line 2: a cell does not end": ("a,y\n", "x" * LONG + ",1\n"),
    "line 2: .*longer than max_text": (
        "".join(f"c{at}," for at in range(29)) + "label\n",
        ("x" * 130_000 + ",") * 29 + "1\n",
    ),
    "line 1: .*longer than max_text": ("", '{"a": "' + "x" * LONG + '", "y": 1}\n'),
    "an object is longer than": ('[{"a": "', "x" * LONG),
    "line 100002: the header is past the limit": ("@relation r\n", "@attribute a real\n" * 50_000),
    "no @data within": ("@relation r\n", "% " + "x" * LONG + "\n"),
}


@pytest.mark.parametrize("cause", HUGE)
@pytest.mark.slow
def test_a_small_archive_of_huge_rows_is_refused_at_the_first(tmp_path, cause):
    start, row = (gzip.compress(own.encode()) for own in HUGE[cause])
    (path := tmp_path / "huge.gz").write_bytes(start + row * 1_100)
    iblds.evaluate([({"a": 1}, 1)])  # so that imports and kernels are not counted
    tracemalloc.start()
    with pytest.raises(InvalidInputError, match=cause):
        iblds.evaluate(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200_000_000, "the content is 1 to 4 GB"


DAYS = [f"2024-01-{day}" for day in (15, 16, 17, 18)]
CLOSES = list(zip(DAYS, [1_000.0, 1_100.0, 1_100.5, 990.0], strict=True))
SITES = {
    "Nasdaq": ["Date,Close/Last,Volume,Open"]
    + [f'01/{day[8:]}/2024,"${close:,.2f}",9,$1.00' for day, close in CLOSES[::-1]],
    "Investing.com": ['"Date","Price","Open","High","Low","Vol.","Change %"']
    + [f'"01/{day[8:]}/2024","{close:,.2f}","1","2","1","7.4M","-1.10%"' for day, close in CLOSES],
    "yfinance by ticker": ["Ticker,A,A", "Price,Open,Close", "Date,,"]
    + [f"{day},1,{close}" for day, close in CLOSES],
    "an exchange's candles": ["open_time,open,high,low,close,ignore"]
    + [f"{pd.Timestamp(day).value // 10**6},1,2,1,{close},0" for day, close in CLOSES],
}


@pytest.mark.parametrize("site", SITES)
def test_each_sites_prices_give_the_same_task(read, site):
    assert [y for _, y in read("\n".join(SITES[site]))] == ["up", "unchanged", "down"]


def test_a_split_is_no_fall_unless_the_option_asks_for_the_close(tmp_path):
    rows = [f"{day},{100 if day < DAYS[2] else 50},{49 + at / 10}" for at, day in enumerate(DAYS)]
    (path := tmp_path / "a.csv").write_text("\n".join(["Date,Close,Adj Close", *rows]))
    for source in (path, tmp_path):
        opened = open_source(str(source))
        assert {example.y for _, example in opened.rows} == {"unchanged"}
        assert any(f"a split on {DAYS[2]}" in note for note in opened.origin.notes)
    raw = open_source(str(path), file_options=FileOptions(price_column="close"))
    assert {example.y for _, example in raw.rows} == {"unchanged", "down"}


def test_returns_in_percent_are_hundredths(read):
    rows = [f"{day},{own}" for day, own in zip(DAYS, ("0%", "0.1%", "-2%", "12%"), strict=True)]
    found = read("\n".join(["Date,Close", *rows]), returns="simple")
    assert [y for _, y in found] == ["unchanged", "down", "up"]


def test_a_folder_of_prices_may_be_packed_in_any_way(tmp_path):
    text = "\n".join(["Date,Close", *(f"{day},{close}" for day, close in CLOSES)])
    (tmp_path / "A.csv").write_text(text)
    (tmp_path / "B.csv.bz2").write_bytes(bz2.compress(text.encode()))
    assert {name for _, example in open_source(str(tmp_path)).rows for name in example.x} == {"B"}


def test_a_point_that_was_outvoted_by_another_column_is_warned_of(read):
    read('price,pumps,label\n1.700,"1,4",a\n1.650,"2,5",b\n')
    assert "warning: with a decimal comma, 1.700 is 1700 (--decimal)" in map(
        in_full, read.origin.notes
    )


def test_a_label_that_cannot_be_chosen_is_warned_of():
    assert "--label is not used" in open_source("iris", fields=Fields("sepal")).origin.notes[0]


@pytest.mark.parametrize("plain_rows", [1, 70_000])
def test_a_file_that_starts_in_ascii_is_utf_8(read, plain_rows):
    text = "branch,label\n" + '"the usual 007",a\n' * plain_rows
    assert read(text + "Zürich,b\n")[-1] == ({"branch": "Zürich"}, "b")
    read(text)
    assert not [note for note in read.origin.notes if "UTF-8" in note]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("saved_as_floats", ["events", "labels"])
def test_ids_that_were_saved_as_floats_are_joined(tmp_path, form, saved_as_floats):
    times = pd.date_range("2026-01-01 00:10", periods=40, freq="h").astype(str)
    shared = pd.DataFrame({"order_id": range(10**15, 10**15 + 280, 7), "at": times})
    frames = {"events": shared.assign(size=1.5), "labels": shared.assign(label=[0, 1] * 20)}
    frames[saved_as_floats] = frames[saved_as_floats].astype({"order_id": float})
    for name, frame in frames.items():
        text = frame.to_csv(index=False) if form == "csv" else json_lines(frame.to_dict("records"))
        (tmp_path / name).write_text(text)
    result = iblds.evaluate(tmp_path / "events", labels=tmp_path / "labels", learner="iblds")
    assert (result.table[0]["labels"], result.table[0]["unmatched_labels"]) == (40, 0)


def test_a_frames_numbered_categories_stay_categories():
    frame = pd.DataFrame({"shop": range(50), "label": [0, 1] * 25}).astype("category")
    (learner,) = iblds.evaluate(pd.concat([frame] * 3), learner="iblds").models.values()
    assert (learner.feature_kinds(), learner.classes) == ({"shop": "categorical"}, ["0", "1"])


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("debit", ["({})", "{}-"])
def test_negative_numbers_of_accountants_are_read(read, separator, debit):
    rows = [f"{debit.format(n + 0.5) if n % 2 else n + 0.5}{separator}a\n" for n in range(30)]
    text = f"change{separator}y\n" + "".join(rows)
    found = read(text.replace(".", ",") if separator == ";" else text)
    assert [x["change"] for x, _ in found] == [(-1) ** n * (n + 0.5) for n in range(30)]


def test_a_category_named_total_is_kept_in_the_last_row(read):
    assert len(read("region,size,y\n" + "north,1,a\nTotal,2,b\n" * 9)) == 18


def test_full_width_letters_make_no_new_class():
    learner = iblds.create_learner("knn")
    learner.test_then_train([{"a": 1}, {"a": 2}], ["ok", "\uff4f\uff4b"])
    assert learner.classes == ["ok"]


def test_long_ids_among_words_keep_every_digit(read):
    cards = [str(10**18 + n) if n % 3 else "guest" for n in range(45)]
    found = read("card,y\n" + "".join(f"{card},a\n" for card in cards))
    assert [x["card"] for x, _ in found] == cards
