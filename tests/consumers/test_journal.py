"""Checkpoints grow with the changes and not with the model, and restore a stream exactly."""

from dataclasses import replace
from datetime import date

import pytest

from iblds import IbldsError, SnapshotError
from iblds.core.events import Example
from iblds.limits import Limits
from iblds.serving.decision import Decision
from iblds.wire.messages import encode
from iblds_consumers.contract import JournalBuffer
from iblds_consumers.learner.join_buffer import WaitingLimits
from iblds_consumers.learner.journal import append_to_journal
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.supplier import replay_journal
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.state.layout import (
    CHUNK_BYTES,
    KeyCounts,
    Snapshot,
    StoredPartition,
    StreamRecords,
    StreamState,
)
from iblds_consumers.runtime.state.restorer import ChangelogRestorer
from tests.consumers.test_tasks import feed, learning, log_of, new_task, save, unrestored_task
from tests.support import FakeRecord, examples_of, trained

EXAMPLES = examples_of("sine2", 1_500)
LOG = log_of(*map(encode, EXAMPLES))
HOUR_MS = 3_600_000


def trickle(task, records, each=5):
    """Feeds the records with a checkpoint after every few, and returns the changelog records."""
    stored = []
    for start in range(0, len(records), each):
        feed(task, records[start : start + each])
        stored += save(task)
    return stored


def partition_of(stored):
    partition = StoredPartition()
    for record in stored:
        partition.apply(*record)
    return partition


def exported(stored):
    """Rebuilds the stream `s` from changelog records, as `iblds state export` does."""
    state = partition_of(stored).streams["s"].open()
    return replay_journal(STREAM_FORMAT.deserialize(state.base.state), state.journal)


def test_journal_entries_are_far_smaller_than_snapshots_and_export_the_latest_model():
    task, stored, snapshot_bytes = new_task(), [], 0
    for start in range(0, len(LOG), 5):
        stored += trickle(task, LOG[start : start + 5])
        snapshot_bytes += len(task.streams.get("s").to_bytes())
    assert sum(len(key) + len(value or b"") for key, value in stored) < snapshot_bytes / 10
    assert partition_of(stored).streams["s"].entries
    assert exported(stored).model == trained(EXAMPLES)[0].to_bytes()


def test_a_burst_is_written_as_a_snapshot_which_clears_the_journal():
    task = new_task()
    stored = trickle(task, LOG[:15])
    feed(task, LOG[15:])
    assert [(key, value is None) for key, value in save(task)] == [
        (b"chunk/0/s", False),
        (b"entry/0/s", True),
        (b"entry/1/s", True),
    ]
    assert len(stored) == 3


def test_a_shrinking_snapshot_clears_its_old_chunks():
    large, small = (StreamState(Snapshot(7, b"x" * size), []) for size in (3 * CHUNK_BYTES, 10))
    stored = list(StreamRecords.of(large).replacing("a/b", KeyCounts()))
    stored += StreamRecords.of(small).replacing("a/b", StreamRecords.of(large).key_counts)
    assert [key for key, value in dict(stored).items() if value] == [b"chunk/0/a/b"]
    assert partition_of(stored).streams["a/b"].open() == small


def test_a_journal_is_replayed_by_the_options_that_it_was_written_with():
    queries = [
        {"id": id, "awaiting": {"x": {"a": id}, "y": 1, "learner": "iblds"}} for id in range(9)
    ]
    log = log_of(*queries, *({"id": id, "y": 1} for id in range(9)), {"x": {"a": 1}, "y": 1})
    task = new_task()
    feed(task, log[:1])
    stored = save(task) + trickle(task, log[1:-1], each=9)
    assert len(partition_of(stored).streams["s"].entries) == 2
    stricter = learning(waiting_limits=WaitingLimits(max_waiting=1))
    successor = new_task(stricter, stored)
    assert successor.streams.get("s").learner.to_bytes() == task.streams.get("s").learner.to_bytes()
    stored += trickle(successor, log[-1:])
    assert not partition_of(stored).streams["s"].entries
    assert exported(stored).config.waiting_limits.max_waiting == 1


def test_scores_are_replayed_with_the_threshold_that_they_were_counted_by():
    scores = [
        FakeRecord(value, offset) for offset, (_, value) in enumerate(feed(new_task(), LOG, 1))
    ]
    task = new_task(MetricsSupplier(Decision("1", 0.9)))
    stored = trickle(task, scores[:1_000], each=1_000) + trickle(task, scores[1_000:1_010])
    assert partition_of(stored).streams["s"].entries
    successor = new_task(MetricsSupplier(Decision("1", 0.1)), stored)
    assert successor.streams.get("s").readings == task.streams.get("s").readings


def test_a_users_model_is_always_written_whole():
    stored = trickle(new_task(learning("tests.own_models:Majority")), LOG[:30])
    assert {key for key, _ in stored} == {b"chunk/0/s"}


@pytest.mark.parametrize("value", [date(2024, 1, 1), 2**70])
def test_a_value_that_does_not_round_trip_needs_a_snapshot(value):
    changes = JournalBuffer(1_000)
    append_to_journal([Example({"a": value}, 1)], changes)
    assert not changes.is_recording


def test_a_limit_of_twenty_digits_can_be_stored():
    stored = trickle(new_task(replace(learning(), limits=Limits(max_text=10**20))), LOG[:10])
    assert exported(stored).model == trained(EXAMPLES[:10])[0].to_bytes()


@pytest.mark.parametrize("lost", [b"chunk/0/s", b"entry/0/s"])
def test_a_lost_changelog_record_raises_an_error(lost):
    stored = [record for record in trickle(new_task(), LOG[:15]) if record[0] != lost]
    with pytest.raises(SnapshotError, match=r"stream 's': .* is missing"):
        new_task(stored=stored).streams.get("s")


def test_the_last_snapshot_of_each_hour_is_kept_with_its_journal():
    task, archived = new_task(), []
    for start, end, minute in [(0, 400, 1), (400, 900, 2), (900, 905, 3), (905, 1_500, 61)]:
        feed(task, LOG[start:end])
        if end - start > 5:
            task.streams.journals["s"].changes.force_snapshot()
        task.mark_saved(checkpoint := task.checkpoint(10**9, 5 * HOUR_MS + minute * 60_000))
        archived += checkpoint.updates["s"].replaced
    times, _, keys = zip(*(key.partition(b"/") for key, _ in archived), strict=True)
    assert set(times) == {b"%d" % (5 * HOUR_MS + 120_000)}
    records = zip(keys, (value for _, value in archived), strict=True)
    assert exported(records).model == trained(EXAMPLES[:905])[0].to_bytes()


class TestMemory:
    """Streams are evicted to the local state store, and loaded from it on demand."""

    @staticmethod
    def fleet(streams, length):
        """Returns `length` records for each of `streams` streams, one stream after another."""
        keys = [b"%d" % number for number in range(streams) for _ in range(length)]
        return [
            FakeRecord(LOG[offset % length].value(), offset, key) for offset, key in enumerate(keys)
        ]

    def test_recently_used_streams_stay_in_memory_and_evicted_ones_are_reloaded(self):
        task = new_task(memory_bytes=100_000)
        trickle(task, self.fleet(30, 20), each=50)
        in_memory = list(task.streams.in_memory)
        assert 2 <= len(in_memory) < 10
        assert in_memory == list(map(str, range(30 - len(in_memory), 30)))
        for name in map(str, range(30)):
            assert task.streams.get(name).learner.to_bytes() == trained(EXAMPLES[:20])[0].to_bytes()
        assert len(task.streams.in_memory) < 10

    def test_new_streams_count_in_full_while_checkpoints_trail_a_backlog(self):
        task, records = new_task(memory_bytes=300_000), self.fleet(20, 400)
        trickle(task, records[:400], each=400)
        feed(task, records[400:])
        in_memory = task.streams.in_memory.values()
        assert len(in_memory) > 1
        assert sum(3 * len(stream.to_bytes()) for stream in in_memory) < 300_000

    def test_a_restore_makes_the_newest_streams_available_first(self):
        stored, task = trickle(new_task(), self.fleet(30, 20), each=20), unrestored_task()
        restorer = ChangelogRestorer(task.streams.local_store, range(len(stored)), first_length=2)
        task.streams.add_restored(restorer.add(stored[restorer.next_offsets.start :]))
        assert [task.streams.needs_load(name) for name in ("29", "0", "new")] == [
            True,
            False,
            False,
        ]
        assert task.streams.get("29").learner.examples == 20
        assert [task.streams.is_available(name) for name in ("29", "0", "new")] == [
            True,
            False,
            False,
        ]

    def test_a_full_disk_is_named_and_no_stream_is_blamed(self, monkeypatch):
        task = new_task(stored=trickle(new_task(), LOG[:5]))
        local_store = task.streams.local_store
        local_store._run("PRAGMA max_page_count = 10")
        # A read can cause a write too, when SQLite frees space in its cache.
        monkeypatch.setattr(
            local_store,
            "evicted_state_of",
            lambda stream: local_store.put_evicted(stream, bytes(100_000)),
        )
        with pytest.raises(IbldsError, match=r"disk is full.*TMPDIR at a folder with room$"):
            task.streams.get("s")
