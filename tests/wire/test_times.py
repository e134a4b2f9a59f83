"""Tests that a time is read rightly or refused, in records, in files and by schema inference."""

import json
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iblds
from iblds import InvalidInputError, Job, SettingsError
from iblds.core.nested import flatten
from iblds.core.times import milliseconds_of, parse_time
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
from iblds.job.writing import job_file
from iblds.sources.catalogue import open_source
from iblds.wire.fields import FieldMapping, Fields
from tests.job.test_intake import CHARGEBACKS, NOW, intake, record

MOMENT = datetime(2024, 3, 4, 15, 7, tzinfo=UTC)
MOMENTS = [MOMENT + timedelta(hours=7 * step) for step in range(60)]


def parts(written, date_format=None):
    return FieldMapping(Fields(time="At", date_format=date_format)).parts(flatten({"at": written}))


@pytest.mark.parametrize(
    "written",
    [
        *("2024-03-04 15:07:00 UTC", "2024/03/04 15:07", "2024.3.4 15:07", "2024-03-04 15.07"),
        *("2024-03-04T16:07+01:00[Europe/Paris]", "2024-03-04T16:07[Europe/Paris]"),
        *("2024-03-04 16:07:00.000 Europe/Paris", "2024-03-04T15:07Z[UTC]", "20240304T150700Z"),
        *("2024-03-04 15:07:00 +0000 UTC", "2024-03-04 20:37:00.0 +0530 IST m=+0.01"),
        *("2024-03-04 12:07:00 -0300 -03", "2024-03-04 10:07:00 EST", "2024-03-04 16:07:00+01"),
        *(
            "2024-03-04 03:07:00 PM",
            "2024-03-04 04:07:00.000000 PM +01:00",
            "2024-03-04 03:07 PM UTC",
            "2024-03-04-15.07.00.000000",
        ),
        *("Mon Mar 04 2024 16:07:00 GMT+0100 (Central European Time)", "2024-03-04 16:07 UTC+1"),
        *("Mon Mar  4 16:07:00 CET 2024", "Mon, 04 Mar 2024 15:07:00 GMT", "4 Mar 2024 15:07"),
        *("March 4th, 2024 at 3:07\u202fPM", "04-MAR-24 03.07.00.000000 PM", "04MAR2024:15:07:00"),
        *("04/Mar/2024:16:07:00 +0100", "04.03.2024 15:07", "4.3.2024, 15:07:00"),
        *("4. 3. 2024 15:07", "2024. 03. 04. 15:07", "2024年3月4日 15:07", "2024년 3월 4일 15:07"),
        *(202403041507, "20240304150700", 20240304150700000, "1.70956482E9"),
        *([2024, 3, 4, 15, 7], [2024, 3, 4, 15, 7, 0, 0], {"seconds": 1709564820, "nanos": 0}),
        {"year": 2024, "monthValue": 3, "month": "MARCH", "dayOfMonth": 4, "hour": 15, "minute": 7},
    ],
    ids=str,
)
def test_usual_spellings_are_read(written):
    read = parts(written)
    assert read.time == MOMENT
    assert read.x == {"at.hour": read.time.hour, "at.weekday": "mon"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *((text, "2024-03-04T00:00Z") for text in ("2024/03/04", "4 Mar 2024", "2024-03-04Z")),
        *((20240304, "2024-03-04T00:00Z"), (2024030415, "2024-03-04T15:00Z")),
        ("2024-03-04+01:00", "2024-03-04T00:00+01:00"),
        ("3/25/2024 3:07 PM", "2024-03-25T15:07Z"),
    ],
)
def test_dates_are_read(written, expected):
    assert parts(written).time == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("written", "cause", "date_format"),
    [
        ("04/03/2024 15:07", "day or the month first: .* %d/%m/%Y or %m/%d/%Y", "%d/%m/%Y"),
        ("3-4-2024 3:07 PM", "day or the month first", "%m/%d/%Y %H:%M"),
        (2403041507, "not a likely count from 1970", "%y%m%d%H%M"),
        (240304150700, "not a likely count from 1970", "%y%m%d%H%M%S"),
        ("04032024150700", "not a likely count from 1970", "%d%m%Y%H%M%S"),
        ("24/03/04 15:07", "day or the year first", "%y/%m/%d"),
        (45355.62986111, "not a likely count from 1970", "spreadsheet"),
        ("45355,62986111", "not a likely count from 1970", "spreadsheet"),
        ("15h07 le 4/3/2024", "known spelling", "%Hh%M le %d/%m/%Y"),
    ],
)
def test_an_ambiguous_time_is_refused_until_a_format_settles_it(written, cause, date_format):
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        parts(written)
    assert "--date-format" in str(refusal.value)
    assert parts(written, date_format).time == MOMENT


@pytest.mark.parametrize(
    ("written", "date_format"),
    [
        *(("12/31/2024", "%d/%m/%Y"), ("2024-13-05", None), ("03.25.2024", None)),
        *(("2024-03-04 15:07 IST", None), ("2024-03-04T15:07[Mars/Base]", None)),
        *(("15:07", None), ("Mar 4", None), (25032024150700, None), ("04032024", None)),
        *(([1, 2], None), (["soon"], None), ({"day": 4}, None), ({"seconds": 30}, None)),
    ],
)
def test_a_doubtful_time_is_refused_by_name(written, date_format):
    with pytest.raises(InvalidInputError, match=r"the time .* in 'at' "):
        parts(written, date_format)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"0123456789 -/.:+TZ[]", "2024", "04", "Mar", "UTC", " PM"])),
    st.sampled_from(["", "2024-03-04 15:07", "4 Mar 2024 15:07", "04/03/2024 15:07"]),
)
def test_any_text_is_read_or_refused(pieces, start):
    if moment := parse_time(start + "".join(pieces), "%d/%m/%Y"):
        milliseconds_of(moment)


def test_a_format_is_checked():
    assert parts(30, "%s").time == datetime(1970, 1, 1, 0, 0, 30, tzinfo=UTC)
    for date_format in ("dd/mm/yyyy", "%d/%m", "%Q"):
        with pytest.raises(SettingsError, match="--date-format"):
            Fields(date_format=date_format)


def test_a_jobs_format_applies_to_events_and_labels():
    fields = Fields(id="tx", time="at", date_format="%d/%m/%Y")
    taking = intake(fields, label_time="known", **CHARGEBACKS)
    entries = taking.event(record({"tx": 1, "at": "04/03/2024 15:07"}), NOW)
    for known in ("04/03/2024 15:07", MOMENT.isoformat(), [2024, 3, 4, 15, 7]):
        entries += taking.label(record({"tx": 1, "known": known}), NOW)
    assert [entry[2] for entry in entries] == [milliseconds_of(MOMENT)] * 4


def spelled(moment, spelling):
    if spelling == "spreadsheet":
        return round(45355 + (moment - MOMENT.replace(hour=0, minute=0)) / timedelta(days=1), 8)
    return list(moment.timetuple()[:5]) if spelling == "list" else moment.strftime(spelling)


def write(path, rows, spelling):
    rows = [row | {"at": spelled(row["at"], spelling)} for row in rows]
    if spelling == "list":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        lines = [rows[0], *(row.values() for row in rows)]
        path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    return path


SPELLINGS = [
    *("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", "%Y%m%d%H%M"),
    *("%y%m%d%H%M", "%d%m%Y%H%M", "spreadsheet", "list"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("time", [None, "at"])
def test_a_files_time_and_its_format_are_found(tmp_path, spelling, time):
    rows = [{"at": moment, "size": 1, "label": moment.hour % 2} for moment in MOMENTS]
    source = open_source(str(write(tmp_path / "rows", rows, spelling)), fields=Fields(time=time))
    examples = [example for _, example in source.rows]
    assert [example.time_ms for example in examples] == list(map(milliseconds_of, MOMENTS))
    assert examples[0].x == {"at.hour": 15, "at.weekday": "mon", "size": 1}


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "spreadsheet", "list"])
def test_a_backtest_reads_the_times_of_events_and_labels(tmp_path, spelling):
    events = [{"id": f"e{n}", "at": moment, "size": n % 3} for n, moment in enumerate(MOMENTS)]
    labels = [
        {"id": e["id"], "at": e["at"] + timedelta(hours=9), "label": e["size"]} for e in events
    ]
    files = [
        write(tmp_path / name, rows, spelling) for name, rows in (("e", events), ("l", labels))
    ]
    result = iblds.evaluate(files[0], labels=files[1], learners="window")
    assert (
        result.predictions == iblds.evaluate(events, labels=labels, learners="window").predictions
    )


def test_a_file_whose_dates_stay_ambiguous_names_the_option(tmp_path):
    rows = [{"at": moment, "size": 1, "label": 1} for moment in MOMENTS[:20]]
    path = str(write(tmp_path / "rows", rows, "%d/%m/%Y %H:%M"))
    with pytest.raises(InvalidInputError, match=r"line 2: .* month first: set --date-format"):
        list(open_source(path, fields=Fields(time="at")).rows)
    assert "month first: set --date-format" in " ".join(open_source(path).origin.notes)
    _, example = next(open_source(path, fields=Fields(date_format="%d/%m/%Y")).rows)
    assert example.time_ms == milliseconds_of(MOMENT)


def test_a_file_of_old_unix_times_needs_no_format(tmp_path):
    (path := tmp_path / "rows").write_text("at,size,label\n881250949,1,a\n901011200,2,b\n")
    rows = open_source(str(path), fields=Fields(time="at")).rows
    assert [example.time_ms for _, example in rows] == [881250949000, 901011200000]


def test_init_writes_the_format_for_every_stage():
    records = [
        {"id": n, "at": f"{m:%m/%d/%Y %H:%M}", "label": n % 2} for n, m in enumerate(MOMENTS)
    ]
    sample = Sample("events", len(records), records)
    options = tomllib.loads(job_file(propose(sample, None, {}), [sample]))
    assert (options["time"], options["date_format"]) == ("at", "%m/%d/%Y")
    interface = Job.from_options(time="at", date_format=options["date_format"]).interface()
    assert interface.parse(records[0]).x["at.weekday"] == "mon"


def test_the_files_of_events_and_labels_may_order_their_dates_differently():
    def lines(of_events, of_labels):
        events = [{"id": n, "at": f"{at:{of_events}}", "a": n} for n, at in enumerate(MOMENTS)]
        labels = [{"id": n, "at": f"{MOMENTS[n + 1]:{of_labels}}"} for n in range(0, 59, 3)]
        return iblds.evaluate(events, labels=labels, after="1d", learner="iblds").predictions

    assert lines("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M") == lines("%F %T", "%F %T")
