"""Gives a saved job's model the features that the job would give it for a raw event."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from iblds.core.times import milliseconds_of, now
from iblds.core.values import Features, Target
from iblds.entities.spec import Events
from iblds.errors import InvalidInputError, quoted
from iblds.serving.job_interface import JobInterface
from iblds.wire.fields import is_entity_feature

if TYPE_CHECKING:
    from iblds.entities.history import EntityHistory


class RawEvent:
    """One event's features, with those of its entities if the model has their history."""

    def __init__(self, event: Features, job: JobInterface, history: "EntityHistory | None") -> None:
        parsed, self._history = job.parse(event), history
        self._parsed = parsed
        self.x, self._time_ms = parsed.x, milliseconds_of(parsed.time) if parsed.time else now()
        if history:
            history.describe(self._as_events(history))

    def require_entity_features(self, learned_names: Iterable[str]) -> None:
        """Refuses an event whose entity features neither the history nor the caller has given."""
        if self._history or any(map(is_entity_feature, self.x)):
            return
        prefixes = tuple(f"{name}." for name, value in self.x.items() if value is not None)
        for name in learned_names:
            if name.startswith(prefixes) and is_entity_feature(name):
                raise InvalidInputError(
                    f"the model has no entity history, so the event must bring features such as "
                    f"{quoted(name)}: `iblds explain --json` shows those of a past event"
                )

    def weight(self) -> float:
        return self._parsed.checked_weight()

    def count(self, label: Target | None) -> None:
        """Adds the event and its label to the history."""
        if history := self._history:
            history.add_events(events := self._as_events(history)._replace(xs=[dict(self.x)]))
            if label is not None:
                history.add_labelled(events, [label])

    def _as_events(self, history: "EntityHistory") -> Events:
        return Events([self.x], [self._time_ms], None, [history.stream])
