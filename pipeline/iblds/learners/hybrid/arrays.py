"""The hybrid's state, as the named tuples of arrays that compiled code receives.

A score is a vector of logits, one per class. A regression prediction is kept at index 1, like the
second of two classes, so most code serves both tasks. A column is a feature of the example, and an
input is a feature of the trees. `layout` allocates the arrays, and names them in saved models.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.search.arrays import Doubles, Floats, Ints, Records, record_type

TALLY = record_type(
    ints="examples learned classes width inputs steps next_step binned is_regression ring_length",
    doubles="lag origin spread error run_mean run_power miss_power",
)
"""The model's counters and running statistics. Saved models contain these field names.

- `examples` counts all examples, and `learned` leaves out the first two regression targets.
- `classes`, `width` and `inputs` count the classes, columns and inputs that are in use.
- `steps` counts the trees grown so far.
- `next_step` and `binned` are the values of `learned` at the next and the last upkeep.
- `lag` is how many labels the lagging statistics are kept behind.
- `origin` is subtracted from every regression target.
- `spread` is the target's moving variance, and `error` the moving mean squared regression error.
- `run_mean`, `run_power` and `miss_power` measure whether errors come in runs.
"""
COLUMN = record_type(
    ints="is_categorical first_input repeats", doubles="centre scale importance gradient_power"
)
"""A column's scaling and learned weight. `repeats` marks a number with few distinct values."""
CATEGORY = record_type(ints="seen_at", doubles="long_count long_sum short_count short_sum")
"""A category's decaying counts and target sums, last updated at example `seen_at`."""
STEP = record_type(
    ints="query_classes classes learned known", doubles="lowest highest target weight"
)
"""The model's state at one row of a batch.

- `query_classes` counts the classes of the row's prediction, and is 0 if none was made.
- `lowest` and `highest` bound a predicted number.
- `classes` and `learned` are those of the tally. `learned` is 0 unless the row was learned.
- `known` is how many of the learned examples the row's query could know.
- `target` is the class code, or the clipped number.
- `weight` is the row's weight relative to the recent mean, if it has a label or a provisional one.
"""
# This many tree inputs belong to no column. After them, each numeric column has one input, and each
# categorical column has three.
SHARED_INPUTS = 6


class TargetStatistics(NamedTuple):
    """The moving averages and linear models that are learned from the targets.

    When labels are late, a second copy lags behind the current one.
    """

    examples: Ints
    means: Doubles
    """Moving averages of the target and the residuals, by span and signal."""
    class_shares: Doubles
    """Moving class frequencies, by span and class."""
    categories: Records
    dense_weights: Doubles
    """The dense linear model, which adapts faster than the sparse one.

    Its rows are the sum of squared gradients, the biases, and then the slopes of each column.
    """
    category_weights: Floats
    band_weights: Floats
    pair_weights: Floats
    """These three arrays are the sparse linear model.

    Each row holds its sum of squared gradients, and then its weights by class.
    """


class Cases(NamedTuple):
    """A ring buffer of the latest examples, among which neighbours are searched."""

    values: Doubles
    targets: Doubles
    sample_weights: Floats
    residuals: Doubles
    """By slot, the residuals of the neighbours' vote and of the score with the trees."""
    category_coordinates: Floats
    """The two coordinates of each category code, as of its column's last revision."""
    coordinates: Floats
    """The cases' coordinates, by input and slot. They are derived, and are not saved."""
    salts: Ints
    """How often each code has been freed for another category. It salts the hashes of pairs."""


class Window(NamedTuple):
    """The trees' training data: a ring buffer of each example's inputs as of its query."""

    inputs: Floats
    targets: Floats
    sample_weights: Floats
    base_scores: Floats
    """The score before the trees are added, by class and slot."""
    tree_scores: Floats
    """What the current trees add to that score, by class and slot."""
    cuts: Floats
    """The bin edges of each input, of which the first `cut_counts` are in use."""
    cut_counts: Ints
    gain_shares: Doubles
    """For each input, a moving average of its share of the gain in the trees that could use it."""
    bins: NDArray[np.uint8]
    """The binned inputs. They are derived from `inputs` and `cuts`, and are not saved."""


class Forest(NamedTuple):
    """A ring buffer of complete binary trees. Node n has the children 2n and 2n + 1."""

    inputs: NDArray[np.int32]
    thresholds: Floats
    leaves: Floats
    grown_at: Ints
    """How many examples had been learned when each tree was grown."""


class Mixer(NamedTuple):
    """A weighted sum of voters' scores, whose weights a Kalman filter learns."""

    weights: Doubles
    covariance: Doubles
    initial_variances: Doubles
    """The weights' initial variances, towards which the covariance drifts back."""
    votes: Doubles
    """The votes on the current row, by voter and class."""
    score: Doubles


class Scratch(NamedTuple):
    """Scratch space for processing one row."""

    standardised: Doubles
    inputs: Floats
    point: Floats
    weights: Floats
    distances: Floats
    windows: Ints
    keys: Ints
    nearest: Ints
    distance_gradients: Doubles
    nodes: NDArray[np.uint32]
    slots: Ints
    scores: Doubles
    direction: Doubles
    gain: Doubles


class Trace(NamedTuple):
    """What the kernel reports on each row for the text layer and the long-term memory."""

    steps: Records
    as_queried: Doubles
    """The prediction for a learned row, from only the labels that its query could know."""


class TreeWorkspace(NamedTuple):
    """Scratch space for binning the inputs and growing a tree."""

    slots: Ints
    gradients: Floats
    hessians: Floats
    weights: Floats
    projection: Doubles
    targets: Floats
    nodes: NDArray[np.int32]
    members: NDArray[np.int32]
    chosen: Ints
    bins: NDArray[np.uint8]
    histograms: Floats
    splits: Doubles
    tests: NDArray[np.uint8]
    """By node, the column of its split and the highest bin that goes left."""
    sizes: Ints
    """How many rows each node has."""
    by_bin: Floats
    totals: Doubles
    sample: Doubles
    highest_left: NDArray[np.uint8]
    block: NDArray[np.uint8]
    leaves: Floats


class State(NamedTuple):
    """Everything that the hybrid's kernels work on, apart from the `TargetStatistics`."""

    tally: Records
    columns: Records
    base_ring_length: int
    """The `size` setting. With three classes or more, `tally.ring_length` may be larger."""
    window_length: int
    target_range: Doubles
    weight_scale: Records
    cases: Cases
    window: Window
    forest: Forest
    quick: Mixer
    steady: Mixer
    final: Mixer
    expert_weights: Doubles
    """The weights of the prior, the quick mixer and the final mixer in the prediction."""
    scratch: Scratch
