"""Tests the entity history against its definition, and its limits, erasure and changelog."""

from copy import deepcopy
from math import expm1
from random import Random

import numpy as np
import pytest

from iblds.entities.encoding import entity_hashes, entity_keys
from iblds.entities.history import EntityHistory, restored_history
from iblds.entities.saved import HISTORY_FORMAT
from iblds.entities.spec import EntitySpec, Events, HistoryLimits, stream_key
from iblds_consumers.features import changelog
from iblds_consumers.features.changelog import ChangelogReader, ChangelogWriter
from iblds_consumers.features.formats import ChangelogPosition
from tests.entities import reference
from tests.entities.reference import DAY, HOUR

ENTITIES = ("card", "shop")
START = 20_000 * DAY


def spec(default=0, **options):
    return EntitySpec(ENTITIES, default_label=default, **options)


def payments(seed, count=300, cards=12):
    """Returns events, and labels as (time, id, label). Times are whole hours, so many are equal."""
    random = Random(seed)
    times = sorted(START + random.randrange(count) * HOUR for _ in range(count))
    events = [
        {
            "id": id,
            "time": time,
            "card": f"c{random.randrange(cards)}",
            "shop": f"s{random.randrange(5)}",
            "amount": random.lognormvariate(3, 1),
        }
        for id, time in enumerate(times)
    ]
    labels = [
        (event["time"] + random.randrange(48) * HOUR, event["id"], int(random.random() < 0.4))
        for event in events
        if random.random() < 0.7
    ]
    return events, labels


def as_events(events, streams=None):
    xs = [{name: event[name] for name in event.keys() - {"id", "time"}} for event in events]
    return Events(xs, [e["time"] for e in events], [e["id"] for e in events], streams)


def add(history, events, streams=None):
    history.add_events(batch := as_events(events, streams))
    return batch.xs


def ask(history, stream=None, **event):
    history.describe(batch := as_events([{"id": 0, "amount": 1.0, "shop": "s0"} | event], [stream]))
    return batch.xs[0]


def add_labels(history, labels, stream=None):
    times, ids, ys = zip(*labels, strict=True)
    history.add_labels(ids, times, ys, stream_key(stream))


def stored(history):
    return HISTORY_FORMAT.serialize(history.saved())


@pytest.mark.parametrize("default", [0, None])
def test_the_features_are_those_of_the_earlier_events_and_labels(default):
    (events, labels), history = payments(0), EntityHistory(spec(default))
    add_labels(history, labels)
    for row, (event, x) in enumerate(zip(events, add(history, events), strict=True)):
        known = {id: y for time, id, y in labels if time < event["time"]}
        expected = reference.features(event, events[:row], known, ENTITIES, default is not None)
        assert {name: x[name] for name in expected} == pytest.approx(expected, abs=2e-3), row


@pytest.mark.parametrize("seed", range(5))
def test_batching_restoring_and_queries_change_nothing(seed):
    (events, labels), random = payments(seed), Random(seed)
    events += random.sample(events, 20)
    for event in events[100:]:
        event["items"] = event["id"] % 7
    labels += [(time - 50 * HOUR, id, y) for time, id, y in labels[::9]]
    whole, parts, xs = EntityHistory(spec(None)), EntityHistory(spec(None)), []
    add_labels(whole, labels)
    add_labels(parts, labels)
    while len(xs) < len(events):
        xs += add(parts, events[len(xs) : len(xs) + random.randint(1, 40)])
        ask(parts, card="c1", time=START + 400 * HOUR, weight=3)
        parts = restored_history(HISTORY_FORMAT.deserialize(stored(parts)))
    assert (xs, stored(parts)) == (add(whole, events), stored(whole))


def test_a_query_sees_what_an_event_at_its_time_would():
    (events, labels), history = payments(1), EntityHistory(spec())
    add_labels(history, labels)
    add(history, events)
    event = {"id": 999, "time": events[-1]["time"] + 30 * HOUR, "card": "c1", "shop": "s1"}
    before = ask(history, **event | {"time": events[-1]["time"]})
    asked = ask(history, **event)
    assert asked == pytest.approx(add(history, [event | {"amount": 1.0}])[0], abs=2e-4)
    assert asked["shop.label_rate_45d"] > before["shop.label_rate_45d"]


def test_a_query_sees_a_waiting_label_in_its_pair_alone():
    history, name = EntityHistory(spec()), "card.log_count_positives_with_shop"
    add(history, [{"id": 1, "time": START, "card": "c1", "shop": "s1", "amount": 1.0}])
    add_labels(history, [(START + 5, 1, 1)])
    queries = (5, "s1"), (6, "s1"), (6, "s2")
    asked = [ask(history, time=START + ms, card="c1", shop=shop)[name] for ms, shop in queries]
    assert [round(expm1(value)) for value in asked] == [0, 1, 0]


def test_repeated_and_late_events_and_labels_count_once():
    (events, labels), random = payments(2), Random(0)
    clean, messy = EntityHistory(spec()), EntityHistory(spec())
    add_labels(clean, labels)
    add(clean, events)
    shuffled = sorted(events * 2, key=lambda event: event["time"] + random.randrange(20 * HOUR))
    add_labels(messy, labels + [(time + HOUR, id, y) for time, id, y in labels])
    add(messy, shuffled)
    last = [{"id": 999, "time": START + 400 * HOUR, "card": "c3", "shop": "s1", "amount": 5.0}]
    assert add(messy, last)[0] == pytest.approx(add(clean, last)[0], abs=1e-3)


def test_an_entity_with_very_many_events_is_counted_without_bias():
    history, count = EntityHistory(EntitySpec(("card",))), 100_000
    history.add_events(Events([{"card": "c"}], [START]))
    history.tables.entities.arrays.floats[:2, :3] = 2**25  # adding 1 would be lost in 32 bits
    history.add_events(Events([{"card": "c"} for _ in range(count)], [START] * count))
    counts = history.tables.entities.arrays.floats[1, :3]
    assert counts - 2**25 == pytest.approx([count] * 3, rel=0.05)


def test_streams_keep_apart_and_a_label_that_fits_two_events_counts_for_neither():
    history = EntityHistory(spec())
    event = {"id": 1, "time": START, "card": "c", "shop": "s", "amount": 1.0}
    add(history, [event, event, event | {"id": 2}], ["a", "b", "b"])
    add_labels(history, [(START, 1, 1), (START, 2, 1)])

    def rates():
        asked = (ask(history, stream, card="c", time=START + 1) for stream in "abc")
        return [round(x["card.label_rate_45d"], 2) for x in asked]

    assert rates() == [0, 0.33, 0]
    add(history, [event | {"time": START + 1}], ["c"])
    assert rates() == [0, 0.33, 0]
    add_labels(history, [(START, 1, 1)], "a")
    assert rates() == [0.5, 0.33, 0]
    assert [history.saved(stream).sizes()["entities"] for stream in ("a", None)] == [2, 6]


def test_an_event_with_no_entity_gets_nulls_and_spellings_are_one_entity():
    history = EntityHistory(spec(None))
    cards = ["@7", 7, 7.0, None, "N/A"]
    events = [{"id": n, "time": START, "Card": card, "shop": "s"} for n, card in enumerate(cards)]
    counts = [x["card.log_count_with_shop"] for x in add(history, events)]
    assert [count and round(expm1(count)) for count in counts] == [0, 1, 2, None, None]


def test_a_regression_gets_the_usual_label_and_survives_a_wild_one():
    history = EntityHistory(spec(None, task="regression"))
    events, _ = payments(3)
    add_labels(history, [(e["time"], e["id"], 600 if e["card"] == "c1" else 60) for e in events])
    add_labels(history, [(0, 150, 1e12)])
    add(history, events)
    means = [ask(history, card=card, time=START + 300 * HOUR) for card in ("c1", "new")]
    assert [x["card.label_mean_45d"] for x in means] == pytest.approx([600, 75], rel=0.2)


def test_past_the_limit_the_longest_idle_entities_give_way():
    history = EntityHistory(EntitySpec(("card",)), HistoryLimits(entities=1_000))
    cards = [card for new in range(3_000) for card in (f"c{new}", "regular")]
    history.add_events(Events([{"card": card} for card in cards], START + np.arange(6_000)))
    assert 950 < len(history.tables.entities) <= 1_000
    counts = [ask(history, card=card, time=START + DAY) for card in ("c0", "c2999", "regular")]
    assert [x["card.log_count_45d"] > 0 for x in counts] == [False, True, True]


def test_erasing_an_entity_leaves_no_key_of_it_and_its_late_labels_do_not_count():
    (events, labels), history = payments(4), EntityHistory(spec())
    add(history, events)
    key = entity_keys(ENTITIES, [{"card": "c1"}], None)[0, 1].tobytes()
    assert key in stored(history)
    history.erase(entity_hashes("card", ["c1"]), [])
    assert key not in stored(history)
    again = {"id": 999, "time": START + 301 * HOUR, "card": "c1", "shop": "s1", "amount": 1.0}
    add(history, [again])
    add_labels(history, labels)
    assert ask(history, card="c1", time=START + 400 * HOUR)["card.label_rate_45d"] == 0


def test_labels_that_are_taken_out_leave_the_history_of_the_others():
    (events, labels), query = payments(5), {"card": "c1", "time": START + 400 * HOUR}
    kept, whole = EntityHistory(spec(None)), EntityHistory(spec(None))
    for history, own in ((kept, labels[:100]), (whole, labels)):
        add_labels(history, own)
        add(
            history,
            [*events, {"id": 999, "card": "other", "shop": "other"} | {"time": query["time"]}],
        )
    skipped = as_events([events[id] for _, id, _ in labels[100:]])
    keys = entity_keys(ENTITIES, skipped.xs, None)
    whole.recount(keys, skipped.times_ms, [y for _, _, y in labels[100:]], -1)
    rates = [{n: v for n, v in ask(own, **query).items() if "rate" in n} for own in (kept, whole)]
    assert rates[1] == pytest.approx(rates[0], abs=1e-3)


def test_the_changelog_restores_the_history_after_any_trim(monkeypatch):
    monkeypatch.setattr(changelog, "_MIN_CHANGED_BEFORE_SWEEP", 0)
    monkeypatch.setattr(changelog, "_MIN_SWEPT_ROWS", 0)
    (events, labels), position, log = payments(6, 4_000, 900), ChangelogPosition(), []
    history = EntityHistory(spec(wait_ms=2 * DAY), HistoryLimits(entities=600, pairs=500))
    writer = ChangelogWriter(history, position)
    add_labels(history, labels)
    for start in range(0, len(events), 20):
        add(history, events[start : start + 20])
        if writer.is_sweep_due:
            writer.start_sweep()
        records, _ = writer.take_records()
        log = [record for record in log + records if int(record[0]) >= position.first]
        if start % 500 == 0:
            reader = ChangelogReader(history.spec)
            for record in log:
                reader.apply(*record)
            assert reader.has_reached(deepcopy(position))
            assert stored(reader.history) == stored(history)
    assert position.first > position.end / 2


@pytest.mark.parametrize("cards", [100, 50_000])
def test_a_commit_follows_the_change_and_not_the_size(cards):
    history = EntityHistory(EntitySpec(("card",)))
    history.add_events(Events([{"card": card} for card in range(cards)], [START] * cards))
    writer = ChangelogWriter(history, ChangelogPosition())
    history.add_events(Events([{"card": card} for card in range(20)], [START] * 20))
    assert 1_500 < sum(len(value) for _, value in writer.take_records()[0]) < 3_000
    assert writer.take_records() == ([], False)


@pytest.mark.parametrize("classes", [(1, -1), (1, 2), (2, 1), ("ok", "fraud"), (True, False)])
def test_any_two_classes_give_different_rates(classes):
    history = EntityHistory(spec(None))
    events = [{"id": n, "time": START + n, "card": f"c{n % 2}", "shop": "s"} for n in range(40)]
    add_labels(history, [(event["time"], n, classes[n % 2]) for n, event in enumerate(events)])
    add(history, events)
    rates = [
        ask(history, card=card, time=START + 99)["card.label_rate_7d"] for card in ("c0", "c1")
    ]
    assert sorted(rates) == pytest.approx([0, 1], abs=0.03)


def test_a_query_counts_a_repeated_label_once_and_an_erasure_takes_waiting_labels():
    history, event = EntityHistory(spec()), {"id": 7, "time": START, "card": "c", "shop": "s"}
    add(history, [event])
    add_labels(history, [(START + n, 7, 1) for n in range(3)])
    assert ask(history, card="c", time=START + 9)["card.label_rate_7d"] == 0.5
    assert history.erase(entity_hashes("card", ["c"]), []) == 1 + 1 + 1 + 3


def test_a_regression_whose_labels_are_all_taken_out_has_no_mean():
    history, (events, _) = EntityHistory(spec(None, task="regression")), payments(7)
    add(history, events)
    batch, targets = as_events(events), [event["amount"] for event in events]
    history.add_labelled(batch, targets)
    history.recount(entity_keys(ENTITIES, batch.xs, None), batch.times_ms, targets, -1)
    x = ask(history, card="c1", time=START + 300 * HOUR)
    assert x["card.label_mean_45d"] == pytest.approx(0, abs=0.01)
