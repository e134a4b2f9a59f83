"""Files whose values have types of their own: JSON Lines and Parquet."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from iblds.errors import InvalidInputError
from iblds.streams.source import Origin
from iblds.streams.text import Lines
from iblds.wire.codecs import json
from iblds.wire.nesting import is_nested_past

_MOST_LEVELS = 500

Records = Iterator[tuple[int, dict[str, Any]]]


def read_json_lines(lines: Lines, origin: Origin) -> Records:
    for number, line in lines:
        if line.strip() == "null":  # how a dump of a topic shows a tombstone
            origin.passed_over["tombstone"] += 1
        elif line.strip():
            try:
                record = parse_object(line)
            except InvalidInputError as error:
                origin.refuse_row(error, number)
            except ValueError as error:
                origin.refuse_row(f"expected one JSON object on each line: {error}", number)
            else:
                yield number, record


def parse_object(text: str) -> dict[str, Any]:
    with suppress(RecursionError):
        record = json.parse(text)
        brackets = text.count("{") + text.count("[")
        if brackets <= _MOST_LEVELS or not is_nested_past(record, _MOST_LEVELS):
            return record
    raise InvalidInputError(f"nested past the limit of {_MOST_LEVELS} levels")


def read_parquet(path: Path, stream: IO[bytes], origin: Origin) -> Records:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise origin.error("reading Parquet needs the extra `parquet` (pyarrow)") from None
    origin.unit = "row"
    # Parquet's index is at its end, so only a plain file can be streamed.
    is_plain = path.is_file() and path.suffix != ".gz"
    try:
        file = parquet.ParquetFile(path if is_plain else io.BytesIO(stream.read()))
        names = [name for name in file.schema_arrow.names if "__index_level" not in name]
        batches = file.iter_batches(batch_size=4_096, columns=names)
        yield from enumerate((row for batch in batches for row in _rows_of(batch)), 1)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise origin.error(f"cannot be read as Parquet: {error}") from None


def _rows_of(batch: Any) -> list[dict[str, Any]]:
    """Spans and times of day are left out. Python's datetime holds no nanoseconds."""
    from pyarrow import RecordBatch, timestamp, types

    columns = {}
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if types.is_timestamp(field.type):
            columns[field.name] = column.cast(timestamp("us", field.type.tz), safe=False)
        elif types.is_date(field.type) or not types.is_temporal(field.type):
            columns[field.name] = column
    return RecordBatch.from_pydict(columns).to_pylist()  # type: ignore[no-any-return]
