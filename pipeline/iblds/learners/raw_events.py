"""Gives a saved job's model the features that the job would give it for a raw event."""

from typing import TYPE_CHECKING

from iblds.core.times import milliseconds_of, now
from iblds.core.values import Features, Target
from iblds.entities.spec import Events
from iblds.serving.job_interface import JobInterface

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
