"""Cells of a few pixels, for agents to look at."""

from dataclasses import replace

import numpy as np

from pfl.core.model.grid import DOWN, Array
from pfl.core.model.scene import Look
from pfl.rendering import _sprites
from pfl.rendering._art import LOOKS, agent_color, agent_look

_ART_SIDE, _SMALLEST_ART = 16, 6
_SELF = agent_look(0, DOWN)
_OTHER = replace(_SELF, palette={**_SELF.palette, "k": (0, 200, 200), "c": (0, 200, 200)})


def thumbnails(letter: str, look: Look | None, size: int) -> Array:
    """A tile as uint8 (4, size, size, RGB): bare, under the agent, under another, and under both.

    Without a `look`, a letter has the core's art, or is drawn as itself in a hue of its own.
    Below 6 pixels, where art would blur into the ice, a cell is one flat colour.
    """
    look = look or LOOKS.get(letter) or Look(agent_color(ord(letter)))
    if size < _SMALLEST_ART:
        ground, own, other = np.array([look.color, _SELF.palette["k"], _OTHER.palette["k"]])
        colors = (ground + 7 * np.stack([ground, own, other, (own + other) // 2])) // 8
        return np.tile(colors.astype(np.uint8)[:, None, None], (1, size, size, 1))
    side = max(_ART_SIDE, len(look.art.split()))
    cells = np.stack([_sprites.tile(letter, look, side)] * 4)
    for cell, figure in ((1, _SELF), (2, _OTHER), (3, _SELF)):
        pixels, opaque = _sprites.pixels(figure, side)
        cells[cell][opaque] = pixels[opaque]
    cells[3, :, side // 2 :] = cells[2, :, side // 2 :]
    # Averaging keeps thin lines, which picking the nearest pixel would lose.
    weights = np.eye(side).repeat(size, axis=0).reshape(size, side, side).sum(axis=1)
    sums = weights @ cells.transpose(0, 3, 1, 2) @ weights.T  # whole numbers, so exact
    averages: Array = (sums // side**2).transpose(0, 2, 3, 1).astype(np.uint8)
    return averages
