"""Restores the entity history from its topic, writes its changes there, and trims that topic."""

import logging
from concurrent.futures import Executor, Future
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from iblds.entities.history import EntityHistory
from iblds.entities.saved import HISTORY_FORMAT, SavedHistory, joined
from iblds.entities.spec import EntitySpec
from iblds.errors import ClusterError, SettingsError, SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds_consumers.features.changelog import IMPORT_KEY, ChangelogReader, ChangelogWriter
from iblds_consumers.features.formats import ChangelogPosition, ImportHistory
from iblds_consumers.features.work import Work, request
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.state.writer import OutgoingRecord

log = logging.getLogger(__name__)

_CHANGES_PER_READ = 20


class HistoryTopic:
    """The entities topic, while one relay runs the stage. It does nothing before `restore`."""

    def __init__(self, cluster: Cluster, background: Executor) -> None:
        self._cluster, self._topic, self._background = (
            cluster,
            cluster.settings.entities,
            background,
        )
        self._writer: ChangelogWriter | None = None
        self._sweep_offset = self._deletable_offset = 0

    def restore(self, spec: EntitySpec, position: ChangelogPosition) -> Work[EntityHistory | None]:
        changelog, source = ChangelogReader(spec), SourcePartition(self._topic, 0)
        # If the log is trimmed meanwhile, reading goes on at its new start.
        reader = PartitionReader.committed(self._cluster, lambda *gap: _rewind(reader, source))
        with closing(reader):
            reader.start(source, OFFSET_BEGINNING)
            retained = yield from self._offsets()
            try:
                if not retained and not changelog.has_reached(position):
                    raise SnapshotError("the entity history has been deleted")
                while not changelog.has_reached(position):
                    records = [r for _, batch, _ in reader.read(_CHANGES_PER_READ) for r in batch]
                    for record in records:
                        changelog.apply(record.key(), record.value())
                    yield bool(records)
            except SnapshotError as error:
                remedy = "start afresh under another --prefix"
                raise ClusterError(f"{self._topic}: {error}: {remedy}") from None
        self._writer = ChangelogWriter(changelog.history, position) if changelog.history else None
        return changelog.history

    def sweep_if_due(self, *, has_stale_rows: bool) -> Work[None]:
        if self._writer:
            self._writer.wants_sweep |= has_stale_rows
            if self._writer.is_sweep_due:
                self._sweep_offset = (yield from self._offsets()).stop
                self._writer.start_sweep()

    def take_changes(self) -> list[OutgoingRecord]:
        if not self._writer:
            return []
        changes, ends_sweep = self._writer.take_records()
        self._deletable_offset = self._sweep_offset if ends_sweep else 0
        return [(self._topic, 0, *change) for change in changes]

    def trim(self) -> None:
        """Deletes the records before a finished sweep. The last changes must be committed first."""
        if self._deletable_offset:
            end, self._deletable_offset = TopicPartition(self._topic, 0, self._deletable_offset), 0
            for deletion in self._cluster.admin.delete_records([end]).values():
                deletion.add_done_callback(_log_failed_deletion)

    def read_import(self, command: ImportHistory) -> SavedHistory:
        offsets = {0: range(command.start, command.end)}
        records = read_offsets(self._cluster, self._topic, offsets, are_stable=True)
        parts = [record for record in records if record.key() == IMPORT_KEY]
        if not parts or parts[0].offset() != command.start:
            raise SettingsError("its records were deleted meanwhile: import the model again")
        return joined([HISTORY_FORMAT.deserialize(part.value() or b"") for part in parts])

    def _offsets(self) -> Work[range]:
        return (yield from request(self._background, offset_ranges, self._cluster, self._topic))[0]


def _rewind(reader: PartitionReader, source: SourcePartition) -> None:
    reader.stop(source)
    reader.start(source, OFFSET_BEGINNING)


def _log_failed_deletion(deletion: "Future[object]") -> None:
    if error := deletion.exception():
        log.warning("old entity changes were not deleted", extra={"cause": str(error)})
