"""Tests what the feature stage makes of erasures, bad labels and callers' events."""

import json

import pytest

from iblds.core.erasure import Erasure
from iblds.core.events import Query
from iblds.core.values import hash_id
from iblds.entities.encoding import entity_hashes, entity_keys
from iblds.entities.history import EntityHistory
from iblds.entities.spec import EntitySpec
from iblds.job.entries import EVENT, EXAMPLE
from iblds.job.intake import AskedQuery
from iblds_consumers.features.changelog import ChangelogReader, ChangelogWriter
from iblds_consumers.features.enricher import Enricher
from iblds_consumers.features.formats import ChangelogPosition, EraseEntities, Recount
from iblds_consumers.relay.join.clock import SourceClock
from iblds_consumers.relay.join.erasures import ErasureFilter, TimedErasure

LIVE, HOUR = SourceClock(), 3_600_000


def new_enricher(task="classification"):
    history, erasures = EntityHistory(EntitySpec(("card",), task)), ErasureFilter()
    return Enricher(None, history, erasures, {}, has_streams=False), erasures


def entry(id, card, kind=EVENT, label=None):
    body = json.dumps({"id": id, "x": {"card": card}}).encode()
    return hash_id(id), kind, 1_000 + id, 1_000 + id, "s", body, label


def test_what_an_erasure_covers_does_not_count_and_its_examples_are_not_learned():
    enricher, erasures = new_enricher()
    erasures.put(0, b"key", TimedErasure(Erasure.of(values=[("card", "a")]), None, 5_000))
    entries = [entry(1, "a"), entry(2, "a", EXAMPLE, b"1"), entry(3, "b", EXAMPLE, b"1")]
    assert enricher.enrich(entries, LIVE)[1] == {1}
    assert enricher.history.saved().event_count == 1


def test_a_callers_event_counts_once_and_is_logged_as_it_was_answered():
    enricher, _ = new_enricher()
    asked = AskedQuery(Query(1, {"card": "a"}), "s", 1_001, is_event=True)
    enricher.answer([asked], LIVE, may_count=True)
    enricher.erase(EraseEntities(None, [7], []))
    (_, (*_, body, _)), _ = enricher.enrich([entry(0, "a"), entry(1, "a")], LIVE)
    assert (json.loads(body)["x"], enricher.history.saved().event_count) == (asked.query.x, 2)


def ask(enricher, *ids, may_count=True):
    asked = [AskedQuery(Query(id, {"card": "a"}), "s", 1_000 + id, is_event=True) for id in ids]
    enricher.answer(asked, LIVE, may_count=may_count)
    return [item.query.x for item in asked]


@pytest.mark.parametrize("retry", [None, "live", "in a backlog"])
def test_a_callers_event_does_not_count_itself_after_a_restart_or_a_retry(retry):
    enricher, erasures = new_enricher()
    writer = ChangelogWriter(enricher.history, ChangelogPosition())
    first, second, again = ask(enricher, 1, 2, 1)
    assert (first["card.log_count_1d"], again) == (0, first)
    reader = ChangelogReader(enricher.history.spec)
    for record in writer.take_records()[0]:
        reader.apply(*record)
    restarted = Enricher(None, reader.history, erasures, {}, has_streams=False)
    if retry:
        assert ask(restarted, 2, 1, may_count=retry == "live") == [second, first]
    logged, _ = restarted.enrich([entry(1, "a"), entry(2, "a")], LIVE)
    assert [json.loads(body)["x"] for *_, body, _ in logged] == [first, second]
    assert (reader.history.saved().event_count, len(reader.history.tables.asked)) == (2, 0)


def test_an_erasure_takes_the_features_of_an_event_that_was_never_posted():
    enricher, _ = new_enricher()
    ask(enricher, 1)
    enricher.erase(EraseEntities(None, entity_hashes("card", ["a"]).tolist(), []))
    assert len(enricher.history.tables.asked) == 0


def test_a_rollback_passes_over_a_label_that_never_counted():
    enricher, _ = new_enricher("regression")
    enricher.enrich([entry(1, "a", EXAMPLE, b"50"), entry(2, "a", EXAMPLE, b'"abc"')], LIVE)
    keys = entity_keys(["card"], [{"card": "a"}] * 2, None)
    enricher.recount(Recount(keys, [1_001, 1_002], [50, "abc"], -1))
    ((*_, body, _),), _ = enricher.enrich([entry(3, "a")], LIVE)
    assert abs(json.loads(body)["x"]["card.label_mean_45d"]) < 0.01


@pytest.mark.parametrize(
    ("clock", "hour"),
    [
        (SourceClock(10 * HOUR, 0, 100 * HOUR - 1), 10),
        (SourceClock(90 * HOUR, 5 * HOUR, 95 * HOUR), 95),
        (SourceClock(10 * HOUR, 0, 99 * HOUR), 100),
    ],
    ids=["a replay", "local times", "after a replay"],
)
def test_an_event_with_no_time_counts_by_the_clock_of_the_others(clock, hour):
    enricher, _ = new_enricher()
    key, kind, _, _, *rest = entry(1, "a")
    ((_, _, time_ms, *_),), _ = enricher.enrich([(key, kind, 100 * HOUR, 100 * HOUR, *rest)], clock)
    asked = AskedQuery(Query(2, {"card": "a"}), "s", 100 * HOUR, is_event=True, has_time=False)
    enricher.answer([asked], clock, may_count=True)
    assert (time_ms, enricher.history.clock_ms) == (100 * HOUR, hour * HOUR)
