"""Migrates what was stored in version 3 of a format, using only plain values."""

from math import inf
from typing import Any

import numpy as np


def model(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 4 adds each feature's column and counts, the least target, and hybrid's weights."""
    names = list(saved["columns"])
    features = {name: {"column": column} for column, name in enumerate(names)}
    # Two uses settle a feature's kind. No feature is evicted before there are real counts.
    usage = {"features": {name: [0, 0, 2, 0, 2] for name in names}, "next_eviction": 500}
    saved = saved | {"features": {"features": features}}
    if "plugin" not in saved:
        saved["usage"] = usage | {"examples": 2, "last_eviction": 2}
    if saved.get("task") == "regression":
        # A built-in model has its lowest recent targets, negated. Otherwise the least is unknown.
        extremes = saved.get("arrays", {}).get("range")
        saved["floor"] = {"least": -inf if extremes is None else -float(extremes[:, 1].max())}
    if saved["learner"] == "hybrid":
        saved["arrays"] = saved["arrays"] | _equal_weights(saved["arrays"])
    return saved


def _equal_weights(arrays: dict[str, Any]) -> dict[str, Any]:
    scale = [(arrays["tally"]["examples"][0], 1, 1, 1)]
    doubles = [(name, "<f8") for name in ("mean", "peak", "power")]
    return {
        "weight_scale": np.array(scale, [("count", "<i8"), *doubles]),
        "cases.sample_weights": np.ones(len(arrays["cases.targets"]), "<f4"),
        "window.sample_weights": np.ones(len(arrays["window.targets"]), "<f4"),
    }
