"""Tracks the ids of a model's stored cases, for explanations and for erasure.

A model stores no text and no masked id, so an erasure finds a case that held one by a fingerprint.
"""

from typing import Any, TypeVar

from iblds.core.values import Identifier
from iblds.learners.rows.model import RowModel

T = TypeVar("T")
_TRIM_MARGIN = 1_024


class CaseIds:
    """Maps each case's arrival number to the id of its example, and to its texts' fingerprints."""

    def __init__(
        self, by_arrival: dict[int, Identifier], fingerprints: dict[int, tuple[int, ...]]
    ) -> None:
        self.by_arrival, self.fingerprints = by_arrival, fingerprints

    def trim(self, model: RowModel[Any]) -> None:
        """Drops the entries of cases that the model no longer stores, once there are many."""
        count = max(len(self.by_arrival), len(self.fingerprints))
        if count > _TRIM_MARGIN and count > 2 * model.stored_row_count + _TRIM_MARGIN:
            self.by_arrival = in_use(self.by_arrival, model)
            self.fingerprints = in_use(self.fingerprints, model)

    def replace(self, erased: list[int], replacements: dict[int, int]) -> None:
        """Drops the entries of erased cases, and gives each replacement copy its original's.

        A later erasure of the original then removes the copy too.
        """
        tables: list[dict[int, Any]] = [self.by_arrival, self.fingerprints]
        for table in tables:
            for arrival in (*erased, *replacements):
                table.pop(arrival, None)
            table |= {copy: table[donor] for copy, donor in replacements.items() if donor in table}


def in_use(by_arrival: dict[int, T], model: RowModel[Any]) -> dict[int, T]:
    """Returns the entries of the cases that the model still stores."""
    arrivals = sorted(model.arrivals()) if by_arrival else []
    return {arrival: by_arrival[arrival] for arrival in arrivals if arrival in by_arrival}
