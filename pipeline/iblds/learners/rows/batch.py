"""Collects encoded rows for a built-in model, and runs them together."""

from array import array
from collections.abc import Callable, Sequence
from math import isnan, nan
from operator import itemgetter
from time import thread_time
from typing import Any

import numpy as np

from iblds.core.events import Example, ProvisionalExample
from iblds.core.model import TaskKind
from iblds.core.text_fields import Texts
from iblds.core.values import Features, Identifier, Label, Target, hash_id
from iblds.core.weights import MAX_WEIGHT, checked_weight
from iblds.errors import InvalidInputError, MemoryFullError, UnlabelledError, UnweightedLearnerError
from iblds.features.checks import check_text
from iblds.features.encoding.entity_ids import LONG_LAG
from iblds.features.encoding.layout import RowWithTexts
from iblds.features.encoding.schema import QUERY
from iblds.features.floor import TargetFloor
from iblds.features.targets import checked_target, speller
from iblds.learners.batch import AS_EXAMPLE, AS_PROVISIONAL, AS_QUERY, BulkRows, Predictions
from iblds.learners.rows.bulk import PlainRows, encode_plain_rows
from iblds.learners.rows.ids import CaseIds
from iblds.learners.rows.model import (
    EVENT,
    NO_KEY,
    NO_TIME,
    SKIPPED,
    EncodedBatch,
    RowModel,
    RowPredictions,
    RowTargets,
    new_predictions,
    query_targets,
)
from iblds.limits import Limits
from iblds.search.arrays import Doubles, grown
from iblds.serving.spread import EVEN_SPREAD

# Between compiled calls the model's arrays can grow, and Python can handle Ctrl-C.
_MAX_ROWS_PER_CALL = 4_096
_EVENT_FIELDS = len(EVENT.names or ())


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
        """The class code or number of every row of the batch, pending or not."""
        self._floor, self._floors = floor, list[float]()
        self._lags: dict[int, int] = {}
        self._texts: dict[int, Texts] = {}
        self._masked_values: dict[int, tuple[Any, ...]] = {}
        self._fingerprinted: dict[int, int] = {}
        """The arrival numbers of the pending examples that have texts or masked ids."""
        self._weights: dict[int, float] = {}
        self._propensities: dict[int, float] = {}
        self._events = array("q")
        """For some pending rows, the row's number and then the fields of its `EVENT`."""
        self._test_only_labels: dict[int, float] = {}
        self._weightless_labels: dict[int, Target] = {}
        self._predictions: list[RowPredictions] = []
        self._spreads: list[Doubles] = []
        self._no_label = nan if model.schema.is_regression else QUERY
        self._rows_run, self._seconds, self._revisions = 0, 0.0, 0
        self._next_arrival = model.examples
        self._arrival_limit = self._next_arrival + model.remaining_capacity()

    def __len__(self) -> int:
        return len(self._labels)

    def add_example(self, example: Example, lag: int = 0) -> None:
        x, y, id = example.x, example.y, example.id
        if example.weight != 1 and not self._checked_weight(example):
            self._add_weightless(example)
            return
        if self._next_arrival >= self._arrival_limit:
            self._refresh_capacity()
        if y is None or id is not None:
            self._check_label_and_id(y, id)
        is_long = lag >= LONG_LAG and self._model.takes_lags
        if is_long and self._schema.usage.count_long_lag(self._next_arrival):
            self._mask_due_ids()
        row, code = self._schema.encode_example(x, y)
        if (mask := self._schema.id_mask).placeholders:
            self._masked_values[self._pending] = mask.masked_values(x)
        if id is not None:
            self._ids.by_arrival[self._next_arrival] = id
        if mask.placeholders or type(row) is RowWithTexts:
            self._fingerprinted[self._pending] = self._next_arrival
        self._next_arrival += 1
        if lag:
            self._lags[self._pending] = lag
        if id is not None or example.time_ms is not None or example.weight != 1:
            self._keep_weight_and_event(self._pending, example)
        self._append(row, code)
        if self._schema.needs_revision:
            self._revise_schema()

    def add_provisional(self, example: ProvisionalExample) -> None:
        if (
            not self._model.learns_early
            or self._schema.is_regression
            or (example.weight != 1 and not self._checked_weight(example))
        ):
            self.add_query(example.x)
            return
        self._check_label_and_id(example.y, example.id)
        if not self._next_arrival:  # no label is final yet, so many distinct ids imply a long lag
            self._mask_due_ids()
        row, code = self._schema.encode_example(example.x, example.y, introducer=example.id)
        if (mask := self._schema.id_mask).placeholders:
            self._masked_values[self._pending] = mask.masked_values(example.x)
        self._keep_weight_and_event(self._pending, example, example.incomplete_until_ms, code)
        self._append(row, QUERY)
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
        weights = {example.weight for example in examples} - {1}
        if weights and not (
            self._model.takes_weights and all(0 < w <= MAX_WEIGHT for w in weights)
        ):
            return False
        xs, ys = [example.x for example in examples], [example.y for example in examples]
        if (encoded := self._schema.encode_batch_fast(xs, ys)) is None:
            return False
        self._ids.by_arrival.update(ids)
        for row, example in enumerate(examples, self._pending):
            if example.id is not None or example.time_ms is not None or example.weight != 1:
                self._keep_weight_and_event(row, example)
        self._next_arrival += len(examples)
        self._values.frombytes(encoded[0])
        self._labels += encoded[1]
        return True

    def add_in_bulk(self, rows: BulkRows, add_singly: Callable[[int], None]) -> None:
        plain = encode_plain_rows(rows, self._model, self._limits)
        names, revisions, done = self._schema.names, self._revisions, 0
        for run in plain.runs if plain else ():
            for index in range(done, done := run.start):
                add_singly(index)
            if self._schema.names is not names or self._revisions != revisions:
                break  # the encoding is out of date
            if plain and self._add_run(rows, plain, run):
                done = run.stop
        for index in range(done, len(rows.kinds)):
            add_singly(index)

    def add_query(self, x: Features) -> None:
        self._append(self._schema.encode_query(x), self._no_label)

    def add_test(self, x: Features, y: object, id: Identifier | None) -> None:
        self._check_label_and_id(y, id)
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
                self._with_weightless(_nan_to_none(self._labels), classes),
                [],
                None,
                self._seconds,
                self._floors,
                np.concatenate(self._spreads) if self._spreads else None,
            )
        # The codes -2 (UNLABELLED) and -1 (QUERY, or no prediction) index the two Nones.
        label_of: Callable[[Any], Label | None] = [*classes, None, None].__getitem__
        y, truth = list(map(label_of, predicted.tolist())), list(map(label_of, self._labels))
        return Predictions(
            y, self._with_weightless(truth, classes), classes, outputs, self._seconds
        )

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

    def _add_run(self, rows: BulkRows, plain: PlainRows, run: slice) -> bool:
        """Adds plain rows. Returns False if one could fill the model or cause an id's masking."""
        schema, kinds, first = self._schema, plain.kinds[run], self._pending - run.start
        examples = (run.start + np.flatnonzero(kinds == AS_EXAMPLE)).tolist()
        arrivals = range(self._next_arrival, self._next_arrival + len(examples))
        lags = list(map(rows.lags.__getitem__, examples))
        long_lags = [at for at, lag in zip(arrivals, lags, strict=True) if lag >= LONG_LAG]
        may_mask = long_lags or (not self._next_arrival and AS_PROVISIONAL in kinds)
        if arrivals.stop > self._arrival_limit or (may_mask and schema.id_mask.due()):
            return False
        for arrival in long_lags if self._model.takes_lags else ():
            schema.usage.count_long_lag(arrival)
        if len(learned := run.start + np.flatnonzero(kinds != AS_QUERY)):
            categories = plain.values[learned[:, None], list(schema.categorical)].astype(int)
            schema.count_examples(categories.T.tolist(), plain.targets[learned].tolist())
            if self._model.learns_early:
                events = np.column_stack([first + learned, plain.events[learned]])
                self._events.frombytes(events.tobytes())
        positions, ids = [first + row for row in examples], map(rows.ids.__getitem__, examples)
        if masked := schema.id_mask.placeholders:
            values = zip(*(map(itemgetter(name), rows.xs[run]) for name in masked), strict=True)
            self._masked_values.update(enumerate(values, self._pending))
            self._fingerprinted.update(zip(positions, arrivals, strict=True))
        self._ids.by_arrival.update(
            {arrival: id for arrival, id in zip(arrivals, ids, strict=True) if id is not None}
        )
        self._lags.update(zip(positions, lags, strict=True))
        self._next_arrival = arrivals.stop
        if plain.values.shape[1] > self._width:
            self._widen(plain.values.shape[1])
        self._values.frombytes(plain.values[run].tobytes())
        labels = np.where(kinds == AS_EXAMPLE, plain.targets[run], self._no_label)
        self._labels += (labels if schema.is_regression else labels.astype(int)).tolist()
        return True

    def _checked_weight(self, example: Example | ProvisionalExample) -> float:
        if not self._model.takes_weights:
            raise UnweightedLearnerError(self._name)
        return checked_weight(example.weight)

    def _add_weightless(self, example: Example) -> None:
        """Predicts an example of weight 0. Unlike `add_test`, this adds nothing to the schema."""
        self._check_label_and_id(example.y, example.id)
        task: TaskKind = "regression" if self._schema.is_regression else "classification"
        label = checked_target(example.y, task, self._limits)
        self.add_query(example.x)
        self._weightless_labels[len(self._labels) - 1] = label

    def _with_weightless(self, truth: list[Any], classes: list[Label]) -> list[Target | None]:
        if self._weightless_labels:
            spelled = speller(classes)
            for row, label in self._weightless_labels.items():
                truth[row] = spelled(label) if classes else label
        return truth

    def _keep_weight_and_event(
        self,
        row: int,
        example: Example | ProvisionalExample,
        incomplete_until_ms: int | None = None,
        provisional_label: int = -1,
    ) -> None:
        """Keeps a pending row's weight, propensity and, if the model learns early, its `EVENT`."""
        if example.weight != 1:
            self._weights[row] = example.weight
        if example.propensity < 1 and not self._schema.is_regression:
            self._propensities[row] = example.propensity
        if self._model.learns_early:
            id, time_ms, labelled_ms = example.id, example.time_ms, example.labelled_ms
            self._events.extend(
                (
                    row,
                    NO_KEY if id is None else hash_id(id),
                    NO_TIME if time_ms is None else time_ms,
                    NO_TIME if labelled_ms is None else labelled_ms,
                    NO_TIME if incomplete_until_ms is None else incomplete_until_ms,
                    provisional_label,
                )
            )

    def _mask_due_ids(self) -> None:
        if names := self._schema.id_mask.due():
            self.catch_up()  # the pending rows were encoded with the ids unmasked
            self._schema.mask_ids(names)

    def _check_label_and_id(self, y: object, id: Identifier | None) -> None:
        if y is None and not self._model.takes_unlabelled:
            raise UnlabelledError
        if id is not None:
            check_text("the id", id, self._limits)

    def _revise_schema(self) -> None:
        self._run_pending()  # the pending rows use the codes and columns from before the revision
        self._model.revise_schema()
        self._revisions += 1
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
        by_row = self._texts, self._masked_values
        batch = EncodedBatch(rows, targets, predictions, self._tests, *by_row)
        if self._model.gives_spreads:
            self._spreads.append(spreads := np.full((len(rows), len(EVEN_SPREAD)), EVEN_SPREAD))
            batch = batch._replace(spreads=spreads)
        started = thread_time()
        if len(rows) <= _MAX_ROWS_PER_CALL:
            self._model.run_batch(batch)
        else:
            for start in range(0, len(rows), _MAX_ROWS_PER_CALL):
                self._model.run_batch(batch.part(start, start + _MAX_ROWS_PER_CALL))
        self._seconds += thread_time() - started
        self._predictions.append(predictions)
        labels = targets.labels.tolist() if self._fingerprinted else []
        for row, arrival in self._fingerprinted.items():
            if labels[row] != SKIPPED:
                self._ids.fingerprints[arrival] = batch.fingerprints_of(row, self._schema)
        self._fingerprinted = {}
        for target in self._labels[self._rows_run :] if self._schema.is_regression else ():
            self._floors.append(self._floor.value)
            if not isnan(target):
                self._floor.observe(target)
        self._values, self._lags, self._rows_run = array("d"), {}, len(self._labels)
        self._texts, self._masked_values, self._weights, self._events = {}, {}, {}, array("q")
        self._propensities = {}

    def _pending_targets(self) -> RowTargets:
        targets = query_targets(self._pending)
        targets.numbers[:] = numbers = np.array(self._labels[self._rows_run :], float)
        is_regression = self._schema.is_regression
        targets.labels[:] = np.where(np.isnan(numbers), QUERY, 0) if is_regression else numbers
        if self._lags:
            targets.lags[list(self._lags)] = list(self._lags.values())
        if self._weights:
            targets.weights[list(self._weights)] = list(self._weights.values())
        if self._propensities:
            targets.propensities[list(self._propensities)] = list(self._propensities.values())
        if self._events:
            events = np.frombuffer(self._events, np.int64).reshape(-1, 1 + _EVENT_FIELDS)
            targets.events.view(np.int64).reshape(-1, _EVENT_FIELDS)[events[:, 0]] = events[:, 1:]
        return targets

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
