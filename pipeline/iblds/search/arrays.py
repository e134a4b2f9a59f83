"""Array types, and growing arrays on demand."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Doubles: TypeAlias = NDArray[np.float64]
Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Arrays: TypeAlias = dict[str, NDArray[Any]]
# A structured array. Compiled code reads its fields as attributes, which mypy cannot follow.
Records: TypeAlias = Any


def record_type(*, ints: str = "", doubles: str = "") -> np.dtype[np.void]:
    fields = [(name, "<i8") for name in ints.split()] + [(name, "<f8") for name in doubles.split()]
    return np.dtype(fields, align=True)


def grown(array: NDArray[Any], *shape: int, fill: float = 0) -> NDArray[Any]:
    """The array in the corner of one of the given shape; itself, if it has that shape."""
    if array.shape == shape:
        return array
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger
