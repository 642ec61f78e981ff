"""The native vector env as an SB3 `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from pfl.core.model.grid import Array
from pfl.preset import make_preset
from pfl.sb3._base import LakeVecEnv
from pfl.vector import vectorize


def make_vec_env(
    n_envs: int = 1,
    seed: int | None = None,
    *,
    stack: gym.Env[Any, Any] | None = None,
    **settings: Any,
) -> VecEnv:
    """`n_envs` lakes stepped in array operations, behind SB3's `VecEnv`.

    It takes the preset's arguments and `max_episode_steps`, or a hand-built `stack`. Infos carry
    `terminal_observation`, `TimeLimit.truncated`, `episode`, `is_success` and `map_index`. `seed`
    seeds the episodes; set `map_seed` too, for the same lakes on every run.
    """
    if stack is not None and settings:
        raise ValueError(f"give either stack or the preset's arguments, got {list(settings)} too")
    stack = make_preset(**settings) if stack is None else stack
    envs = vectorize(stack, n_envs, AutoresetMode.SAME_STEP)
    return _NativeVecEnv(envs, envs.num_envs, seed)


class _NativeVecEnv(LakeVecEnv):
    def reset(self) -> Array:
        merged = self._merged_options(self._options)
        observations, info = self._envs.reset(seed=self._seeds, options=merged)
        self.reset_infos = _per_env(info, self.num_envs)
        self._restart()
        return observations

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        self._returns += rewards
        self._steps += 1
        seen, told = info.pop("final_obs", None), info.pop("final_info", None)
        dones, infos = terminated | truncated, _per_env(info, self.num_envs)
        if seen is not None:
            told = _entries(told) if told else ()
            won, lake = self._envs.final_success.item, self._envs.final_map_index.item
            for env in dones.nonzero()[0].tolist():
                self.reset_infos[env], cut = infos[env], not terminated.item(env)
                infos[env] = self._end_episode(env, seen[env], cut, won(env), lake(env))
                for name, values in told:
                    infos[env].setdefault(name, values[env])
        return observations, rewards.astype(np.float32), dones, infos


def _entries(info: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, values) for name, values in info.items() if name[0] != "_"]


def _per_env(info: dict[str, Any], count: int) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in range(count)]
    for name, values in _entries(info) if info else ():
        for single, value in zip(infos, values, strict=True):
            single[name] = value
    return infos
