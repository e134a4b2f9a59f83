"""The compiled loop of IBL-DS: Algorithm 1 of Beringer and Hüllermeier (2007).

docs/reproduction.md lists where the paper had to be interpreted.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iblds.learners.kernels.shortfall import calibrate
from iblds.search.arrays import Doubles, Ints, Records, record_type
from iblds.search.compiling import inlined, inlined_early, kernel
from iblds.search.memory import (
    Memory,
    discard_all,
    find_nearest,
    oldest,
    prepare_search,
    store,
    thin_out,
    vote,
)
from iblds.search.metric import fade_counts, keep_counts_recent

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions

DETECTOR = record_type(ints="tested errors has_minimum", doubles="least_error least_spread")
EVENTS = record_type(ints="shifts removed_shift removed_edit removed_size")


class IbldsParameters(NamedTuple):
    """The kernel's copy of `IbldsSettings`. `z` is the normal quantile of its `confidence`."""

    k: int
    k_cand: int
    k_test: int
    recent: int
    max_size: int
    z: float
    shift_threshold: float


@kernel
def run(
    memory: Memory,
    parameters: IbldsParameters,
    detector: Records,
    mistakes: Ints,
    events: Records,
    shortfalls: Records,
    rows: Doubles,
    labels: Ints,
    predictions: "RowPredictions",
) -> None:
    """Predicts each row, and then learns the row if it has a label.

    `mistakes` is a ring buffer with a 1 for each recent wrong prediction.
    """
    tally, event = memory.tally[0], events[0]
    for i in range(len(rows)):
        label = labels[i]
        prepare_search(memory, rows[i])
        nearest = find_nearest(memory, max(parameters.k, parameters.k_cand))
        predicted = vote(memory.cases.labels, nearest[: parameters.k], predictions.shares[i])
        if predicted >= 0:
            calibrate(shortfalls, predictions.shares[i], predicted, label, tally.examples)
        if label >= 0:
            tally.classes = max(tally.classes, label + 1)
            is_contested = _has_other_class(
                memory.cases.labels, nearest[: parameters.k_cand], label
            )
            rise = 0.0
            if predicted >= 0:
                rise = _test_for_shift(detector[0], mistakes, parameters, predicted != label)
            if rise > 0:
                _forget_after_shift(memory, parameters, event, rise)
            if is_contested or rise > 0:
                event.removed_edit += _edit_locally(memory, parameters, label)
            slot = tally.size
            if tally.size == parameters.max_size:
                slot = oldest(memory.cases.arrivals, find_nearest(memory, parameters.k_cand))
                event.removed_size += 1
            keep_counts_recent(memory.metric, tally.examples, tally.size)
            store(memory, slot, rows[i], label)
        predictions.predicted[i] = predicted


@inlined
def _test_for_shift(
    detector: Records, mistakes: Ints, parameters: IbldsParameters, is_wrong: bool
) -> float:
    """Records a prediction. Returns the rise in the error rate if it signals a shift, else 0."""
    history = len(mistakes)
    detector.errors += is_wrong - mistakes[detector.tested % history]
    mistakes[detector.tested % history] = is_wrong
    detector.tested += 1
    if detector.tested < history:
        return 0.0
    error = detector.errors / history
    spread = np.sqrt(error * (1 - error) / history)
    if not detector.has_minimum or error + spread < detector.least_error + detector.least_spread:
        detector.has_minimum, detector.least_error, detector.least_spread = 1, error, spread
    elif error + spread > detector.least_error + parameters.z * detector.least_spread:
        position, recent_errors = detector.tested % history, 0
        for back in range(1, parameters.recent + 1):
            recent_errors += mistakes[position - back]
        rise: float = recent_errors / parameters.recent - detector.least_error
        if rise > parameters.shift_threshold:
            detector.has_minimum = 0
            return rise
    return 0.0


@inlined_early
def _forget_after_shift(
    memory: Memory, parameters: IbldsParameters, event: Records, rise: float
) -> None:
    """Removes the fraction `rise` of the cases, but keeps at least `k_test` of them."""
    size = memory.tally[0].size
    quota = min(int(rise * size), size - parameters.k_test)
    event.shifts += 1
    fade_counts(memory.metric, 1 - rise, 0.0)
    if quota > 0:
        thin_out(memory, quota)
        event.removed_shift += quota


@inlined
def _edit_locally(memory: Memory, parameters: IbldsParameters, label: int) -> int:
    """Removes nearby cases that the new example and its youngest neighbours contradict.

    Returns how many it removed.
    """
    cases, tally = memory.cases, memory.tally[0]
    size_before = tally.size
    while tally.size > parameters.k_test:
        neighbourhood = find_nearest(memory, parameters.k_test)
        candidates = neighbourhood[: parameters.k_cand]
        if not _has_other_class(cases.labels, candidates, label):
            break
        youngest = memory.scan.candidates[: parameters.k_cand]
        _pick_youngest(cases.arrivals, neighbourhood, youngest)
        if _lead(cases.labels, youngest, label) * (tally.classes + 1) <= parameters.k_cand + 1:
            break
        outdated = 0
        for slot in candidates:
            if cases.labels[slot] != label and cases.arrivals[slot] < cases.arrivals[youngest[-1]]:
                candidates[outdated] = slot
                outdated += 1
        if outdated == 0:
            break
        discard_all(memory, candidates[:outdated])
    removed: int = size_before - tally.size
    return removed


@inlined
def _has_other_class(labels: Ints, slots: Ints, label: int) -> bool:
    others = 0
    for slot in slots:
        others += labels[slot] != label
    return others > 0


@inlined
def _pick_youngest(arrivals: Ints, slots: Ints, youngest: Ints) -> None:
    """Fills `youngest` from `slots`, youngest first."""
    for count in range(len(slots)):
        slot, position = slots[count], min(count, len(youngest))
        while position > 0 and arrivals[slot] > arrivals[youngest[position - 1]]:
            if position < len(youngest):
                youngest[position] = youngest[position - 1]
            position -= 1
        if position < len(youngest):
            youngest[position] = slot


@inlined
def _lead(labels: Ints, voters: Ints, label: int) -> int:
    """Returns by how many votes `label` leads the best other class. The new example votes too."""
    label_votes, best_other = 1, 0
    for voter in voters:
        votes = 0
        for other in voters:
            votes += labels[other] == labels[voter]
        if labels[voter] == label:
            label_votes = votes + 1
        else:
            best_other = max(best_other, votes)
    return label_votes - best_other
