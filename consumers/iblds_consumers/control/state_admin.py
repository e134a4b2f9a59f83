"""Reads a consumer's checkpoints, and edits them while none of its workers is running."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from confluent_kafka import TopicPartition, murmur2

from iblds.core.times import now
from iblds.errors import ClusterError, SettingsError, SnapshotError, quoted
from iblds.kafka.cluster import Cluster
from iblds.kafka.groups import committed_offsets, delete_group
from iblds.kafka.reading import offset_ranges
from iblds.kafka.topics import LEARNER, METRICS, ensure_state_topic
from iblds_consumers.runtime.group.discovery import count_workers
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.layout import (
    Snapshot,
    StateRecord,
    StoredPartition,
    StreamRecords,
    StreamState,
    manifest_record,
)
from iblds_consumers.runtime.state.metadata import (
    AUDIT_RETENTION,
    ExportPosition,
    MetadataStore,
    position_key,
    read_metadata,
)
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.state.writer import OutgoingRecord

Change = tuple[int, StateRecord]
"""A changelog partition, and a record to write to it."""


class StoredStream(NamedTuple):
    """One stream's records in the changelog, with the partition that holds them."""

    stream: str
    partition: int
    records: StreamRecords

    def replaced_by(self, state: StreamState | None) -> list[Change]:
        """Returns the changes that overwrite the stream with `state`, or delete it for None."""
        records = StreamRecords() if state is None else StreamRecords.of(state)
        return [
            (self.partition, record)
            for record in records.replacing(self.stream, self.records.key_counts)
        ]


class StateAdmin:
    """Implements the `iblds state` commands directly on a consumer's changelog topic."""

    def __init__(self, cluster: Cluster, role: ConsumerRole) -> None:
        self.cluster, self.role = cluster, role
        self.changelog = ChangelogTopic(cluster, role)

    def streams(self, only: str | None = None) -> list[StoredStream]:
        """Returns the streams as last committed. This is safe while workers are running."""
        count = self.count_partitions()
        with ThreadPoolExecutor(8) as pool:
            return streams_of(list(pool.map(partial(self.changelog.read, only=only), range(count))))

    def each_stream(self, only: str | None = None) -> Iterator[StoredStream]:
        """Yields the streams, and reads each partition only when its turn comes."""
        topic = self.cluster.describe(self.changelog.topic)
        for partition in range(topic.partitions if topic else 0):
            yield from streams_of([self.changelog.read(partition, only)], partition)

    def first_stream(self) -> StoredStream | None:
        """Returns any one stream, and reads no more partitions than that takes."""
        return next(self.each_stream(), None)

    def find(self, stream: str) -> StoredStream:
        """Returns a stored stream, and raises `ClusterError` if it has no checkpoint."""
        if stored_stream := self.look_up(stream):
            return stored_stream
        raise self.missing_stream_error(stream)

    def look_up(self, stream: str) -> StoredStream | None:
        """Searches for a stream, first in the partition that its key hashes to."""
        count = self.count_partitions()
        hashed_partition = murmur2(stream.encode(), count)
        matches = streams_of([self.changelog.read(hashed_partition, stream)], hashed_partition)
        return next(iter(matches or self.streams(stream)), None)

    def partition_for(self, stream: str, requested: int | None) -> int:
        """Chooses an import's partition: as requested, else the stream's own, else by hash."""
        count = self.cluster.require(self.role.input_topic).partitions
        if requested is None:
            stored_stream = self.cluster.describe(self.changelog.topic) and self.look_up(stream)
            return stored_stream.partition if stored_stream else murmur2(stream.encode(), count)
        if not 0 <= requested < count:
            raise SettingsError(f"--partition must lie between 0 and {count - 1}")
        return requested

    def put(
        self,
        stream: str,
        state: bytes,
        partition: int,
        exported_at: ExportPosition | None,
        *,
        replace: bool,
    ) -> None:
        """Stores an imported model as a stream's checkpoint.

        If the model was exported from this partition, `exported_at` keeps it from learning the same
        records again.
        """
        partitions, topic = self.read_for_edit(), self.cluster.require(self.role.input_topic)
        models = _copies_of(stream, partitions)
        if models and not replace:
            raise SettingsError(f"stream {quoted(stream)} already has a model: pass --replace")
        stored, last_offset = partitions[partition].streams.get(stream, StreamRecords()), -1
        with suppress(SnapshotError):
            last_offset = stored.open().last_offset
        if exported_at and (exported_at.topic_id, exported_at.partition) == (topic.id, partition):
            last_offset = max(last_offset, exported_at.last_offset)
        imported = StreamState(Snapshot.first(last_offset, state, now()), [])
        changes = StoredStream(stream, partition, stored).replaced_by(imported)
        for stored_stream in models:
            if stored_stream.partition != partition:
                changes += stored_stream.replaced_by(None)
        self.changelog.writer.write(changes, None, self._restore_points_of(models, partitions))

    def reset(self, stream: str) -> None:
        """Deletes a stream's state. The stream starts afresh at its partition's resume offset."""
        self.count_partitions()  # raises for a mistyped name
        if not (models := _copies_of(stream, partitions := self.read_for_edit())):
            raise self.missing_stream_error(stream)
        changes = [change for stored_stream in models for change in stored_stream.replaced_by(None)]
        self.changelog.writer.write(changes, None, self._restore_points_of(models, partitions))

    def reset_all(self) -> int:
        """Deletes all state, and returns the number of streams deleted.

        The workers then start afresh at the oldest retained record.
        """
        if not self._has_anything_to_reset():
            raise ClusterError(
                f"nothing was discarded, as {self.changelog.group} has no state and no offsets: "
                "check --name and --prefix"
            )
        partitions = self.read_for_edit()
        streams = streams_of(partitions)
        changes = [change for stream in streams for change in stream.replaced_by(None)]
        self.changelog.writer.write(
            changes + [(number, manifest_record(None)) for number in range(len(partitions))]
        )
        metadata = MetadataStore.writable(self.cluster)
        for partition in range(len(partitions)):
            metadata.write(position_key(self.changelog.group, partition), None)
        metadata.flush()
        self._empty_history()
        delete_group(self.cluster, self.changelog.group)
        return len(streams)

    def _restore_points_of(
        self, models: list[StoredStream], partitions: list[StoredPartition]
    ) -> list[OutgoingRecord]:
        """Returns the history records from which `iblds explain` rebuilds discarded models."""
        history, records = self.cluster.settings.history(self.role.name), list[OutgoingRecord]()
        has_trail = read_metadata(self.cluster).read(AUDIT_RETENTION)
        for stream, partition, stored in models if has_trail else ():
            with suppress(SnapshotError):
                if self.cluster.has_topic(history) and (
                    manifest := partitions[partition].manifest()
                ):
                    point = stored.as_restore_point(stream, manifest.resume_offset)
                    records += [(history, partition, *record) for record in point]
        return records

    def _has_anything_to_reset(self) -> bool:
        """Returns whether there is state, or an offset that has outlived a lost changelog."""
        cluster, group = self.cluster, self.changelog.group
        metadata = read_metadata(cluster)
        partitions = range(cluster.require(self.role.input_topic).partitions)
        return bool(
            any(metadata.read(position_key(group, partition)) for partition in partitions)
            or committed_offsets(cluster, group, self.role.input_topic, len(partitions))
            or self._has_records()
        )

    def _has_records(self) -> bool:
        topic = self.cluster.describe(self.changelog.topic)
        with suppress(SnapshotError):
            stored = map(self.changelog.read, range(topic.partitions if topic else 0))
            return any(partition.streams or partition.manifest() for partition in stored)
        return True  # they cannot be read

    def count_partitions(self) -> int:
        """Counts the changelog's partitions. Raises if no consumer has run under this name."""
        if self.role.name in (LEARNER, METRICS):
            return self.cluster.require(self.changelog.topic).partitions
        if topic := self.cluster.describe(self.changelog.topic):
            return topic.partitions
        raise ClusterError(f"no learner has run under --name {self.role.name}")

    def _empty_history(self) -> None:
        """Deletes the old snapshots, because no `forget` would reach those of a retired learner."""
        if self.cluster.describe(topic := self.cluster.settings.history(self.role.name)):
            retained = offset_ranges(self.cluster, topic)
            if ends := [
                TopicPartition(topic, partition, offsets.stop)
                for partition, offsets in retained.items()
                if offsets
            ]:
                for request in self.cluster.admin.delete_records(ends).values():
                    request.result()

    def read_for_edit(self) -> list[StoredPartition]:
        """Reads all changelog partitions for an edit. Raises if a worker is still running."""
        group = self.changelog.group
        input_partitions = self.cluster.require(self.role.input_topic).partitions
        count = ensure_state_topic(self.cluster, self.role.name, input_partitions)
        if workers := count_workers(self.cluster, self.role.name):
            raise ClusterError(
                f"the consumer group {group} has {workers} worker(s), which would overwrite this "
                "change: stop them first (a killed one is a member until its session times out)"
            )
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.changelog.read_stable, range(count)))

    def missing_stream_error(self, stream: str) -> ClusterError:
        """Returns the error for a stream that has no checkpoint."""
        return ClusterError(
            f"{self.changelog.topic} has no checkpoint of stream {quoted(stream)}: "
            f"see {self.role.command('list')}"
        )


def streams_of(partitions: list[StoredPartition], first_partition: int = 0) -> list[StoredStream]:
    """Returns the streams of consecutive partitions, sorted by name and partition."""
    streams = (
        StoredStream(name, number, records)
        for number, stored in enumerate(partitions, first_partition)
        for name, records in stored.streams.items()
    )
    return sorted(streams, key=lambda stored_stream: stored_stream[:2])


def _copies_of(stream: str, partitions: list[StoredPartition]) -> list[StoredStream]:
    return [stored for stored in streams_of(partitions) if stored.stream == stream]
