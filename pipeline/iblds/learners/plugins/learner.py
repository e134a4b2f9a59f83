"""Implements `Learner` for a user's model."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from iblds.core.model import Model, Neighbor, TaskKind
from iblds.core.nested import as_record
from iblds.core.text_fields import field_of, texts_in
from iblds.core.values import Features, Identifier, Target, as_category
from iblds.errors import InvalidInputError, SettingsError, SnapshotError, UnlabelledError, quoted
from iblds.features.checks import check_text
from iblds.features.encoding.columns import CheckedRecord
from iblds.features.targets import checked_target
from iblds.learners.facade import Learner
from iblds.learners.plugins import answers
from iblds.learners.plugins.batch import PluginBatch
from iblds.learners.plugins.guard import guarded
from iblds.learners.plugins.kinds import PluginKinds
from iblds.learners.plugins.weights import weight_parameter_of
from iblds.learners.saved import PluginState, SavedModel
from iblds.limits import Limits
from iblds.storage import signing

_BOOLEANS = {"true": True, "false": False}
_PICKLE_PROTOCOL = 5
# A model cannot unlearn a feature. Up to this many examples, it starts again when a kind changes.
_MAX_EXAMPLES_TO_RESTART = 100


class CheckedFeatures(NamedTuple):
    """A record as it was given, as it was validated, and as the model gets it."""

    given: Features
    record: CheckedRecord
    values: dict[str, Any]


class PluginLearner(Learner):
    """A learner that wraps a user's model, validates its input and output, and saves it."""

    def __init__(
        self,
        name: str,
        factory: Callable[..., object],
        model: object,
        settings: dict[str, Any],
        task: TaskKind,
        limits: Limits | None,
    ) -> None:
        """Wraps `model`, which is what the factory returned for these settings."""
        super().__init__(limits)
        self.name, self.settings, self.task = name, settings, task
        self._factory, self._examples = factory, 0
        self.model = self._as_model(model)
        self._weight_parameter = weight_parameter_of(self.model)
        self.takes_weights = self._weight_parameter is not None
        self._kinds = PluginKinds(self._columns, {})
        self._aliases: dict[str, str] = {}

    def explain_one(self, x: Features) -> list[Neighbor]:
        return answers.explain(self.model, self.checked_features(self._features_of(x)).values)

    @property
    def examples(self) -> int:
        return self._examples

    @property
    def size(self) -> int | None:
        return answers.count(self.model, "size")

    def new_batch(self, *, tests: bool = True) -> PluginBatch:
        return PluginBatch(self, tests=tests)

    def events(self) -> dict[str, int]:
        shifts = answers.count(self.model, "shifts")
        return {} if shifts is None else {"shifts": shifts}

    def reload_model(self) -> None:
        """Saves and reloads the model in memory, so that `check_model` can test both steps."""
        self.model = self._deserialize_model(
            self._serialize_model(), is_pickle=not self._saves_itself
        )

    # The steps that `PluginBatch` calls

    def checked_features(self, x: Features) -> CheckedFeatures:
        record, texts = self._split(x)
        return CheckedFeatures(x, record, self._plain_features(record) | texts)

    def checked_example(
        self, x: Features, y: object, id: Identifier | None
    ) -> tuple[CheckedFeatures, Target]:
        if y is None:
            raise UnlabelledError
        if id is not None:
            check_text("the id", id, self.limits)
        (record, texts), target = self._split(x), checked_target(y, self.task, self.limits)
        self._columns.check_can_learn(record)
        if not isinstance(target, float):
            self._classes.check_can_admit(target)
            target = self._classes.spelled(target)
        return CheckedFeatures(x, record, self._plain_features(record) | texts), target

    def _split(self, x: Features) -> tuple[CheckedRecord, dict[str, str]]:
        """Sets the texts apart, which the model gets as they are, under their fields' names."""
        if not (texts := texts_in(x := as_record(x))):
            return self._columns.checked(x), {}
        record = self._columns.checked({k: v for k, v in x.items() if k not in texts})
        takes_text = getattr(self.model, "takes_text", True)
        return record, {field_of(name): text for name, text in texts.items() if takes_text}

    def _plain_features(self, record: CheckedRecord) -> dict[str, Any]:
        """Returns the features as the model gets them. Unlike in `Schema`, none is ever evicted."""
        columns = self._columns
        self._kinds.check_words(record)
        values: dict[str, Any] = {k: v for k, v in record.known.items() if v is not None}
        values |= columns.new_values(record)
        for length, words in columns.words.items():
            for word in words if length in values else ():
                values.setdefault(word, 0.0)
        for name, value in list(values.items()):
            if isinstance(value, str) and self._kinds.is_withheld(name, value):
                del values[name]
            elif isinstance(value, str):
                check_text(f"feature {quoted(name)}", value, self.limits)
                values[name] = _BOOLEANS.get(canonical := as_category(value), canonical)
        for name, alias in self._aliases.items():
            if name in values:
                values[alias] = values.pop(name)
        return values

    def predict_checked(self, x: Features) -> answers.Prediction:
        """Predicts from features that `checked_features` has validated."""
        try:
            return answers.predict(self.model, x, self.task, self._classes, self.limits)
        except InvalidInputError:
            if self._examples:
                raise
            return answers.Prediction()  # many models cannot predict before they have learned

    def learn_checked(self, x: CheckedFeatures, y: Target, weight: float) -> None:
        """Learns an example that `checked_example` has validated."""
        try:
            self._learn(self.model, x.values, y, weight)
        except InvalidInputError:
            # A worker does not keep an empty model, so a failed first example must leave no state.
            if not self._examples:
                self.model = self._new_model()
            raise
        self._examples += 1
        if changed := self._kinds.observe(x.record):
            self._change_kinds(changed, x.given, y, weight)
        if isinstance(y, float):
            self.floor.observe(y)
        else:
            self._classes.admit(y, settles=True)

    def _learn(self, model: Model, x: Features, y: Target, weight: float) -> None:
        learn: Callable[..., object] = model.learn_one
        if (taken := self._weight_parameter) and (weight != 1 or taken.default is taken.empty):
            learn = partial(learn, **{taken.name: weight})
        guarded(InvalidInputError, "the model's learn_one", learn, dict(x), y)

    def _change_kinds(self, names: list[str], x: Features, y: Target, weight: float) -> None:
        """Restarts a young model from this example. An older one gets the features renamed."""
        if self._examples <= _MAX_EXAMPLES_TO_RESTART and not self._aliases:
            with suppress(InvalidInputError):
                self._learn(model := self._new_model(), self.checked_features(x).values, y, weight)
                self.model = model
                return
        for name in names:
            if self._aliases.pop(name, None) is None:
                self._aliases[name] = f"{name} ({self.feature_kinds()[name]})"

    def _new_model(self) -> Model:
        return self._as_model(call_factory(self.name, self._factory, self.settings))

    # Saving

    @property
    def _saves_itself(self) -> bool:
        return hasattr(self.model, "to_bytes")

    def _plain_settings(self) -> dict[str, Any]:
        return dict(self.settings)

    def _save_into(self, saved: SavedModel) -> None:
        data = self._serialize_model()
        signature = None if self._saves_itself else signing.sign(self.name, data)
        saved.plugin = PluginState(
            self._examples, data, signature, self._kinds.evidence, self._aliases
        )

    def _restore_from(self, saved: SavedModel) -> None:
        if (state := saved.plugin) is None or not 0 <= state.examples < 2**62:
            raise SnapshotError("the model is corrupt: its saved state is missing or invalid")
        if state.signature is not None:
            signing.verify(self.name, state.data, state.signature)
        self.model = self._deserialize_model(state.data, is_pickle=state.signature is not None)
        self._examples, self._aliases = state.examples, state.aliases
        self._kinds = PluginKinds(self._columns, state.evidence)

    def _serialize_model(self) -> bytes:
        model: Any = self.model

        def dump() -> bytes:
            if self._saves_itself:
                return memoryview(model.to_bytes()).tobytes()
            return pickle.dumps(model, _PICKLE_PROTOCOL)

        return guarded(SettingsError, f"saving the model of {self.name}", dump)  # type: ignore[no-any-return]

    def _deserialize_model(self, data: bytes, *, is_pickle: bool) -> Model:
        load = pickle.loads if is_pickle else getattr(self.model, "from_bytes", None)
        if load is None:
            raise SnapshotError(f"the model of {self.name} needs from_bytes, to match its to_bytes")
        model = guarded(SnapshotError, f"loading the model of {self.name}", load, data)
        if not isinstance(model, Model):
            raise SnapshotError(f"from_bytes of {self.name} must return the model")
        return model

    def _as_model(self, model: object) -> Model:
        if isinstance(model, Model):
            return model
        if hasattr(model, "partial_fit"):
            from iblds.learners.plugins.partial_fit import PartialFitModel

            return PartialFitModel(model, self.task)
        raise SettingsError(
            f"{self.name} returned {quoted(model)}, which has neither learn_one and predict_one, "
            "nor partial_fit"
        )


def call_factory(name: str, factory: Callable[..., object], settings: dict[str, Any]) -> object:
    return guarded(SettingsError, name, lambda: factory(**settings))
