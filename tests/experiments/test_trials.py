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
from pfl.experiments.train import _ceiling
from pfl.oracle import bayes_optimal
from pfl.wrappers import Trials
from tests.experiments.studies import column, rows, study
from tests.support import make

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

    env, uppers = Trials(make(map_seed=0, split="test", observation="egocentric", **HIDDEN), 3), []
    for lake in range(3):
        env.reset(options={"map_index": lake})
        uppers.append(bayes_optimal(env, prior="actions").upper)
    assert score["ceiling"] == pytest.approx(np.mean(uppers))
    assert score["ceiling"] < score["best_return"]
    assert f"any agent could expect return {score['ceiling']:.3f}" in output
    assert "best with full knowledge" in output
    assert "best possible" not in output
    assert all((tmp_path / name).exists() for name in ("by_episode.png", "worst.png"))
    for point in rows(tmp_path / "curve.csv"):
        assert float(point["return"]) == pytest.approx(3 * float(point["success"]))


def test_a_study_compares_on_the_ceilings_lakes(tmp_path, monkeypatch, no_pictures):
    monkeypatch.setattr(_ceiling, "_MOST_LAKES", 2)
    vary = {"permute_actions": [True, False], "trial_episodes": [1, 2]}
    one, two, plain, _ = study(tmp_path, HIDDEN, vary=vary, test_maps=4)
    assert two["ceiling"] > 2 * one["ceiling"]  # the first episode teaches
    assert (one["ceiling_lakes"], plain["ceiling"]) == (2, None)
    first_two = column(rows(tmp_path / "results.csv")[4:6], "return")
    assert two["ceiling_policy_returns"] == pytest.approx(np.array(first_two, float).mean())
    assert [len(row["by_episode"]) for row in (one, two)] == [1, 2]


def test_a_ceiling_that_cannot_be_had_costs_no_score(tmp_path, no_pictures):
    lake = HIDDEN | {"max_episode_steps": 30_000}
    with pytest.warns(UserWarning, match="the ceiling covers only 0 lakes"):
        first, _ = study(tmp_path, lake, vary={"lean": [0.3, 0.4]}, test_maps=1)
    assert "ceiling" not in first
    assert first["success"] > 0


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
