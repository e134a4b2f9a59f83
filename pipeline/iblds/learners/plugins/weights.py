"""Finds out how a user's model takes the weight of an example."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any


def weight_parameter_of(model: Any) -> Parameter | None:
    """Returns the weight parameter of `learn_one`, or that of a River pipeline's last step."""
    if not getattr(model, "takes_weights", True):
        return None
    if isinstance(steps := getattr(model, "steps", None), Mapping) and steps:
        last_step = list(steps.values())[-1]
        return weight_parameter(model.learn_one) or weight_parameter_of(last_step)
    return weight_parameter(getattr(model, "learn_one", None))


def weight_parameter(method: Callable[..., Any] | None) -> Parameter | None:
    try:
        parameters = signature(method).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):  # compiled code may have no signature
        return None
    return parameters.get("w") or parameters.get("sample_weight")
