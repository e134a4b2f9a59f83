"""Turns an example's weight into one that is relative to the recent mean, for all layers."""

import numpy as np

from iblds.search.arrays import Records, record_type
from iblds.search.compiling import inlined

WEIGHT_SCALE = record_type(ints="count", doubles="mean peak power")
"""The count of the weights so far, their moving mean, their decaying maximum, and the moving
mean of their squared ratios.
"""
_RATE = 1e-4
# A weight is clipped to this many times the peak. So an outlier counts for little, while large
# weights that recur soon count in full.
_PEAK_GROWTH = 3.0
MIN_WEIGHT, MAX_WEIGHT = np.float32(1e-6), np.float32(1e3)
# The label of an event that stands for n gets the weight n ** (1 - _SHRINKAGE). In simulations,
# the square root of n did about as well. The memory's `imputation` places the rest.
_SHRINKAGE = 1 / 3


@inlined
def label_share(propensity: float) -> float:
    """Returns the share of an explored event's weight that its own label gets."""
    return float(propensity**_SHRINKAGE)


@inlined
def relative_weight(scale: Records, weight: float, propensity: float) -> float:
    """Adds a positive weight to `scale`, and returns its ratio to the mean of the earlier ones.

    The part of a weight that comes from the propensity is not clipped, however rarely it recurs.
    """
    weight *= propensity
    if scale.count == 0:
        scale.mean = scale.peak = weight
    elif scale.count == 1:  # the first weight had nothing to be clipped by
        scale.mean = scale.peak = min(scale.mean, _PEAK_GROWTH * weight)
    weight = min(weight, _PEAK_GROWTH * scale.peak)
    scale.peak = max(weight, scale.peak * (1 - _RATE))
    if propensity < 1:
        weight *= label_share(propensity) / propensity
    ratio = min(max(weight / scale.mean, MIN_WEIGHT), MAX_WEIGHT)
    scale.count += 1
    rate = max(1 / scale.count, _RATE)
    scale.mean += rate * (weight - scale.mean)
    scale.power += rate * (ratio**2 - scale.power)
    return float(ratio)


@inlined
def evidence_of(scale: Records, weight: float) -> float:
    """Scales a relative weight by the effective sample size, which uneven weights reduce."""
    return float(weight / max(scale.power, 1))


@inlined
def weighted_rate(rate: float, weight: float) -> float:
    """Returns a moving average's rate for one example. No weight makes it forget all the past."""
    return min(rate * weight, max(rate, 0.5))
