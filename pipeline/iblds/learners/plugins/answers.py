"""Asking a user's model, and making sure that what it says can be scored and sent."""

from math import isclose
from typing import Any, NamedTuple

import msgspec

from iblds.core.model import Model, Neighbor, TaskKind
from iblds.core.values import Features, Label, Target, class_key, plain
from iblds.errors import InvalidInputError, quoted
from iblds.features.targets import Classes, checked_target
from iblds.learners.plugins.guard import guarded
from iblds.limits import Limits
from iblds.wire.messages import encode


class Prediction(NamedTuple):
    y: Target | None = None
    proba: list[tuple[Label, float]] | None = None


def predict(
    model: Model, x: Features, task: TaskKind, classes: Classes, limits: Limits
) -> Prediction:
    def checked(answer: object) -> Any:
        try:
            target = checked_target(answer, task, limits)
        except InvalidInputError as error:
            hint = "; a regressor needs --task regression" * (task == "classification")
            raise InvalidInputError(f"the model's answer is unusable: {error}{hint}") from None
        return _as_taught(target, classes)

    y = guarded(InvalidInputError, "the model's predict_one", model.predict_one, dict(x))
    y, shares = None if y is None else checked(y), None
    if task == "classification" and hasattr(model, "predict_proba_one"):
        shares = guarded(InvalidInputError, "the model's predict_proba_one", _shares, model, x)
    if shares and not any(share for _, share in shares):
        shares = []  # River's way to say that it has no idea
    if shares and not _is_distribution([share for _, share in shares]):
        raise InvalidInputError(f"the model's probabilities do not add up to 1: {quoted(shares)}")
    proba = None if shares is None else [(checked(label), share) for label, share in shares]
    return Prediction(y, proba)


def explain(model: Model, x: Features) -> list[Neighbor]:
    def neighbors() -> list[Neighbor]:
        found = encode(list(model.explain_one(dict(x))))  # type: ignore[attr-defined]
        return msgspec.msgpack.decode(found, type=list[Neighbor])

    if not hasattr(model, "explain_one"):
        return []
    return guarded(InvalidInputError, "the model's explain_one", neighbors)  # type: ignore[no-any-return]


def count(model: Model, name: str) -> int | None:
    """An optional count. Another attribute of that name is none."""
    try:
        value = plain(guarded(InvalidInputError, name, getattr, model, name, None))
    except InvalidInputError:
        return None
    return value if type(value) is int and 0 <= value < 2**63 else None


def _shares(model: Any, x: Features) -> list[tuple[object, float]] | None:
    try:
        return [(label, float(share)) for label, share in model.predict_proba_one(dict(x)).items()]
    except NotImplementedError:  # River's classifiers all have the method
        return None


def _is_distribution(shares: list[float]) -> bool:
    return min(shares) >= 0 and isclose(sum(shares), 1, abs_tol=1e-3)


def _as_taught(label: Target, classes: Classes) -> Target:
    """Binary models answer True and False, also where they were taught 1 and 0."""
    is_taught_integers = 0 in classes.codes or 1 in classes.codes
    if isinstance(label, bool) and class_key(label) not in classes.codes and is_taught_integers:
        return int(label)
    return label
