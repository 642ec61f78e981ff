"""Players that do not plan, and their exact chance of winning."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np

from pfl.core import checks
from pfl.core.model.grid import GOAL, Array, neighbours
from pfl.core.model.tables import Tables
from pfl.core.solve.horizon import at_starts, best_values, paying_for_goals, policy_values
from pfl.core.wrapped import core_of
from pfl.llm.tasks._task import Task

WALKERS = ("random", "blind_walker", "one_tile_walker")


def baseline_success(tasks: Iterable[Task], max_moves: int | None = None) -> dict[str, float]:
    """The exact mean success of "random", "blind_walker", "one_tile_walker" and "best" play.

    The blind walker moves to the neighbouring tile that is not solid and is nearest to a goal by
    Manhattan distance, breaking ties uniformly. The one-tile walker also leaves out holes, unless
    it has no other neighbour. Both see the board as it is at each move. `max_moves` lowers the
    tasks' own step limits.

    >>> baseline_success([Task.from_row({"board": "SH/FG", "max_steps": 2})])
    {'random': 0.0625, 'blind_walker': 0.5, 'one_tile_walker': 1.0, 'best': 1.0}
    """
    if max_moves is not None:
        max_moves = checks.integer("max_moves", max_moves, 1)
    rows = []
    for task in tasks:
        tables = core_of(task.make_env()).lake.tables
        horizon = min(task.max_steps, max_moves or task.max_steps)
        rows.append({name: success(name, tables, horizon) for name in (*WALKERS, "best")})
    if not rows:
        checks.refuse("tasks", rows, "one or more of pfl.llm.Task")
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def success(player: str, tables: Tables, horizon: int) -> float:
    """The chance that a walker, or "best" play, wins the one lake of `tables` in time."""
    wins = paying_for_goals(tables)
    if player == "best":
        values = best_values(wins, horizon)
    else:
        values = policy_values(wins, walker_policy(player, tables)[None], horizon)
    return float(at_starts(values, wins)[0])


def walker_policy(name: str, tables: Tables) -> Array:
    """(state, canonical action) probabilities, on the one lake of `tables`."""
    tiles, area = tables.tiles[0], tables.area
    if name == "random":
        return np.full((len(tiles), 4), 0.25)
    own = np.arange(len(tiles))[:, None]
    ahead = own - own % area + np.tile(neighbours(tables.shape), (tables.modes, 1))  # same mode
    ends = tables.terminal[0, ahead] & (tiles[ahead] != GOAL)
    solid = (ahead == own) | (ends & (tables.next_state[0] % area == own % area))
    # Lower is better. Each term outweighs all that come after it.
    rank = 2 * solid + (ends & (name == "one_tile_walker") & ~solid)
    rank = rank * sum(tables.shape) + _goal_distances(tiles.reshape(-1, *tables.shape))[ahead]
    chosen = rank == rank.min(axis=1, keepdims=True)
    return chosen / chosen.sum(axis=1, keepdims=True)


def _goal_distances(boards: Array) -> Array:
    """(mode, row, col) letters -> (state,) Manhattan distance to that board's nearest goal."""
    from scipy import ndimage

    return np.ravel([ndimage.distance_transform_cdt(board != GOAL, "taxicab") for board in boards])
