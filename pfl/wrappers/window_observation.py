from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import MAX_WINDOW_RADIUS, Array, Shape, View, checks
from pfl.wrappers._sight import Sight


class WindowObservation(Sight):
    """The square within `radius` of the agent as uint8 ASCII codes: the fastest view of the board.

    The centre is the tile underfoot. Beyond the canvas is `T`, another playing agent is `a`, and a
    goal that has been used up is `g`. `fog=True` puts `?` on what `FogOfWar` hides. The codes are
    names, not amounts: `pfl.sb3.WindowExtractor` reads them so.

    >>> observation, _ = WindowObservation(pfl.LakeEnv(fixed_map=["SFG", "HFF"]), radius=1).reset()
    >>> [bytes(row).decode() for row in observation]
    ['TTT', 'TSF', 'THF']
    """

    def __init__(self, env: gym.Env[Any, Any], radius: int = 2, fog: bool = False) -> None:
        super().__init__(
            env, radius=checks.integer("radius", radius, 0, MAX_WINDOW_RADIUS), fog=fog
        )

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        return gym.spaces.Box(0, 127, (2 * self.radius + 1,) * 2, np.uint8)

    def observe(self, view: View) -> Array:
        window = view.window(self.radius, others=ord("a"), claimed=ord("g"))
        return self._fogged(view, window, self.radius)
