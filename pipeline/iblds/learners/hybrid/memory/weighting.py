"""Computes the weights and gradients of the sampled rows, allowing for labels yet to arrive.

An event that still waits has no report with the chance 1 - p * exposure, where the exposure is the
share of reports that have arrived by its age. Maximising that likelihood (Chapelle 2014) uses each
report as it comes, with no bias.
"""

from typing import Any, NamedTuple

import numpy as np

from iblds.learners.hybrid.memory.arrays import FINAL, IMPUTED, WAITING, Memory, class_of
from iblds.learners.hybrid.memory.delays import age_bin
from iblds.learners.hybrid.memory.sample import is_usable, learns_early
from iblds.learners.hybrid.sampling import fast_logistic
from iblds.learners.rows.model import NO_TIME
from iblds.search.arrays import Doubles, Floats
from iblds.search.compiling import inlined, kernel


class WeightedRows(NamedTuple):
    """The targets, weights and exposures of the sampled rows from `start` on."""

    start: int
    targets: Floats
    weights: Floats
    exposures: Floats


@kernel
def weigh(memory: Memory, by_age: Floats, span_ms: float, rows: WeightedRows) -> None:
    """Fills in `rows`. Weights fade with the mean life `span_ms`, unless that is 0.

    In a job that learns early, `by_age` has one row, the exposures. Otherwise it has each class's
    weights, or nothing.
    """
    tally, stored = memory.tally[0], memory.sample.rows[rows.start :]
    # A weight of 1 is that of a new row which is sure to be sampled.
    unit = 1 / max(tally.threshold, np.sqrt(tally.offered))
    threshold = np.float32(tally.threshold)
    for i in range(len(rows.weights)):
        row, exposure = stored[i], 1.0
        inverse_chance = max(threshold / row.priority, np.float32(1))
        weight = row.weight * np.sqrt(row.position) * inverse_chance * unit
        age_ms = tally.clock_ms - row.time_ms
        if row.status == IMPUTED:
            # A young event's own label counts for little so far, and must not be outweighed.
            if tally.first_provisional_ms != NO_TIME:
                weight *= learns_early(tally) * _exposure_at(by_age, age_ms)
        elif row.status != FINAL:
            weight *= is_usable(row, tally)
            if row.status == WAITING:
                exposure = _exposure_at(by_age, age_ms)
        elif len(by_age) > max(row.target, 1) and row.delay_ms >= 0:
            weight *= by_age[int(row.target), age_bin(age_ms)]
        if span_ms:
            weight /= (1 + max(age_ms, 0) / (4 * span_ms)) ** 4  # this is nearly exponential
        rows.targets[i], rows.weights[i], rows.exposures[i] = row.target, weight, exposure


@inlined
def _exposure_at(by_age: Floats, age_ms: int) -> float:
    return float(by_age[0, age_bin(age_ms)]) if len(by_age) and age_ms >= 0 else 0.0


@inlined
def newton_terms(chance: float, is_true: bool, exposure: float) -> tuple[Any, Any]:
    """Returns the gradient and the Hessian of a row's log likelihood, by the log odds."""
    one = np.float32(1)
    error = np.float32(is_true) - chance
    discount = exposure * (one - abs(error)) + np.float32(1e-12)
    return error * discount / (one - exposure + discount), chance * (one - chance) * exposure


@kernel
def compute_gradients(
    memory: Memory, rows: WeightedRows, with_recent: bool, gradients: Floats, hessians: Floats
) -> None:
    targets, weights, exposures = rows.targets, rows.weights, rows.exposures
    outputs = len(gradients)
    for output in range(outputs):
        long_term = memory.sample.scores[0, output, rows.start :]
        recent = memory.sample.scores[1, output, rows.start :]
        of_rows, curvatures = gradients[output], hessians[output]
        intercept = np.float32(memory.long_term.intercepts[output])
        label = np.float32(class_of(output, outputs))
        for i in range(len(weights)):
            of_rows[i] = intercept + long_term[i] + np.float32(with_recent) * recent[i]
        if memory.tally[0].is_regression:
            for i in range(len(weights)):
                of_rows[i], curvatures[i] = weights[i] * (targets[i] - of_rows[i]), weights[i]
            continue
        for i in range(len(weights)):
            chance = fast_logistic(of_rows[i])
            gradient, hessian = newton_terms(chance, targets[i] == label, exposures[i])
            of_rows[i], curvatures[i] = weights[i] * gradient, weights[i] * hessian


@kernel
def sum_by_output(gradients: Floats, hessians: Floats, totals: Doubles) -> None:
    """Fills `totals` with the sums of the gradients and of the Hessians, in a fixed order."""
    for output in range(len(gradients)):
        gradient = hessian = 0.0
        for i in range(gradients.shape[1]):
            gradient, hessian = gradient + gradients[output, i], hessian + hessians[output, i]
        totals[0, output], totals[1, output] = gradient, hessian
