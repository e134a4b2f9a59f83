"""The compiled loop: an event first reads the sums of its entities, and is then added to them."""

from typing import NamedTuple

import numpy as np

from iblds.entities import aggregates
from iblds.entities.aggregates import (
    LAST_LABEL,
    PAIR_COLUMNS,
    PAIR_COUNT,
    PAIR_LIVES_MS,
    PAIR_POSITIVES,
)
from iblds.entities.chains import NO_SLOT, TIME, Table, find, has_room, insert, mix
from iblds.entities.spec import ANY_STREAM
from iblds.search.arrays import Doubles, Ints, Records, record_type
from iblds.search.compiling import compiled, inlined, kernel

EVENT, QUERY, LABEL_BY_ID, LABEL, RETRACTION = range(5)
"""The kinds of steps. A `LABEL` or a `RETRACTION` has the time and the keys of its event."""
NO_ID, NO_TIME = -(2**63), -(2**62)
PAIRED_ENTITIES = 4
# The positions of each pair's entities among a step's keys.
_PAIRS = tuple((one, other) for other in range(PAIRED_ENTITIES + 1) for one in range(1, other))

# The columns of an entity's row that follow KEY and TIME.
FIRST_MS, STREAM = 2, 3
# Those of a pair: the keys of its two entities.
ONE, OTHER = 2, 3
# Those of an event's id. KEYS starts the keys of its stream and entities. The last two are floats.
EVENT_MS, KEYS, VALUE, IS_SHARED = 2, 3, 0, 1
# Those of a label that waits for its time or for its event. VALUE and CODE are floats.
LABEL_ID, LABEL_STREAM, CODE = 2, 3, 1

TALLY = record_type(ints="clock_ms event_count retention_ms has_default")


class Steps(NamedTuple):
    """Events, queries and labels, in the order in which they are applied."""

    kinds: Ints
    times_ms: Ints
    ids: Ints
    keys: Ints
    """For each step, the key of its stream and then those of its entities. A missing one is 0."""
    numbers: Doubles
    labels: Doubles
    """A label's value for the sums, and its code for the entity's last label."""


class State(NamedTuple):
    """The tables of a history, and room for the sums of one event."""

    tally: Records
    entities: Table
    pairs: Table
    ids: Table
    labels_awaiting_event: Table
    columns: Ints
    """Which of the sums each column of the entities' table holds."""
    sums: Doubles
    """One row for each key of a step, and a last one for the shares of the mean lives."""


@kernel
def run(
    state: State, steps: Steps, due: Steps, features: Doubles, pairs: Doubles, start: int
) -> int:
    """Applies the steps from `start` on, and returns the index of the next one.

    It stops when a table is full. A query also sees those labels in `due` that are before its time.
    """
    tally, width = state.tally[0], steps.keys.shape[1]
    for i in range(start, len(steps.kinds)):
        kind, time_ms, keys = steps.kinds[i], steps.times_ms[i], steps.keys[i]
        if kind != QUERY and not (
            has_room(state.entities, width)
            and has_room(state.pairs, pairs.shape[1] // PAIR_COLUMNS)
            and has_room(state.ids, 1)
            and has_room(state.labels_awaiting_event, 1)
        ):
            return i
        if kind == LABEL_BY_ID:
            _match_label(state, steps.ids[i], keys[0], time_ms, steps.labels[i])
        elif kind >= LABEL:
            count = 1.0 if kind == LABEL else -1.0
            _add_label(
                state, keys, time_ms, count * steps.labels[i, 0], count, steps.labels[i, CODE]
            )
        else:
            is_counted = kind == EVENT and _remember(state.ids, tally, steps.ids[i], keys, time_ms)
            _load(state, keys, time_ms, features[i])
            _visit_pairs(state.pairs, keys, time_ms, pairs[i], is_counted)
            if kind == QUERY:
                _preview_labels(state, due, keys, time_ms, pairs[i])
            _describe(state, keys, steps.numbers[i], features[i], pairs[i])
            if is_counted:
                tally.event_count += 1
                _add_event(state, keys, time_ms, steps.numbers[i])
                _match_early_label(state, steps.ids[i], keys[0])
            if kind == EVENT:
                tally.clock_ms = max(tally.clock_ms, time_ms)
    return len(steps.kinds)


@inlined
def _find_recent(table: Table, tally: Records, key: int) -> int:
    """Returns a key's slot. An expired row counts as absent, even before it is removed."""
    slot = find(table, key)
    is_old = slot != NO_SLOT and table.ints[slot, TIME] < tally.clock_ms - tally.retention_ms
    return NO_SLOT if is_old else slot


@inlined
def _changed_slot(table: Table, key: int) -> int:
    """Returns the slot of a row that is about to change, and adds the row if there is none."""
    slot = find(table, key)
    slot = insert(table, key) if slot == NO_SLOT else slot
    table.is_changed[slot] = True
    return slot


@compiled
def _event_slot(ids: Table, tally: Records, id: int, stream: int) -> int:
    """Returns the slot of an event's id, or `NO_SLOT`.

    The first stream to use an id stores it under `ANY_STREAM`, where a label without a stream can
    find it. Later streams store it under their keys.
    """
    slot = _find_recent(ids, tally, mix(id, stream))
    if stream == ANY_STREAM:
        return NO_SLOT if slot == NO_SLOT or ids.floats[slot, IS_SHARED] else slot
    if slot != NO_SLOT:
        return slot
    slot = _find_recent(ids, tally, mix(id, ANY_STREAM))
    return slot if slot != NO_SLOT and ids.ints[slot, KEYS] == stream else NO_SLOT


@compiled
def _remember(ids: Table, tally: Records, id: int, keys: Ints, time_ms: int) -> bool:
    """Stores an event under its id. Returns False if the event is a repeat."""
    if id == NO_ID:
        return True
    if _event_slot(ids, tally, id, keys[0]) != NO_SLOT:
        return False
    key = mix(id, ANY_STREAM)
    if _find_recent(ids, tally, key) != NO_SLOT:
        ids.floats[_changed_slot(ids, key), IS_SHARED] = 1
        key = mix(id, keys[0])
    slot = _changed_slot(ids, key)
    ids.ints[slot, TIME], ids.ints[slot, EVENT_MS] = max(tally.clock_ms, time_ms), time_ms
    for index in range(len(keys)):
        ids.ints[slot, KEYS + index] = keys[index]
    ids.floats[slot, VALUE], ids.floats[slot, IS_SHARED] = np.nan, 0
    return True


@compiled
def _match_early_label(state: State, id: int, stream: int) -> None:
    early, label = state.labels_awaiting_event, state.sums[-1]
    for key in (mix(id, stream), mix(id, ANY_STREAM)):
        slot = _find_recent(early, state.tally[0], key)
        if slot != NO_SLOT:
            label[VALUE], label[CODE] = early.floats[slot, VALUE], early.floats[slot, CODE]
            early.ints[slot, TIME], early.is_changed[slot] = NO_TIME, True
            _match_label(state, id, stream, state.tally[0].clock_ms, label)


@compiled
def _match_label(state: State, id: int, stream: int, time_ms: int, label: Doubles) -> None:
    """Counts a label for its event, or stores it until the event comes.

    As in the label policy, the latest label counts if there is a default, and else the first.
    """
    ids, early, tally = state.ids, state.labels_awaiting_event, state.tally[0]
    slot = _event_slot(ids, tally, id, stream)
    if slot == NO_SLOT:
        if _find_recent(ids, tally, mix(id, stream)) != NO_SLOT:
            return  # the label names no stream, and several streams have an event with its id
        if tally.has_default or _find_recent(early, tally, mix(id, stream)) == NO_SLOT:
            slot = _changed_slot(early, mix(id, stream))
            early.ints[slot, TIME] = max(tally.clock_ms, time_ms)
            early.ints[slot, LABEL_ID], early.ints[slot, LABEL_STREAM] = id, stream
            early.floats[slot, VALUE], early.floats[slot, CODE] = label[VALUE], label[CODE]
        return
    is_first = np.isnan(ids.floats[slot, VALUE])
    if is_first or tally.has_default:
        value, row = label[VALUE] - (0 if is_first else ids.floats[slot, VALUE]), ids.ints[slot]
        _add_label(state, row[KEYS:], row[EVENT_MS], value, 1.0 * is_first, label[CODE])
        ids.floats[slot, VALUE], ids.is_changed[slot] = label[VALUE], True


@compiled
def _add_label(
    state: State, keys: Ints, event_ms: int, value: float, count: float, code: float
) -> None:
    entities, sums = state.entities, state.sums[0]
    for key in keys:
        slot = find(entities, key) if key else NO_SLOT
        # An entity that was erased or evicted, and has come again, never counted the event.
        if slot != NO_SLOT and entities.ints[slot, FIRST_MS] <= event_ms:
            aggregates.load(entities.floats[slot], state.columns, 0, sums)
            aggregates.add_label(sums, max(entities.ints[slot, TIME] - event_ms, 0), value, count)
            if count >= 0 or sums[LAST_LABEL] == code:
                sums[LAST_LABEL] = code if count >= 0 else np.nan
            aggregates.store(sums, entities.floats[slot], state.columns, state.tally[0].event_count)
            entities.is_changed[slot] = True
    pairs = state.pairs
    for one, other in _PAIRS:
        if state.tally[0].has_default and other < len(keys):
            slot = find(pairs, mix(keys[one], keys[other]))
            if slot != NO_SLOT:
                age_ms = max(pairs.ints[slot, TIME] - event_ms, 0)
                pairs.floats[slot, PAIR_POSITIVES] += _pair_decay(PAIR_POSITIVES, age_ms) * value
                pairs.is_changed[slot] = True


@compiled
def _load(state: State, keys: Ints, time_ms: int, features: Doubles) -> None:
    """Loads the sums of an event's stream and entities, as of its time or of a newer event."""
    entities = state.entities
    for index in range(len(keys)):
        slot, sums = find(entities, keys[index]) if keys[index] else NO_SLOT, state.sums[index]
        idle_ms, age_ms = np.inf, 0
        if slot == NO_SLOT:
            for column in range(len(sums)):
                sums[column] = np.nan if column == LAST_LABEL else 0
        else:
            last_ms, age_ms = entities.ints[slot, TIME], time_ms - entities.ints[slot, FIRST_MS]
            aggregates.load(entities.floats[slot], state.columns, max(time_ms - last_ms, 0), sums)
            idle_ms = abs(time_ms - last_ms)
        if index:
            aggregates.describe_times(idle_ms, age_ms, features[index - 1])
        else:
            aggregates.shares_of_lives(age_ms, state.sums[-1])


@compiled
def _preview_labels(state: State, due: Steps, keys: Ints, time_ms: int, pairs: Doubles) -> None:
    """Adds the waiting labels from before a query to the loaded sums, and stores nothing."""
    ids = state.ids
    for i in range(len(due.ids)):
        slot = _event_slot(ids, state.tally[0], due.ids[i], due.keys[i, 0])
        if slot == NO_SLOT or due.times_ms[i] >= max(time_ms, state.tally[0].clock_ms):
            continue
        counted = ids.floats[slot, VALUE]
        is_first = np.isnan(counted)
        if not (is_first or state.tally[0].has_default):
            continue
        value = due.labels[i, VALUE] - (0 if is_first else counted)
        event_keys = ids.ints[slot, KEYS:]
        age_ms = max(time_ms - ids.ints[slot, EVENT_MS], 0)
        for index in range(len(keys)):
            if keys[index] and event_keys[index] == keys[index]:
                aggregates.add_label(state.sums[index], age_ms, value, 1.0 * is_first)
                state.sums[index, LAST_LABEL] = due.labels[i, CODE]
        for pair in range(len(pairs) // PAIR_COLUMNS):
            one, other = _PAIRS[pair]
            if event_keys[one] == keys[one] and event_keys[other] == keys[other]:
                decay = _pair_decay(PAIR_POSITIVES, age_ms)
                pairs[pair * PAIR_COLUMNS + PAIR_POSITIVES] += decay * value


@compiled
def _describe(
    state: State, keys: Ints, numbers: Doubles, features: Doubles, pairs: Doubles
) -> None:
    for column in range(len(pairs)):
        pairs[column] = np.log1p(pairs[column]) if not pairs[column] <= 0 else 0.0
    of_stream, has_default = state.sums[0], state.tally[0].has_default != 0
    for index in range(1, len(keys)):
        sums, of_entity = state.sums[index], features[index - 1]
        aggregates.describe_counts(sums, state.sums[-1], of_entity)
        aggregates.describe_labels(sums, of_stream, has_default, of_entity)
        aggregates.describe_numbers(sums, of_stream, numbers, of_entity)


@compiled
def _add_event(state: State, keys: Ints, time_ms: int, numbers: Doubles) -> None:
    entities = state.entities
    for index in range(len(keys)):
        if not keys[index]:
            continue
        slot = find(entities, keys[index])
        if slot == NO_SLOT:
            slot = insert(entities, keys[index])
            entities.ints[slot, TIME] = entities.ints[slot, FIRST_MS] = time_ms
        row = entities.ints[slot]
        row[TIME], row[FIRST_MS] = max(row[TIME], time_ms), min(row[FIRST_MS], time_ms)
        row[STREAM], entities.is_changed[slot] = keys[0], True
        aggregates.add_event(state.sums[index], row[TIME] - time_ms, numbers)
        aggregates.store(
            state.sums[index], entities.floats[slot], state.columns, state.tally[0].event_count
        )


@compiled
def _visit_pairs(pairs: Table, keys: Ints, time_ms: int, sums: Doubles, is_counted: bool) -> None:
    """Reads the decayed sums of each pair of the event's entities, and may add the event."""
    for pair in range(len(sums) // PAIR_COLUMNS):
        one, other, first = keys[_PAIRS[pair][0]], keys[_PAIRS[pair][1]], pair * PAIR_COLUMNS
        slot, last_ms = find(pairs, mix(one, other)) if one and other else NO_SLOT, time_ms
        for column in range(PAIR_COLUMNS):
            sums[first + column] = 0 if one and other else np.nan
            if slot != NO_SLOT:
                last_ms = max(pairs.ints[slot, TIME], time_ms)
                decay = _pair_decay(column, last_ms - pairs.ints[slot, TIME])
                sums[first + column] = pairs.floats[slot, column] * decay
        if is_counted and one and other:
            slot = _changed_slot(pairs, mix(one, other))
            row, stored = pairs.ints[slot], pairs.floats[slot]
            row[TIME], row[ONE], row[OTHER] = last_ms, one, other
            stored[PAIR_COUNT] = sums[first + PAIR_COUNT] + _pair_decay(
                PAIR_COUNT, last_ms - time_ms
            )
            stored[PAIR_POSITIVES] = sums[first + PAIR_POSITIVES]


@inlined
def _pair_decay(column: int, age_ms: int) -> float:
    return float(np.exp(-age_ms / PAIR_LIVES_MS[column]))
