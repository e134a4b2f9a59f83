"""Blend: an ensemble over one nearest-neighbour scan, for real streams."""

from dataclasses import dataclass

import numpy as np

from iblds.learners.base import Arrays, Outcome
from iblds.learners.instance_based import InstanceBased
from iblds.learners.kernels import blend as kernel
from iblds.learners.kernels.voters import Linear
from iblds.learners.kernels.weighting import FEATURE, MOST_IMPORTANCE
from iblds.search.allocation import dimensions
from iblds.search.arrays import Doubles, Ints
from iblds.search.windows import NEAREST
from iblds.settings import check_ranges, setting

_COPIES = ("current", "lagging")
_LARGEST_STATE = 1e12


@dataclass(frozen=True, kw_only=True)
class BlendSettings:
    size: int = setting(
        4_500, "The latest examples that are kept. A ninth as many older ones are sampled.", least=2
    )
    lag: int = setting(0, "Examples that usually come between a query and its label.", least=0)

    def __post_init__(self) -> None:
        check_ranges(self)


class Blend(InstanceBased[BlendSettings]):
    """Votes from nested windows, a linear model and the class prior, weighed online.

    Takes the fields of `BlendSettings` as keyword arguments.
    """

    name = "blend"
    settings_type = BlendSettings
    adjustable = frozenset()

    def events(self) -> dict[str, int]:
        return {"removed_age": self.examples - self.size}

    @property
    def _most_cases(self) -> int:
        return self.settings.size + self.settings.size // kernel.ARCHIVE_DIVISOR

    @property
    def _neighbours(self) -> int:
        return NEAREST

    def _blank_own_arrays(self) -> Arrays:
        width, codes, classes = dimensions(self._schema)
        shapes = [(classes,), (width, classes), (codes, classes), (1,), (classes,)]
        return {
            "features": np.zeros(width, FEATURE),
            "voters": np.zeros(kernel.VOTERS, kernel.VOTER),
            "evidence": np.zeros(1, "<f8"),
            **{
                f"{copy}_{part}": np.zeros(shape, "<f8")
                for copy in _COPIES
                for part, shape in zip(Linear._fields, shapes, strict=True)
            },
        }

    def _assemble(self, arrays: Arrays, capacity: int, *, uses_tree: bool) -> None:
        super()._assemble(arrays, capacity, uses_tree=uses_tree)
        own, (width, _, classes) = self._own, dimensions(self._schema)
        current, lagging = (
            Linear(*(own[f"{c}_{part}"] for part in Linear._fields)) for c in _COPIES
        )
        self._state = kernel.State(
            ring_length=self.settings.size,
            lag=min(self.settings.lag, self.settings.size // 2),
            windows=np.array(kernel.WINDOWS),
            features=own["features"],
            voters=own["voters"],
            evidence=own["evidence"],
            current=current,
            lagging=lagging,
            keys=np.empty((len(kernel.WINDOWS), NEAREST), np.int64),
            votes=np.empty((kernel.VOTERS, classes)),
            standardised=np.empty(width),
            by_class=np.empty((2, classes)),
            pulls=np.empty(NEAREST),
        )

    def _is_sound(self, arrays: Arrays) -> bool:
        features, own = arrays["features"], self._own
        positive = [features["variance"], features["gradient_power"], 1 + features["importance"]]
        positive += [own["voters"]["gradient_power"]]
        positive += [own[f"{c}_{part}"] for c in _COPIES for part in ("gradient_power", "counts")]
        return bool(
            self.size == min(self.examples, self._most_cases)
            and all((np.abs(array.view("<f8")) < _LARGEST_STATE).all() for array in own.values())
            and all((array >= 0).all() for array in positive)
            and (features["importance"] <= MOST_IMPORTANCE).all()
        )

    def _call_kernel(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        kernel.run(self._memory, self._state, rows, labels, outcome)
