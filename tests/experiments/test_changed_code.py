"""A result is never reported for code that did not produce it."""

import json
import runpy

import pytest

pytest.importorskip("matplotlib")
from pfl.experiments._described import callables_in
from tests.experiments.studies import RUNS, study

pytestmark = pytest.mark.usefixtures("no_pictures")
SOURCE = """
import functools
import numpy as np
import pfl
from tests.experiments.studies import leaning

COST = -1.0
SCALES = {"hole": np.array([1, 2])}
CALLS = []

@functools.cache
def doubled(value, times=2):
    return times * value

class Base(pfl.Layer):
    tile = "H"

class Toll(Base):
    def dynamics(self, lakes, tables):
        CALLS.append(1)
        tables.reward[lakes.where(self.tile)] = doubled(COST) * SCALES["hole"][0]

def learn(make_env, seed, steps):
    return leaning(make_env, seed, steps, lean=0.5)
"""


@pytest.fixture
def loaded(tmp_path):
    def load(old="", new=""):
        assert old in SOURCE
        (path := tmp_path / "mine.py").write_text(SOURCE.replace(old, new))
        return runpy.run_path(str(path), run_name="mine")

    return load


def test_two_lambdas_are_both_followed():
    schedules = {"learning_rate": lambda left: left, "clip_range": lambda left: 0.2}
    assert list(callables_in(schedules).values()) == list(schedules.values())


def test_a_changed_layer_or_learner_is_refused_until_it_is_restored(loaded, tmp_path):
    def run(code):
        return study(tmp_path / "study", add=[code["Toll"]], learner=code["learn"])

    first = run(loaded())
    with pytest.raises(ValueError, match=r"has changed.*\(in .*mine.py\)"):
        run(loaded("-1.0", "-2.0"))
    with pytest.raises(ValueError, match=r"has changed.*\(in mine.py\)"):
        run(loaded("lean=0.5", "lean=0.6"))
    assert run(loaded()) == first
    assert len(RUNS) == 2


def test_other_library_versions_only_warn(loaded, tmp_path):
    first = study(tmp_path / "study", add=[loaded()["Toll"]])
    for path in tmp_path.glob("study/runs/*/run.json"):
        record = json.loads(path.read_text())
        record["libraries"]["numpy"] = "1.0"
        path.write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="numpy was 1.0, now"):
        assert study(tmp_path / "study", add=[loaded()["Toll"]]) == first


@pytest.mark.slow
@pytest.mark.parametrize("job", ["train", "collect"])
def test_runs_and_datasets_refuse_changed_code_too(loaded, tmp_path, job):
    pytest.importorskip("stable_baselines3" if job == "train" else "pyarrow")
    from pfl.experiments import collect, train

    def run(code):
        common = {"layers": [code["Toll"]], "steps": 64, "progress": False}
        if job == "train":
            return train(tmp_path / "run", n_envs=2, test_maps=2, **common)
        return collect("data", format="parquet", root=tmp_path, **common)

    assert run(loaded()) == run(loaded())
    with pytest.raises(ValueError, match="the layer Toll has changed"):
        run(loaded("-1.0", "-2.0"))
