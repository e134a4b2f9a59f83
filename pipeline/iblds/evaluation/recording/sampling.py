"""Samples events evenly over a run whose length may not be known."""

import numpy as np
from numpy.typing import ArrayLike

# A run of unknown length is expected to reach `_GROWTH` times its length so far. A stated length
# may be far too high, as with --examples, so it is capped at `_MAX_GROWTH` times that.
_GROWTH, _MAX_GROWTH, _MIN_EXPECTED = 4, 20, 250


class Sampler:
    """Picks events at random. Each comes with the number of events that it stands for."""

    def __init__(self, total: int | None) -> None:
        self._total, self._seen, self._count = total, 0, 0
        self.random = np.random.default_rng(0)

    @property
    def expected_events(self) -> int:
        seen = max(self._seen, _MIN_EXPECTED)
        if self._total and self._total >= self._seen:
            return min(self._total, _MAX_GROWTH * seen)
        return _GROWTH * seen

    def advance(self, count: int) -> None:
        """Moves on to the next batch, which has so many events."""
        self._seen, self._count = self._seen + count, count

    def pick(self, size: ArrayLike) -> list[tuple[int, float]]:
        """Returns the indexes and weights of the batch's part of a sample of about this size.

        With a size for each event, some are picked more often than others.
        """
        chances = np.minimum(np.full(self._count, size) / self.expected_events, 1)
        picked = np.flatnonzero(self.random.random(self._count) < chances)
        return list(zip(picked.tolist(), (1 / chances[picked]).tolist(), strict=True))
