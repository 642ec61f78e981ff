from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pfl.authoring import Lake, Layer


class EmitMap(Layer):
    """Puts the lake's blueprint in `info["map"]`, so that any episode can be rebuilt.

    >>> EmitMap(pfl.LakeEnv(fixed_map=["SFG"])).reset()[1]["map"]
    {'board': ['SFG'], 'rewards': {2: 1.0}, 'sleighs': {'pairs': []}}
    """

    priority = 90

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def lake_info(self, lake: Lake) -> Mapping[str, Any]:
        return {"map": lake.blueprint()}
