"""The limit on maps and lists inside each other."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from iblds.core.nested import MOST_LEVELS
from iblds.errors import InvalidInputError
from iblds.wire.codecs import json


def is_nested_past(record: dict[str, Any], most_levels: int) -> bool:
    level: list[Any] = [record]
    for _ in range(most_levels):
        inner = (v for item in level for v in (item.values() if type(item) is dict else item))
        level = [item for item in inner if type(item) is dict or type(item) is list]
        if not level:
            return False
    return True


def document_in(text: str, decode: Callable[[bytes], Any]) -> Any:
    """JSON that came as a field's text, where the check of its record saw no nesting."""
    with suppress(RecursionError):
        value = text.encode()
        document, levels = decode(value), json.CODEC.most_levels(value)
        if levels <= MOST_LEVELS or not is_nested_past({"": document}, MOST_LEVELS + 1):
            return document
    raise InvalidInputError(f"a field holds JSON that is nested past {MOST_LEVELS} levels")
