"""Tests without a broker of what managed clusters require: quotas, topic ids and settings."""

import logging
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, Uuid

from iblds.kafka.cluster import Cluster, TopicInfo
from iblds.kafka.topic_validation import (
    TopicKind,
    check_cleanup_policy,
    check_replication,
    check_retention_and_size,
)
from iblds.kafka.topics import ensure_topic
from iblds.wire.messages import encode
from iblds_consumers.contract import UNKNOWN_TOPIC_ID, PartitionId, may_be_same_topic
from iblds_consumers.metrics.exporter import Exporter
from iblds_consumers.runtime.settings import WorkerSettings
from iblds_consumers.runtime.state.budget import CheckpointBudget
from iblds_consumers.runtime.state.checkpoints import Checkpointer
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from tests.consumers.test_tasks import feed, log_of, measure, new_task, series
from tests.support import examples_of


def scores_under(topic_id):
    task = new_task(place=PartitionId(topic_id, 0))
    return feed(task, log_of(*map(encode, examples_of("sine2", 200))))


@pytest.mark.parametrize(
    ("ids", "counted"),
    [([UNKNOWN_TOPIC_ID, "real", UNKNOWN_TOPIC_ID], 200), (["real", "recreated"], 400)],
)
def test_a_replay_counts_once_although_the_topic_id_has_become_known(ids, counted):
    assert (
        series([output for id in ids for output in scores_under(id)])["examples_total"] == counted
    )
    assert may_be_same_topic(*ids[:2]) == (counted == 200)


def test_the_unknown_id_is_the_one_that_the_client_gives():
    assert str(Uuid(0, 0)) == UNKNOWN_TOPIC_ID


@pytest.mark.parametrize("bytes_per_second", [50_000, 1_000_000])
def test_the_checkpoint_budget_settles_below_a_quota_and_recovers_without_it(bytes_per_second):
    budget, failures = CheckpointBudget(32_000_000, timeout=10), 0
    for _ in range(100):
        size = min(budget.bytes, 28_000_000)
        if (seconds := size / bytes_per_second) > 10:
            budget.record_failure(size, 10)
            failures += 1
        else:
            budget.record_success(size, seconds)
    assert 1 <= failures <= 4
    assert 2 < budget.bytes / bytes_per_second < 5
    for _ in range(40):
        budget.record_success(budget.bytes, 0.1)
    budget.record_failure(budget.bytes, 0.1)
    assert budget.bytes == 32_000_000


def test_an_idle_partition_writes_a_manifest_each_hour_so_that_its_segment_closes():
    written, times_ms, task = [], [0], new_task()

    def commit(build):
        if transaction := build():
            written.append(times_ms[-1])
            transaction.on_success(0)

    checkpointer = Checkpointer(
        SimpleNamespace(commit=commit),
        "examples",
        TopicInfo("id", 1),
        WorkerSettings(),
        Telemetry("learner"),
        clock=lambda: times_ms[-1],
    )
    for minutes in range(0, 150, 10):
        times_ms.append(minutes * 60_000)
        checkpointer.commit([task])
    assert written == [0, 3_600_000, 7_200_000]


@pytest.mark.parametrize(("times_the_limit", "warnings"), [(1.5, 0), (5, 1)])
def test_only_a_snapshot_far_above_the_limit_gets_a_warning(times_the_limit, warnings, caplog):
    feed(task := new_task(), log_of(*map(encode, examples_of("sine2", 50))))
    limit = int(len(task.streams.get("s").to_bytes()) / times_the_limit)
    Checkpointer(
        SimpleNamespace(commit=lambda build: build()),
        "examples",
        TopicInfo("id", 1),
        WorkerSettings(checkpoint_bytes=limit),
        Telemetry("learner"),
    ).commit([task])
    assert caplog.messages == ["check the options"] * warnings


def test_liveness_follows_the_session_timeout(monkeypatch):
    short_timeout, long_timeout, later = (
        Telemetry("a", 10),
        Telemetry("b", 45),
        time.monotonic() + 200,
    )
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert (short_timeout.is_live, long_timeout.is_live) == (False, True)


def test_streams_beyond_max_series_are_logged_once(caplog):
    exporter = Exporter(lambda: streams, 1)
    streams = measure(scores_under("real")).streams.in_memory
    with caplog.at_level(logging.WARNING):
        list(exporter.collect()), list(exporter.collect())
    (record,) = caplog.records
    assert "raise --max-series" in record.advice


@pytest.mark.parametrize(
    ("use", "replicas", "config", "expected"),
    [
        (TopicKind.LOG, 3, {}, None),
        (TopicKind.TRANSIENT, 3, {"cleanup.policy": "compact", "retention.ms": "1"}, None),
        (TopicKind.STATE, 3, {"cleanup.policy": "compact,delete"}, ("problem", "cleanup.policy")),
        (TopicKind.PENDING, 3, {"retention.bytes": "1000"}, ("problem", "to -1")),
        (TopicKind.LOG, 3, {"retention.bytes": "1000"}, ("warning", "retention.bytes")),
        (TopicKind.LOG, 3, {"max.message.bytes": "1000"}, ("problem", "max.message.bytes")),
        (TopicKind.LOG, 3, {"min.insync.replicas": "1"}, ("warning", "min.insync.replicas to 2")),
        (TopicKind.HISTORY, 3, {"max.compaction.lag.ms": "9" * 12}, ("warning", "erased data")),
        (TopicKind.LOG, 1, {}, ("warning", "--replication 3")),
    ],
)
def test_each_finding_names_its_remedy(use, replicas, config, expected):
    config = {"min.insync.replicas": "2"} | config
    findings = [
        *check_cleanup_policy("t", use, config),
        *check_retention_and_size("t", use, config),
        *check_replication("t", replicas, config),
    ]
    if expected is None:
        assert findings == []
    else:
        assert [(finding.level, expected[1] in finding.text) for finding in findings] == [
            (expected[0], True)
        ]


def test_a_topic_that_another_stage_has_just_made_is_waited_for(monkeypatch):
    cluster, seen = Cluster.__new__(Cluster), iter([None] * 20 + [TopicInfo("id", 3)])
    monkeypatch.setattr(cluster, "describe", lambda topic: next(seen))
    monkeypatch.setattr("iblds.kafka.cluster.time.sleep", lambda seconds: None)
    exists = KafkaError(KafkaError.TOPIC_ALREADY_EXISTS)
    monkeypatch.setattr("iblds.kafka.topics.try_to_create", lambda *arguments: exists)
    assert ensure_topic(cluster, "new", 3) == 3
