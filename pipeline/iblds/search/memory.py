"""A case base with its metric and its two indexes, as every compiled learner uses it."""

from typing import NamedTuple

import numpy as np

from iblds.search import mtree
from iblds.search.arrays import Doubles, Ints, Records, record_type
from iblds.search.cases import Cases, Neighbours, Query, copy_case
from iblds.search.compiling import compiled, inlined, inlined_early, kernel
from iblds.search.metric import Metric, coordinate, observe, revise_categories, revise_range
from iblds.search.scan import Scan, measure_all, select_nearest

TALLY = record_type(ints="size examples classes next_revision")
_REVISION_INTERVAL = 16


class Memory(NamedTuple):
    tally: Records
    metric: Metric
    cases: Cases
    query: Query
    found: Neighbours
    scan: Scan
    tree: mtree.Tree
    uses_tree: bool


@inlined_early
def aim(memory: Memory, row: Doubles) -> None:
    """Makes `row` the query of the calls to `find_nearest` that follow."""
    set_query(memory.query, memory.metric, row)
    size, coordinates = memory.tally[0].size, memory.cases.coordinates
    if not memory.uses_tree:
        measure_all(memory.scan, memory.metric, memory.cases, size, memory.query)
    elif not memory.tree.state[0].is_current:
        mtree.build(memory.tree, memory.metric, coordinates, size)


@inlined
def set_query(query: Query, metric: Metric, row: Doubles) -> None:
    for index in range(len(row)):
        value, column = row[index], metric.columns[index]
        is_known = not np.isnan(value)
        if is_known and column.is_categorical:
            is_known = metric.categories[int(value)].is_seen != 0
        query.point[index] = coordinate(column, value)
        query.weights[index] = metric.weights[index] if is_known else 0


@inlined_early
def find_nearest(memory: Memory, wanted: int) -> Ints:
    """The slots of the query's nearest cases. They hold until the next call or removal."""
    return memory.found.slots[: _search(memory, wanted)]


@inlined
def _search(memory: Memory, wanted: int) -> int:
    size, cases = memory.tally[0].size, memory.cases
    wanted = min(wanted, size)
    if wanted > 0 and memory.uses_tree:
        mtree.search(memory.tree, memory.metric, cases.arrivals, memory.query, wanted, memory.found)
    elif wanted > 0:
        select_nearest(memory.scan, cases.arrivals, size, wanted, memory.found)
    return wanted


@inlined
def vote(labels: Ints, slots: Ints, shares: Doubles) -> int:
    """Fills in each class's share of the votes. Of equal classes, the nearer one wins."""
    for slot in slots:
        shares[labels[slot]] += 1
    winner, most = -1, 0.0
    for slot in slots:
        if shares[labels[slot]] > most:
            winner, most = labels[slot], shares[labels[slot]]
    for label in range(len(shares)):
        shares[label] /= max(len(slots), 1)
    return winner


@inlined_early
def store(memory: Memory, slot: int, row: Doubles, label: int) -> None:
    """Learns an example into the first free slot, or in place of a case."""
    tally, metric, cases, tree = memory.tally[0], memory.metric, memory.cases, memory.tree
    if slot == tally.size:
        tally.size += 1
    elif tree.state[0].is_current:
        mtree.remove(tree, slot, slot)
    has_new_feature = observe(metric, row, label)
    for index in range(len(row)):
        cases.values[slot, index] = row[index]
        cases.coordinates[index, slot] = coordinate(metric.columns[index], row[index])
    _spread_out(metric, cases, slot, slot + 1)
    cases.labels[slot], cases.arrivals[slot], cases.strengths[slot] = label, tally.examples, 1
    tally.examples += 1
    tally.classes = max(tally.classes, label + 1)
    if has_new_feature or tally.examples >= tally.next_revision:
        _revise(tally, metric, cases, tree)
    if tree.state[0].is_current:
        mtree.insert(tree, metric, cases.coordinates, slot)


@inlined
def _revise(tally: Records, metric: Metric, cases: Cases, tree: mtree.Tree) -> None:
    moved = revise_categories(metric)
    if moved:
        _spread_out(metric, cases, 0, tally.size)
    for index in metric.numeric:
        if revise_range(metric, index):
            _place_column(metric, cases, tally.size, index)
            moved = True
    if moved:
        tree.state[0].is_current = 0
    # A large base is revised more rarely, which bounds the cost of rebuilding per example.
    is_young = tally.examples < _REVISION_INTERVAL
    interval = 1 if is_young else max(_REVISION_INTERVAL, tally.size // 32)
    tally.next_revision = tally.examples + interval


@inlined
def _place_column(metric: Metric, cases: Cases, size: int, index: int) -> None:
    column = metric.columns[index]
    for slot in range(size):
        cases.coordinates[index, slot] = coordinate(column, cases.values[slot, index])


@kernel
def place_all(metric: Metric, cases: Cases, size: int) -> None:
    """Derives the coordinates of cases that were loaded, or moved to larger arrays."""
    for index in range(len(metric.columns)):
        _place_column(metric, cases, size, index)
    _spread_out(metric, cases, 0, size)


@compiled
def _spread_out(metric: Metric, cases: Cases, start: int, end: int) -> None:
    for at in range(len(cases.spreads) // 2):
        codes = cases.coordinates[metric.categorical[at]]
        for slot in range(start, end):
            profile = metric.profiles[np.uint32(codes[slot])]
            cases.spreads[2 * at, slot], cases.spreads[2 * at + 1, slot] = profile[0], profile[1]


@inlined
def discard(memory: Memory, slot: int) -> None:
    """Removes a case. The last one moves into its slot."""
    cases = memory.cases
    memory.tally[0].size -= 1
    last = memory.tally[0].size
    if memory.tree.state[0].is_current:
        mtree.remove(memory.tree, slot, last)
    copy_case(cases, last, slot)
    memory.scan.distances[slot] = memory.scan.distances[last]


@inlined_early
def discard_all(memory: Memory, slots: Ints) -> None:
    """Removes several cases, highest slot first so that none of the others moves."""
    for _ in range(len(slots)):
        highest = 0
        for place in range(len(slots)):
            if slots[place] > slots[highest]:
                highest = place
        discard(memory, slots[highest])
        slots[highest] = -1


@inlined
def oldest(arrivals: Ints, slots: Ints) -> int:
    found: int = slots[0]
    for slot in slots:
        if arrivals[slot] < arrivals[found]:
            found = slot
    return found


@inlined_early
def thin_out(memory: Memory, quota: int) -> None:
    """Removes `quota` cases, uniformly in space and with a preference for the old."""
    size, cases, marks = memory.tally[0].size, memory.cases, memory.scan.candidates
    # Always on a fresh tree: its shape then follows from the cases, whichever index is in use.
    mtree.build(memory.tree, memory.metric, cases.coordinates, size)
    mtree.mark_for_thinning(memory.tree, cases.arrivals, size, quota, marks)
    memory.tree.state[0].is_current = memory.uses_tree
    for slot in range(size - 1, -1, -1):
        if marks[slot]:
            discard(memory, slot)
