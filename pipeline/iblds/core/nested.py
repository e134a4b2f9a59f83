"""Flattens nested records into named features.

{"shop": {"city": "Oslo"}}    shop.city
{"tags": ["gift", "sale"]}    tags.length, tags[gift], tags[sale]
{"sizes": [3, 5]}             sizes.length, sizes.0, sizes.1
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np

from iblds.core.tagged_values import untagged
from iblds.core.times import is_date
from iblds.core.values import plain
from iblds.errors import InvalidInputError, quoted

MAX_NESTING_LEVELS = 32
MAX_FIELDS = 100_000
MAX_LIST_ITEMS = 10
MAX_LIST_WORDS = 100
MAX_WORD_LENGTH = 100
_SCALAR_TYPES = frozenset({float, int, str, bool, type(None)})
_WORD_TYPES, _EMPTY_WORDS = frozenset({str, np.str_, type(None)}), frozenset({"", None})
_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)


def as_record(row: Any) -> Mapping[Any, Any]:
    """Converts a mapping, a pandas Series or a named tuple to a mapping.

    The `Index` field that `DataFrame.itertuples` adds is dropped.
    """
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        has_index = row._fields[:1] == ("Index",)
        return dict(list(row._asdict().items())[has_index:])
    if hasattr(row, "iloc") and row.ndim == 1:
        return dict(row.items())
    raise InvalidInputError(f"x must map feature names to values, not be {quoted(row)}")


def is_flat(record: Mapping[Any, Any]) -> bool:
    """Returns whether the record holds only built-in numbers, text, booleans and None."""
    return _SCALAR_TYPES.issuperset(map(type, record.values()))


def are_flat(records: Iterable[dict[Any, Any]]) -> bool:
    """Returns whether `is_flat` holds for all the records, without a call for each."""
    return _SCALAR_TYPES.issuperset(map(type, chain.from_iterable(map(dict.values, records))))


def flatten(record: Mapping[Any, Any]) -> Mapping[str, Any]:
    """Returns the record with its nested mappings and lists expanded into top-level fields.

    A value of an unknown type, or one nested too deeply, is kept as it is, because its field may
    still be ignored.
    """
    if is_flat(record):
        return record
    flat: dict[str, Any] = {}
    _add_fields(flat, "", record, 1)
    return flat


def length_field_of(word_name: str) -> str | None:
    """Returns `tags.length` for a name such as `tags[gift]`, and None for any other name.

    A record has the length field exactly when it has the list.
    """
    list_name, bracket, _ = word_name.partition("[")
    return f"{list_name}.length" if bracket and word_name.endswith("]") else None


def _add_fields(flat: dict[str, Any], prefix: str, fields: Mapping[Any, Any], level: int) -> None:
    if len(flat) > MAX_FIELDS:
        raise InvalidInputError(f"the record is past the limit of {MAX_FIELDS:,} fields")
    for key, value in fields.items():
        name = prefix + (key if type(key) is str else str(key))
        if (kind := type(value)) not in _SCALAR_TYPES and level < MAX_NESTING_LEVELS:
            if kind is dict and len(value) < 3:
                kind = type(value := untagged(value))
            if kind is dict or (kind is not list and isinstance(value, Mapping)):
                _add_fields(flat, name + ".", value, level + 1)
                continue
            if kind is list or (
                isinstance(value, _LIST_TYPES) and getattr(value, "ndim", None) != 0
            ):
                _add_list(flat, name, value, level + 1)
                continue
            value = _scalar(value)
        if name in flat:
            raise InvalidInputError(f"two fields of the record are named {quoted(name)}")
        flat[name] = value


def _add_list(flat: dict[str, Any], name: str, items: Collection[Any], level: int) -> None:
    length = flat[name + ".length"] = len(items)
    if not length:
        return
    if _WORD_TYPES.issuperset(map(type, items)):
        for word in sorted(set(items) - _EMPTY_WORDS)[:MAX_LIST_WORDS]:
            if len(word) <= MAX_WORD_LENGTH and not is_date(word):
                flat[f"{name}[{word}]"] = 1
    elif length <= MAX_LIST_ITEMS and not isinstance(items, set | frozenset):
        _add_fields(flat, name + ".", dict(enumerate(items)), level)


def _scalar(value: object) -> object:
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:  # an id stays exact
        return int(value)
    value = plain(value)
    if isinstance(value, time):
        return value.hour * 3_600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, UUID) else value
