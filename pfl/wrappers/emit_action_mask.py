from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Lakes, Layer, Tables


class EmitActionMask(Layer):
    """Puts in `info["action_mask"]` which actions are worth trying, as Gymnasium's Taxi does.

    It is int8, in the agent's action order: 0 where the intended move is a bump, and all 1 if
    every move is.

    >>> EmitActionMask(pfl.LakeEnv(fixed_map=["SFG"])).reset()[1]["action_mask"].tolist()
    [0, 0, 1, 0]
    """

    priority = 90

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def action_masks(self) -> Array:
        """The current mask as booleans, by the name that sb3-contrib's `MaskablePPO` asks for."""
        return self.unwrapped.current_info()["action_mask"].astype(bool)

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        bumps = tables.bumps()
        allowed = ~bumps | bumps.all(axis=2, keepdims=True)
        return {"action_mask": tables.by_agent_action(allowed).astype(np.int8)}
