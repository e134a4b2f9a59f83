"""Reads a batch of Parquet rows column by column, which is several times as fast as row by row.

It takes only batches of plain, valid values. Any other batch is left to the row reader, which
gives the same events and names a bad row.
"""

from collections import Counter
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from pyarrow import ArrowException, array, types

from iblds.core.text_fields import TEXT_MARK
from iblds.core.times import is_date
from iblds.core.weights import MAX_WEIGHT
from iblds.errors import InvalidInputError
from iblds.evaluation.backtest.history import History
from iblds.evaluation.backtest.matching import AT_EVENT_TIME
from iblds.limits import MAX_MAGNITUDE, Limits
from iblds.sources.splitting import stream_name
from iblds.wire.fields import TEXT_ROLES, WEEKDAYS, FieldRole, category_of, find_name

if TYPE_CHECKING:
    from iblds.evaluation.backtest.files import FileReader


class _NeedsRowReaderError(Exception):
    """An Arrow batch has a value that cannot be read by column, so it must be read row by row."""


def add_batch(
    reader: "FileReader", batch: Any, first_place: int, history: History, limits: Limits
) -> bool:
    """Adds the batch's events and labels to the history. Returns False if it added nothing."""
    job, layout, count = reader.job, reader.layout, len(batch)
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    try:
        times = _milliseconds(columns.get(layout.time))
        _require(count > 0 and columns[layout.time].null_count == 0)
        features, ids, label_column = _split_by_role(reader, columns, limits)
        weights = _weights(columns, job.fields.weight) if job.fields.weight else None
        _require(ids is not None or reader.has_labels_in_rows)
        streams: Any = repeat(None)
        if field := job.inputs.stream_field:
            streams = features.pop(find_name([field], features) or "", [None])
            _require(all(streams))
            streams = list(map(stream_name, streams))
        _require(0 < len(features) <= limits.max_features)
        labels = _labels(reader, columns, label_column, history)
    except (_NeedsRowReaderError, InvalidInputError, ArrowException):
        return False
    rows = range(history.event_count, history.event_count + count)
    keys = np.fromiter(rows if ids is None else map(layout.hash_id, ids), np.int64, count)
    xs = list(map(dict, map(zip, repeat(list(features)), zip(*features.values(), strict=True))))
    places = range(first_place, first_place + count)
    history.add_events(keys, times, times, (places, ids or [None] * count, streams, xs), weights)
    if labels:
        is_labelled, label_times, codes = labels
        of_labels = list(compress(streams, is_labelled)) if field else ()
        history.add_labels(keys[is_labelled], label_times, label_times, codes, of_labels)
    return True


def _split_by_role(
    reader: "FileReader", columns: dict[str, Any], limits: Limits
) -> tuple[dict[str, list[Any]], list[Any] | None, Any]:
    """Returns the features by name, the ids, and the column of labels."""
    features, ids, label_column = {}, None, None
    for name, column in columns.items():
        role = reader.mapping.role_of(name)
        if (markers := reader.mapping.markers_of(name)) and not _is_temporal(column):
            _require(not types.is_nested(column.type) and not types.is_decimal(column.type))
            column = array(map(markers.blank, column.to_pylist()), column.type)
        if role in (FieldRole.IGNORED, FieldRole.WEIGHT) or (
            role is FieldRole.FEATURE and _is_temporal(column)
        ):
            continue
        if role is FieldRole.TIME:
            features[f"{name}.hour"] = pc.hour(column).to_pylist()
            weekdays = pc.day_of_week(column).to_pylist()
            features[f"{name}.weekday"] = list(map(WEEKDAYS.__getitem__, weekdays))
        elif role is FieldRole.LABEL:
            label_column = column
        elif role is FieldRole.ID:
            _require(column.null_count == 0 and (_is_text(column) or types.is_integer(column.type)))
            ids = _plain_values(column, limits)
        elif role in TEXT_ROLES:
            _require(_is_text(column) and column.null_count == 0)
            features[name + TEXT_MARK] = column.to_pylist()
            if role is FieldRole.TEXT_AND_CATEGORY:
                features[name] = _feature_values(name, column, FieldRole.CATEGORY, Limits())
        else:
            features[name] = _feature_values(name, column, role, limits)
    return features, ids, label_column


def _weights(columns: dict[str, Any], name: str) -> list[float]:
    column: Any = columns.get(find_name([name], columns) or "")
    _require(column is not None and column.null_count == 0)
    _require(types.is_floating(column.type) or types.is_integer(column.type))
    weights = column.to_numpy().astype(float)
    _require(((weights >= 0) & (weights <= MAX_WEIGHT)).all())
    return weights.tolist()  # type: ignore[no-any-return]


def _feature_values(name: str, column: Any, role: FieldRole, limits: Limits) -> list[Any]:
    values = _plain_values(column, limits)
    if role is FieldRole.CATEGORY:
        return [category_of(name, value) for value in values]
    if _is_text(column):
        _require(role is FieldRole.FEATURE)
        # A date is left out of a record. Each starts with a digit, or holds a space.
        suspects = column.filter(pc.match_substring_regex(column, r"^\d| ")).unique()
        _require(not any(map(is_date, suspects.to_pylist())))
    return values


def _plain_values(column: Any, limits: Limits) -> list[Any]:
    if types.is_floating(column.type):
        _require((pc.max(pc.abs(column)).as_py() or 0) <= MAX_MAGNITUDE)
    elif _is_text(column):
        _require((pc.max(pc.utf8_length(column)).as_py() or 0) <= limits.max_text)
    else:
        _require(types.is_integer(column.type) or types.is_boolean(column.type))
    return column.to_pylist()  # type: ignore[no-any-return]


def _label_codes(reader: "FileReader", counts: Counter[Any], history: History) -> dict[Any, float]:
    """A recurring label is encoded twice, so that its spelling prevails over a stray one."""
    return {
        label: reader.encode_label(label, history)
        for label, count in counts.items()
        for _ in range(min(count, 2))
    }


def _labels(
    reader: "FileReader", columns: dict[str, Any], label_column: Any, history: History
) -> tuple[Any, Any, list[float]] | None:
    """Returns which rows have a label, and its time and code."""
    if not reader.has_labels_in_rows:
        return None
    is_labelled = None
    times: Any = AT_EVENT_TIME
    if label_column is not None:
        _require(not types.is_nested(label_column.type))
        is_labelled = pc.invert(label_column.is_null(nan_is_null=True))
    if name := reader.layout.label_time:
        times, is_dated = _milliseconds(columns.get(name)), columns[name].is_valid()
        if is_labelled is not None:
            undated = label_column.filter(pc.and_not(is_labelled, is_dated)).unique()
            _require(not any(map(reader.needs_time, undated.to_pylist())))
        is_labelled = is_dated if is_labelled is None else pc.and_(is_labelled, is_dated)
        times = times[is_labelled.to_numpy(zero_copy_only=False)]
    _require(is_labelled is not None)
    mask = np.asarray(is_labelled)
    labels = [reader.job.labels.arrival_label] * int(mask.sum())
    if label_column is not None:
        labels = label_column.filter(is_labelled).to_pylist()
    codes = _label_codes(reader, Counter(labels), history)
    return mask, times, list(map(codes.__getitem__, labels))


def _milliseconds(column: Any) -> Any:
    """Converts timestamps from the reader's microseconds to milliseconds. A null becomes 0."""
    _require(column is not None and types.is_timestamp(column.type))
    return column.cast("int64").fill_null(0).to_numpy() // 1_000


def _is_text(column: Any) -> bool:
    return bool(types.is_string(column.type) or types.is_large_string(column.type))


def _is_temporal(column: Any) -> bool:
    return bool(types.is_timestamp(column.type) or types.is_date(column.type))


def _require(is_plain: bool) -> None:
    if not is_plain:
        raise _NeedsRowReaderError
