"""What a job does around its model, so that a saved model can give the job's own answers."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from iblds.core.nested import as_record, flatten
from iblds.core.values import Features, Target
from iblds.errors import InvalidInputError
from iblds.lookups.spec import Lookup
from iblds.serving.decision import Decision
from iblds.serving.policy import decide, values_of
from iblds.wire.envelopes import unwrap
from iblds.wire.fields import FieldMapping, Fields, ParsedRecord, find_name

if TYPE_CHECKING:
    from iblds.learners.batch import Predictions

ANY_TIME = 2**62


class LearnedUntil(NamedTuple):
    """How far a model has learned a history: the newest event and label among its examples."""

    event_ms: int
    label_ms: int = ANY_TIME
    """`ANY_TIME` if the history did not tell when its labels became known."""

    def covers(self, event_ms: int, label_ms: int) -> bool:
        return event_ms <= self.event_ms and label_ms <= self.label_ms


def extended(until: LearnedUntil | None, event_ms: int, label_ms: int) -> LearnedUntil:
    """Returns how far a model has learned after one more example."""
    if until is None:
        return LearnedUntil(event_ms, label_ms)
    return LearnedUntil(max(until.event_ms, event_ms), max(until.label_ms, label_ms))


class JobInterface(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """Turns a job's raw event into features, and holds the decision that gives its answer."""

    fields: Fields
    decision: Decision = Decision()
    stream_field: str | None = None
    keeps_label: bool = False
    """With a horizon, the label's present value is a feature."""
    learned_until: LearnedUntil | None = None
    """A job that imports the model skips the examples that this covers."""
    lookups: tuple[Lookup, ...] = ()
    """A model holds no copy of the user's tables, so each event brings its rows."""

    def parse(self, event: Features) -> ParsedRecord:
        record, _ = unwrap({str(name): value for name, value in as_record(event).items()})
        parsed = self._mapping.parts(flatten(record))
        for lookup in self.lookups:
            _take_row(lookup, record, parsed.x)
        if self.keeps_label and self.fields.label and parsed.y is not None:
            parsed.x[self.fields.label] = parsed.y
        return parsed

    def decide(
        self, predictions: "Predictions", events: Sequence[Features]
    ) -> Sequence[Target | None]:
        """Applies the threshold and the cost. A budget needs the traffic of a running job."""
        values = values_of(self.decision, (self.parse(event).x for event in events))
        return decide(self.decision, predictions, values).y

    @cached_property
    def _mapping(self) -> FieldMapping:
        return FieldMapping(self.fields, stream=self.stream_field)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the cached mapping out of a copy or a pickle."""
        return type(self), msgspec.structs.astuple(self)


def _take_row(lookup: Lookup, record: dict[str, Any], x: dict[str, Any]) -> None:
    """Checks that the event has the lookup's row, and removes the row's key from the features."""
    name = lookup.name
    if name not in record and not any(map(lookup.covers, record)):
        raise InvalidInputError(
            f"this model has learned with the lookup {name}, and does not hold that table: give "
            f"the event the row of its {lookup.field} as {name!r}: {{...}}, or {name!r}: None"
        )
    keys = (f"{name}.{key}" for key in (*lookup.own_key_names, *lookup.usual_key_names))
    x.pop(find_name(keys, x) or name, None)
