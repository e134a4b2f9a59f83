"""Splits one source into several streams, by the value of one of its fields."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from iblds.core.events import Example
from iblds.core.values import as_text, unmarked
from iblds.errors import InvalidInputError
from iblds.sources.source import Source
from iblds.wire.fields import Fields, find_name, missing_field_error


def with_stream_field(fields: Fields, field: str | None) -> Fields:
    """Makes the stream's field a category, so that its values keep their spelling: 007 is not 7."""
    return replace(fields, categorical=(*fields.categorical, field)) if field else fields


def split(source: Source, field: str) -> Iterator[tuple[int, str, Example]]:
    """Yields each row with its line number and its stream. The field stops being a feature."""
    for place, example in source.rows:
        try:
            yield place, take_stream(example.x, field), example
        except InvalidInputError as problem:
            source.origin.refuse_row(problem, place)


def take_stream(x: dict[str, Any], field: str) -> str:
    """Removes the stream's field from the features, and returns the stream's name."""
    name = find_name([field], x) or field
    if x.get(name) in (None, ""):
        raise missing_field_error("--stream-field", field, x)
    return stream_name(x.pop(name))


def stream_name(category: str | float | bool) -> str:
    return unmarked(as_text(category))
