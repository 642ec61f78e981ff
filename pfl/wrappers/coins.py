from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Lake, Lakes, Look, Moves, checks
from pfl.wrappers._spots import OneUseTiles, Spots

_ART = """
................
................
...oooooo.......
..oywwwyyo......
..oyyyyyyo......
..oddddddo......
..oywyyydo......
..oddddddooooo..
..oywyyoywwwyyo.
..oddddoyyyyyyo.
..oywyyoddddddo.
..oddddoywyyydo.
..oywyyoddddddo.
...ooooooooooo..
..sssssssssssss.
................
"""
_PALETTE = {
    "o": (110, 66, 16),
    "y": (255, 214, 56),
    "w": (255, 248, 206),
    "d": (206, 134, 24),
    "s": (184, 208, 228),
}


class Coins(OneUseTiles):
    """Coins, `C`, that pay `reward` once. Probes whether an agent weighs detours.

    The pay comes on top of any step pay, and the tile is plain ice from then on. `count` coins go
    on tiles within reach. On a shared lake a coin pays once, and a tie splits it.

    >>> env = Coins(pfl.LakeEnv(fixed_map=["SCFG"]), reward=0.25)
    >>> _ = env.reset()
    >>> [env.step(action)[1] for action in (pfl.RIGHT, pfl.LEFT, pfl.RIGHT)]
    [0.25, 0.0, 0.0]
    """

    priority = 14
    letters = must_reach = "C"
    looks = {"C": Look((236, 236, 96), _ART, _PALETTE)}
    keeps_routes = True
    setting = "coin_count"

    def __init__(self, env: gym.Env[Any, Any], count: int = 0, reward: float = 0.1) -> None:
        super().__init__(env, count, reward=checks.number("reward", reward))

    def choose(self, spots: Spots) -> Array:
        return spots.coins(self.count)

    def board_in_mode(self, lakes: Lakes) -> Lakes:
        return lakes.paint(self.used(lakes), "F")

    def next_mode(self, lakes: Lakes, moves: Moves) -> Array:
        return moves.mode | moves.at_reached(self.bits(lakes)) * moves.moved

    def move_reward(self, lakes: Lakes, moves: Moves) -> Array:
        return self.reward * (moves.at_reached(lakes.where("C")) & moves.moved)

    def shared_mode(self, lakes: Lakes, moves: Moves) -> Array:
        return np.bitwise_or.reduce(moves.alone, axis=1, keepdims=True)

    def shared_reward(self, lakes: Lakes, moves: Moves) -> Array:
        taken, share = moves.alone ^ moves.mode, np.zeros(moves.reached.shape)
        for bit in np.unique(taken[taken != 0]):
            takers = taken == bit
            share += takers * (1 / np.maximum(takers.sum(axis=1, keepdims=True), 1) - 1)
        return self.reward * share

    def pays(self) -> Mapping[str, tuple[float, float]]:
        return {"C": (self.reward, self.reward)}

    def describe(self, lake: Lake) -> str | None:
        if not lake.states("C"):
            return None
        return f"C is a coin: moving onto it pays {self.reward:g}, and it turns into plain ice."
