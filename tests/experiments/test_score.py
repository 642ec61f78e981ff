"""Train on A, test on B."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

pytest.importorskip("matplotlib")
from examples.custom_layer import Wind
from pfl.cli import app
from pfl.experiments import load_model, score
from pfl.oracle import evaluate
from pfl.wrappers import EgocentricObservation, FogOfWar, MirrorIce, Sleighs
from tests.experiments.studies import RUNS, leaning, study
from tests.support import FIXTURES, make

pytestmark = pytest.mark.usefixtures("no_pictures")
LAKE = {"mirror_prob": 0.3, "slippery_success_rate": 0.6}
score = partial(score, progress=False)


def expected(seed=0, layer=lambda env: env, **settings):
    env = layer(make(map_seed=0, split="test", **settings))
    return pytest.approx(evaluate(leaning(None, seed, 0), env, 6).returns.mean())


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture
def run(tmp_path):
    study(tmp_path, LAKE | {"num_maps": 3})
    return tmp_path / "runs" / "base-seed0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({}, LAKE),
        ({"hole_prob": 0.4}, LAKE | {"hole_prob": 0.4}),
        ({"mirror_prob": 0}, {}),
        ({"MirrorIce.prob": 0.8}, LAKE | {"mirror_prob": 0.8}),
        ({"step_reward": -0.1, "max_episode_steps": 9, "width": 5}, None),
        ({"terrain": "maze"}, None),
    ],
)
def test_a_run_is_scored_on_its_own_settings_with_the_changes(run, changes, settings):
    first = (run / "score.json").read_bytes()
    result = score(run, changes)
    assert result["returns"] == expected(**(LAKE | changes if settings is None else settings))
    assert result["held_out"]
    assert result.keys() - {"folder"} == json.loads(first).keys()
    assert result["train_success"] == json.loads(first)["train_success"]
    assert (run / "score.json").read_bytes() == first
    assert score(run, changes) == result


def test_scores_under_one_name_are_kept_apart(run):
    few, more = (score(run, {"hole_prob": 0.1}, test_maps=count) for count in (2, 3))
    assert (few["lakes"], more["lakes"]) == (2, 3)
    assert score(run, {"hole_prob": 0.1}, test_maps=2) == few


@pytest.mark.slow
def test_a_stack_a_layer_or_a_fixed_map_can_be_given(run):
    assert score(run, make(hole_prob=0.3))["returns"] == expected(hole_prob=0.3)
    sleighs = partial(Sleighs, pairs=2)
    assert score(run, layers=[sleighs])["returns"] == expected(sleigh_pair_count=2, **LAKE)
    fixed = score(run, {"fixed_map": ["SG", "HH"]})
    assert (fixed["held_out"], fixed["lakes"]) == (False, 1)
    assert fixed["success"] == pytest.approx(0.5)


def test_a_hand_built_stack_keeps_what_the_preset_cannot_say(tmp_path):
    lake = EgocentricObservation(FogOfWar(MirrorIce(make(fog_of_war=False), 0.2), persist=False))
    study(tmp_path, lake)
    folder = score(tmp_path / "runs" / "base-seed0", {"mirror_prob": 0.5})["folder"]
    with open(f"{folder}/run.json") as file:
        layers = json.load(file)["settings"]["lake"]["layers"]
    assert (layers["FogOfWar"]["persist"], layers["MirrorIce"]["prob"]) == (False, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hole_prob": 0.1, "view_radius": 3}, "^view_radius would change the observation's shape"),
        ({"key_and_door": True}, "^key_and_door would change"),
        ({"observation": "index"}, "^observation would change"),
        ({"coin_reward": 3}, "coin_reward.*no effect"),
        ({"num_maps": 5}, "num_maps chooses the training lakes"),
        ({"hole_porb": 0.1}, "hole_prob"),
        ({"MirrorIce.porb": 0.1}, "MirrorIce.prob"),
    ],
)
def test_what_cannot_be_scored_is_refused_by_name(run, changes, message):
    with pytest.raises(ValueError, match=message):
        score(run, changes)
    assert not (run / "scores").exists()


@pytest.mark.slow
def test_a_study_is_scored_run_by_run_with_its_own_layers(tmp_path):
    study(tmp_path, layers=[partial(Wind, prob=0.6)], seeds=2)
    with pytest.raises(ValueError, match="your layer Wind; give it again"):
        score(tmp_path)
    RUNS.clear()
    before = (tmp_path / "summary.json").read_bytes()
    rows = score(tmp_path, layers=[Wind], vary={"hole_prob": [0.1, 0.4]})
    assert not RUNS
    assert rows[-1]["variant"] == "hole_prob=0.4, without Wind"
    for row, layer in zip(rows, [partial(Wind, prob=0.6), lambda env: env] * 2, strict=True):
        seeds = [expected(seed, layer, hole_prob=row["hole_prob"]).expected for seed in (0, 1)]
        assert row["return"] == pytest.approx(np.mean(seeds))
        assert row["return_margin"] == pytest.approx(12.7062 * np.ptp(seeds) / 2, rel=1e-4)
    assert (tmp_path / "summary.json").read_bytes() == before
    with open(f"{rows[0]['folder']}/summary.md") as file:
        assert rows[-1]["variant"].replace("_", r"\_") in file.read()


@pytest.mark.slow
def test_a_shared_run_is_scored_under_other_rules(tmp_path):
    lake = {"mirror_prob": 0.1, "width": 4, "height": 4, "max_episode_steps": 9}
    study(tmp_path, lake, shared={"n_agents": 2}, test_maps=2)
    shared, consumed = score(tmp_path / "runs/base-seed0", vary={"goals": ["shared", "consumed"]})
    assert consumed["team_optimum"] <= 0.5 < shared["team_optimum"]
    assert consumed["goals"] == "consumed"


@pytest.mark.slow
def test_a_run_from_the_old_split_is_not_called_held_out(tmp_path):
    pytest.importorskip("stable_baselines3")
    folder = shutil.copytree(FIXTURES / "v2" / "run", tmp_path / "run")
    output = invoke("score", folder, "--set", "hole_prob=0.4", "--vary", "mirror_prob=0,0.5")
    assert output.count("not held out, as the run was trained under an older rule") == 2
    stored = json.loads((folder / "scores/hole_prob=0.4_mirror_prob=0.5/score.json").read_text())
    env = make(map_seed=0, split="test", observation="egocentric", hole_prob=0.4, mirror_prob=0.5)
    assert stored["success"] == pytest.approx(evaluate(load_model(folder), env, 3).success.mean())
    assert not stored["held_out"]


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"shared": {"n_agents": 2}}, {"trial_episodes": 2}])
def test_the_demo_plays_a_trained_policy_on_its_test_lakes(tmp_path, more):
    def rightward(make_env, seed, steps):
        return lambda seen: 2

    lake = {"max_episode_steps": 3, "hole_prob": 0, "min_hops": 5, "mirror_prob": 0.1}
    study(tmp_path, lake, learner=rightward, test_maps=2, **more)
    gif = tmp_path / "agent.gif"
    output = invoke("demo", "--policy", tmp_path / "runs/base-seed0", "--episodes=2", "--out", gif)
    board = make(map_seed=0, split="test", **lake).unwrapped.world.lake(1).board
    assert "Lake 1 of map_seed=0\n" + "\n".join(board) in output
    assert "Episode 2" in output
    assert "reached a goal" not in output
    assert Image.open(gif).n_frames > 4
