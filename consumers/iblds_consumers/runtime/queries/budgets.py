"""Keeps each stream's budget in the metadata store, since queries change it.

A budget is saved with the champion's positions. So it survives a restart, a move to another worker
and a promotion, and the stream's checkpoint still depends on the examples alone.
"""

from collections import OrderedDict

from iblds.serving.budget import Budget
from iblds.serving.decision import Decision
from iblds.serving.policy import new_budget
from iblds_consumers.runtime.state.metadata import MetadataStore, budget_key

_MAX_IN_MEMORY = 10_000


class BudgetStore:
    """The budgets of the streams that a worker answers, loaded at their first query."""

    def __init__(self, metadata: MetadataStore) -> None:
        self._metadata = metadata
        self._budgets: OrderedDict[tuple[int, str], Budget] = OrderedDict()
        self._unsaved: dict[tuple[int, str], Budget] = {}

    def get(self, partition: int, stream: str, decision: Decision) -> Budget | None:
        key = partition, stream
        if decision.budget is None:
            return None
        budget = self._budgets.pop(key, None) or self._unsaved.get(key)
        if budget := budget or new_budget(decision, self._metadata.read(budget_key(stream))):
            self._budgets[key] = self._unsaved[key] = budget
        if len(self._budgets) > _MAX_IN_MEMORY:
            self._budgets.popitem(last=False)
        return budget

    def save(self) -> None:
        for (_, stream), budget in self._unsaved.items():
            self._metadata.write(budget_key(stream), budget.state)
        self._unsaved.clear()

    def drop(self, partition: int) -> None:
        for budgets in (self._budgets, self._unsaved):
            for key in [key for key in budgets if key[0] == partition]:
                del budgets[key]
