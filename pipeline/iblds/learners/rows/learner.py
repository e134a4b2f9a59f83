"""Implements `Learner` for the built-in models."""

from dataclasses import asdict, fields
from typing import Any, ClassVar, get_args

import msgspec
import numpy as np

from iblds.core.erasure import Erasure
from iblds.core.model import Effect, Neighbor, TaskKind
from iblds.core.values import Features, Identifier, Label, Target, plain
from iblds.core.weights import checked_weight
from iblds.entities.history import restored_history
from iblds.errors import SettingsError, SnapshotError, quoted
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.layout import RowWithTexts
from iblds.features.encoding.schema import QUERY, Schema
from iblds.features.encoding.usage import Usage, UsageState
from iblds.learners.facade import Learner, by_label, spec_of
from iblds.learners.rows.batch import RowBatch
from iblds.learners.rows.effects import (
    effects_of_words,
    effects_on,
    mean_absolute_effects,
    strongest,
)
from iblds.learners.rows.forgetting import forget
from iblds.learners.rows.ids import CaseIds, in_use
from iblds.learners.rows.model import (
    UNLIMITED,
    EncodedBatch,
    RowModel,
    RowPredictions,
    RowTargets,
    new_predictions,
    query_targets,
)
from iblds.learners.saved import MODEL_FORMAT, SavedModel
from iblds.limits import Limits
from iblds.search.arrays import Doubles
from iblds.serving.intervals import quantile_calibrator

# These settings do not affect what a model learns, so they may change when it is restored.
_ADJUSTABLE_SETTINGS = frozenset({"index", "limit"})


class RowLearner(Learner):
    """A learner that encodes its input as rows of numbers for a built-in `RowModel`.

    Equal models serialize to equal bytes, whatever the order of the keys in `x`.
    """

    settings_type: ClassVar[type[Any]]
    model_type: ClassVar[type[RowModel[Any]]]
    regression_type: ClassVar[type[RowModel[Any]] | None] = None

    def __init__(
        self, *, limits: Limits | None = None, task: TaskKind = "classification", **settings: Any
    ) -> None:
        super().__init__(limits)
        if task not in get_args(TaskKind):
            raise SettingsError(f"task must be classification or regression, not {quoted(task)}")
        if task == "regression" and self.regression_type is None:
            raise SettingsError(
                f"{self.name} cannot do --task {task}: choose hybrid, iblds or window"
            )
        self.task, self.settings = task, self.checked_settings(settings)
        self._build(None)

    # These methods handle one example without the overhead of a batch.

    def learn_one(
        self, x: Features, y: Target | None, id: Identifier | None = None, *, w: float | None = None
    ) -> None:
        is_plain = (
            id is None
            and (w is None or checked_weight(w) == 1)
            and not (self.job or self.calibrator or self._schema.id_mask.placeholders)
        )
        if is_plain and y is not None and self.model.remaining_capacity() > 0:
            self._run_one(*self._schema.encode_example(x, y), tests=False)
            if self._schema.needs_revision:
                self.model.revise_schema()
        else:
            super().learn_one(x, y, id, w=w)

    def predict_one(self, x: Features) -> Target | None:
        if self.job:
            return super().predict_one(x)
        predicted, outputs = self._run_one(self._schema.encode_query(x), None, tests=True)
        if (code := predicted[0]) < 0:
            return None
        if self._schema.is_regression:
            return float(np.maximum(outputs.item(), self.model.least_answers(self.floor.value)))
        return self._schema.classes[int(code)]

    def predict_proba_one(self, x: Features) -> dict[Label, float]:
        if self.job:
            return super().predict_proba_one(x)
        predictions = self._run_one(self._schema.encode_query(x), None, tests=True)
        if predictions.predicted[0] < 0:
            return {}
        return by_label(
            self._schema.classes, predictions.shares[0, : len(self._schema.classes)].tolist()
        )

    def explain_one(self, x: Features) -> list[Neighbor]:
        row = np.array(self._schema.encode_query(self._features_of(x)), np.float64)
        return [
            Neighbor(
                id=self._ids.by_arrival.get(case.arrival),
                y=float(case.target)
                if self._schema.is_regression
                else self.classes[int(case.target)],
                distance=case.distance,
                age=self.examples - 1 - case.arrival,
                x=self._schema.layout.decode(case.values),
            )
            for case in self.model.nearest(row)
        ]

    def _effects(self, x: Features, classes: list[int], count: int) -> list[Effect]:
        encoded = self._schema.encode_query(self._features_of(x))
        row, texts = np.array(encoded, np.float64), getattr(encoded, "texts", {})
        effects, layout = effects_on(self.model, row, texts, classes), self._schema.layout
        values = layout.decode(row.tolist())
        found = [
            Effect(name := layout.shown_name(column), values[name], float(effects[column]))
            for column in strongest(effects, count)
        ]
        found += effects_of_words(self.model, row, texts, count, classes) if texts else []
        return sorted(found, key=lambda effect: -abs(effect.effect))

    def details(self) -> dict[str, Any]:
        """Returns the extra fields that `iblds state show` prints for this model."""
        effects = mean_absolute_effects(self.model)
        top_features = {
            self._schema.layout.shown_name(column): float(f"{effects[column]:.3g}")
            for column in strongest(effects, 20)
        }
        return self.model.details() | (
            {"features_that_matter": top_features} if top_features else {}
        )

    @property
    def examples(self) -> int:
        return self.model.examples

    @property
    def size(self) -> int | None:
        return self.model.size

    @property
    def has_provisional_rows(self) -> bool:
        return self.model.has_provisional_rows

    def new_batch(self, *, tests: bool = True) -> RowBatch:
        return RowBatch(self.name, self.model, self._ids, self.floor, self.limits, tests=tests)

    def learn_spreads(self, is_on: bool) -> None:
        self.model.learn_spreads(is_on and self.task == "regression")

    def events(self) -> dict[str, int]:
        return self.model.events()

    def forget(self, erasure: Erasure) -> bool:
        return forget(self.model, self._ids, erasure)

    def to_bytes_for_answers(self) -> bytes:
        saved = self._saved()
        saved.arrays = self.model.arrays_for_answers()
        return MODEL_FORMAT.serialize(saved)

    def __getstate__(self) -> tuple[bytes, Limits]:
        return self.to_bytes(), self.limits

    def __setstate__(self, state: tuple[bytes, Limits]) -> None:
        saved = MODEL_FORMAT.deserialize(state[0])
        RowLearner.__init__(self, limits=state[1], task=saved.task, **saved.settings)
        self.restore(saved)
        self.job, self.entity_history = saved.job, restored_history(saved.entity_history)
        self.calibrator = quantile_calibrator(saved.calibration)

    @classmethod
    def checked_settings(cls, settings: dict[str, Any], *, from_text: bool = False) -> Any:
        """Validates the settings and returns a `settings_type`. `from_text` parses text values."""
        known = [field.name for field in fields(cls.settings_type)]
        if unknown := [name for name in settings if name not in known]:
            raise SettingsError(
                f"{cls.name} has no setting {unknown[0]!r}; it has {', '.join(known)}"
            )
        try:
            values = {name: plain(value) for name, value in settings.items()}
            checked = msgspec.convert(values, cls.settings_type, strict=not from_text)
        except (msgspec.ValidationError, SettingsError) as error:
            raise SettingsError(f"{cls.name}: {str(error).replace('$.', '')}") from None
        for name, value in vars(checked).items():
            if isinstance(value, int) and value > UNLIMITED:  # kernels count in 64 bits
                raise SettingsError(f"{cls.name}: {name} must be at most {UNLIMITED}")
        return checked

    def _build(self, saved: SavedModel | None) -> None:
        model_type = self.regression_type if self.task == "regression" else self.model_type
        assert model_type
        max_categories = self.limits.max_categories or model_type.default_max_categories
        stored = (saved.categories, saved.category_uses) if saved else ()
        counts = (saved and saved.usage) or UsageState()
        usage = Usage(counts, is_regression=self.task == "regression")
        categories, takes_text = CategoryTable(max_categories, *stored), model_type.takes_text
        self._schema = Schema(
            self._columns, categories, self._classes, usage, self.task, takes_text
        )
        self.model = model_type(self._schema, self.settings)
        self.takes_lags, self.takes_weights = model_type.takes_lags, model_type.takes_weights
        self.learns_early = model_type.learns_early and self.task == "classification"
        self._ids = CaseIds(saved.ids, saved.fingerprints) if saved else CaseIds({}, {})
        self._single = self._single_row_buffers()

    def _plain_settings(self) -> dict[str, Any]:
        return dict(vars(self.settings))

    def _is_compatible(self, settings: dict[str, Any]) -> bool:
        current = self._plain_settings()
        return all(
            settings.get(name) == current[name] for name in current.keys() - _ADJUSTABLE_SETTINGS
        )

    def _spec_of(self, name: str, settings: dict[str, Any]) -> str:
        defaults = asdict(self.settings_type()) if name == self.name else {}
        return spec_of(name, {k: v for k, v in settings.items() if v != defaults.get(k)})

    def _save_into(self, saved: SavedModel) -> None:
        saved.categories, saved.category_uses = self._schema.categorical, self._schema.uses
        saved.category_introducers = dict(sorted(self._schema.introducers.items()))
        saved.usage = self._schema.usage.state
        saved.arrays, saved.ids = self.model.arrays(), in_use(self._ids.by_arrival, self.model)
        saved.fingerprints = in_use(self._ids.fingerprints, self.model)

    def _restore_from(self, saved: SavedModel) -> None:
        self._build(saved)
        self._schema.introducers = dict(saved.category_introducers)
        if not self.model.restore(saved.arrays):
            raise SnapshotError("the model is corrupt: its arrays are inconsistent")

    def _run_one(self, row: list[float], target: float | None, *, tests: bool) -> RowPredictions:
        """Runs one row. The result's arrays are reused, so they are valid until the next call."""
        rows, targets, predictions = self._single
        if rows.size != len(row) or predictions.shares.size != self._schema.outputs:
            rows, targets, predictions = self._single = self._single_row_buffers()
        rows[0] = row
        if type(target) is float:
            targets.labels[0], targets.numbers[0] = 0, target
            self.floor.observe(target)
        else:
            targets.labels[0] = QUERY if target is None else target
        predictions.shares.fill(0)
        if type(row) is not RowWithTexts:
            self.model.run(rows, targets, predictions, tests)
            return predictions
        batch = EncodedBatch(rows, targets, predictions, tests, {0: row.texts})
        if target is not None:
            self._ids.trim(self.model)
            self._ids.fingerprints[self.examples] = batch.fingerprints_of(0, self._schema)
        self.model.run_batch(batch)
        return predictions

    def _single_row_buffers(self) -> tuple[Doubles, RowTargets, RowPredictions]:
        rows = np.empty((1, len(self._schema.names)))
        return rows, query_targets(1), new_predictions(1, self._schema.outputs)
