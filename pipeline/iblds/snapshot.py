"""The envelope of everything that is stored: a kind, a format version, a checksum, then msgpack."""

import struct
import zlib
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from iblds.errors import SnapshotError

T = TypeVar("T")

_HEADER = struct.Struct(">5s4sHI")
_MAGIC = b"iblds"


@dataclass(frozen=True)
class Format(Generic[T]):
    """One kind of stored thing. A change to `body` needs a new version and a migration here."""

    noun: str
    tag: bytes
    version: int
    body: type[T]

    def seal(self, body: T) -> bytes:
        payload = msgspec.msgpack.encode(body)
        return _HEADER.pack(_MAGIC, self.tag, self.version, zlib.crc32(payload)) + payload

    def open(self, data: bytes) -> T:
        if len(data) < _HEADER.size or not data.startswith(_MAGIC + self.tag):
            raise SnapshotError(f"not an iblds {self.noun}")
        _, _, version, checksum = _HEADER.unpack_from(data)
        if version > self.version:
            raise SnapshotError(
                f"the {self.noun} has format version {version} and this release reads up to "
                f"{self.version}: upgrade iblds"
            )
        payload = memoryview(data)[_HEADER.size :]
        if version < 1 or zlib.crc32(payload) != checksum:
            raise SnapshotError(f"the {self.noun} is corrupt: its checksum does not match")
        try:
            return msgspec.msgpack.decode(payload, type=self.body)
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
            raise SnapshotError(f"the {self.noun} is corrupt: {error}") from None
