"""Small sums for kernels, which cannot call numpy's, as those allocate."""

import numpy as np

from iblds.search.arrays import Doubles
from iblds.search.compiling import inlined


@inlined
def add_scaled(target: Doubles, source: Doubles, factor: float) -> None:
    for index in range(len(source)):
        target[index] += factor * source[index]


@inlined
def largest(values: Doubles) -> float:
    found: float = values[0]
    for value in values:
        found = max(found, value)
    return found


@inlined
def softmax(values: Doubles) -> None:
    best, total = largest(values), 0.0
    for index in range(len(values)):
        values[index] = np.exp(values[index] - best)
        total += values[index]
    for index in range(len(values)):
        values[index] /= total


@inlined
def uniform(seed: int) -> float:
    """A hash of a counter (SplitMix64) in [0, 1): sampling then needs no random state."""
    bits = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) / 2.0**53
