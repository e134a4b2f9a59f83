"""Keeps an event's numeric entity features as packed doubles, from its query to its example.

As items of a dict they would cost more time to spool and to encode than the learner takes.
"""

from array import array
from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray


class FeaturePacker:
    """Packs and unpacks features. Names are only ever added, so a size identifies its names."""

    def __init__(self) -> None:
        self._names_by_size: dict[int, list[str]] = {0: []}

    def pack(self, names: list[str], numbers: NDArray[np.float64]) -> list[bytes]:
        """`numbers` are by event and name."""
        self._names_by_size[size := numbers.itemsize * len(names)] = names
        return np.ascontiguousarray(numbers).view(f"V{size}").ravel().tolist()  # type: ignore[no-any-return]

    def unpacked(self, x: dict[str, Any], packed: bytes) -> dict[str, Any]:
        """Returns `x` with the packed features, of which NaN is a null."""
        if not packed:
            return x
        values: Sequence[float | None]
        values = numbers = array("d", packed).tolist()
        if isnan(sum(numbers)):
            values = [None if isnan(number) else number for number in numbers]
        (whole := x.copy()).update(zip(self._names_by_size[len(packed)], values, strict=True))
        return whole

    def as_matrix(self, packed: list[bytes]) -> tuple[list[str], NDArray[np.float64]]:
        """Returns the names and the numbers. An event from before the newest names gets NaN."""
        names = self._names_by_size[size := max(sizes := set(map(len, packed)))]
        if len(sizes) > 1:
            blank = np.full(len(names), np.nan).tobytes()
            packed = [row if len(row) == size else blank for row in packed]
        return names, np.frombuffer(b"".join(packed)).reshape(len(packed), len(names))
