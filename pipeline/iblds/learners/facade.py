"""Defines `Learner`, the interface through which users and workers use any model.

A learner validates all input, so the model behind it does not have to.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, KeysView, Sequence
from typing import TYPE_CHECKING, Any

from iblds.core.erasure import Erasure
from iblds.core.events import Example
from iblds.core.model import Effect, Neighbor, TaskKind
from iblds.core.nested import as_record
from iblds.core.text_fields import is_text_name
from iblds.core.values import Features, Identifier, Label, Target
from iblds.core.weights import checked_weight
from iblds.errors import InvalidInputError, SettingsError, UnweightedLearnerError
from iblds.features.encoding.columns import Columns
from iblds.features.floor import TargetFloor
from iblds.features.targets import Classes, checked_label
from iblds.learners.batch import Batch, Predictions
from iblds.learners.raw_events import RawEvent
from iblds.learners.saved import MODEL_FORMAT, SavedModel
from iblds.limits import Limits
from iblds.serving.decision import columns_of
from iblds.serving.intervals import Calibrator
from iblds.serving.job_interface import JobInterface

if TYPE_CHECKING:
    from iblds.entities.history import EntityHistory

_CHUNK_SIZE = 256


class Learner(ABC):
    """A model that learns one example at a time.

    Results depend only on the order of the examples. They do not depend on batching, on predictions
    made in between, or on saving and loading. A learner is not thread-safe.
    """

    name: str
    settings: Any
    task: TaskKind = "classification"
    takes_lags = takes_weights = False
    learns_early = False
    """Whether it learns from a `ProvisionalExample`."""
    job: JobInterface | None = None
    """Set on a model that was saved from a job. The public methods then take its raw events."""
    entity_history: "EntityHistory | None" = None
    """Set with `job`, if that has entities."""
    calibrator: Calibrator | None = None
    """Set on a model that was saved with quantiles. The public methods keep it up to date."""

    def __init__(self, limits: Limits | None) -> None:
        self.limits = limits or Limits()
        self._columns, self._classes = Columns(self.limits), Classes(self.limits)
        self.floor = TargetFloor()

    # The public interface

    def learn_one(
        self, x: Features, y: Target | None, id: Identifier | None = None, *, w: float | None = None
    ) -> None:
        """Learns an example, or raises `InvalidInputError` and leaves the model unchanged.

        `w` is its weight. By default that is 1, or the event's own if the model's job has --weight.
        """
        batch = self.new_batch(tests=bool(self.calibrator))
        self._add_example(batch, x, self._checked_by_job(y, self.examples), id, w)
        self._calibrate(batch.run())

    def predict_one(self, x: Features) -> Target | None:
        """Returns the most likely label or a number, or None while the model is empty."""
        return self._decided(self._predict(x), [x])[0]

    def predict_proba_one(self, x: Features) -> dict[Label, float]:
        """Returns a probability for every label seen so far."""
        result = self._predict(x)
        if result.proba is None or result.y[0] is None:
            return {}
        return by_label(result.classes, result.proba[0].tolist())

    def predict_quantiles_one(self, x: Features) -> dict[str, float]:
        """Returns the quantiles by level, as an answer has them, once ten errors are known."""
        if not self.calibrator:
            raise SettingsError("this model has no quantiles: train it with --quantiles")
        estimate = self.calibrator.estimate(self._predict(x), 0)
        return (estimate and estimate.quantiles) or {}

    def test_then_train(
        self,
        xs: Iterable[Features],
        ys: Iterable[Target | None],
        sample_weight: Iterable[float] | None = None,
    ) -> list[Target | None]:
        """Predicts each example and then learns it.

        If an example is refused, the earlier ones have been learned, as in a loop over `learn_one`.
        """
        batch, examples, events = self.new_batch(), self.examples, []
        if self.job and self.job.decision.value:
            xs = events = [dict(as_record(x)) for x in xs]
        try:
            if sample_weight is not None:
                for x, y, w in zip(xs, ys, sample_weight, strict=True):
                    label = self._checked_by_job(y, examples + len(batch))
                    self._add_example(batch, x, label, None, checked_weight(w))
            # An iterator may yield one dict again and again, so only lists are taken in chunks.
            elif not self.job and type(xs) is list and type(ys) is list and len(xs) == len(ys):
                _add_in_chunks(batch, xs, ys)
            else:
                for x, y in zip(xs, ys, strict=True):
                    self._add_example(batch, x, self._checked_by_job(y, examples + len(batch)))
        except InvalidInputError as error:
            error.args = (f"example {len(batch)}: {error}",)
            raise
        finally:
            self._calibrate(predictions := batch.run())
        return list(self._decided(predictions, events))

    @abstractmethod
    def explain_one(self, x: Features) -> list[Neighbor]:
        """Returns the stored cases nearest to `x`, nearest first, if the model stores any."""

    def explain_features(
        self, x: Features, positive: Label | None = None, *, count: int = 5
    ) -> list[Effect]:
        """Returns the `count` features, and as many words, with the largest effects, in order.

        An effect is on the number, or on the probability of the class `positive`. By default that
        is the positive class of the model's job, or else the likeliest class.
        """
        if positive is None and self.job:
            positive = self.job.decision.positive
        if positive is None:
            return self._effects(x, [], count)
        classes = columns_of(positive, self._classes.labels)
        return self._effects(x, classes, count) if classes else []

    def to_bytes(self) -> bytes:
        """Serializes the whole model, for `iblds.load_learner`."""
        return MODEL_FORMAT.serialize(self._saved())

    def to_bytes_for_answers(self) -> bytes:
        """Serializes a model that gives the same answers, and is not meant to learn any more."""
        return self.to_bytes()

    def _saved(self) -> SavedModel:
        kinds, labels = self._columns.is_categorical, self._classes.labels
        saved = SavedModel(
            self.name, self._plain_settings(), kinds, labels, self.task, job=self.job
        )
        saved.features, saved.spelling_leads = self._columns.state, self._classes.leads
        saved.floor = self.floor if self.task == "regression" else None
        saved.entity_history = self.entity_history.saved() if self.entity_history else None
        saved.calibration = self.calibrator.state() if self.calibrator else None
        self._save_into(saved)
        return saved

    @property
    def has_provisional_rows(self) -> bool:
        """Whether it has ever learned a `ProvisionalExample`."""
        return False

    @property
    def classes(self) -> list[Label]:
        """The labels seen so far, in order of first appearance."""
        return list(self._classes.labels)

    @property
    @abstractmethod
    def examples(self) -> int:
        """The number of examples learned."""

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of stored cases, or None if the model does not report it."""

    # The interface for offline evaluation and the learner consumer

    @abstractmethod
    def new_batch(self, *, tests: bool = True) -> Batch:
        """Starts a batch. With `tests=False`, the model may learn examples without predicting."""

    @abstractmethod
    def events(self) -> dict[str, int]:
        """Returns the running counts of `shifts` and of removed cases (`removed_<reason>`)."""

    def check_takes_weights(self) -> None:
        if not self.takes_weights:
            raise UnweightedLearnerError(self.name)

    def learn_spreads(self, is_on: bool) -> None:
        """Starts or stops learning each row's `Spread`, if the model can, between batches."""
        return

    def forget(self, erasure: Erasure) -> bool | None:
        """Erases the matching data from the model, and returns whether there was any.

        Returns None if the model does not support erasure.
        """
        return None

    def totals(self) -> dict[str, int]:
        """Returns the counts of `events`, and the number of stored cases if it is known."""
        size = self.size
        return self.events() if size is None else {"cases": size, **self.events()}

    @property
    def feature_names(self) -> KeysView[str]:
        return self._columns.is_categorical.keys()

    def feature_kinds(self) -> dict[str, str]:
        return kinds_by_name(self._columns.is_categorical)

    @property
    def spec(self) -> str:
        """The learner's name and non-default settings, in the form that `create_learner` takes."""
        return self._spec_of(self.name, self._plain_settings())

    def restore(self, saved: SavedModel) -> None:
        """Loads a saved model, which must have the same learner, task and settings."""
        is_same_kind = (saved.learner, saved.task) == (self.name, self.task)
        if not (is_same_kind and self._is_compatible(saved.settings)):
            stored, wanted = self._spec_of(saved.learner, saved.settings), self.spec
            if saved.task != self.task:
                stored, wanted = f"{stored} --task {saved.task}", f"{wanted} --task {self.task}"
            raise SettingsError(
                f"its model is of --learner {stored}, not {wanted}: use those settings, or try "
                "the new ones under another --name"
            )
        self._columns = Columns(self.limits, saved.columns, saved.features)
        self._classes = Classes(self.limits, saved.classes, saved.spelling_leads)
        self.floor = saved.floor or TargetFloor()
        self._restore_from(saved)

    @abstractmethod
    def _plain_settings(self) -> dict[str, Any]: ...

    def _is_compatible(self, settings: dict[str, Any]) -> bool:
        """Returns whether a model that was saved with these settings can be restored."""
        return settings == self._plain_settings()

    def _spec_of(self, name: str, settings: dict[str, Any]) -> str:
        return spec_of(name, settings)

    @abstractmethod
    def _save_into(self, saved: SavedModel) -> None: ...

    @abstractmethod
    def _restore_from(self, saved: SavedModel) -> None: ...

    def _effects(self, x: Features, classes: list[int], count: int) -> list[Effect]:
        """Returns no effects by default, since they are measured against a model's stored rows."""
        return []

    def _predict(self, x: Features) -> Predictions:
        batch = self.new_batch()
        batch.add_query(self._features_of(x))
        return batch.run()

    def _calibrate(self, predictions: Predictions) -> None:
        if calibrator := self.calibrator:
            for row, label in enumerate(predictions.truth):
                if label is not None and (estimate := calibrator.estimate(predictions, row)):
                    calibrator.observe(float(label), estimate, 0)

    def _features_of(self, x: Features) -> Features:
        return self._raw_event(x, self.job).x if self.job else x

    def _raw_event(self, x: Features, job: JobInterface) -> RawEvent:
        event = RawEvent(x, job, self.entity_history)
        event.require_entity_features(self.feature_names)
        return event

    def _add_example(
        self,
        batch: Batch,
        x: Features,
        y: Target | None,
        id: Identifier | None = None,
        w: float | None = None,
    ) -> None:
        weight = 1.0 if w is None else checked_weight(w)
        if self.job is None:
            batch.add_example(Example(x, y, id, weight=weight))  # type: ignore[arg-type]
            return
        event = self._raw_event(x, self.job)
        batch.add_example(Example(event.x, y, id, weight=event.weight() if w is None else weight))
        event.count(y)

    def _checked_by_job(self, y: Target | None, examples: int) -> Target | None:
        """Validates a class label by the job's decision, and returns it as the job types it."""
        if self.job is None or y is None or self.task == "regression":
            return y
        self.job.decision.check_label(label := checked_label(y), self._classes.labels, examples)
        return self.job.decision.typed(label)

    def _decided(
        self, predictions: Predictions, events: Sequence[Features]
    ) -> Sequence[Target | None]:
        return self.job.decide(predictions, events) if self.job else predictions.y


def _add_in_chunks(batch: Batch, xs: list[Any], ys: list[Target | None]) -> None:
    for start in range(0, len(xs), _CHUNK_SIZE):
        chunk = list(map(Example, xs[start : start + _CHUNK_SIZE], ys[start : start + _CHUNK_SIZE]))
        if not batch.add_batch_fast(chunk):
            for example in chunk:
                batch.add_example(example)


def by_label(classes: list[Label], probabilities: list[float]) -> dict[Label, float]:
    """Maps each label to its probability."""
    proba: dict[Label, float] = {}
    for label, probability in zip(classes, probabilities, strict=True):
        proba[label] = proba.get(label, 0.0) + probability  # 1 and True are the same dict key
    return proba


def kinds_by_name(is_categorical: dict[str, bool]) -> dict[str, str]:
    kinds = {name: "categorical" if flag else "numeric" for name, flag in is_categorical.items()}
    return kinds | dict.fromkeys(filter(is_text_name, kinds), "text")


def spec_of(name: str, settings: dict[str, Any]) -> str:
    """Formats a learner's name and settings as a spec, such as `window:size=200,k=1`."""
    pairs = ",".join(f"{key}={value}" for key, value in settings.items())
    return f"{name}:{pairs}" if pairs else name
