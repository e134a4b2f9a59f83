"""Tests the join with a list as the pending topic, and with a crash at any step."""

from collections import Counter
from random import Random

import pytest

from iblds.core.erasure import Erasure
from iblds.core.values import hash_id
from iblds.job.entries import ANSWER, EVENT
from iblds_consumers.relay.join import index, watermarks
from iblds_consumers.relay.join import partition as join_module
from iblds_consumers.relay.join.erasures import ErasureFilter, TimedErasure
from iblds_consumers.relay.join.warnings import JoinMonitor
from tests.consumers.relays import DAY, SERVED, Relay, answer, event, label


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(watermarks, "GRACE_MS", 0)
    monkeypatch.setattr(join_module, "_IDS_PER_ROUND", 3)
    monkeypatch.setattr(join_module, "_MAX_LEAD_IDS", 7)
    monkeypatch.setattr(index, "_FULL_RUN_SIZE", 20)


@pytest.mark.parametrize("default", [b"false", None])
@pytest.mark.parametrize(("seed", "at_every_step"), [(0, True), (1, False), (2, False), (3, False)])
def test_each_event_is_learned_once_with_its_label_through_crashes(default, seed, at_every_step):
    random, arrivals, expected, late = Random(seed), [], {}, 0
    for id in range(100 if at_every_step else 300):
        time = (100 + id // 4) * DAY + id
        arrivals += [(time, event(id, time)), (time + random.choice([0, 2, 11]) * DAY, answer(id))]
        if random.random() < 0.1:
            again = time + random.randrange(1, 9) * DAY
            arrivals.append((again, event(id, again)))
        delay = random.choice([None, None, -1, 0, 3, 9, 11])
        if delay is not None:
            arrivals.append((time + delay * DAY, label(id, time + delay * DAY)))
        late += delay == 11
        if delay not in (None, 11) or default:
            expected[id] = delay not in (None, 11)
    arrivals.sort(key=lambda arrival: arrival[0])
    steps = Counter()

    def crashes(step):
        steps[step] += 1
        return steps[step] == 1 if at_every_step else random.random() < 0.15

    relays = [Relay(default), Relay(default, crashes)]
    for relay in relays:
        for start in range(0, len(arrivals), 9):
            relay.take(*(entry for _, entry in arrivals[start : start + 9]))
        relay.idle()
        assert sorted(relay.learned) == sorted(expected.items())
        assert sorted(m["id"] for m in relay.sent if "served" in m) == sorted(expected)
        assert (relay.counts["late_labels"], relay.counts["unmatched_labels"]) == (late, 0)
        assert all(log[0] is None for log in relay.log)
    assert relays[0].counts == relays[1].counts
    assert len(steps) > 100


@pytest.mark.parametrize("default", [b"false", None])
def test_history_is_learned_in_the_order_of_time(default):
    entries = [event(id, 1_000 + id * DAY) for id in range(200)]
    entries += [label(id, 1_000 + (id + id % 7) * DAY) for id in range(200)]
    Random(0).shuffle(entries)
    assert Relay(default).take(*entries).idle().learned == [(id, True) for id in range(200)]


def test_a_positive_is_not_learned_before_the_negatives_of_its_time():
    relay = Relay().take(event(1, DAY), event(2, DAY + 1), label(2, 2 * DAY), event(3, 9 * DAY))
    assert relay.take().take().learned == []
    assert relay.take(event(4, 12 * DAY)).take().learned == [(1, False), (2, True)]


def test_a_label_sent_along_with_an_old_event_is_waited_for():
    relay = Relay().take(event(1, 50 * DAY)).idle()
    relay.take(event(2, 45 * DAY)).take(label(2, 46 * DAY))
    assert relay.learned == [(1, False), (2, True)]


def test_an_idle_start_does_not_cut_short_the_waits_of_a_later_replay():
    relay = Relay().idle()
    for day in range(1, 9):
        relay.take(event(day, day * DAY))
    assert relay.take(label(1, 9 * DAY)).idle().learned[0] == (1, True)


def test_the_latest_on_time_label_wins():
    entries = [event(1, DAY), label(1, 2 * DAY), label(1, DAY, b"false"), label(1, 12 * DAY, b"0")]
    assert Relay().take(*entries).idle().learned == [(1, True)]


def test_every_repeat_of_an_id_is_counted():
    relay = Relay().take(event(1, DAY), label(1, DAY))
    for _ in range(3):
        relay.take(*[event(1, DAY)] * 700)
    assert (relay.idle().learned, relay.counts["repeated_events"]) == ([(1, True)], 2_100)


def test_a_flood_of_labels_hides_no_event():
    relay = Relay().take(*[label(1, DAY)] * 2_500, event(1, DAY), event(2, DAY), event(1, 9 * DAY))
    for day in range(10, 30):
        relay.take(event(day, day * DAY))
    assert [example for example in relay.idle().learned if example[0] == 1] == [(1, True)]


def test_labels_that_find_no_event_cause_a_warning():
    relay = Relay().take(event(1, DAY), *(label(id, DAY + 5) for id in range(1, 9)))
    (warning,) = JoinMonitor(has_default=True).warnings(relay.counts)
    assert "most labels find no event (7 of the last 8)" in warning.text
    relay.take(*(event(id, DAY) for id in range(2, 9)))
    assert (
        relay.counts["unmatched_labels"],
        list(JoinMonitor(has_default=True).warnings(relay.counts)),
    ) == (0, [])


def test_an_erasure_drops_the_events_that_were_waiting_and_no_later_one():
    def of_card(id, card, timestamp):
        query = b'{"id":%d,"x":{"card":"%b"}}' % (id, card)
        return hash_id(id), EVENT, DAY, timestamp, "s", query, None

    relay = Relay(default=None).take(of_card(1, b"A", 5), of_card(2, b"B", 5), of_card(3, b"B", 5))
    keyed = Erasure.of(values=[("CARD", "A")], secret=b"secret").without_secret()
    relay.erasures.put(0, b"a", TimedErasure(keyed, None, 6))
    relay.erasures.put(1, b"b", TimedErasure(Erasure.of([2]), None, 6))  # as 0.2 wrote it
    relay.erasures.put(2, b"c", TimedErasure(Erasure.of([3]), "another stream", 6))
    relay.erasures.add_secret(keyed.secret_id, b"secret")
    relay.take(of_card(4, b"A", 7), *(label(id, DAY) for id in (1, 2, 3, 4))).idle()
    assert sorted(relay.learned) == [(3, True), (4, True)]
    assert relay.counts["erased_events"] == 2


def test_an_erasure_is_kept_until_every_partition_has_deleted_the_events_before_it():
    erasures = ErasureFilter()
    erasures.put(0, b"key", TimedErasure(Erasure.of([1]), None, 6))
    assert list(erasures.updates(5, {0: 1, 1: 1}, {0: 1, 1: 1})) == []  # a backlog is unread
    erasures.put(1, *next(erasures.updates(7, {1: 4, 0: 3}, {})))
    assert list(erasures.updates(8, {0: 9, 1: 9}, {0: 9, 1: 3})) == []
    assert erasures.is_erased("s", 5, b'{"id":1,"x":{}}')
    erasures.put(2, *next(erasures.updates(9, {0: 9, 1: 9}, {0: 3, 1: 4})))
    assert not erasures.is_erased("s", 5, b'{"id":1,"x":{}}')


def test_each_learners_answer_is_passed_on_once():
    def answer_by(learner):
        return hash_id(1), ANSWER, 0, 0, "", b"", SERVED.replace(b'"l"', b'"%b"' % learner)

    relay = Relay(default=None).take(
        event(1, DAY), answer_by(b"a"), answer_by(b"b"), answer_by(b"a"), label(1, DAY)
    )
    relay.idle().take(answer_by(b"b"), answer_by(b"c")).idle()
    served = [[message["served"], *message.get("also_served", [])] for message in relay.sent]
    assert [[answer["learner"] for answer in answers] for answers in served] == [["a", "b"], ["c"]]


def in_stream(stream, entry):
    return (*entry[:4], stream, *entry[5:])


@pytest.mark.parametrize("default", [b"false", None])
@pytest.mark.parametrize("entries_per_step", [5, 500])
def test_streams_that_number_their_events_alike_keep_their_labels(default, entries_per_step):
    random, entries, expected = Random(0), [], {}
    for id in range(30):
        for shop, offset in (("a", 0), ("b", id % 2), ("c", 3 * DAY)):
            time = (100 + id) * DAY + offset
            entries += [in_stream(shop, event(id, time)), in_stream(shop, answer(id))]
            if (is_fraud := random.random() < 0.4) or default:
                expected[shop, id] = is_fraud
            entries += [in_stream(shop, label(id, time + DAY))] * is_fraud
    relay = Relay(default, lambda step: random.random() < 0.1, has_streams=True)
    for start in range(0, len(entries), entries_per_step):
        relay.take(*entries[start : start + entries_per_step])
    examples = [message for message in relay.idle().sent if "x" in message]
    assert sorted(((m["stream"], m["id"]), m["y"]) for m in examples) == sorted(expected.items())
    assert sum("served" in message for message in relay.sent) == len(expected)
    assert relay.counts["repeated_events"] == relay.counts["unmatched_labels"] == 0


def test_one_id_may_be_in_more_streams_than_the_limit_on_its_entries():
    devices = [f"device-{number}" for number in range(1_200)]
    events = [in_stream(device, event(1, DAY)) for device in devices]
    relay = Relay(None, has_streams=True).take(*events[:1_100]).take(*events[1_100:])
    relay.take(*(in_stream(device, label(1, DAY)) for device in devices)).idle()
    assert sorted(message["stream"] for message in relay.sent) == sorted(devices)
    assert relay.counts["repeated_events"] == relay.counts["unmatched_labels"] == 0


def test_a_label_that_names_no_stream_is_never_guessed():
    days = {("a", 1): 1, ("b", 1): 2, ("a", 2): 1, ("b", 2): 5, ("b", 3): 1}
    events = [in_stream(shop, event(id, day * DAY)) for (shop, id), day in days.items()]
    relay = Relay(has_streams=True).take(*events, *(label(id, 3 * DAY) for id in (1, 2, 3))).idle()
    learned = {(m["stream"], m["id"]): m["y"] for m in relay.sent}
    assert learned == {("a", 2): True, ("b", 2): False, ("b", 3): True}
    assert relay.counts["ambiguous_events"] == 2


def test_an_id_that_recurs_daily_does_not_keep_the_pending_topic_from_being_trimmed():
    relay = Relay()
    for day in range(1, 91):
        relay.accepted_ms = day  # this job has no labels
        relay.take(event(0, day * DAY)).take(answer(0))
    assert relay.learned == [(0, False)]
    assert sum(block is not None for log in relay.log for block in log) < 50


def test_the_recent_labels_are_judged_and_not_the_jobs_whole_life():
    relay = Relay(None).take(*(make(id, DAY) for id in range(2_300) for make in (event, label)))
    relay.take(*(label(id, DAY) for id in range(5_000, 6_500)))
    for join in relay.joins:
        assert join.progress.recent.lost > 0.8 * join.progress.recent.labels > 100
