"""The learners that the first paper compares IBL-DS with, on the same distance and search."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from iblds.errors import MemoryFullError, SettingsError
from iblds.learners.base import Arrays, Outcome, S
from iblds.learners.instance_based import InstanceBased, SearchSettings
from iblds.learners.kernels import baselines as kernel
from iblds.learners.kernels.baselines import Rules
from iblds.search.arrays import Doubles, Ints
from iblds.settings import setting


@dataclass(frozen=True, kw_only=True)
class WindowSettings(SearchSettings):
    size: int = setting(1_000, "The latest examples that are kept.", least=1)


@dataclass(frozen=True, kw_only=True)
class TimeWeightedSettings(SearchSettings):
    decay: float = setting(0.998, "The factor by which a vote fades with each example (w).")
    theta: float = setting(0.2, "The weight below which a case is dropped.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.decay < 1 and 0 < self.theta < 1):
            raise SettingsError("decay and theta must lie between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class LocallyWeightedSettings(SearchSettings):
    beta: float = setting(0.04, "The share of the memory that an example wears down.")
    tau: float = setting(0.8, "The share of its strength that the very nearest case keeps.")
    theta: float = setting(0.5, "The strength below which a case is dropped.")
    max_size: int = setting(20_000, "Most cases in memory; past it, the oldest goes.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0 < share < 1 for share in (self.beta, self.tau, self.theta)):
            raise SettingsError("beta, tau and theta must lie between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class StoreEverythingSettings(SearchSettings):
    limit: int = setting(1_000_000, "Examples after which it stops with a message.", least=1)


class _Baseline(InstanceBased[S]):
    @cached_property
    @abstractmethod
    def _rules(self) -> Rules: ...

    def events(self) -> dict[str, int]:
        return {"removed_age": self.examples - self.size}

    @property
    def _most_cases(self) -> int:
        return self._rules.capacity

    @property
    def _neighbours(self) -> int:
        return self._rules.k

    def _blank_own_arrays(self) -> Arrays:
        return {}

    def _is_sound(self, arrays: Arrays) -> bool:
        return True

    def _call_kernel(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        kernel.run(self._memory, self._rules, rows, labels, outcome, tests)


class Window(_Baseline[WindowSettings]):
    name = "window"
    settings_type = WindowSettings

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self.settings.k, self.settings.size)


class TimeWeighted(_Baseline[TimeWeightedSettings]):
    name = "twf"
    settings_type = TimeWeightedSettings

    @cached_property
    def _rules(self) -> Rules:
        lifetime = int(log(self.settings.theta) / log(self.settings.decay)) + 1
        return Rules(self.settings.k, min(lifetime, 2**62), decay=self.settings.decay)


class LocallyWeighted(_Baseline[LocallyWeightedSettings]):
    name = "lwf"
    settings_type = LocallyWeightedSettings

    def events(self) -> dict[str, int]:
        return {"removed_wear": self.examples - self.size}

    @cached_property
    def _rules(self) -> Rules:
        own = self.settings
        return Rules(own.k, own.max_size, beta=own.beta, tau=own.tau, theta=own.theta)


class StoreEverything(_Baseline[StoreEverythingSettings]):
    name = "knn"
    settings_type = StoreEverythingSettings
    adjustable = frozenset({"index", "limit"})

    def events(self) -> dict[str, int]:
        return {}

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self.settings.k, 2**62)

    def _call_kernel(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        if self.size + np.count_nonzero(labels >= 0) > self.settings.limit:
            raise MemoryFullError(self.name, self.settings.limit)
        super()._call_kernel(rows, labels, outcome, tests)
