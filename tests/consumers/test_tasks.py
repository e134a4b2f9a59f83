"""Tests the learner's and the metrics consumer's logic in real tasks, without a broker."""

import json
import random
from dataclasses import replace

import pytest

from iblds import SettingsError, load_learner
from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.evaluation.scorer import Scorer
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.messages import Answer, decode, encode
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import PartitionId, QueryContext, Rejection
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.join_buffer import WaitingLimits
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.learner.warnings import WAITING_FULL
from iblds_consumers.metrics.exporter import Exporter
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.state.local_store import LocalStateStore
from iblds_consumers.runtime.state.restorer import ChangelogRestorer
from iblds_consumers.runtime.tasks.cache import StreamCache
from iblds_consumers.runtime.tasks.routing import KeyRouter
from iblds_consumers.runtime.tasks.streams import PartitionStreams, WorkerResources
from iblds_consumers.runtime.tasks.task import Task
from tests.support import FakeRecord, examples_of, trained

PLACE = PartitionId("topic", 0)


def learning(spec="iblds", fields=None, **options):
    """Returns a `LearnerSupplier` with test defaults."""
    decoder = Decoder(MessageLimits(), fields or Fields())
    return LearnerSupplier(spec, "iblds", decoder, **options)


def unrestored_task(supplier=None, memory_bytes=10**9, place=PLACE, has_trail=False):
    resources = WorkerResources(StreamCache(memory_bytes), Scheduler(), has_trail=lambda: has_trail)
    return Task(
        PartitionStreams(supplier or learning(), place, LocalStateStore(), resources),
        KeyRouter(max_key_bytes=8),
    )


def new_task(supplier=None, stored=(), offset=0, **options):
    """Returns a task that is restored from the `stored` changelog records."""
    task = unrestored_task(supplier, **options)
    restorer = ChangelogRestorer(task.streams.local_store, range(len(stored)), first_length=3)
    while offsets := restorer.next_offsets:
        task.streams.add_restored(restorer.add(stored[offsets.start : offsets.stop]))
    task.streams.add_restored(restorer.damaged())
    task.resume(offset, 0)
    return task


def save(task, budget=10**9, now_ms=0):
    """Commits a checkpoint, and returns its changelog records."""
    checkpoint = task.checkpoint(budget, now_ms)
    task.mark_saved(checkpoint)
    return [record for update in checkpoint.updates.values() for record in update.records]


def feed(task, records, batch=100):
    """Processes the records in batches, and returns each output with its stream."""
    return [
        (stream, output)
        for index in range(0, len(records), batch)
        for stream, outputs in task.process(records[index : index + batch], lambda _: None)
        for output in outputs
    ]


def log_of(*messages, times=None):
    values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    return [
        FakeRecord(v, index, time=times[index] if times else 0) for index, v in enumerate(values)
    ]


def measure(outputs):
    """Returns a metrics task that has counted the scores among a learner's outputs."""
    task = new_task(MetricsSupplier())
    scores = [(stream, value) for stream, value in outputs if isinstance(value, bytes)]
    feed(
        task,
        [FakeRecord(value, index, stream.encode()) for index, (stream, value) in enumerate(scores)],
    )
    return task


def series(outputs, stream="s"):
    """Returns the metric values that a learner's outputs produce for one stream."""
    readings = measure(outputs).streams.get(stream).readings["iblds"]
    return {name if label is None else (name, label): value for name, value, label in readings}


@pytest.fixture(scope="module")
def mixed_log():
    streams = {
        name: iter(examples_of(name, 2_200, test_points=3, reports_drift=True))
        for name in ("sine2", "mixed", "means2")
    }
    order = [name for name in streams for _ in range(2_200)]
    random.Random(0).shuffle(order)
    return [
        FakeRecord(encode(next(streams[n])), index, n.encode()) for index, n in enumerate(order)
    ]


def test_both_drift_rates_see_a_shift(mixed_log):
    records = [record for record in mixed_log if record.key() == b"sine2"]
    task = new_task()
    before = feed(task, records[:1_900])
    during = before + feed(task, records[1_900:2_060])
    assert series(before, "sine2")["drift_rate", "concept"] == 0
    assert series(during, "sine2")["drift_rate", "concept"] == pytest.approx(0.1)
    assert series(during, "sine2")["drift_rate", "model"] > 0.01
    assert series(before, "sine2")["drift_rate", "model"] < 0.005
    assert series(before, "sine2")["absolute_accuracy"] > 0.85


@pytest.mark.parametrize(("spec", "task"), [("iblds", "classification"), ("hybrid", "regression")])
def test_the_batch_fast_path_equals_one_example_at_a_time(spec, task, monkeypatch):
    rng, messages = random.Random(0), []
    oddities = [{"a": None}, {"a": "text"}, {"a": 1e300}, {"c": "new"}, {"c": 1}, {"d": 1}]
    for index in range(6_000):
        x = {"a": rng.random(), "b": rng.choice([0, 2.5, True]), "c": rng.choice("pqr")}
        x |= {"d": 0} if index > 5_100 else {}
        x |= oddities[index // 1_000] if index % 1_000 == 100 else {}
        y = rng.choice([0, 1, True if index > 100 else 1] if task == "classification" else [0, 1.5])
        id = "x" * 9_999 if index == 3_700 else rng.choice([None, index])
        messages.append({"x": x, "y": y, "id": id})
    took_fast_path, add = [], Scorer.add_batch_fast
    monkeypatch.setattr(
        Scorer,
        "add_batch_fast",
        lambda *args: took_fast_path.append(add(*args)) or took_fast_path[-1],
    )
    results = []
    for batch in (7, 1_000):
        batch_task = new_task(
            learning(spec, task=task, interval=0.9 if task == "regression" else None)
        )
        outputs = feed(batch_task, log_of(*messages), batch)
        refused = [(o.record.offset(), o.reason) for _, o in outputs if isinstance(o, Rejection)]
        totals = {key: value for key, value in series(outputs).items() if "_total" in str(key)}
        results.append((batch_task.streams.get("s").to_bytes(), refused, pytest.approx(totals)))
    assert results[0][:2] == results[1][:2]
    assert results[0][2] == totals
    assert (len(refused), set(took_fast_path)) == (3, {True, False})


def test_keys_that_name_no_stream_are_refused_and_none_means_default():
    value = b'{"x": {"a": 1}, "y": 0}'
    keys = [None, b"\xff", (7).to_bytes(8), (200).to_bytes(8), b"far too long", b"default", b""]
    task = new_task()
    outputs = feed(task, [FakeRecord(value, index, key) for index, key in enumerate(keys)])
    reasons = [output.reason for _, output in outputs if isinstance(output, Rejection)]
    *binary, too_long = reasons
    assert ["not UTF-8" in reason and "iblds relay" in reason for reason in binary] == [True] * 3
    assert too_long == "the key is past max_key_bytes (8)"
    assert list(task.streams.names) == ["default"]
    assert task.streams.get("default").learner.examples == 3


def test_bad_records_alone_create_no_stream():
    task = new_task()
    assert len(feed(task, log_of(b"junk", {"x": {"a": 1}}, {"y": 1}))) == 3
    assert task.streams.names == {}


def test_other_settings_are_refused_but_another_index_is_not():
    task = new_task()
    feed(task, log_of({"x": {"a": 1}, "y": 0}))
    saved = task.streams.get("s").to_bytes()
    assert learning("iblds:index=mtree").open("s", PLACE, saved).learner.examples == 1
    with pytest.raises(SettingsError, match="of --learner iblds, not iblds:k=3"):
        learning("iblds:k=3").open("s", PLACE, saved)


def test_scores_of_long_labels_are_split_to_fit_a_record():
    outputs = feed(new_task(), log_of(*[{"x": {"a": 1}, "y": "y" * 900}] * 2_000), batch=2_000)
    assert max(len(value) for _, value in outputs) < 1_000_000
    assert series(outputs)["examples_total"] == 2_000


def test_streams_past_the_series_limit_are_counted_and_not_exported(mixed_log):
    task = measure(feed(new_task(), mixed_log[:300]))
    families = {f.name: f.samples for f in Exporter(lambda: task.streams.in_memory, 50).collect()}
    assert [sample.labels["stream"] for sample in families["iblds_examples"]] == ["means2", "mixed"]
    assert families["iblds_unexported_streams"][0].value == 1


def test_labels_that_spell_alike_share_one_probability():
    task = new_task()
    feed(task, log_of(*({"x": {"a": 1}, "y": y} for y in (1, "1", True, True))))
    (reply,) = QueryResponder(learning()).respond(
        task.streams.get("s"), log_of({"x": {"a": 1}}), QueryContext()
    )
    assert decode(reply.answer, Answer).proba == {"true": 1}


class TestLateLabels:
    """Tests the join of waiting queries with labels that arrive later."""

    @staticmethod
    def awaiting(id, served="no", learner="iblds"):
        return {"id": id, "awaiting": {"x": {"a": 1}, "y": served, "learner": learner}}

    def test_either_order_and_any_repeats_make_one_example(self):
        one, two = {"id": 1, "y": "no"}, {"id": "2", "y": "yes"}
        log = [self.awaiting(1), self.awaiting(1), one, two, two, self.awaiting(2)]
        metrics = series(feed(new_task(), log_of(*log, *log)))
        assert (
            metrics["examples_total"],
            metrics["waiting_queries"],
            metrics["waiting_labels"],
        ) == (
            2,
            0,
            0,
        )

    def test_only_the_answer_that_this_learner_served_is_scored(self):
        log = [self.awaiting(1, "yes"), self.awaiting(2, "no"), self.awaiting(3, "yes", "other")]
        metrics = series(
            feed(new_task(), log_of(*log, *({"id": n, "y": "yes"} for n in (1, 2, 3))))
        )
        assert (metrics["served_total"], metrics["served_correct_total"]) == (3, 1)
        assert (metrics["examples_total"], metrics["correct_total"]) == (3, 2)

    def test_waiting_is_bounded_in_number_and_in_age(self):
        task = new_task(learning(waiting_limits=WaitingLimits(max_waiting=2, max_wait=10)))
        log = [
            *map(self.awaiting, "abc"),
            {"id": "a", "y": 1},
            {"id": "b", "y": 1},
            *[self.awaiting("d")] * 3,
        ]
        metrics = series(feed(task, log_of(*log, times=[0, 0, 0, 0, 5_000, *[11_000] * 3])))
        assert metrics["examples_total"] == 1
        assert (metrics["expired_queries_total"], metrics["unmatched_labels_total"]) == (2, 1)
        assert metrics["waiting_queries"] == 1

    @pytest.mark.parametrize("wrong", [{"id": "x", "y": 1}, awaiting("x")])
    def test_one_record_from_the_future_ends_no_wait(self, wrong):
        supplier = learning(waiting_limits=WaitingLimits(max_wait=10))
        log = [*map(self.awaiting, "ab"), wrong, *map(self.awaiting, "cd"), {"id": "a", "y": 1}]
        log += [{"id": "b", "y": 1}, *[self.awaiting("e")] * 5]
        records = log_of(*log, times=[1, 2, 10**15, 3, 4, 5, *range(20_000, 20_006)])
        first = new_task(supplier)
        outputs = feed(first, records[:3])
        metrics = series(outputs + feed(new_task(supplier, save(first)), records[3:]))
        assert (metrics["examples_total"], metrics["expired_queries_total"]) == (1, 3)

    def test_labels_that_piled_up_in_an_outage_wait_for_their_queries(self):
        times = range(1_000, 100_000, 1_000)
        notes = [self.awaiting(time) for time in times]
        for note in notes:
            note["awaiting"]["time_ms"] = note["id"] - 500
        labels = [{"id": time, "y": 1} for time in times]
        records = log_of(*labels, *notes, times=[*times, *[100_000] * len(times)])
        task = new_task(learning(waiting_limits=WaitingLimits(max_waiting=5, max_wait=10)))
        assert series(feed(task, records))["examples_total"] == len(times)

    def test_a_label_with_no_room_is_a_dead_letter_and_displaces_none(self):
        supplier = learning(waiting_limits=WaitingLimits(max_waiting_bytes=100))
        labels = [{"id": id, "y": 1} for id in range(4)]
        records = log_of(*labels, *map(self.awaiting, range(3)), labels[3], self.awaiting(3))
        first = new_task(supplier)
        outputs = feed(first, records[:2])
        outputs += feed(new_task(supplier, save(first)), records[2:])
        (refused,) = [output for _, output in outputs if isinstance(output, Rejection)]
        assert (refused.record.offset(), "max_waiting_bytes" in refused.reason) == (3, True)
        assert series(outputs)["examples_total"] == 4

    def test_in_a_job_the_learner_starts_no_join(self):
        supplier = learning(has_relay=lambda: True)
        query = log_of({"id": 2, "x": {"a": 1}, "await_label": True})
        (reply,) = QueryResponder(supplier).respond(None, query, QueryContext())
        assert (reply.waiting_query, "posted-events" in reply.refusal) == (None, True)
        log = log_of(self.awaiting(1), {"id": 1, "y": 1}, {"id": 2, "y": 1})
        outputs = feed(new_task(supplier), log)
        (refused,) = [output for _, output in outputs if isinstance(output, Rejection)]
        assert (refused.record.offset(), "posted-labels" in refused.reason) == (2, True)
        assert (series(outputs)["examples_total"], series(outputs)["waiting_labels"]) == (1, 0)

    def test_a_bad_label_leaves_its_query_waiting(self):
        outputs = feed(new_task(), log_of(self.awaiting(1), {"id": 1, "y": 0.5}, {"id": 1, "y": 1}))
        assert sum(isinstance(output, Rejection) for _, output in outputs) == 1
        assert series(outputs)["examples_total"] == 1

    @pytest.mark.parametrize("limits", [{"max_message_bytes": 50}, {"max_nesting": 2}])
    def test_a_query_too_large_to_await_its_label_is_refused_at_once(self, limits):
        tight = replace(learning(), decoder=Decoder(MessageLimits(**limits), Fields()))
        queries = log_of(*({"id": 1, "x": {"a": 1}, "await_label": wait} for wait in (False, True)))
        plain, waiting = QueryResponder(tight).respond(None, queries, QueryContext())
        assert (plain.refusal, waiting.waiting_query) == (None, None)
        assert next(iter(limits)) in decode(waiting.answer, Answer).error

    def test_waiting_queries_survive_a_checkpoint(self):
        log, first = log_of(self.awaiting(1), {"id": 1, "y": 1}), new_task()
        feed(first, log[:1])
        assert series(feed(new_task(stored=save(first)), log[1:]))["examples_total"] == 1


def test_flat_records_give_the_same_model_as_messages():
    examples = examples_of("sine2", 300)
    fields = Fields(label="Outcome", ignore=("ts", "meta"), categorical=("zip",))
    flat = [
        e.x | {"zip": index % 3, "outcome": e.y, "TS": index, "meta": {"a": []}}
        for index, e in enumerate(examples)
    ]
    for index, example in enumerate(examples):
        example.x["zip"] = str(index % 3)
    task = new_task(learning(fields=fields))
    feed(task, log_of(*flat))
    model = STREAM_FORMAT.deserialize(task.streams.get("s").to_bytes()).model
    assert model == trained(examples)[0].to_bytes()
    assert load_learner(model).feature_kinds()["zip"] == "categorical"


def test_waiting_queries_are_bounded_in_bytes_through_a_restart():
    queries = [
        {"id": id, "awaiting": {"x": {"a": "z" * 850}, "y": 1, "learner": "iblds"}}
        for id in range(9)
    ]
    records = log_of(*queries, *({"id": id, "y": 1} for id in range(9)))
    supplier = learning(waiting_limits=WaitingLimits(max_waiting_bytes=3_000))
    first = new_task(supplier)
    outputs = feed(first, records[:5])
    second = new_task(supplier, save(first))
    metrics = series(outputs + feed(second, records[5:]))
    assert (metrics["examples_total"], metrics["expired_queries_total"]) == (3, 6)
    assert ("s", WAITING_FULL) in outputs


@pytest.mark.parametrize("option", ["ignore", "categorical", "numeric", "missing"])
def test_changed_options_for_fields_are_refused(option):
    first = new_task(learning(fields=Fields(**{option: ("b", "c")})))
    feed(first, log_of({"x": {"a": 1}, "y": 1}))
    stored = save(first)
    assert new_task(learning(fields=Fields(**{option: ("C", "b")})), stored).streams.get("s")
    with pytest.raises(SettingsError, match=f"--{option} .*in a challenger"):
        new_task(learning(fields=Fields(**{option: ("a", "b", "c")})), stored).streams.get("s")


def test_a_shadow_is_scored_on_what_it_would_have_said_before_the_label():
    x, task = {"a": 1.0}, new_task(learning("window:k=1,size=1"))
    events = (
        Example(x, "old"),
        WaitingQuery(1, Served(x, "new", "other")),
        Example(x, "new"),
        LateLabel(1, "new"),
    )
    figures = series(feed(task, log_of(*map(encode, events))))
    assert (figures["served_total"], figures["served_correct_total"]) == (1, 0)
    assert figures["correct_total"] == 1
