"""Plays streams of labelled episodes. The same arguments always give the same episodes."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pfl.core.model.observations import each, one_by_one
from pfl.experiments._recipe import Recipe
from pfl.oracle import EmitExpertAction, Expert, as_players, masked, takes_masks
from pfl.wrappers import Trials

BEHAVIOURS = ("random", "expert", "ramp", "lake-ramp")
_UNIFORMS_AHEAD = 1024
_KEPT_INFOS = ("q_star", "episode_over", "episode_in_trial", "action_mask")
Guide = Callable[[Any, dict[str, Any]], int]  # an observation and its info -> an action


class Episode(NamedTuple):
    """Most are too short to be worth arrays, and lists would keep the garbage collector busy.

    A trial counts as one. The observations, and each of the infos, have one entry more.
    """

    observations: tuple[Any, ...]
    infos: dict[str, tuple[Any, ...]]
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
    env = replace(recipe, trial_episodes=None).without_unseen_fog().build()
    core: Any = env.unwrapped
    generator = np.random.default_rng([seed, stream])
    first_seed, uniform = int(generator.integers(2**62)), _uniforms(generator).__next__
    named = isinstance(behaviour, str)
    policy = Expert(env) if named else behaviour
    if isinstance(policy, Expert) and not (named and behaviour == "random"):
        env = EmitExpertAction(env, policy.gamma)
    if recipe.trial_episodes:
        env, time_limit = Trials(env, recipe.trial_episodes), None
    else:
        # Layers act through the core, and the other wrappers would only count the steps.
        env, time_limit, stack = core, recipe.time_limit, core.world.stack
        # A seeded reset would bring back the fog that earlier episodes have lifted.
        seeds_episodes &= stack.clears_trail(True) == stack.clears_trail(False)
    new_guide, expertise = _guides(policy, env, uniform), _expertise(job)
    step, number, map_index, blueprint = 0, 0, -1, ""
    while step < steps:
        own_seed = first_seed + number if seeds_episodes or not number else None
        if number and seeds_episodes:  # a seeded reset's luck, while the draw of lakes goes on
            core.np_random = np.random.default_rng(own_seed)
        observation, info = env.reset(seed=None if number else first_seed)
        if core.map_index != map_index:
            map_index = core.map_index
            blueprint = json.dumps(core.lake.blueprint(), separators=(",", ":"))
        observations, infos, actions, rewards = [observation], [info], [], []
        guide, is_saved, terminated, truncated = new_guide(), step < saved, False, False
        shares = expertise(step, number)
        while not (terminated or truncated):
            is_guided = uniform() < shares[info.get("episode_in_trial", 0)]
            action = guide(observation, info) if is_guided else int(4 * uniform())
            observation, reward, terminated, _, info = env.step(action)
            actions.append(action)
            observations.append(observation)
            infos.append(info)
            rewards.append(float(reward))
            step += 1
            truncated = len(actions) == time_limit or (step == steps and not terminated)
        if is_saved:
            step = min(step, saved)  # a policy with luck of its own does not replay exactly
        else:
            played = tuple(observations), _kept(infos), tuple(actions), tuple(rewards)
            about = stream, sum(shares) / len(shares) if named else math.nan, map_index, blueprint
            yield Episode(*played, terminated, truncated, *about, own_seed)
        number += 1


def stacked(observations: Any) -> Any:
    """A sequence of observations as one array, or as a dict of arrays."""
    return each(lambda *values: np.array(values), *observations)


def _kept(infos: list[dict[str, Any]]) -> dict[str, tuple[Any, ...]]:
    return {name: tuple(map(itemgetter(name), infos)) for name in _KEPT_INFOS if name in infos[0]}


def _expertise(job: Job) -> Callable[[int, int], list[float]]:
    """From a trial's first step and its number, the share of guided moves in each episode."""
    length, trials = job.recipe.trial_episodes or 1, job.recipe.episodes_per_lake
    last = max(trials * length - 1, 1)
    return {
        "random": lambda step, number: [0.0] * length,
        "expert": lambda step, number: [1.0] * length,
        "ramp": lambda step, number: [step / job.steps] * length,
        "lake-ramp": lambda step, number: [
            (number % trials * length + episode) / last for episode in range(length)
        ],
    }[job.behaviour if isinstance(job.behaviour, str) else "expert"]


def _guides(policy: Any, env: Any, uniform: Callable[[], float]) -> Callable[[], Guide]:
    """Gives a guide for each episode, which begins with nothing remembered."""
    if isinstance(policy, Expert):
        return lambda: lambda seen, info: int(info["expert_action"])
    new_player = as_players(policy, env.observation_space, deterministic=False)
    is_told_masks = takes_masks(policy)

    def act(player: Any, seen: Any, info: dict[str, Any]) -> int:
        chances = player(one_by_one(stacked([seen])), np.zeros(1, int))
        if is_told_masks and "action_mask" in info:
            chances = masked(chances, info["action_mask"][None], deterministic=False)
        return int((chances[0].cumsum()[:3] <= uniform()).sum())

    return lambda: partial(act, new_player(1))


def _uniforms(generator: np.random.Generator) -> Iterator[float]:
    while True:
        yield from generator.random(_UNIFORMS_AHEAD).tolist()
