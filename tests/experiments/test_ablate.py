import csv
import json
import signal
from functools import partial

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

pytest.importorskip("stable_baselines3")
from pfl.cli import app
from pfl.experiments import ablate
from pfl.wrappers import Sleighs
from tests.experiments.stopping import file_size_limit, stop_when
from tests.support import ROOT, Lava, lakes, make, run_pfl

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]
SMALL = {"steps": 64, "n_envs": 2, "test_maps": 30, "workers": 1, "progress": False}


def test_differences_are_paired_by_lake_and_seed(tmp_path):
    lake = {"mirror_prob": 0.5, "width": 5, "height": 5}
    summary = ablate(tmp_path, lake, remove=["MirrorIce"], add=[partial(Sleighs, pairs=2)], **SMALL)
    base, plain, sleighs = summary
    assert [row["variant"] for row in summary] == ["base", "without MirrorIce", "with Sleighs"]
    assert plain["best_success"] == 1 > base["best_success"]
    assert plain["best_difference"] == pytest.approx(1 - base["best_success"])
    test_lakes = lakes(make(map_seed=0, split="test", sleigh_pair_count=2, **lake), 30)
    paired = np.array([not lake.redrawn for lake in test_lakes])
    assert sleighs["unpaired_lakes"] == (~paired).sum() > plain["unpaired_lakes"] == 0

    tidy = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    success = np.array([float(row["success"]) for row in tidy]).reshape(3, 3, 30)[..., paired]
    interval = stats.ttest_rel(success[:, 2].mean(1), success[:, 0].mean(1)).confidence_interval()
    assert (sleighs["low"], sleighs["high"]) == pytest.approx(interval)
    assert json.loads((tmp_path / "summary.json").read_text())["variants"] == summary


def test_by_default_each_feature_goes_in_turn(tmp_path):
    lake = {"hole_reward": -1, "observation": "egocentric", "observe_fog": True, "emit_map": True}
    summary = ablate(tmp_path, lake, layers=[Lava], seeds=1, **SMALL)
    names = [row["variant"].removeprefix("without ") for row in summary]
    assert names == ["base", "FogOfWar", "Lava", "StepRewards"]
    with pytest.raises(ValueError, match="nothing to ablate"):
        ablate(tmp_path / "other", **SMALL)


def test_a_stopped_study_keeps_its_runs_and_its_settings(tmp_path):
    layer = f"{ROOT / 'examples' / 'custom_layer.py'}:Wind"
    learner = f"--learner={ROOT / 'examples' / 'q_learning.py'}:q_learning"
    options = "--seeds 4 --steps 2000 --test-maps 1"
    arguments = ["ablate", "--out", str(tmp_path), "--layer", layer, learner, *options.split()]

    def finished():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/score.json")}

    stop_when(finished, signal.SIGKILL, *arguments, "--workers", 2)
    first = finished()
    assert "Traceback" not in stop_when(
        lambda: finished() != first, signal.SIGINT, *arguments, "--workers", 1
    )
    failed = run_pfl(*arguments, "--workers", 1, preexec_fn=file_size_limit(20_000))
    assert failed.stderr.endswith("File too large\n")
    assert len(finished()) < 8
    result = CliRunner().invoke(app, [*arguments, "--workers", "1"], catch_exceptions=False)
    assert "without Wind" in result.output
    assert len(finished()) == 8
    assert first.items() <= finished().items()
    with pytest.raises(ValueError, match="hole_prob was 0.2, now 0.1"):
        CliRunner().invoke(app, [*arguments, "--set", "hole_prob=0.1"], catch_exceptions=False)


def test_layers_that_a_fixed_map_needs_stay(tmp_path):
    summary = ablate(tmp_path, {"fixed_map": ["SWFWG"], "hole_reward": -1}, seeds=1, **SMALL)
    assert [row["variant"] for row in summary] == ["base", "without StepRewards"]
