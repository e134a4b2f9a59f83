"""What is to be forgotten: ids, and values of fields. It holds digests, and so names nobody."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Self

import msgspec
import numpy as np

from iblds.core.nested import flatten
from iblds.core.values import Features, Identifier, as_category, as_text


class Erasure(msgspec.Struct, frozen=True):
    """A record matches if it has any of the ids, or any of the values."""

    fields: frozenset[str] = frozenset()
    digests: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, ids: Iterable[Identifier] = (), values: Iterable[tuple[str, str]] = ()) -> Self:
        """Each value is a field's name, and text that may also be read as a number."""
        fields, digests = set(), {_digest("id", "", str(id)) for id in ids}
        for field, text in values:
            fields.add(field.casefold())
            digests.add(_of_value(field, text))
            with suppress(ValueError):
                digests |= {_of_value(field, float(text)), _of_rounded(field, float(text))}
        return cls(frozenset(fields), frozenset(digests))

    def matches(self, id: Identifier | None, x: Features) -> bool:
        return not self.digests.isdisjoint(self.digests_of(id, x))

    def digests_of(self, id: Identifier | None, x: Features) -> Iterator[bytes]:
        if id is not None:
            yield _digest("id", "", str(id))
        for field, value in flatten(x).items() if self.fields else ():
            if self.concerns(str(field)) and isinstance(value, str | int | float):
                yield _of_value(field, value)
                if type(value) is int:  # a model takes it for a number, or for a category
                    yield _of_value(field, str(value))

    def concerns(self, field: str) -> bool:
        return field.casefold() in self.fields

    def has_value(self, field: str, value: str | float) -> bool:
        return _of_value(field, value) in self.digests

    def has_rounded(self, field: str, number: float) -> bool:
        """For a number that may have been stored in single precision."""
        return _of_rounded(field, number) in self.digests


def _of_value(field: str, value: str | float) -> bytes:
    if isinstance(value, str | bool):
        return _digest("text", field, as_category(as_text(value)))
    return _digest("number", field, as_text(float(value) if abs(value) < 1e300 else value))


def _of_rounded(field: str, number: float) -> bytes:
    return _digest("rounded", field, as_text(float(np.float32(np.clip(number, -3e38, 3e38)))))


def _digest(kind: str, field: str, text: str) -> bytes:
    return blake2b(ascii((kind, field.casefold(), text)).encode(), digest_size=16).digest()
