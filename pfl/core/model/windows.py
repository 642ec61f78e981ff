"""The square of tiles around each agent, at a cost that does not grow with the board."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pfl.core.model.grid import Array, Shape, frozen

_COPIED_PER_CELL = 16  # copying this many bytes costs less than gathering one
_FEW_CELLS = 2**10  # so few take less time than the calls that would cut them by rows
_MAX_LISTED_CELLS = 2**18


def windows(
    boards: Array, shape: Shape, rows: Array, tiles: Array, radius: int, fill: int
) -> Array:
    """(agent, row, col) squares of the one-byte `boards[rows]`, with `fill` off the canvas."""
    (height, width), side = shape, 2 * radius + 1
    if len(rows) * side**2 <= _FEW_CELLS and can_list_cells(shape, radius):
        places = cells_around(shape, radius).take(tiles, axis=0)
        outside = places == height * width
        places += (rows * (height * width))[:, None, None]
        few: Array = boards.take(places, mode="clip")
        few[outside] = fill
        return few
    corners = rows * (height * width) + tiles - radius * (width + 1)
    cells = _squares(boards.reshape(-1).view(np.uint8), corners, width, side)
    # Past the canvas, a square has run on into the next row or the next board.
    row = tiles // width
    inside = _inside(height, side, True).take(row, axis=0)
    inside &= _inside(width, side, False).take(tiles - row * width, axis=0)
    if fill:
        cells ^= fill
    cells &= inside
    if fill:
        cells ^= fill
    return cells.view(boards.dtype).reshape(-1, side, side)


def can_list_cells(shape: Shape, radius: int) -> bool:
    return shape[0] * shape[1] * (2 * radius + 1) ** 2 <= _MAX_LISTED_CELLS


@lru_cache(maxsize=8)
def cells_around(shape: Shape, radius: int) -> Array:
    """(tile, row, col): the tile in each cell of its square, or the tile count off the canvas."""
    area, side = shape[0] * shape[1], 2 * radius + 1
    canvas = np.pad(np.arange(area).reshape(shape), radius, constant_values=area)
    return frozen(sliding_window_view(canvas, (side, side)).reshape(area, side, side).copy())


def _squares(flat: Array, corners: Array, width: int, side: int) -> Array:
    """(agent, cell) squares by their top left corners. Cells outside `flat` are arbitrary."""
    span = (side - 1) * width + side
    if len(flat) <= max(_COPIED_PER_CELL * len(corners) * side**2, 2 * span):
        padded = np.empty(len(flat) + 2 * span, np.uint8)
        padded[span:-span] = flat
        return _whole_rows(padded, corners + span, width, side)
    safe = np.minimum(np.maximum(corners, 0), len(flat) - span)
    cells = _whole_rows(flat, safe, width, side)
    if (at_ends := (safe != corners).nonzero()[0]).size:
        offsets = (np.arange(side)[:, None] * width + np.arange(side)).ravel()
        cells[at_ends] = flat.take(corners[at_ends, None] + offsets, mode="clip")
    return cells


def _whole_rows(flat: Array, corners: Array, width: int, side: int) -> Array:
    """Reads each row of a square as one item, which is several times faster than by the byte."""
    count = len(flat) - (side - 1) * (width + 1)
    every_square: Array = np.ndarray((count, side), f"V{side}", flat, strides=(1, width))
    return every_square[corners].view(np.uint8)


@lru_cache(maxsize=8)
def _inside(length: int, side: int, vertical: bool) -> Array:
    """(position along an axis, cell): 255 where that axis keeps the cell on the canvas, else 0."""
    reached = np.arange(length)[:, None] + np.arange(side) - side // 2
    inside = ((reached >= 0) & (reached < length)) * np.uint8(255)
    return frozen(inside.repeat(side, axis=1) if vertical else np.tile(inside, side))
