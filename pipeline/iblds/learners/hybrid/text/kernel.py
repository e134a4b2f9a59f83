"""The text layer's compiled loop. It runs after the hybrid's own, and corrects its predictions.

The linear model learns what the other layers got wrong. A mixer learns how far to trust it, and
the answer leans to whichever has lately been better, the mixer or the other layers alone.
"""

import numpy as np

from iblds.learners.hybrid.answering import clip_to_float32
from iblds.learners.hybrid.arrays import Trace
from iblds.learners.hybrid.mixing import (
    compute_errors,
    lagged_sample_weight,
    mix,
    noise_variance,
    to_probabilities,
    track_errors,
    update_mixer,
)
from iblds.learners.hybrid.sample_weights import weighted_rate
from iblds.learners.hybrid.target_statistics import first_output
from iblds.learners.hybrid.text.arrays import (
    ENTRY_HEADER,
    MAX_WEIGHTS,
    Documents,
    TextState,
    TokenWorkspace,
)
from iblds.learners.hybrid.text.tokens import find_tokens
from iblds.search.arrays import Doubles, Floats, Ints, Records
from iblds.search.compiling import compiled, inlined, kernel

VOTERS = ["final", "words"]
_OTHERS, _WORDS, _VOTER_COUNT = 0, 1, 2
# AdaGrad's rate, and what is added to the sum of squared gradients, by task.
_CLASS_RATE, _CLASS_DAMPING = 1.25, 0.03
_NUMBER_RATE, _NUMBER_DAMPING = 0.4, 0.1
_POWER_DECAY, _MIXER_DRIFT = 0.999, 3e-4
# All tokens of a row count a word's gradient, so a lower value means smaller steps. A word's
# squared value is about this many times the mean.
_WORD_POWER = 3.0
# The other layers keep a small share of the answer, which bounds the cost of a confident mistake.
_MAX_LOG_ODDS = 7.0
UPKEEP_INTERVAL = 128


@kernel
def run(
    state: TextState,
    workspace: TokenWorkspace,
    documents: Documents,
    trace: Trace,
    predicted: Ints,
    shares: Doubles,
    start: int,
) -> int:
    """Processes the rows from `start` on, and stops early when upkeep is due.

    Returns the index of the next row to process.
    """
    tally, rows, count = state.tally[0], documents.rows, 0
    for i in range(start, len(predicted)):
        if i == start or rows[i, 0] != rows[i - 1, 0] or rows[i, 1] != rows[i - 1, 1]:
            count = find_tokens(documents, i, workspace)
        step, tokens = trace.steps[i], workspace.tokens[:count]
        if count and tally.learned and step.query_classes:
            tally.classes = step.query_classes
            prediction = shares[i, : tally.classes]
            if tally.is_regression:
                _vote(state, state.weights, tokens, prediction)
                number = prediction[0] + _mixer_share(state) * state.mixer.score[1]
                prediction[0] = min(max(number, step.lowest), step.highest)
            elif prediction[0] < 1:  # otherwise only one class has been seen
                predicted[i] = _correct_shares(state, tokens, prediction)
        if step.learned:
            _advance_lagging(state, step.known, 0)
        if step.learned and count:
            _learn(state, tokens, step, trace.as_queried[i, : step.classes])
            if tally.learned % UPKEEP_INTERVAL == 0:
                return i + 1
    return len(predicted)


@kernel
def attribute(
    state: TextState,
    workspace: TokenWorkspace,
    documents: Documents,
    by_class: Doubles,
    by_character: Doubles,
) -> None:
    """Spreads each token's scores, weighted `by_class`, over its characters in the first row."""
    weights = state.weights
    for token in workspace.tokens[: find_tokens(documents, 0, workspace)]:
        total = 0.0
        for label in range(1 if len(by_class) == 2 else 0, len(by_class)):
            total += by_class[label] * token.value * weights[_slot(weights, token.hash + label)]
        for position in range(token.start, token.end):
            by_character[position] += total / (token.end - token.start)


@kernel
def apply_pending(state: TextState, weights: Floats) -> None:
    """Applies all pending updates to `weights`, and leaves them pending."""
    position = state.counters[0].pending_start
    while position < state.counters[0].pending_end:
        position = _apply_entry(state.pending, position, weights)


@inlined
def _slot(table: Floats | Doubles, position: int) -> np.uint64:
    return np.uint64(position & (len(table) - 1))


@inlined
def _mixer_share(state: TextState) -> float:
    return float(1 / (1 + np.exp(-state.counters[0].log_odds)))


@compiled
def _gain(state: TextState, score: Doubles, target: float, errors: Doubles) -> float:
    """Fills in the score's errors, and returns its log likelihood minus the other layers'."""
    tally = state.tally[0]
    likelihood = compute_errors(tally, score, target, errors)
    if tally.is_regression:
        gain = (target**2 - errors[1] ** 2) / (4 * noise_variance(tally) + 1e-300)
        return float(min(max(gain, -_MAX_LOG_ODDS), _MAX_LOG_ODDS))
    others = np.exp(state.mixer.votes[_OTHERS, int(target)])
    return float(np.log((likelihood + 1e-3) / (others + 1e-3)))


@compiled
def _vote(state: TextState, weights: Floats, tokens: Records, prediction: Doubles) -> None:
    """Fills in the mixer's votes and score. In regression, the score is only the correction."""
    tally, votes = state.tally[0], state.mixer.votes
    for label in range(tally.classes):
        votes[_OTHERS, label] = 0 if tally.is_regression else np.log(prediction[label] + 1e-12)
        votes[_WORDS, label] = 0
    for token in tokens:
        for label in range(first_output(tally), tally.classes):
            votes[_WORDS, label] += token.value * weights[_slot(weights, token.hash + label)]
    mix(state.mixer, _VOTER_COUNT, tally.classes)


@compiled
def _correct_shares(state: TextState, tokens: Records, shares: Doubles) -> int:
    """Returns the likeliest class."""
    _vote(state, state.weights, tokens, shares)
    corrected, best = state.scratch.scores[0, : len(shares)], 0
    to_probabilities(state.mixer.score, corrected)
    share = _mixer_share(state)
    for label in range(len(shares)):
        shares[label] += share * (corrected[label] - shares[label])
        best = label if shares[label] > shares[best] else best
    return best


@compiled
def _learn(state: TextState, tokens: Records, step: Records, prediction: Doubles) -> None:
    """The mixer learns from the weights that the query had, and the weights from their latest.

    `prediction` is corrected as the query's was.
    """
    tally, counters, mixer, target = state.tally[0], state.counters[0], state.mixer, step.target
    tally.learned += 1
    tally.classes, tally.lag = step.classes, step.learned - step.known
    if tally.is_regression:
        target = clip_to_float32(target - prediction[0])
        rate = weighted_rate(max(1 / tally.learned, 0.005), step.weight)
        tally.spread += rate * (target**2 - tally.spread)
    is_lagging = len(state.lagging_weights) > 0
    _vote(state, state.lagging_weights if is_lagging else state.weights, tokens, prediction)
    errors, score = state.scratch.scores[0, : step.classes], state.scratch.scores[1]
    corrected, share = state.scratch.scores[2, : step.classes], _mixer_share(state)
    if tally.is_regression:
        corrected[0], corrected[1] = prediction[0] + mixer.score[1], 0
    else:
        to_probabilities(mixer.score, corrected)
    track_errors(tally, mixer.score, mixer.score, target, step.weight, errors)
    discount = lagged_sample_weight(tally)
    sample_weight = discount * step.weight
    log_odds = counters.log_odds + sample_weight * _gain(state, mixer.score, target, errors)
    counters.log_odds = min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
    drift = _MIXER_DRIFT * discount
    update_mixer(mixer, _VOTER_COUNT, tally, target, state.scratch, sample_weight, drift)  # type: ignore[arg-type]

    if is_lagging:
        _vote(state, state.weights, tokens, prediction)
    for label in range(step.classes):
        score[label] = mixer.votes[_OTHERS, label] + mixer.votes[_WORDS, label]
    gain = step.weight * _gain(state, score[: step.classes], target, errors)
    counters.gain += gain
    counters.gain_power += gain**2
    for label in range(step.classes):
        errors[label] *= step.weight
    _update_weights(state, tokens, errors, step.learned)
    for label in range(step.classes):
        prediction[label] += share * (corrected[label] - prediction[label])


@compiled
def _update_weights(state: TextState, tokens: Records, errors: Doubles, example: int) -> None:
    """Writes a step of AdaGrad with forgetting to `pending`, and applies it from there."""
    tally, counters, pending = state.tally[0], state.counters[0], state.pending
    _advance_lagging(state, 0, ENTRY_HEADER + len(errors) + 2 * len(tokens))
    start, first, power = counters.pending_end, first_output(tally), 0.0
    pending[_slot(pending, start)] = example
    pending[_slot(pending, start + 1)] = len(errors)
    pending[_slot(pending, start + 2)] = len(tokens)
    for label in range(len(errors)):
        pending[_slot(pending, start + ENTRY_HEADER + label)] = errors[label]
        power += errors[label] ** 2
    rate, damping = _CLASS_RATE, _CLASS_DAMPING
    if tally.is_regression:
        rate, damping, power = _NUMBER_RATE, _NUMBER_DAMPING, power / (tally.spread + 1e-300)
    power *= _WORD_POWER / len(tokens)
    position, powers = start + ENTRY_HEADER + len(errors), state.gradient_powers
    for token in tokens:
        slot = _slot(powers, token.hash)
        powers[slot] = powers[slot] * _POWER_DECAY + power
        pending[_slot(pending, position)] = token.hash & (MAX_WEIGHTS - 1)
        pending[_slot(pending, position + 1)] = rate * token.value / np.sqrt(powers[slot] + damping)
        position += 2
    _apply_entry(pending, start, state.weights)
    counters.updates += len(tokens) * (len(errors) - first)
    if len(state.lagging_weights):
        counters.pending_end = position


@compiled
def _advance_lagging(state: TextState, known: int, room: int) -> None:
    """Applies the updates of the first `known` examples, and more until `pending` has `room`."""
    counters, pending = state.counters[0], state.pending
    while counters.pending_start < counters.pending_end and (
        pending[_slot(pending, counters.pending_start)] < known
        or counters.pending_end - counters.pending_start + room > len(pending)
    ):
        counters.pending_start = _apply_entry(
            pending, counters.pending_start, state.lagging_weights
        )


@compiled
def _apply_entry(pending: Doubles, start: int, weights: Floats) -> int:
    """Adds one pending update to `weights`, and returns where the next one starts."""
    classes, errors = int(pending[_slot(pending, start + 1)]), start + ENTRY_HEADER
    end = errors + classes + 2 * int(pending[_slot(pending, start + 2)])
    for position in range(errors + classes, end, 2):
        hash, step = int(pending[_slot(pending, position)]), pending[_slot(pending, position + 1)]
        for label in range(1 if classes == 2 else 0, classes):
            weights[_slot(weights, hash + label)] += step * pending[_slot(pending, errors + label)]
    return end
