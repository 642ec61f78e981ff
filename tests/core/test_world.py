import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pfl
from pfl.core.play.step import step
from tests.support import EVERYTHING, LAYERS, layer_names, make, stack


def test_a_world_is_an_immutable_value():
    world = make(**EVERYTHING).unwrapped.world
    assert world == make(**EVERYTHING).unwrapped.world == pickle.loads(pickle.dumps(world))
    assert len({world, make(**EVERYTHING).unwrapped.world}) == 1
    for change in ({"map_seed": 1}, {"mirror_prob": 0.4}, {"width": 9}, {"q_star_gamma": 0.5}):
        assert world != make(**EVERYTHING | change).unwrapped.world
    with pytest.raises(FrozenInstanceError):
        world.map_seed = 1
    world.settings["width"] = 3
    assert world.settings["width"] == 8


def test_wrapping_makes_a_new_world_and_leaves_the_old():
    env = stack([])
    before = env.unwrapped.world
    after = LAYERS["MirrorIce"](env).unwrapped.world
    assert (before.layers, before.lake(3).states("M")) == ((), [])
    assert after.lake(3).states("M")
    env.reset(options={"map_index": 3})
    assert env.unwrapped.lake == after.lake(3)


def test_a_world_of_another_size_is_refused():
    with pytest.raises(ValueError, match="world.shape"):
        pfl.LakeEnv().world = pfl.LakeEnv(width=5).world


@given(layer_names, st.integers(0, 999))
def test_the_scalar_step_equals_the_array_step(names, seed):
    """Every state and action at once, on (state, action) axes, against one step at a time."""
    core = stack([n for n in names if n != "RegenerateOnReset"], map_seed=seed).unwrapped
    core.reset(seed=seed)
    tables, generator = core.lake.tables, np.random.default_rng(seed)
    states, actions = np.meshgrid(np.arange(len(core.P)), np.arange(4), indexing="ij")
    uniforms = np.random.default_rng(seed).random(states.shape)

    def luck(tables, places, actions):
        chances = tables.slip.by_code[tables.tiles.take(places), actions]
        order = (actions[..., None] + np.arange(-1, 3)) % 4
        passed = np.take_along_axis(chances, order, -1).cumsum(-1) <= uniforms[..., None]
        return (actions - 1 + passed.sum(-1)) % 4

    moved = step(tables, 0 * states, states, actions, luck, tables.terminal[0, states])
    core.np_random = generator
    for at in np.ndindex(states.shape):
        core.s = at[0]
        _, reward, terminated, _, _ = core.step(at[1])
        expected = moved.action[at], moved.state[at], moved.reward[at], moved.terminated[at]
        assert (core.lastaction, core.s, reward, terminated) == expected
