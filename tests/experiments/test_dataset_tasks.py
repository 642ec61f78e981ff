"""Datasets of trials, of Dict observations, and of layers with chance."""

import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

minari, pq = pytest.importorskip("minari"), pytest.importorskip("pyarrow.parquet")
from examples.all_coins import AllCoins
from examples.bandit_goals import BanditGoals
from examples.cracking_ice import CrackingIce
from examples.goal_conditioned import CANVAS, GoalConditioned
from examples.noisy_tv import NoisyTV
from pfl.cli import app
from pfl.core.model.observations import each
from pfl.experiments import collect
from pfl.oracle import WithMemory
from pfl.wrappers import Trials
from tests.support import make

FRESH = {"regenerate_on_reset": True, "max_episode_steps": 6}
FOGGY = FRESH | {"observation": "egocentric", "observe_fog": True, "observe_last_step": True}
CORRIDOR = {"fixed_map": ["SFG"], "max_episode_steps": 4}


@pytest.fixture
def dataset(tmp_path):
    def collected(lake, **options):
        folder = collect("a-v0", lake, root=tmp_path, progress=False, **{"steps": 80} | options)
        return minari.MinariDataset(folder / "data")

    return collected


@pytest.fixture
def table(tmp_path):
    def collected(lake, name="a", **options):
        options = {"steps": 80, "format": "parquet", "root": tmp_path, **options}
        return pq.read_table(collect(name, lake, progress=False, **options) / "steps")

    return collected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lake", "options"),
    [
        (FOGGY | {"regenerate_on_reset": 2, "is_slippery": True}, {"trial_episodes": 3}),
        (FRESH | CANVAS, {"layers": [GoalConditioned]}),
        (
            FRESH | CANVAS | {"observe_last_step": True},
            {"layers": [GoalConditioned], "trial_episodes": 2},
        ),
        (FRESH, {"layers": [CrackingIce]}),
        ({"fixed_map": ["GSG"]}, {"layers": [BanditGoals], "steps": 20}),
        (FRESH, {"layers": [NoisyTV]}),
        (FRESH | {"coin_count": 1, "emit_action_mask": True}, {"layers": [AllCoins]}),
    ],
)
def test_each_episode_replays_alone(dataset, lake, options):
    stored = dataset(lake, **options)
    env = stored.recover_environment()
    for episode in reversed(list(stored)):
        (about,) = stored.storage.get_episode_metadata([episode.id])
        seen, info = env.reset(seed=about["seed"], options=about.get("options"))
        observations, rewards, ends, _, infos = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_equal(
            episode.observations, each(lambda *all: np.array(all), seen, *observations)
        )
        assert (episode.rewards.tolist(), episode.terminations.tolist()) == ([*rewards], [*ends])
        for name in info:
            np.testing.assert_allclose(episode.infos[name], [i[name] for i in (info, *infos)])


def test_a_trial_is_one_episode_with_a_step_between_its_parts(table):
    steps = table(CORRIDOR, behaviour="expert", trial_episodes=2, steps=6).to_pydict()
    assert steps["episode"] == [0, 0, 0, 0, 0, 1]
    assert steps["observation"] == [0, 1, 2, 0, 1, 0]
    assert steps["reward"] == [0, 1, 0, 0, 1, 0]
    assert steps["episode_in_trial"] == [0, 0, 0, 1, 1, 0]
    assert steps["episode_over"] == [False, False, True, False, False, False]
    assert steps["terminated"] == [False] * 4 + [True, False]
    assert steps["truncated"] == [False] * 5 + [True]


def test_the_command_and_a_stack_of_trials_give_the_same(table, tmp_path):
    (tmp_path / "lake.json").write_text(json.dumps(CORRIDOR))
    command = "collect b --format parquet --steps 80 --trial-episodes 3"
    files = ["--config", str(tmp_path / "lake.json"), "--out", str(tmp_path)]
    CliRunner().invoke(app, [*command.split(), *files], catch_exceptions=False)
    steps = pq.read_table(tmp_path / "b" / "steps")
    assert steps.equals(table(Trials(make(**CORRIDOR), 3)))
    assert max(steps["episode_in_trial"].to_pylist()) == 2
    with pytest.raises(ValueError, match="trial_episodes was 3, now 2"):
        table(CORRIDOR, "b", trial_episodes=2)


def test_a_behaviours_memory_lasts_for_the_trial(table):
    def counting():
        moves = itertools.cycle([0, 1, 3])
        return lambda seen: next(moves)

    steps = table(CORRIDOR, behaviour=WithMemory(counting), trial_episodes=2).to_pydict()
    assert steps["action"] == [[0, 1, 3][step % 3] for step in steps["step"]]
    assert max(steps["step"]) == 8


def test_lake_ramp_rises_within_a_trial(table):
    rows = table(CORRIDOR, behaviour="lake-ramp", trial_episodes=2, steps=1000).to_pylist()
    moves = [(row["episode_in_trial"], row["action"]) for row in rows if not row["episode_over"]]
    rightward = [np.mean([action == 2 for n, action in moves if n == part]) for part in (0, 1)]
    assert rightward == [pytest.approx(0.25, abs=0.08), 1]
    assert {row["expertise"] for row in rows} == {0.5}


def test_parquet_holds_a_dict_as_a_struct(table, dataset):
    def toward_the_goal(seen):
        return 2 if seen["goal"][1] > seen["agent"][1] else 0

    options = {"layers": [GoalConditioned], "behaviour": toward_the_goal}
    steps = table(FRESH | CANVAS, **options)
    assert json.loads(steps.schema.metadata[b"observation_shape"]) == {"agent": [2], "goal": [2]}
    rows = steps.to_pylist()
    assert [row["action"] for row in rows] == [toward_the_goal(row["observation"]) for row in rows]
    assert {row["action"] for row in rows} == {0, 2}
    for key in ("agent", "goal"):
        after = np.concatenate(
            [e.observations[key][1:] for e in dataset(FRESH | CANVAS, **options)]
        )
        assert [row["next_observation"][key] for row in rows] == after.tolist()


@pytest.mark.slow
def test_models_of_dicts_and_of_masks_can_be_the_behaviour(table):
    contrib = pytest.importorskip("sb3_contrib")
    lake = FRESH | CANVAS | {"emit_action_mask": True}
    env = GoalConditioned(gym.make("Procedural-FrozenLake-v1", **lake))
    model = contrib.MaskablePPO("MultiInputPolicy", env, seed=0)
    rows = table(lake, layers=[GoalConditioned], behaviour=model).to_pylist()
    assert all(row["action_mask"][row["action"]] for row in rows)
    assert sum(0 in row["action_mask"] for row in rows) > 20
