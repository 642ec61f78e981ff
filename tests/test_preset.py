import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import pfl
from examples.custom_layer import Wind
from pfl import LakeEnv, ProceduralFrozenLakeEnv
from pfl import wrappers as w
from pfl.preset import setting_names
from tests.support import PRESET, make, play

# For each argument: what it needs beside it, and a value that must change what the env does.
EFFECTS = {
    "render_mode": ({}, "rgb_array"),
    "map_seed": ({}, 1),
    "fixed_map": ({}, ["SFFG"]),
    "width": ({}, 9),
    "height": ({}, 9),
    "min_border": ({}, 0),
    "max_border": ({}, 1),
    "shoreline_jaggedness": ({}, 0),
    "hole_prob": ({}, 0.4),
    "tree_prob": ({}, 0.2),
    "mirror_prob": ({}, 0.5),
    "sleigh_pair_count": ({}, 1),
    "start_pos": ({}, 27),
    "start_pos_prob": ({}, 0.1),
    "goal_pos": ({}, 27),
    "goal_pos_prob": ({}, 0.1),
    "min_hops": ({}, 9),
    "max_tries": ({"min_hops": 11}, 1),
    "slippery_success_rate": ({"mirror_prob": 1}, 0.9),
    "goal_reward_low": ({"emit_map": True}, 0.5),
    "goal_reward_high": ({"emit_map": True}, 2),
    "emit_map": ({}, True),
    "emit_q_star": ({}, True),
    "q_star_gamma": ({"emit_q_star": True}, 0.5),
    "permute_obs": ({}, True),
    "permute_actions": ({}, True),
    "fog_of_war": ({}, False),
    "split": ({}, "test"),
    "is_slippery": ({}, True),
    "step_reward": ({}, -0.1),
    "hole_reward": ({}, -1),
    "regenerate_on_reset": ({"regenerate_on_reset": True}, 2),
    "num_maps": ({"regenerate_on_reset": True}, 3),
    "first_map": ({"regenerate_on_reset": True}, 3),
    "observation": ({}, "grid"),
    "key_and_door": ({}, True),
    "coin_count": ({}, 2),
    "coin_reward": ({"coin_count": 4}, 0.5),
    "thin_ice_count": ({}, 2),
    "terrain": ({}, "maze"),
    "observe_last_step": ({}, True),
    "view_radius": ({"observation": "window"}, 3),
    "fog_radius": ({}, 1),
    "maps": ({}, [5]),
    "map_weights": ({"maps": [0, 5]}, [0, 1]),
    "observe_fog": ({"observation": "egocentric"}, True),
}


@pytest.mark.parametrize("name", setting_names())
def test_every_argument_has_an_effect(name):
    def behaviour(settings):
        env = make(**{"map_seed": 0, "render_mode": "ansi", **settings})
        try:
            history = play(env, 80)
            if "fixed_map" not in settings:
                for _ in range(4):
                    env.reset(options={"regenerate_map": True})
                    history += play(env, 20, reset=False)
        except RuntimeError as error:
            return str(error)
        return repr(history)

    base, value = EFFECTS[name]
    assert behaviour(base) == behaviour(base) != behaviour({**base, name: value})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hole_prob": 1.1}, r"hole_prob must be a probability in \[0, 1\], got 1.1"),
        ({"mirror_prob": float("nan")}, "mirror_prob"),
        ({"slippery_success_rate": -1}, "slippery_success_rate"),
        ({"goal_reward_low": 2}, "goal_reward_low must be at most goal_reward_high"),
        ({"step_reward": float("inf")}, "step_reward"),
        ({"q_star_gamma": 0}, "q_star_gamma"),
        ({"start_pos": 64}, "start_pos must be an integer from 0 to 63"),
        ({"goal_pos": (1, 2)}, "not a tuple"),
        ({"width": 1025}, "width"),
        ({"width": 8.5}, "width"),
        ({"min_border": 4}, "2x2"),
        ({"min_border": 2, "max_border": 1}, "min_border"),
        ({"min_hops": 2**20 + 1, "width": 1024, "height": 1024}, "min_hops"),
        ({"max_tries": 0}, "max_tries"),
        ({"map_seed": 0.5}, "map_seed"),
        ({"render_mode": "rgb"}, "render_mode.*'rgb_array'"),
        ({"split": "dev"}, "split"),
        ({"is_slippery": "False"}, "is_slippery must be True or False"),
        ({"sleigh_pair_count": 40}, "sleigh_pair_count"),
        ({"num_maps": 5}, "regenerate_on_reset"),
        ({"observe_fog": True}, "observe_fog"),
        ({"observation": "grid", "permute_obs": True}, "both define the observation"),
        ({"mirror_prb": 0.3}, "did you mean 'mirror_prob'"),
        ({"fixed_map": []}, "empty"),
        ({"fixed_map": ["SF", "G"]}, "ragged"),
        ({"fixed_map": ["FF", "FG"]}, "no start"),
        ({"fixed_map": ["SF", "FF"]}, "no goal"),
        ({"fixed_map": ["SWG"]}, "odd number"),
        ({"fixed_map": ["SG"], "start_pos": 0}, "start_pos.*fixed_map"),
        ({"fixed_map": ["SG"], "split": "test"}, "split.*fixed_map"),
        ({"fixed_map": ["SG"], "regenerate_on_reset": True}, "fixed_map"),
        ({"fixed_map": {"rewards": {}}}, "board"),
        ({"fixed_map": {"board": ["SGG"], "rewards": {1: 1.0}}}, "one entry for each goal"),
        ({"fixed_map": {"board": ["SG"], "rewards": {1: float("nan")}}}, "finite"),
        ({"fixed_map": {"board": ["SWWG"], "sleighs": {"pairs": []}}}, "sleighs"),
        ({"fixed_map": {"board": ["SG"], "sleighs": {"pairs": [[0, 1]]}}}, "sleighs"),
        ({"fixed_map": {"board": ["SG"], "obs_permutation": [0, 0]}}, "obs_permutation"),
        ({"fixed_map": {"board": ["SG"], "action_permutation": [0, 1]}}, "action_permutation"),
    ],
)
def test_bad_arguments_are_refused_at_construction(settings, message):
    with pytest.raises(ValueError, match=message):
        ProceduralFrozenLakeEnv(**settings)


def test_an_unknown_letter_waits_for_reset():
    env = make(fixed_map=["S%", "FG"])
    with pytest.raises(ValueError, match="unknown letter '%' in row 0, column 1"):
        env.reset()
    assert Wind(make(fixed_map=["S>G"])).reset()[0] == 0


def test_an_unsolvable_map_is_accepted_with_a_warning():
    with pytest.warns(UserWarning, match="unsolvable"):
        assert make(fixed_map=["SH", "HG"]).reset()[0] == 0


@pytest.mark.filterwarnings("error")
def test_solvability_counts_warps():
    assert pfl.oracle.best_success(make(fixed_map=["SWTWFG"]), 3) == 1


@pytest.mark.parametrize(
    ("fixed_map", "layer"),
    [
        (["SMG"], "MirrorIce"),
        (["SWWG"], "Sleighs"),
        ({"board": ["SG"], "rewards": {1: 0.5}}, "GoalRewards"),
        ({"board": ["SG"], "obs_permutation": [1, 0]}, "PermuteObservations"),
        ({"board": ["SG"], "action_permutation": [1, 0, 2, 3]}, "PermuteActions"),
    ],
)
def test_a_map_gets_its_layer_from_the_preset_and_names_it_otherwise(fixed_map, layer):
    assert [x.name for x in make(fixed_map=fixed_map, fog_of_war=False).unwrapped.layers] == [layer]
    with pytest.raises(ValueError, match=f"needs the {layer} layer"):
        LakeEnv(fixed_map=fixed_map).reset()


def test_neutral_entries_need_no_layer_and_the_preset_adds_no_tiles():
    blueprint = {"board": ["SFFG"], "rewards": {"3": 1.0}, "sleighs": {"pairs": []}}
    assert w.EmitMap(LakeEnv(fixed_map=blueprint)).reset()[1]["map"]["rewards"] == {3: 1.0}
    env = make(fixed_map=["SFFG"], mirror_prob=1, sleigh_pair_count=1)
    assert env.unwrapped.lake.board == ("SFFG",)
    with pytest.raises(ValueError, match="did you mean 'rewards'"):
        make(fixed_map={"board": ["SG"], "reward": {1: 2}}).reset()


def test_the_class_answers_frozen_lake_names():
    env = ProceduralFrozenLakeEnv(fixed_map=["SFG"], q_star_gamma=0.5, width=np.int32(3))
    env.reset()
    env.s = 1
    assert (env.unwrapped.s, env.nrow, env.ncol, env.lastaction) == (1, 1, 3, None)
    assert env.compute_q_table(max_iter=10, tolerance=1e-3)[0].max() == 0.5
    assert (env.fog_of_war, env.emit_map, env.unwrapped.q_star_gamma) == (True, False, 0.5)


def test_registration():
    pfl.ensure_registered()
    assert gym.spec(pfl.PROCEDURAL_FROZENLAKE_ENV_ID).max_episode_steps == 200
    env = make(render_mode="rgb_array_list")
    env.reset(), env.step(0)
    assert len(env.render()) == 2
    assert gym.make_vec(make(width=5).spec, 2).single_observation_space.n == 40


def test_playing_imports_nothing_but_gymnasium_and_numpy():
    code = (
        f"import sys, gymnasium; env = gymnasium.make('pfl:{PRESET}', render_mode='rgb_array');"
        "env.reset(); env.step(0); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "pfl" in loaded
    assert not loaded & {"pygame", "scipy", "PIL", "pettingzoo", "typer", "rich", "yaml", "torch"}


def test_attributes_can_be_switched_on_a_live_env():
    env = ProceduralFrozenLakeEnv(fixed_map=["SFFG"])
    env.reset(), env.step(pfl.RIGHT)
    env.emit_q_star, env.q_star_gamma, env.unwrapped.fog_of_war = True, 0.5, False
    env.render_mode = "ansi"
    assert env.step(pfl.UP)[4]["q_star"].max() == 0.5
    assert "G" in env.render()
    env.emit_q_star, env.emit_map = False, True
    assert list(Wind(env, prob=0).step(pfl.UP)[4]) == ["map"]
