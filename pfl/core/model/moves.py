"""Moves, as the hooks of a layer with state read them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pfl.core.limits import BATCH_STATES
from pfl.core.model.grid import Array, flat_places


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
    _known: dict[Any, Any] = field(default_factory=dict, repr=False)  # shared by all hooks

    @property
    def moved(self) -> Array:
        """False for a bump."""
        return self._once(_differ, self.tile, self.reached).copy()

    def at_tile(self, values: Array) -> Array:
        """(lake, tile) values, looked up where each move began."""
        return self._look_up(values, self.tile)

    def at_reached(self, values: Array) -> Array:
        """(lake, tile) values, looked up where each move ended."""
        return self._look_up(values, self.reached)

    def at_entered(self, values: Array) -> Array:
        """(lake, tile) values, looked up on the tile that each move went into."""
        return self._look_up(values, self.entered)

    def _look_up(self, values: Array, tiles: Array) -> Array:
        return values.take(self._once(_places, tiles, values.shape))

    def _once(self, work: Callable[..., Array], *given: Any) -> Array:
        key = work, *(id(one) if isinstance(one, np.ndarray) else one for one in given)
        if key in self._known:
            return self._known[key][0]
        if (result := work(*given)).size <= 4 * BATCH_STATES:  # else memory counts for more
            self._known[key] = result, given  # these are kept, so that no id is used again
        return result


def _differ(tile: Array, reached: Array) -> Array:
    # Comparing is slow where it must broadcast the last axis, or convert.
    return reached != np.broadcast_to(tile, (len(tile), *reached.shape[1:])).astype(
        reached.dtype, "C"
    )


def _places(tiles: Array, shape: tuple[int, ...]) -> Array:
    """Of some tiles, in a flat (lake, tile) array. Either may have one row for all lakes."""
    tiles = np.broadcast_to(tiles, (max(shape[0], len(tiles)), *tiles.shape[1:]))
    return flat_places(tiles, shape[1] if shape[0] > 1 else 0)
