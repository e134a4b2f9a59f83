"""Tests how the records of compacted topics and of Debezium change a lookup's table."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import iblds
from iblds.errors import InvalidInputError
from iblds.lookups.changes import ChangeReader
from iblds.wire.records import MessageLimits, RecordReader

DAY = 86_400_000
CAPTURED = Path(__file__).parents[1] / "wire" / "captured"


class Topic:
    """One partition. Times are in days."""

    def __init__(self, lookup):
        job = iblds.Job.from_options(lookup=lookup, text="customers.note")
        self.join, self.offset = job.new_lookup_join(), 0
        table, reader = self.join.tables["customers"], RecordReader(MessageLimits())
        self.changes = ChangeReader(job.lookups[0], job.fields, table, reader)

    def send(self, day, key, value):
        key, value = (None if own is None else json.dumps(own).encode() for own in (key, value))
        parts = {
            "key": key,
            "value": value,
            "offset": self.offset,
            "timestamp": (1, int(day * DAY)),
        }
        self.offset += 1
        record = SimpleNamespace(**{name: lambda own=own: own for name, own in parts.items()})
        self.changes.add_record(record, 0)

    def change(self, op, day, id, **after):
        """The record is written a day after the change."""
        row, source = {"id": id, **after}, {"ts_ms": int(day * DAY)}
        rows = {"before": row, "after": None} if op == "d" else {"after": row}
        self.send(day + 1, {"id": id}, {"op": op, "source": source, **rows})

    def row(self, key, day):
        self.join.add(x := {"customer_id": key}, day and int(day * DAY))
        return {name.removeprefix("customers."): x[name] for name in x if name != "customer_id"}

    def tiers(self, key, *days):
        return [self.row(key, day).get("tier") for day in days]

    def close(self):
        self.join.close()


@pytest.fixture
def topic(request):
    with closing(Topic(getattr(request, "param", "customers:customer_id"))) as own:
        yield own


def test_a_compacted_topic_goes_by_timestamps_and_a_tombstone_deletes(topic):
    topic.send(10, 7, {"id": 7, "tier": "bronze", "born": "1980-02-03", "home": {"city": "Oslo"}})
    topic.send(20, "7", {"tier": "gold"})
    topic.send(30, 7, None)
    topic.send(40, 7, {"tier": "silver"})
    assert topic.row(7.0, 10) == {"tier": "bronze", "home.city": "Oslo"}
    assert topic.tiers("7", 19, 20, 35, 45) == ["bronze", "gold", None, "silver"]
    assert topic.join.counts["customers"] == {"current": 4, "no_row": 1}


def test_a_later_version_stands_in_only_where_the_topic_may_lack_the_earlier_one(topic):
    topic.send(10, 1, {"tier": "loaded"})
    topic.send(20, 1, {"tier": "changed"})
    topic.send(20, 2, {"tier": "new"})
    topic.offset += 1
    topic.send(30, 3, {"tier": "compacted"})
    assert [topic.tiers(key, 5, 15) for key in (1, 2, 3)] == [
        ["loaded", "loaded"],
        [None, None],
        ["compacted", "compacted"],
    ]
    assert topic.join.counts["customers"] == {"later": 3, "current": 1, "no_row": 2}


@pytest.mark.parametrize("topic", ["customers:customer_id@valid_from"], indirect=True)
def test_a_row_may_be_valid_from_the_start_of_1970(topic):
    topic.send(100, 7, {"tier": "basic", "valid_from": "1970-01-01"})
    topic.send(101, 7, {"tier": "gold", "valid_from": "1970-01-21"})
    assert topic.tiers(7, 10, 30, 200) == ["basic", "gold", "gold"]


def test_debezium_goes_by_the_time_in_the_database(topic):
    topic.change("r", 10, 1, tier="snapshot", note="long")
    topic.offset += 1
    topic.change("c", 20, 2, tier="bronze")
    topic.change("u", 20, 2, tier="silver")
    topic.change("u", 30, 1, tier="gold", note="__debezium_unavailable_value")
    topic.change("d", 40, 2, tier=None)
    topic.send(41, {"id": 2}, None)
    topic.change("c", 40.5, 2, tier="back")
    topic.send(51, None, {"op": "t", "source": {"ts_ms": 50 * DAY}})
    topic.change("c", 50, 3, tier="reloaded")
    assert topic.tiers(1, 5, 29, 30, 50) == ["snapshot", "snapshot", "gold", None]
    assert topic.row(1, 31) == {"tier": "gold", "note:words": "long"}
    assert topic.tiers(2, 19, 20, 40, 42) == [None, "silver", None, "back"]
    assert topic.tiers(3, 49, 51) == [None, "reloaded"]


def test_debeziums_flattened_rows_lose_their_metadata(topic):
    topic.send(11, {"nr": 7}, {"nr": 7, "tier": "gold", "__op": "c", "__source_ts_ms": 10 * DAY})
    topic.send(21, {"nr": 7}, {"nr": 7, "__deleted": "true", "__source_ts_ms": 20 * DAY})
    assert [topic.row(7, day) for day in (10, 20)] == [{"tier": "gold"}, {}]


@pytest.mark.parametrize("topic", ["customers:customer_id=nr"], indirect=True)
def test_rows_may_be_kept_by_another_column_than_the_primary_key(topic):
    topic.change("c", 10, 1, nr=2, tier="first")
    topic.change("c", 10, 2, nr=5, tier="second")
    topic.change("u", 20, 2, nr=6, tier="second")
    topic.change("d", 30, 2)
    topic.send(31, {"id": 2}, None)
    assert [topic.tiers(key, 15, 25, 35) for key in (2, 5, 6)] == [
        ["first"] * 3,
        ["second", None, None],
        [None, "second", None],
    ]


@pytest.mark.parametrize("name", ["with", "without"])
def test_the_records_of_a_real_connector(topic, name):
    for line in (CAPTURED / f"debezium-{name}-schemas.jsonl").read_text().splitlines():
        topic.send(1, **json.loads(line))
    assert topic.row(1, None) == {}
    assert (topic.row(2, None)["merchant"], topic.row(2, None)["is_fraud"]) == ("bakery", True)
    assert not {"id", "paid_at"} & topic.row(2, None).keys()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (None, {"nr": 7}, "no field customer_id: name one of nr as in --lookup"),
        ({"a": 1, "b": 2}, {"nr": 7}, "no key of one value"),
        (7, {f"f{n}": "x" * 100 for n in range(600)}, "the row exceeds 50,000 bytes"),
    ],
)
def test_a_bad_record_is_refused(topic, key, value, message):
    with pytest.raises(InvalidInputError, match=message):
        topic.send(1, key, value)
