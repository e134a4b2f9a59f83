"""Choosing between the scan and the M-tree by timing both. The choice changes no result."""

from math import inf
from time import thread_time

from iblds.search.compiling import kernel
from iblds.search.memory import Memory, aim, find_nearest

# Below this size a scan takes a few microseconds, and no tree has been seen to match it.
SMALLEST_FOR_TREE = 8_192
# Counts with no common factor pick different cases.
_ROUNDS = (31, 251, 257, 263)
_CLEAR_LEAD = 4
# What a learning step on the tree costs beyond the trial's search, relative to the scan.
_UPKEEP = 1.12


def with_faster_index(memory: Memory, wanted: int) -> Memory:
    """Times both in rounds, and goes by the best round of each: the first ones find caches cold."""
    by_scan, by_tree = memory._replace(uses_tree=False), memory._replace(uses_tree=True)
    _search_for_own_cases(by_tree, wanted, 1)  # compiles, and builds the tree
    scan_seconds = tree_seconds = inf
    for queries in _ROUNDS:
        scan_seconds = min(scan_seconds, _seconds_per_search(by_scan, wanted, queries))
        tree_seconds = min(tree_seconds, _seconds_per_search(by_tree, wanted, queries) * _UPKEEP)
        if not 1 / _CLEAR_LEAD < scan_seconds / tree_seconds < _CLEAR_LEAD:
            break
    if tree_seconds < scan_seconds:
        return by_tree
    memory.tree.state["is_current"] = 0  # or the scan would go on paying for its upkeep
    return by_scan


def _seconds_per_search(memory: Memory, wanted: int, queries: int) -> float:
    start = thread_time()
    _search_for_own_cases(memory, wanted, queries)
    return (thread_time() - start + 1e-9) / queries


@kernel
def _search_for_own_cases(memory: Memory, wanted: int, queries: int) -> None:
    for query in range(queries):
        aim(memory, memory.cases.values[query * memory.tally[0].size // queries])
        find_nearest(memory, wanted + 1)  # the case finds itself as well
