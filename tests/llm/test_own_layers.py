"""Layers with chance and their own idea of success, in words."""

import runpy

import gymnasium as gym
import pytest
from scipy.stats import binomtest

import pfl
from pfl.llm import Task, TextLake, evaluate
from tests.support import ROOT


def example(file, name):
    return runpy.run_path(ROOT / "examples" / f"{file}.py")[name]


def played(env, *replies):
    text = TextLake(env)
    text.reset(seed=0)
    return text, [text.step(reply) for reply in replies][-1]


def test_a_goal_is_a_win_only_if_the_layer_says_so():
    def stack():
        coins = pfl.wrappers.Coins(pfl.LakeEnv(fixed_map=["CSG"]))
        return example("all_coins", "AllCoins")(coins)

    env, (text, _, terminated, _, info) = played(stack(), "Right")
    assert (env.terminate_reason, terminated, info["won"]) == ("ended", True, False)
    assert text.endswith("without a win.")
    assert "pays 0." not in env.system_prompt.replace("pays 0.1", "")
    assert played(stack(), "Left", "Right", "Right")[0].terminate_reason == "success"


def test_a_move_that_ends_the_game_is_no_hole():
    lake = example("cracking_ice", "CrackingIce")(pfl.LakeEnv(fixed_map=["S%G"]), risk=1 - 1e-9)
    assert played(lake, "Right")[0].terminate_reason == "ended"


def test_the_yardsticks_know_of_events():
    class Thin(pfl.Layer):
        """Each move may be the last."""

        event_count = 2

        def event_chances(self, lakes, moves):
            return [0.25, 0.75]

        def move_ends(self, lakes, moves):
            return moves.event == 0

    summary = evaluate([Task.from_row({"board": "SFG"})], "expert", samples=60, wrap=Thin)
    assert (summary["best_success"], list(summary["by_path_length"])) == (0.75**2, ["2"])
    assert binomtest(summary["terminate_reasons"]["success"], 60, 0.75**2).pvalue > 0.01


@pytest.mark.parametrize(
    ("file", "name"), [("bandit_goals", "BanditGoals"), ("cliff", "Cliff"), ("noisy_tv", "NoisyTV")]
)
def test_the_expert_wins_under_the_examples(tasks, file, name):
    assert evaluate(tasks[:3], "expert", wrap=example(file, name))["success_rate"] == 1


def test_no_chance_is_called_exact_under_a_wrapper_that_changes_moves(tasks):
    def backwards(env):
        return gym.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space)

    summary = evaluate(tasks[:2], "random", wrap=backwards)
    assert (summary["best_success"], summary["baselines"]["random"]) == (None, None)
    clipped = evaluate(tasks[:2], "random", wrap=lambda env: gym.wrappers.ClipReward(env, 0, 0.5))
    assert clipped["best_success"] == 1
