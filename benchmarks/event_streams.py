"""Lists the long event streams, and loads one as arrays."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.common import EVENTS
from iblds.search.arrays import Doubles

Integers = NDArray[np.int64]

DAY_MS = 86_400_000
NEVER = np.iinfo(np.int64).max
WAIT_DAYS, DELAY_ROWS = 30, 100
_SCORED_SHARE = 0.4

Kind = Literal["positives only", "two classes", "number", "topic"]
LEVELS = (0.5, 0.9)
"""The quantiles that are predicted for a number."""
_OPTIONS_BY_KIND: dict[Kind, str] = {
    "positives only": (
        f"--label label --label-time label_time --default-label 0 --after {WAIT_DAYS}d"
    ),
    "two classes": "--label label --label-time label_time",
    "number": "--label target --label-time label_time --task regression --quantiles "
    + ",".join(map(str, LEVELS)),
    "topic": f"--label label --delay {DELAY_ROWS}",
}


@dataclass(frozen=True)
class EventStream:
    """One data set, and how each side is set up for it."""

    name: str
    kind: Kind
    entities: tuple[str, ...] = ()
    """The fields for which the rival keeps windows."""
    options: str = ""
    """Options of `iblds evaluate` beyond those of the stream's kind."""

    @property
    def path(self) -> Path:
        return EVENTS / f"{self.name}.parquet"

    @property
    def arguments(self) -> list[str]:
        shared = "--id id --time time --learner hybrid"
        return f"{shared} {_OPTIONS_BY_KIND[self.kind]} {self.options}".split()


HANDBOOK = EventStream("handbook", "positives only", ("customer", "terminal"))
STREAMS = (
    HANDBOOK,
    EventStream("waves", "positives only", ("card",)),
    EventStream("retail_returns", "positives only", ("customer", "item", "invoice")),
    EventStream("flights", "two classes", ("tail", "flight", "dest")),
    EventStream("bitcoin_trust", "two classes", ("rater", "rated")),
    EventStream("bike_trips", "number", ("bike", "station", "home_zip")),
    EventStream("reddit_topics", "topic"),
)


class Events(NamedTuple):
    """A stream's columns, with one entry for each event, in the order of time."""

    times_ms: Integers
    label_times_ms: Integers
    """When each label arrived, or `NEVER`."""
    targets: Doubles
    """The file's last column. A topic is its position in `topics`."""
    topics: list[str]
    numbers: dict[str, Doubles]
    texts: dict[str, pa.Array]

    @property
    def first_scored(self) -> int:
        return int(len(self.targets) * (1 - _SCORED_SHARE))


def chosen_streams() -> list[EventStream]:
    """Returns the streams that the variable STREAMS names, or all of them."""
    names = [stream.name for stream in STREAMS]
    chosen = os.environ.get("STREAMS", "").split() or names
    if unknown := set(chosen) - set(names):
        sys.exit(f"no stream {min(unknown)}: choose from {', '.join(names)}")
    return [stream for stream in STREAMS if stream.name in chosen]


def load(stream: EventStream) -> Events:
    table = pq.read_table(stream.path)
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    del columns["id"]
    times_ms, labels = _milliseconds(columns.pop("time")), columns.pop(table.column_names[-1])
    if stream.kind == "topic":
        encoded = labels.dictionary_encode()
        topics, labels = encoded.dictionary.to_pylist(), encoded.indices
        label_times_ms = np.full(len(table), NEVER)
    else:
        topics, label_times_ms = [], _milliseconds(columns.pop("label_time"))
    texts = {name: column for name, column in columns.items() if _is_text(column)}
    numbers = {name: _doubles(column) for name, column in columns.items() if name not in texts}
    return Events(times_ms, label_times_ms, _doubles(labels), topics, numbers, texts)


def _milliseconds(times: pa.Array) -> Integers:
    return np.array(times.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()).fill_null(NEVER))


def _doubles(column: pa.Array) -> Doubles:
    return np.array(column.to_numpy(zero_copy_only=False), float)


def _is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string())
