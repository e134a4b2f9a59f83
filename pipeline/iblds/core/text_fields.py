"""Marks the features that hold free text.

`--text title` turns the field `title` into the feature `title:words`. The mark travels with each
query and example, so a learner needs no option to tell text from a category.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias
from zlib import crc32

from iblds.core.values import as_category

TEXT_MARK = ":words"

Texts: TypeAlias = Mapping[str, str]
"""The texts of one record, by marked name."""


def is_text_name(name: object) -> bool:
    return isinstance(name, str) and name.endswith(TEXT_MARK)


def field_of(name: str) -> str:
    """Returns a feature's name without the mark."""
    return name.removesuffix(TEXT_MARK)


def texts_in(x: Mapping[Any, Any]) -> Texts:
    try:
        if TEXT_MARK not in "".join(x):  # this is far quicker than a test of each name
            return {}
    except TypeError:
        pass
    return {name: value for name, value in x.items() if is_text_name(name) and type(value) is str}


def fingerprint(field: str, text: str) -> int:
    """Returns the 32-bit checksum by which an erasure finds the examples that held a text."""
    return crc32(f"{field.casefold()}={as_category(text)}".encode(errors="replace"))
