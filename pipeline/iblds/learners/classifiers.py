"""The second paper's five classifiers, each fitted anew to a whole reference set."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from iblds.search.arrays import Doubles, Ints

ClassifierName = Literal["nn", "lda", "qda", "tree", "bayes"]
# A class with fewer objects than features has a singular covariance, which would leave a
# quadratic classifier at chance. Both discriminants shrink theirs towards a sphere by this much.
SHRINKAGE = 0.1


class Embedding:
    """Numbers scaled to the reference set's range, categories one-hot, gaps at the mean."""

    def __init__(self, values: Doubles, categorical: list[int]) -> None:
        self._numeric = [at for at in range(values.shape[1]) if at not in categorical]
        self._codes = [(at, np.unique(values[:, at])) for at in categorical]
        plain = self._spread(values)
        highest, lowest = np.fmax.reduce(plain), np.fmin.reduce(plain)
        # Columns that do not vary are dropped, and so are those that no stored case has yet.
        self._used = highest > lowest
        self._lowest, self._range = lowest[self._used], (highest - lowest)[self._used]
        self._means = np.nanmean((plain[:, self._used] - self._lowest) / self._range, axis=0)

    def __call__(self, values: Doubles) -> Doubles:
        scaled = (self._spread(values)[:, self._used] - self._lowest) / self._range
        return np.asarray(np.where(np.isnan(scaled), self._means, scaled.clip(-1e6, 1e6)))

    def _spread(self, values: Doubles) -> Doubles:
        one_hot = [values[:, [at]] == codes for at, codes in self._codes]
        return np.hstack([values[:, self._numeric], *one_hot])


class Fitted:
    def __init__(
        self, name: ClassifierName, values: Doubles, labels: Ints, categorical: list[int]
    ) -> None:
        """Takes the cases youngest first, so that the younger wins among equal distances."""
        self._embed = Embedding(values, categorical)
        self._points, self._labels = self._embed(values), labels
        self._model = None if name == "nn" else _fit(name, self._points, labels)

    def predict(self, values: Doubles, shares: Doubles) -> None:
        """Adds each row's class probabilities to `shares`."""
        if self._model is not None:
            with np.errstate(all="ignore"):
                found = self._model.predict_proba(self._embed(values))
            if np.isfinite(found).all():
                shares[:, self._model.classes_] += found
                return
        for row, own in zip(values, shares, strict=True):
            own[self._labels[self.squared_distances(row).argmin()]] += 1

    def squared_distances(self, row: Doubles) -> Doubles:
        return np.asarray(((self._points - self._embed(row[None])) ** 2).sum(axis=1))


def _fit(name: ClassifierName, points: Doubles, labels: Ints) -> Any:
    """None where the set is too small or too uniform for this classifier: 1-NN then stands in."""
    if points.shape[1] == 0 or len(np.unique(labels)) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _makers()[name]().fit(points, labels)
        except (ValueError, np.linalg.LinAlgError):
            return None


def _makers() -> dict[str, Callable[[], Any]]:
    from sklearn import discriminant_analysis as discriminant
    from sklearn.naive_bayes import GaussianNB
    from sklearn.tree import DecisionTreeClassifier

    return {
        "lda": lambda: discriminant.LinearDiscriminantAnalysis("lsqr", shrinkage=SHRINKAGE),
        "qda": lambda: discriminant.QuadraticDiscriminantAnalysis(
            solver="eigen", shrinkage=SHRINKAGE
        ),
        "tree": lambda: DecisionTreeClassifier(random_state=0),
        "bayes": GaussianNB,
    }
