import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pfl.authoring import Lake, Layer, checks


class EmitMap(Layer):
    """Puts the lake's blueprint in `info["map"]`, so that any episode can be rebuilt.

    `format="json"` makes it one string, for libraries that cannot store a dict with int keys.

    >>> EmitMap(pfl.LakeEnv(fixed_map=["SFG"])).reset()[1]["map"]
    {'board': ['SFG'], 'rewards': {2: 1.0}, 'sleighs': {'pairs': []}}
    """

    priority = 90

    def __init__(self, env: gym.Env[Any, Any], format: str | None = None) -> None:
        super().__init__(env, format=checks.choice("format", format, (None, "json")))

    def lake_info(self, lake: Lake) -> Mapping[str, Any]:
        return {"map": json.dumps(lake.blueprint()) if self.format else lake.blueprint()}
