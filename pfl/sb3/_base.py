"""What both adapters owe SB3."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from pfl.core.grid import Array
from pfl.core.scene import RENDER_FPS


class LakeVecEnv(VecEnv):
    """Keeps `Monitor`'s episode statistics. There are no single envs inside to call or change."""

    def __init__(self, num_envs: int, observation_space: gym.Space[Any]) -> None:
        super().__init__(num_envs, observation_space, gym.spaces.Discrete(4))
        self.metadata: dict[str, Any] = {**self.metadata, "render_fps": RENDER_FPS}
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self._began = time.time()
        self._actions: Array = np.zeros(num_envs, np.int64)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        values = self._attribute(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: use SB3's own make_vec_env for that")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        if method_name != "render":
            raise AttributeError(
                f"cannot call {method_name!r}: use SB3's own make_vec_env for that"
            )
        images = self.get_images()
        return list(images) if indices is None else [images[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _attribute(self, name: str) -> Any:
        raise NotImplementedError

    def _restart(self) -> None:
        self._returns[:] = self._lengths[:] = 0
        self._reset_seeds()
        self._reset_options()

    def _end_episode(
        self, slot: int, observation: Any, cut_short: bool, won: bool
    ) -> dict[str, Any]:
        episode = {
            "r": round(float(self._returns[slot]), 6),
            "l": int(self._lengths[slot]),
            "t": round(time.time() - self._began, 6),
        }
        self._returns[slot] = self._lengths[slot] = 0
        return {
            "terminal_observation": observation,
            "TimeLimit.truncated": cut_short,
            "episode": episode,
            "is_success": won,
        }
