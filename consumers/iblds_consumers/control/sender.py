"""Sends a command to the workers, and waits for the checkpoints that hold its receipts."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import append
from iblds.kafka.reading import offset_ranges
from iblds.kafka.retries import raise_or_log
from iblds.kafka.topics import READER
from iblds_consumers.control.commands import (
    COMMAND_FORMAT,
    COMMAND_KEY,
    PIECE_FORMAT,
    Command,
)
from iblds_consumers.runtime.group.discovery import count_workers
from iblds_consumers.runtime.state.layout import (
    CHUNK_BYTES,
    MANIFEST_FORMAT,
    MANIFEST_KEY,
    CommandReceipt,
)

NO_WORKER = "no worker is running; the next one to start will carry out the command"


class CommandResult(NamedTuple):
    """The result of a command in one consumer, summed over the partitions."""

    changed: int
    """The number of streams that the command changed."""
    problem: str | None


class CommandSender:
    """Appends commands to an input topic, and collects their results."""

    def __init__(self, cluster: Cluster, topic: str, timeout: float) -> None:
        self._cluster, self._topic, self._timeout = cluster, topic, timeout
        self._producer = cluster.command_producer()
        self.offsets: dict[int, int] = {}
        """Where the last command was written in each partition."""

    def send_pieces(self, partition: int, data: bytes) -> list[int]:
        """Sends the state for an `Import` in pieces, and returns their offsets."""
        pieces = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
        return [self._append(partition, PIECE_FORMAT.serialize(piece)) for piece in pieces]

    def send(
        self, command: Command, partitions: Iterable[int], consumers: Iterable[str]
    ) -> dict[str, CommandResult]:
        """Sends a command to each of the partitions, and returns the result of each consumer."""
        cluster, results = self._cluster, dict.fromkeys(consumers, CommandResult(0, NO_WORKER))
        running = {
            cluster.settings.state(name): name for name in results if count_workers(cluster, name)
        }
        changelog_ranges = {topic: offset_ranges(cluster, topic) for topic in running}
        value = COMMAND_FORMAT.serialize(command)
        offsets = self.offsets = {
            partition: self._append(partition, value) for partition in partitions
        }
        receipts = self._receipts(changelog_ranges, offsets)
        for topic, name in running.items():
            consumer_receipts = [receipts[topic, partition] for partition in offsets]
            problem = next(
                (receipt.problem for receipt in consumer_receipts if receipt.problem), None
            )
            results[name] = CommandResult(
                sum(receipt.changed for receipt in consumer_receipts), problem
            )
        return results

    def _append(self, partition: int, value: bytes) -> int:
        return append(self._producer, self._topic, partition, COMMAND_KEY, value)

    def _receipts(
        self, changelog_ranges: Mapping[str, Mapping[int, range]], offsets: Mapping[int, int]
    ) -> dict[tuple[str, int], CommandReceipt]:
        """Follows the changelogs until each partition has a receipt, and resumes past it."""
        waiting = {(topic, partition) for topic in changelog_ranges for partition in offsets}
        receipts: dict[tuple[str, int], CommandReceipt] = {}
        required = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
        group, deadline = self._cluster.settings.group(READER), time.monotonic() + self._timeout
        with closing(self._cluster.reconnecting_consumer(group, required)) as reader:
            for topic, partition in waiting:
                reader.start(topic, partition, changelog_ranges[topic][partition].stop)
            while waiting and time.monotonic() < deadline:
                for record in reader.read(1_000, 0.2):
                    topic_partition = record.topic() or "", record.partition() or 0
                    if error := record.error():
                        raise_or_log(error)
                    elif record.key() == MANIFEST_KEY and (value := record.value()):
                        manifest = MANIFEST_FORMAT.deserialize(value)
                        offset = offsets[topic_partition[1]]
                        for receipt in manifest.receipts:
                            if receipt.offset == offset:
                                receipts[topic_partition] = receipt
                        if topic_partition in receipts and manifest.resume_offset > offset:
                            waiting.discard(topic_partition)
        timed_out = (
            f"no worker finished the command within {self._timeout:g} s; it stays in the topic, "
            "and takes effect once a worker finishes it: see `iblds status`"
        )
        return receipts | dict.fromkeys(waiting, CommandReceipt(-1, 0, timed_out))
