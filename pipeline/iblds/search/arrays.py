"""Array types, and growing arrays on demand."""

from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Doubles: TypeAlias = NDArray[np.float64]
Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Arrays: TypeAlias = dict[str, NDArray[Any]]
# A structured array. Compiled code reads its fields as attributes, which mypy cannot follow.
Records: TypeAlias = Any

_CACHE_LINE, _WORTH_ALIGNING = 64, 4_096


def record_type(*, ints: str = "", doubles: str = "") -> np.dtype[np.void]:
    fields = [(name, "<i8") for name in ints.split()] + [(name, "<f8") for name in doubles.split()]
    return np.dtype(fields, align=True)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """They begin a cache line, so that no vector load straddles two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


def grown(array: NDArray[Any], *shape: int, fill: float = 0) -> NDArray[Any]:
    """The array in the corner of a contiguous one of the given shape, which it may be itself."""
    if array.shape == shape and array.flags.c_contiguous:
        return array
    is_large = prod(shape) >= _WORTH_ALIGNING
    larger = aligned_zeros(shape, array.dtype) if is_large else np.zeros(shape, array.dtype)
    if fill:
        larger[...] = fill
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger
