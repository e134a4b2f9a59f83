"""One stream of the learner consumer: it tests, then trains, on each of its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.core.model import TaskKind
from iblds.core.values import Identifier, Target, class_key
from iblds.errors import InvalidInputError
from iblds.evaluation.drift import Probe
from iblds.evaluation.scorer import Scorer
from iblds.evaluation.scores import VERSION, Check, Scores, ScoresMessage
from iblds.features.checks import check_storable, check_text
from iblds.features.targets import checked_target
from iblds.learners.facade import Learner
from iblds.learners.registry import create_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds.limits import Limits
from iblds.wire.decoder import Decoder
from iblds.wire.messages import LARGEST_RECORD, encode
from iblds_consumers.contract import Place, Record, Rejection
from iblds_consumers.learning.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learning.waiting import RoomState, WaitingLimits, WaitingRoom


@dataclass(frozen=True)
class Learning:
    """The learner consumer's application: what all of its streams have in common."""

    spec: str
    name: str
    """The `learner` in answers and series."""
    decoder: Decoder
    limits: Limits = field(default_factory=Limits)
    waiting_limits: WaitingLimits = field(default_factory=WaitingLimits)
    shares_topic: bool = False
    """Examples and queries come on one topic, and are told apart by having a label."""
    task: TaskKind = "classification"

    def new_learner(self) -> Learner:
        return create_learner(self.spec, limits=self.limits, task=self.task)

    def open(self, stream: str, place: Place, saved: bytes | None) -> "LearningStream":
        learner = self.new_learner()
        if saved is None:
            return LearningStream(self, place, learner, [], RoomState())
        state = STREAM_FORMAT.open(saved)
        learner.restore(MODEL_FORMAT.open(state.model))
        return LearningStream(self, place, learner, state.probes, state.room)


class LearningStream:
    def __init__(
        self,
        learning: Learning,
        place: Place,
        learner: Learner,
        probes: list[Probe],
        room: RoomState,
    ) -> None:
        self._learning, self._place = learning, place
        self.learner = learner
        self._scorer = Scorer(learner, probes)
        self._room = WaitingRoom(learning.waiting_limits, room)

    @property
    def is_empty(self) -> bool:
        return self.learner.examples == 0 and self._room.is_empty

    def process(self, records: Sequence[Record]) -> Iterator[bytes | Rejection]:
        decode, add = self._learning.decoder.event, self._scorer.add
        for record in records:
            try:
                event = decode(record.value())
                if not isinstance(event, Example):
                    self._join(record, event)
                elif event.y is not None or not self._learning.shares_topic:
                    add(record.offset(), event)
            except InvalidInputError as error:
                yield Rejection(record, str(error))
        scores = self._scorer.flush(records[-1].offset())
        scores.totals |= self._room.totals()
        if not self.is_empty:
            yield from self._encoded(scores)

    def to_bytes(self) -> bytes:
        saved = SavedStream(self.learner.to_bytes(), self._scorer.probes, self._room.state())
        return STREAM_FORMAT.seal(saved)

    def _join(self, record: Record, half: WaitingQuery | LateLabel) -> None:
        limits, task = self._learning.limits, self._learning.task
        check_text("the id", half.id, limits)
        if isinstance(half, LateLabel):
            label = checked_target(half.y, task, limits)
            self._room.advance(record.timestamp()[1])
            query = self._room.add_label(half.id, label)
        else:
            query = half.awaiting
            check_storable(query.x, limits)
            if query.y is not None:
                checked_target(query.y, task, limits)
            self._room.advance(record.timestamp()[1])
            label = self._room.add_query(half.id, query)
        if query is not None and label is not None:
            self._learn_joined(record.offset(), half.id, query, label)

    def _learn_joined(self, offset: int, id: Identifier, query: Served, label: Target) -> None:
        self._scorer.add(offset, Example(query.x, label, id))
        self._room.settle(id)
        if query.learner == self._learning.name and self._learning.task == "classification":
            is_right = class_key(query.y) == class_key(label)
            self._scorer.note(Check(offset, "served", int(is_right), 1))

    def _encoded(self, scores: Scores) -> Iterator[bytes]:
        topic_id, partition = self._place
        value = encode(
            ScoresMessage(
                learner=self._learning.name,
                topic_id=topic_id,
                partition=partition,
                version=VERSION,
                scores=scores,
            )
        )
        if len(value) <= LARGEST_RECORD or (len(scores.y) < 2 and scores.proba is None):
            yield value
        elif len(scores.y) < 2:  # the names of the classes alone fill a record
            yield from self._encoded(replace(scores, classes=[], proba=None))
        else:
            middle = scores.positions[len(scores.y) // 2 - 1]
            yield from self._encoded(scores.up_to(middle))
            yield from self._encoded(scores.after(middle))
