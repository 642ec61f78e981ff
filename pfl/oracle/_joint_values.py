"""Values of a game under its time limit, by backward induction."""

from collections.abc import Mapping

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle._joint_graph import JointGraph
from pfl.oracle._joint_states import OVER

_CHECK_EVERY = 8  # sweeps between looks at whether the values have settled


def joint_value(graph: JointGraph, reward: Array, bound: Mapping[int, Array]) -> float:
    """The highest expected sum of an (edge,) reward, from the start.

    `bound` has the (node, action) chances of the agents that follow a policy. The others choose
    together, knowing the state and the time left.
    """
    from scipy.sparse import coo_array

    edges, nodes = graph.edges, len(graph.keys)
    free = [agent for agent in range(graph.rules.agents) if agent not in bound]
    chance, row = edges.chance, np.zeros_like(edges.source)
    for agent, policy in bound.items():
        going = np.einsum("na,adn->nd", policy, graph.slips[agent])
        chance = chance * going.take(4 * edges.source + edges.directions[:, agent])
    for agent in free:
        row = 4 * row + edges.directions[:, agent]
    row, rows = row * nodes + edges.source, 4 ** len(free) * nodes  # (directions of the free, node)
    pay = np.bincount(row, chance * reward, rows)
    used = np.flatnonzero((chance > 0) & (edges.target != OVER))
    moves = coo_array((chance.take(used), (row.take(used), edges.target.take(used))), (rows, nodes))
    if bound:
        moves = moves.tocsr()  # which adds up the moves that lead to the same node

    values = np.zeros(nodes)
    for sweep in range(1, graph.horizon + 1):
        worth = moves @ values + pay
        # Agents slip independently, so directions become actions one agent at a time.
        for done, agent in enumerate(free):
            worth = np.einsum(
                "adn,bdrn->barn", graph.slips[agent], worth.reshape(4**done, 4, -1, nodes)
            )
        values, before = worth.reshape(-1, nodes).max(axis=0), values
        if sweep % _CHECK_EVERY == 0 and np.array_equal(values, before):
            break
    return float(values[graph.starts].mean())
