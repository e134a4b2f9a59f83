"""Defines the events of a stream, independent of the file or topic that they came from."""

from typing import Annotated, Any, TypeAlias

import msgspec

from iblds.core.values import Identifier, Label, Target
from iblds.core.weights import CERTAIN, UNIT_WEIGHT, Propensity, Weight

Milliseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
"""A time in milliseconds since the Unix epoch."""


class Truth(msgspec.Struct, frozen=True, omit_defaults=True):
    """The ground truth that a synthetic source reports for the moment after an example."""

    drift: float | None = None
    """The share of the instance space whose label changed over the last 10 steps."""
    tests: list[tuple[dict[str, Any], Label]] = []
    """New test points drawn from the whole instance space, with noise-free labels."""


class ServedAnswer(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The prediction that a learner served for an event before the label was known."""

    y: Target | None
    proba: dict[str, float]
    learner: str
    examples: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    """The number of examples that the model had learned when it made the prediction."""
    upper: float | None = None
    lower: float | None = None
    """The bounds of the prediction interval, in regression."""
    quantiles: dict[str, float] | None = None
    threshold: float | None = None
    expected_value: float | None = None
    blocked: bool = False
    explored: bool = False
    propensity: Propensity | None = None
    """The fields from `threshold` to `propensity` repeat the decision in the answer."""
    model_version: str | None = None
    is_shadow: bool = False
    """Whether a shadow gave the answer, so that nobody acted on it."""


class Example(msgspec.Struct, omit_defaults=True, gc=False):
    """The features `x` and the target `y` that a model is tested on and then learns."""

    x: dict[str, Any]
    y: Target | None = None
    id: Identifier | None = None
    truth: Truth | None = None
    served: ServedAnswer | None = None
    time_ms: Milliseconds | None = None
    """When the event happened, which is the earliest time that it could be predicted."""
    labelled_ms: Milliseconds | None = None
    """When the label became known."""
    also_served: tuple[ServedAnswer, ...] = ()
    """The predictions that other learners served for the same event."""
    is_history: bool = False
    """Whether it belongs to the history that a relay releases at a job's first start."""
    weight: Weight = UNIT_WEIGHT
    """How much it counts, relative to the other examples. At 0 it is predicted and not learned."""
    propensity: Propensity = CERTAIN
    """It is below 1 for an explored event, whose `weight` has already been divided by it."""


class ProvisionalExample(msgspec.Struct, omit_defaults=True, gc=False):
    """An event that still waits, in a job with a default label. Its `Example` follows later.

    One is sent when the event happens, with the default label, and one for each other label.
    """

    x: dict[str, Any]
    y: Target
    id: Identifier
    time_ms: Milliseconds
    labelled_ms: Milliseconds | None = None
    """When the label was reported, or None for the default label."""
    incomplete_until_ms: Milliseconds | None = None
    """The labels of the events up to this time may have been lost."""
    weight: Weight = UNIT_WEIGHT
    propensity: Propensity = CERTAIN


class Query(msgspec.Struct, omit_defaults=True, gc=False):
    """A request for a prediction.

    With `await_label`, the query becomes an example when a label with its id arrives.
    """

    id: Identifier | None
    x: dict[str, Any]
    explain: bool = False
    await_label: bool = False
    time_ms: Milliseconds | None = None
    """The event's time, for its entity features and the budget, if `x` no longer holds it."""
    weight: Weight = UNIT_WEIGHT
    """The weight of the example that the query becomes."""
    reasons: bool = False
    """Asks for the effects of its features. `explain` also lists the nearest stored cases."""


class Served(msgspec.Struct, frozen=True, omit_defaults=True):
    """A query's features, together with the prediction served and the learner that made it."""

    x: dict[str, Any]
    y: Target | None
    learner: str
    time_ms: Milliseconds | None = None
    upper: float | None = None
    lower: float | None = None
    weight: Weight = UNIT_WEIGHT
    quantiles: dict[str, float] | None = None
    explored: bool = False
    is_scored: bool = True
    """False for a blocked query if the job explores, since explored queries then represent it."""
    propensity: Propensity = CERTAIN


class WaitingQuery(msgspec.Struct, frozen=True):
    """An answered query that waits for its `LateLabel`. The two are joined into an example."""

    id: Identifier
    awaiting: Served


class LateLabel(msgspec.Struct, frozen=True):
    """A label that arrives separately from its features, and is joined to them by id."""

    id: Identifier
    y: Target


class LateAnswer(msgspec.Struct, frozen=True):
    """A served prediction that arrived after its example was written, and is only scored."""

    id: Identifier
    y: Target
    served: ServedAnswer
    also_served: tuple[ServedAnswer, ...] = ()
    weight: Weight = UNIT_WEIGHT


Event: TypeAlias = Example | ProvisionalExample | WaitingQuery | LateLabel | LateAnswer
"""An entry in a model's log."""
