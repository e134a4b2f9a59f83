"""Wraps the built-in learners as River estimators. Needs the extra `river`."""

from typing import Any

from river import base

from iblds.learners.blend import Blend, BlendSettings
from iblds.learners.facade import Learner
from iblds.learners.hybrid.model import Hybrid, HybridSettings
from iblds.learners.iblds import IBLDS, IbldsSettings
from iblds.limits import Limits

__all__ = ["BlendClassifier", "HybridClassifier", "HybridRegressor", "IBLDSClassifier"]


class _Classifier(base.Classifier):
    """The base class of the River classifiers, which delegates to a `Learner`.

    Subclasses store each argument of `__init__` under its own name, because River reads it back
    from there.
    """

    _learner: Learner

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        self._learner.learn_one(x, y, w=w)

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        return self._learner.predict_one(x)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        return self._learner.predict_proba_one(x)


class IBLDSClassifier(_Classifier):
    """`iblds.IBLDS` as a River classifier, with the same settings."""

    def __init__(
        self,
        k: int = IbldsSettings.k,
        k_cand: int = IbldsSettings.k_cand,
        k_test: int = IbldsSettings.k_test,
        shift_threshold: float = IbldsSettings.shift_threshold,
        confidence: float = IbldsSettings.confidence,
        history: int = IbldsSettings.history,
        recent: int = IbldsSettings.recent,
        max_size: int = IbldsSettings.max_size,
        index: str = IbldsSettings.index,
        limits: Limits | None = None,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name != "self"}
        vars(self).update(settings)
        self._learner = IBLDS(**settings)


class BlendClassifier(_Classifier):
    """`iblds.Blend` as a River classifier, with the same settings."""

    def __init__(
        self,
        size: int = BlendSettings.size,
        lag: int = BlendSettings.lag,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.lag, self.limits = size, lag, limits
        self._learner = Blend(size=size, lag=lag, limits=limits)


class HybridClassifier(_Classifier):
    """`iblds.Hybrid` as a River classifier, with the same settings."""

    def __init__(
        self,
        size: int = HybridSettings.size,
        window: int = HybridSettings.window,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.window, self.limits = size, window, limits
        self._learner = Hybrid(size=size, window=window, limits=limits)


class HybridRegressor(base.Regressor):
    """`iblds.Hybrid` as a River regressor, with the same settings.

    Like River's own regressors, it predicts 0 until it has learned an example.
    """

    def __init__(
        self,
        size: int = HybridSettings.size,
        window: int = HybridSettings.window,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.window, self.limits = size, window, limits
        self._learner = Hybrid(task="regression", size=size, window=window, limits=limits)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        self._learner.learn_one(x, y, w=w)

    def predict_one(self, x: dict[Any, Any]) -> Any:
        return self._learner.predict_one(x) or 0.0
