"""What a study gives for a paper."""

import json

import numpy as np
import pytest

pytest.importorskip("matplotlib")
from examples.custom_layer import Wind
from pfl.experiments.study import _variants
from pfl.experiments.study._statistics import interquartile_mean
from tests.experiments.studies import column, rows, study

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_the_interquartile_mean_ignores_outliers_and_needs_five_seeds():
    mean, low, high = interquartile_mean(np.array([-99, 1, 2, 3, 4, 5, 6, 500.0]))
    assert mean == 3.5
    samples = np.random.default_rng(1).choice([-99, 1, 2, 3, 4, 5, 6, 500], (20_000, 8))
    means = np.sort(samples)[:, 2:6].mean(axis=1)
    assert 0.93 <= ((low <= means) & (means <= high)).mean() < 0.99
    assert np.isnan(interquartile_mean(np.arange(4.0))).all()


@pytest.mark.slow
def test_the_tables_show_the_summary(tmp_path):
    class Odd(Wind):
        name = "50% a_b|c"

    _, row = study(tmp_path, add=[Odd], seeds=5, test_maps=2)
    results = [r for r in rows(tmp_path / "results.csv") if r["variant"] == row["variant"]]
    by_seed = np.array(column(results, "success"), float).reshape(5, 2).mean(axis=1)
    assert row["success_iqm"] == pytest.approx(np.sort(by_seed)[1:4].mean())
    assert row["success_margin"] == pytest.approx(2.776445 * by_seed.std(ddof=1) / 5**0.5)
    score = f"{100 * row['success']:.1f} ± {100 * row['success_margin']:.1f}"
    assert rf"| with 50% a\_b\|c | {score} |" in (tmp_path / "summary.md").read_text()
    assert r"with 50\% a\_b\textbar{}c & " in (tmp_path / "summary.tex").read_text()


def test_a_shared_study_keeps_its_exact_figures(tmp_path):
    arguments = {"shared": {"n_agents": 2, "max_cycles": 9}, "seeds": 2, "test_maps": 2}
    lake = {"width": 5, "height": 5, "num_maps": 2}
    shared, consumed = study(tmp_path, lake, vary={"goals": ["shared", "consumed"]}, **arguments)
    assert shared["team_optimum"] > consumed["team_optimum"] == 0.5
    scores = [json.loads(p.read_text()) for p in tmp_path.glob("runs/goals=shared*/score.json")]
    for name in ("exploitability", "train_success"):
        assert shared[name] == pytest.approx(np.mean(column(scores, name)))
    assert "Team optimum | Exploitability" in (tmp_path / "summary.md").read_text()


def test_printing_a_finished_study_again_writes_nothing(tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}

    first, before = study(tmp_path, add=[Wind]), written()
    assert study(tmp_path, add=[Wind]) == first
    assert written() == before
    (tmp_path / "summary.tex").unlink()
    study(tmp_path, add=[Wind])
    assert written().keys() == before.keys()


@pytest.mark.parametrize("more", [{"seeds": 3}, {"add": [Wind] * 2}, {"test_maps": 10_000}])
def test_a_sweep_past_the_limit_is_refused_before_it_is_built(tmp_path, monkeypatch, more):
    monkeypatch.delattr(_variants.Design, "names_at")
    with pytest.raises(ValueError, match="seeds x variants"):
        study(tmp_path, vary={"lean": range(70), "max_episode_steps": range(1, 70)}, **more)
