"""From the arguments of either shared env to its world."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.world import World
from pfl.core.wrapped import world_of
from pfl.game.rules import Rules, check_shareable
from pfl.preset import ProceduralFrozenLakeEnv, refuse_unknown, setting_names
from pfl.wrappers import ObserveAgent

_OWN = [
    "n_agents",
    "max_cycles",
    "collisions",
    "goals",
    "rewards",
    "finished",
    "share_fog",
    "observe_agent",
]


def shared_world(
    rules: Rules,
    max_cycles: Any,
    stack: gym.Env[Any, Any] | None,
    observe_agent: Any,
    render_mode: Any,
    settings: Mapping[str, Any],
) -> tuple[World, str | None]:
    """The world, with the game's time limit, and the render mode."""
    for name in settings.keys() - setting_names():
        refuse_unknown(name, settings[name], [*_OWN, *setting_names()])
    if stack is not None and settings:
        raise ValueError(f"give either stack or the preset's arguments, got {list(settings)} too")
    template = ProceduralFrozenLakeEnv(**settings) if stack is None else stack
    world, limit = world_of(template), checks.integer("max_cycles", max_cycles, 1)
    if world.trial_episodes:
        raise ValueError("a shared lake cannot be played in Trials; take that off the stack")
    if checks.flag("observe_agent", observe_agent):  # on a core of its own, to leave the stack be
        world = world.plus(ObserveAgent(LakeEnv()))
    check_shareable(world.stack)
    mode = render_mode or template.render_mode
    limit = min(limit, world.time_limit or limit, 2**62)
    return replace(world, agents=rules.agents, time_limit=limit), mode
