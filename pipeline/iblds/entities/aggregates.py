"""The sums that are kept for one entity, how events and labels change them, and their features.

Each sum decays exponentially, so an entity needs no list of its events. A label decays from the
time of its event. The sums are linear in the labels, so a label can be replaced or taken out again.
"""

from collections.abc import Sequence

import numpy as np

from iblds.search.arithmetic import uniform
from iblds.search.arrays import Doubles, Floats, Ints
from iblds.search.compiling import inlined

_HOUR_MS = 3_600_000.0
_DAY_MS = 24 * _HOUR_MS
SCALE_NAMES = ("5m", "1h", "1d", "7d", "45d", "1y")
MEAN_LIVES_MS = (_HOUR_MS / 12, _HOUR_MS, _DAY_MS, 7 * _DAY_MS, 45 * _DAY_MS, 365 * _DAY_MS)
SCALES = len(MEAN_LIVES_MS)
USUAL_LIFE_MS = MEAN_LIVES_MS[4]
"""The mean life of an entity's means and variances, and of the counts of its pairs."""

# The columns of an entity's sums. Each number then has a weight, a mean and a variance.
COUNTS, LABEL_SUMS, LABEL_COUNTS, LAST_LABEL, MOMENTS = 0, SCALES, 2 * SCALES, 3 * SCALES, 19
# The columns of an entity's features. Each number then has its z-score.
LOG_COUNTS, LABEL_MEANS, SINCE_LAST, SINCE_FIRST, LAST = 0, SCALES, 12, 13, 14
LOG_POSITIVES, LOG_LIFT, Z_SCORES = 15, 16, 17
# The columns of a pair's sums, and of its features.
PAIR_COUNT, PAIR_POSITIVES, PAIR_COLUMNS = 0, 1, 2
PAIR_LIVES_MS = (USUAL_LIFE_MS, MEAN_LIVES_MS[-1])

# A feature that grew with the age of the job would look like drift, so ages are capped.
_MAX_SINCE_LAST_MS, _MAX_SINCE_FIRST_MS = 365 * _DAY_MS, 30 * _DAY_MS
_MIN_SHARE_OF_LIFE = 0.02
# A smaller count is only the rounding error of labels that were retracted.
_MIN_LABEL_COUNT = 0.01
_MAX_MOMENT_WEIGHT, _MAX_Z_SCORE = 10_000.0, 10.0
# Above this, rounding to 32 bits would lose a part of each new event or of the decay.
_MAX_EXACT_SUM = 1_000.0


def stored_columns(number_count: int, *, has_default: bool) -> Ints:
    """Returns the sums that some feature needs. Only those are stored, which saves much memory."""
    scales: dict[int, Sequence[int]] = {
        COUNTS: (0, 2, 4),
        LABEL_SUMS: range(1, 6),
        LABEL_COUNTS: range(1, 6),
        LAST_LABEL: [0],
    }
    if has_default:
        scales = {COUNTS: range(6), LABEL_SUMS: range(1, 6)}
    columns = [first + scale for first in scales for scale in scales[first]]
    return np.array([*columns, *range(MOMENTS, MOMENTS + 3 * number_count)])


@inlined
def load(stored: Floats, columns: Ints, elapsed_ms: int, sums: Doubles) -> None:
    """Fills `sums` with a stored row, decayed by the time since the entity's last event."""
    for column in range(MOMENTS):
        sums[column] = 0
    for index in range(len(columns)):
        sums[columns[index]] = stored[index]
    for scale in range(SCALES if elapsed_ms else 0):
        decay = np.exp(-elapsed_ms / MEAN_LIVES_MS[scale])
        for first in (COUNTS, LABEL_SUMS, LABEL_COUNTS):
            sums[first + scale] *= decay
    for column in range(MOMENTS, len(sums), 3):
        sums[column] *= np.exp(-elapsed_ms / USUAL_LIFE_MS)


@inlined
def store(sums: Doubles, stored: Floats, columns: Ints, seed: int) -> None:
    """Writes `sums` into a stored row. A large sum is rounded at random, to keep it unbiased."""
    for index in range(len(columns)):
        value = sums[columns[index]]
        if columns[index] < LAST_LABEL and abs(value) > _MAX_EXACT_SUM:
            bits = int(np.float64(value).view(np.int64))
            value *= 1 + (uniform(seed + bits) - 0.5) * 2.0**-21
        stored[index] = value


@inlined
def add_event(sums: Doubles, age_ms: int, numbers: Doubles) -> None:
    """Counts an event that is `age_ms` older than the entity's newest."""
    for scale in range(SCALES):
        sums[COUNTS + scale] += np.exp(-age_ms / MEAN_LIVES_MS[scale]) if age_ms else 1
    for index in range(len(numbers)):
        if not np.isnan(numbers[index]):
            column, weight = MOMENTS + 3 * index, np.exp(-age_ms / USUAL_LIFE_MS) + 1e-30
            sums[column] = min(sums[column] + weight, _MAX_MOMENT_WEIGHT)
            share, gap = weight / sums[column], numbers[index] - sums[column + 1]
            sums[column + 1] += share * gap
            sums[column + 2] = (1 - share) * (sums[column + 2] + share * gap * gap)


@inlined
def add_label(sums: Doubles, age_ms: int, value: float, count: float) -> None:
    """Adds `count` labels, whose values sum to `value`, for an event of this age."""
    for scale in range(SCALES):
        weight = np.exp(-age_ms / MEAN_LIVES_MS[scale])
        sums[LABEL_SUMS + scale] += weight * value
        sums[LABEL_COUNTS + scale] = max(sums[LABEL_COUNTS + scale] + weight * count, 0)


@inlined
def describe_times(since_last_ms: float, since_first_ms: float, features: Doubles) -> None:
    features[SINCE_LAST] = np.log1p(min(since_last_ms, _MAX_SINCE_LAST_MS) / 1_000)
    features[SINCE_FIRST] = np.log1p(min(max(since_first_ms, 0), _MAX_SINCE_FIRST_MS) / 1_000)


@inlined
def shares_of_lives(stream_age_ms: int, shares: Doubles) -> None:
    """Fills in how much of its final size each count of a steady entity has reached by now."""
    for scale in range(SCALES):
        share = -np.expm1(-max(stream_age_ms, 0) / MEAN_LIVES_MS[scale])
        shares[scale] = max(share, _MIN_SHARE_OF_LIFE)


@inlined
def describe_counts(sums: Doubles, shares: Doubles, features: Doubles) -> None:
    for scale in range(SCALES):
        features[LOG_COUNTS + scale] = np.log1p(sums[COUNTS + scale] / shares[scale])


@inlined
def describe_labels(
    sums: Doubles, of_stream: Doubles, has_default: bool, features: Doubles
) -> None:
    """Writes the label features. Each mean is smoothed with one prior label.

    The prior is the default label, or else the stream's mean at that scale.
    With a default label, every event counts as having it until another label comes.
    """
    counts, longest = COUNTS if has_default else LABEL_COUNTS, SCALES - 1
    count = of_stream[LABEL_COUNTS + longest]
    usual = of_stream[LABEL_SUMS + longest] / count if count > _MIN_LABEL_COUNT else 0.0
    for scale in range(SCALES):
        prior = (of_stream[LABEL_SUMS + scale] + usual) / (of_stream[LABEL_COUNTS + scale] + 1)
        total = sums[LABEL_SUMS + scale] + (0 if has_default else prior)
        features[LABEL_MEANS + scale] = total / (sums[counts + scale] + 1)
    features[LAST] = sums[LAST_LABEL]
    # A rare label needs far more smoothing: the lift's prior is one expected positive.
    positives = max(sums[LABEL_SUMS + longest], 0)
    rate = max(of_stream[LABEL_SUMS + longest], 0) / (of_stream[counts + longest] + 1)
    features[LOG_POSITIVES] = np.log1p(positives)
    features[LOG_LIFT] = features[LOG_POSITIVES] - np.log1p(rate * sums[counts + longest])


@inlined
def describe_numbers(
    sums: Doubles, of_stream: Doubles, numbers: Doubles, features: Doubles
) -> None:
    """Writes the z-scores, with a variance shrunk towards the stream's. A first value gets 0."""
    for index in range(len(numbers)):
        column = MOMENTS + 3 * index
        weight, gap = sums[column], numbers[index] - sums[column + 1]
        variance = (weight * sums[column + 2] + of_stream[column + 2]) / (weight + 1)
        z_score = min(max(gap / np.sqrt(variance + 1e-12), -_MAX_Z_SCORE), _MAX_Z_SCORE)
        features[Z_SCORES + index] = np.nan if np.isnan(gap) else z_score if weight else 0.0
