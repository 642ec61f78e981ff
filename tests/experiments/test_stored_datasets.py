"""Datasets that releases wrote. lakes.json holds what `episode_blueprint` gave at 3ebd5e9."""

import json
import shutil

import pytest

minari, pq = pytest.importorskip("minari"), pytest.importorskip("pyarrow.parquet")
from pfl.experiments import collect, episode_blueprint
from tests.support import FIXTURES

SAMPLES = FIXTURES / "v2" / "datasets"
LAKES = json.loads((SAMPLES / "lakes.json").read_text())
SPLIT = {"split": "test", "width": 6, "height": 6, "regenerate_on_reset": True}
SPLIT |= {"sleigh_pair_count": 2, "key_and_door": True, "mirror_prob": 0.2, "permute_obs": True}
FIRST = {"regenerate_on_reset": 20, "max_episode_steps": 30}
FIRST |= {"permute_obs": True, "permute_actions": True}
SHORT = {"regenerate_on_reset": 2, "max_episode_steps": 4}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return shutil.copytree(SAMPLES, tmp_path / "datasets")


def lakes_of(dataset):
    return [episode_blueprint(dataset, place) for place in range(len(dataset))]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_dataset_keeps_its_lakes_with_and_without_those_that_were_combined(root):
    assert lakes_of(minari.load_dataset("split-v0")) == LAKES["split"]
    assert lakes_of(minari.load_dataset("split-combined-v0")) == LAKES["split"]
    shutil.rmtree(root / "split-v0")
    for name, lakes in LAKES.items():
        dataset = minari.load_dataset(f"{name}-combined-v0")
        assert lakes_of(dataset) == lakes
        today = dataset.recover_environment().unwrapped.world
        boards = [list(today.lake(episode.infos["map_index"][0]).board) for episode in dataset]
        assert boards != [lake["board"] for lake in lakes]


def test_old_and_new_episodes_keep_their_lakes_when_combined(root):
    collect("new-v0", SPLIT | {"max_episode_steps": 1}, steps=2, progress=False)
    old, new = minari.load_dataset("split-v0"), minari.load_dataset("new-v0")
    expected, both = lakes_of(new) + LAKES["split"], minari.combine_datasets([new, old], "both-v0")
    for name in ("new-v0", "split-v0"):
        shutil.rmtree(root / name)
    assert lakes_of(both) == expected


def test_a_finished_job_opens_as_it_is(root):
    before = files(root)
    collect("split-v0", SPLIT | {"max_episode_steps": 1}, steps=2, progress=False)
    collect("parquet/split", SHORT | {"split": "train"}, steps=18, format="parquet", root=root)
    assert files(root) == before


def test_a_stopped_job_whose_lakes_have_changed_is_left_whole(root):
    max(root.glob("parquet/split/steps/*")).unlink()
    before = files(root)
    with pytest.raises(ValueError, match="cannot go on, as its split"):
        collect("parquet/split", SHORT | {"split": "train"}, steps=18, format="parquet", root=root)
    assert files(root) == before


def test_a_stopped_job_without_seeds_is_left_whole(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "dataset-v0", tmp_path / "dataset-v0")
    metadata = folder / "data" / "metadata.json"
    metadata.write_text(metadata.read_text().replace('"total_steps": 20', '"total_steps": 10'))
    before = files(folder)
    with pytest.raises(ValueError, match="cannot go on, as its episodes lack the seeds"):
        collect("dataset-v0", FIRST, steps=20, root=tmp_path)
    assert files(folder) == before


def test_any_other_stopped_job_ends_as_it_would_have(root):
    max(root.glob("parquet/slips/steps/*")).unlink()
    lake = SHORT | {"mirror_prob": 0.5}
    folder = collect("parquet/slips", lake, steps=18, format="parquet", root=root)
    now, then = (
        pq.read_table(f / "steps").to_pydict() for f in (folder, SAMPLES / "parquet/slips")
    )
    for column in ("episode", "map_index", "observation", "action", "next_observation"):
        assert now[column] == then[column]


def test_a_finished_job_of_version_1_opens_as_it_is(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "dataset-v0", tmp_path / "dataset-v0")
    before = files(folder)
    assert collect("dataset-v0", FIRST, steps=20, root=tmp_path) == folder
    assert files(folder) == before
