"""Rebuilds a stream's model as it was, in the process of a command. It writes nothing."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter

from msgspec.structs import asdict

from iblds.errors import ClusterError, SettingsError, SnapshotError, quoted
from iblds.kafka.cluster import Cluster
from iblds.kafka.registries import open_registry
from iblds.learners.registry import LEARNERS, parse_spec
from iblds.wire.decoder import Decoder
from iblds_consumers.contract import PartitionId
from iblds_consumers.control.archive import PartitionArchive
from iblds_consumers.control.commands import Command, Import, Reset, Rollback, commands_among
from iblds_consumers.control.replay import StreamReplay
from iblds_consumers.control.restore_points import lineage_before, removes_model, starts_among
from iblds_consumers.control.start_search import StartSearch
from iblds_consumers.control.steps import run_steps
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.processor import LearnerProcessor
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.model_version import LogPosition, origin_of
from iblds_consumers.runtime.settings import ConsumerRole
from iblds_consumers.runtime.state.layout import Lineage, StreamState
from iblds_consumers.runtime.state.metadata import MetadataStore, setup_key
from iblds_consumers.runtime.state.topic import ChangelogTopic
from iblds_consumers.runtime.tasks.routing import KeyRouter


class PastModels:
    """The earlier models of one stream in one learner."""

    def __init__(
        self,
        cluster: Cluster,
        metadata: MetadataStore,
        learner: str,
        stream: str,
        partition: int,
        own_model: str | None,
    ) -> None:
        """`own_model` is a factory that the user allows to be imported."""
        if (setup := metadata.read(setup_key(learner))) is None:
            raise ClusterError(
                f"the options of {learner} are not recorded: start one of its workers"
            )
        spec, names = setup.config.spec, cluster.settings
        factory = parse_spec(spec)[0]
        if factory not in LEARNERS and factory != parse_spec(own_model or "")[0]:
            raise SettingsError(
                f"it is your own model, whose code is imported only if you give --learner {factory}"
            )
        decoder = Decoder(
            setup.message_limits,
            setup.fields,
            keeps_label=setup.config.horizon is not None,
            registry=open_registry(names, lambda: False),
            examples_topic=names.examples,
        )
        has_relay = cluster.has_topic(names.posted_labels)
        self.options = LearnerSupplier(
            decoder=decoder, has_relay=lambda: has_relay, **asdict(setup.config)
        )
        self._cluster, self._learner, self._has_template = cluster, learner, setup.has_template
        self._stream, self._partition = stream, partition
        self._partition_id = PartitionId(cluster.require(names.examples).id, partition)
        self._archive = PartitionArchive.of_learner(cluster, learner, partition)
        router, eraser = KeyRouter(sys.maxsize, learner), StateEraser(self.options)
        self._replay = StreamReplay(stream, self._open, router, eraser, self._archive)
        self._checkpoint = self._read_checkpoint()

    def at_position(self, position: LogPosition) -> LearnerProcessor:
        """Returns the model that gave an answer. It may hold data that has since been erased."""
        if position.last_offset >= self._archive.offsets().stop:
            raise ClusterError(f"{self._cluster.settings.examples} has been created again since")
        lineages = _lineages(self._checkpoint)
        if position.origin not in lineages:
            lineages = self._all_lineages()
        if not (lineage := lineages.get(position.origin)) and position.origin.isdecimal():
            lineage = Lineage(origin_offset=int(position.origin))  # it has had no checkpoint
        return self._rebuild(lineage, position.last_offset + 1)

    def at_time(self, time_ms: int) -> tuple[LearnerProcessor, int]:
        """Returns the model as it was at a time, and the offset after its last record.

        Data that has been erased since then is erased from the returned model too.
        """
        archive, retained = self._archive, self._archive.offsets()
        if retained.start and time_ms < archive.time_at(retained.start):
            raise ClusterError(f"{self._cluster.settings.examples} starts after that time")
        end = archive.offset_at(time_ms + 1)

        def had_begun(lineage: Lineage) -> bool:
            origin = lineage.origin_offset
            return lineage.created_ms <= time_ms if origin is None else origin < end

        lineages = list(filter(had_begun, _lineages(self._checkpoint).values()))
        lineages = lineages or list(filter(had_begun, self._all_lineages().values()))
        lineage = max(lineages, key=attrgetter("created_ms"), default=None)
        if lineage is None or self._had_ended(lineage, end):
            raise ClusterError(
                f"the stream {quoted(self._stream)} had no model then, or none that is still "
                "kept: a time with no zone is in UTC"
            )
        processor = self._rebuild(lineage, end)
        for batch in archive.batches(range(end, retained.stop), are_stable=False):
            processor = self._replay.erased_by(processor, batch)
        return processor, end

    def _rebuild(self, lineage: Lineage | None, end: int) -> LearnerProcessor:
        if lineage is not None:
            lineage = lineage_before(lineage, end)
            search = StartSearch(self._stream, lineage, self._checkpoint, end, end)
            if processor := run_steps(self._replay.rebuild(search)):
                return processor
        names = self._cluster.settings
        raise ClusterError(
            f"{names.examples} and {names.history(self._learner)} no longer hold the records and "
            "the older base that it needs"
        )

    def _had_ended(self, lineage: Lineage, end: int) -> bool:
        """Tells whether the model was, or may have been, discarded before the offset `end`.

        A reset or an import with no worker leaves no command in the log. Such a model is known
        only as far as its last restore point.
        """
        if origin_of(lineage) in _lineages(self._checkpoint):
            return False
        starts = starts_among(self._archive.history().states(self._stream), lineage)
        saved_end = max((start.offset for start in starts), default=0)
        if end <= saved_end:
            return False
        retained = self._archive.offsets()
        offsets = range(max(saved_end, retained.start), retained.stop)
        for record in chain.from_iterable(self._archive.batches(offsets, are_stable=False)):
            if any(self._discards(command, lineage) for command in commands_among([record])):
                return record.offset() < end
        return True

    def _discards(self, command: Command, lineage: Lineage) -> bool:
        if isinstance(command, Rollback):
            return command.stream == self._stream and removes_model(lineage, command)
        if isinstance(command, Reset) or (isinstance(command, Import) and command.replaces):
            return (command.consumer, command.stream) == (self._learner, self._stream)
        return False

    def _all_lineages(self) -> dict[str, Lineage]:
        return _lineages(chain(self._archive.history().states(self._stream), self._checkpoint))

    def _open(self, saved: bytes | None, journal: Sequence[bytes] = ()) -> LearnerProcessor:
        if saved is None and self._has_template:
            raise ClusterError("the stream had just started from a --template, which is not kept")
        return self.options.open(self._stream, self._partition_id, saved, journal)

    def _read_checkpoint(self) -> list[StreamState]:
        role = ConsumerRole(self._learner, self._cluster.settings.examples)
        with suppress(SnapshotError):
            records, manifest = ChangelogTopic(self._cluster, role).read_latest(
                self._partition, self._stream
            )
            return [records.with_closing_entry(manifest.resume_offset if manifest else 0).open()]
        return []


def _lineages(states: Iterable[StreamState]) -> dict[str, Lineage]:
    """Returns each lineage with all its rollbacks, by its origin."""
    lineages = sorted(
        {state.base.lineage for state in states}, key=lambda lineage: len(lineage.skips)
    )
    return {origin_of(lineage): lineage for lineage in lineages}
