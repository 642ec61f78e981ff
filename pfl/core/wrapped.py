"""Reads an env through its wrappers."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from pfl.core.env import LakeEnv
from pfl.core.stack.wrapping import CHECKERS, Shortcut, TrialWrapper, chain
from pfl.core.world import World


def core_of(env: gym.Env[Any, Any]) -> LakeEnv:
    core = getattr(env, "unwrapped", None)
    if not isinstance(core, LakeEnv):
        raise ValueError(f"expected a pfl.LakeEnv or a stack over one, got {env!r}")
    return core


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    limits = (w._max_episode_steps for w in chain(env) if isinstance(w, TimeLimit))
    return min(limits, default=None)


def world_of(env: gym.Env[Any, Any], watchers: Container[str] = ()) -> World:
    """The stack's world, with its time limit and trial. Refuses a wrapper that would be lost.

    `watchers` names wrappers that only look on, for a caller that need not feed them.
    """
    core, episodes, outside = core_of(env), None, None
    for wrapper in chain(env):
        name = type(wrapper).__name__
        if isinstance(wrapper, Shortcut):
            if lost := [m for m in ("step", "reset", "render") if wrapper._overrides(m)]:
                raise ValueError(
                    f"{name} overrides {lost[0]}(), which only a single env calls; "
                    "express it with the Layer hooks"
                )
        elif isinstance(wrapper, TrialWrapper):
            if outside is not None:
                raise ValueError(f"{outside} would cut a whole trial short; put {name} outside it")
            episodes = wrapper.episodes
        elif type(wrapper) is TimeLimit:
            outside = name
        elif name not in watchers and type(wrapper) not in CHECKERS:
            raise ValueError(
                f"{name} is not a pfl.Layer, so its effect would be lost; take it off the stack, "
                "and apply it afterwards or write it as a layer"
            )
    return replace(core.world, time_limit=time_limit(env), trial_episodes=episodes)
