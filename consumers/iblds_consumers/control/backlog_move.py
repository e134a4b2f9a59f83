"""Moves the unlearned records of a user's own topic to their streams' new partitions.

Workers forward nothing in such a topic. So once it has been widened, `iblds state resume` writes
the copies. A stream takes each original once, so the command can be run again after a failure.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import cast

import msgspec

from iblds.errors import ClusterError
from iblds.kafka.cluster import REQUEST_SECONDS, Cluster, TopicInfo
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import read_offsets
from iblds.wire.records import KafkaRecord
from iblds_consumers.control.commands import COMMAND_FORMAT, COMMAND_KEY, Forget, commands_among
from iblds_consumers.control.placement import Placement
from iblds_consumers.forwarding import MAX_FORWARDED_BYTES, Forward, source_of
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.tasks.routing import KeyRouter, RoutedRecords


class BacklogMove:
    """Copies one learner's backlog, partition by partition. `finish` waits for the copies."""

    def __init__(self, cluster: Cluster, role: ConsumerRole, topic: TopicInfo) -> None:
        self._cluster, self._role, self._topic = cluster, role, topic
        self._router, self._outbox = KeyRouter(sys.maxsize, role.name), Outbox(cluster.producer())
        self._erasures: dict[bytes, None] = {}
        self.copied = 0
        self.skipped: list[str] = []
        """A message for each record that could not be copied."""

    def observe(
        self, partition: int, offsets: range, counts: Collection[int], placement: Placement
    ) -> None:
        """Registers with `placement` the streams that have unlearned records in a partition."""
        records = self._read(partition, offsets)
        for stream in {stream for _, routed in records for stream in routed.streams}:
            placement.observe(stream, partition, counts)

    def move(self, partition: int, offsets: range, homes: Mapping[str, int]) -> int:
        """Copies the records up to the last misplaced one, and returns the offset after it."""
        end = offsets.start
        for record, routed in self._read(partition, offsets):
            if any(homes[stream] != partition for stream in routed.streams):
                end = record.offset() + 1
            for command in commands_among(routed.commands):
                if isinstance(command, Forget) and command.consumer in (None, self._role.name):
                    again = msgspec.structs.replace(command, consumer=self._role.name)
                    self._erasures[COMMAND_FORMAT.serialize(again)] = None
        for record, routed in self._read(partition, range(offsets.start, end)):
            place = f"partition {partition}: skipped offset {record.offset()}"
            for stream, (routed_record,) in routed.streams.items():
                if len(routed_record.value() or b"") <= MAX_FORWARDED_BYTES:
                    self._copy(stream, routed_record, partition, homes[stream])
                else:
                    self.skipped.append(f"{place}, which is too large to copy")
            if routed.rejections:
                self.skipped.append(f"{place}, whose key names no stream")
            if not all(isinstance(command, Forget) for command in commands_among(routed.commands)):
                self.skipped.append(f"{place}, a command: give it again")
        return end

    def finish(self) -> None:
        """Repeats the backlog's erasures behind the copies, which they would otherwise miss."""
        for command in self._erasures if self.copied else ():
            for partition in range(self._topic.partitions):
                self._outbox.send(self._role.input_topic, COMMAND_KEY, command, partition)
        if not self._outbox.flush(REQUEST_SECONDS):
            raise ClusterError("Kafka did not take the unlearned records: run this command again")

    def _copy(self, stream: str, record: KafkaRecord, partition: int, home: int) -> None:
        forward = Forward(record, source_of(self._topic.id, partition), home)
        key, headers = forward.key(self._role.name, stream), forward.headers_with_value()
        self._outbox.send(self._role.input_topic, key, None, forward.home, headers)
        self.copied += 1

    def _read(self, partition: int, offsets: range) -> Iterator[tuple[KafkaRecord, RoutedRecords]]:
        for message in read_offsets(self._cluster, self._role.input_topic, {partition: offsets}):
            record = cast(KafkaRecord, message)
            yield record, self._router.group([record])
