"""The metrics consumer counts stored scores of version 1, and stops at an unknown version."""

import msgspec
import pytest

from iblds import SnapshotError
from iblds.metrics.messages import VERSION
from iblds.wire.messages import encode
from tests.consumers.test_tasks import feed, learning, log_of, measure, new_task, series
from tests.formats.recorded import CHECKPOINTS


def stored_scores(folder):
    """Returns one stream's recorded scores. Both folders hold those of the same examples."""
    records = CHECKPOINTS[folder]["topics"]["scores"]
    messages = [msgspec.msgpack.decode(value) for _, key, value in records if key == b"a"]
    return [("s", encode(message | {"topic_id": "topic"})) for message in messages]


def counts(outputs):
    readings = measure(outputs).streams.get("s").readings["blend"]
    return {name if label is None else (name, label): value for name, value, label in readings}


def test_stored_scores_of_version_1_count_the_same_as_those_of_version_2():
    old, new = stored_scores("v1"), stored_scores("v2")
    found = counts(old)
    assert found["examples_total"] == 400
    assert found.items() < counts(new).items()


def test_a_replay_in_version_2_does_not_count_scores_of_version_1_again():
    old, new = stored_scores("v1"), stored_scores("v2")
    assert counts(old[:3] + new).items() >= counts(old).items()


def test_a_later_version_stops_the_worker():
    (_, stored), *_ = stored_scores("v2")
    later = msgspec.msgpack.decode(stored) | {"version": VERSION + 1, "scores": "other"}
    with pytest.raises(SnapshotError, match="upgrade iblds"):
        measure([("s", encode(later))])


def test_scores_carry_numbers():
    task = new_task(learning("tests.own_models:Stubborn", task="regression"))
    found = series(feed(task, log_of(*({"x": {"a": 1}, "y": y} for y in (4, -3.0, 1)))))
    assert (found["mae", "all"], found["rmse", "all"]) == pytest.approx((7 / 3, (25 / 3) ** 0.5))
    assert "correct_total" not in found
