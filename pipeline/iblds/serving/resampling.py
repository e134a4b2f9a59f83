"""Turns weights into repeats, for a statistic that counts each of its values once."""

import msgspec

_SPAN, _MAX_REPEATS = 10_000, 100
# As in hybrid, a weight is clipped to this many times the recent peak.
_PEAK_GROWTH = 3.0
_GOLDEN_RATIO = 0.6180339887


class Resampler(msgspec.Struct, array_like=True):
    """The count of the weights so far, their moving mean and their decaying maximum."""

    count: int = 0
    mean: float = 1.0
    peak: float = 1.0

    def repeats(self, weight: float) -> int:
        """Rounds the weight's ratio to the mean up or down, in a fixed sequence with no bias."""
        if not weight:
            return 0
        if self.count < 2:  # the first weight is clipped by the second
            self.mean = self.peak = min(self.mean, _PEAK_GROWTH * weight) if self.count else weight
        clipped, self.count = min(weight, _PEAK_GROWTH * self.peak), self.count + 1
        ratio = min(clipped / self.mean, _MAX_REPEATS)
        self.mean += (clipped - self.mean) / min(self.count, _SPAN)
        self.peak = max(clipped, self.peak - self.peak / _SPAN)
        return int(ratio) + (self.count * _GOLDEN_RATIO % 1 < ratio % 1)
