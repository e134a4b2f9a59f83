"""Encodes many rows column by column, which is several times as fast as row by row.

A row is plain if it is valid, holds every feature, and adds nothing to the schema. The other rows
are left to the encoding of single rows, which gives the same result for a plain one.
"""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from iblds.core.values import hash_id
from iblds.errors import InvalidInputError
from iblds.features.checks import check_text
from iblds.features.encoding.schema import QUERY
from iblds.learners.batch import AS_EXAMPLE, AS_PROVISIONAL, AS_QUERY, SINGLY, BulkRows
from iblds.learners.rows.model import NO_KEY, NO_TIME, RowModel
from iblds.limits import Limits
from iblds.search.arrays import Doubles, Ints

# Fewer rows are quicker to add singly.
MIN_RUN = 12


class PlainRows(NamedTuple):
    """The encoding of `BulkRows`, which holds until the schema is next revised."""

    runs: list[slice]
    """The runs of plain rows."""
    kinds: Ints
    values: Doubles
    targets: Doubles
    """The class code or number of each row that has a label, provisional or not."""
    events: Ints
    """By row, the fields of its `EVENT`."""


def encode_plain_rows(rows: BulkRows, model: RowModel[Any], limits: Limits) -> PlainRows | None:
    schema, kinds = model.schema, np.array(rows.kinds)
    if len(kinds) < MIN_RUN:
        return None
    if (values := schema.layout.rows_by_column(rows.xs, rows.names, rows.numbers)) is None:
        return None
    kinds[np.isnan(values).any(axis=1)] = SINGLY
    if schema.is_regression or not model.learns_early:
        kinds[kinds == AS_PROVISIONAL] = SINGLY
    edges = np.flatnonzero(np.diff(kinds != SINGLY, prepend=False, append=False)).reshape(-1, 2)
    if not (runs := [slice(*run) for run in edges.tolist() if run[1] - run[0] >= MIN_RUN]):
        return None
    is_learned, targets = (kinds != SINGLY) & (kinds != AS_QUERY), np.zeros(len(kinds))
    ids = list(compress(rows.ids, learned := is_learned.tolist()))
    try:
        targets[is_learned] = schema.encode_known_targets(compress(rows.ys, learned))
        for id in ids:
            if id is not None:
                check_text("the id", id, limits)
    except (KeyError, InvalidInputError):
        return None
    keys = np.full(len(kinds), NO_KEY)
    if model.learns_early:
        keys[is_learned] = [NO_KEY if id is None else hash_id(id) for id in ids]
    labelled_ms, incomplete_until_ms = map(_times, (rows.labelled_ms, rows.incomplete_until_ms))
    incomplete_until_ms[kinds == AS_EXAMPLE] = NO_TIME
    provisional = np.where(kinds == AS_PROVISIONAL, targets, QUERY).astype(np.int64)
    events = np.column_stack([keys, rows.times_ms, labelled_ms, incomplete_until_ms, provisional])
    return PlainRows(runs, kinds, values, targets, events)


def _times(times_ms: list[int | None]) -> Ints:
    return np.array([NO_TIME if time_ms is None else time_ms for time_ms in times_ms], np.int64)
