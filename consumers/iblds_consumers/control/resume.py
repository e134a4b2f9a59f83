"""Adapts a consumer's checkpoints to an input topic that was truncated, recreated or resized."""

from confluent_kafka import murmur2
from msgspec.structs import replace

from iblds.core.times import now
from iblds.errors import ClusterError, quoted
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.kafka.topics import METRICS
from iblds.wire.messages import DEFAULT_STREAM
from iblds_consumers.contract import may_be_same_topic
from iblds_consumers.control.backlog_move import BacklogMove
from iblds_consumers.control.commands import COMMAND_KEY
from iblds_consumers.control.placement import Placement
from iblds_consumers.control.state_admin import Change, StateAdmin, StoredStream, streams_of
from iblds_consumers.forwarding import ForwardingState, source_of
from iblds_consumers.learner.saved import STREAM_FORMAT
from iblds_consumers.runtime.state.layout import (
    Manifest,
    StreamRecords,
    StreamState,
    manifest_record,
)


def adapt_checkpoints(admin: StateAdmin, partitioner: str | None = None) -> list[str]:
    """Rewrites the checkpoints, and returns a message for each range of input that is skipped.

    `partitioner` is that of the producers of a user's own topic.
    """
    admin.count_partitions()  # raises for a mistyped name, which would become a new learner
    return _Resumption(admin, partitioner).run()


class _Resumption:
    """Collects the changes to every changelog partition, and writes them in one transaction."""

    def __init__(self, admin: StateAdmin, partitioner: str | None) -> None:
        self._admin, self._cluster, self._role = admin, admin.cluster, admin.role
        self._partitions = admin.read_for_edit()
        self._manifests = [stored.manifest() for stored in self._partitions]
        self._topic = topic = self._cluster.require(self._role.input_topic)
        self._retained = offset_ranges(self._cluster, self._role.input_topic)
        known = [manifest for manifest in self._manifests if manifest]
        self._old_counts = {manifest.partitions for manifest in known}
        self._is_keyed = all(manifest.is_keyed for manifest in known)
        self._is_recreated = not all(
            may_be_same_topic(manifest.topic_id, topic.id) for manifest in known
        )
        self._streams_move = self._is_keyed and bool(self._old_counts - {topic.partitions})
        self._is_learner = self._role.name != METRICS
        self._has_own_topic = self._is_learner and self._cluster.settings.has_own_topic
        self._backlog = BacklogMove(self._cluster, self._role, topic)
        self._homes = self._find_homes(partitioner if self._has_own_topic else "murmur2")
        self._changes: list[Change] = []
        self._moved: dict[tuple[str, int], StreamState] = {}
        """The states to write again, by stream and new partition."""
        self._messages: list[str] = []

    def run(self) -> list[str]:
        changed = [self._adapt_partition(number) for number in range(len(self._partitions))]
        if not any(changed):
            raise ClusterError(
                f"nothing was changed, as the checkpoints already match {self._role.input_topic}: "
                "check --name and --prefix"
            )
        for (stream, partition), state in self._moved.items():
            self._changes += StoredStream(stream, partition, StreamRecords()).replaced_by(state)
        self._backlog.finish()
        self._admin.changelog.writer.write(self._changes)
        return self._messages + self._backlog.skipped

    def _find_homes(self, partitioner: str | None) -> dict[str, int]:
        """Returns each stream's partition in the resized topic, or nothing if no stream moves."""
        if not self._streams_move:
            return {}
        count = self._topic.partitions
        placement = Placement(count, partitioner)
        for stored in streams_of(self._partitions):
            placement.observe(stored.stream, stored.partition, self._old_counts)
        if self._has_own_topic and not self._is_recreated:
            for number, manifest in enumerate(self._manifests[:count]):
                retained = self._retained[number]
                start = max(manifest.resume_offset if manifest else 0, retained.start)
                unlearned = range(start, retained.stop)
                self._backlog.observe(number, unlearned, {*self._old_counts, count}, placement)
        return placement.homes()

    def _adapt_partition(self, number: int) -> bool:
        """Adds one partition's changes. Returns whether its manifest did not match the topic."""
        manifest, retained = self._manifests[number], self._retained.get(number, range(0))
        old_offset = (
            retained.start if self._is_recreated or not manifest else manifest.resume_offset
        )
        offset = min(max(old_offset, retained.start), retained.stop)
        has_same_offsets = not self._is_recreated and old_offset <= retained.stop
        has_backlog_to_move = self._streams_move and has_same_offsets
        if has_backlog_to_move and not self._is_learner:
            offset = self._after_misplaced(number, range(offset, retained.stop))
        if offset > old_offset:
            self._messages.append(
                f"partition {number}: skipped offsets {old_offset} to {offset - 1}"
            )
        first_unlearned = offset
        if has_backlog_to_move and self._has_own_topic:
            offset = self._backlog.move(number, range(offset, retained.stop), self._homes)
        forwarding = manifest.forwarding if manifest and has_same_offsets else ForwardingState()
        # The record that ends a job's history may be among those that are skipped.
        adapted = Manifest(
            offset, *self._topic, self._is_keyed, is_history_learned=True, forwarding=forwarding
        )
        self._changes.append((number, manifest_record(adapted)))
        if self._streams_move or not has_same_offsets:
            has_copies = offset > first_unlearned
            for stored in streams_of([self._partitions[number]], number):
                self._move_stream(stored, has_same_offsets=has_same_offsets, has_copies=has_copies)
        return manifest is None or adapted != replace(
            manifest, receipts=(), is_history_learned=True
        )

    def _move_stream(
        self, stored: StoredStream, *, has_same_offsets: bool, has_copies: bool
    ) -> None:
        """Moves a stream to its home. `has_copies` is whether its backlog has been copied."""
        home = self._homes[stored.stream] if self._streams_move else stored.partition
        if (stored.stream, home) in self._moved:
            raise ClusterError(
                f"stream {quoted(stored.stream)} has models on several partitions: export one, "
                f"and run {self._role.command('reset STREAM')}"
            )
        state, is_moving = stored.records.open(), home != stored.partition
        if has_same_offsets and self._is_learner and (is_moving or has_copies):
            state = _skipping_learned_copies(state, source_of(self._topic.id, stored.partition))
        if is_moving or not has_same_offsets:
            state = state.without_offsets(now())
        self._moved[stored.stream, home] = state
        self._changes += stored.replaced_by(None)

    def _after_misplaced(self, partition: int, offsets: range) -> int:
        """Returns the offset after the last record whose stream now lives on another partition."""
        start = offsets.start
        for record in read_offsets(self._cluster, self._role.input_topic, {partition: offsets}):
            key = record.key() or DEFAULT_STREAM.encode()
            if key != COMMAND_KEY and murmur2(key, self._topic.partitions) != partition:
                start = (record.offset() or 0) + 1
        return start


def _skipping_learned_copies(state: StreamState, source: str) -> StreamState:
    """Makes a stream skip the forwarded copies of the records that it has already learned.

    A stream's checkpoint may be ahead of its old partition's, from which records are forwarded.
    """
    saved = STREAM_FORMAT.deserialize(state.base.state)
    saved.forwarded[source] = max(state.last_offset, saved.forwarded.get(source, -1))
    return state._replace(base=state.base._replace(state=STREAM_FORMAT.serialize(saved)))
