"""Choosing between the scan and the M-tree by timing both. The choice changes no result."""

from time import thread_time

from iblds.search.compiling import kernel
from iblds.search.memory import Memory, aim, find_nearest

# Below this size a scan takes a few microseconds, and no tree has been seen to match it.
SMALLEST_FOR_TREE = 8_192
_TRIAL_QUERIES = 64
# Keeping the tree current, in units of one search: an insertion, a removal and rebuilds.
_UPKEEP = 1.3


def with_index(memory: Memory, *, uses_tree: bool) -> Memory:
    if not uses_tree:
        memory.tree.state["is_current"] = 0
    return memory._replace(uses_tree=uses_tree)


def with_faster_index(memory: Memory, wanted: int) -> Memory:
    scan_seconds = _time_searches(memory._replace(uses_tree=False), wanted)
    tree_seconds = _time_searches(memory._replace(uses_tree=True), wanted)
    return with_index(memory, uses_tree=tree_seconds * _UPKEEP < scan_seconds)


def _time_searches(memory: Memory, wanted: int) -> float:
    _search_for_own_cases(memory, wanted, 1)  # compiles, and builds the tree
    start = thread_time()
    _search_for_own_cases(memory, wanted, _TRIAL_QUERIES)
    return thread_time() - start


@kernel
def _search_for_own_cases(memory: Memory, wanted: int, queries: int) -> None:
    for query in range(queries):
        aim(memory, memory.cases.values[query * memory.tally[0].size // queries])
        find_nearest(memory, wanted + 1)  # the case finds itself as well
