"""Tracks the least numeric target of a stream, below which no answer or bound lies."""

from math import inf

import msgspec

# A target is falling if it has set this many new lows within this many examples.
_FALLING_LOWS, _FALLING_SPAN = 16, 200


class TargetFloor(msgspec.Struct):
    """The least target learned. While the target keeps falling, the floor is 0 or unbounded."""

    least: float = inf
    examples: int = 0
    latest_lows: list[int] = []
    """The example counts at which the latest new lows came."""

    @property
    def value(self) -> float:
        lows = self.latest_lows
        if len(lows) == _FALLING_LOWS and self.examples - lows[0] < _FALLING_SPAN:
            return 0.0 if self.least >= 0 else -inf
        return self.least if self.least < inf else -inf

    def observe(self, target: float) -> None:
        self.examples += 1
        if target < self.least:
            self.least = target
            self.latest_lows = [*self.latest_lows, self.examples][-_FALLING_LOWS:]
