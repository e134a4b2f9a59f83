"""Describes a request to erase data.

The request holds keyed digests of ids and field values. It is stored without the secret of those
digests, so a reader of the request cannot test a guess.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Self

import msgspec
import numpy as np

from iblds.core.nested import flatten
from iblds.core.text_fields import field_of, fingerprint
from iblds.core.values import Features, Identifier, as_category, as_text, hash_id


class Erasure(msgspec.Struct, frozen=True):
    """A request to erase every record that has any of the given ids or field values."""

    fields: frozenset[str] = frozenset()
    digests: frozenset[bytes] = frozenset()
    secret_id: str = ""
    """Names the secret. It is empty in the requests of release 0.2, which had none."""
    secret: bytes = b""

    @classmethod
    def of(
        cls,
        ids: Iterable[Identifier] = (),
        values: Iterable[tuple[str, str]] = (),
        secret: bytes = b"",
    ) -> Self:
        """Builds an erasure from ids and (field, text) pairs. Numeric text matches numbers too."""
        blank = cls(secret_id=id_of_secret(secret), secret=secret)
        fields, digests = set(), set()
        for id in ids:
            digests |= {blank._digest("id", "", str(id)), blank._fingerprint_digest(hash_id(id))}
        for field, text in values:
            fields.add(field.casefold())
            digests.add(blank._value_digest(field, text))
            digests.add(blank._fingerprint_digest(fingerprint(field, text)))
            with suppress(ValueError):
                digests.add(blank._value_digest(field, float(text)))
                digests.add(blank._rounded_digest(field, float(text)))
        return msgspec.structs.replace(blank, fields=frozenset(fields), digests=frozenset(digests))

    def with_secret(self, secret: bytes) -> Self:
        return msgspec.structs.replace(self, secret=secret)

    def without_secret(self) -> Self:
        """Returns the form that is stored. It cannot be applied until it has its secret again."""
        return self.with_secret(b"")

    def matches(self, id: Identifier | None, x: Features) -> bool:
        return not self.digests.isdisjoint(self.digests_of(id, x))

    def digests_of(self, id: Identifier | None, x: Features) -> Iterator[bytes]:
        """Yields the digests of a record's id and of its values in the fields being erased."""
        if id is not None:
            yield self._digest("id", "", str(id))
        for name, value in flatten(x).items() if self.fields else ():
            field = field_of(str(name))
            if self.covers_field(field) and isinstance(value, str | int | float):
                yield self._value_digest(field, value)
                if type(value) is int:  # a model may treat an integer as a number or a category
                    yield self._value_digest(field, str(value))

    def covers_field(self, field: str) -> bool:
        """Returns whether the erasure names a value of this field."""
        return field.casefold() in self.fields

    def has_value(self, field: str, value: str | float) -> bool:
        return self._value_digest(field, value) in self.digests

    def has_rounded(self, field: str, number: float) -> bool:
        """Returns whether a number matches an erased value when both are rounded to float32."""
        return self._rounded_digest(field, number) in self.digests

    def has_fingerprint(self, checksum: int) -> bool:
        """Returns whether the fingerprint of a text, or the hash of an id, is being erased."""
        return self._fingerprint_digest(checksum) in self.digests

    def _fingerprint_digest(self, checksum: int) -> bytes:
        return self._digest("fingerprint", "", str(checksum))

    def _value_digest(self, field: str, value: str | float) -> bytes:
        if isinstance(value, str | bool):
            return self._digest("text", field, as_category(as_text(value)))
        return self._digest("number", field, as_text(float(value) if abs(value) < 1e300 else value))

    def _rounded_digest(self, field: str, number: float) -> bytes:
        rounded = float(np.float32(np.clip(number, -3e38, 3e38)))
        return self._digest("rounded", field, as_text(rounded))

    def _digest(self, kind: str, field: str, text: str) -> bytes:
        assert self.secret or not self.secret_id, "without its secret, an erasure matches nothing"
        message = ascii((kind, field.casefold(), text)).encode()
        return blake2b(message, digest_size=16, key=self.secret).digest()


def id_of_secret(secret: bytes) -> str:
    return blake2b(secret, digest_size=8).hexdigest() if secret else ""
