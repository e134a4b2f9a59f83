"""Reads and changes the settings of an existing topic."""

from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    ResourceType,
)

from iblds.kafka.cluster import REQUEST_SECONDS, Cluster
from iblds.kafka.retries import is_non_retriable


def retention_of(cluster: Cluster, topic: str) -> tuple[int, bool] | None:
    """Returns retention.ms and whether the topic overrides the broker's default.

    Returns None if this account may not read the topic's settings.
    """
    try:
        value, is_chosen = settings_of(cluster, topic).get("retention.ms", (None, False))
    except KafkaException as error:
        if is_non_retriable(error):
            return None
        raise
    return None if value is None else (int(value), is_chosen)


def settings_of(cluster: Cluster, topic: str) -> dict[str, tuple[str | None, bool]]:
    """Returns each setting's value, and whether the topic overrides the broker's default."""
    resource = ConfigResource(ResourceType.TOPIC, topic)
    request = cluster.admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
    return {
        name: (entry.value, ConfigSource(entry.source) is ConfigSource.DYNAMIC_TOPIC_CONFIG)
        for name, entry in request[resource].result().items()
    }


def try_to_set(cluster: Cluster, topic: str, name: str, value: str) -> bool:
    change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    changed = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change])
    request = cluster.admin.incremental_alter_configs([changed], request_timeout=REQUEST_SECONDS)
    return request[changed].exception() is None
