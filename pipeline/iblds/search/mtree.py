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
    between: Floats
    """While a node is split, the squared distances of its children, by their places."""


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
        between=np.empty((MOST_CHILDREN + 1, MOST_CHILDREN + 1), np.float32),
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
    entries, between = _children(tree, node), tree.between
    leanings, order = tree.priorities[: len(entries)], tree.queue[: len(entries)]
    for one in range(len(entries)):
        between[one, one] = 0
        for other in range(one):
            squared = _squared_between(tree, metric, entries[one], entries[other])
            between[one, other] = between[other, one] = squared
    near = _farthest(between[0])
    far, kept = _farthest(between[near]), 0
    for place in range(len(entries)):
        leanings[place] = np.float64(between[near, place]) - between[far, place]
        kept += leanings[place] < 0
    _sort_places(leanings, order)
    kept = min(max(kept, FEWEST_CHILDREN), len(entries) - FEWEST_CHILDREN)

    sibling = _new_node(tree, tree.nodes[node].height)
    _enclose(tree, node, entries, order[:kept])
    _enclose(tree, sibling, entries, order[kept:])
    for rank in range(len(order)):
        order[rank] = entries[order[rank]]
    tree.nodes[node].fill = 0
    for rank in range(len(order)):
        _adopt(tree, node if rank < kept else sibling, order[rank])
    if node == state.root:
        state.root = _new_node(tree, tree.nodes[node].height + 1)
        _adopt(tree, state.root, state.capacity + node)
    parent: int = tree.parents[state.capacity + node]
    _adopt(tree, parent, state.capacity + sibling)
    return parent


@compiled
def _enclose(tree: Tree, node: int, entries: Ints, places: Ints) -> None:
    """Centres a node on the one of these entries that gives the smallest ball around them."""
    capacity = tree.state[0].capacity
    best, smallest = 0, np.inf
    for centre in places:
        radius = 0.0
        for place in places:
            child = entries[place]
            own = tree.nodes[child - capacity].radius if child >= capacity else 0.0
            radius = max(radius, np.sqrt(np.float64(tree.between[centre, place])) + own)
        if radius < smallest:
            best, smallest = entries[centre], radius
    _copy_centre(tree, best, capacity + node)
    tree.nodes[node].radius = smallest


@inlined
def _farthest(distances: Floats) -> int:
    found = 0
    for place in range(len(distances)):
        found = place if distances[place] > distances[found] else found
    return found


@inlined
def _sort_places(values: Doubles, order: Ints) -> None:
    """Lists the places by their values, and equal ones in turn. Counting needs no branch."""
    for place in range(len(values)):
        rank = 0
        for other in range(len(values)):
            is_equal = values[other] == values[place]
            rank += (values[other] < values[place]) | (is_equal & (other < place))
        order[rank] = place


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
