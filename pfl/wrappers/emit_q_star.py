import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.grid import Array
from pfl.core.lakes import Lakes
from pfl.core.layer import Layer, chain
from pfl.core.solver import q_star
from pfl.core.tables import Tables

_UNSEEN_WRAPPERS = (gym.RewardWrapper, gym.ActionWrapper, gym.wrappers.NormalizeReward)


class EmitQStar(Layer):
    """Puts the current state's optimal action values in `info["q_star"]`, as exact labels.

    They are in the agent's action order, and zero at a terminal state. They ignore time limits
    and wrappers from other libraries.

    >>> EmitQStar(pfl.LakeEnv(fixed_map=["HSFG"]), gamma=0.5).reset()[1]["q_star"].tolist()
    [0.0, 0.25, 0.5, 0.25]
    """

    priority = 90

    def __init__(self, env: gym.Env[Any, Any], gamma: float = 0.999) -> None:
        super().__init__(env, gamma=checks.discount("gamma", gamma))
        for wrapper in chain(env):
            if isinstance(wrapper, _UNSEEN_WRAPPERS):
                name = type(wrapper).__name__
                warnings.warn(f"EmitQStar ignores the {name} wrapper beneath it", stacklevel=2)

    def attached(self, core: LakeEnv) -> None:
        core._gamma = self.gamma

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        q = q_star(tables, self.gamma)
        if tables.action is not None:
            q = np.take_along_axis(q, tables.action[:, None, :], axis=2)
        return {"q_star": q}
