"""The Python side of the long-term memory: it grows the arrays, and runs the kernel and upkeep."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid.arrays import Trace
from iblds.learners.hybrid.memory import calibration, imputation, kernel, saved, training
from iblds.learners.hybrid.memory import sample as sampling
from iblds.learners.hybrid.memory.arrays import (
    MAX_CLASSES,
    NEVER,
    SHORT_TERM,
    TALLY,
    VOTERS,
    Forest,
    Memory,
    Sample,
    Scratch,
    count_outputs,
)
from iblds.learners.hybrid.memory.delays import AGE_BINS
from iblds.learners.hybrid.memory.forest import ForestShape, new_forest
from iblds.learners.hybrid.memory.splitting import INITIAL_GAIN_SHARE
from iblds.learners.hybrid.memory.training import LONG_TERM_SHAPE, RECENT_SHAPE, Trainer
from iblds.learners.hybrid.memory.weighting import WeightedRows, weigh
from iblds.learners.rows.model import NO_TIME, EncodedBatch, SampledRows
from iblds.search.arrays import Arrays, Floats, Ints, Mask, grown

# A larger sample gets all its room at once, since copying it would hold up queries.
_MIN_CAPACITY, _MAX_DOUBLED = 16, 4_096
# The memory has to prove itself against the short-term layers.
_INITIAL_LOG_ODDS = -2.0
_UNSEEN_CLASS_LOGIT = -8.0


class LongTermMemory:
    """Keeps a sample of all past rows, and corrects the short-term prediction by trees on it."""

    def __init__(self, schema: Schema, window: int, classes: int) -> None:
        """`classes` counts those that the short-term layers already know."""
        self._schema, self._window = schema, window
        self._clear(classes)

    def _clear(self, classes: int) -> None:
        schema, tally = self._schema, np.zeros(1, TALLY)
        tally["is_regression"] = schema.is_regression
        tally["classes"] = min(classes, MAX_CLASSES + 1)
        tally["next_tree"], tally["next_recent_tree"] = training.EXAMPLES_BEFORE_TREES, NEVER
        tally["log_odds"] = _INITIAL_LOG_ODDS
        for name in ("clock_ms", "first_provisional_ms", "final_ms", "incomplete_until_ms"):
            tally[name] = NO_TIME
        outputs = count_outputs(classes) if classes <= MAX_CLASSES else 1
        self._state = Memory(
            tally,
            np.zeros(MAX_CLASSES),
            np.zeros(calibration.COEFFICIENTS),
            sampling.empty_sample(),
            new_forest(LONG_TERM_SHAPE, outputs),
            new_forest(RECENT_SHAPE, outputs),
            new_scratch(0, outputs),
        )
        self._gains, self._by_age = np.zeros((2, 0)), np.zeros((0, AGE_BINS), np.float32)
        self._tally = tally[0]
        self._resize(0)

    @property
    def size(self) -> int:
        return int(self._tally["count"])

    @property
    def has_provisional_rows(self) -> bool:
        return bool(self._tally["first_provisional_ms"] != NO_TIME)

    def run(self, batch: EncodedBatch, trace: Trace) -> None:
        """Corrects the predictions of the other layers, and learns the rows that have a label."""
        rows, tally, done = batch.rows, self._tally, 0
        sampled, propensities = np.full(len(rows), -1), batch.targets.propensities
        # The kernel stops after each explored event, whose imputed rows follow it in the sample.
        last_rows = [*np.flatnonzero(propensities < 1).tolist(), len(rows) - 1]
        while done < len(rows) and self._is_in_use:
            start, last = done, last_rows[bisect_left(last_rows, done)]
            arguments = rows[: last + 1], batch.targets, batch.predictions, trace, sampled
            done = kernel.run(self._state, *arguments, start, self._limit)
            if batch.texts or batch.masked_values:
                self._add_fingerprints(batch, sampled, start, done)
            if (propensity := propensities[last]) < 1 and (number := sampled[last]) >= 0:
                imputation.restore_calibration_weight(self._state, number, propensity)
                self._append(imputation.imputed_rows(self._state, number, propensity))
            if tally["is_due"]:
                self._train()
            elif done <= last:
                self._make_room()

    def trust(self) -> dict[str, float]:
        weights = self._state.coefficients.round(3).tolist()
        return dict(zip(calibration.TERMS, weights, strict=False))

    def sampled_rows(self) -> SampledRows:
        sample, count = self._state.sample, self.size
        values = grown(sample.values[:, :count], len(self._schema.names), count, fill=np.nan)
        return SampledRows(
            values.T.copy(), sample.rows["key"][:count], sample.fingerprints[:, :count].T
        )

    def draw(self, count: int, phase: float) -> tuple[Floats, Floats, Floats, float]:
        """Draws up to `count` rows of a regression by their weights, for the spread's trees.

        Returns their values, short-term votes and targets, and the origin of the last two.
        """
        rows, sample = WeightedRows(0, *np.empty((3, self.size), np.float32)), self._state.sample
        weigh(self._state, self._by_age, 0.0, rows)
        totals, count = np.cumsum(rows.weights, dtype=float), min(count, self.size)
        drawn = totals.searchsorted((np.arange(count) + phase) * (totals[-1] / count))
        values, votes = sample.values.take(drawn, axis=1), sample.votes[SHORT_TERM, 0, drawn]
        return values, votes, rows.targets[drawn], float(self._tally["origin"])

    def erase(self, erased: Mask) -> None:
        sampling.keep(self._state.sample, self._tally, ~erased)

    def forget_categories(self, codes: Ints) -> None:
        """The sample's scores are not corrected for the changed trees, since that error decays."""
        for column in {self._schema.column_of_code[code] for code in codes}:
            if column < self._tally["width"]:
                values = self._state.sample.values[column, : self.size]
                values[np.isin(values, codes.astype(np.float32))] = np.nan
                for forest in (self._state.long_term, self._state.recent):
                    forest.low[(forest.columns == column) & np.isin(forest.high, codes)] = np.inf

    def forget_columns(self, columns: list[int]) -> None:
        columns = [column for column in columns if column < self._tally["width"]]
        self._state.sample.values[columns], self._gains[:, columns] = np.nan, INITIAL_GAIN_SHARE
        for forest in (self._state.long_term, self._state.recent):
            forest.low[np.isin(forest.columns, columns)] = np.inf

    def arrays(self) -> Arrays:
        return saved.arrays_of(self._state, self._gains, self._by_age, self._limit)

    def restore(self, arrays: Arrays) -> bool:
        """Loads saved arrays into a new memory, and returns whether they were valid."""
        if not saved.is_valid(arrays, self._schema):
            return False
        self._state, self._gains, self._by_age = saved.restored(arrays, self._state)
        self._tally = self._state.tally[0]
        self._resize(len(self._state.sample.rows))
        if self.size >= _MAX_DOUBLED and not self._tally["threshold"]:
            self._resize(max(self._max_rows(), self.size))
        return True

    def _add_fingerprints(self, batch: EncodedBatch, sampled: Ints, start: int, end: int) -> None:
        for row in (start + np.flatnonzero(sampled[start:end] >= 0)).tolist():
            fingerprints, sample = batch.fingerprints_of(row, self._schema), self._state.sample
            if len(fingerprints) > len(sample.fingerprints):
                table = grown(sample.fingerprints, len(fingerprints), len(sample.rows))
                self._state = self._state._replace(
                    sample=(sample := sample._replace(fingerprints=table))
                )
            sample.fingerprints[: len(fingerprints), sampled[row]] = fingerprints

    def _append(self, added: Sample) -> None:
        for row in range(len(added.rows)):
            while self.size >= self._limit:
                self._make_room()
            for array, new in zip(self._state.sample[:-1], added[:-1], strict=True):
                array[..., self.size] = new[..., row]
            self._tally["count"] += 1

    def _train(self) -> None:
        """Grows one tree, so that queries wait for no more than that."""
        state, tally = self._state, self._tally
        tally["is_due"] = False
        if not (tally["width"] and tally["count"]):  # a tree needs a column and a row
            return
        is_long_term = tally["offered"] >= tally["next_tree"]
        if is_long_term:
            state = state._replace(long_term=_allocated(state.long_term, LONG_TERM_SHAPE))
        else:
            state = state._replace(recent=_allocated(state.recent, RECENT_SHAPE))
        is_categorical = np.zeros(tally["width"], bool)
        is_categorical[[c for c in self._schema.categorical if c < tally["width"]]] = True
        trainer = Trainer(state, is_categorical, self._by_age)
        if is_long_term:
            trainer.grow_long_term_tree(self._gains[0])
        else:
            trainer.grow_recent_tree(self._gains[1])
        self._state, self._by_age = state, trainer.by_age

    def _make_room(self) -> None:
        """Adapts the arrays to a new column or class, or to one more row."""
        tally, capacity = self._tally, len(self._state.sample.rows)
        if tally["classes"] > MAX_CLASSES:
            self._clear(int(tally["classes"]))
            return
        if (outputs := count_outputs(int(tally["classes"]))) > len(
            self._state.long_term.intercepts
        ):
            self._add_outputs(outputs)
        limit = self._max_rows()
        if self.size >= limit:
            sampling.thin(self._state.sample, tally, limit)
        if self.size >= capacity:
            doubled = max(2 * capacity, _MIN_CAPACITY)
            capacity = min(doubled, limit) if capacity < _MAX_DOUBLED else limit
        # A new column lowers the limit. The spare rows stay at first, since shrinking is a copy.
        self._resize(capacity if capacity < 2 * limit else limit)

    def _max_rows(self) -> int:
        outputs = len(self._state.long_term.intercepts)
        return sampling.max_rows(self._window, int(self._tally["width"]), outputs)

    def _resize(self, capacity: int) -> None:
        state, width = self._state, int(self._tally["width"])
        outputs, sample = len(state.long_term.intercepts), state.sample
        sample = sampling.resized(sample, self.size, capacity, width, outputs)
        if len(sample.by_key) <= 2 * capacity:
            sample = sampling.with_index(sample, self.size)
        self._state = state._replace(sample=sample, scratch=new_scratch(width, outputs))
        self._gains = grown(self._gains, 2, width, fill=INITIAL_GAIN_SHARE)
        self._limit = min(capacity, self._max_rows())
        self._is_in_use = self._tally["classes"] <= MAX_CLASSES

    def _add_outputs(self, outputs: int) -> None:
        """With a third class, the first one gets the opposite of the second one's log odds."""

        def extended(array: NDArray[Any], axis: int, fill: float = 0) -> NDArray[Any]:
            if array.shape[axis] == 1:
                array = np.concatenate([-array, array], axis)
            shape = (*array.shape[:axis], outputs, *array.shape[axis + 1 :])
            return grown(array, *shape, fill=fill)

        state = self._state
        if len(state.long_term.intercepts) == 1:
            intercepts = state.coefficients[len(calibration.TERMS) :]
            intercepts[:2] = -intercepts[0], intercepts[0]
        long_term, recent = (
            forest._replace(
                leaves=extended(forest.leaves, 0), intercepts=extended(forest.intercepts, 0, fill)
            )
            for forest, fill in ((state.long_term, _UNSEEN_CLASS_LOGIT), (state.recent, 0))
        )
        sample = state.sample._replace(
            votes=extended(state.sample.votes, 1), scores=extended(state.sample.scores, 1)
        )
        sample.rows["vote_chance"] = 0  # no voter has voted on the new class
        self._state = state._replace(sample=sample, long_term=long_term, recent=recent)


def new_scratch(width: int, outputs: int) -> Scratch:
    return Scratch(
        np.zeros(max(width, 1), np.float32),
        np.zeros(LONG_TERM_SHAPE.trees, np.float32),
        np.zeros(LONG_TERM_SHAPE.trees, np.uint32),
        np.zeros(outputs),
        np.zeros((VOTERS, outputs)),
        np.zeros(max(outputs, 2)),
    )


def _allocated(forest: Forest, shape: ForestShape) -> Forest:
    """A forest gets its arrays with its first tree, so that a small stream has a small model."""
    if len(forest.weights):
        return forest
    return new_forest(shape, len(forest.leaves), shape.trees)._replace(intercepts=forest.intercepts)
