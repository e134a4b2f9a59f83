"""Keeps the features of the events that were counted when a caller asked about them.

The caller posts such an event later, or asks again. By then the history includes the event itself,
so the event gets the features of its first query. The rows are stored with the history.
"""

import numpy as np

from iblds.entities.chains import KEY, NO_SLOT, TIME
from iblds.entities.kernel import KEYS, Steps
from iblds.entities.table import KeyedTable, mixed
from iblds.search.arrays import Doubles, Ints


class AskedEvents(KeyedTable):
    """A row has an event's keys, as in the table of ids, and then the bits of its features."""

    def __init__(self, entities: int, features: int, pairs: int, max_rows: int) -> None:
        """`features` is the most that one entity can have."""
        self._shape, self._first = (entities, features), KEYS + 1 + entities
        self._first_pair = self._first + entities * features
        super().__init__(self._first_pair + pairs, 0, max_rows)

    @property
    def keys(self) -> Ints:
        """The keys of each row's stream and entities."""
        return self.ints[:, KEYS : self._first]

    def recall(self, events: Steps, features: Doubles, pairs: Doubles) -> Ints:
        """Overwrites the features of the events that have a row, and returns those rows' slots."""
        slots = self.find(mixed(events.ids, events.keys[:, 0]))
        rows = np.flatnonzero(slots != NO_SLOT)
        rows = rows[(self.keys[slots[rows]] == events.keys[rows]).all(axis=1)]
        values = self.ints[slots[rows]].view(np.float64)
        of_entities = values[:, self._first : self._first_pair].reshape(-1, *self._shape)
        features[rows] = of_entities[:, :, : features.shape[2]]
        pairs[rows] = values[:, self._first_pair :]
        return np.unique(slots[rows])

    def keep(self, events: Steps, features: Doubles, pairs: Doubles, event_count: int) -> None:
        """Gives each event the features of its first query, and stores those.

        Past the limit, the rows with the lowest `event_count` are evicted.
        """
        self.recall(events, features, pairs)
        count = len(features)
        padded = np.full((count, *self._shape), np.nan)
        padded[:, :, : features.shape[2]] = features
        ints = np.zeros((count, self._first_pair + pairs.shape[1]), np.int64)
        ints[:, KEY], ints[:, TIME] = mixed(events.ids, events.keys[:, 0]), event_count
        ints[:, KEYS : self._first] = events.keys
        ints[:, self._first :] = np.hstack([padded.reshape(count, -1), pairs]).view(np.int64)
        self.make_room(count)
        # Of two queries for one event, the first must win: the second's features count the event.
        self.put(ints[::-1], np.empty((count, 0), np.float32))
        self.recall(events, features, pairs)
