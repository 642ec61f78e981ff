"""Lakes cut down to their non-terminal states, with the two operations that solvers need."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.tables import Tables
from pfl.core.solve.routes import hops_to

DENSE_NODES = 160  # above this, a sparse solve beats a dense one
_SMALL_LOOP = 2048


@dataclass(eq=False)
class Mdp:
    """A batch of equally sized problems. The last node of each stands for every terminal state.

    With events, the axis of directions has an entry for each of the tables' outcomes.
    All arithmetic is per lake, so a lake's values never depend on its batch, to the last bit.
    """

    gamma: float
    successor: Array  # (direction, lake, node) -> node
    pay: Array  # (direction, lake, node)
    slip: Array | None  # (action, direction, lake, node), or None if no tile slips
    has_modes: bool = False

    @classmethod
    def of(cls, tables: Tables, nodes: int, gamma: float) -> Mdp:
        """Each lake's non-terminal states become its first nodes, in order."""
        live = ~tables.terminal
        lakes, states = live.shape
        node_of = np.where(live, np.cumsum(live, axis=1) - 1, nodes - 1).ravel()
        flat_states = np.flatnonzero(live)
        lake = flat_states // states
        slots = lake * nodes + node_of[flat_states]
        outcomes = tables.outcomes(flat_states)
        ways, ends = outcomes.pay.shape[1], node_of.take(outcomes.arrival)
        if outcomes.cut is not None:
            ends[outcomes.cut] = nodes - 1

        successor, pay = np.full((ways, lakes * nodes), nodes - 1), np.zeros((ways, lakes * nodes))
        successor[:, slots], pay[:, slots] = ends.T, outcomes.pay.T
        slip = None
        if tables.slip.varies or ways > 4:
            slip = np.tile(np.eye(4, ways)[..., None], lakes * nodes)
            chances = outcomes.chances(tables.chances(flat_states).swapaxes(0, 1))
            slip[..., slots] = chances.swapaxes(1, 2)
            slip = slip.reshape(4, ways, lakes, nodes)
        elif tables.slip.is_random:
            codes = np.zeros(lakes * nodes, np.intp)
            codes[slots] = tables.tiles.take(flat_states)
            slip = np.moveaxis(tables.slip.by_code, 0, 2).take(codes.reshape(lakes, nodes), axis=2)
        shape = ways, lakes, nodes
        return cls(gamma, successor.reshape(shape), pay.reshape(shape), slip, tables.modes > 1)

    def subset(self, mask: Array) -> Mdp:
        slip = None if self.slip is None else self.slip.compress(mask, axis=2)
        successor, pay = self.successor.compress(mask, 1), self.pay.compress(mask, 1)
        return Mdp(self.gamma, successor, pay, slip, self.has_modes)

    @cached_property
    def _flat_successor(self) -> Array:
        _, lakes, nodes = self.successor.shape
        return self.successor + np.arange(lakes)[:, None] * nodes

    def following(self, per_node: Array) -> Array:
        """(lake, node) values -> (direction, lake, node): the value where each move ends."""
        return per_node.take(self._flat_successor)

    def expect(self, per_direction: Array) -> Array:
        """(direction, lake, node) -> (action, lake, node), averaged over the slips."""
        if self.slip is None:
            return per_direction
        total: Array = self.slip[:, 0] * per_direction[0]
        for direction in range(1, len(per_direction)):
            total += self.slip[:, direction] * per_direction[direction]
        return total

    def backup(self, values: Array) -> Array:
        """(lake, node) values -> (action, lake, node) values, one step earlier."""
        return self.expect(self.following(self.gamma * values) + self.pay)

    def chances(self, policy: Array) -> Array:
        """(direction, lake, node) chances under a (lake, node) policy."""
        if self.slip is None:
            return np.asarray(np.arange(4)[:, None, None] == policy, np.float64)
        return np.take_along_axis(self.slip, policy[None, None], axis=0)[0]

    def hops(self, targets: Array, usable: Array) -> Array:
        """(lake, node) fewest moves to a target along the usable (direction, lake, node) moves."""
        moves = np.where(usable, self.successor, np.arange(targets.shape[1]))
        return hops_to(targets, np.moveaxis(moves, 0, 2))

    def evaluate(self, policy: Array, stop: Array) -> Array:
        """Exact (lake, node) values of a policy. Nodes in the `stop` mask are worth 0."""
        chances = self.chances(policy) * ~stop
        pay = (chances * self.pay).sum(axis=0)
        if self.slip is None:
            successor = np.take_along_axis(self._flat_successor, policy[None], axis=0)[0]
            return _sum_along_paths(successor, pay, self.gamma * ~stop)
        if policy.shape[1] <= DENSE_NODES:
            return _solve_dense(self._flat_successor, self.gamma * chances, pay)
        return _solve_sparse(self._flat_successor, self.gamma * chances, pay, self.has_modes)


def on_states(per_node: Array, live: Array) -> Array:
    """(lake, node, ...) -> (lake, state, ...), with zeros outside the `live` mask."""
    per_state = np.zeros(live.shape + per_node.shape[2:], per_node.dtype)
    per_state[live] = per_node[np.arange(per_node.shape[1]) < live.sum(axis=1)[:, None]]
    return per_state


def _sum_along_paths(successor: Array, pay: Array, weight: Array) -> Array:
    """Doubles the summed length of every path each round, until what remains has no weight."""
    while weight.any():
        pay = pay + weight * pay.take(successor)
        weight = weight * weight.take(successor)
        weight[weight < 1e-30] = 0
        successor = successor.take(successor)
    return pay


def _solve_dense(successor: Array, weights: Array, pay: Array) -> Array:
    lakes, nodes = pay.shape
    entries = np.arange(pay.size).reshape(lakes, nodes) * nodes + successor % nodes
    system = np.bincount(entries.ravel(), -weights.ravel(), minlength=pay.size * nodes)
    system.reshape(lakes, -1)[:, :: nodes + 1] += 1
    return np.linalg.solve(system.reshape(lakes, nodes, nodes), pay[..., None])[..., 0]


def _solve_sparse(successor: Array, weights: Array, pay: Array, has_modes: bool) -> Array:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    used = weights > 0
    rows = np.broadcast_to(np.arange(pay.size).reshape(pay.shape), used.shape)
    moves = sparse.csc_matrix((weights[used], (rows[used], successor[used])), (pay.size,) * 2)
    order, ordering = np.arange(pay.size), "MMD_AT_PLUS_A"
    if has_modes:
        # Most modes never return. In the order of its loops the system is block triangular, which
        # a symmetric ordering cannot see: on many modes, its factors would fill the memory.
        loop_of = connected_components(moves, connection="strong")[1]
        if np.bincount(loop_of).max() <= _SMALL_LOOP:
            order, ordering = np.argsort(-loop_of, kind="stable"), "NATURAL"
            moves = moves[order][:, order]
    # The system is diagonally dominant, so it needs no pivoting, and that keeps the fill low.
    factors = splu(
        sparse.identity(pay.size, format="csc") - moves,
        permc_spec=ordering,
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    values = np.empty(pay.size)
    values[order] = factors.solve(pay.ravel()[order])
    return values.reshape(pay.shape)
