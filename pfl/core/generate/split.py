"""Which side of the split a lake is on. It depends on the terrain alone."""

from functools import lru_cache

import numpy as np

from pfl.core.model.grid import GOAL, HOLE, TREE, Array, Shape, frozen
from pfl.core.model.noise import mix

# Odd, so that each has an inverse modulo 2**64. Changing either moves lakes between the splits.
_PER_ROW, _PER_COLUMN = 0xD6E8FEB86659FD93, 0xA0761D6478BD642F
_ONE_IN = np.uint64(10)

# A tree weighs nothing, like what lies beyond the canvas. Any other letter is ice.
_WEIGHTS = np.full(256, 0x9FB21C651E98DF25, np.uint64)
_WEIGHTS[[TREE, HOLE, GOAL]] = np.array([0, 0xC2B2AE3D27D4EB4F, 0x2545F4914F6CDD1D], np.uint64)


def is_test_lake(tiles: Array, shape: Shape) -> Array:
    """(lake,) mask of the one terrain in ten that is held out, from (lake, tile) letter codes."""
    return terrain_digests(tiles, shape) % _ONE_IN == 0


def terrain_digests(tiles: Array, shape: Shape) -> Array:
    """(lake,) uint64, equal for lakes that differ only in their starts or their margin of trees.

    It is a polynomial in each tile's row and column. Moving a lake multiplies that by a power,
    which dividing by the power of the first tile that is no tree takes out again.
    """
    first = (tiles != TREE).argmax(axis=1)
    powers, inverses = _powers(shape)
    return mix((_WEIGHTS.take(tiles) @ powers) * inverses.take(first))


@lru_cache(maxsize=8)
def _powers(shape: Shape) -> tuple[Array, Array]:
    """For each tile, `_PER_ROW**row * _PER_COLUMN**col` and its inverse."""

    def table(sign: int) -> Array:
        rows, cols = (
            np.array([pow(base, sign * n, 2**64) for n in range(side)], np.uint64)
            for base, side in zip((_PER_ROW, _PER_COLUMN), shape, strict=True)
        )
        return frozen(np.outer(rows, cols).ravel())

    return table(1), table(-1)
