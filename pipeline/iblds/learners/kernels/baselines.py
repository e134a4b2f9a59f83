"""The compiled loop of the baselines from the IBL-DS paper.

They are a sliding window, and Salganicoff's time-weighted and locally weighted forgetting.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iblds.search.arrays import Doubles, Ints
from iblds.search.compiling import inlined, inlined_early, kernel
from iblds.search.memory import Memory, discard_all, find_nearest, prepare_search, store, vote
from iblds.search.metric import uncount

if TYPE_CHECKING:
    from iblds.learners.rows.model import RowPredictions


class BaselineParameters(NamedTuple):
    """The kernel's parameters, which also select the baseline. The defaults give a plain window."""

    k: int
    capacity: int
    decay: float = 1.0
    """The factor by which a vote decays per example. Below 1, it selects time weighting."""
    beta: float = 0.0
    """Above 0, it selects locally weighted forgetting, which also uses `tau` and `theta`."""
    tau: float = 1.0
    theta: float = 0.0


@kernel
def run(
    memory: Memory,
    parameters: BaselineParameters,
    rows: Doubles,
    labels: Ints,
    predictions: "RowPredictions",
    tests: bool,
) -> None:
    """Predicts each query, and with `tests` each example. Then learns the row if it has a label."""
    tally, cases = memory.tally[0], memory.cases
    for i in range(len(rows)):
        if tests or labels[i] < 0 or parameters.beta > 0:
            prepare_search(memory, rows[i])
            nearest = find_nearest(memory, parameters.k)
            if parameters.decay < 1:
                predictions.predicted[i] = _time_weighted_vote(
                    memory, nearest, parameters.decay, predictions.shares[i]
                )
            else:
                predictions.predicted[i] = vote(cases.labels, nearest, predictions.shares[i])
        if labels[i] >= 0:
            if parameters.beta > 0:
                _weaken_neighbours(memory, parameters)
            slot = tally.size
            if tally.size == parameters.capacity:
                # A window fills its slots in turn, so its oldest case needs no search.
                slot = (
                    _oldest(cases.arrivals[:slot]) if parameters.beta > 0 else tally.examples % slot
                )
                uncount(memory.metric, cases.values[slot], cases.labels[slot])
            store(memory, slot, rows[i], labels[i])


@inlined
def _time_weighted_vote(memory: Memory, nearest: Ints, decay: float, shares: Doubles) -> int:
    """Like `vote`, but weights each neighbour by `decay` to the power of its age."""
    cases, total = memory.cases, 0.0
    for slot in nearest:
        weight = np.exp(np.log(decay) * (memory.tally[0].examples - 1 - cases.arrivals[slot]))
        shares[cases.labels[slot]] += weight
        total += weight
    winner = -1
    for slot in nearest:
        if winner < 0 or shares[cases.labels[slot]] > shares[winner]:
            winner = cases.labels[slot]
    for label in range(len(shares) if total > 0 else 0):
        shares[label] /= total
    return winner


@inlined_early
def _weaken_neighbours(memory: Memory, parameters: BaselineParameters) -> None:
    """Weakens the new example's neighbours, the nearest most, and removes those below `theta`."""
    cases, squared = memory.cases, memory.found.distances
    size = memory.tally[0].size
    count = len(find_nearest(memory, int(np.ceil(parameters.beta * size))))
    if count and squared[count - 1] == 0:
        # Include all exact copies of the example, or the oldest copies would never be weakened.
        find_nearest(memory, size)
        while count < size and squared[count] == 0:
            count += 1
    nearest = memory.found.slots[:count]
    expired = 0
    for rank in range(count):
        slot, farthest = nearest[rank], squared[count - 1]
        ratio = squared[rank] / farthest if farthest > 0 else 0.0
        cases.strengths[slot] *= parameters.tau + (1 - parameters.tau) * ratio
        if cases.strengths[slot] < parameters.theta:
            uncount(memory.metric, cases.values[slot], cases.labels[slot])
            nearest[expired] = slot
            expired += 1
    discard_all(memory, nearest[:expired])


@inlined
def _oldest(arrivals: Ints) -> int:
    oldest_slot = 0
    for slot in range(len(arrivals)):
        if arrivals[slot] < arrivals[oldest_slot]:
            oldest_slot = slot
    return oldest_slot
