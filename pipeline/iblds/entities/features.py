"""Turns the kernel's results into the named features of events."""

import sys
from collections import deque
from collections.abc import Sequence
from itertools import repeat
from operator import setitem
from typing import Any, NamedTuple

import numpy as np

from iblds.entities import aggregates
from iblds.entities.aggregates import SCALE_NAMES
from iblds.entities.encoding import Encoder
from iblds.entities.kernel import PAIRED_ENTITIES
from iblds.entities.spec import EntitySpec, Record
from iblds.search.arrays import Doubles, Mask

# Each feature costs the learner time, and neighbouring scales are highly correlated.
_COUNT_SCALES, _LABEL_SCALES = ("5m", "1d", "45d"), ("1h", "1d", "7d", "45d")
# The features are logged with each event, so they are kept short.
_DECIMALS = 4
_NO_LABEL = "none yet"


def pairs_of(entities: Sequence[str]) -> list[tuple[str, str]]:
    paired = entities[:PAIRED_ENTITIES]
    return [(one, other) for i, other in enumerate(paired) for one in paired[:i]]


class FeatureColumns(NamedTuple):
    """The features of some events."""

    names: list[str]
    numbers: Doubles
    """By event and name. A null is NaN."""
    categories: dict[str, list[str | None]]

    def add_to(self, xs: Sequence[Record]) -> None:
        cells: Any = self.numbers
        if (is_missing := np.isnan(cells)).any():
            cells = np.where(is_missing, None, cells)
        self.add_categories_to(xs)
        deque(map(dict.update, xs, map(zip, repeat(self.names), cells.tolist())), 0)

    def add_categories_to(self, xs: Sequence[Record]) -> None:
        for name, values in self.categories.items():
            deque(map(setitem, xs, repeat(name), values), 0)


def feature_columns(
    spec: EntitySpec,
    encoder: Encoder,
    has_entity: Mask,
    results: Doubles,
    pairs: Doubles,
) -> FeatureColumns:
    """`results` are by event, entity and column. An event that lacks an entity gets nulls."""
    columns = _columns(spec, encoder.numbers)
    categories = {}
    if spec.task == "classification" and "last_label" in columns:
        del columns["last_label"]
        # A bare class such as 12 could be taken for a quantity.
        labels = np.array([*map("class {}".format, encoder.classes), _NO_LABEL, None], object)
        codes = np.where(has_entity, np.nan_to_num(results[:, :, aggregates.LAST], nan=-2), -1)
        by_entity = labels[codes.clip(-2, len(labels) - 3).astype(int)].T.tolist()
        categories = {f"{e}.last_label": by_entity[i] for i, e in enumerate(spec.entities)}
    names = [f"{entity}.{suffix}" for entity in spec.entities for suffix in columns]
    # The sum turns -0.0 into 0.0.
    values = results[:, :, list(columns.values())].round(_DECIMALS) + 0.0
    for position, (suffix, column) in enumerate(columns.items()):
        if spec.task == "regression" and suffix.startswith(("label_mean_", "last_label")):
            # This undoes the inverse sinh of the labels, so a mean is nearly a geometric one.
            offset = 0 if column == aggregates.LAST else encoder.default_value
            values[:, :, position] = np.sinh(results[:, :, column] + offset)
        elif suffix.startswith("label_rate_"):  # a retracted label may leave a rounding error
            values[:, :, position] = values[:, :, position].clip(0, 1)
    values[~has_entity] = np.nan
    pair_columns = _pair_columns(spec)
    of_pairs = pairs[:, list(pair_columns.values())].round(_DECIMALS)
    return FeatureColumns(
        list(map(sys.intern, (*names, *pair_columns))),  # interned keys are faster to look up
        np.hstack([values.reshape(len(values), len(names)), of_pairs]),
        categories,
    )


def _columns(spec: EntitySpec, numbers: Sequence[str]) -> dict[str, int]:
    """Returns the end of each feature's name, and its column in the results."""
    index, of_labels = SCALE_NAMES.index, "mean" if spec.task == "regression" else "rate"
    columns = {f"log_count_{s}": aggregates.LOG_COUNTS + index(s) for s in _COUNT_SCALES}
    columns["log_seconds_since_last"] = aggregates.SINCE_LAST
    columns["log_seconds_since_first"] = aggregates.SINCE_FIRST
    columns |= {f"label_{of_labels}_{s}": aggregates.LABEL_MEANS + index(s) for s in _LABEL_SCALES}
    if spec.default_label is None:
        columns["last_label"] = aggregates.LAST
    elif _has_rare_positives(spec):
        columns["log_count_positives_1y"] = aggregates.LOG_POSITIVES
        columns["log_lift_1y"] = aggregates.LOG_LIFT
    return columns | {f"{name}_z_score": aggregates.Z_SCORES + i for i, name in enumerate(numbers)}


def _pair_columns(spec: EntitySpec) -> dict[str, int]:
    """Returns the name of each feature of a pair, and its column in the results."""
    kinds = {"log_count": aggregates.PAIR_COUNT}
    if _has_rare_positives(spec):
        kinds["log_count_positives"] = aggregates.PAIR_POSITIVES
    return {
        f"{one}.{kind}_with_{other}": index * aggregates.PAIR_COLUMNS + column
        for index, (one, other) in enumerate(pairs_of(spec.entities))
        for kind, column in kinds.items()
    }


def _has_rare_positives(spec: EntitySpec) -> bool:
    """Tells whether only positives are reported. Each then stays informative for months."""
    return spec.default_label is not None and spec.task == "classification"
