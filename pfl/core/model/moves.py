"""Moves, as the hooks of a layer with state read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pfl.core.model.grid import Array


@dataclass(frozen=True, eq=False)
class Moves:
    """A batch of moves. Its arrays broadcast against each other; do not change them.

    Most hooks get every possible move, on the axes (lake, tile, direction). `shared_mode` and
    `shared_reward` get those of one step, on the axes (lake, agent).

    Attributes:
        mode: The layer's own mode before the move.
        tile: Where the move began.
        direction: The way that it went, after any slip.
        reached: The tile where it ended: `tile` after a bump, and the far end of a warp.
        ends: For `move_reward`: whether it ends the episode.
        alone: For the shared hooks: the mode that each agent's move would bring about alone.
        playing: For the shared hooks: False for finished agents, who stay where they are.
        entered: Outside the shared hooks: the tile that it went into, before any `redirect`.
        event: For `next_mode`, `move_ends` and `move_reward`: the layer's own event.
    """

    mode: Array
    tile: Array
    direction: Array
    reached: Array
    ends: Any = None
    alone: Any = None
    playing: Any = None
    entered: Any = None
    event: Any = None

    @property
    def moved(self) -> Array:
        """False for a bump."""
        return self.reached != self.tile

    def at_tile(self, values: Array) -> Array:
        """(lake, tile) values, looked up where each move began."""
        return _look_up(values, self.tile)

    def at_reached(self, values: Array) -> Array:
        """(lake, tile) values, looked up where each move ended."""
        return _look_up(values, self.reached)

    def at_entered(self, values: Array) -> Array:
        """(lake, tile) values, looked up on the tile that each move went into."""
        return _look_up(values, self.entered)


def _look_up(values: Array, tiles: Array) -> Array:
    origins = np.arange(0, values.size, values.shape[1])
    return values.take(origins.reshape(-1, *[1] * (tiles.ndim - 1)) + tiles)
