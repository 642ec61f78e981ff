"""Which lakes a run plays and is scored on, and what it says about them."""

import json
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

pytest.importorskip("stable_baselines3")
from pfl.cli import app
from pfl.experiments import load_model, train
from pfl.experiments.train import _learning, _test_curve
from pfl.oracle import evaluate
from tests.experiments.studies import column, leaning, rows, study
from tests.support import make

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]
SMALL = {"steps": 64, "n_envs": 2, "test_maps": 5, "progress": False}
OPEN = {"width": 5, "height": 5, "min_border": 0, "max_border": 0, "shoreline_jaggedness": 0}
LEANS = {"lean": [0.4, 0.5]}


def first_score(folder):
    return json.loads(min(folder.glob("runs/*/score.json")).read_text())


def test_too_few_terrains_are_all_used_and_not_called_held_out(tmp_path):
    few, many = study(tmp_path / "study", OPEN, vary={"hole_prob": [0, 0.2]})
    for row, split in ((few, None), (many, "test")):
        env = make(map_seed=0, split=split, hole_prob=row["hole_prob"], **OPEN)
        assert row["success"] == pytest.approx(evaluate(leaning(None, 0, 0), env, 6).success.mean())
        assert row["held_out"] == (split == "test")
    assert "not held out" in (tmp_path / "study" / "summary.md").read_text()

    pairs = [f"--set={name}={value}" for name, value in {**OPEN, "hole_prob": 0}.items()]
    arguments = ["train", f"--out={tmp_path / 'run'}", "--steps=8", "--test-maps=3", *pairs]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert "not held out, as these settings allow too few terrains (about 25)" in output
    assert "unseen" not in output


def test_a_test_lake_that_is_listed_for_training_is_not_held_out(tmp_path):
    env = make(map_seed=0, split="test")
    study(tmp_path, {"maps": [env.unwrapped.world.lake(2).blueprint()]}, vary=LEANS)
    assert not first_score(tmp_path)["held_out"]
    assert "1 of them" in first_score(tmp_path)["not_held_out_as"]


def test_the_training_lakes_are_scored_where_they_are_finite(tmp_path):
    env, policy = make(map_seed=0, split="train", step_reward=-0.01), leaning(None, 0, 0)
    lake = {"step_reward": -0.01, "first_map": 500}
    *finite, endless = study(tmp_path, lake, vary={"num_maps": [2, 9, None]})
    for row in finite:
        expected = evaluate(policy, env, range(500, 500 + row["num_maps"]))
        assert row["train_success"] == pytest.approx(expected.success.mean())
        assert row["train_returns"] == pytest.approx(expected.returns.mean())
        assert row["success"] == endless["success"]
    assert endless["train_success"] is None


def test_listed_lakes_count_as_training_draws_them(tmp_path):
    board, policy = ["SGFFFFFF"] + ["H" * 8] * 7, leaning(None, 0, 0)
    study(tmp_path, {"maps": [7, board, 1], "map_weights": [0, 3, 1]}, vary=LEANS)
    own = evaluate(policy, make(fixed_map=board)).success[0]
    numbered = evaluate(policy, make(map_seed=0, split="train"), [1]).success[0]
    assert first_score(tmp_path)["train_success"] == pytest.approx((3 * own + numbered) / 4)


def test_a_sampled_score_on_a_fixed_map_has_many_episodes_and_luck_of_its_own(tmp_path):
    def same_policy(make_env, seed, steps, lean=0):
        return lambda seen: np.full(4, 0.25)

    lake = {"fixed_map": ["SG", "HF"], "observe_last_step": True}
    study(tmp_path, lake, vary=LEANS, learner=same_policy, seeds=2)
    score = first_score(tmp_path)
    assert score["success_high"] - score["success_low"] < 0.07
    seed_0, paired, seed_1, _ = column(rows(tmp_path / "results.csv"), "success")
    assert seed_0 == paired != seed_1


def test_seeds_share_no_training_lakes_and_variants_share_all(tmp_path, monkeypatch):
    played, on_step = [], _learning._Recorder._on_step

    def watching(recorder):
        played[-1].update(recorder.training_env.get_attr("map_index"))
        return on_step(recorder)

    monkeypatch.setattr(_learning._Recorder, "_on_step", watching)
    for seed, rate in ((0, 0.1), (0, 0.001), (1, 0.1)):
        played.append(set())
        options = {**SMALL, "n_envs": 8, "seed": seed, "hyperparameters": {"learning_rate": rate}}
        train(tmp_path / str(len(played)), {"max_episode_steps": 1}, **options)
    assert played[0] == played[1]
    assert len(played[0]) > 200
    assert not played[0] & played[2]


def test_a_run_with_a_large_seed_resumes(tmp_path):
    run = partial(train, tmp_path, seed=2**40, **SMALL)
    first = run()
    (tmp_path / "model.zip").rename(tmp_path / "checkpoint.zip")
    (tmp_path / "score.json").unlink()
    assert run()["success"] == first["success"]


def test_a_falling_rate_still_learns_on_the_last_update(tmp_path):
    train(tmp_path, hyperparameters={"learning_rate": "lin_0.08"}, **SMALL | {"steps": 256})
    assert load_model(tmp_path).policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.01)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_the_test_curve_is_exact_and_leaves_the_training_alone(tmp_path, monkeypatch, algorithm):
    options = {**SMALL, "steps": 640, "algorithm": algorithm, "hyperparameters": {"n_epochs": 1}}
    if algorithm == "dqn":
        options["hyperparameters"] = {"learning_starts": 500}
    monkeypatch.setattr(_test_curve, "_TIME_SHARE", -1)
    train(tmp_path / "a", **options)
    assert len(rows(tmp_path / "a" / "test_curve.csv")) == 1

    expected, per_lake = [], _test_curve.per_lake
    env = make(map_seed=0, split="test", observation="egocentric")

    def checking(model, *arguments):
        expected.append(evaluate(model, env, 4).success.mean())
        return per_lake(model, *arguments)

    monkeypatch.setattr(_test_curve, "_TIME_SHARE", 1e9)
    monkeypatch.setattr(_test_curve, "per_lake", checking)
    train(tmp_path / "b", **options)
    weights = (load_model(tmp_path / name).policy.parameters_to_vector() for name in "ab")
    assert np.array_equal(*weights)
    curve = rows(tmp_path / "b" / "test_curve.csv")
    assert [int(steps) for steps in column(curve, "steps")] == list(range(64, 641, 64))
    found = [float(success) for success in column(curve, "success")]
    assert found == pytest.approx(expected[1:])


def test_each_run_of_a_study_logs_to_tensorboard_under_its_name(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logs = {"tensorboard_log": str(tmp_path / "logs")}
    options = {**SMALL, "test_maps": 3, "hyperparameters": logs}
    for row in study(tmp_path / "study", vary={"gamma": [0.5, 0.9]}, learner=None, **options):
        log = events.EventAccumulator(str(tmp_path / "logs" / f"{row['variant']}-seed0_0")).Reload()
        assert log.Scalars("test/success")[-1].value == pytest.approx(row["success"])
        assert "rollout/ep_rew_mean" in log.Tags()["scalars"]
