"""Measures how much each feature affects a prediction.

A feature's effect is the prediction minus the mean prediction when the feature takes its values
from other stored rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from iblds.core.model import Effect
from iblds.core.text_fields import Texts, field_of
from iblds.learners.rows.model import RowModel
from iblds.search.arrays import Doubles

# Each substituted value costs one prediction, during which other queries wait.
_MAX_VARIANTS = 400
_MAX_BACKGROUND_ROWS, _SAMPLED_ROWS = 16, 24


def effects_on(
    model: RowModel[Any], row: Doubles, texts: Texts | None = None, classes: Sequence[int] = ()
) -> Doubles:
    """Returns each column's effect on the predicted number, or on the probability of `classes`.

    Without any, it is the effect on the likeliest class.
    """
    columns = np.flatnonzero(~np.isnan(row))[:_MAX_VARIANTS]
    background = model.typical_rows(
        min(_MAX_VARIANTS // max(len(columns), 1), _MAX_BACKGROUND_ROWS)
    )
    effects = np.zeros(len(row))
    if len(background) and len(columns):
        variants = np.tile(row, (len(columns), len(background), 1))
        variants[np.arange(len(columns)), :, columns] = background[:, columns].T
        rows = np.vstack([row, *variants])
        outputs = model.predict_rows(rows, dict.fromkeys(range(len(rows)), texts) if texts else {})
        explained = outputs[:, list(classes) or [outputs[0].argmax()]].sum(axis=1)
        effects[columns] = (explained[0] - explained[1:].reshape(len(columns), -1)).mean(axis=1)
    return effects


def effects_of_words(
    model: RowModel[Any], row: Doubles, texts: Texts, count: int, classes: Sequence[int] = ()
) -> list[Effect]:
    """Returns the strongest words, each with the prediction minus the prediction without it."""
    (outputs,) = model.predict_rows(row[None], {0: texts})
    if not len(outputs):
        return []
    is_explained = np.isin(np.arange(len(outputs)), list(classes) or [outputs.argmax()])
    # This is the gradient of the explained class's log probability by the scores.
    by_class = np.array([0.0, 1.0]) if len(outputs) == 1 else is_explained - outputs
    words = model.words_that_count(texts, by_class)
    variants = dict(enumerate(word.texts for word in words))
    without = model.predict_rows(np.tile(row, (len(words), 1)), variants)
    effects = (outputs - without)[:, is_explained].sum(axis=1)
    return [
        Effect(field_of(words[index].feature), words[index].word, float(effects[index]))
        for index in strongest(effects, count)
    ]


def mean_absolute_effects(model: RowModel[Any]) -> Doubles:
    """Returns each column's mean absolute effect over a sample of the stored rows."""
    rows = model.typical_rows(_SAMPLED_ROWS)
    return sum(
        (np.abs(effects_on(model, row)) / len(rows) for row in rows), np.zeros(rows.shape[1])
    )


def strongest(effects: Doubles, max_count: int) -> list[int]:
    """Returns up to `max_count` columns with a non-zero effect, largest first."""
    ranked = np.argsort(-np.abs(effects), kind="stable")[:max_count].tolist()
    return [column for column in ranked if effects[column]]
