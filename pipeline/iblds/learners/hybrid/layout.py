"""Defines the names, shapes and initial values of the hybrid's arrays, and groups them in tuples.

The model keeps its arrays in one dict, under the names that they have in a saved model.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from iblds.learners.hybrid import answering, binning, growing, sampling, target_statistics, trees
from iblds.learners.hybrid.arrays import (
    CATEGORY,
    COLUMN,
    SHARED_INPUTS,
    STEP,
    TALLY,
    Cases,
    Forest,
    Mixer,
    Scratch,
    State,
    TargetStatistics,
    Trace,
    TreeWorkspace,
    Window,
)
from iblds.learners.hybrid.sample_weights import WEIGHT_SCALE
from iblds.learners.kernels.outliers import blank_range
from iblds.search.arrays import Arrays, Doubles, aligned_zeros
from iblds.search.vectors import NEAREST
from iblds.search.windows import WINDOW_VOTERS, WINDOWS

STATISTICS_COPIES = ("current", "lagging")
VOTERS = {
    "quick": answering.QUICK_VOTERS,
    "steady": answering.STEADY_VOTERS,
    "final": answering.FINAL_VOTERS,
}
INITIAL_GAIN_SHARE = 0.05
BY_INPUT_AND_SLOT = ("cases.coordinates", "window.inputs", "window.bins")
_DERIVED = ("cases.coordinates", "window.bins")
# Saved models name each array "group.field", after the tuples in `arrays`. These fields are saved
# under other names, which must stay as they are so that existing models load.
_STORED_FIELD_NAMES = {
    "means": "trends",
    "class_shares": "shares",
    "dense_weights": "plane",
    "category_weights": "by_code",
    "band_weights": "by_band",
    "pair_weights": "by_pair",
    "residuals": "surprises",
    "category_coordinates": "places",
    "base_scores": "bases",
    "tree_scores": "boosts",
    "gain_shares": "merits",
    "grown_at": "born",
    "covariance": "doubts",
    "target_range": "range",
    "expert_weights": "beliefs",
}


class Sizes(NamedTuple):
    """The dimensions from which the shapes of all growing arrays follow."""

    width: int
    inputs: int
    classes: int
    codes: int
    cases: int
    rows: int
    """The rows of the trees' window."""
    trees: int
    pairs: int
    copies: int
    """The copies of the `TargetStatistics`: 2 once labels have been late, otherwise 1."""


class Shape(NamedTuple):
    """An array's dtype and dimensions, and the value that fills its new elements."""

    dtype: Any
    sizes: tuple[int, ...]
    fill: float = 0


def stored_name(name: str) -> str:
    """Translates "field" or "group.field" to the array's name in a saved model."""
    group, dot, field = name.rpartition(".")
    return group + dot + _STORED_FIELD_NAMES.get(field, field)


def stored_shapes(sizes: Sizes) -> dict[str, Shape]:
    """Returns the shapes of the growing arrays that are saved."""
    return {name: shape for name, shape in shapes(sizes).items() if name not in _DERIVED}


def shapes(sizes: Sizes) -> dict[str, Shape]:
    """Returns the shapes of all arrays that grow with the model, by stored name."""
    width, inputs, classes, codes, cases, rows, grown_trees, pairs, copies = sizes
    tree_outputs, spans = min(classes, trees.MAX_CLASSES), len(target_statistics.SPANS)
    statistics_shapes = {
        "examples": Shape("<i8", (1,)),
        "means": Shape("<f8", (spans, target_statistics.SIGNALS)),
        "class_shares": Shape("<f8", (spans, classes)),
        "categories": Shape(CATEGORY, (codes,)),
        "dense_weights": Shape("<f8", (2 + width, classes)),
        "category_weights": Shape("<f4", (codes, 1 + classes)),
        "band_weights": Shape("<f4", (width, target_statistics.BANDS + 1, 1 + classes)),
        "pair_weights": Shape("<f4", (pairs, 3)),
    }
    by_field = {
        "columns": Shape(COLUMN, (width,)),
        **{
            f"{copy}.{name}": shape
            for copy in STATISTICS_COPIES[:copies]
            for name, shape in statistics_shapes.items()
        },
        "cases.values": Shape("<f8", (cases, width), np.nan),
        "cases.targets": Shape("<f8", (cases,)),
        "cases.sample_weights": Shape("<f4", (cases,), 1),
        "cases.residuals": Shape("<f8", (cases, 2)),
        "cases.category_coordinates": Shape("<f4", (codes, 2)),
        "cases.coordinates": Shape("<f4", (inputs, cases)),
        "cases.salts": Shape("<i8", (codes,)),
        "window.inputs": Shape("<f4", (inputs, rows), np.nan),
        "window.targets": Shape("<f4", (rows,)),
        "window.sample_weights": Shape("<f4", (rows,), 1),
        "window.base_scores": Shape("<f4", (tree_outputs, rows)),
        "window.tree_scores": Shape("<f4", (tree_outputs, rows)),
        "window.cuts": Shape("<f4", (inputs, binning.BINS - 1)),
        "window.cut_counts": Shape("<i8", (inputs,)),
        "window.gain_shares": Shape("<f8", (inputs,), INITIAL_GAIN_SHARE),
        "window.bins": Shape("u1", (inputs, rows)),
        "forest.inputs": Shape("<i4", (grown_trees, trees.LEAVES)),
        "forest.thresholds": Shape("<f4", (grown_trees, trees.LEAVES)),
        "forest.leaves": Shape("<f4", (grown_trees, trees.LEAVES, tree_outputs)),
        "forest.grown_at": Shape("<i8", (grown_trees,)),
    }
    return {stored_name(name): shape for name, shape in by_field.items()}


def fixed_arrays(is_regression: bool) -> Arrays:
    """Returns the arrays whose shapes never change, with their initial values."""
    tally = np.zeros(1, TALLY)
    tally["classes"], tally["is_regression"] = 2, is_regression
    tally["inputs"], tally["next_step"] = SHARED_INPUTS, 1
    arrays = {
        "tally": tally,
        "target_range": blank_range(),
        "weight_scale": np.zeros(1, WEIGHT_SCALE),
        "expert_weights": np.array([0.1, 0.45, 0.45]),
    }
    for mixer, (weights, variances) in _initial_weights(is_regression).items():
        arrays |= {f"{mixer}.weights": weights, f"{mixer}.covariance": np.diag(variances)}
    return {stored_name(name): array for name, array in arrays.items()}


def _initial_weights(is_regression: bool) -> dict[str, tuple[Doubles, Doubles]]:
    """Returns, for each mixer, the voters' initial weights and the variances of those weights."""
    neighbour_guess = (0.05, 0.025) if is_regression else (0.3, 0.3)
    dense_guess = (0.0, 0.02 if is_regression else 0.002)

    def guesses(names: list[str], variance: float, **weights: float) -> list[tuple[float, float]]:
        return [(weights.get(name, 0.0), variance) for name in names]

    others = answering.QUICK_VOTERS[len(WINDOW_VOTERS) :]
    by_mixer = {
        "quick": [neighbour_guess] * len(WINDOW_VOTERS) + guesses(others, 0.2, prior=0.3),
        "steady": guesses(answering.STEADY_VOTERS, 0.02, prior=1, quick=0.5, linear=0.5)
        + [dense_guess] * answering.DENSE_INPUTS,
        "final": guesses(
            answering.FINAL_VOTERS, 0.01, prior=1, steady=answering.BASE_SHARE, trees=1
        ),
    }
    return {
        mixer: (np.array(pairs)[:, 0].copy(), np.array(pairs)[:, 1].copy())
        for mixer, pairs in by_mixer.items()
    }


def state_of(arrays: Arrays, sizes: Sizes, ring_length: int, window_length: int) -> State:
    """Groups the arrays into the kernels' `State` without copying them, and adds scratch space."""

    def view(tuple_type: Any, name: str) -> Any:
        return tuple_type(*(arrays[stored_name(f"{name}.{field}")] for field in tuple_type._fields))

    initial = _initial_weights(bool(arrays["tally"]["is_regression"][0]))
    mixers = [
        Mixer(
            arrays[f"{name}.weights"],
            arrays[stored_name(f"{name}.covariance")],
            variances,
            np.zeros((len(variances), sizes.classes)),
            np.zeros(sizes.classes),
        )
        for name, (_, variances) in initial.items()
    ]
    max_voters = max(len(mixer.weights) for mixer in mixers)
    scratch = Scratch(
        standardised=np.zeros(sizes.width),
        inputs=np.zeros(sizes.inputs, np.float32),
        point=np.zeros(sizes.inputs, np.float32),
        weights=np.zeros(sizes.width, np.float32),
        distances=aligned_zeros((sizes.cases,), np.float32),
        windows=np.array(list(WINDOWS.values())),
        keys=np.zeros((len(WINDOWS), NEAREST), np.int64),
        nearest=np.zeros(NEAREST, np.int64),
        nodes=np.zeros(trees.TREES, np.uint32),
        distance_gradients=np.zeros(NEAREST),
        slots=np.zeros(2 * sizes.inputs + target_statistics.PAIRED_COLUMNS, np.int64),
        scores=np.zeros((answering.SCORE_ROWS, sizes.classes)),
        direction=np.zeros(max_voters),
        gain=np.zeros(max_voters),
    )
    quick, steady, final = mixers
    return State(
        arrays["tally"],
        arrays["columns"],
        ring_length,
        window_length,
        arrays[stored_name("target_range")],
        arrays["weight_scale"],
        view(Cases, "cases"),
        view(Window, "window"),
        view(Forest, "forest"),
        quick,
        steady,
        final,
        arrays[stored_name("expert_weights")],
        scratch,
    )


def statistics_of(arrays: Arrays) -> tuple[TargetStatistics, TargetStatistics]:
    """Returns the current and the lagging statistics. The latter is empty until labels are late."""
    current = TargetStatistics(
        *(arrays[stored_name(f"current.{name}")] for name in TargetStatistics._fields)
    )
    lagging = (
        arrays.get(stored_name(f"lagging.{name}"), array[:0])
        for name, array in current._asdict().items()
    )
    return current, TargetStatistics(*lagging)


def new_trace(rows: int, classes: int) -> Trace:
    return Trace(np.zeros(rows, STEP), np.zeros((rows, classes)))


class _ThreadLocal(threading.local):
    """Holds one `TreeWorkspace` per thread, which all models on that thread share."""

    def __init__(self) -> None:
        rows, nodes = sampling.MAX_CANDIDATES, 2 * trees.LEAVES
        self.workspace = TreeWorkspace(
            slots=np.zeros(rows, np.int64),
            gradients=np.zeros(sampling.MAX_MULTICLASS_CANDIDATES * trees.MAX_CLASSES, np.float32),
            hessians=np.zeros(sampling.MAX_MULTICLASS_CANDIDATES * trees.MAX_CLASSES, np.float32),
            weights=np.zeros(rows, np.float32),
            projection=np.zeros((2, trees.MAX_CLASSES)),
            targets=np.zeros((rows, 2), np.float32),
            nodes=np.zeros(rows, np.int32),
            members=np.zeros(rows + 1, np.int32),
            chosen=np.zeros(growing.MAX_INPUTS, np.int64),
            bins=np.zeros((rows, growing.MAX_INPUTS), np.uint8),
            histograms=aligned_zeros(
                (trees.LEAVES, growing.MAX_INPUTS * 2 * binning.BINS), np.float32
            ),
            splits=np.zeros((nodes, growing.SPLIT_FIELDS)),
            tests=np.zeros((trees.LEAVES, 2), np.uint8),
            sizes=np.zeros(nodes, np.int64),
            by_bin=aligned_zeros((2, binning.BINS), np.float32),
            totals=np.zeros((trees.MAX_CLASSES, nodes)),
            sample=np.zeros(binning.SAMPLE_SIZE + 1),
            highest_left=np.zeros(trees.LEAVES, np.uint8),
            block=np.zeros(trees.BLOCK, np.uint8),
            leaves=np.zeros(nodes, np.float32),
        )


THREAD_LOCAL = _ThreadLocal()
