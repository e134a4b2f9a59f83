"""The IBL-DS learner: nearest neighbours in a case base that removes its outdated cases."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from iblds.errors import SettingsError
from iblds.features.encoding.schema import Schema
from iblds.learners.kernels import iblds as kernel
from iblds.learners.kernels import shortfall
from iblds.learners.regression import IblStreams
from iblds.learners.rows.case_base import CaseBase, SearchSettings
from iblds.learners.rows.learner import RowLearner
from iblds.learners.rows.model import RowPredictions, RowTargets
from iblds.search.arrays import Arrays, Doubles
from iblds.settings import setting

_MAX_HISTORY = 1_000_000


@dataclass(frozen=True, kw_only=True)
class IbldsSettings(SearchSettings):
    """The settings of IBL-DS. The symbols in parentheses are those of the paper."""

    k_cand: int = setting(
        5, "How many nearest cases may be removed, and how many young ones vote on it.", minimum=1
    )
    k_test: int = setting(
        50, "How many nearest cases are searched for the young ones that vote.", minimum=1
    )
    shift_threshold: float = setting(
        0.3, "The rise in the error rate that counts as a concept shift (Δp).", minimum=0
    )
    confidence: float = setting(0.999, "The confidence of the shift test (1 - alpha).", minimum=0.5)
    history: int = setting(100, "How many predictions the error rate covers (h).", minimum=1)
    recent: int = setting(
        20, "How many of the latest predictions measure the size of a shift (u).", minimum=1
    )
    max_size: int = setting(5_000, "The maximum number of stored cases.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k_cand > self.k_test:
            raise SettingsError("k_cand must not exceed k_test")
        if not self.recent <= self.history <= _MAX_HISTORY:
            raise SettingsError(f"history must lie between recent and {_MAX_HISTORY}")
        if self.confidence >= 1:
            raise SettingsError("confidence must be below 1")


class IbldsModel(CaseBase[IbldsSettings]):
    """Holds IBL-DS's cases and shift detector, and runs its kernel on encoded rows."""

    def __init__(self, schema: Schema, settings: IbldsSettings) -> None:
        super().__init__(schema, settings, max_cases=settings.max_size, neighbours=settings.k)
        self._parameters = kernel.IbldsParameters(
            k=settings.k,
            k_cand=settings.k_cand,
            k_test=settings.k_test,
            recent=settings.recent,
            max_size=settings.max_size,
            z=NormalDist().inv_cdf(settings.confidence),
            shift_threshold=settings.shift_threshold,
        )

    def events(self) -> dict[str, int]:
        return dict(
            zip(kernel.EVENTS.names or (), self._extra_arrays["events"].item(), strict=True)
        )

    def restore(self, arrays: Arrays) -> bool:
        # Releases 0.1 and 0.2 stored no shortfalls.
        return super().restore({"shortfalls": self._blank_extra_arrays()["shortfalls"]} | arrays)

    def _call_kernel(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        extra = self._extra_arrays
        state = extra["detector"], extra["mistakes"], extra["events"], extra["shortfalls"]
        kernel.run(self._memory, self._parameters, *state, rows, targets.labels, predictions)

    def _blank_extra_arrays(self) -> Arrays:
        return {
            "detector": np.zeros(1, kernel.DETECTOR),
            "mistakes": np.zeros(self.settings.history, "<i8"),
            "events": np.zeros(1, kernel.EVENTS),
            "shortfalls": np.zeros(self.schema.outputs, shortfall.SHORTFALL),
        }

    def _is_valid(self) -> bool:
        detector, mistakes = self._extra_arrays["detector"][0], self._extra_arrays["mistakes"]
        return bool(
            np.isin(mistakes, (0, 1)).all()
            and detector["errors"] == mistakes.sum()
            and 0 <= detector["least_error"] <= 1
            and shortfall.are_valid(self._extra_arrays["shortfalls"])
        )


class IBLDS(RowLearner):
    """Instance-based learning on data streams, after Beringer and Hüllermeier (2007).

    With `task="regression"` it runs IBLStreams, after Shaker and Hüllermeier (2012). Takes the
    fields of `IbldsSettings` as keyword arguments.
    """

    name = "iblds"
    settings_type = IbldsSettings
    model_type, regression_type = IbldsModel, IblStreams
