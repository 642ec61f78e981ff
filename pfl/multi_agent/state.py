"""The whole shared lake as one vector, for centralised critics."""

import gymnasium as gym
import numpy as np

from pfl.core.catalogue import Catalogue
from pfl.core.grid import Array
from pfl.multi_agent.crowd import Crowd


def state_space(catalogue: Catalogue, agents: int) -> gym.spaces.Box:
    first_value = len(catalogue.stack.letters) * catalogue.tiles
    values = slice(first_value, first_value + catalogue.tiles)
    low = np.zeros(values.stop + 3 * agents + 1, np.float32)
    high = np.ones_like(low)
    low[values], high[values] = min(0, catalogue.goal_range[0]), max(1, catalogue.goal_range[1])
    return gym.spaces.Box(low, high)


def state_vector(crowd: Crowd, elapsed: float) -> Array:
    view = crowd.view([0])
    planes = view.tiles[0] == np.frombuffer(crowd.stack.letters.encode(), np.uint8)[:, None]
    row, col = np.divmod(crowd.positions, view.shape[1])
    agents = np.stack([row / view.shape[0], col / view.shape[1], crowd.done], axis=1)
    parts = (planes.ravel(), view.goal_values[0], agents.ravel(), [min(elapsed, 1)])
    return np.concatenate(parts, dtype=np.float32)
