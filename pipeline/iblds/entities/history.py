"""Keeps the history of a job's entities, and adds its features to events. It does no I/O.

The backtest, the relay and a saved model all use this class. Its results depend on the order of the
events, and not on batching or on saving and restoring.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from iblds.core.values import Target
from iblds.entities import aggregates, kernel
from iblds.entities.chains import KEY, NO_SLOT, TIME
from iblds.entities.encoding import Encoder, entity_keys, keys_in_streams
from iblds.entities.features import FeatureColumns, feature_columns, pairs_of
from iblds.entities.kernel import LABEL_ID, LABEL_STREAM, Steps
from iblds.entities.saved import Rows, SavedHistory
from iblds.entities.spec import ANY_STREAM, EntitySpec, Events, HistoryLimits, stream_key
from iblds.entities.storage import HistoryTables
from iblds.entities.table import mixed
from iblds.errors import SettingsError
from iblds.search.arrays import Doubles, Ints

_START_MS = kernel.NO_TIME // 2


class RowLabels(NamedTuple):
    """The labels of earlier events, where they come after a count of rows and not at a time."""

    events: Events
    ys: Sequence[Target]
    rows: Ints
    """In ascending order, the new event that each label comes just before."""


class EntityHistory:
    """Gives each event the features of its entities, from the events and labels before it."""

    def __init__(self, spec: EntitySpec, limits: HistoryLimits = HistoryLimits()) -> None:  # noqa: B008
        self.spec, self._encoder = spec, Encoder(spec)
        self._pair_count = len(pairs_of(spec.entities))
        features = aggregates.Z_SCORES + self._encoder.max_numbers
        self.tables = HistoryTables(len(spec.entities), features, self._pair_count, limits)
        self.stream: str | None = None
        """The stream that a saved model's history was taken from, in a job with several."""
        self._tally = np.zeros(1, kernel.TALLY)
        self._tally[0] = _START_MS, 0, spec.id_retention_ms, spec.default_label is not None
        self._fit_columns()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies through the saved form, so that the copy's arrays can be resized in place."""
        return restored_history, (self.saved(),)

    @property
    def clock_ms(self) -> int:
        """The time of the newest event."""
        return int(self._tally["clock_ms"][0])

    def add_events(
        self, events: Events, labels: RowLabels | None = None, *, are_asked: bool = False
    ) -> None:
        """Adds the features to each event's `x`, and then counts the event, unless it repeats.

        Events that `are_asked` will be added again, and then get the same features.
        """
        for rows, features in self.count_events(events, labels, are_asked=are_asked):
            features.add_to(events.xs[rows])

    def count_events(
        self, events: Events, labels: RowLabels | None = None, *, are_asked: bool = False
    ) -> Iterator[tuple[slice, FeatureColumns]]:
        """Like `add_events`, but yields the features of parts of `events`, and changes no `x`."""
        first_row, asked = 0, self.tables.asked
        while events.xs:
            count = self._encoder.admit_numbers(events.xs)
            self._fit_columns()
            part, events = events.part(slice(count)), events.part(slice(count, None))
            steps = self._steps(kernel.EVENT, part)
            if labels:
                due = slice(*labels.rows.searchsorted([first_row, first_row + count]))
                of_labels = self._label_steps(kernel.LABEL, labels.events.part(due), labels.ys[due])
                rows = labels.rows[due] - first_row
            else:
                of_labels, rows = self._take_due_labels(steps.times_ms)
            features, pairs = self._run_merged(steps, of_labels, rows)
            if are_asked:
                asked.keep(steps, features, pairs, int(self._tally["event_count"][0]))
            elif len(asked):
                asked.remove(asked.recall(steps, features, pairs))
            yield slice(first_row, first_row + count), self._named(steps.keys, features, pairs)
            first_row += count

    def describe(self, queries: Events, *, are_asked: bool = False) -> None:
        """Adds the features to each query's `x`, and changes nothing."""
        steps = self._steps(kernel.QUERY, queries)
        due = self._waiting_label_steps(
            self._slots_before(steps.times_ms.max(initial=self.clock_ms))
        )
        # Of an event's labels, the latest counts if there is a default label, and else the first.
        rows = np.arange(len(due.ids))[:: 1 if self.spec.default_label is None else -1]
        _, firsts = np.unique(mixed(due.ids[rows], due.keys[rows, 0]), return_index=True)
        due = Steps._make(column[np.sort(rows[firsts])] for column in due)
        features, pairs = self._run(steps, due)
        if are_asked:
            self.tables.asked.recall(steps, features, pairs)
        self._named(steps.keys, features, pairs).add_to(queries.xs)

    def add_labels(self, ids: Any, times_ms: Any, labels: Sequence[Target], streams: Any) -> None:
        """Adds labels by the hashes of their ids. Each affects the features of later events only.

        `streams` are the keys of their streams.
        """
        ints = np.empty((len(labels), 4), np.int64)
        ints[:, TIME], ints[:, LABEL_ID], ints[:, LABEL_STREAM] = times_ms, ids, streams
        order = np.lexsort((ints[:, LABEL_ID], ints[:, TIME])).tolist()
        ints, floats = ints[order], self._encoder.labels(map(labels.__getitem__, order))
        ints[:, KEY] = mixed(mixed(ints[:, LABEL_ID], ints[:, LABEL_STREAM]), ints[:, TIME])
        table = self.tables.labels_awaiting_time
        if self.spec.default_label is None:  # of two labels with one time, the first then counts
            new = np.flatnonzero(table.find(ints[:, KEY]) == NO_SLOT)[::-1]
            ints, floats = ints[new], floats[new]
        table.make_room(len(ints))
        table.put(ints, floats.astype(np.float32))

    def add_labelled(self, events: Events, labels: Sequence[Target]) -> None:
        """Counts labels at once, for events that were added with no id."""
        self._run(steps := self._label_steps(kernel.LABEL, events, labels), steps)

    def recount(self, keys: Ints, times_ms: Any, labels: Sequence[Target], sign: int) -> None:
        """Retracts the labels of events, or counts them again if `sign` is 1."""
        steps = self._blank_steps(kernel.LABEL if sign > 0 else kernel.RETRACTION, times_ms)
        steps.keys[:], steps.labels[:] = keys, self._encoder.labels(labels)
        self._run(steps, steps)

    def erase(self, entities: Sequence[int], ids: Sequence[int], stream: str | None = None) -> int:
        """Removes entities and events by their hashes, and returns the number of rows removed."""
        streams = self.tables.stream_keys() if stream is None else np.array([stream_key(stream)])
        id_scopes = np.append(streams, ANY_STREAM)
        id_keys = mixed(
            np.repeat(np.array(ids, np.int64), len(id_scopes)), np.tile(id_scopes, len(ids))
        )
        keys = keys_in_streams(np.array(entities, np.int64)[:, None], streams).ravel()
        return self.tables.erase(keys[keys != 0], id_keys)

    def adopt(self, saved: SavedHistory, stream: str | None) -> tuple[int, int] | None:
        """Loads a saved history into a stream that has none, and returns its span of time."""
        self.spec.check_continues(saved.spec)
        rows, encoder = saved.tables["entities"].ints, self._encoder
        if saved.stream != stream:
            raise SettingsError("it is of another stream, or of a job with other streams")
        has_same_encoding = (saved.numbers, saved.classes) == (encoder.numbers, encoder.classes)
        if len(self.tables.entities) and not has_same_encoding:
            raise SettingsError("it has other numbers or classes than the job's other streams")
        if not len(rows) or stream_key(stream) in self.tables.stream_keys():
            return None
        self.apply(msgspec.structs.replace(saved, clock_ms=max(saved.clock_ms, self.clock_ms)))
        return int(rows[:, kernel.FIRST_MS].min()), int(rows[:, TIME].max())

    def clear(self, stream: str | None) -> None:
        self.tables.clear(None if stream is None else stream_key(stream))
        rows = self.tables.entities.ints
        self._tally["clock_ms"] = rows[rows[:, KEY] != 0, TIME].max(initial=_START_MS)

    def saved(self, stream: str | None = None) -> SavedHistory:
        """Returns the whole history, or that of one stream."""
        key = None if stream is None else stream_key(stream)
        saved = self._with_header(self.tables.rows(key, self._oldest_id_ms))
        saved.stream = stream or self.stream
        return saved

    def take_changes(self, max_bytes: int) -> Iterator[SavedHistory]:
        """Yields what has changed since the last call, or since `tables.keep_changes`."""
        return map(self._with_header, self.tables.take_changes(max_bytes))

    def apply(self, saved: SavedHistory) -> None:
        """Applies a saved history, or a change."""
        self.spec.check_continues(saved.spec)
        # The stored sums count one class as positive, so that class cannot change.
        if saved.spec.positive != self.spec.positive:
            self.spec = msgspec.structs.replace(self.spec, positive=saved.spec.positive)
            self._encoder.spec = self.spec
        self._tally["clock_ms"], self._tally["event_count"] = saved.clock_ms, saved.event_count
        self._encoder.numbers, self._encoder.classes = list(saved.numbers), list(saved.classes)
        self._fit_columns()
        self.tables.apply(saved.tables)

    @property
    def _oldest_id_ms(self) -> int:
        return self.clock_ms - self.spec.id_retention_ms

    def _fit_columns(self) -> None:
        has_default = self.spec.default_label is not None
        self._columns = aggregates.stored_columns(
            len(self._encoder.numbers), has_default=has_default
        )
        self.tables.entities.widen(len(self._columns))

    def _with_header(self, tables: dict[str, Rows]) -> SavedHistory:
        numbers, classes = list(self._encoder.numbers), list(self._encoder.classes)
        event_count = int(self._tally["event_count"][0])
        return SavedHistory(self.spec, self.clock_ms, event_count, numbers, classes, tables)

    def _blank_steps(self, kind: int, times_ms: Any) -> Steps:
        count = len(times_ms)
        return Steps(
            np.full(count, kind),
            np.array(times_ms, np.int64),
            np.full(count, kernel.NO_ID),
            np.zeros((count, 1 + len(self.spec.entities)), np.int64),
            np.zeros((count, len(self._encoder.numbers))),
            np.zeros((count, 2)),
        )

    def _steps(self, kind: int, events: Events) -> Steps:
        steps = self._blank_steps(kind, events.times_ms)
        steps.keys[:] = entity_keys(self.spec.entities, events.xs, events.streams)
        if kind <= kernel.QUERY:
            steps.numbers[:] = self._encoder.numbers_of(events.xs)
        if events.ids is not None:
            steps.ids[:] = events.ids
        return steps

    def _label_steps(self, kind: int, events: Events, labels: Sequence[Target]) -> Steps:
        return self._steps(kind, events)._replace(labels=self._encoder.labels(labels))

    def _slots_before(self, time_ms: int) -> Ints:
        """Returns the waiting labels before a time, in an order that does not depend on arrival."""
        table = self.tables.labels_awaiting_time
        slots = table.slots_where(table.ints[:, TIME] < time_ms)
        return slots[np.lexsort((table.ints[slots, KEY], table.ints[slots, TIME]))]

    def _waiting_label_steps(self, slots: Ints) -> Steps:
        rows = self.tables.labels_awaiting_time.rows(slots)
        steps = self._blank_steps(kernel.LABEL_BY_ID, rows.ints[:, TIME])
        steps.ids[:], steps.keys[:, 0] = rows.ints[:, LABEL_ID], rows.ints[:, LABEL_STREAM]
        steps.labels[:] = rows.floats
        return steps

    def _take_due_labels(self, times_ms: Ints) -> tuple[Steps, Ints]:
        """Removes and returns the labels that these events make due, and each one's next event."""
        clocks = np.maximum.accumulate(np.maximum(times_ms, self.clock_ms))
        labels = self._waiting_label_steps(slots := self._slots_before(clocks[-1]))
        self.tables.labels_awaiting_time.remove(slots)
        return labels, clocks.searchsorted(labels.times_ms, "right")

    def _run_merged(self, events: Steps, labels: Steps, rows: Ints) -> tuple[Doubles, Doubles]:
        """Runs each label just before the event in its row."""
        if not len(rows):
            return self._run(events, labels)
        steps = Steps._make(
            np.insert(of_events, rows, of_labels, axis=0)
            for of_events, of_labels in zip(events, labels, strict=True)
        )
        features, pairs = self._run(steps, labels)
        is_event = steps.kinds == kernel.EVENT
        return features[is_event], pairs[is_event]

    def _run(self, steps: Steps, due: Steps) -> tuple[Doubles, Doubles]:
        """Returns the features of each step's entities, and those of their pairs."""
        (count, width), tables, done = steps.keys.shape, self.tables, 0
        features = np.zeros((count, width - 1, aggregates.Z_SCORES + steps.numbers.shape[1]))
        pairs = np.zeros((count, self._pair_count * aggregates.PAIR_COLUMNS))
        sums = np.zeros((width + 1, aggregates.MOMENTS + 3 * steps.numbers.shape[1]))
        while True:
            state = kernel.State(
                self._tally,
                tables.entities.arrays,
                tables.pairs.arrays,
                tables.ids.arrays,
                tables.labels_awaiting_event.arrays,
                self._columns,
                sums,
            )
            if (done := kernel.run(state, steps, due, features, pairs, done)) == count:
                return features, pairs
            tables.make_room(width, self._pair_count, self._oldest_id_ms)

    def _named(self, keys: Ints, features: Doubles, pairs: Doubles) -> FeatureColumns:
        return feature_columns(self.spec, self._encoder, keys[:, 1:] != 0, features, pairs)


def restored_history(saved: SavedHistory | None) -> EntityHistory | None:
    if saved is None:
        return None
    (history := EntityHistory(saved.spec)).apply(saved)
    history.stream = saved.stream
    return history


def warm_up() -> None:
    """Compiles every kernel, or loads it from the cache."""
    history = EntityHistory(EntitySpec(("entity",)))
    history.add_labels([0], [0], [0], ANY_STREAM)
    history.add_events(Events([{"entity": row} for row in range(300)], range(300), range(300)))
