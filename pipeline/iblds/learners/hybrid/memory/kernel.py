"""The memory's compiled loop: it corrects each prediction, and offers the row to the sample."""

from typing import TYPE_CHECKING

import numpy as np

from iblds.learners.hybrid.answering import clip_to_float32
from iblds.learners.hybrid.arrays import Trace
from iblds.learners.hybrid.memory.arrays import (
    FINAL,
    LONG_TERM,
    NEVER,
    RECENT,
    REPORTED,
    SHORT_TERM,
    VOTERS,
    WAITING,
    Memory,
    class_of,
    count_outputs,
    logistic,
)
from iblds.learners.hybrid.memory.calibration import mixed_score
from iblds.learners.hybrid.memory.forest import score_row, subtract_newest
from iblds.learners.hybrid.memory.sample import chance_of, index_slot, learns_early
from iblds.learners.rows.model import NO_KEY, NO_TIME
from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles, Ints, Records
from iblds.search.compiling import compiled, inlined, inlined_early, kernel

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions, RowTargets

# Either prediction keeps a small share of the answer, so that it can take over quickly.
_MAX_LOG_ODDS = 6.0
_MIN_PROBABILITY = 1e-6
# The first examples are not sampled, so that a job can have many very small streams.
_SKIPPED_EXAMPLES = 256


@kernel
def run(
    memory: Memory,
    rows: Doubles,
    targets: "RowTargets",
    predictions: "RowPredictions",
    trace: Trace,
    sampled: Ints,
    start: int,
    limit: int,
) -> int:
    """Processes the rows from `start` on, until upkeep is due or the arrays have to grow.

    Returns the index of the next row to process. `sampled` gets each row's number in the sample.
    """
    tally, scratch = memory.tally[0], memory.scratch
    for i in range(start, len(rows)):
        step, event, label = trace.steps[i], targets.events[i], targets.labels[i]
        is_provisional = event.provisional_label >= 0
        is_early = tally.first_provisional_ms != NO_TIME
        is_offered = is_provisional or step.learned > 0 or (is_early and label >= 0)
        if label >= 0 or is_provisional:
            label = max(label, event.provisional_label)
            if _extend_tally(tally, rows[i], label) or tally.count >= limit:
                return i
        has_trees = memory.long_term.grown[0] > 0
        is_answered = has_trees and step.query_classes > 0 and predictions.predicted[i] >= 0
        # Once events come as provisional examples, the votes are recorded only then.
        is_at_query = is_offered and not (is_early or is_provisional)
        if is_scored := is_answered or is_at_query:
            _vote(memory, rows[i])
        if is_answered:
            _correct(memory, step, predictions, i)
        if is_offered:
            target = _encode_target(tally, step, label)
            if is_at_query:
                _learn_from_votes(memory, trace.as_queried[i], target, step)
            has_votes = has_trees and (is_at_query or (is_answered and is_provisional))
            chance = scratch.prediction[int(target) * (1 - tally.is_regression)]
            priority = _priority(memory, target, chance if has_votes else -1.0)
            sampled[i] = _offer(memory, event, target, step.weight, priority, has_votes)
            if sampled[i] >= 0:
                if not is_scored:
                    _vote(memory, rows[i])
                _store_row(memory, sampled[i], has_votes or tally.is_regression > 0)
            # Only a label starts upkeep, so the model stands still in an outage of the labels.
            tally.is_due = (not is_provisional or event.labelled_ms != NO_TIME) and (
                tally.offered >= tally.next_tree or tally.reports >= tally.next_recent_tree
            )
            if tally.is_due:
                return i + 1
    return len(rows)


@inlined
def _extend_tally(tally: Records, row: Doubles, label: int) -> bool:
    """Adds the row's new columns and class to the tally, and returns whether there were any."""
    is_new = label >= tally.classes
    tally.classes = max(tally.classes, label + 1)
    for column in range(tally.width, len(row)):
        if not np.isnan(row[column]):
            tally.width, is_new = column + 1, True
    return bool(is_new)


@compiled
def _vote(memory: Memory, row: Doubles) -> None:
    scratch = memory.scratch
    for column in range(memory.tally[0].width):
        scratch.values[column] = clip_to_float32(row[column])
    score_row(memory.recent, scratch, scratch.votes[RECENT])
    score_row(memory.long_term, scratch, scratch.scores)
    for output, score in enumerate(scratch.scores):
        scratch.votes[LONG_TERM, output] = memory.long_term.intercepts[output] + score


@compiled
def _mix(memory: Memory, short_term: Doubles) -> None:
    """Sets `scratch.prediction` to the mix of the trees' votes and the short-term prediction."""
    tally, votes, prediction = memory.tally[0], memory.scratch.votes, memory.scratch.prediction
    if tally.is_regression:
        votes[SHORT_TERM, 0] = clip_to_float32(short_term[0] - tally.origin)
        prediction[0] = mixed_score(memory, 0, votes[:, 0])
        return
    outputs, total = count_outputs(tally.classes), 0.0
    for output in range(outputs):
        chance = short_term[class_of(output, outputs)] if len(short_term) > 1 else 0.0
        # The short-term layers have no opinion on a class that only provisional labels have shown.
        votes[SHORT_TERM, output] = votes[LONG_TERM, output]
        if 0 < chance < 1:
            chance = min(max(chance, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
            votes[SHORT_TERM, output] = np.log(chance / (1 - chance))
        chance = logistic(mixed_score(memory, output, votes[:, output]))
        prediction[class_of(output, outputs)] = chance
        total += chance
    if outputs == 1:
        prediction[0], total = 1 - total, 1.0
    for label in range(tally.classes):
        prediction[label] /= total


@inlined_early
def _correct(memory: Memory, step: Records, predictions: "RowPredictions", i: int) -> None:
    tally, shares, mixed = memory.tally[0], predictions.shares[i], memory.scratch.prediction
    _mix(memory, shares)
    trust, best = 1.0 if learns_early(tally) else logistic(tally.log_odds), 0
    if tally.is_regression:
        number = shares[0] + trust * (mixed[0] + tally.origin - shares[0])
        shares[0] = min(max(number, step.lowest), step.highest)
    elif tally.classes > 2 or (memory.class_counts[0] and memory.class_counts[1]):
        for label in range(tally.classes):
            shares[label] += trust * (mixed[label] - shares[label])
            best = label if shares[label] > shares[best] else best
        predictions.predicted[i] = best


@inlined
def _encode_target(tally: Records, step: Records, label: int) -> float:
    if not tally.is_regression:
        return float(label)
    if not tally.offered:
        tally.origin = step.target
    return clip_to_float32(step.target - tally.origin)


@compiled
def _learn_from_votes(memory: Memory, short_term: Doubles, target: float, step: Records) -> None:
    """Mixes the votes that the query got, and leans towards the better of the two predictions."""
    tally, forest, mixed = memory.tally[0], memory.long_term, memory.scratch.prediction
    lag = step.learned - step.known
    if forest.grown[0]:
        unknown = (tally.next_tree - tally.offered + lag - 1) // max(tally.interval, 1)
        unknown = min(max(unknown, 0) * (lag > 0), forest.grown[0], len(forest.weights))
        subtract_newest(forest, memory.scratch, unknown, memory.scratch.votes[LONG_TERM])
    _mix(memory, short_term)
    if not forest.grown[0]:
        return
    if tally.is_regression:
        squared = (target - mixed[0]) ** 2
        gain = ((target + tally.origin - short_term[0]) ** 2 - squared) / (
            4 * tally.variance + 1e-300
        )
    else:
        gain = np.log((mixed[int(target)] + 1e-3) / (short_term[int(target)] + 1e-3))
    # With late labels, what was better for this example says little about current queries.
    gain = min(max(gain, -_MAX_LOG_ODDS), _MAX_LOG_ODDS) / min(1 + lag / 10, 50)
    log_odds = tally.log_odds + step.weight * gain
    tally.log_odds = min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)


@inlined_early
def _priority(memory: Memory, target: float, prediction: float) -> float:
    """Returns how much a row can teach, in (0, 1], and updates the statistics behind that.

    `prediction` is the number, or the chance of the row's class, which is negative if unknown.
    """
    tally, counts = memory.tally[0], memory.class_counts
    if tally.is_regression:
        predicted = memory.scratch.prediction[0] if tally.offered else target
        squared = (target - predicted) ** 2
        tally.variance += max(1 / (tally.offered + 1), 1e-3) * (squared - tally.variance)
        return float(min(0.1 * np.sqrt(1 + squared / (tally.variance + 1e-300)), 1))
    counts[int(target)] += 1
    rarity = 1 - counts[int(target)] / (tally.offered + 2)
    return float(max(1 - prediction if prediction >= 0 else 0, 0.4 * rarity) ** 0.75)


@compiled
def _offer(
    memory: Memory, event: Records, target: float, weight: float, priority: float, has_votes: bool
) -> int:
    """Updates the event's provisional row, or else may add a row. Returns a new row's number."""
    tally, sample = memory.tally[0], memory.sample
    status = _advance_clock(tally, event)
    tally.offered += 1
    priority = float(np.float32(priority * weight * np.sqrt(tally.offered)))
    # All offers of one event share their draw, so the highest priority gives its chance.
    is_named = event.key != NO_KEY and event.time_ms != NO_TIME
    draw = np.float32(uniform(event.key + event.time_ms if is_named else tally.offered) + 1e-9)
    slot = index_slot(sample, event.key)
    known = sample.by_key[slot]
    if known >= 0 and status == WAITING:  # a repeat must not undo a report
        return -1
    is_skipped = tally.offered <= _SKIPPED_EXAMPLES and tally.first_provisional_ms == NO_TIME
    if known < 0 and (is_skipped or priority <= tally.threshold * draw):
        return -1
    number = known if known >= 0 else tally.count
    row = sample.rows[number]
    if known >= 0:
        row.vote_chance = min(row.vote_chance, chance_of(row, tally))
        row.priority = max(row.priority, priority)
    else:
        row.key, row.time_ms, row.position = event.key, event.time_ms, tally.offered
        row.weight, row.priority, row.draw, row.delay_ms = weight, priority, draw, -1
        row.vote_chance = has_votes and status != REPORTED
        tally.count += 1
        if status != FINAL:
            sample.by_key[slot] = number
    is_timed = event.time_ms != NO_TIME and event.labelled_ms != NO_TIME
    if (
        is_timed
        and row.delay_ms < 0
        and (status == REPORTED or tally.first_provisional_ms == NO_TIME)
    ):
        row.delay_ms = max(event.labelled_ms - event.time_ms, 0)
    row.target, row.status = target, status
    return -1 if known >= 0 else int(number)


@inlined
def _advance_clock(tally: Records, event: Records) -> int:
    """Notes the event's times, and returns the status of its label."""
    tally.clock_ms = max(tally.clock_ms, event.labelled_ms)
    tally.incomplete_until_ms = max(tally.incomplete_until_ms, event.incomplete_until_ms)
    if event.provisional_label < 0:
        tally.final_ms = tally.final_ms if event.time_ms == NO_TIME else event.time_ms
        if learns_early(tally) and tally.next_recent_tree == NEVER:
            tally.next_tree = 0  # the trees start at once, however few the examples
        return FINAL
    if tally.first_provisional_ms == NO_TIME:
        tally.first_provisional_ms = event.time_ms
        tally.next_tree = tally.next_tree if tally.count else NEVER  # no row can be used yet
    tally.reports += event.labelled_ms != NO_TIME
    return WAITING if event.labelled_ms == NO_TIME else REPORTED


@inlined_early
def _store_row(memory: Memory, number: int, has_votes: bool) -> None:
    sample, scratch = memory.sample, memory.scratch
    for column in range(memory.tally[0].width):
        sample.values[column, number] = scratch.values[column]
    for output, score in enumerate(scratch.scores):
        for voter in range(VOTERS):
            sample.votes[voter, output, number] = scratch.votes[voter, output] if has_votes else 0
        sample.scores[0, output, number] = score
        sample.scores[1, output, number] = scratch.votes[RECENT, output]
