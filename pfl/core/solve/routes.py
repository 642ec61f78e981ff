"""Shortest routes through the tables: warps count, and so does any move with a chance."""

import numpy as np

from pfl.core.model.grid import Array, flat_places
from pfl.core.model.tables import Tables

UNREACHABLE = 2**30
# Sweeps cost nodes x diameter. For graphs above this size, a sparse search wins.
_SWEEP_NODES = 1024


def hops_to(targets: Array, successors: Array) -> Array:
    """(graph, node) fewest moves to a target, or UNREACHABLE.

    `targets` is a (graph, node) mask and `successors` is (graph, node, edge) -> node.
    """
    graphs, nodes = targets.shape
    edges = np.moveaxis(successors, 2, 0).astype(np.intp, "C")
    edges += np.arange(graphs)[:, None] * nodes
    search = _sweep if nodes <= _SWEEP_NODES else _sparse_search
    return search(targets.ravel(), edges.reshape(-1, targets.size)).reshape(graphs, nodes)


def possible_moves(tables: Tables) -> Array:
    """(lake, state, outcome) -> state, or the state itself where no episode can go on that way."""
    # These have the last axis in full, as NumPy is slow to broadcast a short one.
    own = np.arange(tables.tiles.shape[1], dtype=np.int32).repeat(4).reshape(-1, 4)
    usable = np.stack([~tables.terminal] * 4, axis=-1)
    if not tables.slip.goes_every_way:
        possible = tables.slip.possible(tables.tiles.reshape(-1, tables.area))
        usable = usable & possible.reshape(tables.next_state.shape)
    if tables.event_state is None:
        return own + (tables.next_state - own) * usable.view(np.uint8)
    happens = (tables.event_chance > 0) & ~tables.event_ends
    usable = usable[..., None] & happens[:, :, :4]
    moves = np.where(usable, tables.event_state[:, :, :4], own[..., None])
    return moves.reshape(*tables.tiles.shape, -1)


def hops_to_goal(tables: Tables) -> Array:
    """(lake, state) fewest moves to success, or UNREACHABLE."""
    return hops_to(tables.success, possible_moves(tables))


def reachable(tables: Tables) -> Array:
    """(lake, state) mask of the states that an episode can visit."""
    seen = tables.starts
    moves = flat_places(possible_moves(tables), seen.shape[1]).reshape(seen.size, -1)
    frontier = np.flatnonzero(seen)
    stamps = np.empty(seen.size, np.intp)
    while frontier.size:
        ahead = moves.take(frontier, axis=0).ravel()
        ahead = ahead.compress(~seen.take(ahead))
        seen.put(ahead, True)
        # Of the entries for one state, the one whose number stays goes on: no sort is needed.
        stamps[ahead] = numbers = np.arange(len(ahead))
        frontier = ahead.compress(stamps.take(ahead) == numbers)
    return seen


def reachable_tiles(tables: Tables) -> Array:
    """(lake, tile) mask of the tiles that an episode can visit, in any mode."""
    return np.asarray(reachable(tables).reshape(-1, tables.modes, tables.area).any(axis=1))


def start_hops(tables: Tables) -> tuple[Array, Array]:
    """(lake,) hops to the nearest goal, from the best and from the worst start."""
    hops, starts = hops_to_goal(tables), tables.starts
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
