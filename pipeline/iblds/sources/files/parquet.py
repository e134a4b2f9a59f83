"""Reads a Parquet file, or a folder of its parts. It needs the extra `parquet`."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from iblds.errors import needs_extra
from iblds.sources.source import Numbered, Origin, Records

_BATCH_ROWS = 4_096
# By default Arrow reads ahead, and keeps all that it has read of a file in memory.
_STREAMING = {"pre_buffer": False, "buffer_size": 1 << 16}
# The folders of these formats keep files that are no longer part of the table.
_TABLE_FORMATS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}


def holds_parquet_parts(folder: Path) -> bool:
    has_tables = any(folder.glob("*.[cCtT][sS][vV]*"))
    return not has_tables and (folder.suffix == ".parquet" or any(folder.rglob("*.parquet")))


def read_parquet(stream: io.BufferedReader, origin: Origin) -> Records:
    with _reading(origin):
        from pyarrow import parquet

        # Parquet's index is at its end, so only a plain file can be streamed.
        is_plain = isinstance(stream.raw, io.FileIO) and stream.seekable()
        file = parquet.ParquetFile(stream if is_plain else io.BytesIO(stream.read()), **_STREAMING)
        batches = partial(file.iter_batches, _BATCH_ROWS, use_threads=False)
        return _records(file.schema_arrow, [], batches, file.metadata.num_rows, origin)


def read_parts(folder: Path, origin: Origin) -> Records:
    """Reads the parts by name, 2 before 10. A subfolder such as `site=north` gives a column."""
    _refuse_table_formats(folder, origin)
    with _reading(origin):
        from pyarrow import dataset

        parts = dataset.dataset(folder, format="parquet", partitioning="hive")
        stored = {name for part in parts.get_fragments() for name in part.physical_schema.names}
        if unknown := stored - set(parts.schema.names):
            raise origin.error(f"its parts differ: the first has no column {min(unknown)}")
        of_folders = [name for name in parts.schema.names if name not in stored]
        batches = partial(_batches_of_parts, parts)
        return _records(parts.schema, of_folders, batches, parts.count_rows(), origin)


def rows_of(batch: Any) -> list[dict[str, Any]]:
    """Converts an Arrow batch to records. A map becomes an object, and not a list of pairs."""
    has_map = any("map<" in str(column_type) for column_type in batch.schema.types)
    return batch.to_pylist(maps_as_pydicts="lossy" if has_map else None)  # type: ignore[no-any-return]


def _refuse_table_formats(folder: Path, origin: Origin) -> None:
    """Refuses a Delta, Hudi or Iceberg table, a folder that holds one, and a partition of one."""
    root = folder.resolve()
    while "=" in root.name:
        root = root.parent
    for pattern, name in _TABLE_FORMATS.items():
        around = [root, root.parent] if root.name == "data" else [root]
        if any(folder.rglob(pattern)) or any(any(path.glob(pattern)) for path in around):
            raise origin.error(
                f"this is {name}, whose folder also holds removed rows: export it as plain "
                "Parquet, or give it to iblds.evaluate as a data frame"
            )


def _natural_order(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]


def _batches_of_parts(parts: Any) -> Iterator[Any]:
    """Reads one part at a time, since Arrow's own scanner holds whole row groups in memory."""
    from pyarrow import Table, dataset, parquet, repeat

    for part in sorted(parts.get_fragments(), key=lambda part: _natural_order(part.path)):
        of_folders = dataset.get_partition_keys(part.partition_expression)
        with parquet.ParquetFile(part.path, **_STREAMING) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                stored = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    stored[name] if name in stored else repeat(of_folders.get(name), len(batch))
                    for name in parts.schema.names
                ]
                yield from (
                    Table.from_arrays(columns, parts.schema.names).cast(parts.schema).to_batches()
                )


def _records(
    schema: Any,
    of_folders: list[str],
    read_batches: Callable[[], Iterator[Any]],
    length: int,
    origin: Origin,
) -> Records:
    """Moves an index and the folders' columns to the front, as the last column may be the label."""
    origin.unit = "row"
    names = [name for name in schema.names if "__index_level" not in name]
    index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in index_columns if name in names]
    names.sort(key=lambda name: name not in index + of_folders)

    def batches() -> Iterator[Any]:
        with _reading(origin):
            yield from (_usable_columns(batch, names) for batch in read_batches())

    def rows() -> Numbered:
        with _reading(origin):
            yield from enumerate((row for batch in batches() for row in rows_of(batch)), 1)

    return Records(rows(), index[0] if len(index) == 1 else None, length=length, batches=batches)


def _usable_columns(batch: Any, names: list[str]) -> Any:
    """Drops durations and times of day, and cuts nanoseconds, which a datetime cannot hold."""
    from pyarrow import RecordBatch, timestamp, types

    columns = {}
    for name, column in zip(names, map(batch.column, names), strict=True):
        if types.is_timestamp(column.type):
            columns[name] = column.cast(timestamp("us", column.type.tz), safe=False)
        elif types.is_date(column.type) or not types.is_temporal(column.type):
            columns[name] = column
    return RecordBatch.from_pydict(columns)


@contextmanager
def _reading(origin: Origin) -> Iterator[None]:
    try:
        from pyarrow import ArrowException
    except ImportError:
        raise origin.error(needs_extra("reading Parquet", "parquet")) from None
    try:
        yield
    except (ArrowException, OSError, EOFError, ValueError, KeyError, OverflowError) as error:
        reason = str(error).removeprefix(f"{origin.name}: ")
        raise origin.error(f"cannot be read as Parquet: {reason}") from None
