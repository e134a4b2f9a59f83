"""Tests the River and scikit-learn adapters, including each library's estimator checks."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, metrics, preprocessing
from sklearn.utils.estimator_checks import parametrize_with_checks

from iblds import IBLDS, Blend
from iblds.adapters import river, sklearn

CLASSIFIERS = ["IBLDSClassifier", "BlendClassifier", "HybridClassifier"]
EACH_CLASSIFIER = pytest.mark.parametrize("name", CLASSIFIERS)


@pytest.mark.parametrize("name", [*CLASSIFIERS, "HybridRegressor"])
@pytest.mark.slow
def test_rivers_own_checks(name):
    checks.check_estimator(getattr(river, name)())


@EACH_CLASSIFIER
def test_inside_a_river_pipeline(name):
    model = preprocessing.StandardScaler() | getattr(river, name)()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.85
    )


@parametrize_with_checks([getattr(sklearn, name)() for name in [*CLASSIFIERS, "HybridRegressor"]])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@EACH_CLASSIFIER
def test_partial_fit_on_a_data_frame(name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": pd.array(rng.random(600), "Float64"),
            "colour": rng.choice(["red", "teal"], 600),
            "zip": pd.Categorical(rng.choice([10, 20], 600)),
        }
    )
    y = np.where((frame["size"] > 0.5) & (frame["colour"] == "red"), "loud", "calm")
    frame.loc[::50, ["size", "colour"]] = None
    whole, pieces = getattr(sklearn, name)().fit(frame[:500], y[:500]), getattr(sklearn, name)()
    for start in range(0, 500, 100):
        pieces.partial_fit(frame[start : start + 100], y[start : start + 100])
    assert pieces.learner_.to_bytes() == whole.learner_.to_bytes()
    assert whole.score(frame[500:], y[500:]) > 0.9
    assert whole.learner_.feature_kinds() == {
        "colour": "categorical",
        "size": "numeric",
        "zip": "categorical",
    }


@pytest.mark.parametrize(
    ("name", "learner_type"), [("IBLDSClassifier", IBLDS), ("BlendClassifier", Blend)]
)
def test_the_adapters_have_every_setting(name, learner_type):
    settings = asdict(learner_type().settings) | {"limits": None}
    assert getattr(sklearn, name)().get_params() == getattr(river, name)()._get_params() == settings


def test_labels_that_start_with_a_space_keep_their_columns():
    x, y = np.arange(30.0)[:, None], [" >50K"] * 10 + [" <=50K"] * 10 + ["unknown"] * 10
    model = sklearn.IBLDSClassifier().fit(x, y)
    assert model.predict(x[[0, 15, 29]]).tolist() == [" >50K", " <=50K", "unknown"]
