import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import pfl
from examples.custom_layer import Wind
from pfl import LakeEnv, ProceduralFrozenLakeEnv
from pfl import wrappers as w
from pfl.core.wrapped import world_of
from pfl.preset import idle_settings, make_preset, setting_names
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
    "slippery_success_rate": ({"mirror_prob": 1}, 0.9),
    "goal_reward_low": ({"emit_map": True}, 0.5),
    "goal_reward_high": ({"emit_map": True}, 2),
    "emit_map": ({}, True),
    "emit_q_star": ({}, True),
    "emit_action_mask": ({}, True),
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


def test_max_tries_bounds_the_search():
    make(map_seed=0, min_hops=11).reset()
    with pytest.raises(RuntimeError, match="max_tries=1 attempts"):
        make(map_seed=0, min_hops=11, max_tries=1).reset()


@pytest.mark.parametrize("name", [name for name in setting_names() if name != "max_tries"])
def test_every_argument_has_an_effect(name):
    def behaviour(settings):
        env = make(**{"map_seed": 0, "render_mode": "ansi", **settings})
        history = play(env, 80)
        if "fixed_map" not in settings:
            for _ in range(4):
                env.reset(options={"regenerate_map": True})
                history += play(env, 20, reset=False)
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
    env = make(fixed_map=["S~", "FG"])
    with pytest.raises(ValueError, match="unknown letter '~' in row 0, column 1"):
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
    with pytest.warns(UserWarning, match="no effect on a fixed_map"):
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


def test_switches_hold_from_the_next_reset_on():
    env = ProceduralFrozenLakeEnv(fixed_map=["SFFG"], render_mode="ansi")
    env.reset()
    env.emit_q_star, env.q_star_gamma, env.unwrapped.fog_of_war = True, 0.5, False
    assert env.step(pfl.UP)[4] == {}
    assert "G" not in env.render()
    assert env.reset()[1]["q_star"].max() == 0.25
    assert "G" in env.render()


IDLE = [
    ({"slippery_success_rate": 0.8}, "slippery_success_rate"),
    (
        {"fixed_map": {"board": ["SMG"], "success_rate": 0.5}, "slippery_success_rate": 0.8},
        "slippery_success_rate",
    ),
    (
        {"fixed_map": {"board": ["SG"], "rewards": {1: 0.5}}, "goal_reward_high": 2},
        "goal_reward_high",
    ),
    ({"start_pos": 27, "start_pos_prob": 0.1}, "start_pos_prob"),
    ({"terrain": "maze", "tree_prob": 0.1}, "tree_prob"),
    *(
        ({"fixed_map": ["SFG"], name: EFFECTS[name][1]}, name)
        for name in ("mirror_prob", "key_and_door", "terrain", "hole_prob", "width", "min_hops")
    ),
]


@pytest.mark.parametrize(("settings", "name"), IDLE)
def test_a_setting_with_no_effect_is_named(settings, name):
    with pytest.warns(UserWarning, match=f"{name}=.* has no effect") as caught:
        make(**settings)
    assert len(caught) == 1
    assert list(idle_settings(settings)) == [name]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EFFECTS)
def test_a_setting_with_an_effect_is_not_called_idle(name):
    base, value = EFFECTS[name]
    make(**base | {name: value})
    assert idle_settings(base | {name: value}) == {}


@pytest.mark.parametrize(("name", "value"), [("map_name", "4x4"), ("desc", ["SF", "HG"])])
def test_a_frozen_lake_tutorials_call_gets_the_one_that_does_the_same(name, value):
    with pytest.raises(TypeError, match="Here, write") as caught:
        make(**{"desc": None, name: value})
    call = re.search(r"write (gym.make\(.*?is_slippery=True\))", str(caught.value))[1]
    theirs = gym.make("FrozenLake-v1", **{name: value}).unwrapped
    assert eval(call, {"gym": gym, "gymnasium": gym}).unwrapped.P == theirs.P


def test_a_letter_that_the_preset_has_claimed_names_both_layers_and_the_way_out():
    class Candy(pfl.Layer):
        letters = "C"

    with pytest.raises(ValueError, match="Coins and Candy both claim.*stack on pfl.LakeEnv"):
        Candy(make(fixed_map=["SCG"]))
    assert Candy(LakeEnv(fixed_map=["SCG"])).reset()[0] == 0


@pytest.mark.parametrize(
    ("given", "limit"),
    [({}, 200), ({"max_episode_steps": None}, 200), ({"max_episode_steps": -1}, None)],
)
def test_the_time_limit_is_gymnasiums_in_every_form(given, limit):
    def length(step):
        return next((count for count in range(1, 300) if step()), None)

    settings = {"fixed_map": ["SFG"], **given}
    single, envs = make(**settings), gym.make_vec(PRESET, 1, **settings)
    again = gym.make_vec(single.spec, 1)
    single.reset(), envs.reset(), again.reset()
    assert length(lambda: single.step(0)[3]) == limit
    assert length(lambda: envs.step([0])[3][0]) == length(lambda: again.step([0])[3][0]) == limit
    assert world_of(make_preset(**settings)).time_limit == limit  # as `pfl.sb3` builds it
