"""Pairs a partition's labels with their events' times, for the completeness monitor."""

import numpy as np

from iblds.job.completeness import NO_EVENT
from iblds.job.entries import LABEL, REFUSED_LABEL
from iblds.job.label_flow import Times
from iblds.job.policy import LabelPolicy, label_time
from iblds_consumers.relay.join.index import concatenate
from iblds_consumers.relay.join.matching import split_entries
from iblds_consumers.relay.join.store import PendingStore

# Only the newest labels that have no event are looked up again.
_MAX_UNMATCHED = 50_000


class LabelArrivals:
    """The time of each label in a store, and of its event. Each entry is decoded only once."""

    def __init__(self, store: PendingStore, policy: LabelPolicy[bytes]) -> None:
        self._store, self._policy = store, policy
        self._read_up_to = 0
        self._matched = np.empty((0, 2), np.int64)
        self._unmatched = store.labels_between(0, 0)

    def read(self, visible: int, after_ms: int) -> tuple[Times, Times]:
        """Returns the labels' times and their events' times, for labels later than `after_ms`."""
        new_labels = self._store.labels_between(self._read_up_to, visible)
        labels = concatenate([self._unmatched, new_labels])
        labels = labels.select(labels.times > after_ms)
        keys = self._store.keys_with_event(np.unique(labels.keys), visible)
        is_matched = np.isin(labels.keys, keys)
        numbers, pairs = set(labels.numbers[is_matched].tolist()), []
        groups = self._store.rows_of(keys.tolist(), visible)
        if self._store.has_streams:
            groups = (
                of_stream for rows in groups for of_stream, _ in split_entries(rows, self._policy)
            )
        no_evidence = self._policy.default, REFUSED_LABEL
        for (_, event), *others in groups:
            event_ms, event_timestamp = event[2:4]
            for number, (_, kind, time_ms, timestamp, _, body, _) in others:
                if kind == LABEL and number in numbers and body not in no_evidence:
                    time_ms = label_time(event_ms, event_timestamp, time_ms, timestamp)
                    pairs.append((max(time_ms, event_ms), event_ms))
        matched = np.concatenate([self._matched, np.array(pairs, np.int64).reshape(-1, 2)])
        self._matched = matched[matched[:, 0] > after_ms]
        self._unmatched = labels.select(np.flatnonzero(~is_matched)[-_MAX_UNMATCHED:])
        self._read_up_to = max(self._read_up_to, visible)
        no_events = np.full(len(self._unmatched.times), NO_EVENT)
        return (
            np.concatenate([self._matched[:, 0], self._unmatched.times]),
            np.concatenate([self._matched[:, 1], no_events]),
        )
