"""The libraries of docs/clients.md, each with the settings that the page gives."""

import json

import gymnasium as gym
import numpy as np
import pytest

from pfl import shared_lake_v0
from tests.support import make

PRESET = "Procedural-FrozenLake-v1"
FRESH = {"map_seed": 0, "regenerate_on_reset": True, "observation": "egocentric"}
LABELLED = {**FRESH, "goal_reward_low": 0.5, "emit_map": "json", "emit_q_star": True}

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_json_map_is_the_blueprint_in_every_form():
    settings = {"map_seed": 0, "goal_reward_low": 0.5, "sleigh_pair_count": 1, "permute_obs": True}
    blueprint = make(emit_map=True, **settings).reset()[1]["map"]
    settings["emit_map"] = "json"
    texts = {
        make(**settings).reset()[1]["map"],
        gym.make_vec(PRESET, 2, **settings).reset()[1]["map"][1],
        shared_lake_v0.parallel_env(**settings).reset()[1]["agent_1"]["map"],
        shared_lake_v0.vector_env(2, **settings).reset()[1]["map"][1, 1],
    }
    [text] = texts
    assert make(fixed_map=json.loads(text), emit_map=True).reset()[1]["map"] == blueprint


@pytest.mark.parametrize(
    "name", ["emit_map", "emit_q_star", "fog_of_war", "permute_obs", "permute_actions"]
)
def test_none_turns_a_switch_off(name):
    assert make(map_seed=0, **{name: None}).unwrapped.world == (
        make(map_seed=0, **{name: False}).unwrapped.world
    )


def test_minaris_collector_stores_the_infos(tmp_path, monkeypatch):
    minari, _ = pytest.importorskip("minari"), pytest.importorskip("jax")  # the collector needs it
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(PRESET, **LABELLED), record_infos=True)
    maps = []
    for seed in range(3):
        info, done = env.reset(seed=seed)[1], False
        maps.append(info["map"])
        while not done:
            _, _, done, _, info = env.step(info["q_star"].argmax())
    stored = [episode.infos["map"][0] for episode in env.create_dataset("expert-v0")]
    assert list(map(json.loads, stored)) == list(map(json.loads, maps))


@pytest.mark.parametrize("finished", ["leave", "park"])
@pytest.mark.parametrize("max_cycles", [2, 200])
def test_supersuits_black_death_ends(finished, max_cycles):
    supersuit = pytest.importorskip("supersuit")
    inner = shared_lake_v0.parallel_env(3, max_cycles, finished=finished, **FRESH)
    env, generator = supersuit.black_death_v3(inner), np.random.default_rng(0)
    for seed in range(5):
        env.reset(seed=seed)
        while env.agents:
            terminations = env.step({agent: generator.integers(4) for agent in env.agents})[2]
        assert list(terminations.values()) == [True] * 3
        assert not inner.agents


def test_only_one_empty_step_may_follow_an_episode():
    env = shared_lake_v0.parallel_env(1, fixed_map=["SG"])
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})
    env.reset()
    env.step({"agent_0": 2})
    with pytest.raises(gym.error.ResetNeeded):
        env.step({"agent_0": 2})
    assert env.step({}) == ({},) * 5
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})


@pytest.mark.parametrize("finished", ["leave", "park"])
def test_supersuits_bridge_to_sb3(finished):
    supersuit, sb3 = pytest.importorskip("supersuit"), pytest.importorskip("stable_baselines3")
    env = shared_lake_v0.parallel_env(3, 10, finished=finished, **FRESH)
    env = supersuit.black_death_v3(env) if finished == "leave" else env
    envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
    envs = supersuit.concat_vec_envs_v1(envs, 2, base_class="stable_baselines3")
    assert sb3.PPO("MlpPolicy", envs, n_steps=32).learn(192).num_timesteps == 192


@pytest.mark.parametrize("observation", ["index", "egocentric", "window"])
def test_torchrl_builds_checks_and_plays(observation):
    torchrl = pytest.importorskip("torchrl.envs")
    env = torchrl.GymEnv(PRESET, **FRESH | {"observation": observation})
    torchrl.check_env_specs(env)
    assert env.rollout(500)["next", "done"][-1]


def test_tianshou_stores_the_infos():
    data, env = pytest.importorskip("tianshou.data"), pytest.importorskip("tianshou.env")
    base = pytest.importorskip("tianshou.algorithm.algorithm_base")
    envs = env.DummyVectorEnv([lambda: gym.make(PRESET, 10, **LABELLED)] * 2)
    policy, buffer = base.RandomActionPolicy(envs.action_space[0]), data.VectorReplayBuffer(400, 2)
    data.Collector(policy, envs, buffer).collect(n_step=200, random=True, reset_before_collect=True)
    stored = buffer.sample(0)[0].info
    assert stored.q_star.shape == (200, 4)
    assert len({tuple(json.loads(text)["board"]) for text in stored.map}) > 2
