"""An M-tree: nested balls around the cases, after Ciaccia, Patella and Zezula.

Cases and nodes share one numbering. Entry `slot` is a case, a ball of radius 0, and the entries
from `capacity` on are nodes. The tree is derived from the cases and is never stored.
"""

from typing import NamedTuple

import numpy as np

from iblds.search.arrays import Doubles, Floats, Ints, Records, record_type
from iblds.search.cases import Neighbours, Query, offer
from iblds.search.compiling import compiled, inlined, inlined_early
from iblds.search.metric import Metric, squared_distance

FEWEST_CHILDREN = 6
MOST_CHILDREN = 15
# Distances are rounded to single precision, so bounds are loosened by more than that can add up to.
_SLACK = 1e-3
_DEEPEST = 32

_STATE = record_type(ints="is_current capacity root nodes")
_NODE = record_type(ints="height fill", doubles="radius")


class Tree(NamedTuple):
    state: Records
    centres: Floats
    """By entry and column."""
    parents: Ints
    """By entry: the number of its node."""
    nodes: Records
    children: Ints
    """By node: entries, with room for one too many."""
    queue: Ints
    priorities: Doubles


def new_tree(capacity: int, width: int) -> Tree:
    # A split takes at least 6 insertions, so this is room for twice the capacity.
    nodes = 2 * capacity // (FEWEST_CHILDREN - 1) + 2 * _DEEPEST
    state = np.zeros(1, _STATE)
    state["capacity"] = capacity
    return Tree(
        state=state,
        centres=np.empty((capacity + nodes, width), np.float32),
        parents=np.empty(capacity + nodes, np.int64),
        nodes=np.empty(nodes, _NODE),
        children=np.empty((nodes, MOST_CHILDREN + 1), np.int64),
        queue=np.empty(nodes, np.int64),
        priorities=np.empty(nodes, np.float64),
    )


@inlined_early
def build(tree: Tree, metric: Metric, coordinates: Floats, size: int) -> None:
    state = tree.state[0]
    state.nodes = 0
    state.root = _new_node(tree, 0)
    state.is_current = 1
    for slot in range(size):
        insert(tree, metric, coordinates, slot)


@compiled
def insert(tree: Tree, metric: Metric, coordinates: Floats, slot: int) -> None:
    """Walks down by the nearest centre, widening balls on the way, and splits what overflows."""
    state = tree.state[0]
    if state.nodes + _DEEPEST > len(tree.nodes):  # emptied nodes are reclaimed by a rebuild
        state.is_current = 0
        return
    for column in range(len(coordinates)):
        tree.centres[slot, column] = coordinates[column, slot]
    node = state.root
    while tree.nodes[node].height > 0:
        nearest, least = 0, np.inf
        for child in _children(tree, node):
            distance = _squared_between(tree, metric, slot, child)
            if distance < least:
                nearest, least = child, distance
        node = nearest - state.capacity
        tree.nodes[node].radius = max(tree.nodes[node].radius, np.sqrt(least))
    _adopt(tree, node, slot)
    while tree.nodes[node].fill > MOST_CHILDREN:
        node = _split(tree, metric, node)


@compiled
def remove(tree: Tree, slot: int, last: int) -> None:
    """Drops the case in `slot`, and follows the last case as it moves there."""
    leaf = tree.parents[slot]
    _replace_child(tree, leaf, slot, _children(tree, leaf)[-1])
    tree.nodes[leaf].fill -= 1
    if slot != last:
        _replace_child(tree, tree.parents[last], last, slot)
        tree.parents[slot] = tree.parents[last]
        _copy_centre(tree, last, slot)


@compiled
def search(
    tree: Tree, metric: Metric, arrivals: Ints, query: Query, wanted: int, found: Neighbours
) -> None:
    """Best first, as in the paper's Algorithm 2: always opens the ball that may be nearest."""
    state = tree.state[0]
    count, reach = 0, np.inf
    waiting = _push(tree, 0, state.root, 0.0)
    while waiting > 0 and tree.priorities[0] <= reach:
        node = tree.queue[0]
        waiting = _pop(tree, waiting)
        for child in _children(tree, node):
            squared = squared_distance(metric, query.weights, query.point, tree.centres[child])
            if child < state.capacity:
                count = offer(found, count, wanted, arrivals, child, squared)
                continue
            radius = tree.nodes[child - state.capacity].radius
            least = np.sqrt(np.float64(squared)) * (1 - _SLACK) - radius * (1 + _SLACK) - 1e-12
            if least <= reach:
                waiting = _push(tree, waiting, child - state.capacity, least)
        if count == wanted:
            reach = np.sqrt(np.float64(found.distances[wanted - 1]))


@compiled
def mark_for_thinning(tree: Tree, arrivals: Ints, size: int, quota: int, marks: Ints) -> None:
    """Marks `quota` cases: from each subtree in proportion to its size, in a leaf the oldest.

    Leaves are visited depth first and rounding is carried from one to the next, so every subtree
    is within one case of its share.
    """
    state = tree.state[0]
    tree.queue[0], waiting = state.root, 1
    passed = 0
    while waiting > 0:
        waiting -= 1
        node = tree.queue[waiting]
        children = _children(tree, node)
        if tree.nodes[node].height > 0:
            for child in children:
                tree.queue[waiting] = child - state.capacity
                waiting += 1
            continue
        share = (passed + len(children)) * quota // size - passed * quota // size
        passed += len(children)
        for slot in children:
            older = 0
            for other in children:
                older += arrivals[other] < arrivals[slot]
            marks[slot] = older < share


@compiled
def _split(tree: Tree, metric: Metric, node: int) -> int:
    """Divides a node between two children that lie far apart. Returns its parent."""
    state = tree.state[0]
    entries, leanings = _children(tree, node), tree.priorities
    near = _farthest(tree, metric, entries, entries[0])
    far = _farthest(tree, metric, entries, near)
    kept = 0
    for count in range(len(entries)):  # an insertion sort, from `near` to `far`
        entry = entries[count]
        leaning = _squared_between(tree, metric, entry, near)
        leaning -= _squared_between(tree, metric, entry, far)
        kept += leaning < 0
        place = count
        while place > 0 and leanings[place - 1] > leaning:
            entries[place], leanings[place] = entries[place - 1], leanings[place - 1]
            place -= 1
        entries[place], leanings[place] = entry, leaning
    kept = min(max(kept, FEWEST_CHILDREN), len(entries) - FEWEST_CHILDREN)

    sibling = _new_node(tree, tree.nodes[node].height)
    for entry in entries[kept:]:
        _adopt(tree, sibling, entry)
    tree.nodes[node].fill = kept
    _enclose(tree, metric, node)
    _enclose(tree, metric, sibling)
    if node == state.root:
        state.root = _new_node(tree, tree.nodes[node].height + 1)
        _adopt(tree, state.root, state.capacity + node)
    parent: int = tree.parents[state.capacity + node]
    _adopt(tree, parent, state.capacity + sibling)
    return parent


@compiled
def _enclose(tree: Tree, metric: Metric, node: int) -> None:
    """Centres a node on the child that gives the smallest ball."""
    capacity = tree.state[0].capacity
    best, smallest = 0, np.inf
    for centre in _children(tree, node):
        radius = 0.0
        for child in _children(tree, node):
            own = tree.nodes[child - capacity].radius if child >= capacity else 0.0
            radius = max(radius, np.sqrt(_squared_between(tree, metric, centre, child)) + own)
            if radius >= smallest:
                break
        if radius < smallest:
            best, smallest = centre, radius
    _copy_centre(tree, best, capacity + node)
    tree.nodes[node].radius = smallest


@compiled
def _farthest(tree: Tree, metric: Metric, entries: Ints, origin: int) -> int:
    farthest, most = origin, -1.0
    for entry in entries:
        distance = _squared_between(tree, metric, origin, entry)
        if distance > most:
            farthest, most = entry, distance
    return farthest


@inlined
def _squared_between(tree: Tree, metric: Metric, a: int, b: int) -> float:
    return np.float64(squared_distance(metric, metric.weights, tree.centres[a], tree.centres[b]))


@inlined_early
def _children(tree: Tree, node: int) -> Ints:
    return tree.children[node, : tree.nodes[node].fill]


@inlined
def _new_node(tree: Tree, height: int) -> int:
    node: int = tree.state[0].nodes
    tree.state[0].nodes += 1
    tree.nodes[node].height, tree.nodes[node].fill = height, 0
    return node


@inlined
def _adopt(tree: Tree, node: int, entry: int) -> None:
    tree.children[node, tree.nodes[node].fill] = entry
    tree.nodes[node].fill += 1
    tree.parents[entry] = node


@inlined
def _replace_child(tree: Tree, node: int, old: int, new: int) -> None:
    for place in range(tree.nodes[node].fill):
        if tree.children[node, place] == old:
            tree.children[node, place] = new


@inlined
def _copy_centre(tree: Tree, source: int, target: int) -> None:
    for column in range(tree.centres.shape[1]):
        tree.centres[target, column] = tree.centres[source, column]


@inlined
def _push(tree: Tree, waiting: int, node: int, priority: float) -> int:
    """`queue` and `priorities` form a binary min-heap; heapq would have to allocate."""
    place = waiting
    while place > 0 and tree.priorities[(place - 1) // 2] > priority:
        above = (place - 1) // 2
        tree.queue[place], tree.priorities[place] = tree.queue[above], tree.priorities[above]
        place = above
    tree.queue[place], tree.priorities[place] = node, priority
    return waiting + 1


@inlined
def _pop(tree: Tree, waiting: int) -> int:
    last, place = waiting - 1, 0
    while 2 * place + 1 < last:
        below = 2 * place + 1
        below += below + 1 < last and tree.priorities[below + 1] < tree.priorities[below]
        if tree.priorities[below] >= tree.priorities[last]:
            break
        tree.queue[place], tree.priorities[place] = tree.queue[below], tree.priorities[below]
        place = below
    tree.queue[place], tree.priorities[place] = tree.queue[last], tree.priorities[last]
    return last
