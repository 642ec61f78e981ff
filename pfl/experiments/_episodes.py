"""Plays streams of labelled episodes. The same arguments always give the same episodes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfl.core.wrapped import core_of
from pfl.experiments._recipe import Recipe
from pfl.oracle import Expert

BEHAVIOURS = ("random", "expert", "ramp", "lake-ramp")


@dataclass(frozen=True)
class Episode:
    arrays: dict[str, Any]  # Minari's datasets, by their path in the episode's group
    attributes: dict[str, Any]

    def __len__(self) -> int:
        return len(self.arrays["actions"])


def play_stream(
    recipe: Recipe, stream: int, steps: int, behaviour: str, seed: int
) -> Iterator[Episode]:
    """Exactly `steps` steps: the last episode is truncated there."""
    env = recipe.build()
    core, expert, generator = core_of(env), Expert(env), np.random.default_rng([seed, stream])
    chooser = core.world.stack.chooser
    every = chooser.episodes_per_lake if chooser else 1
    step, number, lake, blueprint = 0, 0, None, ""
    while step < steps:
        observation, info = env.reset(seed=None if number else int(generator.integers(2**62)))
        if core.lake is not lake:
            lake, blueprint = core.lake, json.dumps(core.lake.blueprint(), separators=(",", ":"))
        expertise = {
            "random": 0.0,
            "expert": 1.0,
            "ramp": step / steps,
            "lake-ramp": number % every / max(every - 1, 1),
        }[behaviour]
        observations, labels, actions, rewards = [observation], [info["q_star"]], [], []
        terminated = truncated = False
        while not (terminated or truncated):
            guided = generator.random() < expertise
            actions.append(expert() if guided else int(4 * generator.random()))
            observation, reward, terminated, truncated, info = env.step(actions[-1])
            observations.append(observation)
            labels.append(info["q_star"])
            rewards.append(reward)
            step += 1
            truncated = truncated or (step == steps and not terminated)
        last = np.arange(len(actions)) == len(actions) - 1
        arrays = {
            "observations": np.array(observations),
            "actions": np.array(actions),
            "rewards": np.array(rewards),
            "terminations": last & terminated,
            "truncations": last & truncated,
            "infos/q_star": np.array(labels),
            "infos/map_index": np.full(len(labels), core.map_index),
        }
        yield Episode(arrays, {"stream": stream, "expertise": expertise, "map": blueprint})
        number += 1
