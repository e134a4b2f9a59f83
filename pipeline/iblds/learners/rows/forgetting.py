"""Applies an erasure to a built-in model: its cases, ids, categories, features and samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.core.erasure import Erasure
from iblds.core.nested import length_field_of
from iblds.learners.rows.ids import CaseIds
from iblds.learners.rows.model import RowModel
from iblds.search.arrays import Doubles, Floats, Mask

# Use counts decay at different times in different features, so a comparison allows this factor.
_USE_COUNT_TOLERANCE = 2


def forget(model: RowModel[Any], ids: CaseIds, erasure: Erasure) -> bool:
    """Removes everything that matches the erasure, and returns whether the model held any of it."""
    schema, (arrivals, rows) = model.schema, model.stored_rows()
    id_of = ids.by_arrival
    erased = np.array(
        [erasure.matches(id_of.get(arrival), {}) for arrival in arrivals.tolist()], bool
    )
    if ids.fingerprints and erasure.fields:
        for row, arrival in enumerate(arrivals.tolist()):
            erased[row] |= any(map(erasure.has_fingerprint, ids.fingerprints.get(arrival, ())))
    codes, has_samples = [], False
    for column, name in enumerate(schema.names):
        if not erasure.covers_field(name):
            continue
        if categories := schema.categorical.get(column):
            matching = [
                code for text, code in categories.codes.items() if erasure.has_value(name, text)
            ]
            erased |= np.isin(rows[:, column], matching)
            codes += matching
        else:
            numbers = [
                value for value in _distinct(rows[:, column]) if erasure.has_value(name, value)
            ]
            erased |= np.isin(rows[:, column], numbers)
            samples = _distinct(model.sampled_values_of(column))
            has_samples |= any(erasure.has_rounded(name, value) for value in samples)
    sampled, is_sampled_erased = _search_sample(model, erasure, codes)
    # The model may hold no row of a waiting event, but only the categories that it added.
    introduced = [code for code, key in schema.introducers.items() if erasure.has_fingerprint(key)]
    if not (erased.any() or codes or has_samples or is_sampled_erased.any() or introduced):
        return False
    if is_sampled_erased.any():
        model.erase_sampled_rows(is_sampled_erased)
    replacements = model.erase_rows(erased, with_unsearchable=bool(codes) or has_samples)
    ids.replace(arrivals[erased].tolist(), replacements)
    kept = np.vstack([model.stored_rows()[1], sampled[~is_sampled_erased]])
    removed = np.vstack([rows[erased], sampled[is_sampled_erased]])
    max_uses = _USE_COUNT_TOLERANCE * max((schema.uses[code] for code in codes), default=-1)
    features = _personal_features(model, max_uses, removed, kept)
    codes = _personal_codes(model, codes, introduced, max_uses, removed, kept)
    for code in {*codes, *introduced}:
        schema.introducers.pop(code, None)
    schema.remove_categories(codes)
    model.forget_categories(np.array(codes, np.int64))
    if names := [name for name in features if not erasure.covers_field(name)]:
        schema.note_erased(names)
        model.revise_schema()
    return True


def _search_sample(model: RowModel[Any], erasure: Erasure, codes: list[int]) -> tuple[Floats, Mask]:
    """Returns the values of the model's sampled rows, and which of them match."""
    schema = model.schema
    if (sample := model.sampled_rows()) is None:
        return np.empty((0, len(schema.names)), np.float32), np.empty(0, bool)
    hashes = np.column_stack([sample.keys, sample.fingerprints])
    named = list(filter(erasure.has_fingerprint, np.unique(hashes).tolist()))
    erased: Mask = np.isin(hashes, named).any(axis=1)  # type: ignore[assignment]
    for column, name in enumerate(schema.names):
        if column in schema.categorical:
            erased |= np.isin(sample.values[:, column], codes)
        elif erasure.covers_field(name):
            values = sample.values[:, column]
            erased |= np.isin(
                values, [v for v in _distinct(values) if erasure.has_rounded(name, v)]
            )
    return sample.values, erased


def _personal_features(
    model: RowModel[Any], max_uses: float, erased: Doubles, kept: Doubles
) -> Iterator[str]:
    """Yields the features whose names may identify the person, by the rule for categories.

    A list's word, as in `mails[ann@example.org]`, or a map's key is part of a feature's name.
    """
    uses, names = model.schema.usage.state.features, model.schema.names

    def holders(rows: Doubles, column: int) -> int:
        values = rows[:, column]
        return int((values > 0 if length_field_of(names[column]) else ~np.isnan(values)).sum())

    for column, name in enumerate(names):
        is_unused = name in uses and not holders(kept, column)
        if is_unused and (holders(erased, column) or uses[name].examples <= max_uses):
            yield name


def _personal_codes(
    model: RowModel[Any],
    named: list[int],
    introduced: list[int],
    max_uses: float,
    erased: Doubles,
    kept: Doubles,
) -> list[int]:
    """Returns the named category codes, and others that may identify the same person.

    Such a category, an address for example, appears in no remaining row. It either appeared in an
    erased row, or is about as rare as the named categories.
    """
    schema, personal = model.schema, set(named)
    for column, categories in schema.categorical.items():
        unused = set(categories.codes.values()).difference(kept[:, column].tolist())
        personal |= unused.intersection([*erased[:, column].tolist(), *introduced])
        personal |= {code for code in unused if schema.uses[code] <= max_uses}
    return sorted(map(int, personal))


def _distinct(values: NDArray[Any]) -> list[float]:
    return list(map(float, np.unique(values[np.isfinite(values)])))
