"""The regression models of the `window` and `iblds` learners."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from iblds.errors import SettingsError
from iblds.features.encoding.schema import Schema
from iblds.learners.kernels import regression as kernel
from iblds.learners.kernels.local_fit import MAX_SLOPES, LocalFit
from iblds.learners.kernels.outliers import blank_range
from iblds.learners.rows.case_base import CaseBase
from iblds.learners.rows.model import Case, RowPredictions, RowTargets
from iblds.search.arrays import Arrays, Doubles


class _RegressionModel(CaseBase[Any]):
    """Holds a regression model's cases and error history, and runs the regression kernel."""

    def __init__(
        self, schema: Schema, settings: Any, parameters: kernel.RegressionParameters, history: int
    ) -> None:
        self._parameters, self._history = parameters, history
        self._scratch = np.zeros((MAX_SLOPES + 1, MAX_SLOPES + 2)), np.zeros(MAX_SLOPES + 2)
        super().__init__(
            schema,
            settings,
            max_cases=parameters.capacity,
            neighbours=parameters.k or parameters.k_test,
        )

    def _call_kernel(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        extra = self._extra_arrays
        fit = LocalFit(extra["range"], *self._scratch)
        kernel.run(
            self._memory,
            self._parameters,
            fit,
            extra["progress"],
            extra["errors"],
            rows,
            targets,
            predictions,
        )

    def _blank_extra_arrays(self) -> Arrays:
        return {
            "range": blank_range(),
            "progress": np.zeros(1, kernel.PROGRESS),
            "errors": np.zeros((3, self._history), "<f8"),
        }

    def _is_valid(self) -> bool:
        progress = self._extra_arrays["progress"][0]
        k = kernel.INITIAL_K + progress["k_change"]
        has_expected_size = not self._parameters.k or self.size == min(
            self.examples, self._parameters.capacity
        )
        return bool(
            kernel.MIN_K <= k <= kernel.MAX_K and progress["tested"] >= 0 and has_expected_size
        )


class RegressionWindow(_RegressionModel):
    """Predicts the weighted mean target of the nearest cases in a sliding window."""

    is_ring_buffer = True

    def __init__(self, schema: Schema, settings: Any) -> None:
        super().__init__(
            schema, settings, kernel.RegressionParameters(settings.k, settings.size), 0
        )

    def events(self) -> dict[str, int]:
        return {"removed_age": self.examples - self.size}


class IblStreams(_RegressionModel):
    """IBLStreams: predicts by a local linear fit, adapts k, and removes outdated cases."""

    def __init__(self, schema: Schema, settings: Any) -> None:
        for name in ("k", "shift_threshold", "confidence"):
            if getattr(settings, name) != getattr(type(settings), name):
                raise SettingsError(f"iblds has no setting {name} for numbers: leave it out")
        parameters = kernel.RegressionParameters(
            0, settings.max_size, settings.k_cand, settings.k_test
        )
        super().__init__(schema, settings, parameters, settings.history)

    def least_answers(self, floors: ArrayLike) -> ArrayLike:
        """Lets the paper's linear fit extrapolate, down to 0 if no target has been negative."""
        return np.where(np.less(floors, 0), -np.inf, 0.0)

    def nearest(self, row: Doubles) -> list[Case]:
        return self._nearest(row, self.details()["k"])

    def events(self) -> dict[str, int]:
        counts = ("shifts", "removed_shift", "removed_edit", "removed_size")
        return {name: int(self._extra_arrays["progress"][name][0]) for name in counts}

    def details(self) -> dict[str, Any]:
        return {"k": kernel.INITIAL_K + int(self._extra_arrays["progress"]["k_change"][0])}
