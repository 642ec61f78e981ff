"""Curricula and recurrent policies in SB3's loop, and in `pfl train`."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

pytest.importorskip("stable_baselines3")
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from pfl import sb3
from pfl.cli import app
from pfl.experiments import load_model, train
from pfl.experiments.train import _learning
from pfl.oracle import RegretSampler, evaluate
from tests.support import make

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]
LAKE = {"map_seed": 0, "regenerate_on_reset": True, "max_episode_steps": 5}
SMALL = {"algorithm": "a2c", "steps": 256, "n_envs": 4, "test_maps": 5, "progress": False}


def own_envs(**lake):
    return sb3.make_vec_env(4, 0, **lake)


def dummy_envs(**lake):
    return make_vec_env(lambda: make(**lake), 4, 0)


def updates(folder):
    return list(csv.DictReader((folder / "curriculum.csv").read_text().splitlines()))


@pytest.mark.parametrize(("algorithm", "envs"), [(A2C, own_envs), (DQN, dummy_envs)])
def test_the_callback_makes_the_envs_play_the_buffer(algorithm, envs):
    callback = sb3.RegretCallback(RegretSampler(make(**LAKE), size=3, replay=1), every=80)
    model = algorithm("MlpPolicy", envs(**LAKE), seed=0).learn(200, callback)
    assert [row["steps"] for row in callback.history] == [0, 80, 160]
    lakes = [
        model.env.step(np.zeros(4, int)) and model.env.get_attr("map_index") for _ in range(60)
    ]
    assert np.unique(lakes[5:]).tolist() == sorted(callback.sampler.buffer)


@pytest.mark.parametrize(
    ("envs", "message"),
    [
        (lambda: own_envs(**LAKE, split="train"), "differ in split"),
        (lambda: dummy_envs(**LAKE, mirror_prob=0.3), "differ in MirrorIce"),
        (lambda: own_envs(map_seed=0), "regenerate_on_reset"),
        (lambda: VecNormalize(own_envs(**LAKE, observation="egocentric")), "differ in Egocentric"),
    ],
)
def test_the_callback_refuses_to_score_another_task(envs, message):
    with pytest.raises(ValueError, match=message):
        A2C("MlpPolicy", envs()).learn(20, sb3.RegretCallback(RegretSampler(make(**LAKE), 3)))


def test_each_setting_of_a_curriculum_changes_the_run(tmp_path):
    settings = [None, "regret", "sampled-regret", {"size": 3}, {"replay": 1}, {"every": 32}]
    settings += ["learnability", "sampled-learnability"]
    scores = [
        train(tmp_path / str(n), {"max_episode_steps": 8}, curriculum=given, **SMALL)["success"]
        for n, given in enumerate([*settings, "regret", "uniform"])
    ]
    assert len(set(scores)) == len(settings)
    assert scores[-2:] == [scores[1], scores[0]]
    assert len(updates(tmp_path / "5")) == 8
    with pytest.raises(ValueError, match="curriculum"):
        train(tmp_path / "1", {"max_episode_steps": 8}, **SMALL)


def test_a_stopped_run_keeps_its_buffer(tmp_path, monkeypatch):
    buffers, update = [], RegretSampler.update

    def watched(sampler, policy):
        buffers.append(sampler.buffer.tolist())
        if len(buffers) == 3:
            raise KeyboardInterrupt
        return update(sampler, policy)

    monkeypatch.setattr(RegretSampler, "update", watched)
    monkeypatch.setattr(_learning, "_CHECKPOINTS", 100)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, curriculum={"every": 64}, **SMALL)
    train(tmp_path, curriculum={"every": 64}, **SMALL)
    assert buffers[3] == buffers[2] != []
    assert [int(row["steps"]) for row in updates(tmp_path)] == [0, 64, 128, 192]


def test_listed_blueprints_are_trained_on_and_not_tested_on(tmp_path):
    trivial = ["SGFFFFFF"] + ["F" * 8] * 7
    train(tmp_path, {"maps": [trivial] * 5}, curriculum="regret", **SMALL)
    env = make(map_seed=0, split="test", observation="egocentric")
    expected = evaluate(load_model(tmp_path), env, 5).success.mean()
    assert json.loads((tmp_path / "score.json").read_text())["success"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"curriculum": "regrets"}, "curriculum"),
        ({"curriculum": {"sise": 3}}, "size"),
        ({"curriculum": {"every": 0}}, "every"),
        ({"lake": {"fixed_map": ["SG"]}}, "fixed_map"),
        ({"lake": {"regenerate_on_reset": False}}, "regenerate_on_reset"),
        ({"shared": {"n_agents": 2}}, "shared lake"),
        ({"algorithm": "recurrent-ppo"}, "has memory.*sampled-regret"),
    ],
)
def test_a_curriculum_that_cannot_run_leaves_no_folder(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        train(tmp_path / "run", **SMALL | {"curriculum": "regret"} | change)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "more", ["--curriculum sampled-regret --set observe_last_step=true", "--agents 2"]
)
def test_the_command_trains_a_recurrent_policy_and_calls_its_score_sampled(tmp_path, more):
    options = "--algo recurrent-ppo --steps 512 --n-envs 32 --test-maps 3 --set max_episode_steps=9"
    arguments = ["train", "--out", str(tmp_path), *options.split(), *more.split()]
    assert "sampled" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert not json.loads((tmp_path / "score.json").read_text())["exact"]
    assert load_model(tmp_path).policy.lstm_actor.hidden_size == 64
