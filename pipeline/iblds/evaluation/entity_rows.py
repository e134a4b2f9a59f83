"""Adds entity features to rows that are evaluated in their order, and not by label times."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from iblds.core.events import Example
from iblds.core.values import Target, as_text
from iblds.entities.history import EntityHistory, RowLabels
from iblds.entities.spec import Events, Record
from iblds.errors import InvalidInputError
from iblds.features.targets import checked_target
from iblds.limits import Limits
from iblds.wire.fields import find_name

_BATCH_ROWS = 1_000
_LIMITS = Limits()


class _Row(NamedTuple):
    x: Record
    time_ms: int
    stream: str | None
    y: Target | None


def with_entity_features(
    rows: Iterator[tuple[int, Example]],
    history: EntityHistory,
    delay: int,
    stream_field: str | None,
) -> Iterator[tuple[int, Example]]:
    """A label counts when the learners get it: after `delay` more rows of its stream."""
    delayed = defaultdict[str | None, deque[_Row]](deque)
    time_ms = 0
    while batch := list(islice(rows, _BATCH_ROWS)):
        events, due, positions = [], [], []
        for position, (_, example) in enumerate(batch, 1):
            time_ms = time_ms if example.time_ms is None else example.time_ms
            stream = _stream_of(example.x, stream_field) if stream_field else None
            events.append(row := _Row(example.x, time_ms, stream, _label_of(example, history)))
            if row.y is not None:
                delayed[stream].append(row._replace(x=dict(row.x)))
            if len(delayed[stream]) > delay:
                due.append(delayed[stream].popleft())
                positions.append(position)
        last = [due.pop()] if positions and positions[-1] == len(batch) else []
        positions_array = np.array(positions[: len(due)], np.int64)
        history.add_events(_events(events), RowLabels(*_labelled(due), positions_array))
        history.add_labelled(*_labelled(last))
        yield from batch
    history.add_labelled(*_labelled([row for rest in delayed.values() for row in rest]))


def _stream_of(x: Record, field: str) -> str:
    return as_text(x.get(find_name([field], x) or "") or "")


def _label_of(example: Example, history: EntityHistory) -> Target | None:
    with suppress(InvalidInputError):  # the learners refuse such a row, and name it
        if example.y is not None:
            return checked_target(example.y, history.spec.task, _LIMITS)
    return None


def _events(rows: list[_Row]) -> Events:
    times_ms = np.array([row.time_ms for row in rows], np.int64)
    return Events([row.x for row in rows], times_ms, None, [row.stream for row in rows])


def _labelled(rows: list[_Row]) -> tuple[Events, list[Target]]:
    return _events(rows), [row.y for row in rows if row.y is not None]
