"""Turns a source's examples into the messages to publish. It does no I/O."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random

from iblds.core.events import Example, LateLabel, Query
from iblds.settings import check_ranges, setting

Message = Example | LateLabel | Query


@dataclass(frozen=True)
class PublishSettings:
    """How `iblds produce` sends a source: its rate, queries, label delay and format."""

    rate: float = setting(0.0, "Examples per second; 0 means no limit.", minimum=0)
    loop: bool = setting(False, "Restart the source when it ends; a synthetic source continues.")
    query_every: int = setting(
        0, "Send a query for every n-th example, just before the example.", minimum=0
    )
    label_delay: int | None = setting(
        None,
        "Send each row as a query that awaits its label, which follows this many rows later.",
        minimum=0,
    )
    label_share: float = setting(
        1.0, "The share of rows whose label is sent at all.", minimum=0, maximum=1
    )
    json: bool = setting(False, "Write JSON instead of msgpack.")

    def __post_init__(self) -> None:
        check_ranges(self)


def messages_by_row(
    examples: Iterable[tuple[str, Example]], settings: PublishSettings, run_id: str, seed: int
) -> Iterator[list[tuple[str, Message]]]:
    """Yields the (stream, message) pairs to send for each (stream, example) row.

    `run_id` makes the ids unique across runs, because a label finds its query by id alone.
    """
    random = Random(seed)
    delayed_labels: deque[list[tuple[str, Message]]] = deque()
    for row, (stream, example) in enumerate(examples):
        y = (
            example.y
            if settings.label_share == 1 or random.random() < settings.label_share
            else None
        )
        id = f"{run_id}-{row}"
        if settings.label_delay is not None:
            delayed_labels.append([] if y is None else [(stream, LateLabel(id, y))])
            due = delayed_labels.popleft() if len(delayed_labels) > settings.label_delay else []
            yield [(stream, Query(id, example.x, await_label=True, weight=example.weight)), *due]
            continue
        message = (
            stream,
            Example(
                example.x,
                y,
                example.id,
                example.truth,
                time_ms=example.time_ms,
                weight=example.weight,
            ),
        )
        is_queried = settings.query_every and row % settings.query_every == 0
        yield [(stream, Query(id, example.x)), message] if is_queried else [message]
    yield from delayed_labels
