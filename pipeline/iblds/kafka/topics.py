"""Creating the topics, and checking that they fit together."""

from collections.abc import Iterable
from difflib import get_close_matches

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, ResourceType  # type: ignore[attr-defined]

from iblds.errors import ClusterError, SettingsError
from iblds.kafka.cluster import REQUEST_SECONDS, Cluster

DEFAULT_PARTITIONS = 6
LEARNER = "learner"
METRICS = "metrics"
RELAY = "relay"
# Small, short segments: the active one is never compacted, and a restore reads all that is left.
_STATE_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(32 * 2**20),
    "segment.ms": str(10 * 60 * 1_000),
}


def create_topics(
    cluster: Cluster, partitions: int | None = None, replication: int | None = None
) -> dict[str, int]:
    """Makes what is missing. The examples topic, if it exists, sets the partition count."""
    names = cluster.settings
    inputs = [cluster.describe(names.examples), cluster.describe(names.queries)]
    existing = next((info.partitions for info in inputs if info), None)
    if existing and partitions and existing != partitions and not cluster.is_embedded:
        raise ClusterError(
            f"the input topics have {existing} partitions, not {partitions}: leave out "
            "--partitions, or choose another --prefix"
        )
    partitions = existing or partitions or DEFAULT_PARTITIONS
    topics = [names.examples, names.queries, names.answers, names.scores, names.dead_letters]
    counts = {topic: ensure_topic(cluster, topic, partitions, replication, {}) for topic in topics}
    if not names.queries_topic:
        counts[names.queries] = _widen(cluster, names.queries, partitions)
    check_queries_fit(cluster)
    for consumer, count in ((LEARNER, partitions), (METRICS, counts[names.scores])):
        counts[names.state(consumer)] = ensure_state_topic(cluster, consumer, count, replication)
    return counts


def create_relay_topics(cluster: Cluster, replication: int | None = None) -> None:
    """Beside those of `create_topics`. The relay itself deletes what no longer waits."""
    partitions = cluster.require(cluster.settings.examples).partitions
    kept = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
    ensure_topic(cluster, cluster.settings.pending, partitions, replication, kept)
    ensure_state_topic(cluster, RELAY, 1, replication)


def ensure_state_topic(
    cluster: Cluster, consumer: str, partitions: int, replication: int | None = None
) -> int:
    """Safe to call at every start: a lost state topic is told by the group's offsets."""
    topic = cluster.settings.state(consumer)
    ensure_topic(cluster, topic, partitions, replication, _STATE_CONFIG)
    if not cluster.is_embedded:
        _check_compacted(cluster, topic)
    return _widen(cluster, topic, partitions)


def check_user_topics(cluster: Cluster, topics: Iterable[str]) -> None:
    """That they exist, and that we would write to none of them."""
    names = cluster.settings
    ours = (names.examples, names.queries, names.answers, names.pending, names.dead_letters)
    for topic in sorted(topics):
        if topic in ours:
            raise SettingsError(f"iblds writes to {topic}, so it cannot be read as your own topic")
        if cluster.describe(topic) is None:
            others = cluster.admin.list_topics(timeout=REQUEST_SECONDS).topics
            similar = "".join(f": did you mean {t}?" for t in get_close_matches(topic, others, 1))
            raise ClusterError(f"there is no topic {topic}{similar}")


def check_queries_fit(cluster: Cluster) -> None:
    names = cluster.settings
    examples, queries = cluster.require(names.examples), cluster.require(names.queries)
    if examples.partitions != queries.partitions:
        raise ClusterError(
            f"{names.examples} has {examples.partitions} partitions and {names.queries} has "
            f"{queries.partitions}, so queries would miss their models: make the partition counts "
            "equal (`iblds topics create` widens its own topics)"
        )


def ensure_topic(
    cluster: Cluster, topic: str, partitions: int, replication: int | None, config: dict[str, str]
) -> int:
    if cluster.describe(topic) is None:
        new = NewTopic(topic, partitions, replication or -1, config=config)
        try:
            cluster.admin.create_topics([new], request_timeout=REQUEST_SECONDS)[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise ClusterError(f"cannot create {topic}: {error.args[0].str()}") from None
    return cluster.require(topic).partitions


def _widen(cluster: Cluster, topic: str, partitions: int) -> int:
    current = cluster.require(topic).partitions
    if current < partitions:
        cluster.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
    return max(current, partitions)


def _check_compacted(cluster: Cluster, topic: str) -> None:
    resource = ConfigResource(ResourceType.TOPIC, topic)
    try:
        config = cluster.admin.describe_configs([resource], request_timeout=5)[resource].result()
    except KafkaException:
        return  # not every account may read a topic's settings
    if config["cleanup.policy"].value != "compact":
        raise ClusterError(f"{topic} would lose checkpoints: set its cleanup.policy to compact")
