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


@pytest.mark.slow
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


@pytest.mark.slow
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


# A start beside the goal and one far from it, so that some agent finishes long before another.
UNEVEN = {"fixed_map": ["SGFFFFFS"], "finished": "park", "observation": "egocentric"}


def test_torchrls_pettingzoo_wrapper_plays_on_after_one_agent_finishes():
    torchrl = pytest.importorskip("torchrl.envs")
    env = torchrl.PettingZooWrapper(shared_lake_v0.parallel_env(2, 10, **UNEVEN), seed=0)
    torchrl.check_env_specs(env)
    after = env.rollout(200, break_when_any_done=False)["next"]
    finished, done = after["agent", "info", "finished"].bool().reshape(200, 2), after["done"][:, 0]
    assert (finished.any(1) & ~done).any()
    assert done.sum() >= 20


def test_skrls_ippo_trains_on_after_one_agent_finishes():
    pytest.importorskip("skrl")
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.memories.torch import RandomMemory
    from skrl.multi_agents.torch.ippo import IPPO
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils import set_seed
    from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

    set_seed(0)
    env = wrap_env(shared_lake_v0.parallel_env(2, 10, **UNEVEN), "pettingzoo")
    agents = env.possible_agents
    net = {
        "observation_space": env.observation_space(agents[0]),
        "action_space": env.action_space(agents[0]),
        "network": [{"name": "net", "input": "OBSERVATIONS", "layers": [8], "activations": "tanh"}],
    }
    models = {
        agent: {
            "policy": categorical_model(**net, output="ACTIONS"),
            "value": deterministic_model(**net, output="ONE"),
        }
        for agent in agents
    }
    memories = {agent: RandomMemory(memory_size=64) for agent in agents}
    settings = {"rollouts": 64, "experiment": {"write_interval": 0, "checkpoint_interval": 0}}
    for part in ("observation", "state", "value"):  # skrl refuses its own empty defaults
        settings[f"{part}_preprocessor_kwargs"] = {agent: {} for agent in agents}
    settings["learning_rate_scheduler_kwargs"] = {agent: {} for agent in agents}
    learner = IPPO(
        possible_agents=agents,
        models=models,
        memories=memories,
        observation_spaces=env.observation_spaces,
        state_spaces=env.state_spaces,
        action_spaces=env.action_spaces,
        cfg=settings,
    )
    models[agents[0]]["policy"].init_state_dict()
    weights = next(models[agents[0]]["policy"].parameters())
    before = weights.detach().clone()
    schedule = {"timesteps": 64, "headless": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=learner, cfg=schedule).train()
    first, second = (memories[agent].get_tensor_by_name("rewards") for agent in agents)
    assert (first != second).any()
    assert (weights != before).any()


def test_tianshou_stores_the_infos():
    data, env = pytest.importorskip("tianshou.data"), pytest.importorskip("tianshou.env")
    base = pytest.importorskip("tianshou.algorithm.algorithm_base")
    envs = env.DummyVectorEnv([lambda: gym.make(PRESET, 10, **LABELLED)] * 2)
    policy, buffer = base.RandomActionPolicy(envs.action_space[0]), data.VectorReplayBuffer(400, 2)
    data.Collector(policy, envs, buffer).collect(n_step=200, random=True, reset_before_collect=True)
    stored = buffer.sample(0)[0].info
    assert stored.q_star.shape == (200, 4)
    assert len({tuple(json.loads(text)["board"]) for text in stored.map}) > 2
