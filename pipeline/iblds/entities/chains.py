"""A hash table with chaining, over arrays whose rows never move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.search.arrays import Floats, Ints
from iblds.search.compiling import compiled, inlined, kernel

KEY, TIME = 0, 1
"""The first two integers of every row. A free row has the key 0."""
ROWS, USED_SLOTS, FREE_SLOT, MAX_ROWS = range(4)
"""The entries of `Table.counts`."""
NO_SLOT = -1


class Table(NamedTuple):
    """The arrays of one table, as compiled code takes them."""

    ints: Ints
    floats: Floats
    is_changed: NDArray[np.bool_]
    heads: NDArray[np.int32]
    """For each bucket, its first slot. The number of buckets is a power of two."""
    links: NDArray[np.int32]
    """For each slot, the next one of its bucket, or of the free slots."""
    counts: Ints


@inlined
def mix(one: int, other: int) -> int:
    """Hashes two integers to a key, which is never 0."""
    bits = np.uint64(one) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(other)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> np.uint64(31)))) | 1


@inlined
def _bucket(table: Table, key: int) -> int:
    return (key >> 1) & (len(table.heads) - 1)


@inlined
def find(table: Table, key: int) -> int:
    slot = int(table.heads[_bucket(table, key)])
    while slot != NO_SLOT and table.ints[slot, KEY] != key:
        slot = int(table.links[slot])
    return slot


@inlined
def has_room(table: Table, rows: int) -> bool:
    return bool(table.counts[ROWS] + rows <= min(len(table.links), table.counts[MAX_ROWS]))


@compiled
def insert(table: Table, key: int) -> int:
    """Adds a row of zeros for a key that has none. The table must have room."""
    slot = int(table.counts[FREE_SLOT])
    if slot == NO_SLOT:
        slot = table.counts[USED_SLOTS]
        table.counts[USED_SLOTS] += 1
    else:
        table.counts[FREE_SLOT] = table.links[slot]
    table.counts[ROWS] += 1
    table.ints[slot, KEY], bucket = key, _bucket(table, key)
    table.links[slot], table.heads[bucket] = table.heads[bucket], slot
    return slot


@kernel
def find_all(table: Table, keys: Ints, slots: Ints, inserts: bool) -> None:
    for index in range(len(keys)):
        slots[index] = find(table, keys[index])
        if inserts and slots[index] == NO_SLOT:
            slots[index] = insert(table, keys[index])


@kernel
def unlink_all(table: Table, slots: Ints) -> None:
    """Frees the slots, whose rows the caller then clears."""
    for slot in slots:
        bucket = _bucket(table, table.ints[slot, KEY])
        if table.heads[bucket] == slot:
            table.heads[bucket] = table.links[slot]
        else:
            previous = table.heads[bucket]
            while table.links[previous] != slot:
                previous = table.links[previous]
            table.links[previous] = table.links[slot]
        table.links[slot], table.counts[FREE_SLOT] = table.counts[FREE_SLOT], slot
        table.counts[ROWS] -= 1


@kernel
def link_all(table: Table) -> None:
    """Puts every row into the buckets, which must be empty."""
    for slot in range(table.counts[USED_SLOTS]):
        if table.ints[slot, KEY]:
            bucket = _bucket(table, table.ints[slot, KEY])
            table.links[slot], table.heads[bucket] = table.heads[bucket], slot


@kernel
def mix_all(ones: Ints, others: Ints, keys: Ints) -> None:
    for index in range(len(keys)):
        keys[index] = mix(ones[index], others[index])
