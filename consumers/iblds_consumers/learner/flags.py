"""Applies the decision policy to a batch of queries, and writes the result into their answers."""

from collections.abc import Sequence
from typing import Any, cast

from iblds.core.events import Query
from iblds.learners.batch import Predictions
from iblds.serving.decision import Decision
from iblds.serving.policy import action_for, decide, values_of
from iblds.wire.messages import Answer, has_relay_header
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import QueryContext


class QueryDecisions:
    """The decisions for the queries of one batch."""

    def __init__(
        self,
        decision: Decision,
        predictions: Predictions,
        queries: Sequence[tuple[KafkaRecord, Query]],
        context: QueryContext,
        *,
        has_relay: bool,
    ) -> None:
        self._decision, self._queries, self._has_relay = decision, queries, has_relay
        self._blocks = bool(decision.blocking) and not context.is_shadow
        values = values_of(decision, [query.x for _, query in queries])
        budget = context.budget_for(decision) if any(y is not None for y in predictions.y) else None
        times_ms = list(map(self._event_time, range(len(queries)))) if budget else []
        decided = decide(decision, predictions, values, budget, times_ms)
        self.y = decided.y
        self._negatives = dict(zip(decided.flagged, decided.negatives, strict=True))
        self._thresholds = [] if decided.thresholds is None else decided.thresholds.tolist()
        expected_values = decided.expected_values
        self._expected_values = [] if expected_values is None else expected_values.tolist()

    def complete(self, row: int, answer: Answer) -> str | None:
        """Adds the row's decision to its answer. If it flags an event, returns what is done."""
        if answer.y is None or not self._thresholds:
            return None
        answer.threshold = self._thresholds[row]
        if self._expected_values:
            answer.expected_value = self._expected_values[row]
        if row not in self._negatives or self._event_time(row) is None:
            return None
        if not self._blocks:
            return "flagged"
        answer.blocked, answer.explored, answer.propensity = action_for(self._decision, answer.id)
        if answer.explored:
            answer.y = self._negatives[row]
        return "explored" if answer.explored else "blocked"

    def _event_time(self, row: int) -> int | None:
        """Returns the time of a query's event, or None if the query only asks."""
        record, query = self._queries[row]
        if self._has_relay:
            is_event = has_relay_header(cast(Any, record).headers())
        else:
            is_event = query.await_label or not query.explain
        if not is_event:
            return None
        timestamp = record.timestamp()[1]
        return min(query.time_ms or timestamp, timestamp)
