"""One stream of the learner consumer: it tests, then trains, on each of its records."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from iblds.core.events import Example, LateLabel, Served, WaitingQuery
from iblds.core.values import Identifier, class_key
from iblds.errors import InvalidInputError, SettingsError
from iblds.evaluation.scorer import Probe, Scorer
from iblds.evaluation.scores import Check, Scores, ScoresMessage
from iblds.learners.base import Learner
from iblds.learners.registry import create_learner, load_learner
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
    label: str
    """The `learner` in answers and series."""
    decoder: Decoder
    limits: Limits = field(default_factory=Limits)
    waiting_limits: WaitingLimits = field(default_factory=WaitingLimits)
    shares_topic: bool = False
    """Examples and queries come on one topic, and are told apart by having a label."""

    def new_learner(self) -> Learner[Any]:
        return create_learner(self.spec, limits=self.limits)

    def open(self, stream: str, place: Place, saved: bytes | None) -> "LearningStream":
        if saved is None:
            return LearningStream(self, place, self.new_learner(), [], RoomState())
        state = STREAM_FORMAT.open(saved)
        return LearningStream(self, place, self._load(state.model), state.probes, state.room)

    def _load(self, model: bytes) -> Learner[Any]:
        stored, wanted = load_learner(model, limits=self.limits), self.new_learner()
        if stored.name == wanted.name:
            stored.adjust({name: asdict(wanted.settings)[name] for name in wanted.adjustable})
        if stored.spec != wanted.spec:
            raise SettingsError(
                f"its checkpoint is of --learner {stored.spec}, not {wanted.spec}: use those "
                "settings, or try the new ones under another --name"
            )
        return stored


class LearningStream:
    def __init__(
        self,
        learning: Learning,
        place: Place,
        learner: Learner[Any],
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
                    add(record.offset(), event.x, event.y, event.id, event.truth)
            except InvalidInputError as error:
                yield Rejection(record, str(error))
        scores = self._scorer.flush(records[-1].offset())
        scores.totals |= self._room.totals()
        if not self.is_empty:
            yield from self._encoded(scores)

    def to_bytes(self) -> bytes:
        probes = self._scorer.probes or []
        return STREAM_FORMAT.seal(SavedStream(self.learner.to_bytes(), probes, self._room.state()))

    def _join(self, record: Record, half: WaitingQuery | LateLabel) -> None:
        self.learner.check_id(half.id)
        if isinstance(half, LateLabel):
            label = self.learner.checked_label(half.y)
            self._room.advance(record.timestamp()[1])
            query = self._room.add_label(half.id, label)
        else:
            query = half.awaiting
            self.learner.check_storable(query.x)
            if query.y is not None:
                self.learner.checked_label(query.y)
            self._room.advance(record.timestamp()[1])
            label = self._room.add_query(half.id, query)
        if query is not None and label is not None:
            self._learn_joined(record.offset(), half.id, query, label)

    def _learn_joined(self, offset: int, id: Identifier, query: Served, label: Any) -> None:
        self._scorer.add(offset, query.x, label, id)
        self._room.settle(id)
        if query.learner == self._learning.label:
            self._scorer.note(
                Check(offset, "served", int(class_key(query.y) == class_key(label)), 1)
            )

    def _encoded(self, scores: Scores) -> Iterator[bytes]:
        value = encode(ScoresMessage(self._learning.label, *self._place, scores))
        if len(value) <= LARGEST_RECORD or len(scores.positions) < 2:
            yield value
            return
        for half in scores.split(scores.positions[len(scores.positions) // 2 - 1]):
            yield from self._encoded(half)
