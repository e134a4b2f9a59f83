"""Reads a consumer's checkpoints, and edits them while none of its workers is running."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from confluent_kafka import TopicPartition, murmur2

from iblds.core.times import now
from iblds.errors import ClusterError, SettingsError, SnapshotError, quoted
from iblds.kafka.cluster import Cluster
from iblds.kafka.groups import committed_offsets, delete_group
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.kafka.topics import LEARNER, METRICS, ensure_state_topic
from iblds.wire.messages import DEFAULT_STREAM
from iblds_consumers.contract import may_be_same_topic
from iblds_consumers.control.backlog_move import BacklogMove
from iblds_consumers.control.commands import COMMAND_KEY
from iblds_consumers.control.placement import Placement
from iblds_consumers.forwarding import ForwardingState, source_of
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.runtime.group.discovery import count_workers
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.layout import (
    Manifest,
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
        self._changelog = ChangelogTopic(cluster, role)

    def streams(self, only: str | None = None) -> list[StoredStream]:
        """Returns the streams as last committed. This is safe while workers are running."""
        count = self._count_partitions()
        with ThreadPoolExecutor(8) as pool:
            return _streams_of(
                list(pool.map(partial(self._changelog.read, only=only), range(count)))
            )

    def each_stream(self, only: str | None = None) -> Iterator[StoredStream]:
        """Yields the streams, and reads each partition only when its turn comes."""
        topic = self.cluster.describe(self._changelog.topic)
        for partition in range(topic.partitions if topic else 0):
            yield from _streams_of([self._changelog.read(partition, only)], partition)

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
        count = self._count_partitions()
        hashed_partition = murmur2(stream.encode(), count)
        matches = _streams_of([self._changelog.read(hashed_partition, stream)], hashed_partition)
        return next(iter(matches or self.streams(stream)), None)

    def partition_for(self, stream: str, requested: int | None) -> int:
        """Chooses an import's partition: as requested, else the stream's own, else by hash."""
        count = self.cluster.require(self.role.input_topic).partitions
        if requested is None:
            stored_stream = self.cluster.describe(self._changelog.topic) and self.look_up(stream)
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
        partitions, topic = self._read_for_edit(), self.cluster.require(self.role.input_topic)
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
        self._changelog.writer.write(changes, None, self._for_the_trail(models, partitions))

    def reset(self, stream: str) -> None:
        """Deletes a stream's state. The stream starts afresh at its partition's resume offset."""
        self._count_partitions()  # raises for a mistyped name
        if not (models := _copies_of(stream, partitions := self._read_for_edit())):
            raise self.missing_stream_error(stream)
        changes = [change for stored_stream in models for change in stored_stream.replaced_by(None)]
        self._changelog.writer.write(changes, None, self._for_the_trail(models, partitions))

    def reset_all(self) -> int:
        """Deletes all state, and returns the number of streams deleted.

        The workers then start afresh at the oldest retained record.
        """
        if not self._has_anything_to_reset():
            raise ClusterError(
                f"nothing was discarded, as {self._changelog.group} has no state and no offsets: "
                "check --name and --prefix"
            )
        partitions = self._read_for_edit()
        streams = _streams_of(partitions)
        changes = [change for stream in streams for change in stream.replaced_by(None)]
        self._changelog.writer.write(
            changes + [(number, manifest_record(None)) for number in range(len(partitions))]
        )
        metadata = MetadataStore(self.cluster, Outbox(self.cluster.producer()))
        for partition in range(len(partitions)):
            metadata.write(position_key(self._changelog.group, partition), None)
        metadata.flush()
        self._empty_history()
        delete_group(self.cluster, self._changelog.group)
        return len(streams)

    def resume(self, partitioner: str | None = None) -> list[str]:
        """Adapts the checkpoints to an input topic that was truncated, recreated or resized.

        `partitioner` is that of the producers of a user's own topic. Returns one message for each
        partition in which input offsets are skipped.
        """
        self._count_partitions()  # raises for a mistyped name, which would become a new learner
        partitions = self._read_for_edit()
        topic = self.cluster.require(self.role.input_topic)
        manifests = [stored.manifest() for stored in partitions]
        retained = offset_ranges(self.cluster, self.role.input_topic)
        known = [manifest for manifest in manifests if manifest]
        is_keyed = all(manifest.is_keyed for manifest in known)
        is_recreated = not all(may_be_same_topic(manifest.topic_id, topic.id) for manifest in known)
        streams_move = is_keyed and any(
            manifest.partitions != topic.partitions for manifest in known
        )
        is_learner = self.role.name != METRICS
        has_own_topic = is_learner and self.cluster.settings.has_own_topic
        changes: list[Change] = []
        moved: dict[tuple[str, int], StreamState] = {}
        messages, has_changed = [], False
        backlog = BacklogMove(self.cluster, self.role, topic)
        placement = Placement(topic.partitions, partitioner if has_own_topic else "murmur2")
        old_counts = {manifest.partitions for manifest in known}
        for stored_stream in _streams_of(partitions) if streams_move else ():
            placement.observe(stored_stream.stream, stored_stream.partition, old_counts)
        if streams_move and has_own_topic and not is_recreated:
            for number, manifest in enumerate(manifests[: topic.partitions]):
                start = max(manifest.resume_offset if manifest else 0, retained[number].start)
                unlearned = range(start, retained[number].stop)
                backlog.observe(number, unlearned, {*old_counts, topic.partitions}, placement)
        homes = placement.homes()
        for number, (stored, manifest) in enumerate(zip(partitions, manifests, strict=True)):
            first, end = 0, 0
            if number < topic.partitions:
                first, end = retained[number].start, retained[number].stop
            old_offset = first if is_recreated or manifest is None else manifest.resume_offset
            offset = min(max(old_offset, first), end)
            has_same_offsets = not is_recreated and old_offset <= end
            if streams_move and has_same_offsets and not is_learner:
                offset = self._after_misplaced(number, range(offset, end), topic.partitions)
            if offset > old_offset:
                messages.append(f"partition {number}: skipped offsets {old_offset} to {offset - 1}")
            first_unlearned = offset
            if streams_move and has_same_offsets and has_own_topic:
                offset = backlog.move(number, range(offset, end), homes)
            forwarding = manifest.forwarding if manifest and has_same_offsets else ForwardingState()
            adapted = Manifest(offset, *topic, is_keyed, forwarding=forwarding)
            has_changed |= manifest is None or adapted != msgspec.structs.replace(
                manifest, receipts=(), is_history_learned=False
            )
            # The record that ends a job's history may be among those that are skipped.
            adapted = msgspec.structs.replace(adapted, is_history_learned=True)
            changes.append((number, manifest_record(adapted)))
            if streams_move or not has_same_offsets:
                for stored_stream in _streams_of([stored], number):
                    new_partition = homes[stored_stream.stream] if streams_move else number
                    if (stored_stream.stream, new_partition) in moved:
                        raise ClusterError(
                            f"stream {quoted(stored_stream.stream)} has models on several "
                            f"partitions: export one, and run {self.role.command('reset STREAM')}"
                        )
                    state = stored_stream.records.open()
                    is_copied = new_partition != number or offset > first_unlearned
                    if has_same_offsets and is_learner and is_copied:
                        state = _having_taken(state, source_of(topic.id, number))
                    if not has_same_offsets or new_partition != number:
                        state = state.without_offsets(now())
                    moved[stored_stream.stream, new_partition] = state
                    changes += stored_stream.replaced_by(None)
        if not has_changed:
            raise ClusterError(
                f"nothing was changed, as the checkpoints already match {self.role.input_topic}: "
                "check --name and --prefix"
            )
        for (stream, new_partition), state in moved.items():
            changes += StoredStream(stream, new_partition, StreamRecords()).replaced_by(state)
        backlog.finish()
        self._changelog.writer.write(changes)
        return messages + backlog.skipped

    def _for_the_trail(
        self, models: list[StoredStream], partitions: list[StoredPartition]
    ) -> list[OutgoingRecord]:
        """Returns the history records that keep the answers of discarded models explainable."""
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

    def _after_misplaced(self, partition: int, offsets: range, count: int) -> int:
        """Returns the offset after the last record whose stream now lives on another partition."""
        start = offsets.start
        for record in read_offsets(self.cluster, self.role.input_topic, {partition: offsets}):
            key = record.key() or DEFAULT_STREAM.encode()
            if key != COMMAND_KEY and murmur2(key, count) != partition:
                start = (record.offset() or 0) + 1
        return start

    def _has_anything_to_reset(self) -> bool:
        """Offsets and positions count too, since they outlast a changelog that was lost."""
        cluster, group = self.cluster, self._changelog.group
        metadata = read_metadata(cluster)
        partitions = range(cluster.require(self.role.input_topic).partitions)
        return bool(
            any(metadata.read(position_key(group, partition)) for partition in partitions)
            or committed_offsets(cluster, group, self.role.input_topic, len(partitions))
            or self._has_records()
        )

    def _has_records(self) -> bool:
        topic = self.cluster.describe(self._changelog.topic)
        with suppress(SnapshotError):
            stored = map(self._changelog.read, range(topic.partitions if topic else 0))
            return any(partition.streams or partition.manifest() for partition in stored)
        return True  # they cannot be read

    def _count_partitions(self) -> int:
        if self.role.name in (LEARNER, METRICS):
            return self.cluster.require(self._changelog.topic).partitions
        if topic := self.cluster.describe(self._changelog.topic):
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

    def _read_for_edit(self) -> list[StoredPartition]:
        """Reads all changelog partitions for an edit. Raises if a worker is still running."""
        group = self._changelog.group
        input_partitions = self.cluster.require(self.role.input_topic).partitions
        count = ensure_state_topic(self.cluster, self.role.name, input_partitions)
        if workers := count_workers(self.cluster, self.role.name):
            raise ClusterError(
                f"the consumer group {group} has {workers} worker(s), which would overwrite this "
                "change: stop them first (a killed one is a member until its session times out)"
            )
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._changelog.read_stable, range(count)))

    def missing_stream_error(self, stream: str) -> ClusterError:
        """Returns the error for a stream that has no checkpoint."""
        return ClusterError(
            f"{self._changelog.topic} has no checkpoint of stream {quoted(stream)}: "
            f"see {self.role.command('list')}"
        )


def _having_taken(state: StreamState, source: str) -> StreamState:
    """A stream may be ahead of the partition that it leaves, which will forward those records."""
    saved = STREAM_FORMAT.deserialize(state.base.state)
    saved.forwarded[source] = max(state.last_offset, saved.forwarded.get(source, -1))
    return state._replace(base=state.base._replace(state=STREAM_FORMAT.serialize(saved)))


def _copies_of(stream: str, partitions: list[StoredPartition]) -> list[StoredStream]:
    return [
        StoredStream(stream, number, stored.streams[stream])
        for number, stored in enumerate(partitions)
        if stream in stored.streams
    ]


def _streams_of(partitions: list[StoredPartition], first_partition: int = 0) -> list[StoredStream]:
    def each() -> Iterator[StoredStream]:
        for number, stored in enumerate(partitions, first_partition):
            yield from (
                StoredStream(name, number, records) for name, records in stored.streams.items()
            )

    return sorted(each(), key=lambda stored_stream: stored_stream[:2])
