from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, Lakes, Layer, Noise, Tables, checks


class PermuteActions(Layer):
    """The agent's action `a` means `action_permutation[a]`. Probes in-context adaptation.

    The permutation is drawn with the lake. A blueprint's wins.

    >>> blueprint = {"board": ["SFG"], "action_permutation": [2, 0, 3, 1]}
    >>> env = PermuteActions(pfl.LakeEnv(fixed_map=blueprint))
    >>> _ = env.reset()
    >>> env.step(0)[0]
    1
    """

    priority = 81
    blueprint_key = "action_permutation"
    keeps_routes = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        return lakes.with_data(action_permutation=noise.permutation(4))

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        tables.action = lakes.data["action_permutation"]

    def save(self, lake: Lake) -> Mapping[str, Any]:
        return {"action_permutation": lake.data["action_permutation"].tolist()}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if entry is None:
            return lakes
        order = checks.permutation("fixed_map's action_permutation", entry, 4)
        return lakes.with_data(action_permutation=np.tile(order, (len(lakes), 1)))

    def describe(self, lake: Lake) -> str | None:
        return (
            "The controls may be shuffled: each direction that you name always stands for the "
            "same real direction, but you are not told which."
        )
