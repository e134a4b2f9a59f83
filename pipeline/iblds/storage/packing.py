"""msgpack, with an extension that holds an array with its dtype and shape."""

from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

_ARRAY = 1
# Numbers, and records of them. Nothing here can name a Python object.
_ELEMENTS = frozenset(
    np.dtype(name).newbyteorder("<").str
    for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)

Description = str | tuple[tuple[str, str], ...]


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_pack_array)
    return packed


def unpack(data: bytes | memoryview) -> Any:
    """Raises `ValueError` or `TypeError` for what `pack` cannot have written."""
    return msgpack.unpackb(data, ext_hook=_unpack_array, strict_map_key=False)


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
