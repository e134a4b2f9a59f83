"""Groups a stream's steps for the learners, with what is the same for all: lags and baselines."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from iblds.core.model import TaskKind
from iblds.evaluation.backtest.history import PastEvent
from iblds.metrics.scores import label_repr

QUERY, REPORT = -1, -2


class StepGroup(NamedTuple):
    """Consecutive queries and examples of one stream, whose queries all see the same classes."""

    events: list[PastEvent]
    lags: list[int]
    """For an example, how many were learned since its query. Otherwise `QUERY` or `REPORT`."""
    last_labels: list[Any]
    usual_labels: list[Any]
    """For each query, what the two baselines answer: the last label, and the majority or mean."""


class StepSplitter:
    """Splits a stream's steps into groups, and computes label lags and baseline predictions."""

    def __init__(self, task: TaskKind) -> None:
        self._is_regression = task == "regression"
        self._examples, self._weight = 0, 0.0
        self._last: Any = None
        self._usual: Any = None
        self._keys: dict[tuple[type, Hashable, bool], str] = {}
        self._counts: dict[str | None, float] = {None: 0}

    def split(self, events: list[PastEvent], is_query: list[bool]) -> list[StepGroup]:
        """Splits the steps before each new class, so that no earlier answer shows that class.

        A learner may ignore early reports, so the class's first final example also splits them.
        """
        groups, start = [group := StepGroup([], [], [], [])], 0
        examples, last, usual, keys, counts = (
            self._examples,
            self._last,
            self._usual,
            self._keys,
            self._counts,
        )
        _, lags, last_labels, usual_labels = group
        for event, is_asked in zip(events, is_query, strict=True):
            if is_asked:
                event.examples = examples
                lags.append(QUERY)
                last_labels.append(last)
                usual_labels.append(usual)
                continue
            label = event.label
            if self._is_regression:
                last, self._weight = label, self._weight + event.weight
                if event.weight:
                    usual = (usual or 0.0) + (label - (usual or 0.0)) * event.weight / self._weight
            else:
                if (key := keys.get((type(label), label, event.is_report))) is None:
                    key = keys[type(label), label, event.is_report] = label_repr(label)
                    counts.setdefault(key, 0)
                    group.events.extend(events[start : start + len(lags)])
                    start += len(lags)
                    groups.append(group := StepGroup([], [], [], []))
                    _, lags, last_labels, usual_labels = group
                if event.is_report:
                    lags.append(REPORT)
                    continue
                counts[last := key] += event.weight
                if last is not usual and counts[last] > counts[usual]:
                    usual = last
            lags.append(examples - event.examples)
            examples += 1
        group.events.extend(events[start:])
        self._examples, self._last, self._usual = examples, last, usual
        return [group for group in groups if group.events]
