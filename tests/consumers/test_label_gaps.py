"""Tests that a relay gives no default label where the labels are incomplete."""

import json
from itertools import count
from random import Random

import pytest

from iblds.job.entries import REFUSED_LABEL
from iblds_consumers.relay.join.watermarks import WatermarkGenerator
from tests.consumers.relays import DAY, WAIT, Relay, answer, event, label

HOUR = DAY // 24
RANDOM = Random(0)
TIMES = [100 * DAY + id * DAY // 50 for id in range(3_000)]
EVENTS = [event(id, time) for id, time in enumerate(TIMES)]
LABELS = {
    id: label(id, time + RANDOM.randrange(3 * DAY))
    for id, time in enumerate(TIMES)
    if RANDOM.random() < 0.3
}


def labels_between(first_day, end_day):
    return [entry for entry in LABELS.values() if first_day * DAY <= entry[2] < end_day * DAY]


def live(relay, entries, first_day=100, end_day=164):
    """Sends two days of entries in each step. A step lasts so long that its grace is over."""
    for day in range(first_day, end_day, 2):
        relay.wall_clock_ms += 20_000
        relay.take(*(entry for entry in entries if day * DAY <= entry[2] < (day + 2) * DAY))
    return relay


def wrong(relay):
    return [id for id, y in relay.learned if y != (id in LABELS)]


def missing(relay):
    return relay.joins[0].progress.missing_labels


@pytest.mark.parametrize("is_history", [True, False])
def test_no_wait_ends_in_an_outage_and_labels_that_are_sent_later_are_learned(is_history):
    random, entries = Random(1), EVENTS + labels_between(0, 125)
    relay = Relay(crashes=lambda step: random.random() < 0.1)
    (relay.take(*entries) if is_history else live(relay, entries)).idle(25)
    assert (wrong(relay), missing(relay).cause) == ([], "silence")
    assert 700 < len(relay.learned) < 850
    relay.take(*labels_between(150, 999)).idle(5).take(*labels_between(125, 150)).idle(25)
    assert (wrong(relay), len(relay.learned), missing(relay)) == ([], 3_000, None)


def test_a_backlog_of_labels_counts_although_it_is_stamped_after_their_waits():
    backlog = [(*entry[:2], 140 * DAY, *entry[3:]) for entry in labels_between(120, 140)]
    relay = live(Relay(), EVENTS + labels_between(0, 120) + backlog + labels_between(140, 999))
    assert (wrong(relay.idle(25)), len(relay.learned)) == ([], 3_000)


def test_a_backlog_counts_also_if_the_labels_stopped_before_their_rate_was_known():
    first = sorted(LABELS.values(), key=lambda entry: entry[2])[:12]
    backlog = [
        (*entry[:2], 115 * DAY, *entry[3:])
        for entry in labels_between(0, 115)
        if entry not in first
    ]
    relay = live(Relay(), EVENTS + first + backlog + labels_between(115, 999))
    assert (wrong(relay.idle(25)), len(relay.learned)) == ([], 3_000)


@pytest.mark.parametrize(
    ("first_day", "is_history"),
    [(0, True), (120, True), (120, False)],
    ids=["a shorter retention", "a past outage", "a live outage"],
)
def test_the_events_whose_labels_were_lost_are_left_out_with_their_positives(first_day, is_history):
    entries = EVENTS + labels_between(0, first_day) + labels_between(135, 999)
    relay = Relay()
    (relay.take(*entries) if is_history else live(relay, entries)).idle(50)
    days = {TIMES[id] // DAY for id, _ in relay.learned}
    assert len(wrong(relay)) <= 1, "the sample of delays may miss the very longest"
    assert days >= {*range(100, first_day - 4), *range(136, 160)}
    assert days.isdisjoint(range(first_day, 134))
    assert relay.counts["incomplete_events"] + len(relay.learned) == 3_000


def test_even_a_few_labels_that_retention_deleted_cost_their_events():
    relay = Relay()
    relay.lost = ((130 * DAY, 130 * DAY + 12 * HOUR),)
    relay.take(*EVENTS, *labels_between(0, 130), *labels_between(130.5, 999)).idle()
    assert (wrong(relay), 100 < relay.counts["incomplete_events"] < 200) == ([], True)


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_gap_counts_for_the_events_that_came_while_the_relay_was_stopped(is_deleted):
    end_day = 130.5 if is_deleted else 140
    entries = EVENTS + labels_between(0, 130) + labels_between(end_day, 999)
    relay = Relay().take(*(entry for entry in entries if entry[2] < 126 * DAY)).take()
    relay.lost = ((130 * DAY, int(end_day * DAY)),) * is_deleted
    relay.watermarks = WatermarkGenerator(WAIT)
    relay.restart()
    relay.take(*(entry for entry in entries if entry[2] >= 126 * DAY)).idle(50)
    assert wrong(relay) == []
    assert relay.counts["incomplete_events"] + len(relay.learned) == 3_000


def test_an_accepted_silence_gives_default_labels_and_survives_a_restart():
    relay = live(Relay(), EVENTS + labels_between(0, 125), end_day=140)
    assert missing(relay)
    relay.accepted_ms = 1
    relay.take().restart()
    live(relay, EVENTS, first_day=140).idle(25)
    assert (len(relay.learned), missing(relay)) == (3_000, None)


def test_a_wait_that_most_labels_miss_gives_no_default_label_until_it_is_raised():
    relay = Relay(wait=180_000).take(*EVENTS, *LABELS.values()).idle()
    assert (relay.learned, missing(relay).cause) == ([], "late_labels")
    relay.wait, relay.watermarks = WAIT, WatermarkGenerator(WAIT)
    relay.restart()
    assert (wrong(relay.idle()), len(relay.learned)) == ([], 3_000)


def test_a_compacted_table_that_lost_the_creates_of_its_positives_teaches_neither_class():
    entries = [label(id, TIMES[id]) if id % 10 == 5 else EVENTS[id] for id in range(500)]
    entries += [label(id, TIMES[id], b"false") for id in range(500) if id % 10 != 5]
    assert Relay().take(*entries).idle().learned == []


def test_an_event_whose_last_label_was_refused_is_left_out():
    relay = Relay().take(*(event(id, DAY) for id in range(4)), label(2, DAY, b"false"))
    relay.take(*(label(id, 3 * DAY, REFUSED_LABEL) for id in (1, 2, 3))).take(label(3, 2 * DAY))
    assert sorted(relay.idle(25).learned) == [(0, False), (3, True)]
    assert relay.counts["refused_label_events"] == 2


def test_a_feed_whose_labels_are_all_refused_is_missing():
    refused = [(*entry[:5], REFUSED_LABEL, None) for entry in labels_between(125, 999)]
    relay = Relay().take(*EVENTS, *labels_between(0, 125), *refused).idle(25)
    assert (wrong(relay), missing(relay).cause) == ([], "silence")


def test_a_shorter_wait_keeps_the_labels_that_are_known():
    relay = Relay().take(event(1, DAY), label(1, 8 * DAY), event(2, 9 * DAY)).take()
    relay.wait, relay.watermarks = DAY, WatermarkGenerator(DAY)
    relay.restart()
    assert relay.idle().learned == [(1, True), (2, False)]


def test_old_events_wait_for_the_labels_that_follow_them():
    relay = Relay().take(event(0, 200 * DAY)).idle()
    relay.take(event(1, DAY), event(2, DAY)).idle(10).take(label(1, 2 * DAY)).idle(12)
    assert sorted(relay.learned) == [(0, False), (1, True), (2, False)]


def test_a_local_time_that_is_read_as_utc_does_not_cut_the_wait_short():
    relay = Relay(wait=3 * HOUR)
    relay.lag_ms = 5 * HOUR
    assert relay.take(event(1, relay.wall_clock_ms - 5 * HOUR)).idle(30).learned == []
    relay.wall_clock_ms += 3 * HOUR
    assert relay.idle().learned == [(1, False)]


def test_an_outage_of_both_topics_teaches_nothing_wrong():
    entries = EVENTS + labels_between(0, 999)
    relay = live(Relay(), entries, end_day=130).idle(25)
    assert (wrong(relay), missing(relay).cause) == ([], "silence")
    assert 26 * 50 < len(relay.learned) < 28 * 50
    live(relay, entries, first_day=130).idle(25)
    assert (wrong(relay), len(relay.learned), missing(relay)) == ([], 3_000, None)


def test_a_backlog_after_an_outage_of_both_topics_counts_although_it_is_stamped_late():
    relay = live(Relay(), EVENTS + labels_between(0, 130), end_day=130).idle(25)
    backlog = [entry for id, entry in LABELS.items() if TIMES[id] < 130 * DAY <= entry[2]]
    stamped = [(*entry[:2], 150 * DAY + n, *entry[3:]) for n, entry in enumerate(backlog)]
    relay.take(*stamped, event(9_999, 150 * DAY)).idle(25)
    assert (wrong(relay), len(relay.learned), missing(relay)) == ([], 1_501, None)


def hourly(relay, labels, end_hour, first_hour=0):
    """Sends 50 events a day, hour by hour."""
    for hour in range(first_hour, end_hour):
        start = 100 * DAY + hour * HOUR
        relay.wall_clock_ms += 20_000
        relay.take(*(entry for entry in EVENTS + labels if start <= entry[2] < start + HOUR))
    return relay


def test_a_short_wait_does_not_end_before_the_gap_is_found():
    labels = [label(id, TIMES[id] + 60_000) for id in LABELS if TIMES[id] < 105 * DAY]
    relay = hourly(Relay(wait=HOUR), labels, 7 * 24)
    assert missing(relay).cause == "silence"
    assert len(wrong(relay)) <= 3
    assert len(relay.learned) > 240


def test_a_doubtful_silence_ends_although_the_events_have_stopped():
    labels = [label(id, TIMES[id] + 60_000) for id in LABELS if TIMES[id] < 105 * DAY]
    relay = hourly(Relay(wait=HOUR), labels, 5 * 24 + 10).idle(25)
    held = 5 * 50 + 21 - len(relay.learned)
    relay.wall_clock_ms += 2 * DAY
    assert (held > 5, len(relay.idle().learned), missing(relay)) == (True, 5 * 50 + 21, None)


def test_one_of_four_relays_finds_a_gap_as_soon_as_a_single_relay():
    class OneOfFour(Relay):
        partition_count = 4 * Relay.partition_count

    labels = labels_between(0, 120) + labels_between(120.75, 999)
    relay = OneOfFour().take(*(entry for entry in EVENTS + labels if entry[2] < 120 * DAY))
    assert missing(hourly(relay, labels, 20 * 24 + 3, 20 * 24)) is None
    assert missing(hourly(relay, labels, 20 * 24 + 14, 20 * 24 + 3)).cause == "silence"
    later = (entry for entry in EVENTS + labels if entry[2] >= 120 * DAY + 14 * HOUR)
    assert (wrong(relay.take(*later).idle(50)), missing(relay)) == ([], None)


def with_backlog(stop_ms, back_ms, interval_ms=1):
    """Each label takes a minute. Those of an outage are sent after it, and stamped then."""
    times = count(back_ms, interval_ms)
    return [
        label(id, next(times) if stop_ms <= TIMES[id] + 60_000 < back_ms else TIMES[id] + 60_000)
        for id in LABELS
    ]


@pytest.mark.parametrize(("hours", "interval_ms"), [(12, 1), (30, 600_000)])
def test_a_backlog_counts_after_a_short_outage_and_when_it_comes_slowly(hours, interval_ms):
    labels = with_backlog(103 * DAY, 103 * DAY + hours * HOUR, interval_ms)
    relay = hourly(Relay(wait=HOUR), labels, 5 * 24)
    assert (len(wrong(relay)) <= 2, len(relay.learned) > 230) == (True, True)
    assert relay.counts["late_labels"] == len(wrong(relay))


def test_a_backlog_that_is_read_before_its_gap_is_found_is_not_counted_as_late():
    labels = with_backlog(103 * DAY, 105 * DAY)
    relay = hourly(Relay(wait=HOUR), labels, 3 * 24)
    relay.watermarks = WatermarkGenerator(HOUR)
    relay.restart()
    relay.take(*(entry for entry in EVENTS + labels if 103 * DAY <= entry[2] < 107 * DAY)).idle(50)
    assert (wrong(relay), len(relay.learned), relay.counts["late_labels"]) == ([], 350, 0)
    assert relay.counts["joined_labels"] == relay.counts["labels"]


@pytest.mark.parametrize("last_day", [0, 101], ids=["never started", "stopped early"])
def test_a_slow_job_needs_no_thousand_events_to_miss_its_labels(last_day):
    labels = [label(id, TIMES[id] + 60_000) for id in LABELS]
    sent = [entry for entry in labels if entry[2] < last_day * DAY]
    relay = live(Relay(wait=2 * DAY), EVENTS + sent, end_day=110)
    assert (wrong(relay), missing(relay).cause) == ([], "no_labels")
    live(relay.take(*labels[len(sent) :]), EVENTS, first_day=110).idle(25)
    assert (wrong(relay), len(relay.learned), missing(relay)) == ([], 3_000, None)


def test_a_label_that_is_sent_again_after_the_wait_is_not_late():
    relay = Relay().take(event(1, DAY), label(1, 2 * DAY)).idle(25).take(label(1, 2 * DAY))
    assert (relay.counts["late_labels"], relay.counts["repeated_labels"]) == (0, 1)


def test_the_first_events_after_a_pause_of_both_topics_open_no_gap():
    relay, ids, gaps = Relay(wait=2_000).take().take(), count(), []
    for second in range(30):
        times = range(relay.wall_clock_ms, relay.wall_clock_ms + 1_000) if second % 21 == 0 else ()
        burst = list(zip(times, ids, strict=False))
        relay.take(*(event(id, t) for t, id in burst), *(label(id, t) for t, id in burst[::20]))
        gaps.append(missing(relay))
    assert (set(gaps), len(relay.learned)) == ({None}, 2_000)


def blocking_job(labels_end_day):
    """From day 110 on, it blocks 19 of 20 positives. Returns the relay, and each step's gap."""

    class BlockingRelay(Relay):
        is_blocking = True

    def served(p, **decision):
        fields = {"y": p > 0.5, "proba": {"0": 1 - p, "1": p}, "learner": "l"} | decision
        return json.dumps(fields, separators=(",", ":")).encode()

    relay, gaps = BlockingRelay(wait=2 * DAY), []
    for day in range(100, 160, 2):
        entries = []
        for id in range((day - 100) * 50, (day - 98) * 50):
            is_positive = id % 4 == 0
            is_blocked = is_positive and day >= 110 and id % 80 != 16
            entries.append(EVENTS[id])
            if day >= 110:
                given = served(0.9, blocked=True) if is_blocked else served(0.016)
                entries.append(answer(id, given))
            if is_positive and not is_blocked and day < labels_end_day:
                entries.append(label(id, TIMES[id] + 60_000))
        relay.wall_clock_ms += 20_000
        gaps.append(missing(relay.take(*entries)))
    return relay, gaps


def test_labels_that_blocking_prevents_open_no_gap():
    relay, gaps = blocking_job(labels_end_day=160)
    assert (set(gaps), relay.counts["incomplete_events"]) == ({None}, 0)
    assert len(relay.learned) > 2_200


def test_a_job_that_blocks_still_finds_an_outage_of_its_labels():
    _, gaps = blocking_job(labels_end_day=110)
    assert gaps[-1].cause == "silence"
