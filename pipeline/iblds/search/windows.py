"""The nearest cases inside each of several nested windows, for the price of one scan.

The first slots form a ring of the latest examples. A case's depth is how far back in the ring it
lies. Slots behind the ring hold an archive, which counts as deeper than all of it.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from iblds.search.arrays import Floats, Ints
from iblds.search.compiling import compiled, inlined
from iblds.search.vectors import BLOCK, NEAREST, bits_below, insert_sorted

WINDOWS = {"1": 1, "8": 8, "32": 32, "128": 128, "512": 512, "2048": 2_048, "all": 2**31}
WINDOW_VOTERS = [f"{kind}_{window}" for window in WINDOWS for kind in ("sharp", "broad")]
# A window's vote shrinks once its best case is this many times farther, in squared distance,
# than the last of the overall neighbours: it then knows nothing of this region.
RELEVANT_REACH = 4.0
# Added to a distance, so that an exact match can be divided by.
TINY = 1e-12
# A key holds a distance's bits above a depth, so that keys order as neighbours do.
NO_CASE = 2**63 - 1


class Ring(NamedTuple):
    newest: int
    length: int
    """Slots of the ring that are filled."""
    size: int
    """Those and the archive's."""


@inlined
def slot_at(ring: Ring, depth: int) -> int:
    if depth >= ring.length:
        return ring.size - 1 - (depth - ring.length)
    return ring.newest - depth + (ring.length if depth > ring.newest else 0)


@inlined
def slot_of(ring: Ring, key: int) -> int:
    return slot_at(ring, key & 0xFFFFFFFF)


@compiled
def nearest_by_window(
    distances: Floats, ring: Ring, skipped: int, windows: Ints, keys: Ints
) -> None:
    """Fills a row of `keys` for each window. Windows begin behind the `skipped` newest cases."""
    bits, depth = distances.view(np.int32), skipped
    for window in range(len(windows)):
        best = keys[window]
        for rank in range(NEAREST):
            best[rank] = keys[window - 1, rank] if window else NO_CASE
        end = min(skipped + windows[window], ring.size)
        while depth < end:
            last = slot_at(ring, depth)
            count = min(BLOCK, end - depth, last + 1)
            if depth < ring.length:
                count = min(count, ring.length - depth)
            _offer_block(bits[last + 1 - count : last + 1], depth + count - 1, best)
            depth += count


@inlined
def _offer_block(bits: NDArray[np.int32], first_depth: int, best: Ints) -> None:
    """Most blocks hold no nearer case, which a few vector comparisons show."""
    bound, nearer = np.int32(best[NEAREST - 1] >> 32), 0
    if len(bits) == BLOCK:
        nearer = bits_below(bits, bound)  # type: ignore[call-arg]
    else:
        for place in range(len(bits)):
            nearer |= int(bits[place] < bound) << place
    while nearer:
        place = trailing_zeros(nearer)  # type: ignore[call-arg]
        nearer &= nearer - 1
        key = np.int64(bits[place]) << 32 | first_depth - place
        insert_sorted(best, key)  # type: ignore[call-arg, unused-ignore]
