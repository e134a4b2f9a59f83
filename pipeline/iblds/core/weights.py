"""Validates the weight of an example, which says how much it counts relative to the others."""

from typing import Annotated, TypeAlias

import msgspec

from iblds.core.values import plain
from iblds.errors import InvalidInputError, quoted

# A weight must fit in single precision.
MAX_WEIGHT = 1e30
# A smaller propensity would give single events more weight than a model takes.
MIN_PROPENSITY = 0.001
# msgspec leaves a default out of a message only if it is this very object.
UNIT_WEIGHT = CERTAIN = 1.0

Weight: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=MAX_WEIGHT)]
Propensity: TypeAlias = Annotated[float, msgspec.Meta(ge=MIN_PROPENSITY, le=1)]
"""The chance that a job which blocks lets an event through, so that the event can get a label."""


def checked_weight(weight: object, what: str = "the weight") -> float:
    if type(weight) is not float:
        weight = plain(weight)
    if type(weight) is bool or not isinstance(weight, int | float) or not 0 <= weight <= MAX_WEIGHT:
        raise InvalidInputError(
            f"{what} must be a number from 0 to {MAX_WEIGHT}, not {quoted(weight)}"
        )
    return UNIT_WEIGHT if weight == 1 else float(weight)
