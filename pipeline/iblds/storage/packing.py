"""msgpack, with an extension that holds an array with its dtype and shape."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import msgpack
import numpy as np

_ARRAY = 1
_LARGE, _MOST_SEARCHED = 4_000_000, 50
_BIN32, _EXT32 = struct.Struct(">BI"), struct.Struct(">BIb")
# Numbers, and records of them. Nothing here can name a Python object.
_ELEMENTS = frozenset(
    np.dtype(name).newbyteorder("<").str
    for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)

Description = str | tuple[tuple[str, str], ...]


def pack(value: object) -> bytes:
    return b"".join(_pieces(value, levels=2))


def unpack(data: bytes | memoryview) -> Any:
    """Raises `ValueError` or `TypeError` for what `pack` cannot have written."""
    return msgpack.unpackb(data, ext_hook=_unpack_array, strict_map_key=False)


def _pieces(value: Any, levels: int) -> Iterator[bytes]:
    """The bytes that msgpack would write. Its own copy of a large value would stall all threads."""
    if not _holds_large(value, levels):
        yield msgpack.packb(value, default=_pack_array)
    elif isinstance(value, bytes):
        yield from (_BIN32.pack(0xC6, len(value)), value)
    elif isinstance(value, np.ndarray):
        head = msgpack.Packer().pack_array_header(3) + pack(_description(value.dtype))
        head += pack(value.shape) + _BIN32.pack(0xC6, value.nbytes)
        yield _EXT32.pack(0xC9, len(head) + value.nbytes, _ARRAY) + head
        yield from (part.tobytes() for part in np.array_split(value, value.nbytes // _LARGE))
    else:
        packer, is_map = msgpack.Packer(), isinstance(value, dict)
        yield (packer.pack_map_header if is_map else packer.pack_array_header)(len(value))
        for item in chain.from_iterable(value.items()) if is_map else value:
            yield from _pieces(item, levels - 1)


def _holds_large(value: Any, levels: int) -> bool:
    kind = type(value)
    if kind is bytes or kind is np.ndarray:
        return bool((len(value) if kind is bytes else value.nbytes) >= _LARGE)
    if not levels or kind not in (dict, list, tuple) or len(value) > _MOST_SEARCHED:
        return False
    return any(_holds_large(own, levels - 1) for own in (value.values() if kind is dict else value))


def _pack_array(array: object) -> msgpack.ExtType:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"cannot store {type(array).__name__}")
    parts = _description(array.dtype), array.shape, array.tobytes()
    return msgpack.ExtType(_ARRAY, msgpack.packb(parts))


def _unpack_array(code: int, data: bytes) -> np.ndarray[Any, Any]:
    if code != _ARRAY:
        raise ValueError(f"it holds the unknown extension {code}")
    description, shape, content = msgpack.unpackb(data, use_list=False)
    return np.frombuffer(content, _dtype(description)).reshape(shape).copy()


@lru_cache(maxsize=64)
def _description(dtype: np.dtype[Any]) -> Description:
    return tuple((name, dtype[name].str) for name in dtype.names) if dtype.names else dtype.str


@lru_cache(maxsize=64)
def _dtype(description: Description) -> np.dtype[Any]:
    if isinstance(description, str):
        if description not in _ELEMENTS:
            raise ValueError("an array is not of numbers")
        return np.dtype(description)
    return np.dtype([(name, _dtype(element)) for name, element in description], align=True)
