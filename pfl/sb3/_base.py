"""What both adapters owe SB3."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from pfl.core.model.grid import Array
from pfl.core.model.scene import RENDER_FPS
from pfl.vector.envs import CHANGING_METHODS


class LakeVecEnv(VecEnv):
    """Keeps `Monitor`'s episode statistics."""

    def __init__(self, envs: Any, num_envs: int, seed: int | None) -> None:
        self._envs = envs
        super().__init__(num_envs, envs.single_observation_space, gym.spaces.Discrete(4))
        self.metadata: dict[str, Any] = {**self.metadata, "render_fps": RENDER_FPS}
        self._returns, self._steps = np.zeros(num_envs), 0
        self._first_steps = [0] * num_envs  # of each slot's episode
        self._began = time.time()
        self._actions: Array = np.zeros(num_envs, np.int64)
        if seed is not None:
            self.seed(seed)
            self.action_space.seed(int(seed))

    @property
    def render_mode(self) -> str | None:
        return self.get_attr("render_mode", 0)[0]

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._envs.render_mode = mode

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self._chosen(self._call("get_wrapper_attr", attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Assigns a setting, for all envs, or the state `s` of some."""
        if attr_name == "render_mode" and indices is None:
            self.render_mode = value
            return
        if attr_name != "s":
            self.env_method("set_wrapper_attr", attr_name, value, indices=indices)
            return
        states = self.get_attr("s")
        for index in self._get_indices(indices):
            states[index] = value
        self._envs.set_attr("s", states)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        some = len(set(self._get_indices(indices))) < self.num_envs
        if some and method_name in CHANGING_METHODS:
            raise ValueError(f"these envs share their settings, so {method_name} takes no indices")
        return self._chosen(self._call(method_name, *args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_images(self) -> list[Any]:
        return list(self._call("render"))

    def close(self) -> None:
        self._envs.close()

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        return self._envs.call(name, *args, **kwargs)

    def _chosen(self, values: Sequence[Any], indices: Any) -> list[Any]:
        return list(values) if indices is None else [values[i] for i in self._get_indices(indices)]

    def _merged_options(self, options: list[dict[str, Any]]) -> dict[str, Any]:
        if all(option.keys() == {"map_index"} for option in options):
            return {"map_index": [option["map_index"] for option in options]}
        if any(option != options[0] for option in options):
            raise ValueError("give every env the same reset options, or each its own map_index")
        return options[0]

    def _restart(self) -> None:
        self._returns[:], self._first_steps = 0, [self._steps] * self.num_envs
        self._reset_seeds()
        self._reset_options()

    def _end_episode(
        self, slot: int, observation: Any, cut_short: bool, won: float, map_index: int
    ) -> dict[str, Any]:
        episode = {
            "r": round(self._returns.item(slot), 6),
            "l": self._steps - self._first_steps[slot],
            "t": round(time.time() - self._began, 6),
        }
        self._returns[slot], self._first_steps[slot] = 0, self._steps
        return {
            "terminal_observation": observation,
            "TimeLimit.truncated": cut_short,
            "episode": episode,
            "is_success": won,
            "map_index": map_index,
        }
