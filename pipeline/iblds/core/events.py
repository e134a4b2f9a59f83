"""What can happen to a stream, whichever file or topic it came from."""

from typing import Annotated, Any, TypeAlias

import msgspec

from iblds.core.values import Identifier, Label, Target

Milliseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
"""Since 1970."""


class Truth(msgspec.Struct, frozen=True, omit_defaults=True):
    """What only a synthetic stream knows about the moment after one of its examples."""

    drift: float | None = None
    """The share of the instance space whose label changed over the last 10 steps."""
    tests: list[tuple[dict[str, Any], Label]] = []
    """Fresh points from the whole instance space, with labels free of noise."""


class ServedAnswer(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a learner said of an event, before its label was known."""

    y: Target | None
    proba: dict[str, float]
    learner: str
    examples: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    """How many the model had learned then."""
    upper: float | None = None


class Example(msgspec.Struct, omit_defaults=True, gc=False):
    x: dict[str, Any]
    y: Target | None = None
    id: Identifier | None = None
    truth: Truth | None = None
    served: ServedAnswer | None = None
    time_ms: Milliseconds | None = None
    """When it happened, and could be asked about."""
    labelled_ms: Milliseconds | None = None
    """When its label became known."""
    also_served: tuple[ServedAnswer, ...] = ()
    """By other learners than that of `served`."""


class Query(msgspec.Struct, omit_defaults=True, gc=False):
    id: Identifier | None
    x: dict[str, Any]
    explain: bool = False
    await_label: bool = False


class Served(msgspec.Struct, frozen=True, omit_defaults=True):
    """A query's features, the answer that it got, and which learner gave that."""

    x: dict[str, Any]
    y: Target | None
    learner: str
    time_ms: Milliseconds | None = None
    upper: float | None = None


class WaitingQuery(msgspec.Struct, frozen=True):
    """The first half of an example whose label comes later."""

    id: Identifier
    awaiting: Served


class LateLabel(msgspec.Struct, frozen=True):
    id: Identifier
    y: Target


class LateAnswer(msgspec.Struct, frozen=True):
    """An answer to score, whose example went into the log without it."""

    id: Identifier
    y: Target
    served: ServedAnswer
    also_served: tuple[ServedAnswer, ...] = ()


Event: TypeAlias = Example | WaitingQuery | LateLabel | LateAnswer
"""An entry in a model's log."""
