"""Opens the streams of a learner: new ones, or from a snapshot and its journal."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from iblds.errors import SettingsError, SnapshotError
from iblds.job.identity import check_same_features
from iblds.learners.registry import load_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.contract import Output, PartitionId
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.processor import LearnerProcessor
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learner.scores import ScoresEncoder


class LearnerSupplier(LearnerOptions):
    """The learner's `ProcessorSupplier`."""

    def open(
        self,
        stream: str,
        partition_id: PartitionId,
        saved: bytes | None,
        journal: Sequence[bytes] = (),
    ) -> LearnerProcessor:
        if saved is None:
            return LearnerProcessor(
                self, partition_id, self.new_learner(), SavedStream(b"", config=self.config)
            )
        state, learner = STREAM_FORMAT.deserialize(saved), self.blank_learner()
        check_same_features(state.field_options, self.field_options)
        if state.config != self.config:
            state, journal = replay_journal(state, journal), ()
        learner.restore(MODEL_FORMAT.deserialize(state.model))
        if state.horizon not in (None, self.horizon):
            raise SettingsError(
                "the model was trained with another --horizon: use that horizon, or another --name"
            )
        return LearnerProcessor(self, partition_id, learner, state).replay(journal)

    def on_delete(self, partition_id: PartitionId) -> list[Output]:
        return [ScoresEncoder(self.name, partition_id).encode_deletion()]


def replay_journal(saved: SavedStream, journal: Sequence[bytes]) -> SavedStream:
    """Applies a journal to its snapshot, under the options that the snapshot was written with."""
    if not journal:
        return saved
    if saved.config is None:
        raise SnapshotError("the journal is corrupt: it belongs to no snapshot")
    supplier = LearnerSupplier(decoder=Decoder(MessageLimits(), Fields()), **asdict(saved.config))
    learner = load_learner(saved.model, limits=supplier.limits)
    state = LearnerProcessor(supplier, PartitionId("", 0), learner, saved).replay(journal).state()
    return replace(state, field_options=saved.field_options)
