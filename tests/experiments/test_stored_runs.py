"""What a released version wrote keeps opening. The samples lack their plots, and most models."""

import json
import shutil

import pytest

pytest.importorskip("stable_baselines3")
from pfl.experiments import ablate, load_model, train
from pfl.experiments.train._algorithms import ALGORITHMS
from tests.experiments.studies import study
from tests.support import FIXTURES

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]
SETTINGS = {"steps": 256, "n_envs": 2, "test_maps": 3, "progress": False}
TINY = {**SETTINGS, "hyperparameters": {"policy_kwargs": {"net_arch": []}}}
FIXED = {"fixed_map": ["SFF", "FHG"], "observation": "index"}


def copied(tmp_path, name):
    return shutil.copytree(FIXTURES / name, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_rows(summary, folder):
    expected = json.loads((folder / "summary.json").read_text())["variants"]
    for row, old in zip(summary, expected, strict=True):
        assert {name: row[name] for name in old} == pytest.approx(old)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_study_opens_with_its_scores_and_is_never_extended(tmp_path, version):
    before = contents(folder := copied(tmp_path, f"{version}/study"))
    check_rows(ablate(folder, {"mirror_prob": 0.3}, seeds=2, **SETTINGS), folder)
    with pytest.raises(ValueError, match="cannot go on.*another rule"):
        ablate(folder, {"mirror_prob": 0.3}, seeds=3, **SETTINGS)
    run = folder / "runs" / "base-seed1"
    score = json.loads((run / "score.json").read_text())
    assert train(run, {"mirror_prob": 0.3}, seed=1, **SETTINGS) == score
    assert contents(folder) == before


def test_a_stored_study_of_an_own_learner_opens_with_a_warning(tmp_path):
    def lean(make_env, seed, steps):
        raise AssertionError("it is finished")

    folder = copied(tmp_path, "v2/own_study")
    with pytest.warns(UserWarning, match="the learner lean may have changed"):
        summary = study(folder, vary={"hole_prob": [0.1, 0.2]}, learner=lean, test_maps=3)
    check_rows(summary, folder)
    assert summary[1]["unpaired_lakes"] == 3


def test_a_stored_run_opens_and_if_stopped_is_left_whole(tmp_path):
    arguments = {"lake": {"num_maps": 5}, "curriculum": "regret", **TINY}
    folder = copied(tmp_path, "v2/run")
    assert train(folder, **arguments) == json.loads((folder / "score.json").read_text())
    assert load_model(folder).num_timesteps == 256
    (folder / "score.json").unlink()
    before = contents(folder)
    with pytest.raises(ValueError, match="cannot go on.*another rule"):
        train(folder, **arguments)
    assert contents(folder) == before


def test_a_stopped_run_on_a_fixed_map_goes_on(tmp_path):
    folder = copied(tmp_path, "v2/fixed_run")
    (folder / "score.json").unlink()
    (folder / "model.zip").rename(folder / "checkpoint.zip")
    earlier = (folder / "curve.csv").read_text().splitlines()
    assert train(folder, FIXED, **TINY)["steps"] == 256
    assert (folder / "curve.csv").read_text().splitlines()[:3] == earlier[:3]


def test_a_folder_keeps_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    arguments = {"vary": {"mirror_prob": [0, 0.3]}, "workers": 1, **SETTINGS, "steps": 64}
    ablate(tmp_path, seeds=1, **arguments)
    monkeypatch.setitem(ALGORITHMS["ppo"].hyperparameters, "gamma", 0.5)
    ablate(tmp_path, seeds=2, **arguments)
    assert load_model(tmp_path / "runs" / "mirror_prob=0-seed1").gamma == 0.99
