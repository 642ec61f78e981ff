from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Lakes, Layer, Noise


class Maze(Layer):
    """A maze of trees in place of the shore, with one way between any two tiles. Probes search.

    Holes go in its dead ends only, so routes are as long as they are without them.

    >>> Maze(pfl.LakeEnv(map_seed=0, width=5, height=3, hole_prob=0)).unwrapped.lake.board[1][1::2]
    'TT'
    """

    keeps_routes = True
    holes_in_dead_ends = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def draw_terrain(self, lakes: Lakes, noise: Noise) -> Lakes:
        (height, width), count = lakes.shape, len(lakes)
        # Junctions are every other tile. An even side has a spare line, at either end.
        junctions = np.arange(height * width).reshape(height, width)[::2, ::2]
        first = np.concatenate([junctions[:, :-1].ravel(), junctions[:-1].ravel()])
        second = np.concatenate([junctions[:, 1:].ravel(), junctions[1:].ravel()])
        ice = np.zeros(lakes.tiles.shape, bool)
        ice[:, junctions.ravel()] = True
        ice.put(_passages(first, second, noise.permutation(len(first)), height * width), True)
        grids = ice.reshape(count, height, width)
        for axis in (1, 2):
            if grids.shape[axis] % 2 == 0:
                flipped = (noise.integers(2) == 1)[:, None, None]
                grids = np.where(flipped, np.flip(grids, axis), grids)
        return lakes.paint(~grids.reshape(count, -1), "T")


def _passages(first: Array, second: Array, ranks: Array, tiles: int) -> Array:
    """The flat (lake, tile) midpoints of each lake's lightest spanning tree. No two ranks tie."""
    from scipy.sparse import coo_matrix, csgraph

    size = len(ranks) * tiles
    origins = np.arange(0, size, tiles, dtype=np.int32)[:, None]
    ends = [(origins + end).astype(np.int32).ravel() for end in (first, second)]
    graph = coo_matrix((ranks.ravel() + 1.0, tuple(ends)), (size, size))
    tree = csgraph.minimum_spanning_tree(graph.tocsr()).tocoo()
    return (tree.row + tree.col) // 2
