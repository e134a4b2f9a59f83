"""Rows in stream order, which one learner runs in one call."""

from itertools import chain
from math import nan

import numpy as np

from iblds.core.values import Features, Identifier
from iblds.errors import InvalidInputError
from iblds.features import QUERY, Schema
from iblds.search.arrays import Doubles, Ints


class Batch:
    """Adding an example extends the learner's schema, so a batch that was started must be run."""

    def __init__(self, schema: Schema, *, takes_unlabelled: bool) -> None:
        self._schema = schema
        self._takes_unlabelled = takes_unlabelled
        self._rows: list[list[float]] = []
        self._arrays: tuple[Doubles, Ints] | None = None
        self.labels: list[int] = []
        self.ids: dict[int, Identifier] = {}

    def add_example(self, x: Features, y: object, id: Identifier | None = None) -> None:
        if y is None and not self._takes_unlabelled:
            raise InvalidInputError("the example has no label, and this learner needs one")
        if id is not None:
            self._schema.check_text("the id", id)
        row, code = self._schema.encode_example(x, y)
        if id is not None:
            self.ids[len(self._rows)] = id
        self._rows.append(row)
        self.labels.append(code)

    def add_query(self, x: Features) -> None:
        self._rows.append(self._schema.encode_query(x))
        self.labels.append(QUERY)

    def announce_example(self, x: Features, y: object, id: Identifier | None) -> int:
        """Checks an example that will be learned later, and for now only predicts it."""
        self.add_example(x, y, id)
        self.ids.pop(len(self._rows) - 1, None)
        self._schema.take_back(self._rows[-1])
        code, self.labels[-1] = self.labels[-1], QUERY
        return code

    def arrays(self) -> tuple[Doubles, Ints]:
        """The finished batch: its rows and their class codes."""
        if self._arrays is None:
            count, width = len(self._rows), len(self._schema.names)
            for row in self._rows:  # early rows lack the features that came later
                if len(row) == width:
                    break
                row.extend([nan] * (width - len(row)))
            values = np.fromiter(chain.from_iterable(self._rows), np.float64, count * width)
            self._arrays = values.reshape(count, width), np.array(self.labels, np.int64)
        return self._arrays
