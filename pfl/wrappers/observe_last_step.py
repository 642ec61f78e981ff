from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Layer, View

_ANY_REWARD = float(np.finfo(np.float32).max)  # Gymnasium's checker warns of infinite bounds


class ObserveLastStep(Layer):
    """Adds the previous action, one-hot, and its reward to the observation. Probes memory.

    All five values are 0 after a reset. They follow the observation, which becomes a flat float32
    vector: an index becomes one-hot. `Trials` adds a sixth.

    >>> env = ObserveLastStep(pfl.LakeEnv(fixed_map=["SG"]))
    >>> _ = env.reset()
    >>> env.step(pfl.RIGHT)[0].tolist()
    [0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0]
    """

    priority = 95
    reads_last_step = True

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def feature_bounds(self, agents: int | None) -> list[tuple[float, float]]:
        return [(0, 1)] * 4 + [(-_ANY_REWARD, _ANY_REWARD)]

    def features(self, view: View) -> Array:
        return np.column_stack([view.last_action[:, None] == np.arange(4), view.last_reward])
