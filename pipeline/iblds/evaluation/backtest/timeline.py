"""Interleaves the events' queries with their examples, in the order in which a job sees them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.evaluation.backtest.history import NEVER, EventBatch, PastEvent
from iblds.evaluation.spool import SortedSpool


class Steps(NamedTuple):
    """Consecutive steps of a backtest, in time order. Each predicts an event, or learns a label."""

    events: list[PastEvent]
    is_query: list[bool]
    queries: EventBatch
    """The events that these steps ask about."""


def timeline(batches: Iterable[EventBatch], max_examples: int) -> Iterator[Steps]:
    """An event is answered after the examples that were released strictly before its time.

    A label with the very time of an event is not known to it. A worker could not have learned it
    so quickly, and in data with coarse times it would leak.
    """
    with closing(SortedSpool[PastEvent](PastEvent)) as waiting:
        for batch in batches:
            waiting.push([report.labelled_ms for report in batch.reports], batch.reports)
            while batch.events:
                last_ms = int(batch.times_ms[-1])
                due_ms, due = waiting.pop(last_ms, max_examples)
                # After a long pause very many examples are due, so the batch may be taken in parts.
                until_ms = due_ms[-1] if len(due) == max_examples else last_ms
                queries, batch = _split(batch, int(batch.times_ms.searchsorted(until_ms, "right")))
                is_due = queries.learned_ms < until_ms
                learned_ms = np.concatenate(
                    [np.array(due_ms, np.int64), queries.learned_ms[is_due]]
                )
                yield _interleaved(queries, due + _chosen(queries.events, is_due), learned_ms)
                # The events are spooled only now, since answering them has filled in their fields.
                waits = ~is_due & (queries.learned_ms != NEVER)
                waiting.push(queries.learned_ms[waits], _chosen(queries.events, waits))
        no_times = np.empty(0, np.int64)
        while waiting:
            _, due = waiting.pop(NEVER, max_examples)
            yield Steps(due, [False] * len(due), EventBatch(no_times, [], no_times, {}))


def _split(batch: EventBatch, count: int) -> tuple[EventBatch, EventBatch]:
    times, events, learned, unlabelled, _ = batch
    return (
        EventBatch(times[:count], events[:count], learned[:count], unlabelled),
        EventBatch(times[count:], events[count:], learned[count:], unlabelled),
    )


def _chosen(events: list[PastEvent], mask: NDArray[np.bool_]) -> list[PastEvent]:
    return list(map(events.__getitem__, np.flatnonzero(mask).tolist()))


def _interleaved(
    queries: EventBatch, examples: list[PastEvent], learned_ms: NDArray[np.int64]
) -> Steps:
    # The sort is stable, so at equal times the queries come first.
    order = np.concatenate([queries.times_ms, learned_ms]).argsort(kind="stable")
    events = list(map((queries.events + examples).__getitem__, order.tolist()))
    return Steps(events, (order < len(queries.events)).tolist(), queries)
