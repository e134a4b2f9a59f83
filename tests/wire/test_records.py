"""Tests the decoding of users' records: nested fields, times, envelopes and keys."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from random import Random
from uuid import UUID

import pytest

from harness.processes import run_iblds
from iblds import InvalidInputError, Limits, create_learner
from iblds.core.events import Example
from iblds.core.nested import flatten
from iblds.core.times import parse_duration_seconds, parse_time
from iblds.errors import NothingToLearnError
from iblds.notes import in_full
from iblds.sources.catalogue import open_source
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.keys import id_in_key
from iblds.wire.records import MessageLimits
from tests.conftest import ROOT

CAPTURED = Path(__file__).parent / "captured"
MONDAY = datetime(2026, 1, 5, 14, 30, tzinfo=UTC)


def decoder(on_advice=lambda advice: None, **fields):
    fields = Fields(**{"label": "label"} | fields)
    return Decoder(MessageLimits(), fields, on_advice=on_advice)


def event(record, **fields):
    return decoder(**fields).event(json.dumps(record).encode())


def captured(name):
    """Returns the keys and values that were captured from a real Debezium connector."""
    lines = map(json.loads, (CAPTURED / f"debezium-{name}.jsonl").read_text().splitlines())
    return [
        tuple(part and json.dumps(part).encode() for part in (line["key"], line["value"]))
        for line in lines
    ]


def examples_in(folder, records, **fields):
    file = folder / "records.jsonl"
    file.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    source = open_source(str(file), fields=Fields(**fields))
    return [example for _, example in source.rows], source.origin


def test_nested_values_get_dotted_names():
    record = {
        "shop": {"place": {"city": "Oslo"}},
        "tags": ["sale", "gift", "sale"],
        "items": [{"price": Decimal("1.5")}, {"price": 2}],
        "samples": list(range(11)),
        "none": [],
        "at": time(1, 0, 30),
        "ref": UUID(int=1),
    }
    assert flatten(record) == {
        "shop.place.city": "Oslo",
        "tags.length": 3,
        "tags[gift]": 1,
        "tags[sale]": 1,
        "items.length": 2,
        "items.0.price": 1.5,
        "items.1.price": 2,
        "samples.length": 11,
        "none.length": 0,
        "at": 3_630,
        "ref": str(UUID(int=1)),
    }


@pytest.mark.parametrize("spec", ["iblds", "blend", "tests.own_models:scaled_tree"])
def test_the_library_learns_from_a_word_that_a_list_has_or_lacks(spec):
    random = Random(0)
    tags = [random.sample(["a", "b", "c", "d"], 2) for _ in range(1_500)]
    xs, ys = [{"order": {"tags": words}} for words in tags], ["a" in words for words in tags]
    predicted = create_learner(spec).test_then_train(xs, ys)
    assert predicted[-200:] == ys[-200:]


def test_unbounded_list_words_are_accepted_and_leave_room_for_other_features():
    learner = create_learner("iblds", limits=Limits(max_features=40))
    for step in range(200):
        learner.learn_one({"skus": [f"sku{step}", f"also{step}"]}, 0)
    learner.learn_one(dict.fromkeys(map(str, range(29)), 1), 0)
    assert len(learner.feature_kinds()) == 40


def test_a_record_that_holds_itself_is_refused_quickly():
    loop = {}
    loop["a"] = loop["b"] = loop
    with pytest.raises(InvalidInputError, match="100,000 fields"):
        create_learner("iblds").learn_one(loop, 0)


def test_options_name_nested_fields_and_all_within_them():
    record = {
        "outcome": {"fraud": True},
        "meta": {"ID": 7, "trace": {"a": 1}},
        "items": [{"sku": 12, "price": "2.50"}],
    }
    options = {"ignore": ("meta",), "categorical": ("items.sku",), "numeric": ("items.price",)}
    assert event(record, label="outcome.fraud", id="meta.id", **options) == Example(
        {"items.length": 1, "items.0.sku": "12", "items.0.price": 2.5}, True, 7
    )


@pytest.mark.parametrize(
    "written",
    [
        *("2026-01-05T14:30:00Z", "2026-01-05 14:30:00", "2026-01-05T14:30:00.000000000+00:00"),
        *(1767623400, 1767623400.0, 1767623400000, 1767623400000000, "1767623400000"),
    ],
)
def test_the_time_gives_the_hour_and_the_weekday(written):
    assert parse_time(written) == MONDAY
    example = event({"at": written, "label": 1}, time="at")
    assert example.x == {"at.hour": 14, "at.weekday": "mon"}


def test_the_hour_is_that_of_the_zone_written():
    assert event({"at": "2026-01-05T23:30:00-08:00", "label": 1}, time="at").x["at.hour"] == 23


@pytest.mark.parametrize("written", ["yesterday", "05/01/2026", True, 1e30])
def test_an_invalid_time_names_its_field(written):
    with pytest.raises(InvalidInputError, match=r"the time .* in 'at' "):
        event({"at": written, "label": 1}, time="at")


def test_a_table_gives_the_same_time_features(tmp_path):
    (tmp_path / "t.csv").write_text("a,label,at\n1,u,2026-01-05 14:30:00\n2,v,1767623400\n3,v,\n")
    source = open_source(str(tmp_path / "t.csv"), fields=Fields(time="at"))
    features = {"at.hour": 14, "at.weekday": "mon"}
    assert [e.x for _, e in source.rows] == [{"a": 1} | features, {"a": 2} | features, {"a": 3}]


def test_durations_are_parsed():
    spans = ["30d", "1h30m", "90", "500ms", "1.5 s", "", "soon", "-3d", "3 days"]
    assert list(map(parse_duration_seconds, spans)) == [2_592_000, 5_400, 90, 0.5, 1.5, *[None] * 4]


def test_other_timestamps_are_left_out_everywhere():
    stamps = [f"2026-01-01T00:{n // 600 % 60:02}:{n // 10 % 60:02}Z" for n in range(12_000)]
    learner = create_learner("iblds")
    learner.test_then_train(
        [{"ts": ts, "day": date.today(), "a": 1} for ts in stamps], [0] * 12_000
    )
    assert (learner.examples, learner.feature_kinds()) == (12_000, {"a": "numeric"})
    assert event({"ts": stamps[0], "due": "Jan 5, 2026", "a": 1, "label": 0}).x == {"a": 1}
    learner.learn_one(event({"ts": stamps[0], "label": 0}, categorical=("ts",)).x, 0)
    assert learner.feature_kinds()["ts"] == "categorical"


def test_numbers_as_text_need_one_option_which_is_named():
    advice = []
    record_decoder = decoder(advice.append)
    for cents in range(30):
        assert record_decoder.event(b'{"amount": "12.%02d", "label": 1}' % cents).x["amount"] != 12
    assert advice == ["'amount' holds numbers as text: name it in --numeric or --categorical"]
    assert event({"amount": "12.50", "label": 1}, numeric=("amount",)).x == {"amount": 12.5}
    with pytest.raises(InvalidInputError, match="'amount' of --numeric holds 'much'"):
        event({"amount": "much", "label": 1}, numeric=("amount",))


def test_a_mistyped_option_is_reported_once_with_the_fields_seen():
    advice = []
    record_decoder = decoder(advice.append, label="lable", ignore=("custmer",))
    for _ in range(300):
        example = record_decoder.event(b'{"customer": {"age": 3}, "label": 1}')
    assert example.why == "--label names 'lable', but the fields are customer.age, label"
    assert [text.split(",")[0] for text in advice] == [
        "--label names 'lable'",
        "--ignore names 'custmer'",
    ]
    assert all(in_full(text).endswith("the fields seen are customer.age, label") for text in advice)


def test_a_missing_id_names_the_field_sought_and_those_seen():
    envelope = {"schema": None, "payload": {"label": 1}}
    with pytest.raises(InvalidInputError, match="--id names 'tx', but the fields are label"):
        decoder(id="tx").event(json.dumps(envelope).encode())


def test_avro_without_a_registry_names_the_option():
    with pytest.raises(InvalidInputError, match=r"looks like Avro.*id 9.*--schema-registry"):
        decoder().event(b"\0\0\0\0\x09\x08keep")


def test_debeziums_logical_types_are_read():
    snapshot = captured("with-schemas")[0][1]
    assert decoder(label="is_fraud", time="booked_at").event(snapshot) == Example(
        {
            "amount": 12.5,
            "fee": 0.125,
            "merchant": "grocer",
            "details.channel": "web",
            "tags.length": 2,
            "tags[gift]": 1,
            "tags[online]": 1,
            "cutoff": 17.5 * 3_600,
            "booked_at.hour": 14,
            "booked_at.weekday": "mon",
        },
        False,
        1,
        time_ms=1767623400123,
    )


@pytest.mark.parametrize("name", ["with-schemas", "without-schemas"])
def test_only_row_changes_with_a_label_are_learned(name):
    record_decoder, outcomes = decoder(label="is_fraud"), []
    for key, value in captured(name):
        assert id_in_key(key) in (1, 2)
        try:
            example = record_decoder.event(value)
            outcomes.append((example.id, example.y))
        except NothingToLearnError as kind:
            outcomes.append(str(kind))
    assert outcomes == [
        *((1, False), "unlabelled create", "unlabelled update"),
        *((2, True), "delete", "tombstone"),
    ]


def test_a_file_of_changes_teaches_each_row_once_as_it_was_created(tmp_path):
    changes = [value and json.loads(value) for _, value in captured("with-schemas")]
    examples, origin = examples_in(tmp_path, [*changes, changes[3]], label="is_fraud")
    assert [(e.id, e.x["amount"], e.x["merchant"], e.y) for e in examples] == [
        (1, 12.5, "grocer", False),
        (2, -3.07, "grocer", True),
    ]
    assert origin.passed_over == {"create": 1, "update": 2, "delete": 1, "tombstone": 1}


def test_decimals_without_their_schema_get_a_warning(tmp_path):
    changes = [value and json.loads(value) for _, value in captured("without-schemas")]
    _, origin = examples_in(tmp_path, changes, label="is_fraud")
    assert any(
        "--ignore amount" in note and "decimal.handling.mode" in note for note in origin.notes
    )


def test_a_decimal_with_no_fraction_can_be_an_id():
    id = {"field": "id", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"fields": [id | {"parameters": {"scale": "0"}}]}
    payload = {"id": "QAAAAAAAAAE=", "a": 1, "label": 1}
    assert event({"schema": schema, "payload": payload}).id == 2**62 + 1


def test_a_value_that_contradicts_its_logical_type_is_named():
    amount = {"field": "amount", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"fields": [amount | {"parameters": {"scale": "2"}}]}
    assert event({"schema": schema, "payload": {"amount": 12.5, "label": 1}}).x == {"amount": 12.5}
    with pytest.raises(InvalidInputError, match=r"the field 'amount' holds '12\.50'"):
        event({"schema": schema, "payload": {"amount": "12.50", "label": 1}})


@pytest.mark.parametrize(
    ("key", "id"),
    [
        *((b"tx-1", "tx-1"), (b'"tx-1"', "tx-1"), (b'{"id": 4}', 4), (b"12345678", "12345678")),
        *(((7).to_bytes(8), 7), ((200).to_bytes(8), 200), ((200).to_bytes(4), 200)),
    ],
)
def test_ids_in_keys(key, id):
    assert id_in_key(key) == id


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("connect-envelope", "numeric: size"),
        ("debezium-change", "numeric: size"),
        ("debezium-decimal", "decimal.handling.mode"),
    ],
)
def test_files_with_connect_and_debezium_envelopes_are_evaluated(name, expected_text):
    file = ROOT.parent / "shared" / "inputs" / f"{name}.jsonl"
    if not file.exists():
        pytest.skip("these inputs are not part of the project")
    done = run_iblds("evaluate", file, "--json")
    assert expected_text in done.stderr
    assert json.loads(done.stdout)["examples"] == len(file.read_text().splitlines())


def from_mongodb(text):
    return {"op": "c", "source": {}, "after": text}


def in_a_json_column(text):
    schema = {"type": "struct", "fields": [{"field": "doc", "name": "io.debezium.data.Json"}]}
    return {"schema": schema, "payload": {"doc": text}}


@pytest.mark.parametrize("wrapped", [from_mongodb, in_a_json_column])
def test_json_that_comes_as_text_is_held_to_the_limit_on_nesting(wrapped):
    def nested(levels):
        return event(wrapped('{"a":' * levels + "7" + "}" * levels))

    assert list(nested(30).x.values()) == [7]
    for levels in (33, 30_000):
        with pytest.raises(InvalidInputError, match="nested past 32 levels"):
            nested(levels)


def test_late_answers_of_two_learners_are_not_read_as_a_flat_record():
    first, second = ({"y": 1, "proba": {}, "learner": name} for name in "ab")
    late = event({"id": 7, "y": 1, "served": first, "also_served": [second]}, label="y")
    assert [answer.learner for answer in (late.served, *late.also_served)] == ["a", "b"]
