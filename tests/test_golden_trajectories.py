"""Seeded play of every env form, pinned. Run this module to print the digests."""

import hashlib
import itertools
import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import pfl
from pfl.shared_lake_v0 import parallel_env
from tests.support import EVERYTHING, FIXTURES, PRESET

STARTS = {"start_pos_prob": 0.12, "goal_pos_prob": 0.08, "min_hops": 2, "hole_prob": 0.08}
LAKES = {
    "plain": {"map_seed": 1},
    "everything": {**EVERYTHING, **STARTS, "regenerate_on_reset": 2},
    "few lakes": {"map_seed": 2, "is_slippery": True, "regenerate_on_reset": True, "num_maps": 3},
    "grid in fog": {**EVERYTHING, "permute_obs": False, "observation": "grid", "observe_fog": True},
    "egocentric": {
        **STARTS,
        "map_seed": 3,
        "mirror_prob": 0.5,
        "slippery_success_rate": 0.7,
        "observation": "egocentric",
        "observe_fog": True,
        "regenerate_on_reset": True,
    },
}
GAMES = list(itertools.product(("shared", "consumed"), ("individual", "team", "zero_sum")))
OPTIONS = [None, None, {"regenerate_map": True}, {"regenerate_map": True}, None, {"map_index": 5}]


def plain(value):
    """JSON-ready, and rounded, since the last bits of Q* depend on the BLAS."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return [str(value.dtype), plain(value.tolist())]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return round(value, 7) + 0.0 if isinstance(value, float) else value


def single(lake):
    env = gym.make(PRESET, 12, render_mode="ansi", **lake)
    options = itertools.cycle(OPTIONS)
    yield env.reset(seed=4)
    for action in np.random.default_rng(0).integers(4, size=300):
        yield (result := env.step(action)), env.render(), env.unwrapped.map_index
        if any(result[2:4]):
            yield env.reset(options=next(options))


def vector(lake, mode):
    envs = gym.make_vec(
        PRESET, 6, autoreset_mode=mode, max_episode_steps=12, render_mode="ansi", **lake
    )
    options = itertools.cycle(OPTIONS)
    yield envs.reset(seed=4)
    for actions in np.random.default_rng(0).integers(4, size=(60, 6)):
        yield (result := envs.step(actions)), envs.render(), envs.map_index
        if mode == "Disabled" and actions[0] and (ended := result[2] | result[3]).any():
            yield envs.reset(options={"reset_mask": ended, **(next(options) or {})})


def shared(lake, agents, **rules):
    env = parallel_env(agents, 12, render_mode="ansi", **rules, **lake)
    options = itertools.cycle(OPTIONS)
    yield env.reset(seed=4)
    for actions in np.random.default_rng(0).integers(4, size=(70, agents)):
        yield env.step(dict(zip(env.agents, actions, strict=False))), env.render(), env.state()
        if not env.agents:
            yield env.reset(options=next(options))


def cases():
    for number, (name, lake) in enumerate(LAKES.items()):
        yield f"single, {name}", partial(single, lake)
        for mode in ("NextStep", "SameStep", "Disabled"):
            yield f"vector, {name}, {mode}", partial(vector, lake, mode)
        for rank, (goals, rewards) in enumerate(GAMES, number):
            rules = {
                "goals": goals,
                "rewards": rewards,
                "finished": ("leave", "park")[rank % 2],
                "collisions": "block" if rank % 4 else "none",
                "share_fog": rank % 3 == 0,
            }
            agents = (2, 3, 7)[rank % 3]
            yield f"shared, {name}, {goals}, {rewards}", partial(shared, lake, agents, **rules)


def digest(play):
    text = json.dumps([plain(event) for event in play()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", dict(cases()))
def test_seeded_play_is_as_released(name):
    golden = json.loads((FIXTURES / "golden_trajectories.json").read_text())
    assert digest(dict(cases())[name]) == golden[name]


if __name__ == "__main__":
    pfl.ensure_registered()
    print(json.dumps({name: digest(play) for name, play in cases()}, indent=1))
