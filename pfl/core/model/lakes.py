"""A batch of lake layouts: what a layer's `place` hook reads and returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pfl.core.model.grid import Array, Shape, frozen


@dataclass(frozen=True, eq=False)
class Lakes:
    """Immutable. `paint`, `with_data` and `reject` return a changed copy.

    Attributes:
        tiles: (lake, tile) uint8, each tile's letter as an ASCII code.
        shape: The canvas, as (height, width).
        data: (lake, ...) arrays that layers drew with the lakes, by name.
    """

    tiles: Array
    shape: Shape
    data: Mapping[str, Array] = field(default_factory=dict)
    _rejections: tuple[tuple[Array, str], ...] = ()
    _mode: Array | None = None
    _start: Lakes | None = None

    def __post_init__(self) -> None:
        frozen(self.tiles)

    def __len__(self) -> int:
        return len(self.tiles)

    @property
    def mode(self) -> Array:
        """(lake,) the mode that each row shows: that of the layer whose hook is running."""
        return np.zeros(len(self), np.intp) if self._mode is None else self._mode

    @property
    def at_start(self) -> Lakes:
        """The same lakes as they were placed, whatever the mode has done to them."""
        return self if self._start is None else self._start

    def where(self, letters: str) -> Array:
        """(lake, tile) mask of the tiles that hold any of `letters`."""
        mask: Array = self.tiles == ord(letters[0])
        for letter in letters[1:]:
            mask |= self.tiles == ord(letter)
        return mask

    def paint(self, mask: Array, letter: str) -> Lakes:
        """Puts `letter` on the tiles of a (lake, tile) mask."""
        return replace(self, tiles=painted(self.tiles, mask, ord(letter)))

    def with_data(self, **arrays: Array) -> Lakes:
        """Keeps (lake, ...) arrays with the lakes, for later hooks to read from `data`."""
        for name, array in arrays.items():
            if np.shape(array)[:1] != (len(self),):
                raise ValueError(f"{name} needs one row per lake, got shape {np.shape(array)}")
        return replace(self, data={**self.data, **arrays})

    def reject(self, mask: Array, reason: str) -> Lakes:
        """Has the lakes of a (lake,) mask placed again. `reason` is shown if that never works."""
        return replace(self, _rejections=(*self._rejections, (mask, reason)))

    def _take(self, rows: Array) -> Lakes:
        data = {name: array.take(rows, axis=0) for name, array in self.data.items()}
        return Lakes(self.tiles.take(rows, axis=0), self.shape, data)


def painted(tiles: Array, mask: Array, code: int) -> Array:
    # Arithmetic is several times faster than np.where on random masks, which defeat the branch
    # predictor.
    return tiles + (np.uint8(code) - tiles) * np.asarray(mask, bool)


def in_row_order(parts: Sequence[tuple[Array, Lakes]]) -> Lakes:
    """Joins (row numbers, their lakes) pairs into one batch, sorted by row number."""
    filled = [part for part in parts if len(part[0])] or parts[:1]
    first = filled[0][1]
    if len(filled) == 1:
        return first
    tiles = np.concatenate([lakes.tiles for _, lakes in filled])
    data = {name: np.concatenate([lakes.data[name] for _, lakes in filled]) for name in first.data}
    order = np.argsort(np.concatenate([rows for rows, _ in filled]))
    return Lakes(tiles, first.shape, data)._take(order)
