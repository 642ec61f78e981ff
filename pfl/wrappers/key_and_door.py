import warnings
from typing import Any

import gymnasium as gym

from pfl.authoring import Array, Lake, Lakes, Layer, Look, Moves, Noise, Tables
from pfl.wrappers._spots import Spots

_KEY = """
................
................
................
................
..oooo..........
.oyyyyo.........
oywooyyoooooooo.
oyo..oyyyyyyyyyo
oyo..oyddddyddyo
oyyooydoooodoodo
.oydddo...odoodo
..oooo.....o..o.
................
..ssssssssssss..
................
................
"""
_DOOR = """
....gggggggg....
..gggkkkkkkggg..
.ggkkbbkbbkbkgg.
.gkbkbbkbbkbbkg.
ggkbkbbkbbkbbkgg
gkiiiiiiiiiiiikg
gkbbkbbkbbkbbbkg
gkbbkbyyyykbbbkg
gkbbkbykkykbbbkg
gkbbkbykkykbbbkg
gkbbkbyyyykbbbkg
gkbbkbbkbbkbbbkg
gkiiiiiiiiiiiikg
gkbbkbbkbbkbbbkg
gkbbkbbkbbkbbbkg
gggggggggggggggg
"""
_PALETTE = {
    "o": (110, 66, 16),
    "y": (252, 198, 48),
    "w": (255, 246, 196),
    "d": (214, 142, 24),
    "s": (184, 208, 228),
    "g": (128, 136, 152),
    "k": (70, 42, 26),
    "b": (156, 98, 52),
    "i": (74, 78, 92),
}


class KeyAndDoor(Layer):
    """Doors, `D`, that are solid until the agent has arrived on a key, `K`. Probes subgoals.

    From then on both are plain ice. A generated lake gets one key within reach, and a door on
    each tile that leads to a goal. On a shared lake, one agent's key opens the doors for all.

    >>> env = KeyAndDoor(pfl.LakeEnv(fixed_map=["KSDG"]))
    >>> _ = env.reset()
    >>> [env.step(action)[0] for action in (pfl.RIGHT, pfl.LEFT, pfl.RIGHT, pfl.RIGHT)]
    [1, 4, 5, 6]
    """

    priority = 12
    letters = "KD"
    looks = {"K": Look((252, 198, 48), _KEY, _PALETTE), "D": Look((176, 112, 60), _DOOR, _PALETTE)}
    must_reach = "K"
    valid_on_terrain = True
    mode_count = 2

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        spots, ice = Spots(lakes, noise), lakes.where("F")
        keyed = lakes.paint(spots.key & ice, "K").paint(spots.doors() & ice, "D")
        spoilt: Any = spots.keyless() | spots.key & ~ice | spots.by_goal & lakes.where("S")
        return keyed.reject(
            spoilt.any(axis=1),
            "KeyAndDoor found no place for a key that every start reaches before a door; raise "
            "min_hops, or use fewer starts or a larger lake",
        )

    def board_in_mode(self, lakes: Lakes) -> Lakes:
        return lakes.paint(lakes.where("KD") & (lakes.mode == 1)[:, None], "F")

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        tables.block(lakes.where("D"))

    def next_mode(self, lakes: Lakes, moves: Moves) -> Array:
        return (moves.mode == 1) | moves.moved & moves.at_reached(lakes.where("K"))

    def shared_mode(self, lakes: Lakes, moves: Moves) -> Array:
        return moves.alone.max(axis=1, keepdims=True)

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if lakes.where("D").any() and not lakes.where("K").any():
            message = "KeyAndDoor: the map has a door (D) but no key (K), so it may be unsolvable"
            warnings.warn(message, stacklevel=2)
        return lakes

    def describe(self, lake: Lake) -> str | None:
        if not lake.states("KD"):
            return None
        return (
            "D is a locked door, which blocks you like a wall. K is a key: "
            "once you have moved onto one, every key and door turns into plain ice."
        )
