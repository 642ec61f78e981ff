"""Values under a time limit, by backward induction on a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from pfl.core.limits import MAX_HORIZON
from pfl.core.model.grid import Array
from pfl.core.model.tables import Tables
from pfl.core.solve.q_star import q_star

_MAX_SWEEPS = 100_000  # without a time limit
_CHECK_EVERY = 8  # sweeps between looks at which lakes have settled
_WORTH_DROPPING = 2048  # nodes


def paying_for_goals(tables: Tables) -> Tables:
    """The same lakes, where the return is 1 for success and 0 otherwise.

    That is `tables` itself if it already pays so.
    """
    reward, terminal = tables.success.astype(np.float64), tables.terminal | tables.success
    same = np.array_equal(reward, tables.reward) and np.array_equal(terminal, tables.terminal)
    if same and tables.move_reward is None and tables.event_state is None:
        return tables
    refund = None
    if tables.event_state is not None:  # a move that is cut gives back what its tile pays
        lakes = np.arange(len(reward))[:, None, None, None]
        refund = -reward[lakes, tables.event_state] * tables.event_ends
    return replace(tables, reward=reward, terminal=terminal, move_reward=None, event_reward=refund)


def at_starts(values: Array, tables: Tables) -> Array:
    """(lake, state) -> (lake,), averaged over each lake's starts."""
    return values.mean(axis=1, where=tables.starts)


def best_chances(tables: Tables, horizon: int | None) -> Array:
    """(lake,) highest chance of reaching a goal from the start."""
    return at_starts(best_values(paying_for_goals(tables), horizon), tables)


def best_values(tables: Tables, horizon: int | None, gamma: float = 1.0) -> Array:
    """(lake, state) highest expected return within `horizon` steps."""
    if horizon is None:
        return q_star(tables, gamma).max(axis=2)
    return _values(_Backup.of(tables, None, gamma), tables, horizon)


def best_action_values(tables: Tables, horizon: int) -> Iterator[Array]:
    """(lake, state, agent's action) values with 1, 2, ... steps left, until they stop changing."""
    backup = _Backup.of(tables)
    values = np.zeros(len(backup.places))
    for _ in range(max(horizon, 1)):
        by_action, q = backup.by_choice(values), np.zeros((tables.tiles.size, 4))
        q[backup.places] = by_action.T
        yield tables.by_agent_action(q.reshape(*tables.tiles.shape, 4))
        values, before = by_action.max(axis=0), values
        if np.array_equal(values, before):
            return


def policy_values(tables: Tables, policy: Array, horizon: int | None, gamma: float = 1.0) -> Array:
    """(lake, state) expected return of a (lake, state, canonical action) policy."""
    return _values(_Backup.of(tables, policy, gamma), tables, horizon)


@dataclass(eq=False)
class _Backup:
    """One step back in time. The nodes are the non-terminal states of all lakes, in order."""

    places: Array  # (node,) in the flat tables
    moves: Any  # sparse (choice x node, node) chances
    pay: Array  # (choice, node)

    @classmethod
    def of(cls, tables: Tables, policy: Array | None = None, gamma: float = 1.0) -> _Backup:
        """The choices are the four actions, or only to follow `policy`."""
        live = ~tables.terminal.ravel()
        places = np.flatnonzero(live)
        outcomes = tables.outcomes(places)
        chances = outcomes.chances(_direction_chances(tables, places, policy))
        used = np.flatnonzero((chances > 0) & outcomes.at_arrival(live))
        columns = _numbered(live).take(outcomes.arrival.take(used, mode="wrap"))
        rows = used // chances.shape[2]
        moves = _matrix(gamma * chances.take(used), rows, columns, chances.shape[:2])
        return cls(places, moves, _over_outcomes(chances * outcomes.pay))

    def by_choice(self, values: Array) -> Array:
        """(node,) values -> (choice, node) values, one step earlier."""
        earlier: Array = np.reshape(self.moves @ values, self.pay.shape)
        earlier += self.pay
        return earlier

    def earlier(self, values: Array) -> Array:
        by_choice = self.by_choice(values)
        return by_choice[0] if len(by_choice) == 1 else by_choice.max(axis=0)

    def subset(self, kept: Array) -> _Backup:
        """Some whole lakes, by a mask of their nodes."""
        moves, pay = self.moves, self.pay.compress(kept, axis=1)
        used = np.flatnonzero(kept.take(moves.col))
        rows = _numbered(np.tile(kept, len(pay))).take(moves.row.take(used))
        columns = _numbered(kept).take(moves.col.take(used))
        matrix = _matrix(moves.data.take(used), rows, columns, pay.shape)
        return _Backup(self.places[kept], matrix, pay)


def _matrix(chances: Array, rows: Array, columns: Array, shape: tuple[int, ...]) -> Any:
    """On rows this short and uneven, COO multiplies three times as fast as CSR."""
    from scipy.sparse import coo_array

    choices, nodes = shape
    return coo_array((chances, (rows.astype(np.int32), columns)), (choices * nodes, nodes))


def _numbered(mask: Array) -> Array:
    """Each true entry's place among the true ones."""
    return np.cumsum(mask, dtype=np.int32) - np.int32(1)


def _direction_chances(tables: Tables, places: Array, policy: Array | None) -> Array:
    """(choice, node, direction)."""
    if policy is None:
        return np.ascontiguousarray(tables.chances(places).swapaxes(0, 1))
    chances = policy.reshape(-1, 4).take(places, axis=0)
    if tables.slip.is_random:
        chances = np.einsum("na,nad->nd", chances, tables.chances(places))
    return chances[None]


def _over_outcomes(terms: Array) -> Array:
    """`sum(axis=-1)`, which is slow on so short an axis."""
    return reduce(np.add, np.moveaxis(terms, -1, 0))


def _values(backup: _Backup, tables: Tables, horizon: int | None) -> Array:
    """(lake, state). Lakes whose values have stopped changing drop out of the sweeps."""
    result: Array = np.zeros(tables.tiles.shape)
    values = np.zeros(len(backup.places))
    sweeps = _MAX_SWEEPS if horizon is None else min(horizon, MAX_HORIZON)
    for sweep in range(1, sweeps + 1):
        values, before = backup.earlier(values), values
        if sweep % _CHECK_EVERY:
            continue
        changed = np.abs(values - before) > (1e-15 if horizon is None else 0)
        if not changed.any():
            break
        if len(result) > 1 and len(values) > _WORTH_DROPPING:
            lakes, unsettled = backup.places // result.shape[1], np.zeros(len(result), bool)
            unsettled[lakes[changed]] = True
            if (kept := unsettled[lakes]).mean() < 0.5:
                result.put(backup.places, values)
                backup, values = backup.subset(kept), values[kept]
    else:
        if sweeps != horizon:
            raise ValueError(f"the return does not settle within {sweeps:,} steps; pass horizon")
    result.put(backup.places, values)
    return result
