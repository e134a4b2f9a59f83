"""Tests lookups in files and frames: which version an event gets, under which names, and errors."""

import json

import numpy as np
import pandas as pd
import pytest

import iblds
from harness.processes import run_iblds
from iblds.errors import InvalidInputError, SettingsError
from iblds.job.identity import differences, identity_of
from tests.entities.payments import Recorder

START = pd.Timestamp("2025-01-01")
TIERS = """\
id,valid_from,valid_to,is_current,tier,spent,born
7,2025-01-03,2025-01-05,false,silver,2.5,1980-02-03
7,2025-01-02,2025-01-03,false,bronze,1.5,1980-02-03
7,2025-01-05,,true,gold,-200,1980-02-03
8,2025-01-01,,true,bronze,4,1990-12-24
"""


def day(number):
    return START + pd.Timedelta(days=number - 1)


def orders(*customers_and_days):
    return [
        {"id": f"o{row}", "time": day(number), "customer_id": customer, "label": row % 2}
        for row, (customer, number) in enumerate(customers_and_days)
    ]


def run(events, lookup, **options):
    """Returns the result, and the features of each event in the order of time."""
    options = {"time": "time", "delay": "1s", "learners": Recorder()} | options
    result = iblds.evaluate(events, "label", lookup=lookup, **options)
    (learner,) = result.models.values()
    return result, learner.model.examples


def tiers(events, lookup, **options):
    # The last event ends the wait of the others.
    result, xs = run([*events, *orders((0, 99))[:1]], lookup, id="id", **options)
    return result, [x.get("customers.tier") for x in xs[: len(events)]]


def table(folder, text, name="customers.csv"):
    (folder / name).write_text(text)
    return f"{folder / name}:customer_id"


@pytest.mark.parametrize("delay", ["1s", 0], ids=["backtest", "in row order"])
def test_an_event_gets_the_version_of_its_time(tmp_path, delay):
    events = orders((7, 1), (7, 2), (7, 3), (8, 3), (9, 4), (None, 4), (7, 4.5), (7, 6))
    result, found = tiers(events, table(tmp_path, TIERS), delay=delay)
    assert found == [None, "bronze", "silver", "bronze", None, None, "silver", "gold"]
    counts = {"table": "customers", "current": 5, "later": 0, "no_row": 3, "no_key": 1}
    assert result.table[0]["lookups"] == [counts]
    assert "lookup customers: 4 of 9 events got missing values" in result.notes
    assert not any("may be later" in note for note in result.notes)


def test_no_answer_depends_on_a_later_version():
    random, count = np.random.default_rng(0), 3_000
    versions = pd.DataFrame(
        {
            "customer_id": random.integers(0, 100, 600),
            "updated_at": START + pd.to_timedelta(random.permutation(count)[:600], "h"),
            "risk": random.random(600),
        }
    ).sort_values("updated_at")
    events = pd.DataFrame({"time": pd.date_range(START, periods=count, freq="h")})
    events["customer_id"] = random.integers(0, 100, count)
    truth = pd.merge_asof(events, versions, left_on="time", right_on="updated_at", by="customer_id")
    events["label"] = truth["risk"] > 0.5

    def answers(frame):
        options = {"time": "time", "delay": "1h", "learners": "hybrid", "entities": "none"}
        result = iblds.evaluate(events, lookup={"customers:customer_id": frame}, **options)
        return result.table[0]["accuracy"], result.predictions

    accuracy, whole = answers(versions.sample(frac=1, random_state=0))
    is_past = versions["updated_at"] < events["time"][2_000]
    _, changed = answers(versions.assign(risk=versions["risk"].where(is_past, 0)))
    assert accuracy > 0.9
    assert whole[:2_000] == changed[:2_000] == answers(versions[is_past])[1][:2_000]
    assert whole != changed


@pytest.mark.parametrize(
    "text",
    [
        "id,tier\n7,gold\n8,bronze\n",
        "id,tier,updated_at\n7,gold,2025-03-01\n8,bronze,2025-02-01\n",
        "id,tier,snapshot_date\n7,gold,2025-03-01\n8,bronze,2025-03-01\n",
    ],
)
def test_a_table_with_only_the_latest_version_is_used_and_the_notes_say_so(tmp_path, text):
    result, found = tiers(orders((7, 1), (8, 2)), table(tmp_path, text))
    assert found == ["gold", "bronze"]
    assert any("2 of 3 events got a version that may be later" in note for note in result.notes)


def test_a_date_that_differs_within_a_key_is_the_time_of_a_version(tmp_path):
    text = "id,born,seit,tier\n7,01/01/1980,02/01/2025,bronze\n7,01/01/1980,14/01/2025,gold\n"
    events = orders((7, 1), (7, 3), (7, 15))
    assert tiers(events, table(tmp_path, text))[1] == [None, "bronze", "gold"]
    result, found = tiers(events, table(tmp_path, text) + "@none")
    assert found == ["gold"] * 3
    assert any("1 row(s) repeat an earlier row's key" in note for note in result.notes)


def test_the_key_and_dates_are_no_features_and_options_apply_to_looked_up_names(tmp_path):
    events, lookup = orders((7, 2), (7, 6)), table(tmp_path, TIERS)
    _, (first, second) = run(events, lookup, missing="customers.spent=-200")
    assert {n: v for n, v in first.items() if n.startswith("customers")} == {
        "customers.tier": "bronze",
        "customers.spent": 1.5,
    }
    assert second.get("customers.spent") is None
    options = {"ignore": "customer_id,customers.tier", "categorical": "Customers.Spent"}
    result, (first, _) = run(events, lookup, **options)
    assert first.keys() == {"time.hour", "time.weekday", "customers.spent"}
    assert type(first["customers.spent"]) is str
    assert not any("names" in note for note in result.notes)
    result, (_, second) = run(events, lookup, entities="customers.tier", ignore="customers.teir")
    assert any(name.startswith("customers.tier.log_count") for name in second)
    assert any("--ignore names 'customers.teir'" in note for note in result.notes)


def test_a_key_is_one_key_in_any_type_and_may_be_the_id_or_the_stream():
    frame = [{"id": key, "tier": f"t{key}"} for key in (7, "8", 9.0, "007", 2**60 + 1)]
    events = orders(("7", 1), (8.0, 2), (9, 3), ("007", 4), (str(2**60 + 1), 5), (2**60, 6))
    expected = ["t7", "t8", "t9.0", "t007", f"t{2**60 + 1}", None]
    assert tiers(events, {"customers:customer_id": frame})[1] == expected
    for role in ("id", "stream_field"):
        result = iblds.evaluate(
            events, time="time", delay="1s", lookup={"customers:customer_id": frame},
            learners=Recorder(), **{role: "customer_id"},
        )  # fmt: skip
        assert result.table[0]["lookups"][0]["later"] == 5


def test_one_table_serves_two_fields_and_a_lookup_may_follow_another():
    airports = [{"code": "OSL", "country": "no"}, {"code": "FRA", "country": "de"}]
    lookups = {"airports:origin=code": airports, "airports:dest=code": airports}
    lookups["countries:airports_by_dest.country"] = [{"country": "de", "tax": 19}]
    flights = [{"origin": "OSL", "dest": "FRA", "label": 1}] * 2
    assert run(flights, lookups, time=None, delay=0)[1][0] == {
        "origin": "OSL",
        "dest": "FRA",
        "airports_by_origin.country": "no",
        "airports_by_dest.country": "de",
        "countries.tax": 19,
    }


def test_inference_leaves_out_a_tables_names_and_finds_its_codes():
    frame = [{"id": n, "email": f"u{n}@example.org", "zip": 10_000 + n % 7} for n in range(300)]
    events = orders(*((n % 300, 1 + n / 100) for n in range(600)))
    result, xs = run(events, {"customers:customer_id": frame})
    assert "customers.email" in result.job.fields.ignore
    assert (xs[0]["customers.zip"], xs[0].get("customers.email")) == ("10000", None)


def test_a_file_of_debezium_changes_has_versions_and_deletes(tmp_path):
    def change(op, number, before, after):
        source = {"ts_ms": day(number).value // 10**6}
        return json.dumps({"op": op, "source": source, "before": before, "after": after})

    lines = [
        change("c", 1, None, {"id": 7, "tier": "bronze"}),
        change("u", 3, None, {"id": 7, "tier": "gold"}),
        change("d", 5, {"id": 7, "tier": None}, None),
    ]
    lookup = table(tmp_path, "\n".join(lines), "customers.jsonl")
    assert tiers(orders((7, 2), (7, 4), (7, 6)), lookup)[1] == ["bronze", "gold", None]


def test_a_saved_model_takes_the_row_with_the_event_or_says_that_it_needs_it(tmp_path):
    frame = [{"id": n, "risk": n % 2} for n in range(400)]
    events = orders(*((n, 1 + n / 100) for n in range(400)))
    result, file = (
        iblds.evaluate(events, learners="hybrid", lookup={"customers:customer_id": frame}),
        tmp_path / "m",
    )
    result.save(file)
    model, event = iblds.load_learner(file.read_bytes()), {"time": day(9), "customer_id": 1_000}
    assert [model.predict_one(event | {"customers": row}) for row in frame[:2]] == [0, 1]
    model.learn_one(event | {"customers": frame[0]}, 0)
    model.learn_one(event | {"customers": None}, 0)
    assert [name for name in model.feature_names if "customers" in name] == ["customers.risk"]
    with pytest.raises(InvalidInputError, match="give the event the row of its customer_id"):
        model.predict_one(event)


def test_the_command_finds_a_file_beside_the_job_file(tmp_path):
    (folder := tmp_path / "a:b" / "c, d").mkdir(parents=True)
    table(folder, TIERS)
    pd.DataFrame(orders((7, 2), (8, 3), (9, 4))).to_csv(events := tmp_path / "o.csv", index=False)
    text = 'time = "time"\n[relay]\nlabel = "label"\nlookup = "customers.csv:customer_id"\n'
    (job := folder / "job.toml").write_text(text)
    said = run_iblds("evaluate", events, job, "--learner", "window")
    assert "its key is id, and its versions go by valid_from" in said.stderr
    assert "events by their lookups" in said.stdout


@pytest.mark.parametrize(
    ("text", "topic", "name"),
    [
        ("customers:customer_id", "customers", "customers"),
        ("shop.public.customers:customer.id=email@seen", "shop.public.customers", "customers"),
        ("topic:customers.json:customer_id", "customers.json", "customers"),
        ("customer:customer.id", "customer", "customer_by_customer_id"),
        (r"C:\data, 2025\customers.CSV.gz:customer_id", None, "customers"),
        ("./customers:customer_id", None, "customers"),
        ("2025-01-01T10:00/customers.parquet:customer_id", None, "customers"),
    ],
)
def test_the_spelling_tells_a_topic_from_a_file(text, topic, name):
    lookup, other = iblds.Job.from_options(lookup=f"{text},shops.csv:shop").lookups
    assert (str(lookup), lookup.topic, lookup.name, other.name) == (text, topic, name, "shops")


def test_a_lookup_is_part_of_a_jobs_identity_but_the_folder_of_its_file_is_not():
    job = iblds.Job.from_options(events_topic="orders", lookup="a/customers.csv:customer_id")
    stored = identity_of(job)
    assert not differences(stored, job.with_options(lookup="b/customers.parquet:customer_id"))
    assert differences(stored, job.with_options(lookup="a/customers.csv:buyer")) == ["lookup"]
    assert differences({"events_topic": "orders"}, job) == ["lookup"]


@pytest.mark.parametrize("frame", [None, "customers.csv"])
def test_a_dict_of_lookups_takes_only_frames(frame):
    with pytest.raises(SettingsError, match="holds frames"):
        run(orders((7, 1)), {"./customers:customer_id": frame})


@pytest.mark.parametrize(
    ("text", "ending", "message"),
    [
        (None, ":customer_id", "there is no file .*customers.csv"),
        (TIERS, "", "--lookup takes SOURCE:FIELD"),
        (TIERS, ":custmer_id", "--lookup names 'custmer_id'"),
        (TIERS, ":customer_id=nr", "customers.csv: --lookup names 'nr', but the columns are"),
        (TIERS, ":label", "'label' is in both --lookup and --label"),
        (
            "nr,tier\n7,gold\n",
            ":customer_id",
            "no key column 'customer_id' or 'id': name one of nr",
        ),
        ("id,tier\n7,gold\n8\n9,x\n", ":customer_id", "customers.csv, line 3: 1 fields"),
        (
            TIERS + "9,soon,,true,gold,1,\n",
            ":customer_id",
            "line 6: the time 'soon' in 'valid_from'",
        ),
        (
            "id,a,b,tier\n7,2025-01-01,2025-01-02,x\n7,2025-01-03,2025-01-04,y\n",
            ":customer_id",
            "a, b could each say from when a row holds",
        ),
    ],
)
def test_bad_input_is_named(tmp_path, text, ending, message):
    if text:
        table(tmp_path, text)
    with pytest.raises((SettingsError, InvalidInputError), match=message):
        run(orders((7, 1), (8, 2)), f"{tmp_path / 'customers.csv'}{ending}")
