"""Connects to a Kafka cluster, creates its clients and looks up topic metadata."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType, TopicDescription  # type: ignore[attr-defined]

from iblds.errors import ClusterError, SettingsError
from iblds.kafka.reconnect import ReconnectingConsumer
from iblds.kafka.settings import KafkaSettings, redacted

log = logging.getLogger(__name__)

C = TypeVar("C")
Properties = dict[str, Any]

CONNECT_SECONDS = 8.0
REQUEST_SECONDS = 10.0
_REFRESH_SECONDS = 3.0
_FETCHES_IN_BUFFER = 100
_LOGIN_ERRORS = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL)


class TopicInfo(NamedTuple):
    """A topic's id and partition count. The id changes if the topic is recreated."""

    id: str
    partitions: int


class Cluster:
    """A connection to a Kafka cluster, which describes topics and creates configured clients."""

    def __init__(self, settings: KafkaSettings) -> None:
        """Raises `ClusterError` within seconds if Kafka is unreachable or rejects the login."""
        self.settings = settings
        if ignored := settings.ignored_properties:
            log.info("ignoring Kafka settings that iblds sets itself", extra={"names": ignored})
        self._errors: list[KafkaError] = []
        self.admin = self._new_admin()
        # Replaced admin clients are kept alive, as other threads may still have requests in them.
        self._replaced_admins: list[AdminClient] = []
        cluster_id, self.brokers = self._connect()
        # librdkafka's mock cluster creates a topic only when a client requests its metadata.
        self.is_embedded = cluster_id.startswith("mockCluster")

    def producer(self, required: Properties | None = None, **tuning: Any) -> Producer:
        """Creates an idempotent producer.

        The user's settings override `tuning`, but not `required`. Underscores in the names of
        `tuning` stand for dots.
        """
        always = {"enable.idempotence": True}
        defaults = {"partitioner": "murmur2_random", "socket.nagle.disable": True}
        return self._client(Producer, defaults | _dotted(tuning), always | (required or {}))

    def command_producer(self) -> Producer:
        """Creates the producer of an operator's command: no linger, and a minute for delivery."""
        return self.producer({"message.timeout.ms": 60_000}, linger_ms=0)

    def consumer(self, group: str, required: Properties | None = None, **tuning: Any) -> Consumer:
        """Creates a consumer with auto-commit off, which reads only committed records by default.

        `tuning` and `required` work as in `producer`.
        """
        always = {
            "group.id": group,
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
        defaults = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
        if self.is_embedded:  # the mock broker waits the full time, even if records arrive
            defaults["fetch.wait.max.ms"] = 10
        return self._client(Consumer, defaults | _dotted(tuning), always | (required or {}))

    def reconnecting_consumer(
        self, group: str, required: Properties, **tuning: Any
    ) -> ReconnectingConsumer:
        """Creates a consumer that is replaced automatically if it loses all its brokers."""
        return ReconnectingConsumer(lambda extra: self.consumer(group, required | extra, **tuning))

    def bounded_consumer(
        self, group: str, offset_reset: str, buffer_bytes: int
    ) -> ReconnectingConsumer:
        """Creates a reconnecting consumer that prefetches about `buffer_bytes` at most.

        Kafka limits a fetch by its compressed size, and the client decompresses all of it, so each
        fetch is kept to a small share of the buffer.
        """
        fetch_bytes = buffer_bytes // _FETCHES_IN_BUFFER
        # librdkafka requires message.max.bytes to be no larger than fetch.max.bytes.
        required = {"auto.offset.reset": offset_reset, "message.max.bytes": fetch_bytes}
        return self.reconnecting_consumer(
            group,
            required,
            queued_max_messages_kbytes=buffer_bytes // 1_000,
            fetch_max_bytes=fetch_bytes,
            # A partition with a backlog would otherwise fill every fetch, and hold up the others.
            max_partition_fetch_bytes=fetch_bytes // 2,
        )

    def describe(self, topic: str) -> TopicInfo | None:
        """Returns the topic's id and partition count, or None if the topic does not exist."""
        self.admin.poll(0)  # the admin client's events would pile up otherwise
        if self.is_embedded:
            metadata = self.admin.list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
            return TopicInfo("embedded", len(metadata.partitions))
        try:
            description = self.description_of(topic)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise
            raise ClusterError(
                f"the topic {topic} is closed to this account: grant the rights that "
                "`iblds topics check` lists, and run `iblds topics create` if it is missing"
            ) from None
        if description is None:
            return None
        return TopicInfo(str(description.topic_id), len(description.partitions))

    def has_topic(self, topic: str) -> bool:
        """Unlike `describe`, this does not make the embedded broker create the topic."""
        if self.is_embedded:
            return topic in self.admin.list_topics(timeout=REQUEST_SECONDS).topics
        return self.describe(topic) is not None

    def description_of(
        self, topic: str, *, with_permissions: bool = False
    ) -> TopicDescription | None:
        """Returns the admin client's full description, or None if the topic does not exist."""
        try:
            return self._request_description(topic, with_permissions)
        except KafkaException as error:
            if error.args[0].code() not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
                raise
        # The client waits for the broker that it last knew as the controller, even if that is
        # gone. Any broker can answer a metadata request, which names a live controller.
        self._refresh_admin()
        return self._request_description(topic, with_permissions)

    def replication_of(self, topic: str) -> int | None:
        """Returns the topic's replication factor, or None for a missing topic or mock cluster."""
        if self.is_embedded or (description := self.description_of(topic)) is None:
            return None
        return fewest_replicas(description)

    def config_of(self, topic: str) -> dict[str, str] | None:
        """Returns the topic's configuration, or None if this account may not read it."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        deadline = time.monotonic() + REQUEST_SECONDS
        while True:
            request = self.admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            try:
                return {name: entry.value for name, entry in request[resource].result().items()}
            except KafkaException as error:
                code = error.args[0].code()
                if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    return None
                if code != KafkaError.UNKNOWN_TOPIC_OR_PART or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)  # this broker may not have heard of a new topic yet

    def require(self, topic: str, timeout_seconds: float = 1) -> TopicInfo:
        """Describes the topic, or raises `ClusterError` if it does not appear in time.

        A new topic can take a few seconds to become known to every broker.
        """
        for _ in range(round(timeout_seconds / 0.2)):
            if info := self.describe(topic):
                return info
            time.sleep(0.2)
        raise ClusterError(f"the topic {topic} does not exist: run `iblds topics create`")

    def _new_admin(self) -> AdminClient:
        return self._client(AdminClient, {}, {"error_cb": self._on_error})

    def _refresh_admin(self) -> None:
        """Refreshes the metadata, and replaces the admin client if it has lost all its brokers."""
        admin = self.admin
        try:
            admin.list_topics(timeout=_REFRESH_SECONDS)
        except KafkaException:
            fresh = self._new_admin()
            fresh.list_topics(timeout=_REFRESH_SECONDS)
            if self.admin is admin:
                self._replaced_admins.append(admin)
                self.admin = fresh

    def _request_description(self, topic: str, with_permissions: bool) -> TopicDescription | None:
        request = self.admin.describe_topics(
            TopicCollection([topic]),
            request_timeout=REQUEST_SECONDS,
            include_authorized_operations=with_permissions,
        )
        try:
            description: TopicDescription = request[topic].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise
        return description

    def _connect(self) -> tuple[str, int]:
        """Waits for the cluster to answer, and returns its id and number of brokers."""
        servers = self.settings.properties["bootstrap.servers"]
        deadline = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                metadata = self.admin.list_topics(timeout=1)
                return str(metadata.cluster_id), len(metadata.brokers)
            except KafkaException as failure:
                self.admin.poll(0)
                login_errors = [error for error in self._errors if error.code() in _LOGIN_ERRORS]
                if login_errors or time.monotonic() > deadline:
                    reason = (login_errors or self._errors or failure.args)[0].str()
                    verb = "log in to" if login_errors else "reach"
                    raise ClusterError(
                        redacted(f"cannot {verb} Kafka at {servers}: {reason}")
                    ) from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._errors = [*self._errors[-9:], error]

    def _client(
        self, client_type: Callable[..., C], defaults: Properties, required: Properties
    ) -> C:
        common = {"client.id": "iblds", "reconnect.backoff.max.ms": 1_000}
        properties = common | defaults | self.settings.properties | required
        try:
            return client_type(properties | {"logger": logging.getLogger("librdkafka")})
        except KafkaException as error:
            raise SettingsError(redacted(f"Kafka settings: {error.args[0].str()}")) from None


def fewest_replicas(description: TopicDescription) -> int:
    """Returns the smallest number of replicas among the topic's partitions."""
    return min(len(partition.replicas) for partition in description.partitions)


def _dotted(settings: dict[str, Any]) -> Properties:
    return {name.replace("_", "."): value for name, value in settings.items()}
