import json
from functools import partial

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

pytest.importorskip("matplotlib")
import pfl
from examples.all_coins import AllCoins
from examples.cracking_ice import CrackingIce
from examples.custom_layer import Wind
from examples.q_learning import q_learning
from pfl.cli import app
from pfl.oracle import evaluate
from tests.experiments.studies import RUNS, column, leaning, rows, study
from tests.support import ROOT, make, stack

COSTLY = {"coin_reward": -1}
TIMED = {"max_episode_steps": 30, "step_reward": -0.01}
quick = pytest.mark.usefixtures("no_pictures")


def settings_of(folder):
    paths = sorted(folder.glob("runs/*/run.json"))
    return {path.parent.name: json.loads(path.read_text())["settings"] for path in paths}


@quick
def test_a_sweep_gives_the_oracles_scores_and_paired_intervals(tmp_path):
    summary = study(tmp_path, {"step_reward": -0.01}, vary={"mirror_prob": [0, 0.6]}, seeds=3)
    assert column(summary, "variant") == ["mirror_prob=0", "mirror_prob=0.6"]
    lake = partial(make, map_seed=0, split="test", step_reward=-0.01)
    flat, icy = (
        [evaluate(leaning(None, seed, 0), lake(mirror_prob=prob), 6) for seed in range(3)]
        for prob in (0, 0.6)
    )
    for field, prefix in (("success", ""), ("returns", "return_"), ("regret", "regret_")):
        before, after = (np.mean([getattr(r, field) for r in side], 1) for side in (flat, icy))
        expected = (after - before).mean(), *stats.ttest_rel(after, before).confidence_interval()
        found = [summary[1][prefix + name] for name in ("difference", "low", "high")]
        assert found == pytest.approx(expected)
    assert column(rows(tmp_path / "results.csv"), "mirror_prob").count("0.6") == 3 * 6


@pytest.mark.slow
@quick
@pytest.mark.parametrize(
    ("vary", "more"),
    [
        ({"Wind.strength": [0.2, 0.9]}, {"layers": [Wind]}),
        ({"strength": np.array([0.2, 0.9])}, {"lake": stack(["Wind"])}),
        ({"hole_prob": [0.1, 0.3]}, {"lake": stack(["Wind"])}),
        ({"max_episode_steps": [5, 50]}, {}),
        ({"lean": [0.25, 0.7]}, {}),
        ({"terrain": ["lake", "maze"]}, {}),
        ({"goal_reward_high": [3, 4]}, {"lake": {"goal_reward_low": 2}}),
        ({"rewards": ["individual", "zero_sum"]}, {"shared": {"n_agents": 2}, "lake": TIMED}),
        ({"agents": [1, 2]}, {"lake": TIMED}),
    ],
    ids=lambda value: next(iter(value), ""),
)
def test_each_kind_of_setting_can_be_varied(tmp_path, vary, more):
    first, second = study(tmp_path, vary=vary, **more)
    assert first["return"] != second["return"]
    assert second["unpaired_lakes"] == 6 * bool(vary.keys() & {"hole_prob", "terrain"})


@pytest.mark.slow
@quick
def test_a_grid_crosses_all_and_trains_equal_points_once(tmp_path):
    vary = {"mirror_prob": [0, 0.3], "slippery_success_rate": [0.5, 0.9]}
    summary = study(tmp_path, layers=[Wind], vary=vary, remove=["Wind"])
    assert len(summary) == 8
    assert summary[-1]["variant"] == "mirror_prob=0.3, slippery_success_rate=0.9, without Wind"
    assert len(RUNS) == len(set(column(summary, "success"))) == 6


@quick
@pytest.mark.parametrize(
    ("lake", "vary", "layer", "expected"),
    [
        ({"coin_reward": 0.5}, {"coin_count": [0, 2]}, "Coins", {"reward": 0.5}),
        (
            {"num_maps": 4},
            {"regenerate_on_reset": [False, 2]},
            "RegenerateOnReset",
            {"num_maps": 4},
        ),
        ({"observe_fog": True}, {"fog_of_war": [False, True]}, "FogOfWar", {}),
    ],
)
def test_a_feature_that_is_off_takes_its_settings_along(tmp_path, lake, vary, layer, expected):
    study(tmp_path, lake, vary=vary, test_maps=1)
    off, on = (run["lake"]["layers"].get(layer) for run in settings_of(tmp_path).values())
    assert None in (off, on)
    assert (on or off).items() >= expected.items()


@pytest.mark.slow
@quick
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("lake", "arguments", "runs"),
    [
        ({"slippery_success_rate": (0.3, 0.9)}, {"vary": {"mirror_prob": [0, 0.3]}}, 2),
        ({}, {"vary": {"mirror_prob": [0, 0.3]}, "remove": ["MirrorIce"]}, 2),
        ({}, {"vary": {"coin_count": [0, 2], "Coins.reward": [0.1, 0.5]}}, 3),
        ({}, {"vary": {"terrain": ["lake", "maze"], "tree_prob": [0, 0.2]}}, 3),
    ],
)
def test_what_is_idle_at_a_point_is_dropped_there(tmp_path, lake, arguments, runs):
    summary = study(tmp_path, lake, **arguments)
    assert len(RUNS) == len(set(column(summary, "return"))) == runs


@quick
@pytest.mark.slow
def test_a_hyperparameter_goes_to_the_algorithms_that_take_it(tmp_path):
    pytest.importorskip("stable_baselines3")
    more = {"hyperparameters": {"clip_range": 0.1}, "learner": None, "steps": 8, "n_envs": 2}
    study(tmp_path, vary={"algorithm": ["ppo", "dqn"]}, **more)
    dqn, ppo = (run["hyperparameters"] for run in settings_of(tmp_path).values())
    assert (dqn.get("clip_range"), ppo["clip_range"]) == (None, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {"miror_prob": [0, 1]}}, "'miror_prob'.*mirror_prob"),
        ({"vary": {"Wind.porb": [0, 1]}, "layers": [Wind]}, "'Wind.porb'.*Wind.prob"),
        ({"vary": {"prob": [0.1, 0.2]}, "lake": stack(["Wind", "MirrorIce"])}, "several layers"),
        ({"vary": {"mirror_prob": [0, 1]}, "lake": stack(["Wind"])}, "hand-built"),
        ({"vary": {"mirror_prob": [0, 2]}}, "mirror_prob"),
        ({"vary": {"mirror_prob": [0.3, 0.3]}}, "no two"),
        ({"vary": {"mirror_prob": 0.3}}, "a list"),
        ({"vary": {"goals": ["shared", "consumed"]}}, "number of agents"),
        ({"vary": {"slippery_success_rate": [0.5, 0.9]}}, "no effect"),
        ({"vary": {"tree_prob": [0, 0.2]}, "lake": {"terrain": "maze"}}, "no effect"),
        ({"vary": {"fog_radius": [0, 1]}}, "no effect"),
        ({"add": [Wind], "lake": {"tree_prob": 0.2, "terrain": "maze"}}, "tree_prob.*no effect"),
        ({"add": [Wind], "lake": {"slippery_success_rate": 0.8}}, "success_rate.*no effect"),
        ({"vary": {"coin_count": [0, 2]}, "lake": {"fixed_map": ["SCG"], **COSTLY}}, "no effect"),
        ({"vary": {"mirror_prob": [0, 0.3]}, "remove": ["Sleighs"]}, "unknown layer"),
        ({"vary": {"lean": range(10**9)}}, "at most 10,000"),
        ({"add": [Wind], "seeds": 10**9}, "seeds"),
        ({"add": [Wind], "seeds": 5001}, "seeds x variants"),
        ({"add": [Wind], "test_maps": 10**9}, "test_maps"),
        ({"add": [Wind], "test_maps": 10**6, "seeds": 6}, "seeds x variants x test_maps"),
        ({"add": [Wind], "steps": 10**13}, "steps"),
        ({"add": [Wind], "hyperparameters": {"laen": 1}}, "'laen'.*lean"),
        ({"add": [Wind], "n_envs": 4}, "leave them out"),
        ({"add": [Wind], "learner": "ppo"}, "a function of"),
        ({"add": [Wind], "learner": lambda env: None}, "a function of"),
        ({"add": [Wind], "learner": lambda *_: None}, "must return a policy"),
        ({"add": [Wind], "learner": lambda *_: lambda seen: 7}, "cannot be scored"),
    ],
)
def test_a_refused_study_names_the_cause_and_leaves_nothing(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        study(tmp_path / "study", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@quick
def test_a_study_grows_and_loses_no_report(tmp_path):
    def grown(probs, **more):
        RUNS.clear()
        study(tmp_path, vary={"mirror_prob": probs}, **{"steps": 10, **more})
        return RUNS, len(rows(tmp_path / "results.csv")) // 6

    assert grown([0, 0.3]) == ([(0, 10)] * 2, 2)
    assert grown([0, 0.3], seeds=2) == ([(1, 10)] * 2, 4)
    assert grown([0.0, 0.3, 0.6], seeds=2) == ([(0, 10), (1, 10)], 6)
    with pytest.warns(UserWarning, match="cover more runs"):
        assert grown([0, 0.3]) == ([], 6)
    assert grown([0, 0.3], steps=20) == ([(0, 20)] * 2, 2)
    assert len(rows(tmp_path / "earlier" / "1" / "results.csv")) == 6 * 6
    assert len(settings_of(tmp_path)) == 8
    RUNS.clear()
    assert len(study(tmp_path, vary={"steps": [10, 20], "mirror_prob": [0, 0.3]})) == 4
    assert RUNS == []


@pytest.mark.slow
@quick
def test_layers_with_like_names_keep_their_own_scores(tmp_path):
    def paying(label, pay):
        class Pay(pfl.Layer):
            name = label

            def dynamics(self, lakes, tables):
                tables.reward[lakes.where("H")] = pay

        return Pay

    pays = {"Pay+": 1, "Pay-": -1, "Pay*": -2, "pay-": -3}
    _, *others = study(tmp_path, add=[paying(*pair) for pair in pays.items()])
    gains = np.array(column(others, "return_difference"))
    assert gains / gains[0] == pytest.approx(list(pays.values()))
    assert len({name.casefold() for name in settings_of(tmp_path)}) == 5


@quick
def test_a_learner_that_raises_is_named_and_finished_runs_stay(tmp_path):
    def fragile(make_env, seed, steps):
        return [leaning(make_env, seed, steps)][seed]

    message = r"fragile raised IndexError.*test_sweeps.py, line \d+.*'base, seed 1'"
    with pytest.raises(RuntimeError, match=message):
        study(tmp_path, add=[Wind], learner=fragile, seeds=2)
    RUNS.clear()
    study(tmp_path, add=[Wind], learner=fragile)
    assert RUNS == []


@quick
def test_a_study_in_progress_keeps_others_out(tmp_path):
    folder = str(tmp_path)

    def intruder(*arguments):
        with pytest.raises(RuntimeError, match="in use by another job"):
            study(folder, add=[Wind])
        return leaning(*arguments)

    study(folder, add=[Wind], learner=intruder)
    assert len(RUNS) == 2


@quick
def test_the_stateful_layers_go_in_turn_and_stay_paired(tmp_path):
    lake = {"key_and_door": True, "coin_count": 1, "coin_reward": 0.5, "thin_ice_count": 1}
    found = {row["variant"]: row for row in study(tmp_path, lake)}
    assert set(found) == {"base", "without KeyAndDoor", "without Coins", "without ThinIce"}
    assert found["without Coins"]["best_return"] == pytest.approx(1)
    assert found["base"]["best_return"] > 1.3
    assert found["without KeyAndDoor"]["difference"] > 0
    assert found["without ThinIce"]["unpaired_lakes"] == 0


@pytest.mark.slow
@quick
def test_layers_of_chance_and_of_success_are_features_too(tmp_path):
    summary = study(tmp_path, {"coin_count": 1}, layers=[CrackingIce, AllCoins], remove=None)
    names = {row["variant"].removeprefix("without ") for row in summary}
    assert names >= {"CrackingIce", "AllCoins"}


@quick
@pytest.mark.slow
def test_the_tabular_example_learns_and_repeats(tmp_path):
    arguments = {"learner": q_learning, "vary": {"steps": [1, 20_000]}, "test_maps": 20}
    untrained, trained = study(tmp_path / "a", **arguments)
    assert trained["success"] > untrained["success"] + 0.15
    assert untrained["success"] == pytest.approx(untrained["random_success"], abs=0.02)
    short = arguments | {"vary": {"steps": [100, 200]}, "test_maps": 2}
    assert study(tmp_path / "b", **short) == study(tmp_path / "c", **short)
    curve = rows(tmp_path / "a" / "runs" / "steps=20000-seed0" / "curve.csv")
    assert column(curve, "success") == column(curve, "return")  # a goal pays 1
    assert int(curve[-1]["steps"]) > 19_000


@pytest.mark.slow
def test_the_command_sweeps_a_learners_argument_and_draws_it(tmp_path):
    learner = f"{ROOT / 'examples' / 'q_learning.py'}:q_learning"
    options = "--vary rate=1/10,0.5 --steps 300 --seeds 1 --test-maps 3 --workers 1"
    arguments = ["ablate", "--out", str(tmp_path), "--learner", learner, *options.split()]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert all(word in output for word in ("rate=0.1", "Return", "Regret"))
    for name in ("differences", "curves", "sweep"):
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@quick
def test_a_study_says_which_scores_are_sampled(tmp_path):
    clear, foggy = study(tmp_path, vary={"observe_fog": [False, True]})
    assert clear["method"] == "exact"
    assert foggy["method"].startswith("sampled")
    assert column(rows(tmp_path / "summary.csv"), "method") == ["exact", foggy["method"]]
