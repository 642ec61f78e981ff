"""The one transition. Arrays hold an entry per agent, and may have any axes, such as (env, agent).

An agent is given by its `origin`, where its lake begins in the flat tables, and its `state`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pfl.core.model.grid import Array, Shape, neighbours
from pfl.core.model.tables import Tables
from pfl.core.model.view import STOOD, TOUCHED

# (tables, places in the flat tables, canonical actions) -> the directions really taken.
Luck = Callable[[Tables, Array, Array], Array]
_NOBODY = np.zeros(0, np.intp)


class Step(NamedTuple):
    action: Array  # canonical
    direction: Array  # after any slip
    state: Array
    reward: Array
    terminated: Array


def step(
    tables: Tables, origin: Array, state: Array, actions: Array, luck: Luck, idle: Array = _NOBODY
) -> Step:
    """Where each agent's action takes it. Those at the indices `idle` stay, and earn nothing."""
    place = origin + state
    if tables.action is not None:
        actions = tables.action.take(origin // tables.tiles.shape[1] * 4 + actions)
    direction = luck(tables, place, actions) if tables.slip.is_random else actions
    place *= 4
    place += direction
    reached = tables.next_state.take(place).astype(np.intp)
    if idle.size:
        reached[idle] = state[idle]
    arrival = origin + reached
    reward = tables.reward.take(arrival)
    if tables.move_reward is not None:
        reward += tables.move_reward.take(place)
    if idle.size:
        reward[idle] = 0
    return Step(actions, direction, reached, reward, tables.terminal.take(arrival))


def extend_trails(
    trails: Array, rows: Array, shape: Shape, before: Array, moved: Step, movers: Array
) -> None:
    """Marks, in `trails[rows]`, the tile that each of `movers` went for and the one it is on."""
    tiles = trails.shape[1]
    trails[rows, neighbours(shape)[before % tiles, moved.direction[movers]]] |= TOUCHED
    trails[rows, moved.state[movers] % tiles] = STOOD
