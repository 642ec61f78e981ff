"""The whole shared lake as one vector, for centralised critics."""

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.world import World
from pfl.multi_agent.agents import Agents


def state_space(world: World, agents: int) -> gym.spaces.Box:
    first_value = len(world.stack.letters) * world.tiles
    values = slice(first_value, first_value + world.tiles)
    low = np.zeros(values.stop + 3 * agents + 1, np.float32)
    high = np.ones_like(low)
    low[values], high[values] = min(0, world.goal_range[0]), max(1, world.goal_range[1])
    return gym.spaces.Box(low, high)


def state_vector(game: Agents, elapsed: float) -> Array:
    view = game.view([0])
    planes = (
        view.tiles[0] == np.frombuffer(game.play.world.stack.letters.encode(), np.uint8)[:, None]
    )
    row, col = np.divmod(np.mod(game.positions, game.play.world.tiles), view.shape[1])
    agents = np.stack([row / view.shape[0], col / view.shape[1], game.done], axis=1)
    parts = (planes.ravel(), view.goal_values[0], agents.ravel(), [min(elapsed, 1)])
    return np.concatenate(parts, dtype=np.float32)
