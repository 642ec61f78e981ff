from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import MAX_SIDE, Array, LakeEnv, Look, Shape, View, checks, painted, thumbnails
from pfl.wrappers._sight import Sight

_CLAIMED = "g"  # no layer may own a small letter


class PixelObservation(Sight):
    """The board with the agent on it, as a uint8 (size, size, RGB) picture, for convolutional nets.

    Every tile gets the same whole number of pixels, and what is left over is a black margin. On a
    shared lake the agent itself is dark, the others are turquoise, and claimed goals are faded.
    `fog=True` hides what `FogOfWar` hides. It needs no display and no `render_mode`.

    >>> observation, _ = PixelObservation(pfl.LakeEnv()).reset()
    >>> observation.shape, observation.dtype.name
    ((64, 64, 3), 'uint8')
    """

    def __init__(self, env: gym.Env[Any, Any], size: int = 64, fog: bool = False) -> None:
        super().__init__(env, size=checks.integer("size", size, 1, MAX_SIDE), fog=fog)

    def attached(self, core: LakeEnv) -> None:
        if (side := max(core.world.shape)) > self.size:
            allowed = f"at least {side}, so that every tile of the canvas gets a pixel"
            checks.refuse(f"{self.name}'s size", self.size, allowed)

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        return gym.spaces.Box(0, 255, (self.size, self.size, 3), np.uint8)

    def observe(self, view: View) -> Array:
        tiles, others = self._seen(view, "tiles"), self._seen(view, "others")
        if (claimed := self._seen(view, "claimed")) is not None:
            tiles = painted(tiles, claimed, ord(_CLAIMED))
        (height, width), agents = view.shape, len(tiles)
        cell = self.size // max(view.shape)
        first_sprites, lines = _atlas(view.letters, tuple(view.looks.items()), cell)
        sprites = first_sprites.take(tiles)
        if others is not None:
            sprites += 2 * others
        sprites[np.arange(agents), view.state] += 1

        # (agent, row, line of a cell, col), which is the order of the picture's pixels.
        wanted = sprites.reshape(agents, height, 1, width) * cell + np.arange(cell)[:, None]
        board = lines.take(wanted, axis=0).reshape(agents, height * cell, width * cell, 3)
        if board.shape[1:3] == (self.size, self.size):
            return board
        picture = np.zeros((agents, self.size, self.size, 3), np.uint8)
        top, left = ((self.size - cell * side) // 2 for side in view.shape)
        picture[:, top : top + height * cell, left : left + width * cell] = board
        return picture


@lru_cache(maxsize=4)
def _atlas(letters: str, looks: tuple[tuple[str, Look], ...], cell: int) -> tuple[Array, Array]:
    """Each tile code's first sprite of four, and the sprites' lines of pixels, end to end."""
    letters += "?"
    sprites = np.stack([thumbnails(one, dict(looks).get(one), cell) for one in letters])
    faded = sprites[letters.index("G")] // 4 + sprites[letters.index("F")] // 4 * 3
    first_sprites = np.zeros(128, np.intp)
    first_sprites[list((letters + _CLAIMED).encode())] = 4 * np.arange(len(letters) + 1)
    return first_sprites, np.concatenate([sprites, faded[None]]).reshape(-1, cell * 3)
