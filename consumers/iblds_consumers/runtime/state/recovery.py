"""Restores a task from its changelog partition, or raises an error that says how to proceed."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import NamedTuple, NoReturn, TypeVar

from iblds.errors import ClusterError, SnapshotError
from iblds.kafka.cluster import Cluster, TopicInfo
from iblds.kafka.reading import is_out_of_range, offset_ranges
from iblds.kafka.retries import Attempt
from iblds_consumers.contract import Processor, may_be_same_topic
from iblds_consumers.forwarding import ForwardingState
from iblds_consumers.runtime.group.reader import SourcePartition
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.continuity import check_can_continue
from iblds_consumers.runtime.state.layout import MANIFEST_FORMAT, Manifest
from iblds_consumers.runtime.state.metadata import MetadataStore, position_key
from iblds_consumers.runtime.state.restorer import ChangelogRestorer
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.state.upgrade import Upgrade
from iblds_consumers.runtime.tasks.streams import PartitionStreams

T = TypeVar("T")


class ResumePosition(NamedTuple):
    """Where a restored task resumes reading its input partition."""

    offset: int
    backlog_end: int
    """The end offset of the input partition at the time of the restore."""
    label: str | None
    forwarding: ForwardingState


class Recovery:
    """Restores partitions from the changelog, and checks that they match the input topic."""

    def __init__(
        self,
        cluster: Cluster,
        changelog: ChangelogTopic,
        metadata: MetadataStore,
        role: ConsumerRole,
        topic: TopicInfo,
        upgrade: Upgrade,
    ) -> None:
        self._cluster, self._changelog, self._role, self._topic = cluster, changelog, role, topic
        self._metadata, self._upgrade = metadata, upgrade

    def recover(
        self, streams: PartitionStreams[Processor], cancelled: threading.Event
    ) -> ResumePosition:
        """Restores one partition, on a thread other than the polling loop's.

        Each stream becomes available for queries as soon as it is in the local state store.
        """
        changelog, partition = self._changelog, streams.partition_id.partition

        def with_retries(request: Callable[[], T]) -> T:
            return _retry(request, partition, cancelled)

        def next_streams() -> list[str]:
            offsets = restorer.next_offsets
            return restorer.add(changelog.records_at(partition, offsets, cancelled.is_set))

        with_retries(self._metadata.catch_up)
        with_retries(lambda: self._upgrade.fill_in_positions(partition))
        has_committed = bool(self._metadata.read(position_key(changelog.group, partition)))
        offsets = with_retries(lambda: changelog.stable_offsets(partition, cancelled.is_set))
        restorer, restored = ChangelogRestorer(streams.local_store, offsets), []
        while restorer.next_offsets and not restorer.manifests:
            restored += with_retries(next_streams)
        manifest = self._checked_manifest(
            next(iter(restorer.manifests), None), partition, has_committed
        )
        if manifest:
            check_can_continue(self._role, manifest)
            streams.history_end = -1 if manifest.is_history_learned else None
        streams.add_restored(restored)
        while restorer.next_offsets:
            streams.add_restored(with_retries(next_streams))
        streams.add_restored(restorer.damaged())
        self._upgrade.fill_in_times(streams)
        return with_retries(lambda: self._resume_position(manifest, partition))

    def check_topic(self) -> None:
        """Raises if the input topic was recreated or resized since this worker started."""
        self._check_same_topic(self._topic, self._cluster.require(self._role.input_topic))

    def _check_same_topic(self, expected: TopicInfo, actual: TopicInfo) -> None:
        topic = self._role.input_topic
        if not may_be_same_topic(actual.id, expected.id):
            raise self._mismatch_error(f"the topic {topic} was deleted and created again")
        if actual.partitions != expected.partitions:
            raise self._mismatch_error(
                f"the partition count of {topic} went from {expected.partitions} to "
                f"{actual.partitions}, which moves streams away from their models"
            )

    def fail_on_gap(self, source: SourcePartition, offset: int) -> NoReturn:
        """Raises the error for an input partition that no longer holds the offset to resume at."""
        raise self._mismatch_error(
            f"{source.topic} partition {source.partition} no longer holds offset {offset}, "
            "where the checkpoint resumes: retention has removed input that was not processed"
        )

    def _resume_position(self, manifest: Manifest | None, partition: int) -> ResumePosition:
        retained = offset_ranges(self._cluster, self._role.input_topic, [partition])[partition]
        if manifest is None:
            forwarding = ForwardingState(shared_before=retained.stop)
            return ResumePosition(retained.start, retained.stop, self._role.label, forwarding)
        source, offset = SourcePartition(self._role.input_topic, partition), manifest.resume_offset
        is_retained = retained.start <= offset <= retained.stop
        if not is_retained and is_out_of_range(self._cluster, *source, offset):
            self.fail_on_gap(source, offset)
        label = self._role.label or manifest.label
        return ResumePosition(offset, retained.stop, label, manifest.forwarding)

    def _checked_manifest(
        self, stored: bytes | None, partition: int, has_committed: bool
    ) -> Manifest | None:
        try:
            manifest = None if stored is None else MANIFEST_FORMAT.deserialize(stored)
        except SnapshotError as error:
            raise SnapshotError(
                f"{self._changelog.topic} partition {partition}: {error}; to discard all state, "
                f"run {self._role.command('reset --all')}"
            ) from None
        if manifest is None:
            if has_committed:
                raise ClusterError(
                    f"{self._changelog.topic} has no checkpoint for partition {partition}, "
                    "although one was written: to start afresh, run "
                    f"{self._role.command('reset --all')}"
                )
            return None
        self._check_same_topic(TopicInfo(manifest.topic_id, manifest.partitions), self._topic)
        return manifest

    def _mismatch_error(self, problem: str) -> ClusterError:
        return ClusterError(
            f"{problem}. Run {self._role.command('resume')} to keep the state and continue, or "
            f"{self._role.command('reset --all')} to start afresh"
        )


def _retry(request: Callable[[], T], partition: int, cancelled: threading.Event) -> T:
    """Repeats the request after each retriable error, until it succeeds or is cancelled."""
    while not cancelled.is_set():
        with Attempt("restore delayed", partition=partition):
            result = request()
            if not cancelled.is_set():  # a cancelled request may have returned a partial result
                return result
        cancelled.wait(1)
    raise CancelledError
