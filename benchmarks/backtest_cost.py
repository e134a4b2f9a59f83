"""Measures how a backtest's CPU time, its memory and its model grow with the input."""

import tempfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.backtest_command import Cost, run_backtest
from benchmarks.common import table, verdict
from benchmarks.event_streams import HANDBOOK
from iblds.learners.saved import with_job

_COPIES = 10
_OVERHEAD_MAX, _MEGABYTES_MAX = 1, 600
_CPU_GROWTH_MAX, _MODEL_GROWTH_MAX = 11, 1.01


def run() -> Iterator[str]:
    events = pq.read_metadata(HANDBOOK.path).num_rows
    with tempfile.TemporaryDirectory() as folder:
        _write_copies(HANDBOOK.path, longer := Path(folder) / "longer.parquet")
        (cost, size), (longer_cost, longer_size) = (
            _measure(source, Path(folder)) for source in (HANDBOOK.path, longer)
        )
    headings = ["events", "model, MB", "CPU seconds", "the learner's", "overhead", "peak MB"]
    targets = [f"overhead at most {_OVERHEAD_MAX}", f"under {_MEGABYTES_MAX} MB"]
    rows = [[events, size, *_cells(cost)], [events * _COPIES, longer_size, *_cells(longer_cost)]]
    yield table("The cost of a backtest", [*headings, *targets], rows)
    cpu_growth, model_growth = longer_cost.cpu_seconds / cost.cpu_seconds, longer_size / size
    growths = [
        ["CPU time", cpu_growth, verdict(cpu_growth <= _CPU_GROWTH_MAX)],
        ["model", model_growth, verdict(model_growth <= _MODEL_GROWTH_MAX)],
    ]
    yield table(f"With {_COPIES} times the events", ["measure", "growth", ""], growths)


def _measure(source: Path, folder: Path) -> tuple[Cost, float]:
    """Also returns the megabytes of the model, without its entities' history."""
    model = folder / f"{source.stem}.model"
    cost = run_backtest(HANDBOOK, source, folder / "predictions.jsonl", "--save", str(model))
    return cost, len(with_job(model.read_bytes(), None)) / 1e6


def _cells(cost: Cost) -> list[object]:
    overhead = (cost.cpu_seconds - cost.learner_seconds) / cost.learner_seconds
    return [
        cost.cpu_seconds,
        cost.learner_seconds,
        f"{overhead:.2f}",
        cost.peak_megabytes,
        verdict(overhead <= _OVERHEAD_MAX),
        verdict(cost.peak_megabytes < _MEGABYTES_MAX),
    ]


def _write_copies(source: Path, destination: Path) -> None:
    """Writes the events again and again with new ids, in pyarrow's default row groups."""
    events = pq.read_table(source)
    span = events["time"][-1].as_py() - events["time"][0].as_py()
    with pq.ParquetWriter(destination, events.schema) as writer:
        for copy in range(_COPIES):
            shift = pa.scalar(timedelta(days=span.days + 1) * copy, pa.duration("ms"))
            columns = dict(zip(events.column_names, events.columns, strict=True))
            columns["id"] = pc.utf8_replace_slice(events["id"], 0, 0, f"{copy}-")
            columns |= {name: pc.add(events[name], shift) for name in ("time", "label_time")}
            writer.write_table(pa.table(columns, schema=events.schema))
