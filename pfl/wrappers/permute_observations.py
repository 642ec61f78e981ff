from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, Lakes, Layer, Noise, Tables, checks


class PermuteObservations(Layer):
    """The agent sees `obs_permutation[state]`. Probes whether it leans on the meaning of indices.

    The permutation is drawn with the lake. A blueprint's wins.

    >>> blueprint = {"board": ["SFG"], "obs_permutation": [2, 0, 1]}
    >>> PermuteObservations(pfl.LakeEnv(fixed_map=blueprint)).reset()
    (2, {})
    """

    priority = 80
    blueprint_key = "obs_permutation"
    keeps_routes = True
    defines_observation = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        return lakes.with_data(obs_permutation=noise.permutation(lakes.tiles.shape[1]))

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        tables.observation = lakes.data["obs_permutation"]

    def save(self, lake: Lake) -> Mapping[str, Any]:
        return {"obs_permutation": lake.data["obs_permutation"].tolist()}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if entry is None:
            return lakes
        order = checks.permutation("fixed_map's obs_permutation", entry, lakes.tiles.shape[1])
        return lakes.with_data(obs_permutation=np.tile(order, (len(lakes), 1)))
