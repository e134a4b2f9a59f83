"""Grows the large arrays that are by feature and row, without holding up queries.

Writing to fresh memory costs about a millisecond for each megabyte. So such an array is mapped with
room for more features, and the system supplies each page only when it is first written.
"""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.search.arrays import grown

MIN_MAPPED_BYTES = 2**19
_ROOM_FACTOR = 4


def grown_lazily(array: NDArray[Any], features: int, rows: int) -> NDArray[Any]:
    """Returns `array` padded with zeros. Where only features are added, it mostly needs no copy."""
    pages: object = array.base
    shape, size = (features, rows), features * rows * array.itemsize
    if size < MIN_MAPPED_BYTES:
        return grown(array, *shape)
    if isinstance(pages, mmap.mmap) and array.shape[1] == rows and size <= len(pages):
        return np.ndarray(shape, array.dtype, pages)
    pages = mmap.mmap(-1, _ROOM_FACTOR * size, access=mmap.ACCESS_COPY)
    larger = np.ndarray(shape, array.dtype, pages)
    larger[: len(array), : array.shape[1]] = array
    return larger
