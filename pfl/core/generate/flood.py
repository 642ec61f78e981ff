"""Flood fill over plain grids, for a whole batch at once."""

import numpy as np

from pfl.core.model.grid import Array, Shape

# A bit flood costs area x diameter. Above this area, labelling in linear time wins.
_BIT_FLOOD_TILES = 256 * 256


def flood(sources: Array, passable: Array, shape: Shape, moves: int | None = None) -> Array:
    """(lake, state) mask: `sources`, and what they reach within `moves` over `passable` tiles."""
    if moves is None and shape[0] * shape[1] > _BIT_FLOOD_TILES:
        return _flood_by_labels(sources, passable, shape)
    reached, allowed, stride = _pack(sources, shape), _pack(passable, shape), shape[1] + 1
    for _ in range(sources.shape[1] if moves is None else moves):
        around = reached << 1 | reached >> 1 | reached << stride | reached >> stride
        grown = reached | around & allowed
        if grown == reached:
            break
        reached = grown
    return _unpack(reached, len(sources), shape)


def dead_ends(passable: Array, ends: Array, shape: Shape) -> Array:
    """(lake, state) mask of the `passable` tiles that lie on no loop and no way between `ends`."""
    kept, fixed, stride = _pack(passable, shape), _pack(ends, shape), shape[1] + 1
    while True:
        left, right, up, down = kept << 1, kept >> 1, kept << stride, kept >> stride
        two_neighbours = left & right | up & down | (left | right) & (up | down)
        kept, before = kept & (two_neighbours | fixed), kept
        if kept == before:
            return passable & ~_unpack(kept, len(passable), shape)


def _pack(mask: Array, shape: Shape) -> int:
    """All lakes as one Python integer, a bit per tile. An empty row and column keep them apart."""
    padded = np.zeros((len(mask), shape[0] + 1, shape[1] + 1), bool)
    padded[:, :-1, :-1] = mask.reshape(-1, *shape)
    return int.from_bytes(np.packbits(padded, bitorder="little").tobytes(), "little")


def _unpack(bits: int, lakes: int, shape: Shape) -> Array:
    count = lakes * (shape[0] + 1) * (shape[1] + 1)
    packed = np.frombuffer(bits.to_bytes((count + 7) // 8, "little"), np.uint8)
    padded = np.unpackbits(packed, count=count, bitorder="little").view(bool)
    grids = padded.reshape(lakes, shape[0] + 1, shape[1] + 1)[:, :-1, :-1]
    return grids.reshape(lakes, shape[0] * shape[1])


def _flood_by_labels(sources: Array, passable: Array, shape: Shape) -> Array:
    from scipy import ndimage

    reached = np.empty_like(sources)
    for lake, (source, allowed) in enumerate(zip(sources, passable, strict=True)):
        labels = ndimage.label((source | allowed).reshape(shape))[0].ravel()
        reached[lake] = np.isin(labels, labels[source])
    return reached
