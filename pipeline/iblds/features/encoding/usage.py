"""Counts the examples that hold each feature, to find rare features and informative absences.

All counts are integers, so they do not depend on how the examples were batched.
"""

from collections.abc import Collection, Iterable, Sequence
from operator import gt, mul

import msgspec

# Features are evicted at most once in this many examples, so that new ones can show their use.
EVICTION_INTERVAL = 500
_ABSENCE_TEST_INTERVAL = 64
# An absence is informative if the target differs by this many standard errors. The test is repeated
# often and for many features, so the bar is high.
_MIN_Z_SCORE, _MIN_GROUP_SIZE = 5, 5
# A leaky bucket: each long lag adds 10, and each example drains 1. From 100, long lags are common.
_EXAMPLES_PER_LONG_LAG, _LEVEL_OF_COMMON_LAGS = 10, 100


class FeatureUse(msgspec.Struct, array_like=True):
    """The counts of one feature. See `UsageState` for what a signal is."""

    examples_before: int
    signal_before: int
    """The stream's totals when the feature was added."""
    examples: int = 0
    signal: int = 0
    """The totals of the examples that held the feature."""
    examples_at_eviction: int = 0
    earlier_uses: int = 0
    """The uses before the last eviction. Each eviction halves them."""


class UsageState(msgspec.Struct):
    """The saved counts. An example's signal is its class code, or 1 if a numeric target rose."""

    features: dict[str, FeatureUse] = {}
    examples: int = 0
    signal: int = 0
    squared_signal: int = 0
    last_number: float = 0.0
    last_eviction: int = 0
    next_eviction: int = 0
    next_absence_test: int = 0
    long_lags_until: int = 0
    """The example count at which the leaky bucket of long lags will be empty."""


class Usage:
    """Keeps the counts. An example that holds every feature costs no work for each feature."""

    def __init__(self, state: UsageState, *, is_regression: bool) -> None:
        self._state, self._is_regression = state, is_regression
        self._complete_examples = self._complete_signal = 0

    @property
    def state(self) -> UsageState:
        """The counts, with the complete examples added to each feature."""
        state = self._state
        if examples := self._complete_examples:
            state.examples += examples
            state.signal += self._complete_signal
            for use in state.features.values():
                use.examples += examples
                use.signal += self._complete_signal
            self._complete_examples = self._complete_signal = 0
        return state

    def count_long_lag(self, examples: int) -> bool:
        """Notes a very late label, and returns whether such labels are common by now."""
        level = max(self._state.long_lags_until - examples, 0) + _EXAMPLES_PER_LONG_LAG
        self._state.long_lags_until = examples + min(level, 2 * _LEVEL_OF_COMMON_LAGS)
        return level >= _LEVEL_OF_COMMON_LAGS

    def add_feature(self, name: str) -> None:
        state = self.state
        state.features[name] = FeatureUse(state.examples, state.signal)

    def remove_feature(self, name: str) -> None:
        self._state.features.pop(name, None)

    def uses_of(self, name: str) -> int:
        return self._state.features[name].examples + self._complete_examples

    def count(self, target: float, names: Collection[str] | None = None) -> None:
        """Counts an example with these known features. None stands for all of them."""
        state = self._state
        if self._is_regression:
            signal, state.last_number = int(target > state.last_number), target
        else:
            signal = int(target)
        state.squared_signal += signal * signal
        if names is None:
            self._complete_examples += 1
            self._complete_signal += signal
            return
        state.examples += 1
        state.signal += signal
        for use in map(state.features.__getitem__, names):
            use.examples += 1
            use.signal += signal

    def count_complete(self, targets: Sequence[float]) -> None:
        """Counts examples that each hold every feature."""
        state = self._state
        if self._is_regression:
            signal = squares = sum(map(gt, targets, [state.last_number, *targets]))
            state.last_number = targets[-1]
        else:
            signal, squares = int(sum(targets)), int(sum(map(mul, targets, targets)))
        state.squared_signal += squares
        self._complete_examples += len(targets)
        self._complete_signal += signal

    @property
    def may_evict(self) -> bool:
        return self._state.examples + self._complete_examples >= self._state.next_eviction

    def choose_evictions(self, candidates: Collection[str]) -> list[str]:
        """Returns the least-used quarter, and all that went unused since the last eviction.

        A feature that most examples hold always stays.
        """
        state = self.state
        uses = state.features
        recent = {name: use.examples - use.examples_at_eviction for name, use in uses.items()}
        by_use = sorted(candidates, key=lambda name: recent[name] + uses[name].earlier_uses)
        evicted = [
            name
            for rank, name in enumerate(by_use)
            if (4 * rank < len(by_use) or not recent[name])
            and 2 * recent[name] <= state.examples - state.last_eviction
        ]
        for name, use in uses.items():
            use.earlier_uses = (use.earlier_uses + recent[name]) // 2
            use.examples_at_eviction = use.examples
        state.last_eviction = state.examples
        state.next_eviction = state.examples + EVICTION_INTERVAL
        return evicted

    def informative_absences(self, candidates: Iterable[str]) -> list[str]:
        """Returns the features whose absence goes with another target. Most calls skip the test."""
        if self._state.examples + self._complete_examples < self._state.next_absence_test:
            return []
        state = self.state
        state.next_absence_test = state.examples + min(state.examples // 16, _ABSENCE_TEST_INTERVAL)
        variance = state.squared_signal / state.examples - (state.signal / state.examples) ** 2
        return [name for name in candidates if self._is_informative(state.features[name], variance)]

    def _is_informative(self, use: FeatureUse, variance: float) -> bool:
        absences = self._state.examples - use.examples_before - use.examples
        if min(absences, use.examples) < _MIN_GROUP_SIZE or variance <= 0:
            return False
        signal_if_absent = self._state.signal - use.signal_before - use.signal
        gap = signal_if_absent / absences - use.signal / use.examples
        return gap**2 > _MIN_Z_SCORE**2 * variance * (1 / absences + 1 / use.examples)
