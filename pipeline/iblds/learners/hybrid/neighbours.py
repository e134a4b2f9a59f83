"""Finds the hybrid's nearest cases in nested windows, and learns the distance's weights.

A category's coordinates come from its mean targets, so the scan compares only numbers.
"""

import numpy as np

from iblds.learners.hybrid.arrays import Cases, Scratch, State, TargetStatistics
from iblds.learners.hybrid.target_statistics import category_means, first_output, standardise_value
from iblds.search.arrays import Doubles, Floats, Records
from iblds.search.compiling import compiled, inlined, inlined_early
from iblds.search.vectors import NEAREST
from iblds.search.windows import EPSILON, RELEVANCE_RATIO, Ring, find_nearest_by_window, slot_of

# A column's importance is the logarithm of its weight in the distance.
_MAX_IMPORTANCE, _RATE = 5.0, 0.01
# The temperature of the softmax over neighbours, as a fraction of the gap between the squared
# distances of the first and the last.
_TEMPERATURE = 0.3
# A category's coordinate is its mean target in standard deviations, scaled, plus an offset by code
# that keeps categories with equal means apart.
_CATEGORY_SCALE, _CATEGORY_JITTER = 1.6, 2.0
_RANK_WEIGHTS = 1 / (np.arange(NEAREST) + 3)


@inlined
def case_ring(tally: Records) -> Ring:
    size = min(tally.learned, tally.ring_length)
    return Ring((tally.learned - 1) % tally.ring_length, size, size)


@inlined
def _coordinate(category_coordinates: Floats, column: Records, value: float, axis: int) -> float:
    if not column.is_categorical:
        return standardise_value(column, value)
    return 0.0 if np.isnan(value) else category_coordinates[int(value), axis]


@inlined
def _axes(tally: Records, column: Records) -> int:
    """Returns how many of a column's coordinates the distance uses."""
    return 2 if column.is_categorical and tally.classes > 2 else 1


@inlined
def compute_column_coordinates(
    columns: Records, cases: Cases, index: int, start: int, end: int
) -> None:
    """Recomputes one column's coordinates for the slots from `start` up to `end`."""
    column = columns[index]
    for axis in range(1 + column.is_categorical):
        for slot in range(start, end):
            coordinate = _coordinate(
                cases.category_coordinates, column, cases.values[slot, index], axis
            )
            cases.coordinates[column.first_input + axis, slot] = coordinate


@compiled
def revise_category_coordinates(
    tally: Records, cases: Cases, statistics: TargetStatistics, index: int
) -> None:
    """Updates the coordinates of the categories that the cases have in one column."""
    size = case_ring(tally).size
    scale = _CATEGORY_SCALE / np.sqrt(tally.spread) if tally.spread > 0 else 0.0
    # The first pass marks the categories, so that the second computes each only once.
    for code in cases.values[:size, index]:
        if not np.isnan(code):
            cases.category_coordinates[int(code), 0] = np.nan
    for code in cases.values[:size, index]:
        if not np.isnan(code) and np.isnan(cases.category_coordinates[int(code), 0]):
            long, short, _ = category_means(statistics, tally, int(code))
            mean = long + 0.3 * (short - long) * first_output(tally)
            cases.category_coordinates[int(code), 0] = mean * scale + _CATEGORY_JITTER * (
                code * 0.618 % 1 - 0.5
            )
            cases.category_coordinates[int(code), 1] = short * scale


@compiled
def measure_distances(state: State, statistics: TargetStatistics, row: Doubles) -> None:
    """Fills `scratch.distances` with the row's squared distance to each case."""
    tally, scratch, coordinates = state.tally[0], state.scratch, state.cases.coordinates
    size = case_ring(tally).size
    for index in range(tally.width):
        column, value = state.columns[index], row[index]
        is_known = not np.isnan(value) and (
            statistics.categories[int(value)].long_count > 0
            if column.is_categorical
            else column.scale > 0
        )
        scratch.weights[index] = np.exp(column.importance) if is_known else 0
    count = 0
    for index in range(tally.width):
        column = state.columns[index]
        for axis in range(_axes(tally, column)):
            scratch.point[column.first_input + axis] = _coordinate(
                state.cases.category_coordinates, column, row[index], axis
            )
            if scratch.weights[index] > 0:
                scratch.slots[2 * count] = index
                scratch.slots[2 * count + 1] = column.first_input + axis
                count += 1
    distances = scratch.distances
    for slot in range(size):
        distances[slot] = 0
    for first in range(0, count, 4):
        a, b = _term(scratch, first, count), _term(scratch, first + 1, count)
        c, d = _term(scratch, first + 2, count), _term(scratch, first + 3, count)
        of_a, of_b = coordinates[a[0]], coordinates[b[0]]
        of_c, of_d = coordinates[c[0]], coordinates[d[0]]
        if count - first <= 2:
            for slot in range(size):
                gap, other_gap = of_a[slot] - a[1], of_b[slot] - b[1]
                distances[slot] += gap * gap * a[2] + other_gap * other_gap * b[2]
            break
        for slot in range(size):
            gaps = of_a[slot] - a[1], of_b[slot] - b[1], of_c[slot] - c[1], of_d[slot] - d[1]
            distances[slot] += (gaps[0] * gaps[0] * a[2] + gaps[1] * gaps[1] * b[2]) + (
                gaps[2] * gaps[2] * c[2] + gaps[3] * gaps[3] * d[2]
            )


@inlined
def _term(scratch: Scratch, i: int, count: int) -> tuple[int, np.float32, np.float32]:
    """Returns the `i`-th compared coordinate, with the query's value and weight for it.

    From `count` on the weight is 0, which pads the last group.
    """
    index = scratch.slots[2 * min(i, count - 1)]
    coordinate = scratch.slots[2 * min(i, count - 1) + 1]
    return coordinate, scratch.point[coordinate], scratch.weights[index] * np.float32(i < count)


@inlined_early
def vote_by_window(state: State, skipped: int, mean_target: float, votes: Doubles) -> int:
    """Fills in a sharp and a broad vote for each window, without the `skipped` newest cases.

    A vote is the classes' shares, or under regression the neighbours' mean minus `mean_target`.
    Returns how many neighbours it left in `scratch.nearest`.
    """
    tally, scratch, ring = state.tally[0], state.scratch, case_ring(state.tally[0])
    keys, distances, targets = scratch.keys, scratch.distances, state.cases.targets
    find_nearest_by_window(distances, ring, skipped, scratch.windows, keys)
    neighbour_count = min(NEAREST, ring.size - skipped)
    for rank in range(neighbour_count):
        scratch.nearest[rank] = slot_of(ring, keys[-1, rank])
    relevant_distance = (
        RELEVANCE_RATIO * (distances[scratch.nearest[-1]] + EPSILON)
        if neighbour_count == NEAREST
        else np.inf
    )
    for window in range(len(keys)):
        sharp, broad = votes[2 * window], votes[2 * window + 1]
        for label in range(tally.classes):
            sharp[label] = broad[label] = 0
        sharp_total = broad_total = nearest = 0.0
        for rank in range(min(neighbour_count, scratch.windows[window])):
            slot = slot_of(ring, keys[window, rank])
            distance = distances[slot] + EPSILON
            nearest = nearest if rank else distance
            label, value = (
                (1, targets[slot] - mean_target)
                if tally.is_regression
                else (int(targets[slot]), 1.0)
            )
            weight = np.float64(state.cases.sample_weights[slot])
            closeness, by_rank = (nearest / distance) ** 2 * weight, weight * _RANK_WEIGHTS[rank]
            sharp[label] += value * closeness
            broad[label] += value * by_rank
            sharp_total, broad_total = sharp_total + closeness, broad_total + by_rank
        relevance = min(1.0, relevant_distance / nearest) if neighbour_count else 0.0
        for label in range(tally.classes if neighbour_count else 0):
            sharp[label] *= relevance / sharp_total
            broad[label] *= relevance / broad_total
    return neighbour_count


@inlined_early
def learn_importance(state: State, neighbour_count: int, target: float, weight: float) -> None:
    """Takes a gradient step on the importances, towards near cases having the right target."""
    tally, scratch, cases = state.tally[0], state.scratch, state.cases
    if neighbour_count < 2 or not _find_distance_gradients(state, neighbour_count, target):
        return
    total, present = 0.0, 0
    for index in range(tally.width):
        if scratch.weights[index] > 0:
            column, gradient = state.columns[index], 0.0
            for axis in range(_axes(tally, column)):
                coordinates = cases.coordinates[column.first_input + axis]
                value = scratch.point[column.first_input + axis]
                for rank in range(neighbour_count):
                    gradient += (
                        scratch.distance_gradients[rank]
                        * (coordinates[scratch.nearest[rank]] - value) ** 2
                    )
            gradient *= scratch.weights[index] * weight
            column.gradient_power += 0.01 * (gradient**2 - column.gradient_power)
            step = _RATE * min(max(gradient / np.sqrt(column.gradient_power + 1e-3), -3), 3)
            column.importance += step
            total, present = total + step, present + 1
    for index in range(tally.width):
        # Only the ratios between weights matter, so the mean importance is kept constant.
        if scratch.weights[index] > 0:
            importance = state.columns[index].importance - total / present
            state.columns[index].importance = min(
                max(importance, -_MAX_IMPORTANCE), _MAX_IMPORTANCE
            )


@inlined_early
def _find_distance_gradients(state: State, neighbour_count: int, target: float) -> bool:
    """Computes the objective's gradient by each neighbour's distance.

    Returns False if all are 0.
    """
    tally, scratch, targets = state.tally[0], state.scratch, state.cases.targets
    nearest = scratch.nearest[:neighbour_count]
    distances = scratch.distances
    gradients = scratch.distance_gradients
    temperature = _TEMPERATURE * (distances[nearest[-1]] - distances[nearest[0]])
    if not temperature > 1e-20:
        return False
    total = mean_outcome = 0.0
    for rank in range(neighbour_count):
        gradients[rank] = np.exp((distances[nearest[0]] - distances[nearest[rank]]) / temperature)
        gradients[rank] *= state.cases.sample_weights[nearest[rank]]
        total += gradients[rank]
        mean_outcome += gradients[rank] * _outcome(tally, targets[nearest[rank]], target)
    mean_outcome /= total
    if tally.is_regression:
        slope = -mean_outcome / (mean_outcome**2 / 4 + 2 * tally.error + 1e-300)
    else:
        slope = 1 / mean_outcome if 0 < mean_outcome < 1 else 0.0
    for rank in range(neighbour_count):
        outcome = _outcome(tally, targets[nearest[rank]], target)
        gradients[rank] *= (mean_outcome - outcome) * slope / (total * temperature)
    return bool(slope != 0)


@inlined
def _outcome(tally: Records, neighbour_target: float, target: float) -> float:
    """Returns a neighbour's regression error, or else 1 if its class is right and 0 if not."""
    return neighbour_target - target if tally.is_regression else 1.0 * (neighbour_target == target)
