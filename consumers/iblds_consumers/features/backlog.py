"""Sorts a backlog of events and labels by time, on disk.

Kafka delivers partitions in any order. Read as they come, a label could reach the features of an
event that happened before it.
"""

from iblds.evaluation.spool import END_OF_TIME, SortedSpool
from iblds_consumers.features.formats import BacklogProgress
from iblds_consumers.relay.worker.sources import ReadEntry

_BATCH_ENTRIES = 2_000


class Backlog:
    """Takes the entries of one partition after another, and then gives them back in time order.

    Entries with equal times keep their order, as in a backtest of the topics.
    """

    def __init__(self, progress: BacklogProgress) -> None:
        self._progress, self._spool = progress, SortedSpool[ReadEntry](ReadEntry)
        self._unsorted: list[ReadEntry] = []
        self._to_skip = progress.released_at_that_time

    def __bool__(self) -> bool:
        return bool(self._spool or self._unsorted)

    def add(self, entries: list[ReadEntry]) -> None:
        """Adds entries, apart from those that were released before a restart."""
        for item in entries:
            if (time_ms := item[0][2]) == self._progress.released_ms and self._to_skip:
                self._to_skip -= 1
            elif time_ms >= self._progress.released_ms:
                self._unsorted.append(item)
        if len(self._unsorted) >= _BATCH_ENTRIES:
            self._push()

    def release(self) -> list[ReadEntry]:
        self._push()
        progress, (times, entries) = self._progress, self._spool.pop(END_OF_TIME, _BATCH_ENTRIES)
        if times[-1] > progress.released_ms:
            progress.released_ms, progress.released_at_that_time = times[-1], 0
        progress.released_at_that_time += times.count(times[-1])
        return entries

    def close(self) -> None:
        self._spool.close()

    def _push(self) -> None:
        self._spool.push([entry[2] for entry, _ in self._unsorted], self._unsorted)
        self._unsorted = []
