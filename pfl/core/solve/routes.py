"""Shortest routes through the tables: warps count, and so does any move with a chance."""

import numpy as np

from pfl.core.grid import GOAL, START, Array
from pfl.core.tables import Tables

UNREACHABLE = 2**30
# Sweeps cost nodes x diameter. For graphs above this size, a sparse search wins.
_SWEEP_NODES = 1024


def hops_to(targets: Array, successors: Array) -> Array:
    """(graph, node) fewest moves to a target, or UNREACHABLE.

    `targets` is a (graph, node) mask and `successors` is (graph, node, edge) -> node.
    """
    graphs, nodes = targets.shape
    offsets = np.arange(graphs)[:, None] * nodes
    edges = (np.moveaxis(successors, 2, 0) + offsets).reshape(-1, targets.size)
    search = _sweep if nodes <= _SWEEP_NODES else _sparse_search
    return search(targets.ravel(), edges).reshape(graphs, nodes)


def hops_to_goal(tables: Tables) -> Array:
    """(lake, state) fewest moves to a goal, or UNREACHABLE."""
    own = np.arange(tables.tiles.shape[1], dtype=np.int32)[:, None]
    usable = ~tables.terminal[..., None]
    possible = tables.slip.by_code.sum(axis=1) > 0  # (tile code, direction), under any action
    if not possible.all():
        usable = usable & possible[tables.tiles]
    successors = own + (tables.next_state - own) * usable
    return hops_to(tables.tiles == GOAL, successors)


def start_hops(tables: Tables) -> tuple[Array, Array]:
    """(lake,) hops to the nearest goal, from the best and from the worst start."""
    hops, starts = hops_to_goal(tables), tables.tiles == START
    worst = np.where(starts.any(axis=1), (hops * starts).max(axis=1), UNREACHABLE)
    return hops.min(axis=1, where=starts, initial=UNREACHABLE), worst


def _sweep(targets: Array, edges: Array) -> Array:
    hops = np.where(targets, np.int32(0), np.int32(UNREACHABLE))
    open_nodes = np.flatnonzero(~targets & (edges != np.arange(len(targets))).any(axis=0))
    reached, edges = targets.copy(), edges.take(open_nodes, axis=1)
    for distance in range(1, len(targets)):
        found = reached.take(edges).any(axis=0)
        if not (frontier := open_nodes.compress(found)).size:
            break
        reached[frontier], hops[frontier] = True, distance
        open_nodes, edges = open_nodes.compress(~found), edges.compress(~found, axis=1)
    return hops


def _sparse_search(targets: Array, edges: Array) -> Array:
    from scipy.sparse import csgraph, csr_matrix

    count = len(targets)
    pointers = np.arange(0, edges.size + 1, len(edges))
    forward = csr_matrix((np.ones(edges.size), edges.T.ravel(), pointers), shape=(count, count))
    hops = csgraph.dijkstra(
        forward.T.tocsr(), indices=np.flatnonzero(targets), unweighted=True, min_only=True
    )
    return np.asarray(np.minimum(hops, UNREACHABLE), np.int32)
