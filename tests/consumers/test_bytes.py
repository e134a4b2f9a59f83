"""Tests that no bytes, from a producer or from a state topic, can crash a worker."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iblds import InvalidInputError, SnapshotError, create_learner, load_learner
from iblds.learners.registry import LEARNERS
from iblds.learners.saved import MODEL_FORMAT
from iblds.storage import packing
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.messages import Answer, decode
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import JournalBuffer, PartitionId, QueryContext, Rejection
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.state.layout import MANIFEST_FORMAT, SNAPSHOT_FORMAT
from tests.learners.test_iblds import messy_stream
from tests.support import FakeRecord

PLACE = PartitionId("topic", 0)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
names = st.sampled_from(["x", "y", "id", "a", "truth", "tests", "drift", "awaiting", "version"])
anything = st.recursive(scalars, lambda i: st.lists(i, max_size=3) | st.dictionaries(names, i))
plausible = st.fixed_dictionaries(
    {},
    optional={
        "x": st.dictionaries(names, scalars),
        "y": scalars,
        "id": scalars,
        "await_label": st.booleans(),
        "explain": st.booleans(),
    },
)


def spellings(message):
    encodings = [json.dumps(message).encode()]
    try:
        return [*encodings, msgspec.msgpack.encode(message)]
    except OverflowError:
        return encodings


encoded = (anything | plausible).flatmap(lambda message: st.sampled_from(spellings(message)))
truncated = encoded.flatmap(lambda value: st.integers(0, len(value)).map(lambda n: value[:n]))
values = st.none() | st.binary(max_size=40) | encoded | truncated


@settings(max_examples=250)
@given(st.lists(values, min_size=1, max_size=6), st.sampled_from([Fields(), Fields(label="y")]))
def test_any_record_is_learned_answered_or_refused(contents, fields):
    supplier = LearnerSupplier("iblds", "iblds", Decoder(MessageLimits(), fields))
    records = [FakeRecord(value, offset) for offset, value in enumerate(contents)]
    stream, metrics = supplier.open("s", PLACE, None), MetricsSupplier().open("s", PLACE, None)
    scores = [
        FakeRecord(output)
        for output in stream.process(records, JournalBuffer(0))
        if isinstance(output, bytes)
    ]
    assert list(metrics.process(scores, JournalBuffer(0))) == []
    assert len(list(metrics.process(records, JournalBuffer(0)))) == len(records)

    saved = stream.to_bytes()
    assert supplier.open("s", PLACE, saved).to_bytes() == saved
    replies = list(QueryResponder(supplier).respond(stream, records, QueryContext()))
    assert len(replies) == len(records)
    for reply, value in zip(
        sorted(replies, key=lambda reply: reply[0].offset()), contents, strict=True
    ):
        if value is None:
            assert reply == Rejection(reply.record, "tombstone", is_dead_letter=False)
        else:
            assert decode(reply.answer, Answer).error == reply.refusal
    assert stream.to_bytes() == saved


def test_what_could_not_be_stored_never_reaches_a_checkpoint():
    huge = 10**20
    messages = [
        {"x": {"a": huge}, "y": 1},
        {"id": 1, "awaiting": {"x": {"a": huge}, "y": None, "learner": "l"}},
        {"id": 2, "awaiting": {"x": {"a": [huge]}, "y": None, "learner": "l"}},
        {"id": 3, "awaiting": {"x": {}, "y": huge, "learner": "l"}},
        *[{"x": {"c": "u"}, "y": 1}] * 200,
        *[{"x": {"C": "u"}, "y": 1}] * 54,
        {"x": {"c": "u", "C": 1}, "y": 1},  # earlier probes now have text in a numeric feature
    ]
    records = [
        FakeRecord(json.dumps(message).encode(), index) for index, message in enumerate(messages)
    ]
    stream = LearnerSupplier("iblds", "iblds", Decoder(MessageLimits(), Fields())).open(
        "s", PLACE, None
    )
    refused = []
    for part in (records[:4], records[4:]):
        refused += [
            out.record.offset()
            for out in stream.process(part, JournalBuffer(0))
            if type(out) is Rejection
        ]
        assert stream.to_bytes()
    assert (refused, stream.learner.examples) == ([1, 2, 3], 256)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"", "empty"),
        (b"[1]", "not a JSON object"),
        (b"\xc1", "not a JSON object"),
        (b'{"x": {"a": "\\ud800"}, "y": 1}', "not a JSON object"),
        (b'{"x": 3, "y": 1}', "`x`"),
        (b'{"x": {}, "y": 1, "version": 2}', "version 1 only"),
        (b'{"x": {}, "y": 1, "z": ' + b"[" * 40 + b"]" * 40 + b"}", "max_nesting"),
        (b'{"x": {"a": ' + b"[" * 100_000 + b"}", "max_nesting"),
        (b"\x81\xa1z" + b"\x91" * 100_000, "max_nesting"),
        (b"\x81\xa1z\xdd\xff\xff\xff\xff", "not a JSON object"),
        (b" " * 300_000, "max_message_bytes"),
    ],
    ids=range(11),
)
def test_a_refusal_names_its_cause(value, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Decoder(MessageLimits(), Fields()).event(value)


@pytest.mark.parametrize(
    "value",
    [b' {"x": {"a": 1}, "y": 2}', b'\xef\xbb\xbf{"x": {"a": 1}, "y": 2, "note": [NaN]}'],
)
def test_spaces_byte_order_marks_and_unknown_fields_are_accepted(value):
    message = Decoder(MessageLimits(), Fields()).event(value)
    assert (message.x, message.y) == ({"a": 1}, 2)


@pytest.fixture(scope="module", params=LEARNERS)
def model(request):
    learner = create_learner(request.param)
    learner.test_then_train(*zip(*messy_stream(130, seed=2), strict=True))
    return learner.to_bytes()


@settings(max_examples=40)
@given(st.data())
def test_a_cut_or_flipped_model_is_refused(model, data):
    index = data.draw(st.integers(0, len(model) - 1))
    flipped = (
        model[:index] + bytes([model[index] ^ data.draw(st.integers(1, 255))]) + model[index + 1 :]
    )
    for damaged in (model[:index], flipped):
        with pytest.raises(SnapshotError):
            load_learner(damaged)


@settings(max_examples=120)
@given(st.data())
def test_damage_behind_a_valid_checksum_is_refused_or_harmless(model, data):
    saved = MODEL_FORMAT.deserialize(model)
    name = data.draw(
        st.sampled_from(sorted(name for name in saved.arrays if saved.arrays[name].size))
    )
    content = saved.arrays[name].reshape(-1).view("u1")
    index = data.draw(st.integers(0, (len(content) - 1) // 8)) * 8
    content[index : index + 8] = list(data.draw(st.binary(min_size=8, max_size=8)))[
        : len(content) - index
    ]
    try:
        learner = load_learner(MODEL_FORMAT.serialize(saved))
    except SnapshotError:
        return
    predicted = learner.test_then_train(*zip(*messy_stream(20, seed=4), strict=True))
    assert set(predicted) <= {0, 1, 2, None}


@given(st.binary(max_size=60), st.sampled_from([MODEL_FORMAT, SNAPSHOT_FORMAT, MANIFEST_FORMAT]))
def test_arbitrary_bytes_are_no_snapshot(junk, kind):
    for data in (junk, b"iblds" + kind.tag + b"\0\1" + junk):
        with pytest.raises(SnapshotError):
            kind.deserialize(data)


def test_a_newer_format_asks_for_an_upgrade(model):
    with pytest.raises(SnapshotError, match=r"version 99 .* upgrade iblds"):
        load_learner(model[:9] + b"\0\x63" + model[11:])


def test_large_values_are_packed_as_msgpack_would(monkeypatch):
    table = np.arange(1_200_000.0).reshape(600, 2_000)
    value = {"arrays": {"table": table, "part": table[:, ::2], "few": table[0]}, "n": [1, None]}
    value |= {"blob": bytes(5_000_000), "pair": (7, bytes(4_000_000))}
    in_pieces = packing.pack(value)
    monkeypatch.setattr(packing, "_LARGE", 10**9)
    is_same = in_pieces == packing.pack(value)
    assert is_same
