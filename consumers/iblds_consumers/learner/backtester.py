"""Scores the examples that a learner never answered, such as the history at a job's first start.

A test-then-train prediction flatters a model whose labels are late, because the model has learned
every label that came while the event waited. So the learner keeps a few past copies of its model.
Such an example is predicted by a copy that knew no label later than the example's event.

Copies are taken only while examples come without an answer, and never change the model.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from iblds.core.events import Example, ServedAnswer
from iblds.core.values import Label, Target, proba_names
from iblds.learners.batch import try_query
from iblds.learners.facade import Learner
from iblds.metrics.scores import Scores
from iblds.serving.decision import Decision
from iblds.serving.policy import decide, new_budget, values_of

# A copy predicts the events of an eighth of the label delay, or of this many examples if longer.
_COPIES_PER_DELAY, _MIN_EXAMPLES_PER_COPY = 8, 16
# These limits bound the cost. Where they leave some time without a copy, its events are not scored.
_MAX_COPIES, _MAX_BYTES, _MAX_SPACING = _COPIES_PER_DELAY + 2, 16 * 2**20, 512
_DELAY_DECAY, _MEAN_DELAY_WINDOW = 0.999, 200


class ModelCopy(msgspec.Struct):
    """A saved model that predicts the events from `start_ms` up to, but not at, `end_ms`."""

    model: bytes
    examples: int
    start_ms: int
    end_ms: int | None = None


class BacktestState(msgspec.Struct, omit_defaults=True):
    """The stored state of a `Backtester`."""

    copies: list[ModelCopy] = []
    newest_label_ms: int | None = None
    delay_ms: int = 0
    """How far the model has lately been ahead of the events that it learns, as a decaying peak."""
    mean_history_delay_ms: float | None = None
    unanswered_since_copy: int = 0
    late_examples: int = 0
    backtested: int = 0


class Backtester:
    """Predicts unanswered examples with the model as it was when their events happened."""

    def __init__(
        self,
        state: BacktestState,
        save_model: Callable[[], bytes],
        load_model: Callable[[bytes], Learner],
        decision: Decision,
    ) -> None:
        self.state, self._save_model, self._load_model = state, save_model, load_model
        self._decision, self._budget = decision, new_budget(decision)
        self._queued: dict[bytes | None, dict[int, Example]] = defaultdict(dict)
        """The examples to predict by their offsets, for each copy. None is the current model."""
        self._loaded: tuple[bytes, Learner] | None = None

    def add(self, offset: int, example: Example, examples_learned: int) -> None:
        """Takes an example that the model has just been given. `served` must be this learner's."""
        state, time_ms, label_ms = self.state, example.time_ms, example.labelled_ms
        if time_ms is None or label_ms is None:
            state.late_examples += example.served is not None
            return
        state.late_examples += example.served is not None or label_ms > time_ms
        if example.is_history:
            label_ms = time_ms + self._mean_delay_with(label_ms - time_ms)
        if example.served is None and example.y is not None:
            self._queue(offset, example, time_ms)
            state.unanswered_since_copy += 1
        if state.newest_label_ms is None or label_ms > state.newest_label_ms:
            state.newest_label_ms = label_ms
        now_ms = state.newest_label_ms
        state.delay_ms = max(now_ms - time_ms, int(state.delay_ms * _DELAY_DECAY))
        if state.copies:
            self._retire_copies(now_ms, examples_learned)
        if example.served is None and self._is_copy_due(examples_learned):
            state.copies.append(ModelCopy(self._save_model(), examples_learned, now_ms))
            state.unanswered_since_copy = 0

    def note_report(self, label_ms: int) -> None:
        """Notes the time of a provisional label.

        The model now knows this label, so it must not backtest an event of the same time or
        earlier.
        """
        self.state.newest_label_ms = max(self.state.newest_label_ms or 0, label_ms + 1)

    def totals(self) -> dict[str, int]:
        counts = {"late_examples": self.state.late_examples, "backtested": self.state.backtested}
        return {name: count for name, count in counts.items() if count}

    def take_answers(self, scores: Scores) -> Iterator[tuple[int, ServedAnswer]]:
        """Yields the answer to each queued example, with its row in the test-then-train scores."""
        if not self._queued:
            return
        rows = {offset: row for row, offset in enumerate(scores.positions)}
        for model, examples in self._queued.items():
            if model is None:
                for row in map(rows.__getitem__, examples):
                    proba = scores.shares[row].tolist()
                    yield row, _answer(scores.predicted[row], scores.classes, proba)
            else:
                yield from ((rows[at], answer) for at, answer in self._predict(model, examples))
        self.discard_queued()

    def discard_queued(self) -> None:
        self._queued.clear()

    def _mean_delay_with(self, delay_ms: int) -> int:
        """Updates the history's mean label delay, and returns it.

        A history comes in the order of its events, so no copy knows exactly the labels that had
        come by some time. Each label is taken to have come after the mean delay.
        """
        mean = self.state.mean_history_delay_ms
        mean = float(delay_ms) if mean is None else mean + (delay_ms - mean) / _MEAN_DELAY_WINDOW
        self.state.mean_history_delay_ms = mean
        return round(mean)

    def _queue(self, offset: int, example: Example, time_ms: int) -> None:
        state, model = self.state, None
        if state.newest_label_ms is None:
            return
        if state.newest_label_ms > time_ms:
            for copy in state.copies:
                if copy.start_ms <= time_ms and (copy.end_ms is None or time_ms < copy.end_ms):
                    model = copy.model
                    break
            else:
                return
        self._queued[model][offset] = example
        state.backtested += 1

    def _retire_copies(self, now_ms: int, examples_learned: int) -> None:
        """Ends the newest copy's span when it is stale, and drops a copy that no event can need."""
        copies, delay_ms = self.state.copies, self.state.delay_ms
        oldest, newest = copies[0], copies[-1]
        if (
            newest.end_ms is None
            and now_ms - newest.start_ms > delay_ms // _COPIES_PER_DELAY
            and examples_learned - newest.examples >= _MIN_EXAMPLES_PER_COPY
        ):
            newest.end_ms = now_ms
        if oldest.end_ms is not None and oldest.end_ms < now_ms - delay_ms:
            del copies[0]
            self._loaded = None

    def _is_copy_due(self, examples_learned: int) -> bool:
        """A young model is small and quick to copy, so it may be copied more often."""
        state, copies = self.state, self.state.copies
        spacing = min(examples_learned // _MIN_EXAMPLES_PER_COPY, _MAX_SPACING)
        return (
            state.delay_ms > 0
            and state.unanswered_since_copy > spacing
            and (not copies or copies[-1].end_ms is not None)
            and len(copies) < _MAX_COPIES
            and sum(len(copy.model) for copy in copies) < _MAX_BYTES
        )

    def _predict(
        self, model: bytes, examples: dict[int, Example]
    ) -> Iterator[tuple[int, ServedAnswer]]:
        if self._loaded is None or self._loaded[0] is not model:
            self._loaded = model, self._load_model(model)
        batch = self._loaded[1].new_batch()
        offsets = [offset for offset, example in examples.items() if try_query(batch, example.x)]
        predictions, asked = batch.run(), [examples[offset] for offset in offsets]
        values = values_of(self._decision, [example.x for example in asked])
        times_ms = [example.time_ms for example in asked]
        y = decide(self._decision, predictions, values, self._budget, times_ms).y
        for row, offset in enumerate(offsets):
            proba = [] if predictions.proba is None else predictions.proba[row].tolist()
            yield offset, _answer(y[row], predictions.classes, proba)


def _answer(y: Target | None, classes: list[Label], proba: list[float]) -> ServedAnswer:
    by_name = {} if y is None else dict(zip(proba_names(classes), proba, strict=False))
    return ServedAnswer(y, by_name, "")
