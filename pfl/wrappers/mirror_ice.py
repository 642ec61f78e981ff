from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, LakeEnv, Lakes, Layer, Look, Noise, Tables, checks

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
    With `success_rate=(low, high)`, each lake draws its own rate. A blueprint's rate wins.

    >>> env = MirrorIce(pfl.LakeEnv(fixed_map=["SMG"]), success_rate=0.5)
    >>> env.unwrapped.P[1][pfl.RIGHT]
    [(0.25, 1, 0.0, False), (0.5, 2, 1.0, True), (0.25, 1, 0.0, False)]
    """

    priority = 20
    letters = "M"
    looks = {"M": Look((70, 170, 240), _ART, _PALETTE)}
    blueprint_key: str | None = "success_rate"
    keeps_routes = True

    def __init__(
        self,
        env: gym.Env[Any, Any],
        prob: float = 0.0,
        success_rate: float | tuple[float, float] = 1 / 3,
        everywhere: bool = False,
    ) -> None:
        super().__init__(
            env,
            prob=checks.probability("prob", prob),
            success_rate=checks.probability_or_range("success_rate", success_rate),
            everywhere=checks.flag("everywhere", everywhere),
        )

    def attached(self, core: LakeEnv) -> None:
        saved = core.world.fixed and "success_rate" in core.world.fixed.entries
        if not (saved or isinstance(self.success_rate, tuple)):
            self.blueprint_key = None  # one rate for all lakes is an argument, not a layout

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        if isinstance(self.success_rate, tuple):
            (low, high), uniforms = self.success_rate, noise.named("MirrorIce rate").per_lake()
            lakes = lakes.with_data(success_rate=low + (high - low) * uniforms)
        return lakes.paint(lakes.where("F") & noise.chance(self.prob), "M") if self.prob else lakes

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        rate = np.asarray(self._rate(lakes.data))[..., None, None]
        for letter in tables.letters if self.everywhere else "M":
            tables.slip[letter] = rate * _FORWARD + (1 - rate) / 2 * _SIDEWAYS

    def save(self, lake: Lake) -> Mapping[str, Any]:
        return {"success_rate": float(self._rate(lake.data))} if self.blueprint_key else {}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if entry is None:
            return lakes
        rate = checks.probability("fixed_map's success_rate", entry)
        return lakes.with_data(success_rate=np.full(len(lakes), rate))

    def _rate(self, data: Mapping[str, Any]) -> Any:
        return (
            data.get("success_rate", self.success_rate) if self.blueprint_key else self.success_rate
        )

    def describe(self, lake: Lake) -> str | None:
        rate = float(self._rate(lake.data))
        if rate == 1 or not (self.everywhere or lake.states("M")):
            return None
        subject = "All the ice is slippery: a move"
        if not self.everywhere:
            subject = "M is slippery mirror ice: a move from it"
        return (
            f"{subject} goes as intended {100 * rate:.3g}% of the time, and otherwise "
            f"at a right angle to it, {50 * (1 - rate):.3g}% to each side."
        )
