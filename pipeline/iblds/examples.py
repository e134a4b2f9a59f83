"""The values that flow through every part: examples, their features and their labels."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import msgspec

Label: TypeAlias = str | int | bool
Identifier: TypeAlias = str | int
Features: TypeAlias = Mapping[str, Any]


class Truth(msgspec.Struct, frozen=True, omit_defaults=True):
    """What only a synthetic stream knows about the moment after one of its examples."""

    drift: float | None = None
    """The share of the instance space whose label changed over the last 10 steps."""
    tests: list[tuple[dict[str, Any], Label]] = []
    """Fresh points from the whole instance space, with labels free of noise."""


class Example(msgspec.Struct, omit_defaults=True, gc=False):
    x: dict[str, Any]
    y: Label | None = None
    id: Identifier | None = None
    truth: Truth | None = None


class Neighbor(msgspec.Struct, frozen=True):
    """A stored case behind an answer."""

    id: Identifier | None
    y: Label
    distance: float
    age: int
    """Examples learned since this one."""
    x: dict[str, float | str]


def class_key(label: Label | None) -> Hashable:
    """A dictionary key that keeps `True` apart from `1`, which Python would merge."""
    return (label,) if label is True or label is False else label


def as_text(value: str | float | bool) -> str:
    """One spelling for a category, however a producer typed it: 2, 2.0 and "2" are alike."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
