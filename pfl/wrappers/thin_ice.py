from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Lake, Lakes, Look, Moves
from pfl.wrappers._spots import OneUseTiles, Spots

_ART = """
................
..tttttttttttt..
.tttktttttttktt.
.ttttkttttttktt.
.ttttkttttkkttt.
.tttttkttkttttt.
.kkttttkkwttttt.
.ttkkkkkkttttkk.
.ttttwtkkkkkktt.
.ttttttktwttttt.
.tttttkttkttttt.
.tttkktttkttttt.
.ttkttttttktttt.
.ttktttttttkttt.
..tttttttttttt..
................
"""
_PALETTE = {"t": (150, 200, 204), "k": (30, 76, 104), "w": (240, 252, 252)}


class ThinIce(OneUseTiles):
    """Thin ice, `B`, that becomes a hole once the agent has left it. Probes irreversible moves.

    A bump leaves it whole. `count` such tiles go on ice within reach. On a shared lake, it breaks
    when its last occupant leaves.

    >>> env = ThinIce(pfl.LakeEnv(fixed_map=["SBFG"]))
    >>> _ = env.reset()
    >>> [env.step(action)[2] for action in (pfl.RIGHT, pfl.RIGHT, pfl.LEFT)]
    [False, False, True]
    """

    priority = 16
    letters = "B"
    looks = {"B": Look((90, 200, 190), _ART, _PALETTE)}
    setting = "thin_ice_count"

    def __init__(self, env: gym.Env[Any, Any], count: int = 0) -> None:
        super().__init__(env, count)

    def choose(self, spots: Spots) -> Array:
        return spots.thin_ice(self.count)

    def board_in_mode(self, lakes: Lakes) -> Lakes:
        return lakes.paint(self.used(lakes), "H")

    def next_mode(self, lakes: Lakes, moves: Moves) -> Array:
        return moves.mode | moves.at_tile(self.bits(lakes)) * moves.moved

    def shared_mode(self, lakes: Lakes, moves: Moves) -> Array:
        left = np.bitwise_or.reduce(moves.alone, axis=1, keepdims=True)
        occupied = moves.at_reached(self.bits(lakes)) * moves.playing
        return moves.mode | left & ~np.bitwise_or.reduce(occupied, axis=1, keepdims=True)

    def describe(self, lake: Lake) -> str | None:
        if not lake.states("B"):
            return None
        return "B is thin ice: you can cross it once, and it becomes a hole when you leave it."
