"""Tests that a relay's join writes provisional examples, and that a learner learns from them."""

import json
from collections import Counter
from random import Random

import pytest

import iblds
from iblds.core.erasure import Erasure
from iblds.core.values import hash_id
from iblds.errors import NothingToLearnError
from iblds.job.entries import EVENT, LABEL, REFUSED_LABEL
from iblds.serving.job_interface import LearnedUntil
from iblds.wire.envelopes import unwrap
from iblds_consumers.contract import JournalBuffer, QueryContext
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.relay.join import partition as join_module
from iblds_consumers.relay.join import watermarks
from iblds_consumers.relay.join.erasures import TimedErasure
from iblds_consumers.relay.join.progress import JOIN_FORMAT
from tests.consumers.relays import DAY, WAIT, Relay, event, label
from tests.consumers.test_figures import learn, learning
from tests.consumers.test_warnings import PLACE, records
from tests.support import FakeRecord

HYBRID, START = "hybrid:size=500,window=2000", 100 * DAY


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(watermarks, "GRACE_MS", 0)


def started(**options):
    """Returns a relay that has started on empty topics."""
    return Relay(**options).take().take()


def early(relay):
    return [
        (example["id"], example["y"], example.get("labelled_ms")) for example in relay.provisional
    ]


def test_each_event_and_each_report_is_written_once_through_crashes(monkeypatch):
    monkeypatch.setattr(join_module, "_IDS_PER_ROUND", 3)
    random, entries, expected = Random(0), [], []
    for id in range(200):
        entries.append(event(id, time := START + id * DAY // 4))
        expected.append((id, False))
        if (delay := random.choice([None, -1, 0, 3, 7, 12])) is not None:
            entries += [label(id, time + delay * DAY)] * random.choice([1, 2])
            expected += [(id, True)] * (delay < 12)
        if random.random() < 0.1:
            entries.append(event(id, time + DAY))
    entries.sort(key=lambda entry: entry[2])
    relay = started(crashes=lambda step: random.random() < 0.2)
    for start in range(0, len(entries), 5):
        relay.take(*entries[start : start + 5])
    assert sorted(example[:2] for example in early(relay.idle())) == expected
    order = {}
    for message in map(json.loads, relay.values):
        example = message.get("provisional", message)
        assert example["time_ms"] == START + example["id"] * DAY // 4
        assert example.get("labelled_ms", example["time_ms"]) >= example["time_ms"]
        order.setdefault(example["id"], []).append(("x" in message, "labelled_ms" in example))
    assert all(kinds == sorted(kinds) and kinds[-1][0] for kinds in order.values())


def test_in_a_history_only_the_waiting_events_are_provisional_and_they_come_last():
    entries = [event(id, START + id * DAY) for id in range(30)]
    entries += [label(id, START + (id + 2) * DAY) for id in range(0, 28, 3)]
    Random(0).shuffle(entries)
    relay = Relay().take(*entries).take()
    assert [b"provisional" in value for value in relay.values] == [False] * 20 + [True] * 13
    assert early(relay)[:4] == [
        (20, False, None),
        (21, False, None),
        (21, True, START + 23 * DAY),
        (22, False, None),
    ]


def test_the_events_that_wait_at_an_upgrade_get_theirs_once():
    relay = started().take(event(1, START), event(2, START + 12 * DAY), label(2, START + 12 * DAY))
    relay.take()
    progress = list(map(JOIN_FORMAT.deserialize, relay.stored))
    for stored in progress:
        stored.done = tuple(stored.done)[:3]  # as release 0.2 wrote it
    relay.stored, relay.provisional = list(map(JOIN_FORMAT.serialize, progress)), []
    relay.restart()
    assert early(relay.take().take()) == [(2, False, None), (2, True, START + 12 * DAY)]
    assert relay.idle().learned == [(1, False), (2, True)]


def test_a_label_or_an_untimed_event_in_the_future_does_not_move_the_models_clock():
    untimed = (*event(3, 900 * DAY)[:3], 900 * DAY, *event(3, 0)[4:])
    relay = started().take(event(1, START), event(2, START + DAY), label(1, START + 9 * DAY))
    relay.is_replay = True
    relay.take(untimed, label(3, 900 * DAY))
    assert early(relay) == [(1, False, None), (1, True, START + DAY), (2, False, None)]


def test_only_a_label_that_changes_the_outcome_is_a_report():
    relay = started().take(event(1, START), event(2, START + 5 * DAY), label(1, START, b"false"))
    for day, y in ((2, b"true"), (3, b"true"), (1, b'"other"'), (4, b'"other"')):
        relay.take(label(1, START + day * DAY, y))
    assert early(relay)[2:] == [(1, True, START + 2 * DAY), (1, "other", START + 4 * DAY)]


def test_an_event_that_will_not_be_learned_gets_none():
    relay = started()
    relay.erasures.put(0, b"key", TimedErasure(Erasure.of([1]), None, 6))
    relay.take(*(event(id, START) for id in (1, 2, 3)), label(2, START, REFUSED_LABEL))
    assert early(relay.take(label(1, START))) == [(3, False, None)]
    assert started(default=None).take(event(1, START)).take().provisional == []


def test_no_other_reader_takes_one_for_an_example():
    (message,) = map(json.loads, started().take(event(1, START)).values)
    assert message.keys() == {"provisional"}
    with pytest.raises(NothingToLearnError):
        unwrap(message)


def payments(days, risk, per_day=300):
    """Returns the entries of each day. A fraud is reported within two days."""
    random, by_day = Random(0), [[] for _ in range(days + 2)]
    for id in range(days * per_day):
        time, x = START + id * DAY // per_day, {"shop": f"s{random.randrange(5)}", "n": id % 7}
        query = json.dumps({"id": id, "x": x}).encode()
        by_day[id // per_day].append((hash_id(id), EVENT, time, 1, "s", query, None))
        if random.random() < risk(id // per_day, x["shop"]):
            time += random.randrange(2 * DAY)
            by_day[(time - START) // DAY].append(label(id, time))
    return by_day[:days]


def log_of(days, history=0):
    relay = Relay().take(*(entry for day in days[:history] for entry in day)).take()
    for day in days[history:]:
        relay.wall_clock_ms += 2_000
        relay.take(*day)
    return [FakeRecord(value, offset) for offset, value in enumerate(relay.values)]


def new_fraud(day, shop):
    return 0.4 if shop == ("s1" if day < 40 else "s2") else 0.005


@pytest.fixture(scope="module")
def first_wait():
    return log_of(payments(5, new_fraud))


def chances(log):
    learn(stream := learning(HYBRID).open("s", PLACE, None), log)
    return [stream.learner.predict_proba_one({"shop": f"s{n}", "n": 1})[True] for n in range(3)]


@pytest.mark.parametrize("history", [0, 39, 44])
def test_a_new_kind_of_fraud_is_learned_before_its_waits_end(history):
    usual, old, new = chances(log_of(payments(46, new_fraud), history))
    assert (usual < 0.05, old < 0.2, 0.1 < new < 0.7) == (True,) * 3, (usual, old, new)


def test_an_outage_of_the_labels_does_not_teach_that_fraud_has_ceased():
    days = payments(39, new_fraud)
    days[30:] = [[entry for entry in day if entry[1] != LABEL] for day in days[30:]]
    days[-1] += [label(38 * 300, START + 38 * DAY)]
    log = log_of(days)
    assert b"incomplete_until_ms" in log[-1].value()
    assert 0.25 < chances(log)[1] < 0.55


def test_a_learner_that_starts_in_mid_stream_leaves_out_the_reports_of_earlier_events():
    log = log_of(payments(36, new_fraud))
    first = next(at for at, record in enumerate(log) if b'"id": 7500,' in record.value())
    assert 0.25 < chances(log[first:])[1] < 0.55


def test_a_journal_and_any_batches_give_the_same_model():
    log, supplier = log_of(payments(14, new_fraud, per_day=100)), learning(HYBRID)
    learn(stream := supplier.open("s", PLACE, None), log[:1])
    snapshot, changes = stream.to_bytes(), JournalBuffer(10**9)
    scores = learn(stream, log[1:], size=7, changes=changes)
    learn(other := supplier.open("s", PLACE, None), log, size=5_000)
    replayed = supplier.open("s", PLACE, snapshot, changes.parts)
    assert scores
    assert stream.to_bytes() == other.to_bytes() == replayed.to_bytes()
    assert (
        stream.learner.examples == sum(b"provisional" not in record.value() for record in log) > 0
    )


def test_before_the_first_wait_ends_the_stream_is_stored_and_gives_no_answer(first_wait):
    learn(stream := (supplier := learning(HYBRID)).open("s", PLACE, None), first_wait)
    queries = records([{"x": {"shop": "s1"}, "explain": True}] * 2_000)
    outputs = list(QueryResponder(supplier).respond(stream, queries, QueryContext()))
    answer = json.loads(outputs[0].answer)
    assert (stream.is_empty, len(outputs)) == (False, len(queries))
    assert (answer["y"], answer["proba"], outputs[0].warning.kind) == (None, {}, "no_model")
    assert stream.learner.predict_proba_one({"shop": "s1"}) == {}


def test_another_learner_skips_them(first_wait):
    stream = learning().open("s", PLACE, None)
    assert (list(stream.process(first_wait, JournalBuffer(0))), stream.is_empty) == ([], True)


def test_a_refused_label_is_one_dead_letter():
    relay = started().take(event(1, START), label(1, START, b'"maybe"')).idle()
    log = [FakeRecord(value, offset) for offset, value in enumerate(relay.values)]
    outputs = learning(HYBRID).open("s", PLACE, None).process(log, JournalBuffer(0))
    assert [output.record for output in outputs if not isinstance(output, bytes)] == [log[2]]


def test_an_erasure_finds_them_in_the_journal_and_in_the_model(first_wait):
    supplier, changes = learning(HYBRID), JournalBuffer(10**9)
    stream = supplier.open("s", PLACE, None)
    learn(stream, first_wait[:1])
    learn(stream, first_wait[1:], changes=changes)
    eraser, rows = StateEraser(supplier), stream.learner.details()["sampled_rows"]
    for erasure in (Erasure.of([7]), Erasure.of(values=[("shop", "s3")])):
        assert any(eraser.mentions(erasure, part) for part in changes.parts)
        erased = supplier.open("s", PLACE, eraser.erase(erasure, stream.to_bytes()))
        assert erased.learner.details()["sampled_rows"] < rows


def test_an_imported_model_skips_those_that_it_has_learned():
    log, supplier = log_of(payments(16, new_fraud, per_day=50)), learning(HYBRID)
    learn(stream := supplier.open("s", PLACE, None), log)
    times = Counter(json.loads(record.value()).get("labelled_ms", 0) for record in log)
    until = LearnedUntil(max(times) - WAIT, START + 16 * DAY)
    saved = SavedStream(model := stream.learner.to_bytes(), imported_until=until)
    learn(imported := supplier.open("s", PLACE, STREAM_FORMAT.serialize(saved)), log)
    assert imported.learner.to_bytes() == model
    later = {"id": "new", "x": {"shop": "s1"}, "y": False, "time_ms": START + 17 * DAY}
    learn(imported, records([{"provisional": later}]))
    assert imported.learner.to_bytes() != model


def test_a_past_copy_of_the_model_predicts_no_event_whose_report_it_has_learned():
    log = log_of(payments(12, new_fraud))
    first_final = next(at for at, record in enumerate(log) if b"provisional" not in record.value())
    learn(stream := learning(HYBRID).open("s", PLACE, None), log[: first_final + 50])
    early = [json.loads(record.value())["provisional"] for record in log[:first_final]]
    reported = [example["time_ms"] for example in early if example["y"]]
    assert min(copy.start_ms for copy in stream.state().backtest.copies) > max(reported)


def test_a_past_copy_has_no_sample_and_keeps_no_category_of_an_erased_row():
    days, supplier = payments(12, new_fraud), learning(HYBRID)
    query = b'{"id":"zelda","x":{"shop":"her own"}}'
    days[9].append((hash_id("zelda"), EVENT, START + 9 * DAY, 1, "s", query, None))
    learn(stream := supplier.open("s", PLACE, None), log_of(days))
    assert b"her own" in stream.state().backtest.copies[0].model
    assert b"her own" not in StateEraser(supplier).erase(Erasure.of(["zelda"]), stream.to_bytes())
    model, x = stream.learner, {"shop": "s1", "n": 1}
    copy = iblds.load_learner(model.to_bytes_for_answers())
    assert copy.predict_proba_one(x) == model.predict_proba_one(x)
    assert copy.details()["sampled_rows"] == 0 < model.details()["sampled_rows"]
