"""Tests that a record maps to the same event in a file, on a topic and from the client."""

import json
from decimal import Decimal
from fractions import Fraction

import msgspec
import numpy as np
import pytest

from iblds import InvalidInputError
from iblds.core.events import Example, LateLabel, Query, Served, WaitingQuery
from iblds.sources.catalogue import open_source
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields, find_name
from iblds.wire.messages import encode
from iblds.wire.records import MessageLimits

ENCODINGS = pytest.mark.parametrize("serialize", [msgspec.json.encode, msgspec.msgpack.encode])


def decoder(fields=None, **limits):
    return Decoder(MessageLimits(**limits), fields or Fields())


def from_file(tmp_path, text, fields=None):
    (tmp_path / "file").write_text(text)
    return [e for _, e in open_source(str(tmp_path / "file"), fields=fields or Fields()).rows]


@ENCODINGS
@pytest.mark.parametrize("fields", [Fields(), Fields(label="outcome")])
def test_each_message_gives_its_event(serialize, fields):
    served = Served({"a": 1}, "yes", "iblds")
    for event in (Example({"a": 1}, "yes", 7), LateLabel(7, "yes"), WaitingQuery("7", served)):
        decoded = decoder(fields).event(serialize(event))
        assert (type(decoded), encode(decoded)) == (type(event), encode(event))
    assert decoder(fields).query(serialize(query := Query(1, {"a": 1}, True))) == query


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        ({"x": {"a": 1}, "y": 1.0}, Fields()),
        ({"x": {"a": 1, "zip": 7}, "y": 1, "trace": "t"}, Fields("y", categorical=("zip",))),
        ({"a": 1, "Outcome": 1.0, "order": 3}, Fields("outcome", "order")),
        ({"x": {"w": 1}, "a": 1, "outcome": 1}, Fields("outcome", ignore=("x",))),
    ],
)
def test_a_line_of_a_file_is_read_as_a_record_on_a_topic(tmp_path, record, fields):
    (example,) = from_file(tmp_path, json.dumps(record), fields)
    assert example == decoder(fields).event(json.dumps(record).encode())
    assert (example.x["a"], example.y) == (1, 1)


def test_a_flat_query_may_have_an_object_named_x():
    flat = decoder(Fields("outcome", "order", ignore=("x",)))
    assert flat.query(b'{"order": 3, "x": {"w": 1}, "a": 2}') == Query(3, {"a": 2})


@pytest.mark.parametrize("number", [Decimal("1.5"), Fraction(3, 2), np.float32(1.5)])
def test_any_kind_of_number_is_sent_as_a_number(number):
    assert decoder().event(encode(Example({"a": number}, number * 2))) == Example({"a": 1.5}, 3)


@ENCODINGS
@pytest.mark.parametrize(
    ("message", "levels"),
    [
        ({"x": {"a": [[[[[1]]]]]}, "y": 1}, 7),
        ({"x": {}, "y": 1, "truth": {"tests": [[{"a": 1}, 1]]}}, 5),
        ({"x": {}, "y": 1, "truth": {"tests": [[{"a": [[1]]}, 1]]}}, 7),
        ({"x": {}, "y": 1, "truth": {"more": [[[[[1]]]]]}}, 7),
        ({"id": 1, "awaiting": {"x": {"a": [[[[1]]]]}, "y": 1, "learner": "l"}}, 7),
    ],
)
def test_the_limit_on_nesting_holds_for_every_message(serialize, message, levels):
    assert decoder(max_nesting=levels).event(serialize(message))
    with pytest.raises(InvalidInputError, match=rf"max_nesting \({levels - 1}\)"):
        decoder(max_nesting=levels - 1).event(serialize(message))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"y": 1, "a": ' + "[" * 600 + "]" * 600 + "}", "line 1: nested past the limit of 500"),
        ('{"y": 1, "a": ' + "[" * 100_000, "line 1: nested past the limit of 500"),
        ("a,y\n1,p\n" + "9" * 200_000 + ",q\n", "line 3: a cell does not end within .* 131,072"),
        ('a,y\n1,p\n2,"q\n' + "3,p\n" * 50_000, "line 3: a quote is not closed within"),
    ],
    ids=range(4),
)
def test_a_file_past_a_limit_is_refused_with_a_clear_message(tmp_path, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        from_file(tmp_path, text)


def test_of_two_spellings_the_exact_one_is_found():
    for names in (["Amount", "amount"], ["amount", "Amount"]):
        assert find_name(["amount"], names) == "amount"
    assert find_name(["total", "amount"], ["amount", "Total"]) == "Total"
    assert find_name(["total"], ["amount"]) is None
