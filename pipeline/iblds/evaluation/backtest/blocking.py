"""Simulates a job that blocks: the label of a blocked event never comes.

The first learner is the champion, so its flags block the events for every learner.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iblds.evaluation.backtest.history import History, PastEvent
from iblds.evaluation.backtest.timeline import Steps
from iblds.metrics.statistics.base import ratio
from iblds.serving.decision import Decision, is_named
from iblds.serving.policy import Action, action_for, explored_weight, propensity_of


class _Estimates(NamedTuple):
    """The weights of the labels that a live job would see."""

    found: float = 0
    false_alarms: float = 0
    missed: float = 0


class Blocker:
    """Remembers which events were blocked or explored, until their labels are due."""

    def __init__(self, decision: Decision, history: History) -> None:
        self._decision, self._history = decision, history
        self._actions: dict[int, Action] = {}
        self._blocked = self._explored = 0
        self._seen = _Estimates()

    def act(
        self, events: Sequence[PastEvent], flagged: Sequence[int], scored: Sequence[int]
    ) -> dict[int, Action]:
        """Blocks or explores the events at the indexes `flagged`, and returns these actions."""
        actions = {}
        for index in flagged:
            event = events[index]
            action = action_for(self._decision, event.row if event.id is None else event.id)
            actions[index] = self._actions[event.row] = action
            self._blocked += action.blocked
            self._explored += action.explored
            if action.blocked:
                self._history.hide_labels_of(event)
        self._estimate(events, actions, scored)
        return actions

    def _weight_of(self, event: PastEvent) -> float | None:
        """Returns the weight with which an answered event is learned, or None if it is blocked."""
        if (action := self._actions.get(event.row)) is None:
            return event.weight
        return None if action.blocked else explored_weight(event.weight, action)

    def hide_labels(self, steps: Steps) -> Steps:
        """Removes the examples of blocked events, and weights those of explored ones."""
        events, asks = [], []
        for event, is_query in zip(steps.events, steps.is_query, strict=True):
            if not is_query and event.row in self._actions:
                weight, propensity = self._weight_of(event), propensity_of(self._actions[event.row])
                if not event.is_report:
                    del self._actions[event.row]
                if weight is None:
                    continue
                event.weight, event.propensity = weight, propensity
            events.append(event)
            asks.append(is_query)
        return Steps(events, asks, steps.queries)

    def summary(self) -> dict[str, float]:
        """Returns the counts, and with --explore, the figures that a live job would report."""
        figures: dict[str, float | None]
        figures = {"blocked_events": self._blocked, "explored_events": self._explored}
        if self._decision.explore:
            found, false_alarms, missed = self._seen
            figures["estimated_precision"] = ratio(found, found + false_alarms)
            figures["estimated_recall"] = ratio(found, found + missed)
        return {name: figure for name, figure in figures.items() if figure is not None}

    def _estimate(
        self, events: Sequence[PastEvent], actions: dict[int, Action], scored: Sequence[int]
    ) -> None:
        found, false_alarms, missed = self._seen
        for index in scored if self._decision.explore else ():
            event = events[index]
            is_positive = is_named(event.label, self._decision.positive or "")
            if index not in actions:
                missed += event.weight * is_positive
            elif weight := self._weight_of(event):
                found += weight * is_positive
                false_alarms += weight * (not is_positive)
        self._seen = _Estimates(found, false_alarms, missed)
