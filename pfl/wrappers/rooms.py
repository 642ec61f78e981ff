from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, LakeEnv, Lakes, Layer, Noise, checks

_ROOM_SIDE = 6  # with its wall


class Rooms(Layer):
    """Rooms with walls of trees in place of the shore. Probes bottlenecks.

    There are four, or more on a large canvas, and the wall between two rooms has one gap.

    >>> lake = Rooms(pfl.LakeEnv(map_seed=0, width=7, height=7)).unwrapped.lake
    >>> len(lake.states("T"))
    9
    """

    keeps_routes = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def attached(self, core: LakeEnv) -> None:
        if min(core.world.shape) < 3 and not core.world.fixed:
            checks.refuse("the canvas for Rooms", core.world.shape, "at least 3 by 3")

    def draw_terrain(self, lakes: Lakes, noise: Noise) -> Lakes:
        rows, cols = (_walls(side, noise) for side in lakes.shape)
        trees, lake = np.zeros((len(lakes), *lakes.shape), bool), np.arange(len(lakes))[:, None]
        trees[lake, rows[:, 1:-1]] = trees[lake, :, cols[:, 1:-1]] = True
        for grid, walls, crossing in ((trees, rows, cols), (trees.swapaxes(1, 2), cols, rows)):
            shape = len(lakes), walls.shape[1] - 2, crossing.shape[1] - 1  # (lake, wall, room)
            uniforms = noise.per_lake(shape[1] * shape[2]).reshape(shape)
            gaps = crossing[:, None, :-1] + 1 + uniforms * (np.diff(crossing)[:, None] - 1)
            grid[lake[..., None], walls[:, 1:-1, None], gaps.astype(np.intp)] = False
        return lakes.paint(trees.reshape(len(lakes), -1), "T")


def _walls(side: int, noise: Noise) -> Array:
    """(lake, wall) lines across one side, with one just off the canvas at each end."""
    rooms = max(2, round((side + 1) / _ROOM_SIDE))
    even = np.arange(rooms + 1) * (side + 1) / rooms - 1
    jitter = (noise.per_lake(rooms + 1) - 0.5) * (2 if side > 4 else 0.99)
    jitter[:, [0, -1]] = 0
    return np.floor(even + jitter + 0.5).astype(np.intp)
