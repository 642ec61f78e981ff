from collections.abc import Mapping, Sized
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, Lakes, Layer, Noise, Tables, checks


class PermuteObservations(Layer):
    """The agent sees `obs_permutation[state]`. Probes whether it leans on the meaning of indices.

    The permutation is drawn with the lake. A blueprint's wins. It shuffles the tiles, alike in
    every mode.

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
        assert lake.tables.observation is not None
        return {"obs_permutation": lake.tables.observation[0].tolist()}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if entry is None:
            return lakes
        name, tiles = "fixed_map's obs_permutation", lakes.tiles.shape[1]
        modes = max(len(entry) // tiles, 1) if isinstance(entry, Sized) else 1
        orders = np.reshape(checks.permutation(name, entry, modes * tiles), (modes, tiles))
        if (orders != orders[0] + tiles * np.arange(modes)[:, None]).any():
            checks.refuse(name, entry, f"an order of the {tiles} tiles, the same in every mode")
        return lakes.with_data(obs_permutation=np.tile(orders[0], (len(lakes), 1)))
