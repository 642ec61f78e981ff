from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import MAX_WINDOW_RADIUS, Array, Lakes, Shape, View, checks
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

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        planes = len(self._plane_letters(letters)) + 2 * shared
        low = np.zeros(planes * (2 * self.radius + 1) ** 2 + 4, np.float32)
        low[-4:] = -1
        return gym.spaces.Box(low, np.ones_like(low))

    def survey(self, lakes: Lakes) -> Array | None:
        return None if self.fog else _nearest_from_everywhere(lakes.where("G"), lakes.shape)

    def observe(self, view: View) -> Array:
        agents, cells = len(view.state), (2 * self.radius + 1) ** 2
        codes = np.frombuffer(self._plane_letters(view.letters).encode(), np.uint8)
        tiles = self._seen(view, "tiles", self.radius).reshape(agents, 1, cells)
        # NumPy is quick along long rows, so the window is repeated rather than broadcast.
        planes = tiles.repeat(len(codes), axis=1).reshape(agents, -1) == codes.repeat(cells)
        masks = [mask.reshape(agents, cells) for mask in self._company(view, self.radius)]
        seen = np.concatenate([planes, *masks, np.zeros((agents, 4), bool)], axis=1)
        seen = seen.view(np.uint8).astype(np.float32)

        height, width = view.shape
        goal = view.survey
        if goal is None or view.claimed is not None:
            goal = _nearest(self._seen(view, "goals"), view.state, width)
        down = goal // width - view.state // width
        right = goal - view.state - down * width
        seen[:, -4], seen[:, -3] = np.sign(down), np.sign(right)
        seen[:, -2], seen[:, -1] = down / height, right / width
        return seen


# Both searches give the nearest goal's tile, the first on a tie, or the agent's own if there is
# none. They minimise `distance * tiles + goal`.
_NO_GOAL = 2**62


def _nearest(goals: Array, here: Array, width: int) -> Array:
    """(agent,) from an (agent, tile) mask."""
    tiles = goals.shape[1]
    agent, goal = np.divmod(np.flatnonzero(goals), tiles)
    down = goal // width - here[agent] // width
    distance = np.abs(down) + np.abs(goal - here[agent] - down * width)
    best = np.full(len(here), _NO_GOAL)
    np.minimum.at(best, agent, distance * tiles + goal)
    return np.where(best < _NO_GOAL, best % tiles, here)


def _nearest_from_everywhere(goals: Array, shape: Shape) -> Array:
    """(lake, tile) from a (lake, tile) mask, by a sweep in each of the four directions."""
    own = np.arange(goals.shape[1])[:, None]
    best = np.where(goals.T, own, _NO_GOAL).reshape(*shape, -1).copy()  # (row, col, lake)
    for lines in (best, best[::-1], best.swapaxes(0, 1), best.swapaxes(0, 1)[::-1]):
        for before, line in pairwise(lines):
            np.minimum(line, before + len(own), out=line)
    flat = best.reshape(len(own), -1)
    return np.where(flat < _NO_GOAL, flat % len(own), own).T.astype(np.int32)
