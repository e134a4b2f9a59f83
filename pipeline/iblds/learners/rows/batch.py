"""Collects encoded rows for a built-in model, and runs them together."""

from array import array
from collections.abc import Callable, Sequence
from math import isnan, nan
from time import thread_time
from typing import Any

import numpy as np

from iblds.core.events import Example
from iblds.core.text_fields import Texts
from iblds.core.values import Features, Identifier, Label
from iblds.errors import InvalidInputError, MemoryFullError, UnlabelledError
from iblds.features.checks import check_text
from iblds.features.encoding.entity_ids import LONG_LAG
from iblds.features.encoding.schema import QUERY, RowWithTexts
from iblds.features.floor import TargetFloor
from iblds.learners.batch import Predictions
from iblds.learners.rows.ids import CaseIds
from iblds.learners.rows.model import RowModel, RowPredictions, RowTargets, new_predictions
from iblds.limits import Limits
from iblds.search.arrays import Doubles, grown

# Between compiled calls the model's arrays can grow, and Python can handle Ctrl-C.
_MAX_ROWS_PER_CALL = 4_096


class RowBatch:
    """The `Batch` of a built-in model. Rows are encoded as they are added, and run later."""

    def __init__(
        self,
        name: str,
        model: RowModel[Any],
        ids: CaseIds,
        floor: TargetFloor,
        limits: Limits,
        *,
        tests: bool,
    ) -> None:
        self._name, self._model, self._schema = name, model, model.schema
        self._ids, self._limits, self._tests = ids, limits, tests
        self._values, self._width = array("d"), len(model.schema.names)
        """`_values` holds the pending rows in row-major order."""
        self._labels: list[float] = []
        self._floor, self._floors = floor, list[float]()
        self._lags: dict[int, int] = {}
        self._texts: dict[int, Texts] = {}
        self._test_only_labels: dict[int, float] = {}
        self._predictions: list[RowPredictions] = []
        self._no_label = nan if model.schema.is_regression else QUERY
        self._rows_run, self._seconds = 0, 0.0
        self._next_arrival = model.examples
        self._arrival_limit = self._next_arrival + model.remaining_capacity()

    def __len__(self) -> int:
        return len(self._labels)

    def add_example(
        self, x: Features, y: object, id: Identifier | None = None, lag: int = 0
    ) -> None:
        if self._next_arrival >= self._arrival_limit:
            self._refresh_capacity()
        if y is None or id is not None:
            self._check(y, id)
        mask = self._schema.id_mask
        if lag >= LONG_LAG and self._model.takes_lags and (names := mask.due()):
            self.catch_up()  # the pending rows are measured by the distance from before
            self._schema.mask_ids(names)
        row, code = self._schema.encode_example(x, y)
        if mask.placeholders:
            self._ids.add_texts(self._next_arrival, mask.masked_values(x))
        if id is not None:
            self._ids.by_arrival[self._next_arrival] = id
        if type(row) is RowWithTexts:
            self._ids.add_texts(self._next_arrival, row.texts)
        self._next_arrival += 1
        if lag:
            self._lags[self._pending] = lag
        self._append(row, code)
        if self._schema.needs_revision:
            self._revise_schema()

    def add_batch_fast(self, examples: Sequence[Example]) -> bool:
        if self._next_arrival + len(examples) > self._arrival_limit:
            return False
        arrivals = enumerate(examples, self._next_arrival)
        ids = {arrival: example.id for arrival, example in arrivals if example.id is not None}
        try:
            for id in ids.values():
                check_text("the id", id, self._limits)
        except InvalidInputError:
            return False
        xs, ys = [example.x for example in examples], [example.y for example in examples]
        if (encoded := self._schema.encode_batch_fast(xs, ys)) is None:
            return False
        self._ids.by_arrival.update(ids)
        self._next_arrival += len(examples)
        self._values.frombytes(encoded[0])
        self._labels += encoded[1]
        return True

    def add_query(self, x: Features) -> None:
        self._append(self._schema.encode_query(x), self._no_label)

    def add_test(self, x: Features, y: object, id: Identifier | None) -> None:
        self._check(y, id)
        row, self._test_only_labels[len(self._labels)] = self._schema.encode_example(x, y, uses=0)
        self._append(row, self._no_label)
        if self._schema.needs_revision:
            self._revise_schema()

    def catch_up(self) -> None:
        if self._pending:
            self._run_pending()

    def run(self) -> Predictions:
        self._run_pending()
        self._ids.trim(self._model)
        classes = list(self._schema.classes)
        predicted, outputs = _concatenated(self._predictions, self._schema.outputs)
        for row, code in self._test_only_labels.items():
            self._labels[row] = code
        if self._schema.is_regression:
            answers = np.maximum(outputs[:, 0], self._model.least_answers(self._floors))
            numbers = np.where(predicted < 0, nan, answers).tolist()
            return Predictions(
                _nan_to_none(numbers),
                _nan_to_none(self._labels),
                [],
                None,
                self._seconds,
                self._floors,
            )
        # The codes -2 (UNLABELLED) and -1 (QUERY, or no prediction) index the two Nones.
        label_of: Callable[[Any], Label | None] = [*classes, None, None].__getitem__
        y, truth = list(map(label_of, predicted.tolist())), list(map(label_of, self._labels))
        return Predictions(y, truth, classes, outputs, self._seconds)

    @property
    def _pending(self) -> int:
        return len(self._labels) - self._rows_run

    def _append(self, row: list[float], label: float) -> None:
        if len(row) > self._width:
            self._widen(len(row))
        if type(row) is RowWithTexts:
            self._texts[self._pending] = row.texts
        self._values.fromlist(row)
        self._labels.append(label)

    def _check(self, y: object, id: Identifier | None) -> None:
        if y is None and not self._model.takes_unlabelled:
            raise UnlabelledError
        if id is not None:
            check_text("the id", id, self._limits)

    def _revise_schema(self) -> None:
        self._run_pending()  # the pending rows use the codes and columns from before the revision
        self._model.revise_schema()
        self._width = len(self._schema.names)

    def _refresh_capacity(self) -> None:
        """Runs the pending rows, and raises `MemoryFullError` if the model is then full.

        The remaining capacity is known only after the model has learned those rows.
        """
        self.catch_up()
        self._arrival_limit = self._next_arrival + self._model.remaining_capacity()
        if self._next_arrival >= self._arrival_limit:
            raise MemoryFullError(self._name, self._model.size or 0)

    def _run_pending(self) -> None:
        rows, targets = self._matrix(), self._pending_targets()
        predictions = new_predictions(len(rows), self._schema.outputs)
        started = thread_time()
        if len(rows) <= _MAX_ROWS_PER_CALL:
            self._model.run_with_texts(rows, self._texts, targets, predictions, self._tests)
        else:
            for start in range(0, len(rows), _MAX_ROWS_PER_CALL):
                part = slice(start, start + _MAX_ROWS_PER_CALL)
                self._model.run_part(part, rows, self._texts, targets, predictions, self._tests)
        self._seconds += thread_time() - started
        self._predictions.append(predictions)
        for target in self._labels[self._rows_run :] if self._schema.is_regression else ():
            self._floors.append(self._floor.value)
            if not isnan(target):
                self._floor.observe(target)
        self._values, self._lags, self._rows_run = array("d"), {}, len(self._labels)
        self._texts = {}

    def _pending_targets(self) -> RowTargets:
        numbers = np.array(self._labels[self._rows_run :], float)
        lags = np.zeros(self._pending, np.int64)
        if self._lags:
            lags[list(self._lags)] = list(self._lags.values())
        labels = np.where(np.isnan(numbers), QUERY, 0) if self._schema.is_regression else numbers
        return RowTargets(labels.astype(np.int64), numbers, lags)

    def _matrix(self) -> Doubles:
        return np.array(self._values).reshape(self._pending, self._width)

    def _widen(self, width: int) -> None:
        """Pads the pending rows with NaN for the features that appeared after them."""
        padding = np.full((self._pending, width - self._width), nan)
        self._values = array("d", np.hstack([self._matrix(), padding]).tobytes())
        self._width = width


def _nan_to_none(numbers: list[float]) -> list[float | None]:
    return [None if isnan(number) else number for number in numbers]


def _concatenated(parts: list[RowPredictions], classes: int) -> RowPredictions:
    if len(parts) == 1:
        return parts[0]
    outputs = [grown(part.shares, len(part.shares), classes) for part in parts]
    return RowPredictions(
        np.concatenate([part.predicted for part in parts]), np.concatenate(outputs)
    )
