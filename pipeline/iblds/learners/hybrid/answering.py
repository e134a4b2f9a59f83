"""Computes the hybrid's prediction for a row, through three mixers.

The quick mixer weighs the neighbours' votes and the linear models. The steady mixer adds the moving
averages and the features, and gives the base score for the trees. The final mixer adds the trees.
The prediction averages three experts (the prior, the quick mixer and the final mixer), with most
weight on whichever has lately been best.
"""

import numpy as np

from iblds.learners.hybrid.arrays import SHARED_INPUTS, State, TargetStatistics
from iblds.learners.hybrid.mixing import mix, to_probabilities
from iblds.learners.hybrid.neighbours import vote_by_window
from iblds.learners.hybrid.target_statistics import (
    NEIGHBOUR_RESIDUAL,
    SPANS,
    TREE_RESIDUAL,
    category_means,
    first_output,
    linear_state,
    prior,
    standardise,
    vote_dense,
    vote_sparse,
)
from iblds.learners.hybrid.trees import score_trees
from iblds.learners.kernels.outliers import clip_target
from iblds.search.arithmetic import largest
from iblds.search.arrays import Doubles, Records
from iblds.search.compiling import compiled, inlined, inlined_early
from iblds.search.windows import WINDOW_VOTERS

# `iblds state show` reports these names. "linear" is the sparse linear model, "plane" the dense
# one, "last_N" the mean target over a span of N examples, and "missed_N" the mean residual.
QUICK_VOTERS = [*WINDOW_VOTERS, "prior", "linear", "plane"]
STEADY_VOTERS = [
    "prior",
    "quick",
    "linear",
    "odds",
    "last_1",
    "last_10",
    "last_100",
    "last_50000",
    "missed_1",
    "missed_10",
    "bias",
]
FINAL_VOTERS = [
    "prior",
    "steady",
    "trees",
    "quick",
    "linear",
    "missed_1",
    "missed_10",
    "missed_100",
]
EXPERTS = ["prior", "quick", "final"]
# With two classes or under regression, up to this many inputs also vote in the steady mixer.
DENSE_INPUTS = 48
QUICK, STEADY, FINAL = len(QUICK_VOTERS), len(STEADY_VOTERS), len(FINAL_VOTERS)
_NEIGHBOUR_VOTERS = len(WINDOW_VOTERS)
BROADEST = _NEIGHBOUR_VOTERS - 1
# These name rows of `scratch.scores`. Any function may overwrite rows 0 and 1.
PRIOR, LINEAR, TREE_SCORE, SCORE_ROWS = 2, 3, 4, 5
# The trees' base score is the prior plus this fraction of what the steady mixer adds to it.
BASE_SHARE = 0.7
# A predicted number may lie this share of the targets' range outside that range.
ANSWER_MARGIN = 0.5
_MAX_INPUT = 1e30
_MAX_LOGIT_GAP = 2.0


@inlined
def count_steady_voters(tally: Records) -> int:
    return STEADY + int(first_output(tally) * min(tally.inputs - SHARED_INPUTS, DENSE_INPUTS))


@compiled
def compute_scores(state: State, statistics: TargetStatistics, row: Doubles) -> int:
    """Fills in the mixers' votes and scores, using only the labels that `statistics` has seen.

    Returns the number of neighbours found.
    """
    tally, scratch = state.tally[0], state.scratch
    quick, steady, final, classes = state.quick, state.steady, state.final, tally.classes
    prior_score, linear = scratch.scores[PRIOR, :classes], scratch.scores[LINEAR, :classes]
    prior(statistics, tally, len(SPANS) - 1, prior_score)
    for label in range(classes):
        linear[label] = 0
    standardise(tally, state.columns, row, scratch.standardised)
    vote_sparse(linear_state(state), statistics, row, linear)
    neighbour_count = vote_by_window(
        state, tally.learned - statistics.examples[0], prior_score[1], quick.votes
    )
    # Under regression, the mean target is not a voter. It is added with a fixed weight of 1.
    offset = prior_score[1] * tally.is_regression
    for label in range(classes):
        quick.votes[_NEIGHBOUR_VOTERS, label] = prior_score[label] * (1 - tally.is_regression)
        quick.votes[_NEIGHBOUR_VOTERS + 1, label] = linear[label]
    vote_dense(
        tally,
        statistics.dense_weights,
        scratch.standardised,
        quick.votes[_NEIGHBOUR_VOTERS + 2, :classes],
    )
    _clip_dense_vote(tally, quick.votes[_NEIGHBOUR_VOTERS + 2, :classes], prior_score[1])
    mix(quick, QUICK, classes)

    # The row numbers below are the positions in STEADY_VOTERS and FINAL_VOTERS.
    for span in range(4):
        prior(statistics, tally, span, steady.votes[4 + span])
    for label in range(classes):
        prior_vote = quick.votes[_NEIGHBOUR_VOTERS, label]
        steady.votes[0, label] = final.votes[0, label] = prior_vote
        steady.votes[1, label] = final.votes[3, label] = quick.score[label] - prior_vote
        steady.votes[2, label] = final.votes[4, label] = linear[label]
        neighbour_vote = quick.votes[BROADEST, label]
        steady.votes[3, label] = (
            neighbour_vote
            if tally.is_regression
            else np.log(neighbour_vote * np.exp(-prior_vote) + 0.4)
        )
        for span in range(4):
            steady.votes[4 + span, label] -= prior_score[label]
    has_one_output = first_output(tally)
    for span in range(3):
        final.votes[5 + span, 1] = has_one_output * statistics.means[span, TREE_RESIDUAL]
        if span < 2:
            steady.votes[8 + span, 1] = has_one_output * statistics.means[span, NEIGHBOUR_RESIDUAL]
    steady.votes[10, 1] = np.sqrt(tally.spread) if tally.is_regression else has_one_output
    _gather_columns(state, statistics, row)
    mix(steady, count_steady_voters(tally), classes)

    _gather_shared(state, statistics, neighbour_count, offset)
    score_trees(state, statistics.examples[0], scratch.scores[TREE_SCORE], final.votes[2])
    for label in range(classes):
        final.votes[1, label] = steady.score[label] - steady.votes[0, label]
    mix(final, FINAL, classes)
    quick.score[1] += offset
    steady.score[1] += offset
    final.score[1] += offset
    return neighbour_count


@inlined
def _clip_dense_vote(tally: Records, score: Doubles, mean_target: float) -> None:
    """Clips the dense model's logits, so that a confident mistake costs little.

    Under regression, it subtracts the mean target instead.
    """
    best = largest(score)
    for label in range(0 if tally.is_regression else len(score)):
        score[label] = max(score[label] - best, -_MAX_LOGIT_GAP)
    score[1] -= mean_target * tally.is_regression


@inlined_early
def _gather_columns(state: State, statistics: TargetStatistics, row: Doubles) -> None:
    """Fills in each column's inputs for the trees and its votes in the steady mixer."""
    tally, inputs, votes = state.tally[0], state.scratch.inputs, state.steady.votes
    deviation = np.sqrt(tally.spread)
    # These factors convert standardised values and target differences to the units of a score.
    value_factor = deviation if tally.is_regression else 1.0
    target_factor = 2.0 if tally.is_regression else 2 / (deviation + 0.02)
    for index in range(tally.width):
        column, value = state.columns[index], row[index]
        values = value, np.nan, np.nan
        dense = state.scratch.standardised[index] * value_factor, 0.0, 0.0
        if column.is_categorical:
            values, dense = (np.nan, np.nan, np.nan), (0.0, 0.0, 0.0)
            if not np.isnan(value) and statistics.categories[int(value)].long_count:
                values = category_means(statistics, tally, int(value))
                dense = values[0] * target_factor, values[1] * target_factor, 0.0
        for part in range(1 + 2 * column.is_categorical):
            input = column.first_input + part
            inputs[input] = clip_to_float32(values[part])
            if input - SHARED_INPUTS < DENSE_INPUTS:
                votes[STEADY + input - SHARED_INPUTS, 1] = dense[part]


@inlined_early
def _gather_shared(
    state: State, statistics: TargetStatistics, neighbour_count: int, offset: float
) -> None:
    """Fills in the shared tree inputs: the last target, the nearest distance and voters' scores."""
    tally, scratch, score = state.tally[0], state.scratch, state.steady.score
    inputs, neighbour_vote = scratch.inputs, state.quick.votes[BROADEST]
    inputs[0] = clip_to_float32(statistics.means[0, 0])
    inputs[1] = scratch.distances[scratch.nearest[0]] if neighbour_count else np.nan
    if first_output(tally):
        inputs[2] = clip_to_float32(score[1] - score[0] + offset)
        inputs[3] = clip_to_float32(neighbour_vote[1] + offset)
        inputs[4] = clip_to_float32(scratch.scores[LINEAR, 1])
        inputs[5] = clip_to_float32(state.quick.score[1] - state.quick.score[0] + offset)
    else:
        best = 0
        for label in range(tally.classes):
            best = label if score[label] > score[best] else best
        to_probabilities(score, scratch.scores[0, : tally.classes])
        inputs[2], inputs[3] = scratch.scores[0, best], neighbour_vote[best]
        inputs[4], inputs[5] = best, 0


@inlined
def clip_to_float32(value: float) -> float:
    """Clips a value so that it stays finite in single precision. NaN is kept."""
    return value if np.isnan(value) else min(max(value, -_MAX_INPUT), _MAX_INPUT)


@inlined_early
def expert_score(state: State, expert: int) -> Doubles:
    """Returns the score of the expert at this index of `EXPERTS`."""
    return (
        state.scratch.scores[PRIOR]
        if expert == 0
        else state.quick.score
        if expert == 1
        else state.final.score
    )


@inlined_early
def combine_experts(state: State, prediction: Doubles) -> None:
    """Adds each class's probability to `prediction`, or sets `prediction[0]` under regression."""
    tally, shares = state.tally[0], state.scratch.scores[0, : state.tally[0].classes]
    number = tally.origin
    for expert in range(len(state.expert_weights)):
        if tally.is_regression:
            number += state.expert_weights[expert] * expert_score(state, expert)[1]
            continue
        to_probabilities(expert_score(state, expert), shares)
        for label in range(len(prediction)):
            prediction[label] += state.expert_weights[expert] * shares[label]
    if tally.is_regression:
        prediction[0] = clip_target(state.target_range, number, ANSWER_MARGIN)
