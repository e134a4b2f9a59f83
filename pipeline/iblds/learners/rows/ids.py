"""The ids of the cases in a model's memory, which explanations show and erasures name."""

from typing import Any

from iblds.core.values import Identifier
from iblds.learners.rows.model import RowModel

_SLACK = 1_024


class CaseIds:
    def __init__(self, by_arrival: dict[int, Identifier]) -> None:
        self.by_arrival = by_arrival

    def trim(self, model: RowModel[Any]) -> None:
        """Drops the ids of forgotten cases, once they are many."""
        if (
            len(self.by_arrival) > _SLACK
            and len(self.by_arrival) > 2 * model.most_arrivals + _SLACK
        ):
            self.by_arrival = self.in_use(model)

    def replace(self, erased: list[int], stand_ins: dict[int, int]) -> None:
        """A copy takes its original's id, so that it is forgotten with it."""
        known = self.by_arrival
        for arrival in (*erased, *stand_ins):
            known.pop(arrival, None)
        known |= {copy: known[own] for copy, own in stand_ins.items() if own in known}

    def in_use(self, model: RowModel[Any]) -> dict[int, Identifier]:
        known = self.by_arrival
        return {at: known[at] for at in sorted(model.arrivals()) if at in known} if known else {}
