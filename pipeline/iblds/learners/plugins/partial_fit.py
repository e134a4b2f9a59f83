"""Adapts a scikit-learn estimator that has `partial_fit` to the `Model` protocol.

Checkpoints hold pickles of the classes here, so their module, names and attributes must not change.
"""

import warnings
import zlib
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_regressor

from iblds.core.model import TaskKind
from iblds.core.values import Features, Target, class_key
from iblds.errors import SettingsError
from iblds.learners.plugins.weights import weight_parameter

# `partial_fit` accepts no new column or class. When one appears, a new estimator is fitted on this
# many of the latest examples.
REPLAYED_EXAMPLES = 1_000
# The number of one-hot columns of a categorical feature. Its first categories get one column each,
# and later ones are hashed into the same columns.
CATEGORY_COLUMNS = 64


class PartialFitModel:
    """A `Model` that trains a scikit-learn estimator with `partial_fit`, one example at a time."""

    takes_text = False  # as one-hot columns, texts that never recur would only be noise

    def __init__(self, estimator: Any, task: TaskKind) -> None:
        name = type(estimator).__name__
        if hasattr(estimator, "n_features_in_"):
            raise SettingsError(f"the {name} is already fitted: return an unfitted estimator")
        if is_regressor(estimator) != (task == "regression"):
            needed = "regression" if is_regressor(estimator) else "classification"
            raise SettingsError(f"{name} needs --task {needed}")
        self._blank, self._is_regressor = clone(estimator), task == "regression"
        if self._blank.get_params().get("random_state", 0) is None:
            self._blank.set_params(random_state=0)  # a replay must give the same model
        self._fitted: Any = None
        self._labels: list[Target] = []
        self._vectors = Vectors()
        self._latest: deque[tuple[Any, ...]] = deque(maxlen=REPLAYED_EXAMPLES)
        """Each example's features and target, and then its weight unless that is 1."""

    @property
    def takes_weights(self) -> bool:
        return weight_parameter(self._blank.partial_fit) is not None

    def learn_one(self, x: Features, y: Target, w: float = 1.0) -> None:
        labels = self._labels
        if not self._is_regressor and class_key(y) not in map(class_key, labels):
            labels = [*labels, y]
        target = (
            float(y) if self._is_regressor else list(map(class_key, labels)).index(class_key(y))
        )
        example = (x, target) if w == 1 else (x, target, w)
        self._vectors.observe(x)
        if self._vectors.width and len(labels) != 1:
            fitted, examples = self._fitted, [example]
            if (
                fitted is None
                or labels != self._labels
                or fitted.n_features_in_ != self._vectors.width
            ):
                fitted, examples = clone(self._blank), [*self._latest, *examples]
            options: dict[str, Any] = {} if self._is_regressor else {"classes": range(len(labels))}
            weights = [rest[0] if rest else 1.0 for _, _, *rest in examples]
            if set(weights) != {1} and (taken := weight_parameter(fitted.partial_fit)):
                options[taken.name] = np.array(weights)
            rows = np.array([self._vectors.of(features) for features, *_ in examples])
            with warnings.catch_warnings(action="ignore"):
                fitted.partial_fit(rows, [value for _, value, *_ in examples], **options)
            self._fitted = fitted
        self._labels = labels
        self._latest.append(example)

    def predict_one(self, x: Features) -> Target | None:
        if self._fitted is None:
            return self._labels[0] if self._labels else None
        (prediction,) = self._predict_with(self._fitted.predict, x)
        return float(prediction) if self._is_regressor else self._labels[int(prediction)]

    def predict_proba_one(self, x: Features) -> dict[Target, float]:
        if not hasattr(self._blank, "predict_proba"):
            raise NotImplementedError
        if self._fitted is None:
            return dict.fromkeys(self._labels[:1], 1.0)
        (proba,) = self._predict_with(self._fitted.predict_proba, x)
        # Naive Bayes returns NaN until the features have some variance.
        return dict(zip(self._labels, proba, strict=True)) if np.isfinite(proba).all() else {}

    def _predict_with(self, method: Any, x: Features) -> Any:
        with np.errstate(all="ignore"):
            return method(self._vectors.of(x)[None, : self._fitted.n_features_in_])


class Vectors:
    """Encodes features as vectors. Text is one-hot, and a missing number becomes its mean."""

    def __init__(self) -> None:
        self.width = 0
        self._starts: dict[str, int] = {}
        self._sums: dict[str, tuple[float, int]] = {}
        self._categories: dict[str, dict[object, int]] = {}

    def observe(self, x: Features) -> None:
        for name, value in sorted(x.items()):
            is_number = isinstance(value, float)
            if name not in self._starts:
                self._starts[name] = self.width
                self.width += 1 if is_number else CATEGORY_COLUMNS
            if is_number:
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value, count + 1
            elif len(known := self._categories.setdefault(name, {})) < CATEGORY_COLUMNS:
                known.setdefault(value, len(known))

    def of(self, x: Features) -> NDArray[np.float64]:
        vector = np.zeros(self.width)
        for name, (total, count) in self._sums.items():
            vector[self._starts[name]] = x.get(name, total / count)
        for name in self._categories.keys() & x.keys():
            known = self._categories[name]
            if x[name] in known:
                vector[self._starts[name] + known[x[name]]] = 1
            elif len(known) == CATEGORY_COLUMNS:
                vector[self._starts[name] + zlib.crc32(str(x[name]).encode()) % len(known)] = 1
        return vector
