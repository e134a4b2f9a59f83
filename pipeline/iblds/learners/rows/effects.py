"""How much a feature moves an answer: the answer, less its mean with other rows' values there."""

from typing import Any

import numpy as np

from iblds.learners.rows.model import RowModel
from iblds.search.arrays import Doubles

# Each costs a query, and the other queries wait.
_MOST_TRIES = 400
_MOST_OTHERS, _SURVEYED_ROWS = 16, 24


def effects_on(model: RowModel[Any], row: Doubles) -> Doubles:
    """By column, on the number or on the probability of the likeliest class."""
    columns = np.flatnonzero(~np.isnan(row))[:_MOST_TRIES]
    others = model.typical_rows(min(_MOST_TRIES // max(len(columns), 1), _MOST_OTHERS))
    effects = np.zeros(len(row))
    if len(others) and len(columns):
        tries = np.tile(row, (len(columns), len(others), 1))
        tries[np.arange(len(columns)), :, columns] = others[:, columns].T
        answers = model.answers_to(np.vstack([row, *tries]))
        own = answers[:, answers[0].argmax()]
        effects[columns] = (own[0] - own[1:].reshape(len(columns), -1)).mean(axis=1)
    return effects


def usual_effects(model: RowModel[Any]) -> Doubles:
    """By column, the mean size of its effect on some stored rows."""
    rows = model.typical_rows(_SURVEYED_ROWS)
    return sum(
        (np.abs(effects_on(model, row)) / len(rows) for row in rows), np.zeros(rows.shape[1])
    )


def strongest(effects: Doubles, most: int) -> list[int]:
    return [at for at in np.argsort(-np.abs(effects), kind="stable")[:most].tolist() if effects[at]]
