from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import MAX_WINDOW_RADIUS, Array, Shape, View, checks, painted
from pfl.wrappers._planes import PlaneObservation


class EgocentricObservation(PlaneObservation):
    """The agent's surroundings as a flat float32 vector, for agents that should generalise.

    First come (plane, row, col) of the square within `radius`: one plane per letter of `planes`,
    with trees beyond the canvas, and on a shared lake the other agents and the unclaimed goals.
    The last four values point to the nearest unclaimed goal, by rows plus columns: the signs of
    its (row, col) offset, then the offset as a fraction of the canvas. `fog=True` hides what
    `FogOfWar` hides; until a goal is seen, those four are 0.

    >>> observation, _ = EgocentricObservation(pfl.LakeEnv(fixed_map=["SFFG"]), radius=1).reset()
    >>> observation.shape, observation[-4:].tolist()
    ((67,), [0.0, 1.0, 0.0, 0.75])
    """

    def __init__(self, env: gym.Env[Any, Any], radius: int = 2, fog: bool = False) -> None:
        super().__init__(
            env, radius=checks.integer("radius", radius, 0, MAX_WINDOW_RADIUS), fog=fog
        )
        self._window = np.mgrid[-self.radius : self.radius + 1, -self.radius : self.radius + 1]

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        planes = len(self._plane_letters(letters)) + 2 * shared
        low = np.zeros(planes * (2 * self.radius + 1) ** 2 + 4, np.float32)
        low[-4:] = -1
        return gym.spaces.Box(low, np.ones_like(low))

    def observe(self, view: View) -> Array:
        tiles, goals = self._seen(view)
        (height, width), agents = view.shape, len(tiles)
        here = np.array(np.divmod(view.state, width))[:, :, None]  # (row or col, agent, 1)

        row, col = here + self._window.reshape(2, 1, -1)
        inside = (row >= 0) & (row < height) & (col >= 0) & (col < width)
        cells = (row * width + col) * inside + np.arange(agents)[:, None] * (height * width)
        parts = [
            self._one_hot(painted(tiles.take(cells), ~inside, ord("T")), view).reshape(agents, -1)
        ]
        parts += [mask.take(cells) & inside for mask in self._company(view, goals)]

        offset = _nearest_offset(goals, here[:, :, 0], width)
        return np.concatenate([*parts, np.sign(offset), offset / view.shape], 1, dtype=np.float32)


def _nearest_offset(goals: Array, here: Array, width: int) -> Array:
    """(agent, 2) offset to the nearest goal, the first on a tie; zero where there is none."""
    agent, state = np.divmod(np.flatnonzero(goals), goals.shape[1])
    offsets = np.array(np.divmod(state, width)) - here[:, agent]
    order = np.lexsort((np.abs(offsets).sum(axis=0), agent))
    is_first = np.ones(len(agent), bool)
    is_first[1:] = agent[1:] != agent[:-1]
    nearest = np.zeros((len(goals), 2))
    nearest[agent[is_first]] = offsets[:, order[is_first]].T
    return nearest
