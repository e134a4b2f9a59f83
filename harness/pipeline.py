"""Gives a test or benchmark its own Kafka topics, and runs `iblds` commands against them."""

import json
import subprocess
import uuid
from collections.abc import Iterable
from typing import Any, Self

from confluent_kafka import Message

from harness.processes import Service, run_iblds
from iblds.core.events import Example
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import ANY_PARTITION, Outbox
from iblds.kafka.reading import read_to_end
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import create_topics
from iblds.wire.messages import encode
from iblds_consumers.control.state_admin import StateAdmin
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.learner.supplier import replay_journal
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_producers import Client


class Pipeline:
    """A set of topics under a random prefix, and the processes that use them.

    Leaving the `with` block kills the processes and deletes the topics.
    """

    def __init__(self, address: str, partitions: int | None = 2, **variables: str) -> None:
        """With `partitions=None`, no topics are created."""
        self.address = address
        self.names = KafkaSettings(address, prefix=f"test-{uuid.uuid4().hex[:8]}")
        self.cluster = Cluster(self.names)
        self.variables = {
            "IBLDS_BOOTSTRAP_SERVERS": address,
            "IBLDS_PREFIX": self.names.prefix,
            **variables,
        }
        self.outbox = Outbox(self.cluster.producer({"message.timeout.ms": 0}))
        self._services: list[Service] = []
        if partitions:
            create_topics(self.cluster, partitions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *exception: object) -> None:
        for service in self._services:
            service.kill()
            if error_type is not None:  # the logs usually explain a failure
                log_lines = [line for line in service.lines if '"level": "debug"' not in line]
                print(service.process.args, service.process.returncode, *log_lines[-25:], sep="\n")
        topics = self.cluster.admin.list_topics(timeout=10).topics
        pipeline_topics = [topic for topic in topics if topic.startswith(self.names.prefix)]
        if pipeline_topics and not self.cluster.is_embedded:
            for request in self.cluster.admin.delete_topics(pipeline_topics).values():
                request.exception()

    def start(self, *arguments: object, **variables: str) -> Service:
        """Starts an `iblds` command in the background, on this pipeline's topics."""
        port = ("--metrics-port", 0) if arguments[0] == "metrics" else ()
        return self.adopt(Service([*arguments, *port], self.variables | variables))

    def adopt(self, service: Service) -> Service:
        """Registers a service, so that it is killed when the pipeline closes."""
        self._services.append(service)
        return service

    def run(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return run_iblds(*arguments, variables=self.variables, check=check)

    def client(self) -> Client:
        return Client(self.address, prefix=self.names.prefix)

    def send(
        self, topic: str, key: str | None, values: Iterable[Any], partition: int = ANY_PARTITION
    ) -> None:
        """Sends and flushes values: bytes unchanged, dicts as JSON and examples as msgpack."""
        for value in values:
            if isinstance(value, dict | Example):
                value = json.dumps(value).encode() if isinstance(value, dict) else encode(value)
            self.outbox.send(topic, None if key is None else key.encode(), value, partition)
        if not self.outbox.flush(120):
            raise TimeoutError(f"records for {topic} were not delivered")

    def read(self, topic: str) -> list[Message]:
        partitions = range(self.cluster.require(topic).partitions)
        return list(read_to_end(self.cluster, topic, partitions))

    def models(self, name: str = "learner") -> dict[str, bytes]:
        """Returns the serialized model of each stream in a learner's latest checkpoint."""
        streams = StateAdmin(self.cluster, ConsumerRole(name, self.names.examples)).streams()
        stored = {entry.stream: entry.records.open() for entry in streams}
        return {
            stream: replay_journal(STREAM_FORMAT.deserialize(state.base.state), state.journal).model
            for stream, state in stored.items()
        }
