import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text.frozen_lake import MAPS
from gymnasium.utils.env_checker import check_env

import pfl
from pfl import DOWN, LEFT, RIGHT, UP, LakeEnv
from tests.support import EVERYTHING, LAYERS, OBSERVERS, make, play, stack


@pytest.mark.parametrize("slippery", [False, True])
@pytest.mark.parametrize("name", ["4x4", "8x8"])
def test_replays_gymnasium(name, slippery):
    theirs = gym.make("FrozenLake-v1", map_name=name, is_slippery=slippery, max_episode_steps=200)
    ours = make(fixed_map=MAPS[name], is_slippery=slippery)
    for seed in range(3):
        expected = [event[:-1] for event in play(theirs, 1500, seed)]
        assert [event[:-1] for event in play(ours, 1500, seed)] == expected
    assert ours.unwrapped.P == theirs.unwrapped.P
    assert (ours.unwrapped.desc == theirs.unwrapped.desc).all()


def test_replays_gymnasium_with_several_starts():
    board = ["SFS", "FHF", "SFG"]
    theirs = gym.make("FrozenLake-v1", desc=board, success_rate=0.8, max_episode_steps=200)
    ours = make(fixed_map=board, is_slippery=True, slippery_success_rate=0.8)
    assert [e[:-1] for e in play(ours, 900)] == [e[:-1] for e in play(theirs, 900)]
    assert (ours.unwrapped.initial_state_distrib == theirs.unwrapped.initial_state_distrib).all()


def test_terminal_states_hold_and_pay_nothing():
    env = LakeEnv(fixed_map=["SG"])
    env.reset()
    assert env.step(RIGHT) == (1, 1.0, True, False, {})
    assert env.step(LEFT) == (1, 0.0, True, False, {})


def test_trees_and_edges_are_bumps():
    env = LakeEnv(fixed_map=["STF", "FFG"])
    env.reset()
    assert [env.step(a)[0] for a in (RIGHT, UP, LEFT, DOWN)] == [0, 0, 0, 3]


def test_state_is_settable():
    env = LakeEnv(fixed_map=["SFFG"])
    env.reset()
    env.s = np.int64(2)
    assert env.step(RIGHT)[:3] == (3, 1.0, True)
    with pytest.raises(ValueError, match="s must be"):
        env.s = 4


@pytest.mark.slow
def test_actions_of_every_integer_kind():
    torch = pytest.importorskip("torch")
    env = LakeEnv(fixed_map=["SFFFFG"])
    env.reset()
    assert [env.step(a)[0] for a in (2, np.uint8(2), np.array(2), torch.tensor(2))] == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize("action", [-1, 4, 1.5, "1", None, [1], np.array([1, 2])])
def test_a_bad_action_changes_nothing(action):
    env, twin = make(**EVERYTHING), make(**EVERYTHING)
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match="action must be 0"):
        env.step(action)
    np.testing.assert_equal(play(env, reset=False), play(twin, reset=False))


def test_step_needs_a_reset_even_after_a_look_at_the_lake():
    env = LakeEnv(map_seed=0)
    assert len(env.P) == 64
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_reset_options_walk_the_catalogue():
    env, numbers, boards = LakeEnv(map_seed=0), [], []
    again = {"regenerate_map": True}
    for options in (again, again, None, {"map_index": 7}, again, {"map_index": 1}):
        env.reset(seed=len(numbers), options=options)
        numbers.append(env.map_index)
        boards.append(env.lake.board)
    assert numbers == [0, 1, 1, 7, 8, 1]
    assert boards[1] == boards[2] == boards[5]
    assert len(set(boards)) == 4


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"regenerate": True}, "did you mean 'regenerate_map'"),
        ({}, {"map_index": -1}, "map_index"),
        ({}, {"map_index": 1, "regenerate_map": True}, "both"),
        ({}, {"regenerate_map": "False"}, "True or False"),
        ({"fixed_map": ["SG"]}, {"map_index": 0}, "fixed_map"),
        ({"fixed_map": ["SG"]}, {"regenerate_map": True}, "fixed_map"),
    ],
)
def test_bad_reset_options(settings, options, message):
    with pytest.raises(ValueError, match=message):
        LakeEnv(**settings).reset(options=options)


def test_a_picked_seed_can_be_used_again():
    env = LakeEnv()
    assert LakeEnv(map_seed=env.map_seed).lake == env.lake
    assert LakeEnv().map_seed != env.map_seed
    assert LakeEnv(map_seed=0).map_seed == 0
    assert (
        len({LakeEnv(map_seed=seed).lake for seed in (0, 1, -1, 2**64, 2**64 - 1, -(2**70))}) == 6
    )


def test_assigning_a_generator_discards_uniforms_drawn_ahead():
    env, runs = make(fixed_map=MAPS["8x8"], is_slippery=True), []
    for seed in (1, 2):
        env.reset(seed=seed)
        env.np_random = np.random.default_rng(5)
        runs.append(play(env, reset=False))
    assert runs[0] == runs[1]


def test_the_lake_is_immutable():
    lake = make(**EVERYTHING).unwrapped.lake
    with pytest.raises(AttributeError):
        lake.board = ()
    for array in (lake.desc, lake.tables.reward, lake.data["goal_rewards"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.slow
@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped")
@pytest.mark.parametrize("names", [[], *([name] for name in {**LAYERS, **OBSERVERS})], ids=str)
def test_check_env_on_each_layer(names):
    check_env(stack(names, render_mode="rgb_array"))


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped")
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"regenerate_on_reset": True},
        {"permute_obs": False, "observation": "grid", "observe_fog": True},
        {"permute_obs": False, "observation": "egocentric", "observe_fog": True},
    ],
    ids=str,
)
def test_check_env_on_the_preset(more):
    check_env(make(**EVERYTHING | more, render_mode="rgb_array"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: stack(LAYERS, width=9, hole_prob=0.1, max_episode_steps=9),
        lambda: LAYERS["Wind"](make(**EVERYTHING, max_episode_steps=9)),
        lambda: make(fixed_map=make(**EVERYTHING).unwrapped.lake.blueprint(), emit_map=True),
    ],
)
def test_spec_survives_json(build):
    env = build()
    np.testing.assert_equal(play(gym.make(EnvSpec.from_json(env.spec.to_json()))), play(env))


@pytest.mark.slow
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("steps", [None, 0, 7, 300])
@pytest.mark.parametrize("mode", ["rgb_array", "ansi", "human"])
def test_copies_continue_identically(clone, steps, mode):
    env = stack(LAYERS, render_mode=mode, width=7, height=7, max_border=1)
    if steps is not None:
        play(env, steps if mode != "human" else min(steps, 7))
    twin = clone(env)
    expected = play(env, 30, reset=steps is None)
    np.testing.assert_equal(play(twin, 30, reset=steps is None), expected)


def test_a_core_can_be_copied_without_its_wrappers():
    core = make(**EVERYTHING).unwrapped
    core.reset(seed=0)
    twin = pickle.loads(pickle.dumps(core))
    np.testing.assert_equal(play(twin, reset=False), play(core, reset=False))
    lake = pickle.loads(pickle.dumps(core.lake))
    assert lake == core.lake
    assert not lake.tables.reward.flags.writeable


def test_frozen_lake_names_reach_through_the_stack():
    env = make(**EVERYTHING)
    env.reset()
    assert env.get_wrapper_attr("P") is env.unwrapped.P
    rewards = [r for row in env.unwrapped.P.values() for a in row.values() for _, _, r, _ in a]
    assert env.unwrapped.reward_range == (-0.5, 1.0)
    assert min(rewards) == -0.5
    assert pfl.LakeEnv().reward_range == (0.0, 1.0)
