"""The Python side of the spread: it schedules the trees, and saves and restores them."""

import numpy as np

from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid.arrays import State, Trace
from iblds.learners.hybrid.memory.arrays import Forest
from iblds.learners.hybrid.memory.forest import new_forest
from iblds.learners.hybrid.memory.layer import LongTermMemory, new_scratch
from iblds.learners.hybrid.memory.splitting import INITIAL_GAIN_SHARE
from iblds.learners.hybrid.spread import effects, kernel, training
from iblds.learners.hybrid.spread.arrays import OUTPUTS, TALLY, Effects, RowScratch, SpreadState
from iblds.learners.hybrid.spread.training import MAX_ROWS, SHAPE, DrawnRows
from iblds.learners.hybrid.validation import are_bounded
from iblds.learners.rows.model import EncodedBatch, have_same_layout
from iblds.search.arrays import Arrays, Ints, grown
from iblds.serving.spread import EVEN_SPREAD

PREFIX = "spread."
EXAMPLES_BEFORE_TREES = 512
_MIN_ROWS = 200
_MIN_INTERVAL, _INTERVAL_PER_TREE, _MAX_INTERVAL = 32, 2, 512
_GOLDEN_RATIO = 0.6180339887
_NO_SPREADS = np.zeros((0, len(EVEN_SPREAD)))


class SpreadLayer:
    """Gives each answer its `Spread`, from trees that change only at fixed counts of examples."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._tally = schema, np.zeros(1, TALLY)
        self._tally["next_turn"] = EXAMPLES_BEFORE_TREES
        self._forest, self._gains = new_forest(SHAPE, OUTPUTS), np.zeros(0)
        self._effects = effects.new_effects(slots=0)
        self._built: SpreadState | None = None

    def rows_until_turn(self, batch: EncodedBatch, examples: int) -> int:
        """Returns after how many rows the trees change, or 0 if no row comes after that."""
        left = max(int(self._tally["next_turn"][0]) - examples, 1)
        if left >= len(batch.rows):
            return 0
        learned = np.flatnonzero(batch.targets.labels[:-1] >= 0)
        return int(learned[left - 1]) + 1 if left <= len(learned) else 0

    def run(
        self, batch: EncodedBatch, trace: Trace, short_term: State, memory: LongTermMemory
    ) -> None:
        """Follows the other layers, on rows of which only the last can change the trees."""
        if self._forest.grown[0]:
            spreads = _NO_SPREADS if batch.spreads is None else batch.spreads
            kernel.run(self._state(), short_term, batch.rows, batch.predictions, trace, spreads)
        examples = int(short_term.tally["examples"][0])
        if examples >= self._tally["next_turn"][0] and (batch.targets.labels[-1:] >= 0).any():
            if memory.size >= _MIN_ROWS:
                self._grow(memory, has_late_labels=bool(short_term.tally["lag"][0]))
            interval = _MIN_INTERVAL + _INTERVAL_PER_TREE * int(self._forest.grown[0])
            self._tally["next_turn"] = examples + min(interval, _MAX_INTERVAL)

    def forget_categories(self, codes: Ints) -> None:
        inputs = [self._schema.column_of_code[code] + 1 for code in codes]
        forest = self._forest
        forest.low[np.isin(forest.columns, inputs) & np.isin(forest.high, codes)] = np.inf

    def forget_columns(self, columns: list[int]) -> None:
        inputs = [column + 1 for column in columns if column + 1 < len(self._gains)]
        self._forest.low[np.isin(self._forest.columns, inputs)] = np.inf
        self._gains[inputs] = INITIAL_GAIN_SHARE
        effects.clear_columns(self._state().effects, columns)

    def arrays(self) -> Arrays:
        arrays = {"tally": self._tally, "gains": self._gains, **self._forest._asdict()}
        arrays |= {f"effects.{k}": v for k, v in self._state().effects._asdict().items()}
        return {PREFIX + name: array for name, array in arrays.items()}

    def restore(self, arrays: Arrays) -> bool:
        """Loads saved arrays, and returns whether they were valid. Kernels check no bounds."""
        inputs = np.size(arrays.get(PREFIX + "gains", ()))
        if inputs:
            self._allocate()
        self._gains = np.zeros(inputs)
        if not have_same_layout(arrays, self.arrays()):
            return False
        self._tally, self._gains = arrays[PREFIX + "tally"], arrays[PREFIX + "gains"]
        self._forest = forest = Forest(*(arrays[PREFIX + name] for name in Forest._fields))
        self._effects = Effects(*(arrays[f"{PREFIX}effects.{name}"] for name in Effects._fields))
        self._built = None
        return bool(
            inputs <= len(self._schema.names) + 1
            and (forest.columns < inputs).all()
            and 0 <= forest.grown[0] <= inputs * 2**40
            and are_bounded(arrays, ("low", "high"))
            and self._tally["learned"][0] >= 0
        )

    def _grow(self, memory: LongTermMemory, *, has_late_labels: bool) -> None:
        phase = int(self._forest.grown[0]) * _GOLDEN_RATIO % 1
        values, means, targets, self._tally["origin"] = memory.draw(MAX_ROWS, phase)
        inputs = np.vstack([means, values])
        is_categorical = np.isin(np.arange(len(inputs)) - 1, list(self._schema.categorical))
        if not len(self._gains):
            self._allocate()
        self._gains = grown(self._gains, len(inputs), fill=INITIAL_GAIN_SHARE)
        rows = DrawnRows(inputs, is_categorical, targets.astype(float))
        training.grow(self._state(), rows, self._gains, has_late_labels=has_late_labels)

    def _allocate(self) -> None:
        """The large arrays come with the first tree, so that a small stream has a small model."""
        self._forest = new_forest(SHAPE, OUTPUTS, SHAPE.trees)
        self._effects, self._built = effects.new_effects(effects.SLOTS), None

    def _state(self) -> SpreadState:
        """Returns what the kernels work on, with room for the schema's present columns."""
        width = len(self._schema.names)
        if self._built is None or len(self._effects.moments) < width:
            self._effects = effects.widened(self._effects, width)
            scratch = new_scratch(width + 1, OUTPUTS)
            slots = np.zeros((3, len(self._effects.gains)), np.int64)
            row = RowScratch(*slots, *np.zeros((2, OUTPUTS)))
            self._built = SpreadState(self._tally, self._forest, scratch, self._effects, row)
        return self._built
