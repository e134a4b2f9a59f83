"""What a release has stored must open in every later one. The files here are never rewritten."""

import json
import lzma
from pathlib import Path

import msgpack
import pytest

from iblds import load_learner
from iblds.core.values import hash_id
from iblds.entities.history import restored_history
from iblds.entities.saved import HISTORY_FORMAT
from iblds.entities.spec import Events
from iblds.job.policy import LabelPolicy
from iblds.kafka.cluster import TopicInfo
from iblds.serving.budget import Budget
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    PIECE_FORMAT,
    Import,
    Reset,
    Rollback,
)
from iblds_consumers.control.restarts import _RESTARTS
from iblds_consumers.features.formats import STAGE_COMMAND_FORMAT, STAGE_FORMAT
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.setup import SETUP_FORMAT
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT, ErasureFilter
from iblds_consumers.relay.join.guard import ACCEPTANCE_FORMAT
from iblds_consumers.relay.join.partition import Join
from iblds_consumers.relay.join.past_ids import has_past_id
from iblds_consumers.relay.join.progress import JOIN_FORMAT, SOURCE_FORMAT
from iblds_consumers.relay.join.store import PendingStore
from iblds_consumers.runtime.state.layout import Manifest, StoredPartition
from iblds_consumers.runtime.state.metadata import (
    AUDIT_RETENTION,
    CHAMPION,
    JOB_INTERFACE,
    Position,
    budget_key,
    export_key,
    position_key,
    registration_key,
)
from iblds_consumers.runtime.tasks.claims import _CLAIM_FORMAT
from tests.consumers.test_tasks import feed, new_task
from tests.support import FakeRecord

V1, V2, V3, V4 = (Path(__file__).parent / version for version in ("v1", "v2", "v3", "v4"))


def restored(file, application=None):
    return new_task(application, [(b"chunk/0/s", (V1 / file).read_bytes())])


@pytest.mark.parametrize("name", ["iblds", "blend", "window", "lwf", "twf", "knn", "selftrain"])
def test_a_model_of_version_1(name):
    learner = load_learner((V1 / f"{name}.model").read_bytes())
    assert (learner.name, learner.examples, learner.classes) == (name, 60, ["small", "big"])
    assert learner.explain_one({"size": 9, "colour": "teal"})[0].id == 59
    xs = [{"size": 0, "colour": "red"}, {"size": 9, "colour": "teal"}]
    assert learner.test_then_train(xs, ["small", "big"]) == ["small", "big"]


def test_a_model_of_version_3_has_its_job():
    learner = load_learner((V3 / "job.model").read_bytes())
    event = {"at": 1767225600, "size": 6, "shop": {"mcc": 5411}}
    assert (learner.predict_one(event), learner.predict_proba_one(event)["big"]) == ("big", 0.25)
    assert learner.job == JOB_INTERFACE.format.deserialize((V1 / "job.interface").read_bytes())


def test_a_model_of_version_4_has_a_reused_column_an_indicator_and_a_floor():
    learner = load_learner((V4 / "revised.model").read_bytes())
    assert learner.feature_kinds() == {
        "orders": "numeric",
        "size": "categorical",
        "price": "numeric",
        "orders (absent)": "numeric",
    }
    assert (learner.floor.value, learner.predict_one({"size": "s", "price": "ask"})) == (1, 9)


def test_a_model_of_version_4_finds_the_weights_of_its_words():
    learner = load_learner(lzma.decompress((V4 / "text.model.xz").read_bytes()))
    proba = learner.predict_proba_one({"subject:words": "My INVOICE, 我的发票"})
    assert proba["billing"] == pytest.approx(0.964321, abs=1e-6)


def test_a_learner_checkpoint_of_version_1():
    task = restored("learner.snapshot")
    replayed, late_label = b'{"x": {}, "y": "big"}', b'{"id": "w", "y": "big"}'
    feed(task, [FakeRecord(replayed, 60), FakeRecord(late_label, 61)])
    assert task.streams.get("s").learner.examples == 61


def test_a_metrics_checkpoint_and_scores_of_version_1():
    old, new = restored("metrics.snapshot", MetricsSupplier()), new_task(MetricsSupplier())
    for task in (old, new):
        assert feed(task, [FakeRecord((V1 / "scores.message").read_bytes(), 1)]) == []
        assert task.streams.get("s").readings["iblds"][0] == ("examples_total", 60, None)


def test_a_base_of_version_2_with_a_journal():
    """Its entries hold examples, a query that was labelled, and one that still waits."""
    task = new_task(stored=msgpack.unpackb((V2 / "learner.records").read_bytes()))
    assert task.streams.get("s").learner.examples == 63
    assert task.streams.journals["s"].entries == 2
    feed(task, [FakeRecord(b'{"id": "waits", "y": "big"}', 65)])
    (nearest, *_) = task.streams.get("s").learner.explain_one({"size": 77, "colour": "teal"})
    assert (nearest.id, nearest.y) == ("waits", "big")


def test_totals_of_version_2_with_a_journal():
    task = new_task(MetricsSupplier(), msgpack.unpackb((V2 / "metrics.records").read_bytes()))
    assert task.streams.get("s").readings["iblds"][0] == ("examples_total", 63, None)
    assert task.streams.journals["s"].entries == 2


def test_a_manifest_of_version_1():
    stored = StoredPartition()
    stored.apply(b"manifest", (V1 / "partition.manifest").read_bytes())
    assert stored.manifest() == Manifest(61, "topic", partitions=6, is_keyed=True)


def test_a_relay_goes_on_from_the_middle_of_a_step_of_version_1():
    source = SOURCE_FORMAT.deserialize((V1 / "source.progress").read_bytes())
    assert (source.position, source.history_end, source.started, source.newest) == (7, 5, 1000, 900)
    progress = JOIN_FORMAT.deserialize((V1 / "join.progress").read_bytes())
    join = Join(PendingStore(), progress, LabelPolicy(10 * 86_400_000, b"false"), ErasureFilter())
    join.load(0, (V1 / "pending.block").read_bytes())
    join.plan()
    sent = [json.loads(message) for _, _, message in join.advance(None)]
    assert [(m["id"], m["y"], "served" in m) for m in sent] == [(2, True, True), (3, False, False)]
    assert [len(rows) for rows in join.store.rows_of([hash_id(2)], progress.done.visible)] == [2]


def test_a_position_in_the_ledger_of_version_1():
    stored = (V1 / "ledger.position").read_bytes()
    assert position_key("group", 0).format.deserialize(stored) == Position("topic", 61)


def test_commands_and_notes_of_version_1():
    stored = msgpack.unpackb((V1 / "steering.records").read_bytes())
    reset, imported, rollback, forget = map(COMMAND_FORMAT.deserialize, stored["commands"])
    assert (reset, imported) == (Reset("learner", "s"), Import("learner", "s", [3], True))
    assert (rollback, PIECE_FORMAT.deserialize(stored["piece"])) == (
        Rollback("s", 1, None),
        b"state",
    )
    for erasure in (forget.erasure, ERASURE_FORMAT.deserialize(stored["erasure"]).erasure):
        assert [erasure.matches(id, {"card": card}) for id, card in ((7, 0), (8, 42), (8, 0))] == [
            1,
            1,
            0,
        ]
    assert CHAMPION.format.deserialize(stored["champion"]) == ("new", 2)
    assert registration_key("").format.deserialize(stored["card"]) == ("iblds", True, True)
    assert export_key("", "").format.deserialize(stored["copy"]) == ("topic", 1, 61, None)


def test_a_relays_progress_of_version_2_has_its_gaps():
    stored = msgpack.unpackb((V3 / "relay.records").read_bytes())
    join, source = (
        JOIN_FORMAT.deserialize(stored["join"]),
        SOURCE_FORMAT.deserialize(stored["source"]),
    )
    assert (join.missing_labels.cause, join.gaps[0].start_ms) == (
        "silence",
        join.missing_labels.start_ms,
    )
    assert (join.monitor.knows_rate, len(join.monitor.delays_ms)) == (True, 64)
    assert (source.lag_ms, source.lost) == (5, [(1, 2)])
    assert ACCEPTANCE_FORMAT.deserialize(stored["acceptance"]).time_ms == 9


def test_restarts_of_version_1():
    assert _RESTARTS.format.deserialize((V1 / "ledger.restarts").read_bytes()) == {"relay": [5]}


def test_a_learner_stream_of_version_3_and_an_export_position_of_version_2():
    saved = STREAM_FORMAT.deserialize((V3 / "learner.stream").read_bytes())
    assert (saved.learned_until, saved.imported_until) == ((5, 9), (3, 4))
    assert (saved.field_options["ignore"], saved.forwarded) == ("b", {"topic:1": 7})
    assert (saved.join_buffer.recent_times, load_learner(saved.model).examples) == ([6], 1)
    position = export_key("", "s").format.deserialize((V2 / "export.position").read_bytes())
    assert position == ("topic", 0, 1, saved.forwarded)


def test_a_learner_stream_of_version_3_has_copies_of_its_model():
    saved = STREAM_FORMAT.deserialize((V3 / "learner.copies").read_bytes())
    assert [load_learner(copy.model).examples for copy in saved.backtest.copies] == [1, 17]


def test_an_entity_history_and_its_stage_of_version_1():
    """Of three events, one has its label and one's label waits for its time."""
    history = restored_history(HISTORY_FORMAT.deserialize((V1 / "entities.history").read_bytes()))
    recount, erase = (
        STAGE_COMMAND_FORMAT.deserialize((V1 / f"{name}.entities").read_bytes())
        for name in ("recount", "erase")
    )

    def rate():
        history.describe(Events([x := {"card": "a", "amount": 20}], [history.clock_ms + 9_000]))
        return x["card.label_rate_45d"]

    assert rate() == 0.5
    history.recount(recount.keys, recount.times_ms, recount.labels, recount.sign)
    assert rate() == 0.25
    assert (history.erase(erase.entities, erase.ids), rate()) == (6, 0)
    progress = STAGE_FORMAT.deserialize((V1 / "stage.progress").read_bytes())
    assert (progress.changes.end, progress.backlog.ends) == (7, {"events": {0: 40}})


def test_a_stream_claim_of_version_1():
    claim = _CLAIM_FORMAT.deserialize((V3 / "stream.claim").read_bytes())
    assert claim == TopicInfo("topic", 6)


def test_a_stored_budget_goes_on():
    state = budget_key("").format.deserialize((V3 / "budget.state").read_bytes())
    assert (state.rate, state.events) == ((5, 86_400_000), 600)
    assert sum(slot.flags for slot in state.slots) == 9
    assert Budget(state).threshold(0.5) == pytest.approx(0.1471719)


def test_what_the_audit_trail_stored_opens():
    setup = SETUP_FORMAT.deserialize((V3 / "learner.setup").read_bytes())
    assert (setup.config.spec, setup.fields.time) == ("hybrid", "at")
    assert (setup.config.decision.budget, setup.config.decision.explore) == ("50/d", 0.02)
    assert AUDIT_RETENTION.format.deserialize((V3 / "audit.retention").read_bytes()) == 86_400_000
    past_ids = (V3 / "past.ids").read_bytes()
    assert [has_past_id(past_ids, hash_id(id)) for id in ("p1", "7", "p2")] == [True, True, False]
