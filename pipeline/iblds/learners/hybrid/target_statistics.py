"""Learns moving averages of the target, overall and by category, and the two linear models."""

from typing import NamedTuple

import numpy as np

from iblds.learners.hybrid.arrays import State, TargetStatistics
from iblds.learners.hybrid.mixing import compute_errors, target_signal
from iblds.learners.hybrid.sample_weights import weighted_rate
from iblds.search.arithmetic import add_scaled, uniform
from iblds.search.arrays import Doubles, Floats, Ints, Records
from iblds.search.compiling import compiled, inlined, inlined_early

# The spans of the moving averages, in examples. The prior uses the last one.
SPANS = (1.0, 10.0, 100.0, 50_000.0, 2_000.0)
# Four signals are averaged: the target on two axes (see `target_signal`), and two residuals.
SIGNALS = 4
NEIGHBOUR_RESIDUAL, TREE_RESIDUAL = 2, 3
_LONG_SPAN, _SHORT_SPAN = 50_000.0, 1_000.0
_PSEUDO_COUNT = 3.0
# The sparse model bins each number into bands half a standard deviation wide. One more row of
# weights is for the number itself.
BANDS = 17
PAIRED_COLUMNS, PAIR_SLOTS = 10, 2**16
# With fewer examples, the table of pair weights would not be worth its size.
EXAMPLES_BEFORE_PAIRS = 500
_SPARSE_RATE, _MULTICLASS_SPARSE_RATE, _DENSE_RATE = 0.3, 1.5, 0.6
# The sparse model's input values for a pair of categories and for the exact value of a number that
# often repeats. A single category has the value 1.
_PAIR_INPUT, _EXACT_VALUE_INPUT = 1.2, 2.5


class LinearState(NamedTuple):
    """The arrays of `State` that this module needs. A call would copy the whole `State`."""

    tally: Records
    columns: Records
    values: Doubles
    targets: Doubles
    sample_weights: Floats
    residuals: Doubles
    salts: Ints
    standardised: Doubles
    slots: Ints
    scores: Doubles


@inlined_early
def linear_state(state: State) -> LinearState:
    cases, scratch = state.cases, state.scratch
    return LinearState(
        state.tally,
        state.columns,
        cases.values,
        cases.targets,
        cases.sample_weights,
        cases.residuals,
        cases.salts,
        scratch.standardised,
        scratch.slots,
        scratch.scores,
    )


@inlined
def first_output(tally: Records) -> int:
    """Returns the first class that needs weights: 1 with two classes or regression, otherwise 0."""
    return 1 if tally.classes == 2 else 0


@inlined
def _short_span(tally: Records) -> float:
    return _SHORT_SPAN if tally.classes == 2 else _LONG_SPAN


@inlined
def _decay(age: int, span: float) -> float:
    """Approximates `exp(-age / span)`."""
    return 1 / (1 + age / span * (1 + age / span / 2))


@inlined
def category_means(
    statistics: TargetStatistics, tally: Records, code: int
) -> tuple[float, float, float]:
    """Returns a category's long-span mean, short-span mean and recent share of the rows.

    Both means are of the target minus the stream's mean, and are shrunk towards 0.
    """
    category, examples = statistics.categories[code], statistics.examples[0]
    long = _decay(examples - category.seen_at, _LONG_SPAN)
    short = _decay(examples - category.seen_at, _short_span(tally))
    return (
        category.long_sum * long / (category.long_count * long + _PSEUDO_COUNT),
        category.short_sum * short / (category.short_count * short + _PSEUDO_COUNT),
        category.long_count * long / (min(examples, _LONG_SPAN) + 1),
    )


@inlined
def prior(statistics: TargetStatistics, tally: Records, span: int, score: Doubles) -> None:
    """Fills `score` with the log class frequencies, or the mean target, over `SPANS[span]`."""
    if tally.is_regression:
        score[0], score[1] = 0, statistics.means[span, 0]
        return
    count = min(statistics.examples[0], SPANS[span])
    for label in range(tally.classes):
        smoothing = (statistics.class_shares[-1, label] * statistics.examples[0] + 0.5) / (
            statistics.examples[0] + 1
        )
        score[label] = np.log(
            (statistics.class_shares[span, label] * count + smoothing) / (count + 1)
        )


@inlined
def standardise(tally: Records, columns: Records, row: Doubles, standardised: Doubles) -> None:
    for index in range(tally.width):
        standardised[index] = standardise_value(columns[index], row[index])


@inlined
def standardise_value(column: Records, value: float) -> float:
    """Returns a value in standard deviations from the centre, clipped. A missing value gives 0."""
    return 0.0 if np.isnan(value) else min(max((value - column.centre) * column.scale, -6.0), 6.0)


@inlined
def vote_dense(
    tally: Records, dense_weights: Doubles, standardised: Doubles, score: Doubles
) -> None:
    """Sets `score` to the dense linear model's prediction."""
    for label in range(len(score)):
        score[label] = dense_weights[1, label]
    for index in range(tally.width):
        add_scaled(score, dense_weights[2 + index, : len(score)], standardised[index])


@inlined
def _update_dense(
    tally: Records, dense_weights: Doubles, standardised: Doubles, errors: Doubles, weight: float
) -> None:
    """Trains the dense model by AdaGrad with forgetting, with one learning rate for all weights."""
    input_power, error_power = 1.0, 0.0
    for index in range(tally.width):
        input_power += standardised[index] ** 2
    for error in errors:
        error_power += error * error
    if tally.is_regression:
        error_power /= tally.spread + error_power / 25 + 1e-300
    dense_weights[0, 0] = dense_weights[0, 0] * 0.999 + input_power * error_power * weight**2
    rate = weight * _DENSE_RATE / np.sqrt(dense_weights[0, 0] + 1)
    add_scaled(dense_weights[1], errors, rate)
    for index in range(tally.width):
        add_scaled(dense_weights[2 + index], errors, rate * standardised[index])


@inlined_early
def vote_sparse(
    state: LinearState, statistics: TargetStatistics, row: Doubles, score: Doubles
) -> None:
    """Adds the sparse linear model's prediction to `score`."""
    _visit_weights(state, statistics, row, score, 0.0)


@compiled
def _visit_weights(
    state: LinearState, statistics: TargetStatistics, row: Doubles, score: Doubles, rate: float
) -> None:
    """Predicts with the sparse model or trains it, by visiting each weight that the row uses.

    With `rate` 0, the weights are added to `score`. Otherwise `score` holds the errors, and the
    weights are updated.
    """
    tally, paired = state.tally[0], 0
    first, power, score = first_output(tally), 0.0, score[: tally.classes]
    if rate:
        for label in range(first, tally.classes):
            power += score[label] ** 2
        if tally.is_regression:
            power /= tally.spread + 1e-300
    for index in range(tally.width):
        value = row[index]
        if np.isnan(value):
            continue
        if state.columns[index].is_categorical:
            _visit(statistics.category_weights[int(value)], 1.0, first, score, rate, power)
            if paired < PAIRED_COLUMNS and statistics.categories[int(value)].long_count:
                state.slots[paired] = int(value) + (state.salts[int(value)] << 24)
                paired += 1
        elif state.columns[index].scale:
            deviation = min(max(state.standardised[index], -4.0), 4.0)
            _visit(
                statistics.band_weights[index, int(deviation * 2 + 8.5)],
                1.0,
                first,
                score,
                rate,
                power,
            )
            _visit(statistics.band_weights[index, BANDS], deviation, first, score, rate, power)
            if (
                state.columns[index].repeats
                and first
                and statistics.examples[0] > EXAMPLES_BEFORE_PAIRS
            ):
                slot = int(uniform(int(np.float64(value).view(np.int64)) + index) * PAIR_SLOTS)
                _visit(statistics.pair_weights[slot], _EXACT_VALUE_INPUT, first, score, rate, power)
    if first and statistics.examples[0] > EXAMPLES_BEFORE_PAIRS:
        for one in range(paired):
            for other in range(one):
                slot = int(uniform(state.slots[one] * 1_000_003 + state.slots[other]) * PAIR_SLOTS)
                _visit(statistics.pair_weights[slot], _PAIR_INPUT, first, score, rate, power)


@inlined
def _visit(
    weights: Floats, value: float, first: int, score: Doubles, rate: float, power: float
) -> None:
    """Adds one row of weights to `score`, or with a `rate` trains it by AdaGrad with forgetting."""
    if rate:
        weights[0] = weights[0] * np.float32(0.999) + power * value * value
        step = rate * value / np.sqrt(weights[0] + 0.5)
        for label in range(first, len(score)):
            weights[1 + label] += step * score[label]
    else:
        for label in range(first, len(score)):
            score[label] += value * weights[1 + label]


@compiled
def update_statistics(
    state: LinearState, statistics: TargetStatistics, slot: int, linear: Doubles
) -> None:
    """Updates `statistics` with the case in `slot`.

    `linear` is the sparse model's vote on the case if that was just computed from the same
    statistics, and is empty otherwise.
    """
    tally = state.tally[0]
    row, target = state.values[slot], state.targets[slot]
    weight = np.float64(state.sample_weights[slot])
    score, errors = state.scores[1, : tally.classes], state.scores[0, : tally.classes]
    if not len(linear):
        standardise(tally, state.columns, row, state.standardised)
    vote_dense(tally, statistics.dense_weights, state.standardised, score)
    compute_errors(tally, score, target, errors)
    _update_dense(tally, statistics.dense_weights, state.standardised, errors, weight)
    prior(statistics, tally, len(SPANS) - 1, score)
    if len(linear):
        add_scaled(score, linear, 1.0)
    else:
        vote_sparse(state, statistics, row, score)
    compute_errors(tally, score, target, errors)
    for label in range(tally.classes):
        errors[label] *= weight
    rate = (_SPARSE_RATE if first_output(tally) else _MULTICLASS_SPARSE_RATE) / np.sqrt(
        2 * tally.width + 1
    )
    _visit_weights(state, statistics, row, errors, rate)

    statistics.examples[0] += 1
    examples = statistics.examples[0]
    signals = (target_signal(tally, target, 0), target_signal(tally, target, 1))
    for span in range(len(SPANS)):
        rate, means = weighted_rate(1 / min(examples, SPANS[span]), weight), statistics.means[span]
        for axis in range(SIGNALS):
            value = signals[axis] if axis < 2 else state.residuals[slot, axis - 2]
            means[axis] += rate * (value - means[axis])
        for label in range(0 if tally.is_regression else tally.classes):
            statistics.class_shares[span, label] += rate * (
                (label == target) - statistics.class_shares[span, label]
            )
    overall = statistics.means[-1]
    for index in range(tally.width):
        if state.columns[index].is_categorical and not np.isnan(row[index]):
            category = statistics.categories[int(row[index])]
            long = _decay(examples - category.seen_at, _LONG_SPAN)
            short = _decay(examples - category.seen_at, _short_span(tally))
            category.long_count = category.long_count * long + weight
            category.short_count = category.short_count * short + weight
            category.long_sum = category.long_sum * long + weight * signals[0] - weight * overall[0]
            category.short_sum = (
                category.short_sum * short + weight * signals[1] - weight * overall[1]
            )
            category.seen_at = examples
