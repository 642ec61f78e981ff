from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, LakeEnv, Lakes, Layer, Look, Noise, Tables, checks

_ART = """
................
................
................
................
.gg.............
.drg.........gg.
.drrg.......grd.
.drrrg.....grrd.
.drrrrgggggrrrd.
.drrrrrrrrrrrd..
..drrrrrrrrrrd..
...ddddddddddd.k
....k......k...k
.kkkkkkkkkkkkkk.
..ssssssssssss..
................
"""
_PALETTE = {
    "r": (214, 52, 62),
    "d": (146, 28, 48),
    "g": (250, 204, 84),
    "k": (110, 72, 44),
    "s": (184, 208, 228),
}


class Sleighs(Layer):
    """Paired warps, `W`. Probes whether an agent relies on the grid's geometry.

    Entering a sleigh puts the agent on its partner. Partners are consecutive in row-major order.
    `2 * pairs` sleighs go on `F` tiles, in a way that keeps the lake valid under `min_hops`.

    >>> env = Sleighs(pfl.LakeEnv(fixed_map=["SWTWFG"]))
    >>> _ = env.reset()
    >>> env.step(pfl.RIGHT)[0]
    3
    """

    priority = 10
    letters = "W"
    looks = {"W": Look((230, 70, 80), _ART, _PALETTE)}
    blueprint_key = "sleighs"

    def __init__(self, env: gym.Env[Any, Any], pairs: int = 0) -> None:
        super().__init__(env, pairs=checks.integer("pairs", pairs))

    def attached(self, core: LakeEnv) -> None:
        if self.pairs > (most := (core.nrow * core.ncol - 2) // 2):
            allowed = f"at most {most} on this canvas"
            checks.refuse("pairs (sleigh_pair_count in the preset)", self.pairs, allowed)

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        if not self.pairs:
            return lakes
        ice = lakes.where("F")
        return lakes.paint(noise.pick(ice, 2 * self.pairs), "W").reject(
            ice.sum(axis=1) < 2 * self.pairs,
            "there was too little ice for the sleighs; lower pairs (sleigh_pair_count) or "
            "hole_prob, or use a larger lake",
        )

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        sleighs = lakes.where("W")
        # A rejected lake may hold an odd sleigh, which must not pair up with the next lake's.
        ends = np.flatnonzero(sleighs & (sleighs.sum(axis=1) % 2 == 0)[:, None])
        states = sleighs.shape[1]
        arrival = np.tile(np.arange(states, dtype=np.int32), (len(lakes), 1))
        arrival.put(ends, ends.reshape(-1, 2)[:, ::-1] % states)
        tables.redirect(arrival)

    def save(self, lake: Lake) -> Mapping[str, Any]:
        return {"sleighs": {"pairs": _paired(lake.states("W"))}}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        sleighs = np.flatnonzero(lakes.where("W")[0]).tolist()
        if len(sleighs) % 2:
            raise ValueError(f"fixed_map has an odd number of sleighs (W): {len(sleighs)}")
        if entry is not None and _given_pairs(entry) != _paired(sleighs):
            allowed = f"{{'pairs': {_paired(sleighs)[:8]}}}, the board's W in row-major order"
            checks.refuse("fixed_map's sleighs", entry, allowed)
        return lakes

    def labels(self, lake: Lake) -> Mapping[int, str]:
        return {state: str(rank // 2 + 1) for rank, state in enumerate(lake.states("W"))}

    def describe(self, lake: Lake) -> str | None:
        if not lake.states("W"):
            return None
        return (
            "Sleighs come in pairs that share a number. "
            "Moving onto a sleigh puts you on the other sleigh of its pair."
        )


def _paired(states: list[int]) -> list[list[int]]:
    return [states[first : first + 2] for first in range(0, len(states), 2)]


def _given_pairs(entry: Any) -> list[list[int]] | None:
    try:
        return sorted(sorted(pair) for pair in entry["pairs"]) if len(entry) == 1 else None
    except (TypeError, KeyError, IndexError, ValueError):
        return None
