"""Weighs the votes by a regression on what the voters said before the sampled labels were known.

The score is the short-term vote plus a weighted sum of `TERMS`. With all weights at 0, the
prediction is therefore the short-term one.
"""

import numpy as np

from iblds.learners.hybrid.memory.arrays import (
    LONG_TERM,
    MAX_CLASSES,
    RECENT,
    SHORT_TERM,
    Memory,
    class_of,
    logistic,
)
from iblds.learners.hybrid.memory.sample import chance_of
from iblds.learners.hybrid.memory.weighting import WeightedRows, newton_terms
from iblds.search.arrays import Doubles, Floats
from iblds.search.compiling import compiled, inlined, kernel

TERMS = ["long_term", "recent", "sharpness"]
"""These are followed by one intercept for each output."""
_TERMS = len(TERMS)
COEFFICIENTS = _TERMS + MAX_CLASSES
# Where labels are provisional at first, the short-term layers are a whole wait behind.
_EARLY_PRIOR = (0.7, 1.0, 0.1)
_PRECISIONS = (20.0, 4.0, 100.0, 50.0)
# Where a label's delay depends on its class, the short-term vote that is recomputed when the label
# comes hints at that label. It then looks better than it was, so a firm prior holds its weight.
_UNEVEN_DELAYS_PRIOR, _UNEVEN_DELAYS_PRECISION = 0.6, 2_000.0
_MAX_STEP, _SWEEPS = 0.5, 30


def set_early_prior(coefficients: Doubles) -> None:
    coefficients[:_TERMS] = _EARLY_PRIOR


def refit(
    memory: Memory, rows: WeightedRows, *, learns_early: bool, has_uneven_delays: bool
) -> None:
    """Takes one Newton step on the rows, of which the later ones count more."""
    size = _TERMS + len(memory.long_term.intercepts)
    precisions, prior = np.full(size, _PRECISIONS[-1]), np.zeros(size)
    precisions[:_TERMS] = _PRECISIONS[:_TERMS]
    if learns_early:
        set_early_prior(prior)
    elif has_uneven_delays:
        prior[0], precisions[0] = _UNEVEN_DELAYS_PRIOR, _UNEVEN_DELAYS_PRECISION
    coefficients = memory.coefficients[:size]
    gradient, hessian, step = precisions * (prior - coefficients), np.diag(precisions), prior * 0
    _newton_step(memory, rows, gradient, hessian, step)
    coefficients += step / max(np.abs(step).max() / _MAX_STEP, 1)


@inlined
def mixed_score(memory: Memory, output: int, votes: Doubles | Floats) -> float:
    """`votes` are by voter."""
    score = votes[SHORT_TERM] + memory.coefficients[_TERMS + output]
    for index, term in enumerate(_terms(memory, output, votes)):
        score += memory.coefficients[index] * term
    return float(score)


@inlined
def _terms(memory: Memory, output: int, votes: Doubles | Floats) -> tuple[float, float, float]:
    long_term = np.float64(votes[LONG_TERM])
    sharpness = long_term - memory.long_term.intercepts[output]
    return (
        long_term - votes[SHORT_TERM],
        np.float64(votes[RECENT]),
        0.0 if memory.tally[0].is_regression else sharpness,
    )


@kernel
def _newton_step(
    memory: Memory, rows: WeightedRows, gradient: Doubles, hessian: Doubles, step: Doubles
) -> None:
    tally, outputs, count = memory.tally[0], len(step) - _TERMS, len(rows.weights)
    for i in range(count):
        row = memory.sample.rows[rows.start + i]
        if not (row.vote_chance and rows.weights[i]):
            continue
        weight = rows.weights[i] * max(chance_of(row, tally) / row.vote_chance, 1) * (i + 1) / count
        for output in range(outputs):
            votes = memory.sample.votes[:, output, rows.start + i]
            score, has_intercept = mixed_score(memory, output, votes), not tally.is_regression
            if tally.is_regression:
                curvature = 1 / (tally.variance + 1e-300)
                error = (row.target - score) * curvature
            else:
                is_true = row.target == class_of(output, outputs)
                error, curvature = newton_terms(logistic(score), is_true, rows.exposures[i])
            first, second, third = _terms(memory, output, votes)
            terms, places = (first, second, third, 1.0 * has_intercept), (0, 1, 2, _TERMS + output)
            for one in range(len(terms)):
                gradient[places[one]] += weight * error * terms[one]
                for other in range(len(terms)):
                    product = weight * curvature * terms[one] * terms[other]
                    hessian[places[one], places[other]] += product
    _solve(hessian, gradient, step)


@compiled
def _solve(matrix: Doubles, right: Doubles, solution: Doubles) -> None:
    """Uses Gauss-Seidel sweeps, because the results of LAPACK differ between processors."""
    for _ in range(_SWEEPS):
        for row in range(len(right)):
            residual = right[row]
            for column in range(len(right)):
                residual -= matrix[row, column] * solution[column]
            solution[row] += residual / matrix[row, row]
