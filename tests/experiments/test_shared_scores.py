"""The exact figures beside a shared lake's sampled score."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from pfl import oracle
from pfl.cli import app
from pfl.experiments import evaluate_shared, load_model
from pfl.oracle import _game_scores, _joint_states
from pfl.shared_lake_v0 import parallel_env
from tests.support import FIXTURES

GAME = {"map_seed": 0, "goals": "consumed", "rewards": "team", "max_cycles": 10}
COMMAND = "train --agents 2 --goals consumed --steps 128 --n-envs 2 --test-maps 3"


def optima(env, numbers):
    for number in numbers:
        env.reset(options={"map_index": number})
        yield oracle.team_optimum(env)


def test_the_first_lakes_are_solved(monkeypatch):
    env = parallel_env(**GAME, mirror_prob=0.3)
    score, unsolved = (evaluate_shared("expert", env, 5, solve=count) for count in (3, 0))
    assert (score["solved_lakes"], score["solved_note"]) == (3, None)
    assert score["team_optimum"] == np.mean(list(optima(env, range(3))))
    assert score["exploitability"] == oracle.exploitability("expert", env, 3).mean()
    assert (unsolved["solved_lakes"], unsolved["team_optimum"]) == (0, None)
    assert unsolved["returns"] == score["returns"]

    monkeypatch.setattr(_game_scores, "_LAKES", 2)
    assert evaluate_shared("expert", env, 3)["solved_lakes"] == 2
    monkeypatch.setattr(_game_scores, "_WORK", 100)
    assert evaluate_shared("expert", env, 3)["solved_lakes"] == 1
    assert evaluate_shared("expert", env, 3, solve=3)["solved_lakes"] == 3


def test_one_episode_has_no_standard_error():
    env = parallel_env(**GAME)
    assert evaluate_shared("random", env, 1, solve=0)["returns_error"] is None
    game = parallel_env(fixed_map=["SG", "HH"], collisions="none")  # each wins half of the time
    error = evaluate_shared("random", game, 400, solve=0)["returns_error"]
    assert error == pytest.approx((0.25 / 2 / 400) ** 0.5, rel=0.15)


def test_a_count_starts_at_the_first_map_and_fog_lasts_as_in_the_env():
    def fogged(seen):
        views.append(int((seen == ord("?")).sum()))
        return 0

    lake = {"map_seed": 0, "regenerate_on_reset": 3, "num_maps": 1, "first_map": 500}
    env, views = parallel_env(1, 1, **lake, observation="window", observe_fog=True), []
    evaluate_shared(fogged, env, 1, solve=0)
    assert env.map_index == 500
    assert views[0] > views[-1]
    assert len(views) == 3


def test_lakes_that_are_too_large_are_left_out(monkeypatch):
    score = evaluate_shared("random", parallel_env(16, **GAME), 2)
    assert score["solved_lakes"] == 0
    assert (score["team_optimum"], score["exploitability"]) == (None, None)
    assert "too many joint states" in score["solved_note"]

    monkeypatch.setattr(_joint_states, "MAX_JOINT_MOVES", 16 * 20)
    env = parallel_env(**GAME, width=3, height=2, maps=[["SFF", "FFG"], ["SGT", "TTT"]])
    score = evaluate_shared("random", env, 2)
    assert (score["solved_lakes"], score["team_optimum"]) == (1, 0.5)
    assert score["solved_note"].startswith("left out 1 of the lakes")


def test_a_policy_that_cannot_be_solved_keeps_its_score_and_the_optimum():
    foggy = parallel_env(**GAME, observation="grid", observe_fog=True)
    env = parallel_env(**GAME)
    for score, reason in (
        (evaluate_shared(lambda _: 1, foggy, 2), "memory (fog)"),
        (evaluate_shared(lambda _: env.expert_actions()[env.agents[0]], env, 2), "IndexError"),
    ):
        assert (score["exploitability"], score["exact_returns"]) == (None, None)
        assert (score["team_optimum"], score["lakes"]) == (0.5, 2)
        assert reason in score["solved_note"]


def train_command(out, *more):
    arguments = [*COMMAND.split(), "--out", str(out), *more]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.mark.slow
def test_training_reports_the_exact_figures(tmp_path, no_pictures):
    output = train_command(tmp_path)
    score = json.loads((tmp_path / "score.json").read_text())
    env = parallel_env(goals="consumed", map_seed=0, split="test", observation="egocentric")
    for prefix, policy in ("", load_model(tmp_path)), ("random_", "random"), ("expert_", "expert"):
        gain = oracle.exploitability(policy, env, 3).mean()
        assert score[f"{prefix}exploitability"] == pytest.approx(gain, abs=1e-6)
        assert f"exploitability {gain:.3f}" in output
    assert "On 3 of them (exact)" in output
    assert "team optimum   return 0.500" in output


@pytest.mark.slow
def test_a_shared_run_from_before_the_exact_figures_opens_as_it_is(tmp_path):
    stored = FIXTURES / "v1" / "shared_run"
    output = train_command(shutil.copytree(stored, tmp_path / "run"))
    assert "solo expert" in output
    assert "exact" not in output.replace(str(tmp_path), "")
    for name in ("run.json", "score.json"):
        assert (tmp_path / "run" / name).read_bytes() == (stored / name).read_bytes()
