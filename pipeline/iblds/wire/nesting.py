"""The limit on maps and lists inside each other."""

from typing import Any


def is_nested_past(record: dict[str, Any], most_levels: int) -> bool:
    level: list[Any] = [record]
    for _ in range(most_levels):
        inner = (v for item in level for v in (item.values() if type(item) is dict else item))
        level = [item for item in inner if type(item) is dict or type(item) is list]
        if not level:
            return False
    return True
