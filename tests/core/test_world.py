import gc
import pickle
import weakref
from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pfl
from pfl.core.play.luck import luck_of
from pfl.core.play.state import EpisodeState, step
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
    """Every state and action at once, against one step at a time."""
    core = stack([n for n in names if n != "RegenerateOnReset"], map_seed=seed).unwrapped
    core.reset(seed=seed)
    tables = core.lake.tables
    states, actions = np.divmod(np.arange(4 * core.world.states), 4)
    luck = partial(luck_of, np.random.default_rng(seed).random(len(states)))
    before = EpisodeState(states, tables.terminal[0, states], 0 * states, won=states < 0)
    now, rewards = step(tables, 0 * states, before, actions, luck)
    core.np_random = np.random.default_rng(seed)
    for row, (state, action) in enumerate(zip(states.tolist(), actions.tolist(), strict=True)):
        core.s = state
        _, reward, terminated, _, _ = core.step(action)
        assert (core.s, reward, terminated) == (now.state[row], rewards[row], now.over[row])
        assert before.over[row] or core.won == now.won[row]


@pytest.mark.slow
def test_playing_adds_nothing_to_a_world():
    env = make(**EVERYTHING, regenerate_on_reset=True)
    world = env.unwrapped.world
    size = len(pickle.dumps(world))
    for _ in range(300):
        env.reset()
    assert len(pickle.dumps(world)) < size + 500 < 10_000
    core = weakref.ref(env.unwrapped)
    del env
    gc.collect()
    assert core() is None
    assert world.lake(3) == pickle.loads(pickle.dumps(world)).lake(3)


def test_a_world_keeps_its_own_arguments_and_compares_them_whole():
    class Table(pfl.Layer):
        def __init__(self, env, values):
            super().__init__(env, values=values)

    def world(values):
        return Table(pfl.LakeEnv(map_seed=0), values).unwrapped.world

    values = np.zeros(5000)
    before = world(values)
    values[2500] = 1  # which `repr` leaves out
    assert world(values) != before == world(np.zeros(5000))
    assert not before.layers[0].values.any()


def test_batches_hold_the_lakes_that_are_compiled_alone(monkeypatch):
    monkeypatch.setattr("pfl.core.world.BATCH_STATES", 2 * 4 * 64)  # 2 lakes, and 32 layouts
    world = pfl.wrappers.Coins(pfl.LakeEnv(map_seed=0), count=2).unwrapped.world
    numbers = np.arange(100, 30, -2)
    batches = list(world.batches(numbers))
    assert [batch.tolist() for batch, _ in batches] == [
        numbers[first : first + 2].tolist() for first in range(0, 35, 2)
    ]
    parts = zip(*(lakes.arrays() for _, lakes in batches), strict=True)
    for part, whole in zip(parts, world.compile(numbers).arrays(), strict=True):
        assert np.array_equal(np.concatenate(part), whole)
