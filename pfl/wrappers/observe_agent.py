from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Layer, View


class ObserveAgent(Layer):
    """On a shared lake, adds which agent is looking, so that one policy can take several roles.

    It is one-hot, and follows the observation, which becomes a flat float32 vector. A single env
    counts as a lake with one agent.

    >>> ObserveAgent(pfl.LakeEnv(fixed_map=["SG"])).reset()[0].tolist()
    [1.0, 0.0, 1.0]
    """

    priority = 96

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def feature_bounds(self, agents: int | None) -> list[tuple[float, float]]:
        return [(0, 1)] * (agents or 1)

    def features(self, view: View) -> Array:
        if view.agent is None:
            return np.ones((len(view.state), 1))
        return view.agent[:, None] == np.arange(view.agent_count)
