"""What a released version wrote keeps opening. The samples lack only their models and plots."""

import json
import shutil

import pytest

pytest.importorskip("stable_baselines3")
from pfl.experiments import ablate, collect, load_model, train
from tests.support import FIXTURES

SETTINGS = {"steps": 256, "n_envs": 2, "test_maps": 3, "progress": False}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "v1", tmp_path / "v1")


def test_a_stored_study_is_summarised_without_training(stored):
    expected = json.loads((stored / "study" / "summary.json").read_text())["variants"]
    summary = ablate(stored / "study", {"mirror_prob": 0.3}, seeds=2, **SETTINGS)
    for row, old in zip(summary, expected, strict=True):
        assert {name: row[name] for name in old} == pytest.approx(old)
    assert not list(stored.rglob("model.zip"))


def test_a_stored_run_is_read_back(stored):
    run = stored / "study" / "runs" / "base-seed1"
    score = json.loads((run / "score.json").read_text())
    assert train(run, {"mirror_prob": 0.3}, seed=1, **SETTINGS) == score


def test_a_stored_dataset_is_recognised_as_finished(stored):
    pytest.importorskip("minari")
    lake = {"regenerate_on_reset": 20, "permute_obs": True, "permute_actions": True}
    before = {path: path.read_bytes() for path in stored.glob("dataset-v0/data/*")}
    collect("dataset-v0", {**lake, "max_episode_steps": 30}, steps=20, root=stored, progress=False)
    assert {path: path.read_bytes() for path in stored.glob("dataset-v0/data/*")} == before


def test_a_stored_study_grows_with_the_defaults_that_it_began_with(stored, no_pictures):
    ablate(stored / "study", {"mirror_prob": 0.3}, seeds=3, workers=1, **SETTINGS)
    old, new = (stored / "study" / "runs" / f"base-seed{seed}" / "run.json" for seed in (0, 2))
    used = [json.loads(path.read_text())["settings"]["hyperparameters"] for path in (old, new)]
    assert used[0] == used[1]
    assert len(list(stored.rglob("model.zip"))) == 2


def test_a_stored_run_that_was_stopped_ends_with_its_own_defaults(stored, no_pictures):
    run = stored / "study" / "runs" / "base-seed1"
    (run / "score.json").unlink()
    train(run, {"mirror_prob": 0.3}, seed=1, **SETTINGS)
    assert (load_model(run).n_steps, load_model(run).gamma) == (128, 0.95)
