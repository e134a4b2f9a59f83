"""Gives each stream one partition, where a learner cannot forward records to the stream's home.

A task claims a stream in the metadata store before it starts a model. The store has one partition,
so all workers see the same claim first. Each partition has its own key for a stream, so compaction
keeps that order.
"""

from collections.abc import Callable, Iterable, Sequence

from iblds.kafka.cluster import TopicInfo
from iblds.storage.formats import Format
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import Processor
from iblds_consumers.runtime.state.metadata import MetadataKey, MetadataStore
from iblds_consumers.runtime.tasks.task import Task

# A claim lapses when the input topic is created again or widened.
_CLAIM_FORMAT = Format("stream claim", b"lclm", TopicInfo)


class StreamClaims:
    """Writes and releases the claims of one learner's tasks, and tells which claim came first."""

    def __init__(
        self,
        metadata: MetadataStore,
        learner: str,
        topic: TopicInfo,
        wait_until: Callable[[Callable[[], bool]], None],
    ) -> None:
        """`wait_until` follows the metadata store until a condition holds."""
        self._metadata, self._learner, self._topic = metadata, learner, topic
        self._wait_until = wait_until
        self._claimed: dict[int, set[str]] = {}

    def partition_of(self, stream: str) -> int | None:
        """Returns the partition with the first claim to a stream, if there is any."""
        keys = (self._key(partition, stream) for partition in range(self._topic.partitions))
        claims = [
            (self._metadata.offset_of(key), partition)
            for partition, key in enumerate(keys)
            if self._metadata.read(key) == self._topic
        ]
        return min(claims)[1] if claims else None

    def take_over(self, task: Task[Processor]) -> None:
        """Reads the claims of a task that has just been restored, and claims all its models."""
        partition = task.partition_id.partition
        self._claimed[partition] = claimed = set()
        for stream in self._metadata.names_under(self._key(partition, "").key):
            if self._metadata.read(key := self._key(partition, stream)) == self._topic:
                claimed.add(stream)
            else:
                self._metadata.write(key, None)
        self.update(task)

    def claim_new_streams(self, task: Task[Processor], records: Sequence[KafkaRecord]) -> None:
        """Claims the records' streams that have no claim, and waits until the claims are read."""
        partition, metadata = task.partition_id.partition, self._metadata
        one_per_key = {record.key(): record for record in records}
        streams = task.router.group(list(one_per_key.values())).streams.keys()
        new = [
            stream
            for stream in streams - self._claimed[partition]
            if stream not in task.streams.names and self.partition_of(stream) in (None, partition)
        ]
        if new:
            last = self._key(partition, new[-1])
            before = metadata.offset_of(last)
            self._claim(partition, new)
            self._wait_until(
                lambda: metadata.offset_of(last) > before and bool(metadata.read(last))
            )

    def update(self, task: Task[Processor]) -> None:
        """Claims a task's imported models, and releases the streams for which it has no model."""
        partition, names = task.partition_id.partition, task.streams.names.keys()
        claimed = self._claimed[partition]
        self._claim(partition, names - claimed)
        if task.position < task.backlog_end:  # a replay may yet start a model again
            return
        # A deleted stream keeps its journal until a checkpoint holds the deletion.
        for stream in claimed - names - task.streams.journals.keys():
            self._metadata.write(self._key(partition, stream), None)
            claimed.remove(stream)

    def _claim(self, partition: int, streams: Iterable[str]) -> None:
        for stream in streams:
            self._metadata.write(self._key(partition, stream), self._topic)
            self._claimed[partition].add(stream)

    def _key(self, partition: int, stream: str) -> MetadataKey[TopicInfo]:
        return MetadataKey(f"claim/{self._learner}/{partition}/{stream}", _CLAIM_FORMAT)
