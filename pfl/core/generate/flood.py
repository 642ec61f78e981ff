"""Flood fill over plain grids, for a whole batch at once: as one Python integer, a bit per tile."""

from functools import lru_cache

import numpy as np

from pfl.core.model.grid import Array, Shape

# A bit flood costs area x diameter. Above this area, labelling in linear time wins.
_BIT_FLOOD_TILES = 256 * 256


def flood(sources: Array, passable: Array, shape: Shape, moves: int | None = None) -> Array:
    """(lake, state) mask: `sources`, and what they reach within `moves` over `passable` tiles."""
    if moves is None and shape[0] * shape[1] > _BIT_FLOOD_TILES:
        return _flood_by_labels(sources, passable, shape)
    reached, allowed, width = _pack(sources), _pack(passable), shape[1]
    left, right, up, down = (allowed & side for side in _with_neighbour(shape, len(sources)))
    for _ in range(sources.shape[1] if moves is None else moves):
        grown = reached | reached << 1 & left | reached >> 1 & right
        turning = grown if moves is None else reached  # uncounted moves may go two at a time
        grown |= turning << width & up | turning >> width & down
        if grown == reached:
            break
        reached = grown
    return _unpack(reached, sources.shape)


def dead_ends(passable: Array, ends: Array, shape: Shape) -> Array:
    """(lake, state) mask of the `passable` tiles that lie on no loop and no way between `ends`."""
    kept, fixed, width = _pack(passable), _pack(ends), shape[1]
    has_left, has_right, has_up, has_down = _with_neighbour(shape, len(passable))
    while True:
        left, right = kept << 1 & has_left, kept >> 1 & has_right
        up, down = kept << width & has_up, kept >> width & has_down
        two_neighbours = left & right | up & down | (left | right) & (up | down)
        kept, before = kept & (two_neighbours | fixed), kept
        if kept == before:
            return passable & ~_unpack(kept, passable.shape)


def _with_neighbour(shape: Shape, lakes: int) -> tuple[int, ...]:
    """The tiles that have one to their left, right, up and down, for at least so many lakes."""
    return _sides(shape, 1 << max(lakes - 1, 0).bit_length())


@lru_cache(maxsize=32)
def _sides(shape: Shape, lakes: int) -> tuple[int, ...]:
    row, col = np.indices(shape, np.int16).reshape(2, -1)
    sides = col > 0, col < shape[1] - 1, row > 0, row < shape[0] - 1
    return tuple(_pack(np.tile(side, lakes)) for side in sides)


def _pack(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _unpack(bits: int, axes: tuple[int, ...]) -> Array:
    count = axes[0] * axes[1]
    packed = np.frombuffer(bits.to_bytes((count + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool).reshape(axes)


def _flood_by_labels(sources: Array, passable: Array, shape: Shape) -> Array:
    from scipy import ndimage

    reached = np.empty_like(sources)
    for lake, (source, allowed) in enumerate(zip(sources, passable, strict=True)):
        labels = ndimage.label((source | allowed).reshape(shape))[0].ravel()
        reached[lake] = np.isin(labels, labels[source])
    return reached
