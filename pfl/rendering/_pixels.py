"""A scene as an RGB frame."""

import math

import numpy as np

from pfl.core import checks
from pfl.core.model.grid import DOWN, HIDDEN, Array, Shape
from pfl.core.model.scene import Scene
from pfl.rendering import _sprites
from pfl.rendering._art import LOOKS

_MAX_FRAME_SIDE = 4096


def to_rgb(scene: Scene, cell_size: int | None = None) -> Array:
    """A uint8 (row, col, RGB) frame. `cell_size` is in pixels, and by default fits the canvas."""
    if cell_size is not None:
        cell_size = checks.integer(
            "cell_size", cell_size, 1, 4 * _MAX_FRAME_SIDE // max(scene.shape)
        )
    return PixelViewer(cell_size).show(scene)


def fitting_cell_size(shape: Shape) -> int:
    """A multiple of the art's 16 pixels, until the canvas is too large for that."""
    side = max(shape)
    return min(max(768 // side // 16, 1) * 16, 64, _MAX_FRAME_SIDE // side)


class PixelViewer:
    """Keeps the lake without its agents, and redraws only the tiles that have changed."""

    def __init__(self, cell_size: int | None = None) -> None:
        self._cell_size = cell_size
        self._drawn: Scene | None = None
        self._ground: Array = np.empty(0, np.uint8)

    def show(self, scene: Scene) -> Array:
        size = self._cell_size or fitting_cell_size(scene.shape)
        self._update_ground(scene, size)
        frame = self._ground.copy()
        crowds: dict[int, list[tuple[int, int]]] = {}
        for number, (state, action) in enumerate(scene.agents):
            crowds.setdefault(state, []).append((number, DOWN if action is None else action))
        for state, crowd in crowds.items():
            # Agents that share a tile shrink, to stand side by side.
            per_side = min(math.isqrt(len(crowd) - 1) + 1, size)
            small = size // per_side
            cell = _cell(frame, state, size)[:, : small * per_side]
            for place, (number, facing) in enumerate(crowd[: per_side**2]):
                pixels, opaque = _sprites.agent(number, facing, small)
                np.copyto(_cell(cell, place, small), pixels, where=opaque)
        return frame

    def close(self) -> None:
        self._drawn = None

    def _update_ground(self, scene: Scene, size: int) -> None:
        drawn, self._drawn = self._drawn, scene
        height, width = scene.shape
        if drawn is None or drawn.shape != scene.shape or drawn.looks is not scene.looks:
            self._ground = np.empty((height * size, width * size, 3), np.uint8)
            stale = np.ones(height * width, bool)
        else:
            stale = drawn.tiles != scene.tiles
            if drawn.goal_values is not scene.goal_values or drawn.labels is not scene.labels:
                stale[[*drawn.goal_values, *drawn.labels, *scene.goal_values, *scene.labels]] = True
        if not (states := stale.nonzero()[0]).size:
            return

        cells = self._ground.reshape(height, size, width, size, 3).swapaxes(1, 2)
        codes = scene.tiles[states]
        for code in set(codes.tolist()):
            look = scene.looks.get(chr(code), LOOKS.get(chr(code)))
            cells[np.divmod(states[codes == code], width)] = _sprites.tile(chr(code), look, size)
        stale &= scene.tiles != HIDDEN
        for state, value in scene.goal_values.items():
            if stale[state]:
                _sprites.draw_reward(_cell(self._ground, state, size), value, scene.goal_range)
        for state, text in scene.labels.items():
            if stale[state]:
                _sprites.draw_label(_cell(self._ground, state, size), text)


def _cell(frame: Array, state: int, size: int) -> Array:
    row, col = divmod(state, frame.shape[1] // size)
    return frame[row * size : (row + 1) * size, col * size : (col + 1) * size]
