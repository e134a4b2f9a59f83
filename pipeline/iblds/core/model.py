"""Defines the protocol that a model implements, and the types of its explanations."""

from typing import Literal, Protocol, TypeAlias, runtime_checkable

import msgspec

from iblds.core.values import Features, Identifier, Target

TaskKind: TypeAlias = Literal["classification", "regression"]


@runtime_checkable
class Model(Protocol):
    """A model that learns one example at a time. Predictions must depend only on its examples.

    `x` is already validated: it maps names to finite numbers, text or booleans, each feature stays
    numeric or categorical, and missing values are left out. These members are optional:

    - `predict_proba_one(x)` gives a probability for each label.
    - A parameter `w` or `sample_weight` of `learn_one` gets the example's weight.
    - `explain_one(x)` gives a list of `Neighbor`.
    - `takes_text = False` leaves out the fields of `--text`, which otherwise come as they are.
    - `size` counts the stored cases, and `shifts` counts the concept shifts detected.
    - `to_bytes()` saves the model, and `from_bytes(data)` returns the model that was saved.
    """

    def learn_one(self, x: Features, y: Target) -> object: ...

    def predict_one(self, x: Features) -> Target | None:
        """Returns a label or a number, or None if the model cannot predict yet."""


class Neighbor(msgspec.Struct, frozen=True):
    """A stored case near a query, returned to explain a prediction."""

    id: Identifier | None
    y: Target
    distance: float
    age: int
    """The number of examples learned since this case."""
    x: dict[str, float | str]


class Effect(msgspec.Struct, frozen=True):
    """The contribution of one feature's value to a prediction."""

    feature: str
    value: float | str
    effect: float
    """How far the value moved the prediction, compared with typical values of the feature.

    In classification, this is the change in the probability of the positive class, or with none, of
    the likeliest class. For a text field, `value` is one of its words, and the comparison is with
    the text without that word.
    """
