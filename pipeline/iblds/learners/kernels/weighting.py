"""How much each feature counts in blend's distance.

A number is standardised by a fading variance. On top of that, each feature has an importance
that grows when the neighbours that agree with a label are close in it, as in neighbourhood
components analysis.
"""

import numpy as np

from iblds.search.arrays import Doubles, Floats, Ints, Records, record_type
from iblds.search.cases import Cases, Query
from iblds.search.compiling import compiled, inlined
from iblds.search.metric import Metric, categorical_term, numeric_term

# `importance` is stored less 1, so that a new feature starts from zeros like all other state.
FEATURE = record_type(doubles="mean variance importance gradient_power")
MOST_IMPORTANCE = 150.0

_VARIANCE_RATE = 1e-3
_LEAST_VARIANCE = 1e-6
_OUTLIER = 4.0
_RATE = 0.015
_POWER_RATE, _LEAST_POWER = 0.01, 0.03
# The softness of "nearest", as a share of the span from the first neighbour to the last.
_SOFTNESS = 0.15


@compiled
def weigh(features: Records, metric: Metric, query: Query, standardised: Doubles) -> None:
    """Turns the query's weights from 0 or 1 into the learned ones, and standardises its numbers."""
    for index in metric.numeric:
        feature, is_present = features[index], query.weights[index]
        precision = 1 / (feature.variance + _LEAST_VARIANCE)
        deviation = (query.point[index] - feature.mean) * np.sqrt(precision)
        standardised[index] = is_present * min(max(deviation, -_OUTLIER), _OUTLIER)
        query.weights[index] = is_present * precision * (1 + feature.importance)
    for index in metric.categorical:
        query.weights[index] *= 1 + features[index].importance


@compiled
def track_spread(features: Records, metric: Metric, cases: Cases, slot: int) -> None:
    for index in metric.numeric:
        if not np.isnan(cases.values[slot, index]):
            feature = features[index]
            rate = max(1 / metric.columns[index].observed, _VARIANCE_RATE)
            step = min(max(cases.coordinates[index, slot], -_OUTLIER), _OUTLIER) - feature.mean
            feature.mean += rate * step
            feature.variance = (1 - rate) * (feature.variance + rate * step * step)


@compiled
def learn_importance(
    features: Records,
    metric: Metric,
    cases: Cases,
    query: Query,
    slots: Ints,
    distances: Floats,
    label: int,
    distance_gradients: Doubles,
) -> None:
    """One step up the log of the chance that a softly chosen neighbour has the right label."""
    if not _find_distance_gradients(cases.labels, slots, distances, label, distance_gradients):
        return
    log_total, present = 0.0, 0
    for index in range(len(features)):
        if query.weights[index] > 0:
            feature = features[index]
            gradient = _gradient(
                metric, cases.coordinates[index], query, index, slots, distance_gradients
            )
            # Dividing by the gradient's usual size lets a feature that has faded come back.
            feature.gradient_power += _POWER_RATE * (gradient**2 - feature.gradient_power)
            step = _RATE * min(
                max(gradient / np.sqrt(feature.gradient_power + _LEAST_POWER), -3), 3
            )
            feature.importance += (1 + feature.importance) * (step + step * step / 2)
            log_total += step
            present += 1
    # Only ratios matter, so the geometric mean is held where it is.
    factor = np.exp(-log_total / max(present, 1))
    for index in range(len(features)):
        if query.weights[index] > 0:
            importance = (1 + features[index].importance) * factor
            features[index].importance = (
                min(max(importance, 1 / MOST_IMPORTANCE), MOST_IMPORTANCE) - 1
            )


@inlined
def _find_distance_gradients(
    labels: Ints, slots: Ints, distances: Floats, label: int, distance_gradients: Doubles
) -> bool:
    """How much the objective gains as each neighbour moves away. False if all of them are 0."""
    agreeing = 0
    for slot in slots:
        agreeing += labels[slot] == label
    softness = _SOFTNESS * (distances[slots[-1]] - distances[slots[0]])
    if agreeing in (0, len(slots)) or not softness > 1e-20:
        return False
    total = right_total = 0.0
    for rank in range(len(slots)):
        distance_gradients[rank] = np.exp((distances[slots[0]] - distances[slots[rank]]) / softness)
        total += distance_gradients[rank]
        right_total += distance_gradients[rank] * (labels[slots[rank]] == label)
    for rank in range(len(slots)):
        distance_gradients[rank] *= (
            1 / total - (labels[slots[rank]] == label) / right_total
        ) / softness
    return True


@inlined
def _gradient(
    metric: Metric,
    column: Floats,
    query: Query,
    index: int,
    slots: Ints,
    distance_gradients: Doubles,
) -> float:
    value, weight, gradient = query.point[index], query.weights[index], 0.0
    if metric.columns[index].is_categorical:
        for rank in range(len(slots)):
            other = int(column[slots[rank]])
            gradient += distance_gradients[rank] * categorical_term(
                metric.profiles, int(value), other, weight
            )
    else:
        for rank in range(len(slots)):
            gradient += distance_gradients[rank] * numeric_term(
                value, column[np.uint64(slots[rank])], weight
            )
    return gradient
