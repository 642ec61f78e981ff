"""What other people's programs do to an env: edit its model, save its luck, probe its arguments."""

import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest

from tests.support import EVERYTHING, PRESET, make, play


@pytest.mark.parametrize(
    "edit",
    [
        "env.P[0][2] = [(1.0, 2, 5.0, True)]",
        "env.P[0][2][0] = (1.0, 2, 5.0, True)",
        "env.P[0][2].append((0.0, 2, 5.0, True))",
        "env.P[0].update({2: []})",
        "del env.P[1]",
        "env.P = {}",
        "env.desc = env.desc.copy()",
        "env.initial_state_distrib = [0, 1, 0]",
        "env.ncol = 7",
        "env.lake.tables.reward = env.lake.tables.reward + 1",
    ],
)
@pytest.mark.parametrize("unwrapped", [False, True])
def test_an_edit_of_the_model_raises_and_points_to_layers(edit, unwrapped):
    env = make(fixed_map=["SFG"], max_episode_steps=-1)
    env.reset()
    with pytest.raises((TypeError, ValueError, AttributeError), match=r"read-only.*layer"):
        exec(edit, {"env": env.unwrapped if unwrapped else env})
    assert env.unwrapped.P[0][2] == [(1.0, 1, 0.0, False)]


def test_the_models_arrays_are_read_only():
    core = make(fixed_map=["SFG"]).unwrapped
    for array in (core.desc, core.initial_state_distrib):
        with pytest.raises(ValueError, match="read-only"):
            array.flat[0] = array.flat[1]


def test_the_model_reads_like_gymnasiums_and_its_copies_can_be_edited():
    ours = make(fixed_map=["SFG"]).unwrapped
    theirs = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False).unwrapped
    assert ours.P == theirs.P
    assert isinstance(ours.P, dict)
    assert isinstance(ours.P[0][0], list)
    assert json.loads(json.dumps(ours.P))["1"]["2"] == [[1.0, 2, 1.0, True]]
    assert repr(ours.desc) == repr(theirs.desc)
    assert type(ours.desc == b"G") is np.ndarray
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        P, desc = clone((ours.P, ours.desc))
        P[0][2][0], desc[0, 1] = (1.0, 2, 5.0, True), b"H"
    assert ours.P == theirs.P


ICY = {"fixed_map": ["FFFFFFFF"] * 6 + ["SFFFFFFF", "FFFFFFFG"], "is_slippery": True}


@pytest.mark.parametrize("steps_before", [0, 5, 300])
def test_saved_luck_replays(steps_before):
    env, untouched = make(**ICY), make(**ICY)
    play(env, steps_before), play(untouched, steps_before)
    core = env.unwrapped
    luck, state = core.np_random.bit_generator.state, core.s
    first = [env.step(3)[0] for _ in range(9)]
    core.np_random.bit_generator.state, core.s = luck, state
    assert [env.step(3)[0] for _ in range(9)] == first
    assert [untouched.step(3)[0] for _ in range(9)] == first  # looking changed nothing
    assert len(set(first)) > 3


def test_an_assigned_generator_replays():
    env, runs = make(**ICY), []
    generator = np.random.Generator(np.random.MT19937(0))
    env.reset()
    env.np_random, luck = generator, generator.bit_generator.state
    for _ in range(2):
        generator.bit_generator.state = luck
        runs.append(play(env, 20, reset=False))
        env.reset()
    assert runs[0] == runs[1]


def test_saved_luck_replays_in_the_vector_env():
    envs = gym.make_vec(PRESET, 8, **ICY)
    envs.reset(seed=0)
    envs.step([3] * 8)
    luck, states = envs.np_random.bit_generator.state, envs.s
    first = [envs.step([3] * 8)[0].tolist() for _ in range(9)]
    envs.np_random.bit_generator.state, envs.s = luck, states
    assert [envs.step([3] * 8)[0].tolist() for _ in range(9)] == first


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_unknown_argument_is_refused_in_pythons_words_too(error):
    with pytest.raises(error, match="unexpected keyword argument 'frameskip'"):
        make(frameskip=1)


def test_the_blueprint_as_one_string():
    text = make(**EVERYTHING | {"emit_map": "json"}).reset()[1]["map"]
    blueprint = make(**EVERYTHING).reset()[1]["map"]
    assert json.loads(text) == json.loads(json.dumps(blueprint))
    assert make(fixed_map=json.loads(text), emit_map=True).reset()[1]["map"] == blueprint
