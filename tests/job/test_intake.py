import json

import pytest
from hypothesis import given, settings

from iblds import InvalidInputError, Job, SettingsError
from iblds.core.values import hash_id
from iblds.errors import NothingToLearnError
from iblds.job.entries import (
    BLOCK_FORMAT,
    EVENT,
    LABEL,
    MAX_ANSWER_BYTES,
    REFUSED_LABEL,
    BlockBuilder,
)
from iblds.job.intake import Intake
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits, RecordReader
from tests.consumers.test_bytes import values
from tests.support import FakeRecord
from tests.wire.test_records import captured

NOW, STAMP = 1_800_000_000_000, 1_700_000_000_000
CHARGEBACKS = {"labels_topic": "labels", "label_on_arrival": "true"}


def intake(fields=None, **options):
    job = Job.from_options(events_topic="events", **vars(fields or Fields(id="tx")), **options)
    return Intake(job, RecordReader(MessageLimits()))


def record(content, key=None):
    return FakeRecord(json.dumps(content).encode(), stream=key, time=STAMP)


@pytest.mark.parametrize("at", [0, "1970-01-01T00:00:00-05:00", "1900-01-01", NOW + 10**7])
def test_a_placeholder_or_future_time_gives_way_to_the_timestamp(at):
    taking = intake(Fields(id="tx", time="at"), **CHARGEBACKS)
    assert taking.event(record({"tx": 7, "at": at}), NOW)[0][2] == STAMP


def test_an_event_becomes_a_query_whatever_its_key():
    taking = intake(Fields(id="tx", time="at"), stream_field="shop.land", **CHARGEBACKS)
    content = {"tx": 7, "at": 1767623400, "shop": {"land": "NO", "size": 2}, "y": 3}
    ((key, kind, time, stamp, stream, query, _),) = taking.event(record(content, b"\xff"), NOW)
    assert (key, kind, time, stamp, stream) == (hash_id("7"), EVENT, 1767623400000, STAMP, "NO")
    x = {"at.hour": 14, "at.weekday": "mon", "shop.size": 2, "y": 3}
    assert json.loads(query) == {"id": 7, "x": x}


def test_a_time_in_the_future_ends_no_wait():
    taking = intake(Fields(id="tx", time="at"), **CHARGEBACKS)
    assert taking.event(record({"tx": 1, "at": "2099-01-01T00:00:00Z"}), NOW)[0][2] == STAMP


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, record({"tx": 7}, b"card")),
        ({}, record({"reason": "stolen"}, (7).to_bytes(8))),
        ({"label_id": "sale.id"}, record({"tx": 1, "sale": {"id": "7"}})),
        ({"label_id": "@key"}, FakeRecord(b"any text", stream=b"7")),
    ],
)
def test_a_label_names_its_event_in_a_field_or_in_its_key(options, label):
    ((key, kind, *_, y, _),) = intake(**CHARGEBACKS, **options).label(label, NOW)
    assert (key, kind, y) == (hash_id(7), LABEL, b"true")


def test_a_label_that_is_spelled_like_the_default_is_that_class():
    taking = intake(Fields("y", "tx"), labels_topic="labels", default_label="0", after="1d")
    assert [taking.label(record({"tx": 1, "y": y}), NOW)[0][-2] for y in ("0", 0.0, "1")] == [
        *(b"0", b"0", b'"1"')
    ]


def test_one_table_holds_both_events_and_labels():
    taking, outcomes = intake(Fields("is_fraud", time="paid_at")), []
    for key, value in captured("with-schemas"):
        try:
            entries = taking.event(FakeRecord(value, stream=key, time=STAMP), NOW)
            outcomes.append([(entry[0], entry[1]) for entry in entries])
        except NothingToLearnError as kind:
            outcomes.append(str(kind))
    one, two = hash_id(1), hash_id(2)
    assert outcomes == [
        *([(one, EVENT), (one, LABEL)], [(two, EVENT)], "unlabelled update", [(two, LABEL)]),
        *("delete", "tombstone"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"id": 1, "land": "NO"}, "--id names 'tx', but the fields are id, land"),
        ({"tx": 1.5, "land": "NO"}, "the id must be text or an integer"),
        ({"tx": 1, "land": None}, "the field 'land' of --stream-field is null"),
        ({"tx": 1, "land": "x" * 300}, "no name for a stream"),
        ({"tx": 1, "land": "NO", "k" * 900: dict.fromkeys(range(400), 1)}, "flattened"),
    ],
)
def test_a_bad_event_is_refused_by_name(content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        intake(stream_field="land", **CHARGEBACKS).event(record(content), NOW)


@settings(max_examples=250)
@given(values, values)
def test_any_record_can_be_stored_or_is_refused(key, value):
    taking, blocks = intake(Fields("y", time="a")), BlockBuilder(1)
    for take in (taking.event, taking.label, taking.answer):
        try:
            entries = take(FakeRecord(value, stream=key), NOW)
        except InvalidInputError:
            continue
        for entry in entries:
            blocks.add(entry)
    assert all(BLOCK_FORMAT.deserialize(block) for _, block in blocks.serialized())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either --label"),
        ({"label_on_arrival": "1"}, "--labels-topic of its own"),
        (CHARGEBACKS | {"default_label": "0"}, "needs --after"),
        (CHARGEBACKS | {"after": "a month"}, "a span such as"),
        (CHARGEBACKS | {"after": "30"}, "a span such as"),
        (CHARGEBACKS | {"stream": "a", "stream_field": "b"}, "not both"),
    ],
)
def test_options_that_do_not_fit(options, cause):
    with pytest.raises(SettingsError, match=cause):
        Job.from_options(events_topic="events", **options).check_can_relay()


def test_a_stream_that_no_learner_would_take_is_refused_at_the_start():
    with pytest.raises(InvalidInputError, match="no name for a stream"):
        intake(stream="s" * 300, **CHARGEBACKS)


def test_an_integer_key_whose_bytes_happen_to_be_text_stays_an_integer():
    taking, ids = intake(**CHARGEBACKS), (1_094_861_599, 1_094_861_600, 825_373_492)
    labels = (FakeRecord(b"{}", stream=id.to_bytes(4), time=STAMP) for id in ids)
    assert [taking.label(label, NOW)[0][0] for label in labels] == list(map(hash_id, ids))


def test_a_label_in_its_events_record_counts_from_its_own_time():
    taking = intake(Fields(id="tx", time="at", label="y"), label_time="known")
    content = {"tx": 7, "at": 1_600_000_000, "size": 2, "y": 1, "known": 1_600_086_400}
    times = [entry[2] for entry in taking.event(record(content), NOW)]
    assert times == [1_600_000_000_000, 1_600_086_400_000]


@pytest.mark.parametrize(("count", "kept"), [(60, 60), (1_000, 20)])
def test_an_answer_of_many_classes_keeps_the_probability_of_the_positive_one(count, kept):
    proba = {f"c{n}": 2 * (n + 1) / count / (count + 1) for n in range(count)}
    answer = record({"id": 1, "y": "c9", "proba": proba, "examples": 5, "learner": "hybrid"})
    ((*_, served),) = intake(Fields("y", "tx"), positive="c0").answer(answer, NOW)
    stored = json.loads(served)["proba"]
    assert stored["c0"] == proba["c0"]
    assert len(stored) >= kept
    assert stored == pytest.approx({name: proba[name] for name in stored}, rel=1e-3)
    assert 3 * len(served) < MAX_ANSWER_BYTES


def test_one_stray_binary_key_does_not_make_integers_of_keys_in_text():
    keys = [b"\xff\0\0\1", *(b"%d" % id for id in range(1_000, 1_100))]
    reader = RecordReader(MessageLimits(), sample_keys=lambda topic: keys)
    taking = Intake(Job.from_options(events_topic="events", id="tx", **CHARGEBACKS), reader)
    hashes = [taking.label(record({}, key), NOW)[0][0] for key in keys]
    assert hashes == list(map(hash_id, [-16_777_215, *range(1_000, 1_100)]))


@pytest.mark.parametrize(
    ("topic", "refused", "is_label"),
    [
        ("labels", record({"tx": 7, "y": "ture"}), True),
        ("labels", record({"tx": 7, "y": True, "at": "soon"}), True),
        ("labels", record({"tx": 7, "verdict": True}), True),
        ("labels", FakeRecord(b"\xff{", stream=b"7"), True),
        ("posted", record({"id": 7, "y": "ture"}, b"events"), True),
        ("labels", record({"tx": 7, "y": None}), False),
        ("labels", record({"y": "ture"}), False),
        ("events", record({"tx": 7, "at": "soon"}, b"7"), False),
    ],
)
def test_a_refused_label_still_names_its_event(topic, refused, is_label):
    taking = intake(
        Fields("y", "tx", time="at"), labels_topic="labels", default_label="false", after="1d"
    )
    with pytest.raises(InvalidInputError):
        {"labels": taking.label, "posted": taking.posted, "events": taking.event}[topic](
            refused, NOW
        )
    entries = [(key, kind, y) for key, kind, *_, y, _ in taking.refused_label(refused, topic, NOW)]
    assert entries == [(hash_id(7), LABEL, REFUSED_LABEL)] * is_label
