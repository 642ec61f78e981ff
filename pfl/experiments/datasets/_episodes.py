"""Plays streams of labelled episodes. The same arguments always give the same episodes."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pfl.experiments._recipe import Recipe
from pfl.oracle import EmitExpertAction, Expert, as_players

BEHAVIOURS = ("random", "expert", "ramp", "lake-ramp")
_UNIFORMS_AHEAD = 1024
Guide = Callable[[Any, dict[str, Any]], int]  # an observation and its info -> an action


class Episode(NamedTuple):
    """Most are too short to be worth arrays, and lists would keep the garbage collector busy.

    The first two have one entry more.
    """

    observations: tuple[Any, ...]
    q_star: tuple[Any, ...]
    actions: tuple[int, ...]
    rewards: tuple[float, ...]
    terminated: bool
    truncated: bool
    stream: int
    expertise: float  # NaN for a user's policy
    map_index: int
    blueprint: str
    seed: int | None  # of the reset that replays it, or None if it follows on from the last


class Job(NamedTuple):
    recipe: Recipe
    behaviour: Any
    steps: int  # per stream
    seed: int
    seeds_episodes: bool  # or else only the first of each stream


def play_stream(job: Job, stream: int, saved: int = 0) -> Iterator[Episode]:
    """Up to the job's last step, where the last episode is truncated.

    The first `saved` steps are replayed and not given, to get the stream back to where it was.
    """
    recipe, behaviour, steps, seed, seeds_episodes = job
    env, generator = recipe.without_unseen_fog().build(), np.random.default_rng([seed, stream])
    core: Any = env.unwrapped
    first_seed = int(generator.integers(2**62))
    # A seeded reset would bring back the fog that earlier episodes have lifted.
    stack = core.world.stack
    seeds_episodes &= stack.clears_trail(True) == stack.clears_trail(False)
    uniform = _uniforms(generator).__next__
    named = isinstance(behaviour, str)
    policy = Expert(env) if named else behaviour
    if isinstance(policy, Expert) and not (named and behaviour == "random"):
        env = EmitExpertAction(env, policy.gamma)
    new_guide = _guides(policy, env, uniform)
    every = recipe.episodes_per_lake
    step, number, map_index, blueprint = 0, 0, -1, ""
    while step < steps:
        own_seed = first_seed + number if seeds_episodes or not number else None
        if number and seeds_episodes:  # a seeded reset's luck, while the draw of lakes goes on
            core.np_random = np.random.default_rng(own_seed)
        observation, info = core.reset(seed=None if number else first_seed)
        if core.map_index != map_index:
            map_index = core.map_index
            blueprint = json.dumps(core.lake.blueprint(), separators=(",", ":"))
        guided = {
            "random": 0.0,
            "expert": 1.0,
            "ramp": step / steps,
            "lake-ramp": number % every / max(every - 1, 1),
        }[behaviour if named else "expert"]
        observations, labels, actions, rewards = [observation], [info["q_star"]], [], []
        guide, is_saved, terminated, truncated = new_guide(), step < saved, False, False
        while not (terminated or truncated):
            action = guide(observation, info) if uniform() < guided else int(4 * uniform())
            # Layers act through the core, and the other wrappers would only count the steps.
            observation, reward, terminated, _, info = core.step(action)
            actions.append(action)
            observations.append(observation)
            labels.append(info["q_star"])
            rewards.append(float(reward))
            step += 1
            truncated = len(actions) == recipe.time_limit or (step == steps and not terminated)
        if is_saved:
            step = min(step, saved)  # a policy with luck of its own does not replay exactly
        else:
            played = tuple(observations), tuple(labels), tuple(actions), tuple(rewards)
            about = stream, guided if named else math.nan, map_index, blueprint
            yield Episode(*played, terminated, truncated, *about, own_seed)
        number += 1


def _guides(policy: Any, env: Any, uniform: Callable[[], float]) -> Callable[[], Guide]:
    """Gives a guide for each episode, which begins with nothing remembered."""
    if isinstance(policy, Expert):
        return lambda: lambda seen, info: int(info["expert_action"])
    new_player = as_players(policy, env.observation_space, deterministic=False)

    def act(player: Any, seen: Any, info: dict[str, Any]) -> int:
        chances = player(np.asarray(seen)[None], np.zeros(1, int))[0]
        return int((chances.cumsum()[:3] <= uniform()).sum())

    return lambda: partial(act, new_player(1))


def _uniforms(generator: np.random.Generator) -> Iterator[float]:
    while True:
        yield from generator.random(_UNIFORMS_AHEAD).tolist()
