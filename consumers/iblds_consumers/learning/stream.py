"""One stream of the learner consumer: it tests, then trains, on each of its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from iblds.core.events import Event, Example, LateLabel, Served, ServedAnswer, WaitingQuery
from iblds.core.model import TaskKind
from iblds.core.values import Identifier, Target
from iblds.errors import InvalidInputError
from iblds.evaluation.drift import Probe
from iblds.evaluation.positive import Positive
from iblds.evaluation.scorer import Scorer
from iblds.evaluation.scores import VERSION, Scores, ScoresMessage
from iblds.evaluation.served import ServedAnswers
from iblds.features.checks import check_storable, check_text
from iblds.features.targets import checked_target
from iblds.learners.facade import Learner
from iblds.learners.registry import create_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds.limits import Limits
from iblds.wire.decoder import Decoder
from iblds.wire.mapping import Unlabelled
from iblds.wire.messages import LARGEST_RECORD, encode
from iblds_consumers.contract import Output, Place, Record, Rejection
from iblds_consumers.learning import concerns
from iblds_consumers.learning.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learning.waiting import RoomState, WaitingLimits, WaitingRoom

# With fewer, one class alone is no surprise.
_EXAMPLES_FOR_CONCERN = 20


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
    positive: Positive = field(default_factory=Positive)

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
        self._scorer = Scorer(learner, probes, positive=learning.positive)
        self._served = ServedAnswers()
        self._room = WaitingRoom(learning.waiting_limits, room)

    @property
    def is_empty(self) -> bool:
        return self.learner.examples == 0 and self._room.is_empty

    def process(self, records: Sequence[Record]) -> Iterator[Output]:
        decode, add = self._learning.decoder.event, self._scorer.add
        for record in records:
            try:
                event = decode(record.value())
                if type(event) is Example and event.y is not None and event.served is None:
                    add(record.offset(), event)
                else:
                    self._take(record, event)
            except InvalidInputError as error:
                yield Rejection.of(record, error)
        scores, classes = self._scorer.flush(records[-1].offset()), self.learner.classes
        self._served.move_into(scores, classes)
        scores.totals |= self._room.totals() | ({"classes": len(classes)} if classes else {})
        if not self.is_empty:
            yield from self._encoded(scores)
        is_grown = len(classes) == 1 and self.learner.examples >= _EXAMPLES_FOR_CONCERN
        if is_grown and (concern := concerns.of_model(self.learner)):
            yield concern

    def to_bytes(self) -> bytes:
        saved = SavedStream(self.learner.to_bytes(), self._scorer.probes, self._room.state())
        return STREAM_FORMAT.seal(saved)

    def _take(self, record: Record, event: Event) -> None:
        if isinstance(event, WaitingQuery | LateLabel):
            self._join(record, event)
            return
        if isinstance(event, Example) and (event.y is not None or not self._learning.shares_topic):
            try:
                self._scorer.add(record.offset(), event)
            except InvalidInputError as error:
                if isinstance(event, Unlabelled):
                    error.args = (f"{error}: {event.why}",)
                raise
        if event.served and event.y is not None:
            self._score_served(record.offset(), event.y, event.served)

    def _score_served(self, offset: int, label: Target, answer: ServedAnswer) -> None:
        task, limits = self._learning.task, self._learning.limits
        if answer.learner == self._learning.name and task == "classification":
            if type(answer.y) is not bool and answer.y is not None:
                checked_target(answer.y, task, limits)
            self._served.add(offset, checked_target(label, task, limits), answer)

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
        self._score_served(offset, label, ServedAnswer(query.y, {}, query.learner))

    def _encoded(self, scores: Scores) -> Iterator[bytes]:
        topic_id, partition = self._place
        name = self._learning.name
        message = ScoresMessage(
            learner=name, topic_id=topic_id, partition=partition, version=VERSION, scores=scores
        )
        value = encode(message)
        if len(value) <= LARGEST_RECORD:
            yield value
            return
        positions = sorted({*scores.positions, *(check.position for check in scores.checks)})
        if len(positions) < 2:  # the names of the classes alone fill a record
            message.scores = replace(scores, classes=[], proba=None, served=None)
            yield encode(message)
        else:
            middle = positions[len(positions) // 2 - 1]
            yield from self._encoded(scores.up_to(middle))
            yield from self._encoded(scores.after(middle))
