"""The Python side of the hybrid learner: it grows, saves and restores the kernel's arrays."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from iblds.core.text_fields import Texts
from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid import (
    answering,
    erasing,
    kernel,
    layout,
    undersampling,
    upkeep,
)
from iblds.learners.hybrid.arrays import Trace
from iblds.learners.hybrid.layout import Sizes
from iblds.learners.hybrid.memory import saved as saved_memory
from iblds.learners.hybrid.memory.layer import LongTermMemory
from iblds.learners.hybrid.sizing import Sizer
from iblds.learners.hybrid.spread import layer as spread
from iblds.learners.hybrid.text import explaining, layer
from iblds.learners.hybrid.text.layer import TextLayer
from iblds.learners.hybrid.undersampling import Undersampler, first_waiting_row
from iblds.learners.hybrid.validation import are_valid_short_term
from iblds.learners.rows.learner import RowLearner
from iblds.learners.rows.model import (
    Case,
    EncodedBatch,
    RowModel,
    RowPredictions,
    RowTargets,
    SampledRows,
    WordVariant,
    blank_categories,
    have_same_layout,
)
from iblds.search.arrays import Arrays, Doubles, Ints, Mask
from iblds.search.vectors import NEAREST
from iblds.settings import check_ranges, setting
from iblds.wire.fields import is_entity_feature

# An importance whose weight in the distance is exactly 0, and is then no longer learned.
_NO_WEIGHT = -1_000.0


@dataclass(frozen=True, kw_only=True)
class HybridSettings:
    """The settings of the hybrid learner."""

    size: int = setting(
        4_096,
        "How many recent examples are kept as cases. The number doubles if a third class "
        "appears before it is reached.",
        minimum=2,
    )
    window: int = setting(
        16_384,
        "How many recent examples the short-term trees are trained on. The long-term sample holds "
        "up to six times as many.",
        minimum=2,
    )

    def __post_init__(self) -> None:
        check_ranges(self)


class HybridModel(RowModel[HybridSettings]):
    """Holds the hybrid's arrays, and runs its kernel and periodic upkeep on encoded rows."""

    takes_lags = takes_text = takes_weights = learns_early = True
    default_max_categories = 10_000

    def __init__(self, schema: Schema, settings: HybridSettings) -> None:
        super().__init__(schema, settings)
        self._arrays = layout.fixed_arrays(schema.is_regression)
        self._tally = self._arrays["tally"][0]
        self._tally["ring_length"] = settings.size
        self._sizer, self._known_names = Sizer(schema, settings.size, settings.window), list[str]()
        self._resize(self._sizer.padded_sizes(0, 1))
        self._text: TextLayer | None = None
        """Set from the first example with text on."""
        self._memory = LongTermMemory(schema, settings.window, classes=2)
        self._undersampler: Undersampler | None = None
        self._spread: spread.SpreadLayer | None = None

    def learn_spreads(self, is_on: bool) -> None:
        self._spread = (self._spread or spread.SpreadLayer(self.schema)) if is_on else None
        self.gives_spreads = is_on

    @property
    def examples(self) -> int:
        skipped = self._undersampler.skipped if self._undersampler else 0
        return int(self._tally["examples"]) + skipped

    @property
    def size(self) -> int:
        return int(min(self._tally["learned"], self._tally["ring_length"]))

    def run(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        self.run_batch(EncodedBatch(rows, targets, predictions, tests))

    def run_batch(self, batch: EncodedBatch) -> None:
        targets, count = batch.targets, len(batch.rows)
        if self._capacity.copies == 1 and targets.lags.any():
            self.run_batch(batch.part(0, first := int(np.flatnonzero(targets.lags)[0])))
            self._start_lagging()
            self.run_batch(batch.part(first, count))
        elif not self._undersampler and (waiting := first_waiting_row(targets)) is not None:
            self.run_batch(batch.part(0, waiting))
            self._undersampler = self._new_undersampler(
                targets.events["provisional_label"][waiting]
            )
            self.run_batch(batch.part(waiting, count))
        elif self._undersampler:
            of_all = targets._replace(labels=targets.labels.copy())
            factors = self._undersampler.skip_examples(targets)
            trace = self._run_short_term(batch)
            self._undersampler.correct(batch.predictions, factors)
            self._memory.run(batch._replace(targets=of_all), trace)
        elif self._spread and (end := self._spread.rows_until_turn(batch, self.examples)):
            self.run_batch(batch.part(0, end))
            self.run_batch(batch.part(end, count))
        else:
            self._memory.run(batch, trace := self._run_short_term(batch))
            if self._spread:
                self._spread.run(batch, trace, self._state, self._memory)

    def _run_short_term(self, batch: EncodedBatch) -> Trace:
        rows, targets, predictions, tests, texts, *_ = batch
        self._ensure_capacity(len(rows))
        if self._known_names is not self.schema.names:
            self._weigh_entity_features()
        if texts and not self._text and any(targets.labels[row] >= 0 for row in texts):
            self._text = self._new_text_layer()
        trace = layout.new_trace(len(rows), self._capacity.classes)
        state, statistics, tally, done = self._state, self._statistics, self._tally, 0
        while done < len(rows):
            done = kernel.run(state, *statistics, rows, targets, predictions, tests, trace, done)
            if tally["learned"] >= tally["next_step"]:
                upkeep.revise(state, statistics[0], layout.THREAD_LOCAL.workspace)
                if tally["learned"] >= upkeep.EXAMPLES_BEFORE_TREES:
                    upkeep.grow(state, layout.THREAD_LOCAL.workspace)
        if self._text:
            self._text.run(texts, trace, predictions)
        return trace

    @property
    def has_provisional_rows(self) -> bool:
        return self._memory.has_provisional_rows

    def sampled_rows(self) -> SampledRows:
        return self._memory.sampled_rows()

    def erase_sampled_rows(self, erased: Mask) -> None:
        self._memory.erase(erased)

    def words_that_count(self, texts: Texts, by_class: Doubles) -> list[WordVariant]:
        return explaining.strongest_words(self._text, texts, by_class) if self._text else []

    def arrays(self) -> Arrays:
        self._ensure_capacity(0)
        shapes = layout.stored_shapes(self._sizer.exact_sizes(self._tally, self._capacity.copies))
        parts = {
            name: self._arrays[name][tuple(map(slice, shape.sizes))]
            for name, shape in shapes.items()
        }
        for part in (self._memory, self._text, self._undersampler, self._spread):
            parts |= part.arrays() if part else {}
        return {name: self._arrays[name] for name in layout.fixed_arrays(False)} | parts

    def arrays_for_answers(self) -> Arrays:
        arrays = saved_memory.without_sample(self.arrays())
        return {name: arrays[name] for name in arrays if not name.startswith(spread.PREFIX)}

    def restore(self, arrays: Arrays) -> bool:
        prefixes = layer.PREFIX, saved_memory.PREFIX, undersampling.PREFIX, spread.PREFIX
        of_text, of_memory, of_undersampler, of_spread = (
            {name: arrays[name] for name in arrays if name.startswith(prefix)}
            for prefix in prefixes
        )
        arrays = {name: arrays[name] for name in arrays if not name.startswith(prefixes)}
        blank = layout.fixed_arrays(self.schema.is_regression)
        if not have_same_layout({name: arrays[name] for name in blank if name in arrays}, blank):
            return False
        tally = arrays["tally"][0]
        sizes = self._sizer.exact_sizes(tally, 1 + ("lagging.examples" in arrays))
        if min(sizes) < 0:
            return False
        for name, shape in layout.stored_shapes(sizes).items():
            blank[name] = np.broadcast_to(np.zeros(1, shape.dtype), shape.sizes)
        if not have_same_layout(arrays, blank) or not are_valid_short_term(
            arrays, self.schema, sizes, self.settings.size, self._sizer.first_inputs
        ):
            return False
        self._arrays, self._tally = dict(arrays), tally
        self._resize(self._sizer.padded_sizes(int(tally["learned"]), sizes.copies))
        upkeep.derive(self._state)
        # A model of release 0.2 has no long-term memory, and starts with an empty one.
        self._memory = LongTermMemory(self.schema, self.settings.window, int(tally["classes"]))
        if of_memory and not self._memory.restore(of_memory):
            return False
        self._undersampler = self._new_undersampler(0) if of_undersampler else None
        if self._undersampler and not self._undersampler.restore(of_undersampler, sizes.classes):
            return False
        self.learn_spreads(bool(of_spread))
        if self._spread and not (self.schema.is_regression and self._spread.restore(of_spread)):
            return False
        self._text = self._new_text_layer() if of_text else None
        return not self._text or self._text.restore(of_text)

    def forget_categories(self, codes: Ints) -> None:
        self._ensure_capacity(0)
        self._memory.forget_categories(codes)
        if self._spread:
            self._spread.forget_categories(codes)
        cases = self._state.cases
        blank_categories(cases.values[: self.size], codes, self.schema)
        cases.category_coordinates[codes] = 0
        cases.salts[codes] += 1
        for statistics in self._statistics[: self._capacity.copies]:
            statistics.categories[codes] = statistics.category_weights[codes] = 0
        for column in {self.schema.column_of_code[code] for code in codes}:
            first = self._sizer.first_inputs[column]
            cases.coordinates[first : first + 2, np.isnan(cases.values[:, column])] = 0

    def forget_columns(self, columns: list[int]) -> None:
        bounds = self._sizer.first_inputs
        inputs = [input for column in columns for input in range(*bounds[column : column + 2])]
        erasing.clear_columns(self._state, self._statistics[: self._capacity.copies], columns)
        erasing.clear_inputs(self._state, inputs)
        self._memory.forget_columns(columns)
        if self._spread:
            self._spread.forget_columns(columns)

    def nearest(self, row: Doubles) -> list[Case]:
        # Predicting the row leaves its neighbours in the scratch space.
        self.predict_rows(row[None])
        cases, scratch = self._state.cases, self._state.scratch
        slots = scratch.nearest[: min(NEAREST, self.size)]
        arrivals = self._arrivals_at((self._tally["learned"] - 1 - slots) % max(self.size, 1))
        return [
            Case(
                cases.values[slot].tolist(),
                cases.targets[slot] + self._tally["origin"],
                arrival,
                sqrt(scratch.distances[slot] / max(len(row), 1)),
            )
            for slot, arrival in zip(slots.tolist(), arrivals, strict=True)
        ]

    def arrivals(self) -> list[int]:
        return self._arrivals_at(np.arange(self.stored_row_count)[::-1])

    @property
    def stored_row_count(self) -> int:
        return max(self.size, int(min(self._tally["learned"], self.settings.window)))

    def stored_rows(self) -> tuple[Ints, Doubles]:
        self._ensure_capacity(0)
        return np.array(self.arrivals(), np.int64), erasing.rows_of(
            self._state, self.stored_row_count
        )

    def sampled_values_of(self, column: int) -> Doubles:
        return erasing.window_values(self._state, column)

    def erase_rows(self, erased: Mask, *, with_unsearchable: bool) -> dict[int, int]:
        replacements = erasing.erase(self._state, erased, with_unsearchable=with_unsearchable)
        upkeep.derive(self._state)
        if self._text:
            self._text.drop_pending()
        arrivals = self.arrivals()
        return {arrivals[copy]: arrivals[donor] for copy, donor in replacements.items()}

    def typical_rows(self, count: int) -> Doubles:
        self._ensure_capacity(0)
        slots = np.linspace(0, self.size - 1, min(count, self.size)).astype(int)
        return np.asarray(self._state.cases.values[slots])

    def events(self) -> dict[str, int]:
        return {"removed_age": int(self._tally["learned"]) - self.size}

    def details(self) -> dict[str, Any]:
        trust = {
            mixer: dict(
                zip(names, self._arrays[f"{mixer}.weights"].round(3).tolist(), strict=False)
            )
            for mixer, names in layout.VOTERS.items()
        }
        trust |= {"text": self._text.trust()} if self._text else {}
        trust["memory"] = self._memory.trust()
        expert_weights = dict(
            zip(answering.EXPERTS, self._state.expert_weights.round(3).tolist(), strict=True)
        )
        trust, lag = {"answer": expert_weights, **trust}, int(self._tally["lag"])
        return {"trust": trust, "lag": lag, "sampled_rows": self._memory.size}

    def _arrivals_at(self, ages: Ints) -> list[int]:
        """Returns the arrival numbers of stored rows, of which the newest has the age 0."""
        kept = self._tally["examples"] - 1 - ages
        return list((self._undersampler.arrivals_of(kept) if self._undersampler else kept).tolist())

    def _new_undersampler(self, default_class: int) -> Undersampler:
        stored = max(self.settings.window, kernel.MULTICLASS_RING_FACTOR * self.settings.size)
        return Undersampler(default_class, self._tally["examples"], stored)

    def _ensure_capacity(self, extra_examples: int) -> None:
        learned = int(self._tally["learned"]) + extra_examples
        if self._sizer.is_outgrown(self._capacity, learned):
            self._resize(self._sizer.padded_sizes(learned, self._capacity.copies))

    def _resize(self, capacity: Sizes) -> None:
        arrays, self._capacity = self._arrays, capacity
        self._sizer.resize(arrays, capacity)
        self._state = layout.state_of(arrays, capacity, self.settings.size, self.settings.window)
        self._statistics = layout.statistics_of(arrays)

    def _weigh_entity_features(self) -> None:
        """Leaves them out of the distance, unless they take the place of a masked id.

        They differ even between two equal events, and are so many that they would decide it.
        """
        self._known_names, importances = self.schema.names, self._arrays["columns"]["importance"]
        masked = tuple(f"{name}." for name in self.schema.id_mask.placeholders)
        for column, name in enumerate(self.schema.names):
            if is_entity_feature(name) and not name.startswith(masked):
                importances[column] = _NO_WEIGHT
            elif importances[column] == _NO_WEIGHT:
                importances[column] = 0

    def _start_lagging(self) -> None:
        """Creates the lagging statistics as a copy of the current ones."""
        for name, array in self._statistics[0]._asdict().items():
            self._arrays[layout.stored_name(f"lagging.{name}")] = array.copy()
        self._resize(self._capacity._replace(copies=2))
        if self._text:
            self._text.start_lagging()

    def _new_text_layer(self) -> TextLayer:
        is_lagging = self._capacity.copies > 1
        return TextLayer(is_regression=self.schema.is_regression, is_lagging=is_lagging)


class Hybrid(RowLearner):
    """A learner that mixes neighbours, moving averages and linear models, and adds boosted trees.

    Takes `task` and the fields of `HybridSettings` as keyword arguments.
    """

    name = "hybrid"
    settings_type = HybridSettings
    model_type = regression_type = HybridModel
