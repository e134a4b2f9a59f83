"""Models as users write them, outside the project."""

import json
import random
from collections import Counter

from river import linear_model, preprocessing, tree
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB

from iblds import IBLDS, Neighbor


def scaled_tree():
    return preprocessing.StandardScaler() | tree.HoeffdingTreeClassifier(grace_period=50)


def logistic():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def linear():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def sgd():
    return SGDClassifier()


def bayes():
    return GaussianNB()


def sgd_regressor():
    return SGDRegressor()


def tuned():
    return IBLDS(k=3)


class Majority:
    """Saves itself, and has every optional ability. It fails on the feature `poison`."""

    shifts = 0

    def __init__(self, step=1):
        self.step, self.counts = step, Counter()

    def learn_one(self, x, y):
        if x.get("poison") == "learn":
            self.counts["half done"] += not self.counts
            raise KeyError("poisoned")
        self.counts[y] += self.step

    def predict_one(self, x):
        if x.get("poison") == "predict":
            raise SystemExit
        return [] if x.get("poison") == "answer" else self.counts.most_common(1)[0][0]

    def predict_proba_one(self, x):
        total = 1 if x.get("poison") == "proba" else self.counts.total()
        return {label: count / total for label, count in (+self.counts).items()}

    def explain_one(self, x):
        if x.get("poison") == "explain":
            return [object()]
        return [Neighbor(None, label, 0.0, 0, {}) for label in self.counts]

    @property
    def size(self):
        return len(+self.counts)

    def to_bytes(self):
        return json.dumps(list((+self.counts).items())).encode()

    def from_bytes(self, data):
        self.counts = Counter(dict(json.loads(data)))
        return self


class Moody(Majority):
    def predict_one(self, x):
        return random.random() > 0.5


class Impressionable(Majority):
    def explain_one(self, x):
        self.counts[1] += 1
        return []


class Forgetful(Majority):
    def from_bytes(self, data):
        return Forgetful()


class Stubborn:
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return 1


class Unpicklable(Stubborn):
    def __init__(self):
        self.rule = lambda x: 1


THE_ONLY_ONE = Majority()


def singleton():
    return THE_ONLY_ONE
