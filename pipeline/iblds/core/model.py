"""What a model has to offer, and what it may."""

from typing import Literal, Protocol, TypeAlias, runtime_checkable

import msgspec

from iblds.core.values import Features, Identifier, Target

TaskKind: TypeAlias = Literal["classification", "regression"]


@runtime_checkable
class Model(Protocol):
    """Anything that learns one example at a time. Its answers must follow from its examples alone.

    `x` has been checked: it maps names to finite numbers, text or booleans, a feature keeps its
    kind, and missing values are left out. These abilities are used where a model has them:

    - `predict_proba_one(x)` gives a probability for each label.
    - `explain_one(x)` gives a list of `Neighbor`.
    - `size` counts what it keeps, and `shifts` the changes that it has detected.
    - `to_bytes()` saves it, and `from_bytes(data)` returns the model that was saved.
    """

    def learn_one(self, x: Features, y: Target) -> object: ...

    def predict_one(self, x: Features) -> Target | None:
        """A label or a number. None while it has no answer."""


class Neighbor(msgspec.Struct, frozen=True):
    """A stored case behind an answer."""

    id: Identifier | None
    y: Target
    distance: float
    age: int
    """Examples learned since this one."""
    x: dict[str, float | str]


class Effect(msgspec.Struct, frozen=True):
    """What one feature's value did to an answer."""

    feature: str
    value: float | str
    effect: float
    """On the number, or on the probability of the likeliest class, against usual values."""
