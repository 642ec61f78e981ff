"""A native Gymnasium `VectorEnv` for any stack."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from pfl.core.wrapped import world_of
from pfl.preset import make_preset
from pfl.vector._env import VectorLakeEnv

__all__ = ["VectorLakeEnv", "vectorize"]


def vectorize(
    stack: gym.Env[Any, Any],
    num_envs: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> VectorLakeEnv:
    """`num_envs` copies of a stack, stepped together in array operations.

    The stack's layers, time limit, trial and render mode carry over, and it is left as it is.
    Any other wrapper is refused, since its effect would be lost.

    >>> envs = vectorize(pfl.LakeEnv(fixed_map=["SFG"]), 2)
    >>> _ = envs.reset(seed=0)
    >>> envs.step([pfl.LEFT, pfl.RIGHT])[0].tolist()
    [0, 1]
    """
    world = world_of(stack, watchers=["RenderCollection"])
    return VectorLakeEnv(world, num_envs, autoreset_mode, stack.render_mode, stack.spec)


def _make_preset(
    num_envs: int = 1,
    max_episode_steps: int | None = -1,  # Gymnasium passes the spec's, if it has one
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    disable_env_checker: bool | None = None,  # `gym.make`'s argument; there is none to disable
    **settings: Any,
) -> VectorLakeEnv:
    """What `gym.make_vec` calls."""
    mode = settings.pop("render_mode", None)
    envs = vectorize(make_preset(max_episode_steps, **settings), num_envs, autoreset_mode)
    envs.render_mode = mode
    return envs
