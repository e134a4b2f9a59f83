"""Creates a job's topics, and checks their configuration and partition counts."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    NewPartitions,
    NewTopic,
)

from iblds.errors import ClusterError, SettingsError
from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topic_settings import settings_of, try_to_set
from iblds.kafka.topic_validation import TopicKind, check_cleanup_policy, check_replication

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 6
LEARNER = "learner"
METRICS = "metrics"
RELAY = "relay"
# Two more consumer groups: one holds the queries topic's offsets, and one never commits.
QUERIES, READER = "queries", "reader"
REQUIRED_SETTINGS: dict[TopicKind, dict[str, str]] = {
    TopicKind.LOG: {"cleanup.policy": "delete"},
    TopicKind.STATE: {"cleanup.policy": "compact"},
    TopicKind.HISTORY: {"cleanup.policy": "compact,delete"},
    TopicKind.PENDING: {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
    TopicKind.TRANSIENT: {},
}
_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
HISTORY_RETENTION_MS = 3 * _DAY_MS
# Kafka deletes and compacts only closed segments, so these bound how long erased data stays.
# Short segments also speed up a restore.
_DAILY_SEGMENTS = {"segment.ms": str(_DAY_MS)}
_COMPACTION_DEADLINES = {"segment.ms": str(10 * _MINUTE_MS), "max.compaction.lag.ms": str(_DAY_MS)}
# Each of these applies if the cluster accepts it and the user does not override it.
PREFERRED_SETTINGS = {
    TopicKind.LOG: _DAILY_SEGMENTS,
    TopicKind.STATE: _COMPACTION_DEADLINES | {"segment.bytes": str(32 * 2**20)},
    TopicKind.HISTORY: _COMPACTION_DEADLINES | {"retention.ms": str(HISTORY_RETENTION_MS)},
    TopicKind.PENDING: _DAILY_SEGMENTS,
    TopicKind.TRANSIENT: _DAILY_SEGMENTS,
}
_REJECTED_CONFIG_ERRORS = (
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
)
_IN_SYNC = "min.insync.replicas"
# Kafka's own default is one replica, with which a broker's disk takes the models with it.
_DEFAULT_REPLICAS = 3


class TopicSetup(NamedTuple):
    """The replication factor and settings for new topics.

    Without a replication factor, a new topic copies the examples topic's replication factor and
    min.insync.replicas, the latter if the cluster accepts it. The first topic gets three replicas
    where there are as many brokers. Of three or more, at least two must confirm a write.
    """

    replication: int | None = None
    settings: Mapping[str, str] = {}


DEFAULT_SETUP = TopicSetup()


def topic_kinds(names: KafkaSettings) -> dict[str, TopicKind]:
    """Returns the kind of each topic of a job that has no relay and no named learner."""
    return {
        names.examples: TopicKind.LOG,
        names.queries: TopicKind.TRANSIENT,
        names.answers: TopicKind.TRANSIENT,
        names.scores: TopicKind.LOG,
        names.dead_letters: TopicKind.TRANSIENT,
        names.state(LEARNER): TopicKind.STATE,
        names.state(METRICS): TopicKind.STATE,
        names.history(LEARNER): TopicKind.HISTORY,
        names.ledger: TopicKind.STATE,
    }


def relay_topic_kinds(names: KafkaSettings) -> dict[str, TopicKind]:
    """Returns the kind of each additional topic that a relay needs."""
    return {
        names.pending: TopicKind.PENDING,
        names.past_ids: TopicKind.TRANSIENT,
        names.shadow_answers: TopicKind.TRANSIENT,
        names.posted_events: TopicKind.TRANSIENT,
        names.posted_labels: TopicKind.TRANSIENT,
        names.state(RELAY): TopicKind.STATE,
    }


def create_topics(
    cluster: Cluster, partitions: int | None = None, setup: TopicSetup = DEFAULT_SETUP
) -> dict[str, int]:
    """Creates the missing topics, and returns each topic's partition count.

    An existing examples or queries topic determines the partition count.
    """
    names = cluster.settings
    inputs = [cluster.describe(names.examples), cluster.describe(names.queries)]
    existing = next((info.partitions for info in inputs if info), None)
    if existing and partitions and existing != partitions and not cluster.is_embedded:
        raise ClusterError(
            f"the input topics have {existing} partitions, not {partitions}: leave out "
            "--partitions, or choose another --prefix"
        )
    partitions = existing or partitions or DEFAULT_PARTITIONS
    counts = {}
    for topic, kind in topic_kinds(names).items():
        if kind in (TopicKind.LOG, TopicKind.TRANSIENT):
            counts[topic] = ensure_topic(cluster, topic, partitions, kind, setup)
        if kind is TopicKind.LOG:
            validate_topic(cluster, topic, kind)
    if not names.queries_topic:
        counts[names.queries] = _add_partitions(cluster, names.queries, partitions)
    check_copartitioned(cluster)
    for consumer, count in ((LEARNER, partitions), (METRICS, counts[names.scores])):
        counts[names.state(consumer)] = ensure_state_topic(cluster, consumer, count, setup)
    counts[names.history(LEARNER)] = ensure_history_topic(cluster, LEARNER, partitions, setup)
    counts[names.ledger] = ensure_topic(cluster, names.ledger, 1, TopicKind.STATE, setup)
    _add_compaction_deadlines(cluster, names.ledger)
    return counts


def create_relay_topics(
    cluster: Cluster, setup: TopicSetup = DEFAULT_SETUP, *, enriches: bool = False
) -> None:
    """Creates the topics that a relay needs in addition to those of `create_topics`."""
    names = cluster.settings
    partitions = cluster.require(names.examples).partitions
    if enriches:  # this comes first, so that whoever finds the relay also finds its feature stage
        ensure_topic(cluster, names.entities, 1, TopicKind.PENDING, setup)
        validate_topic(cluster, names.entities, TopicKind.PENDING)
    ensure_topic(cluster, names.pending, partitions, TopicKind.PENDING, setup)
    validate_topic(cluster, names.pending, TopicKind.PENDING)
    for topic in (names.past_ids, names.shadow_answers):
        ensure_topic(cluster, topic, partitions, TopicKind.TRANSIENT, setup)
    for topic in (names.posted_events, names.posted_labels):
        ensure_topic(cluster, topic, 1, TopicKind.TRANSIENT, setup)
    ensure_state_topic(cluster, RELAY, 1, setup)


def ensure_state_topic(
    cluster: Cluster, consumer: str, partitions: int, setup: TopicSetup = DEFAULT_SETUP
) -> int:
    """Creates or widens a consumer's state topic, and returns its partition count.

    This is safe at every start, because the metadata store reveals a state topic that was lost.
    """
    topic = cluster.settings.state(consumer)
    ensure_topic(cluster, topic, partitions, TopicKind.STATE, setup)
    validate_topic(cluster, topic, TopicKind.STATE)
    _add_compaction_deadlines(cluster, topic)
    return _add_partitions(cluster, topic, partitions)


def ensure_history_topic(
    cluster: Cluster, consumer: str, partitions: int, setup: TopicSetup = DEFAULT_SETUP
) -> int:
    """Creates or widens a learner's history topic, and returns its partition count."""
    topic = cluster.settings.history(consumer)
    ensure_topic(cluster, topic, partitions, TopicKind.HISTORY, setup)
    _add_compaction_deadlines(cluster, topic)
    return _add_partitions(cluster, topic, partitions)


def validate_topic(cluster: Cluster, topic: str, kind: TopicKind) -> None:
    """Raises for a topic that would lose records, and warns about one that might."""
    if cluster.is_embedded:
        return
    config = cluster.config_of(topic)
    findings = list(check_cleanup_policy(topic, kind, config))
    if kind is TopicKind.STATE and cluster.brokers > 1:
        findings += check_replication(topic, cluster.replication_of(topic) or 1, config or {})
    for finding in findings:
        if finding.level == "problem":
            raise ClusterError(str(finding))
        log.warning("check the topic", extra={"advice": str(finding)})


def check_user_topics(cluster: Cluster, topics: Iterable[str]) -> None:
    """Checks that the user's input topics exist, and that iblds writes to none of them."""
    job_topics = topic_kinds(cluster.settings) | relay_topic_kinds(cluster.settings)
    for topic in sorted(topics):
        if topic in (*job_topics, cluster.settings.entities):
            raise SettingsError(f"iblds writes to {topic}, so it cannot be read as your own topic")
        if cluster.describe(topic) is None:
            existing_topics = cluster.admin.list_topics(timeout=REQUEST_SECONDS).topics
            similar = "".join(
                f": did you mean {t}?" for t in get_close_matches(topic, existing_topics, 1)
            )
            raise ClusterError(f"there is no topic {topic}{similar}")


def check_copartitioned(cluster: Cluster) -> None:
    """Checks that the examples and queries topics have the same number of partitions."""
    names = cluster.settings
    examples, queries = cluster.require(names.examples), cluster.require(names.queries)
    if examples.partitions != queries.partitions:
        raise ClusterError(
            f"{names.examples} has {examples.partitions} partitions and {names.queries} has "
            f"{queries.partitions}, so queries would miss their models: make the partition counts "
            "equal (`iblds topics create` widens its own topics)"
        )


def ensure_topic(
    cluster: Cluster,
    topic: str,
    partitions: int,
    kind: TopicKind = TopicKind.TRANSIENT,
    setup: TopicSetup = DEFAULT_SETUP,
) -> int:
    """Creates the topic if it is missing, and returns its actual partition count."""
    if cluster.describe(topic) is None:
        error = try_to_create(cluster, topic, partitions, kind, setup)
        if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            remedy = (
                "run `iblds topics create` with an account and settings that the cluster accepts"
                if topic in topic_kinds(cluster.settings)
                else "`iblds topics create` does not make it, so this account must be able to"
            )
            raise ClusterError(f"cannot create {topic} ({error.str()}): {remedy}")
    return cluster.require(topic, timeout_seconds=REQUEST_SECONDS).partitions


def try_to_create(
    cluster: Cluster,
    topic: str,
    partitions: int,
    kind: TopicKind,
    setup: TopicSetup,
    *,
    validate_only: bool = False,
) -> KafkaError | None:
    """Creates a topic, and returns Kafka's error if that fails.

    Managed services reject some settings. An optional one is then left out, and the others stay.
    """
    replication, inherited = _replication_for(cluster, setup)
    optional = PREFERRED_SETTINGS[kind] | inherited
    required = {**setup.settings, **REQUIRED_SETTINGS[kind]}

    def create(settings: dict[str, str], *, is_dry_run: bool) -> KafkaError | None:
        new = NewTopic(topic, partitions, replication or -1, config=settings | required)
        request = cluster.admin.create_topics(
            [new], request_timeout=REQUEST_SECONDS, validate_only=is_dry_run
        )
        failure = request[topic].exception()
        return failure.args[0] if failure else None

    error = create(optional, is_dry_run=validate_only)
    if _is_rejected(error):
        accepted = {
            name: value
            for name, value in optional.items()
            if not _is_rejected(create({name: value}, is_dry_run=True))
        }
        error = create(accepted, is_dry_run=validate_only)
    if _is_rejected(error):  # a service may check less in a dry run
        error = create({}, is_dry_run=validate_only)
    if _is_rejected(error) and not setup.replication:  # a policy may demand the broker's default
        replication = None
        error = create({}, is_dry_run=validate_only)
    return error


def _is_rejected(error: KafkaError | None) -> bool:
    return error is not None and error.code() in _REJECTED_CONFIG_ERRORS


def _replication_for(cluster: Cluster, setup: TopicSetup) -> tuple[int | None, dict[str, str]]:
    """Returns a new topic's replication factor, and its in-sync setting. See `TopicSetup`."""
    examples, replicas, in_sync = cluster.settings.examples, setup.replication, 1
    if not replicas and (replicas := cluster.replication_of(examples)):
        in_sync = int((cluster.config_of(examples) or {}).get(_IN_SYNC) or 1)
    elif not replicas and cluster.brokers > 1 and not cluster.is_embedded:
        replicas = min(cluster.brokers, _DEFAULT_REPLICAS)
    if replicas and replicas >= _DEFAULT_REPLICAS:
        in_sync = max(in_sync, 2)
    return replicas, {_IN_SYNC: str(in_sync)} if in_sync > 1 else {}


def _add_compaction_deadlines(cluster: Cluster, topic: str) -> None:
    """Sets the deadlines that an existing topic lacks, as far as the cluster and account allow.

    `iblds topics check` reports a topic that is left without them.
    """
    if cluster.is_embedded:
        return
    with suppress(KafkaException):
        for name, (value, is_chosen) in settings_of(cluster, topic).items():
            deadline = _COMPACTION_DEADLINES.get(name)
            if deadline and not is_chosen and int(value or 0) > int(deadline):
                try_to_set(cluster, topic, name, deadline)


def _add_partitions(cluster: Cluster, topic: str, partitions: int) -> int:
    """Adds partitions until the topic has at least this many, and returns the new count."""
    current = cluster.require(topic).partitions
    if current < partitions:
        cluster.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
    return max(current, partitions)
