from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, Lakes, Layer, Look, Noise, Tables, checks

_FORWARD = np.eye(4)
_SIDEWAYS = np.roll(_FORWARD, 1, axis=1) + np.roll(_FORWARD, -1, axis=1)

_ART = """
................
..bbbbbbbbbbbb..
.bmmmmmmwwmmmmb.
.bmmmmmwwmmwmmb.
.bmmmmwwmmwmmmb.
.bmmmwwmmwmmmmb.
.bmmwwmmwmmmmmb.
.bmwwmmwmmmmmnb.
.bwwmmwmmmmmnnb.
.bwmmmmmmmmnnnb.
.bmmmmmmmmnnwnb.
.bmmmmmmmnnwwwb.
.bmmmmmmnnnnwnb.
.bmmmmmnnnnnnnb.
..bbbbbbbbbbbb..
................
"""
_PALETTE = {"b": (86, 150, 214), "m": (140, 206, 246), "n": (116, 184, 238), "w": (250, 254, 255)}


class MirrorIce(Layer):
    """Slippery tiles, `M`. Probes whether an agent can plan around risk.

    A move from one goes as intended with `success_rate`, else to either side, half each. Each `F`
    becomes `M` with `prob`. With `everywhere`, every walkable tile slips, as in `FrozenLake-v1`.

    >>> env = MirrorIce(pfl.LakeEnv(fixed_map=["SMG"]), success_rate=0.5)
    >>> env.unwrapped.P[1][pfl.RIGHT]
    [(0.25, 1, 0.0, False), (0.5, 2, 1.0, True), (0.25, 1, 0.0, False)]
    """

    priority = 20
    letters = "M"
    looks = {"M": Look((70, 170, 240), _ART, _PALETTE)}
    keeps_routes = True

    def __init__(
        self,
        env: gym.Env[Any, Any],
        prob: float = 0.0,
        success_rate: float = 1 / 3,
        everywhere: bool = False,
    ) -> None:
        super().__init__(
            env,
            prob=checks.probability("prob", prob),
            success_rate=checks.probability("success_rate", success_rate),
            everywhere=checks.flag("everywhere", everywhere),
        )

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        return lakes.paint(lakes.where("F") & noise.chance(self.prob), "M") if self.prob else lakes

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        chances = self.success_rate * _FORWARD + (1 - self.success_rate) / 2 * _SIDEWAYS
        for letter in tables.letters if self.everywhere else "M":
            tables.slip[letter] = chances

    def describe(self, lake: Lake) -> str | None:
        if self.success_rate == 1 or not (self.everywhere or lake.states("M")):
            return None
        subject = "All the ice is slippery: a move"
        if not self.everywhere:
            subject = "M is slippery mirror ice: a move from it"
        return (
            f"{subject} goes as intended {100 * self.success_rate:.3g}% of the time, and otherwise "
            f"at a right angle to it, {50 * (1 - self.success_rate):.3g}% to each side."
        )
