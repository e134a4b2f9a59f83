"""Wraps the built-in learners as scikit-learn estimators, which learn the rows of X in order."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from iblds.core.weights import checked_weight
from iblds.features.targets import speller
from iblds.learners.batch import Predictions
from iblds.learners.blend import Blend, BlendSettings
from iblds.learners.facade import Learner
from iblds.learners.hybrid.model import Hybrid, HybridSettings
from iblds.learners.iblds import IBLDS, IbldsSettings
from iblds.learners.rows.learner import RowLearner
from iblds.limits import Limits
from iblds.sources.frames import column_values
from iblds.wire.fields import category_of

__all__ = ["BlendClassifier", "HybridClassifier", "HybridRegressor", "IBLDSClassifier"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of the scikit-learn estimators, which turns the rows of X into features.

    In a data frame, columns of text, booleans or pandas categories are categorical.
    """

    learner_: Learner
    __metadata_request__fit: ClassVar = {"sample_weight": None}

    def fit(self, X: Any, y: Any, **params: Any) -> Any:
        """Starts afresh. `params` are those of `partial_fit`, such as `sample_weight`.

        To scikit-learn, a named `sample_weight` promises that a weight equals repeated rows in any
        order. That cannot hold for a learner that follows the order of its rows.
        """
        self.__dict__.pop("learner_", None)
        return self.partial_fit(X, y, **params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _examples(self, X: Any, y: Any) -> tuple[list[dict[str, Any]], NDArray[Any]]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        rows = list(self._rows(X, reset=not hasattr(self, "learner_")))
        y = column_or_1d(y, warn=True)
        check_consistent_length(rows, y)
        return rows, y

    def _weights(self, sample_weight: Any, count: int) -> list[float] | None:
        if sample_weight is None:
            return None
        weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        if weights.shape != (count,):
            raise ValueError(f"sample_weight has the shape {weights.shape}, not ({count},)")
        if not (weights.any() or hasattr(self, "learner_")):
            raise ValueError("sample_weight is zero for all rows, so there is nothing to learn")
        return list(map(checked_weight, weights.astype(float).tolist()))

    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self, "learner_")
        batch = self.learner_.new_batch()
        for row in self._rows(X, reset=False):
            batch.add_query(row)
        return batch.run()

    def _rows(self, X: Any, *, reset: bool) -> Iterator[dict[str, Any]]:
        if hasattr(X, "iloc") and X.ndim == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
            values = zip(*(_feature_values(X.iloc[:, i]) for i in range(X.shape[1])), strict=True)
        else:
            values = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan").tolist()
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return (dict(zip(names, row, strict=True)) for row in values)


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """The base class of the scikit-learn classifiers. Each subclass names its learner type."""

    _learner_type: ClassVar[type[RowLearner]]
    classes_: NDArray[Any]

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns the rows in order. `classes` is optional, since any call may add a class."""
        is_first = not hasattr(self, "learner_")
        rows, y = self._examples(X, y)
        weights = self._weights(sample_weight, len(rows))
        check_classification_targets(y)
        known = [y, *([] if classes is None else [classes]), *([] if is_first else [self.classes_])]
        self.classes_ = unique_labels(*known)
        if is_first:
            self.learner_ = self._learner_type(**self.get_params())
        self.learner_.test_then_train(rows, y.tolist(), weights)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predicts the most probable class of each row.

        A tie goes to the first class, as scikit-learn expects, and not to the nearest neighbour's.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        learner_proba: Any = self._predictions(X).proba
        proba = np.zeros((len(learner_proba), len(self.classes_)))
        # The learner strips the spaces around a label, and `classes_` keeps them.
        spelled = speller(self.classes_.tolist())
        columns = np.searchsorted(self.classes_, list(map(spelled, self.learner_.classes)))
        proba[:, columns] = learner_proba
        return proba


class IBLDSClassifier(_Classifier):
    """`iblds.IBLDS` as a scikit-learn classifier, with the same settings."""

    _learner_type = IBLDS

    def __init__(
        self,
        *,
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
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})


class BlendClassifier(_Classifier):
    """`iblds.Blend` as a scikit-learn classifier, with the same settings."""

    _learner_type = Blend

    def __init__(
        self,
        *,
        size: int = BlendSettings.size,
        lag: int = BlendSettings.lag,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.lag, self.limits = size, lag, limits


class HybridClassifier(_Classifier):
    """`iblds.Hybrid` as a scikit-learn classifier, with the same settings."""

    _learner_type = Hybrid

    def __init__(
        self,
        *,
        size: int = HybridSettings.size,
        window: int = HybridSettings.window,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.window, self.limits = size, window, limits


class HybridRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`iblds.Hybrid` as a scikit-learn regressor, with the same settings."""

    def __init__(
        self,
        *,
        size: int = HybridSettings.size,
        window: int = HybridSettings.window,
        limits: Limits | None = None,
    ) -> None:
        self.size, self.window, self.limits = size, window, limits

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows, y = self._examples(X, y)
        weights = self._weights(sample_weight, len(rows))
        if not hasattr(self, "learner_"):
            self.learner_ = Hybrid(task="regression", **self.get_params())
        self.learner_.test_then_train(rows, y.astype(float).tolist(), weights)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return np.array(self._predictions(X).y, float)


def _feature_values(column: Any) -> list[Any]:
    values = column_values(column)
    if column.dtype.name == "category":
        return [category_of("", value) for value in values]
    return values
