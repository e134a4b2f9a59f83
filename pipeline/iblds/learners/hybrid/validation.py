"""Validates a saved model's arrays. Compiled code has no bounds checks, and trusts every index."""

import numpy as np

from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid import binning, kernel, layout
from iblds.learners.hybrid.sample_weights import MAX_WEIGHT, MIN_WEIGHT
from iblds.search.arrays import Arrays

_MAX_STATE_VALUE = np.float64(1e250)
_MAY_BE_NON_FINITE = ("range", "cases.values", "window.inputs", "window.cuts", "forest.thresholds")


def are_bounded(arrays: Arrays, except_endings: tuple[str, ...] = ()) -> bool:
    """Tells whether all numbers are far from overflowing. It skips names with these endings."""
    return all(
        (np.abs(array[field] if field else array) < _MAX_STATE_VALUE).all()
        for name, array in arrays.items()
        for field in array.dtype.names or [None]
        if not name.endswith(except_endings)
    )


def are_valid_short_term(
    arrays: Arrays, schema: Schema, sizes: layout.Sizes, size: int, first_inputs: list[int]
) -> bool:
    """Checks the values in the short-term layers' arrays. The caller has checked their shapes.

    `size` is the setting `HybridSettings.size`.
    """
    tally, values = arrays["tally"][0], arrays["cases.values"]
    for column, categories in schema.categorical.items():
        codes = values[:, column]
        if not np.isin(codes[~np.isnan(codes)], list(categories.codes.values())).all():
            return False
    is_regression, learned = schema.is_regression, tally["learned"]
    ring = tally["ring_length"]
    labels = np.append(arrays["cases.targets"], arrays["window.targets"])
    weights = np.append(arrays["cases.sample_weights"], arrays["window.sample_weights"])
    scale = arrays["weight_scale"][0]
    copies = layout.STATISTICS_COPIES[: sizes.copies]
    behind = [learned - arrays[f"{copy}.examples"][0] for copy in copies]
    return bool(
        tally["is_regression"] == is_regression
        and 0 <= learned <= tally["examples"] < 2**62
        and 2 <= tally["classes"] <= sizes.classes
        and ring in (size, size * kernel.MULTICLASS_RING_FACTOR)
        and (ring == size or tally["classes"] > 2)
        and 0 <= tally["width"] <= sizes.width
        and tally["inputs"] == first_inputs[tally["width"]]
        and 0 <= tally["binned"] <= learned < tally["next_step"]
        and 0 <= tally["lag"] <= kernel.MAX_LAG
        and behind[0] == 0 <= behind[-1] <= min(sizes.cases, ring // 2 + 1)
        and (is_regression or np.isin(labels, range(tally["classes"])).all())
        and ((weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)).all()
        and 0 <= scale["count"] < 2**62
        and (scale["count"] == 0 or min(scale["mean"], scale["peak"]) > 0)
        and np.isin(arrays["forest.inputs"], range(tally["inputs"])).all()
        and np.isin(arrays["window.cut_counts"], range(binning.BINS)).all()
        and not np.isinf(values).any()
        and are_bounded(arrays, _MAY_BE_NON_FINITE)
    )
