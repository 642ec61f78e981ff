from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pfl.authoring import Array, LakeEnv, Lakes, Layer, Tables, checks, q_star


class EmitQStar(Layer):
    """Puts the current state's optimal action values in `info["q_star"]`, as exact labels.

    They are in the agent's action order, and zero once the episode has terminated. They ignore
    time limits and wrappers from other libraries.

    >>> EmitQStar(pfl.LakeEnv(fixed_map=["HSFG"]), gamma=0.5).reset()[1]["q_star"].tolist()
    [0.0, 0.25, 0.5, 0.25]
    """

    priority = 90
    values_to_come = ("q_star",)

    def __init__(self, env: gym.Env[Any, Any], gamma: float = 0.999) -> None:
        super().__init__(env, gamma=checks.discount("gamma", gamma))

    def attached(self, core: LakeEnv) -> None:
        core.world = core.world.with_gamma(self.gamma)

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        return {"q_star": tables.by_agent_action(q_star(tables, self.gamma))}
