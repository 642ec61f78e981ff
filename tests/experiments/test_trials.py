"""Trials and the Bayes-optimal ceiling in the commands, and observations that are dicts."""

import json

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

pytest.importorskip("stable_baselines3")
import pfl
from pfl.cli import app
from pfl.experiments import load_model, train
from tests.experiments.studies import rows

pytestmark = pytest.mark.slow
HIDDEN = {"permute_actions": True, "width": 5, "height": 5, "max_episode_steps": 6}


def test_the_command_trains_on_trials_and_shows_the_curve_and_the_ceiling(tmp_path):
    options = "--algo recurrent-ppo --steps 512 --n-envs 32 --test-maps 3 --trial-episodes 3"
    pairs = [f"--set={name}={value}" for name, value in HIDDEN.items()]
    arguments = ["train", "--out", str(tmp_path), *options.split(), *pairs]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    score = json.loads((tmp_path / "score.json").read_text())
    assert len(score["by_episode"]) == 3
    assert np.mean(score["by_episode"]) == pytest.approx(score["success"])
    assert score["returns"] == pytest.approx(3 * score["success"])
    assert "best with full knowledge" in output
    assert "best possible" not in output
    assert all((tmp_path / name).exists() for name in ("by_episode.png", "worst.png"))
    for point in rows(tmp_path / "curve.csv"):
        assert float(point["return"]) == pytest.approx(3 * float(point["success"]))


def test_a_shared_lake_refuses_trials(tmp_path):
    with pytest.raises(ValueError, match="trial_episodes.*shared lake"):
        train(tmp_path, shared={"n_agents": 2}, trial_episodes=2)


class Parts(pfl.Layer):
    defines_observation = True

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Dict(tile=gym.spaces.Box(0, 64, (1,)), mode=gym.spaces.Box(0, 1, (2,)))

    def observe(self, view):
        tile = view.state[:, None].astype(np.float32)
        return {"tile": tile, "mode": np.zeros((len(tile), 2), np.float32)}


@pytest.mark.parametrize("more", [{}, {"algorithm": "recurrent-ppo"}, {"shared": {"n_agents": 2}}])
def test_a_dict_observation_gets_the_policy_for_it(tmp_path, more):
    options = {"steps": 64, "n_envs": 32, "test_maps": 1, "progress": False, **more}
    train(tmp_path, {"max_episode_steps": 4}, layers=[Parts], **options)
    assert "MultiInput" in type(load_model(tmp_path).policy).__name__
