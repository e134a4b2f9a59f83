"""Gets predictions from a user's model, and validates them so that they can be scored and sent."""

from math import isclose
from typing import Any, NamedTuple

import msgspec

from iblds.core.model import Model, Neighbor, TaskKind
from iblds.core.values import Features, Label, Target, plain
from iblds.errors import InvalidInputError, quoted
from iblds.features.targets import Classes, checked_target
from iblds.learners.plugins.guard import guarded
from iblds.limits import Limits
from iblds.wire.messages import encode


class Prediction(NamedTuple):
    """One validated prediction of a user's model, with its class probabilities if it has any."""

    y: Target | None = None
    proba: list[tuple[Label, float]] | None = None


def predict(
    model: Model, x: Features, task: TaskKind, classes: Classes, limits: Limits
) -> Prediction:
    def checked(output: object) -> Any:
        try:
            target = checked_target(output, task, limits)
        except InvalidInputError as error:
            hint = "; a regressor needs --task regression" if task == "classification" else ""
            raise InvalidInputError(f"the model's prediction is invalid: {error}{hint}") from None
        # A binary model may answer True or False, even if it was trained on 1 and 0.
        return target if isinstance(target, float) else classes.spelled(target)

    y = guarded(InvalidInputError, "the model's predict_one", model.predict_one, dict(x))
    y, pairs = None if y is None else checked(y), None
    if task == "classification" and hasattr(model, "predict_proba_one"):
        pairs = guarded(
            InvalidInputError, "the model's predict_proba_one", _probabilities, model, x
        )
    if pairs and not any(p for _, p in pairs):
        pairs = []  # River returns all zeros when it cannot predict
    if pairs and not _is_distribution([p for _, p in pairs]):
        raise InvalidInputError(f"the model's probabilities do not add up to 1: {quoted(pairs)}")
    proba = None if pairs is None else [(checked(label), p) for label, p in pairs]
    return Prediction(y, proba)


def explain(model: Model, x: Features) -> list[Neighbor]:
    """Returns the model's validated neighbours for `x`, or none if it has no `explain_one`."""

    def neighbors() -> list[Neighbor]:
        encoded = encode(list(model.explain_one(dict(x))))  # type: ignore[attr-defined]
        return msgspec.msgpack.decode(encoded, type=list[Neighbor])

    if not hasattr(model, "explain_one"):
        return []
    return guarded(InvalidInputError, "the model's explain_one", neighbors)  # type: ignore[no-any-return]


def count(model: Model, name: str) -> int | None:
    """Reads an optional counter such as `size`. Returns None if it is missing or not a count."""
    try:
        value = plain(guarded(InvalidInputError, name, getattr, model, name, None))
    except InvalidInputError:
        return None
    return value if type(value) is int and 0 <= value < 2**63 else None


def _probabilities(model: Any, x: Features) -> list[tuple[object, float]] | None:
    try:
        return [(label, float(p)) for label, p in model.predict_proba_one(dict(x)).items()]
    except NotImplementedError:  # every River classifier has the method, even if unsupported
        return None


def _is_distribution(probabilities: list[float]) -> bool:
    return min(probabilities) >= 0 and isclose(sum(probabilities), 1, abs_tol=1e-3)
