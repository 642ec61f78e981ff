from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Shape, View
from pfl.wrappers._planes import PlaneObservation


class GridObservation(PlaneObservation):
    """The whole board as float32 (plane, row, col), for agents that should plan.

    The planes: one per letter of `planes`, the agent's position, the goal values, and on a shared
    lake the other agents and the unclaimed goals. `fog=True` hides what `FogOfWar` hides.

    >>> env = GridObservation(pfl.LakeEnv(fixed_map=["SFG"]))
    >>> env.planes, env.reset()[0].shape
    ('SFHGTMW', (9, 1, 3))
    """

    def __init__(self, env: gym.Env[Any, Any], fog: bool = False) -> None:
        super().__init__(env, fog=fog)

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        value_plane = len(self._plane_letters(letters)) + 1
        low = np.zeros((value_plane + 1 + 2 * shared, *shape), np.float32)
        high = np.ones_like(low)
        low[value_plane], high[value_plane] = min(0, goal_range[0]), max(1, goal_range[1])
        return gym.spaces.Box(low, high)

    def observe(self, view: View) -> Array:
        tiles, goals = self._seen(view, "tiles"), self._seen(view, "goals")
        codes = np.frombuffer(self._plane_letters(view.letters).encode(), np.uint8)
        position = np.arange(tiles.shape[1]) == view.state[:, None]
        masks = [position, np.where(goals, view.goal_values, 0), *self._company(view)]
        planes = [tiles[:, None] == codes[:, None], *(mask[:, None] for mask in masks)]
        return np.concatenate(planes, axis=1, dtype=np.float32).reshape(len(tiles), -1, *view.shape)
