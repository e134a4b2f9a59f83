"""The hybrid's compiled loop: it predicts a row, updates the mixers and stores the example."""

from typing import TYPE_CHECKING

import numpy as np

from iblds.features.encoding.schema import QUERY
from iblds.learners.hybrid.answering import (
    ANSWER_MARGIN,
    BASE_SHARE,
    BROADEST,
    FINAL,
    LINEAR,
    PRIOR,
    QUICK,
    TREE_SCORE,
    clip_to_float32,
    combine_experts,
    compute_scores,
    count_steady_voters,
    expert_score,
)
from iblds.learners.hybrid.arrays import State, TargetStatistics, Trace
from iblds.learners.hybrid.mixing import (
    compute_errors,
    lagged_sample_weight,
    noise_variance,
    target_signal,
    track_errors,
    update_mixer,
)
from iblds.learners.hybrid.neighbours import (
    compute_column_coordinates,
    learn_importance,
    measure_distances,
)
from iblds.learners.hybrid.sample_weights import evidence_of, relative_weight, weighted_rate
from iblds.learners.hybrid.target_statistics import first_output, linear_state, update_statistics
from iblds.learners.hybrid.trees import tree_outputs
from iblds.learners.kernels.outliers import clip_target, update_range
from iblds.search.arrays import Doubles
from iblds.search.compiling import inlined_early, kernel

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions, RowTargets

# The lag is capped, since beyond this the latest known labels tell a query nothing anyway.
MAX_LAG = 2_000
# The first regression targets are not learned. They only set the range that clips later ones.
SKIPPED_TARGETS = 2
# One tree serves many classes poorly, so a multiclass model keeps this many times the cases.
MULTICLASS_RING_FACTOR = 2
_MIN_EXPERT_WEIGHT = 5e-5
# A likelihood to a higher power could underflow.
_MAX_LIKELIHOOD_POWER = 40.0
_UNSEEN_CLASS_LOGIT = -8.0


@kernel
def run(
    state: State,
    current: TargetStatistics,
    lagging: TargetStatistics,
    rows: Doubles,
    targets: "RowTargets",
    predictions: "RowPredictions",
    tests: bool,
    trace: Trace,
    start: int,
) -> int:
    """Processes the rows from `start` on, and stops early when upkeep is due.

    Returns the index of the next row to process.
    """
    tally = state.tally[0]
    for i in range(start, len(rows)):
        row, label, step, neighbour_count = rows[i], targets.labels[i], trace.steps[i], -1
        if tests or label == QUERY:
            measure_distances(state, current, row)
            neighbour_count = compute_scores(state, current, row)
            predictions.predicted[i] = _predict(state, current, predictions.shares[i])
            step.query_classes = tally.classes
            if tally.is_regression:
                step.lowest = clip_target(state.target_range, -np.inf, ANSWER_MARGIN)
                step.highest = clip_target(state.target_range, np.inf, ANSWER_MARGIN)
        if label != QUERY or targets.events[i].provisional_label >= 0:
            scale = state.weight_scale[0]
            step.weight = relative_weight(scale, targets.weights[i], targets.propensities[i])
        if label < 0:
            continue
        target = _encode_target(state, label, targets.numbers[i])
        if tally.is_regression and tally.examples <= SKIPPED_TARGETS:
            continue
        if _extend_tally(state, row, label) or neighbour_count < 0:
            measure_distances(state, current, row)
            neighbour_count = -1
        statistics = current
        if len(lagging.examples):
            _advance_lagging(state, lagging, targets.lags[i])
            statistics, neighbour_count = lagging, -1
        if neighbour_count < 0:
            neighbour_count = compute_scores(state, statistics, row)
        if neighbour_count:
            step.classes, step.learned = tally.classes, tally.learned
            step.known, step.target = statistics.examples[0], target + tally.origin
            combine_experts(state, trace.as_queried[i, : tally.classes])
            _update_weights(state, neighbour_count, target, step.weight)
        slot = _store_example(state, row, target, step.weight, statistics.means[-1, 0])
        reusable_classes = 0 if len(lagging.examples) else tally.classes
        update_statistics(
            linear_state(state), current, slot, state.scratch.scores[LINEAR, :reusable_classes]
        )
        if tally.learned >= tally.next_step:
            return i + 1
    return len(rows)


@inlined_early
def _predict(state: State, statistics: TargetStatistics, prediction: Doubles) -> int:
    """Fills in `prediction`. Returns the likeliest class, or -1 if the model is empty."""
    tally = state.tally[0]
    if tally.examples == 0:
        for label in range(0 if tally.is_regression else len(prediction)):
            prediction[label] = 1 / max(len(prediction), 2)
        return -1
    if not tally.is_regression and tally.classes == 2 and statistics.class_shares[-1, 1] == 0:
        # Only one class has been seen so far.
        prediction[0] = 1
        return 0
    combine_experts(state, prediction[: tally.classes])
    best = 0
    for label in range(0 if tally.is_regression else tally.classes):
        best = label if prediction[label] > prediction[best] else best
    return best


@inlined_early
def _encode_target(state: State, label: int, number: float) -> float:
    """Counts the example, and returns its class code or its clipped number minus `tally.origin`."""
    tally = state.tally[0]
    tally.examples += 1
    if not tally.is_regression:
        return float(label)
    update_range(state.target_range, tally.examples - 1, number)
    number = clip_target(state.target_range, number, 2.0)
    if tally.examples <= SKIPPED_TARGETS + 1:
        tally.origin = number
    return clip_to_float32(number - tally.origin)


@inlined_early
def _extend_tally(state: State, row: Doubles, label: int) -> bool:
    """Adds the row's new columns and class to the tally, and returns whether there were any.

    The arrays may already be sized for later rows of the batch. The tally covers only the rows
    learned so far, so that results do not depend on batching.
    """
    tally, is_new = state.tally[0], False
    for index in range(tally.width, len(row)):
        if not np.isnan(row[index]):
            column, is_new = state.columns[index], True
            tally.width = index + 1
            tally.inputs = column.first_input + 1 + 2 * column.is_categorical
    if label >= tally.classes:
        for unseen in range(tally.classes, min(label + 1, len(state.window.base_scores))):
            for slot in range(min(tally.learned, state.window_length)):
                state.window.base_scores[unseen, slot] = _UNSEEN_CLASS_LOGIT
        tally.classes, is_new = label + 1, True
        # The ring buffer cannot grow once it has wrapped around.
        if tally.learned <= state.base_ring_length:
            tally.ring_length = MULTICLASS_RING_FACTOR * state.base_ring_length
    return is_new


@inlined_early
def _advance_lagging(state: State, lagging: TargetStatistics, lag: int) -> None:
    """Advances `lagging` until it is as many labels behind as recent queries were.

    It stays behind by at most half of the examples learned.
    """
    tally = state.tally[0]
    tally.lag = max(tally.lag * 0.99, min(lag, MAX_LAG, tally.ring_length // 2))
    while lagging.examples[0] < tally.learned - min(int(tally.lag), tally.learned // 2):
        update_statistics(
            linear_state(state),
            lagging,
            lagging.examples[0] % tally.ring_length,
            state.scratch.scores[LINEAR, :0],
        )


@inlined_early
def _update_weights(state: State, neighbour_count: int, target: float, weight: float) -> None:
    """Updates the mixers, the feature importances and the experts' weights from the target."""
    tally, scratch = state.tally[0], state.scratch
    errors = scratch.scores[0, : tally.classes]
    track_errors(tally, state.quick.score, state.final.score, target, weight, errors)
    discount, evidence = lagged_sample_weight(tally), evidence_of(state.weight_scale[0], weight)
    sample_weight = discount * evidence
    update_mixer(state.quick, QUICK, tally, target, scratch, sample_weight, 6e-4 * discount)
    update_mixer(
        state.steady,
        count_steady_voters(tally),
        tally,
        target,
        scratch,
        sample_weight,
        1e-4 * discount,
    )
    update_mixer(state.final, FINAL, tally, target, scratch, sample_weight, 3e-4 * discount)
    learn_importance(state, neighbour_count, target, weight)
    _update_expert_weights(state, target, min(discount**0.9 * evidence, _MAX_LIKELIHOOD_POWER))


@inlined_early
def _update_expert_weights(state: State, target: float, sample_weight: float) -> None:
    """Updates the experts' weights by Bayes's rule, with a floor so that any expert can recover."""
    tally, expert_weights, total = state.tally[0], state.expert_weights, 0.0
    errors = state.scratch.scores[0, : tally.classes]
    least_squared_error = np.inf
    for expert in range(len(expert_weights) * tally.is_regression):
        squared_error = (target - expert_score(state, expert)[1]) ** 2
        least_squared_error = min(least_squared_error, squared_error)
    scale = 4 * noise_variance(tally) + 1e-300
    for expert in range(len(expert_weights)):
        likelihood = compute_errors(tally, expert_score(state, expert), target, errors) + 1e-3
        # The likelihood is Gaussian, so the expert nearest to the mean wins. It is relative to the
        # best expert's, so that a large error does not make them all vanish.
        if tally.is_regression:
            likelihood = np.exp((least_squared_error - errors[1] ** 2) / scale) + 1e-6
        expert_weights[expert] *= likelihood**sample_weight
        total += expert_weights[expert]
    for expert in range(len(expert_weights)):
        expert_weights[expert] = (
            expert_weights[expert] / total * (1 - len(expert_weights) * _MIN_EXPERT_WEIGHT)
            + _MIN_EXPERT_WEIGHT
        )


@inlined_early
def _store_example(
    state: State, row: Doubles, target: float, weight: float, mean_target: float
) -> int:
    """Stores the example in the trees' window and as a case. Returns the case's slot."""
    tally, cases, window, scratch = state.tally[0], state.cases, state.window, state.scratch
    slot, base = tally.learned % state.window_length, state.steady.score
    for input in range(tally.inputs):
        window.inputs[input, slot] = scratch.inputs[input]
    boosted, errors = scratch.scores[1, : tally.classes], scratch.scores[0, : tally.classes]
    for label in range(tally.classes):
        base[label] -= (1 - BASE_SHARE) * state.final.votes[1, label]
        boosted[label] = base[label] + state.final.votes[2, label]
    for label in range(tree_outputs(tally)):
        window.base_scores[label, slot] = clip_to_float32(
            base[label] - base[0] * first_output(tally)
        )
        window.tree_scores[label, slot] = scratch.scores[TREE_SCORE, label]
    window.targets[slot], window.sample_weights[slot] = target, weight

    slot = tally.learned % tally.ring_length
    compute_errors(tally, boosted, target, errors)
    neighbour_vote = state.quick.votes[BROADEST, 1] + scratch.scores[PRIOR, 1] * tally.is_regression
    cases.targets[slot], cases.sample_weights[slot] = target, weight
    cases.residuals[slot, 0], cases.residuals[slot, 1] = target - neighbour_vote, errors[1]
    for index in range(tally.width):
        cases.values[slot, index] = row[index]
        compute_column_coordinates(state.columns, state.cases, index, slot, slot + 1)
    tally.learned += 1
    gap = target_signal(tally, target, 0) - mean_target
    tally.spread += weighted_rate(max(1 / tally.learned, 5e-4), weight) * (gap**2 - tally.spread)
    return int(slot)
