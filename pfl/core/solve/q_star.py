"""Exact Q* for a batch of lakes, by policy iteration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.model.grid import Array
from pfl.core.model.tables import Tables
from pfl.core.solve.mdp import DENSE_NODES, Mdp, on_states
from pfl.core.solve.routes import UNREACHABLE, reachable

_ACCURACY = 1e-9
_ROUNDING = 2e-14  # relative to the largest value: smaller gains are noise
_CHUNK_NODES = 4096  # keeps the working arrays in cache
_MAX_ROUNDS = 10_000


def q_star(tables: Tables, gamma: float) -> Array:
    """(lake, state, canonical action) optimal values; zeros at terminal states.

    At gamma 1, states that no episode can visit may be worth -inf, or NaN where that is unsolved.
    """
    q = np.zeros((*tables.tiles.shape, 4))
    for rows, nodes in _chunks(tables):
        chunk, unsolved = tables._take(rows), np.zeros((len(rows), 1))
        if gamma == 1:
            unsolved = _trap_values(chunk, nodes)
            chunk.terminal |= unsolved != 0
        mdp, live = Mdp.of(chunk, nodes, gamma), ~chunk.terminal
        values = _undiscounted(mdp) if gamma == 1 else _discounted(mdp)
        q[rows] = on_states(np.moveaxis(mdp.backup(values), 0, 2), live)
        if unsolved.any():
            q[rows] += unsolved[..., None]
    return q


def q_table(
    tables: Tables,
    own_gamma: float,
    max_iter: Any = None,
    tolerance: Any = None,
    *,
    gamma: Any = None,
) -> Array:
    """`compute_q_table` of one lake, with its arguments unchecked."""
    if max_iter is not None:
        checks.integer("max_iter (pass gamma by keyword)", max_iter)
    return q_star(tables, own_gamma if gamma is None else checks.discount("gamma", gamma))[0]


def _chunks(tables: Tables) -> Iterator[tuple[Array, int]]:
    """Groups lakes by their own size, rounded up, so that padding never depends on the batch."""
    sizes = np.count_nonzero(~tables.terminal, axis=1) // 8 * 8 + 8
    for nodes in sorted(set(sizes.tolist())):
        rows = np.flatnonzero(sizes == nodes)
        step = _CHUNK_NODES // nodes if nodes <= DENSE_NODES else 1
        for first in range(0, len(rows), step):
            yield rows[first : first + step], nodes


def _discounted(mdp: Mdp) -> Array:
    _, lakes, nodes = mdp.pay.shape
    sweeps = min(int(1.5 * nodes**0.5), 64)
    values = np.zeros((lakes, nodes))
    if nodes > DENSE_NODES:
        values = mdp.evaluate(_seeking_the_prize(mdp)[0], _terminal_node(mdp))

    solved, pending = np.empty_like(values), np.arange(lakes)
    for _ in range(_MAX_ROUNDS):
        # A sweep costs far less than a solve, and a few of them save most rounds.
        for _ in range(sweeps):
            values = mdp.backup(values).max(axis=0)
        values = mdp.evaluate(mdp.backup(values).argmax(axis=0), _terminal_node(mdp))
        gain = (mdp.backup(values).max(axis=0) - values).max(axis=1)
        solved[pending] = values
        improvable = gain > np.maximum(_ACCURACY * (1 - mdp.gamma), _rounding(values))
        if not improvable.any():
            return solved
        mdp, values, pending = mdp.subset(improvable), values[improvable], pending[improvable]
    raise RuntimeError(f"Q* did not converge at gamma={mdp.gamma}; use a lower gamma")


def _undiscounted(mdp: Mdp) -> Array:
    """Keeps to policies that end, since a loop would make the linear system singular.

    Where the agent can wander for ever at no pay, that counts as one more way to end, worth 0.
    """
    idle = _can_idle(mdp)
    policy, _ = _heading_for(mdp, idle)
    seeking, within_reach = _seeking_the_prize(mdp)
    policy, stop = np.where(within_reach, seeking, policy), idle & ~within_reach
    stop |= idle & (mdp.evaluate(policy, stop) < 0)
    for _ in range(_MAX_ROUNDS):
        values = mdp.evaluate(policy, stop)
        q = mdp.backup(values)
        gain = q.max(axis=0) - values
        switch = gain > _rounding(values)[:, None]
        while switch.any():
            proposal = np.where(switch, q.argmax(axis=0), policy)
            endless = mdp.hops(stop & ~switch, mdp.chances(proposal) > 0) == UNREACHABLE
            if not endless.any():
                break
            if (endless & (mdp.chances(proposal) * mdp.pay > 0).any(axis=0) & (gain > 1e-9)).any():
                raise _infinite("a loop that pays")
            switch &= ~endless  # a tie, broken by rounding
        if not switch.any():
            return values
        policy, stop = proposal, stop & ~switch
    raise RuntimeError("Q* did not converge at gamma=1; use a lower gamma")


def _trap_values(tables: Tables, nodes: int) -> Array:
    """(lake, state): non-zero at paid states with no way to end, and at those that lead to one."""
    mdp, live = Mdp.of(tables, nodes, 1.0), ~tables.terminal
    traps = mdp.hops(_can_idle(mdp), _possible(mdp)) == UNREACHABLE
    if not traps.any():
        return np.zeros(live.shape)
    if (on_states(traps, live) & reachable(tables)).any():
        raise _infinite("a state from which the episode can never end")

    def leading_to(targets: Array) -> Array:
        return mdp.hops(targets, _possible(mdp)) < UNREACHABLE

    only_costs = traps & ~leading_to(traps & (mdp.pay > 0).any(axis=0))
    return on_states(np.select([only_costs, leading_to(traps)], [-np.inf, np.nan]), live)


def _can_idle(mdp: Mdp) -> Array:
    """(lake, node) mask of where some policy earns exactly 0 on every step, for ever."""
    idle = np.ones(mdp.pay.shape[1:], bool)
    while True:
        spoilt = (mdp.pay != 0) | ~mdp.following(idle)
        still_idle: Array = (mdp.expect(spoilt.astype(np.float64)) == 0).any(axis=0)
        if np.array_equal(still_idle, idle):
            return idle
        idle = still_idle


def _seeking_the_prize(mdp: Mdp) -> tuple[Array, Array]:
    """A first policy that heads for each lake's best ending, and the nodes that can reach it.

    Without it, a reward would spread by only one tile for each sweep or round.
    """
    ends = (mdp.successor == mdp.pay.shape[2] - 1) & _possible(mdp) & (mdp.pay > 0)
    prize = ends & (mdp.pay == (mdp.pay * ends).max(axis=(0, 2), keepdims=True))
    policy, hops = _heading_for(mdp, np.asarray(prize.any(axis=0)))
    taking_it = mdp.expect(prize.astype(np.float64)).argmax(axis=0)
    return np.where(hops == 0, taking_it, policy), hops < UNREACHABLE


def _possible(mdp: Mdp) -> Any:
    """(direction, lake, node) mask of the moves that some action can cause."""
    return np.ones(mdp.pay.shape, bool) if mdp.slip is None else mdp.slip.any(axis=0)


def _heading_for(mdp: Mdp, targets: Array) -> tuple[Array, Array]:
    """The policy most likely to get nearer to a target, and each node's distance from one."""
    hops = mdp.hops(targets, _possible(mdp))
    nearer = mdp.following(hops) < hops
    return mdp.expect(nearer.astype(np.float64)).argmax(axis=0), hops


def _terminal_node(mdp: Mdp) -> Array:
    mask = np.zeros(mdp.pay.shape[1:], bool)
    mask[:, -1] = True
    return mask


def _rounding(values: Array) -> Array:
    return _ROUNDING * np.abs(values).max(axis=1)


def _infinite(cause: str) -> ValueError:
    return ValueError(
        f"gamma=1 makes a value infinite: the lake has {cause}, and steps are paid. "
        "Use a gamma below 1, or change the step reward"
    )
