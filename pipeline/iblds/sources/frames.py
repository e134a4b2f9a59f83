"""Reads data that is already in Python: a pandas or Polars frame, pairs, or records."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain
from typing import Any

from iblds.core.events import Example
from iblds.core.nested import as_record
from iblds.core.values import as_text, plain
from iblds.errors import InvalidInputError, quoted
from iblds.sources.records import open_records
from iblds.sources.source import Numbered, Origin, Records, RecordSource, Source
from iblds.wire.fields import FieldMapping, Fields

_ROWS_AT_ONCE = 4_096
_INDEX_OF_A_CSV = "Unnamed: 0"


def open_object(data: Any, origin: Origin, fields: Fields) -> RecordSource | Source:
    """Recognises a frame by its methods, so that neither pandas nor Polars has to be imported."""
    if hasattr(data, "collect_schema"):
        data = data.lazy().collect()
        records = Records(_numbered(data.iter_rows(named=True), origin))
    elif hasattr(data, "iloc") and data.ndim == 2:
        records = _pandas_records(data, origin)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        rows = iter(data)
        if (first := next(rows, None)) is None:
            raise origin.error("there are no examples")
        if not isinstance(first, Mapping) and not hasattr(first, "_asdict"):
            return Source(origin, _pairs(chain([first], rows), FieldMapping(fields), origin))
        records = Records(_numbered(chain([first], rows), origin))
    else:
        raise InvalidInputError(
            f"the data must be a frame, a path, or an iterable of pairs, not {type(data).__name__}"
        )
    records.length = len(data) if isinstance(data, Sized) else None
    return open_records(records, origin, fields)


def column_values(column: Any) -> list[Any]:
    """Returns the values of a pandas column. Categories become text, even if they are numbers."""
    typed = as_text if column.dtype.name == "category" else _with_map_as_object
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if is_missing else typed(value) for value, is_missing in pairs]


def _pandas_records(frame: Any, origin: Origin) -> Records:
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    frame = frame.drop(columns=_INDEX_OF_A_CSV, errors="ignore")
    if frame.columns.has_duplicates:
        raise origin.error(f"two columns are named {quoted(frame.columns.value_counts().idxmax())}")
    names = list(map(str, frame.columns))

    def rows() -> Iterator[dict[str, Any]]:
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            part = frame.iloc[start : start + _ROWS_AT_ONCE]
            columns = (column_values(column) for _, column in part.items())
            yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    categories = [str(name) for name, dtype in frame.dtypes.items() if dtype.name == "category"]
    only_index = str(index[0]) if len(index) == 1 else None
    return Records(enumerate(rows()), only_index, categories=categories)


def _numbered(rows: Iterable[Any], origin: Origin) -> Numbered:
    for number, row in enumerate(rows):
        try:
            yield number, {str(name): _present(value) for name, value in as_record(row).items()}
        except InvalidInputError as problem:
            origin.refuse_row(problem, number)


def _pairs(
    pairs: Iterable[Any], mapping: FieldMapping, origin: Origin
) -> Iterator[tuple[int, Example]]:
    for number, pair in enumerate(pairs):
        try:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InvalidInputError(f"expected a pair (x, y), not {quoted(pair)}")
            x = {str(name): value for name, value in as_record(pair[0]).items()}
            parts = mapping.parts_of_features(x, weight=None)
            parts.y = _present(pair[1])
            yield number, parts.example()
        except InvalidInputError as problem:
            origin.refuse_row(problem, number)


def _with_map_as_object(value: Any) -> Any:
    """pandas holds an Arrow map as a list of pairs, and Polars as one of `key` and `value`."""
    if type(value) is not list or not value:
        return value
    if all(type(item) is tuple and len(item) == 2 and type(item[0]) is str for item in value):
        return dict(value)
    if all(type(item) is dict and item.keys() == {"key", "value"} for item in value):
        return {str(item["key"]): item["value"] for item in value}
    return value


def _present(value: Any) -> Any:
    value = _with_map_as_object(plain(value))
    return None if isinstance(value, float) and value != value else value
