"""Reads the status of each stage of a job from Kafka."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from iblds.core.times import now
from iblds.job.gap_reports import describe, remedy_for
from iblds.kafka.cluster import Cluster
from iblds.kafka.dead_letters import count_reasons, read_dead_letters
from iblds.kafka.reading import last_stable_offset, offset_ranges, read_backwards, read_offsets
from iblds.kafka.topics import LEARNER, METRICS, RELAY
from iblds.metrics.comparison import Losses, add_latest_losses
from iblds_consumers.contract import PartitionId
from iblds_consumers.control.promotion import champions_among, metrics_name_of
from iblds_consumers.control.restarts import recent_restarts
from iblds_consumers.control.state_admin import StateAdmin
from iblds_consumers.control.status.facts import LabelCounts, StageStatus
from iblds_consumers.control.status.summaries import LearnerSummary
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.relay.join.metrics import count_outcomes, count_waiting
from iblds_consumers.relay.join.progress import count_lost
from iblds_consumers.relay.worker.progress_store import read_progress
from iblds_consumers.runtime.group.discovery import (
    consumers_with_changelogs,
    count_workers,
    last_checkpoints,
    learners_of,
    topics_by_worker,
)
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.metadata import read_metadata

_STALLED_SECONDS, _RECENT_MS = 120, 600_000
# The search for a learner's latest scores ends after this many records of a partition.
_MAX_SCANNED_RECORDS = 500_000


def read_status(cluster: Cluster) -> list[StageStatus]:
    names = cluster.settings
    cluster.require(names.examples)
    metadata = read_metadata(cluster)
    learners = learners_of(cluster) or [LEARNER]
    champions, summaries = champions_among(learners, metadata), _learner_summaries(cluster)
    metrics_names = [metrics_name_of(name, metadata) for name in learners]
    losses = recent_losses(cluster, metrics_names) if len(learners) > 1 else defaultdict(Losses)
    has_relay = RELAY in consumers_with_changelogs(cluster)
    stages = [_relay_status(cluster)] if has_relay else []
    for name in learners:
        role = "champion" if name in champions else "shadow"
        stage = _stage_status(cluster, name, role, names.examples, awaits_history=has_relay)
        metrics_name = metrics_name_of(name, metadata)
        summaries[metrics_name].fill_in(stage)
        if champions and name != champions[0]:
            stage.against_champion = losses[metrics_name].compare_with(
                losses[metrics_name_of(champions[0], metadata)]
            )
        stages.append(stage)
    stages.append(_stage_status(cluster, METRICS, METRICS, names.scores))
    if "gateway" in (restarts := recent_restarts(metadata)):
        stages.append(StageStatus("gateway", "gateway", None, 0, None))
    for stage in stages:
        stage.recent_restarts = restarts.get(stage.name, 0)
    _count_dead_letters(cluster, stages)
    return stages


def recent_losses(cluster: Cluster, learners: list[str]) -> dict[str, Losses]:
    """Reads the learners' losses on their latest examples. The names are those in the metrics."""
    topic, losses = cluster.settings.scores, defaultdict[str, Losses](Losses)
    for partition, retained in offset_ranges(cluster, topic).items():
        records = read_backwards(cluster, topic, partition, retained[-_MAX_SCANNED_RECORDS:])
        add_latest_losses(losses, learners, ((r.key(), r.value()) for r in records))
    return losses


def _stage_status(
    cluster: Cluster, name: str, role: str, input_topic: str, *, awaits_history: bool = False
) -> StageStatus:
    checkpoints, unread = last_checkpoints(cluster, name), offset_ranges(cluster, input_topic)
    for partition in checkpoints.keys() & unread.keys():
        unread[partition] = range(
            checkpoints[partition].manifest.resume_offset, unread[partition].stop
        )
    # An idle partition writes no checkpoint, so partitions with unread records decide the age.
    lagging_times_ms = [
        checkpoint.time_ms for partition, checkpoint in checkpoints.items() if unread.get(partition)
    ]
    time_ms = (
        min(lagging_times_ms)
        if lagging_times_ms
        else max((checkpoint.time_ms for checkpoint in checkpoints.values()), default=None)
    )
    stage = StageStatus(
        name,
        role,
        count_workers(cluster, name),
        sum(map(len, unread.values())),
        _age_seconds(time_ms),
    )
    stage.is_learning_history = awaits_history and not all(
        partition in checkpoints and checkpoints[partition].manifest.is_history_learned
        for partition in unread
    )
    if stage.checkpoint_age_seconds is None or stage.checkpoint_age_seconds > _STALLED_SECONDS:
        stage.is_stalled = any(
            age > _STALLED_SECONDS for age in _oldest_unread_ages(cluster, input_topic, unread)
        )
    return stage


def _oldest_unread_ages(cluster: Cluster, topic: str, unread: dict[int, range]) -> Iterator[float]:
    """Yields the age in seconds of the oldest unread record in each partition."""
    for partition, offsets in unread.items():
        if (first := next(read_offsets(cluster, topic, {partition: offsets}), None)) is not None:
            yield _age_seconds(first.timestamp()[1]) or 0


def _relay_status(cluster: Cluster) -> StageStatus:
    names, counts = cluster.settings, Counter[str]()
    unread = defaultdict[str, dict[int, range]](dict)
    progress_store = read_progress(cluster)
    workers = topics_by_worker(cluster, RELAY)
    topics_in_use = set[str]().union(*workers)  # the store also lists topics of earlier options
    if names.entities in topics_in_use:  # the feature stage reads topics that are not assigned
        topics_in_use = set()
    for source in progress_store.sources():
        if source.topic == names.pending:
            counts.update(join.counts if (join := progress_store.join_progress(source)) else {})
        elif (
            source.topic not in (names.answers, names.shadow_answers, names.entities, names.queries)
            and (source.topic in topics_in_use or not topics_in_use)
            and (progress := progress_store.source_progress(source))
        ):
            unread[source.topic][source.partition] = range(
                progress.position, last_stable_offset(cluster, *source)
            )
    lag = sum(len(offsets) for by_partition in unread.values() for offsets in by_partition.values())
    stage = StageStatus(RELAY, RELAY, len(workers), lag, _age_seconds(progress_store.time_ms))
    stage.is_stalled = lag > 0 and (stage.checkpoint_age_seconds or 0) > _STALLED_SECONDS
    stage.labels = LabelCounts(counts["joined_labels"], count_waiting(counts), count_lost(counts))
    recent = [join.recent for join in progress_store.joins()]
    stage.labels.recent = round(sum(counted.labels for counted in recent))
    stage.labels.recently_lost = round(sum(counted.lost for counted in recent))
    stage.labels.events = count_outcomes(counts)
    if gaps := [join.missing_labels for join in progress_store.joins() if join.missing_labels]:
        topic = progress_store.joins()[0].job.options["labels_topic"]
        stage.labels.missing = f"the labels on {topic} are incomplete: {describe(gaps[0])}"
        stage.labels.missing_remedy = remedy_for(gaps[0])
    return stage


def _learner_summaries(cluster: Cluster) -> dict[str, LearnerSummary]:
    """Summarizes each learner from the metrics consumer's checkpoints."""
    summaries = defaultdict[str, LearnerSummary](LearnerSummary)
    for stream, _, records in StateAdmin(
        cluster, ConsumerRole(METRICS, cluster.settings.scores)
    ).streams():
        stored = records.open()
        processor = MetricsSupplier().open(
            stream, PartitionId("", 0), stored.base.state, stored.journal
        )
        for learner, statistics in processor.statistics.items():
            summaries[learner].add(stream, statistics)
    return summaries


def _count_dead_letters(cluster: Cluster, stages: list[StageStatus]) -> None:
    reasons, recent = defaultdict[str, list[str]](list), Counter[str]()
    for letter in read_dead_letters(cluster):
        reasons[letter.consumer].append(letter.reason)
        recent[letter.consumer] += letter.time_ms > now() - _RECENT_MS
    for stage in stages:
        stage.dead_letters, stage.recent_dead_letters = (
            count_reasons(reasons[stage.name]),
            recent[stage.name],
        )


def _age_seconds(time_ms: int | None) -> float | None:
    return None if time_ms is None else max(now() - time_ms, 0) / 1_000
