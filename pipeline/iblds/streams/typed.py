"""Files whose values have types of their own: JSON Lines and Parquet."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from iblds.core.events import Example
from iblds.core.values import plain
from iblds.errors import InvalidInputError, quoted
from iblds.streams.source import Origin, Source
from iblds.streams.table import LABEL_NAMES, SAMPLE_ROWS, listed
from iblds.streams.text import Lines
from iblds.wire.codecs import json
from iblds.wire.fields import Fields, find_name
from iblds.wire.mapping import EventMapping
from iblds.wire.nesting import is_nested_past

_MOST_LEVELS = 500

Records = Iterator[tuple[int, dict[str, Any]]]


def read_json_lines(lines: Lines, origin: Origin) -> Records:
    for number, line in lines:
        if line.strip():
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
        from pyarrow import parquet, types
    except ImportError:
        raise origin.error("reading Parquet needs the extra `parquet` (pyarrow)") from None
    origin.unit = "row"
    # Parquet's index is at its end, so only a plain file can be streamed.
    is_plain = path.is_file() and path.suffix != ".gz"
    try:
        file = parquet.ParquetFile(path if is_plain else io.BytesIO(stream.read()))
        dates = [field.name for field in file.schema_arrow if types.is_temporal(field.type)]
        if dates:
            origin.notes.append(f"dates, left out: {listed(dates)}")
        names = [n for n in file.schema_arrow.names if n not in dates and "__index_level" not in n]
        batches = file.iter_batches(batch_size=4_096, columns=names)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield number, {name: plain(value) for name, value in row.items()}
    except (pyarrow.ArrowException, OSError) as error:
        raise origin.error(f"cannot be read as Parquet: {error}") from None


def record_source(records: Records, origin: Origin, fields: Fields) -> Source:
    """Records are flat, or have the `x` and `y` of a message."""
    sample = list(islice(records, SAMPLE_ROWS))
    if not sample:
        raise origin.error("the file is empty")
    names = list(dict.fromkeys(name for _, record in sample for name in record))
    usual = ["y", *LABEL_NAMES] if isinstance(sample[0][1].get("x"), dict) else [*LABEL_NAMES, "y"]
    label = find_name([fields.label] if fields.label else usual, names)
    if fields.label and not label:
        raise origin.error(
            f"--label names {quoted(fields.label)}, but the fields are {listed(names)}"
        )
    label = label or ("y" if usual[0] == "y" else list(sample[0][1] or ["y"])[-1])
    mapping = EventMapping(replace(fields, label=label))

    def examples(records: Records) -> Iterator[tuple[int, Example]]:
        for number, record in records:
            try:
                example = mapping.example(record)
            except InvalidInputError as problem:
                origin.refuse_row(problem, number)
            else:
                yield number, example

    first = list(examples(iter(sample)))
    origin.notes += [f"label: {label}", *_kinds([example for _, example in first])]
    return Source(origin, chain(first, examples(records)))


def _kinds(examples: list[Example]) -> list[str]:
    is_category: dict[str, bool] = {}
    for example in examples:
        for name, value in example.x.items():
            if value is not None:
                is_category.setdefault(name, isinstance(value, str | bool))
    groups = {
        "numeric": [name for name, found in is_category.items() if not found],
        "categorical": [name for name, found in is_category.items() if found],
    }
    return [f"{kind}: {listed(names)}" for kind, names in groups.items() if names]
