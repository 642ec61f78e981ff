"""A seed means the same in every env of a batch, in a spec, and whatever was played before."""

import gymnasium as gym
import numpy as np
import pytest

import pfl
from pfl import shared_lake_v0
from pfl import wrappers as w
from tests.forms import episodes, every_form
from tests.support import PRESET, make, play


@every_form
@pytest.mark.parametrize("chosen", [{"num_maps": 3}, {"maps": [0, 1, 2]}])
def test_numbered_lakes_are_those_of_seed_0_unless_one_is_given(form, chosen):
    met = {lake for _, lake in episodes(form(w.RegenerateOnReset(pfl.LakeEnv(), **chosen)), 12)}
    assert met == {pfl.LakeEnv(map_seed=0).world.lake(number) for number in range(3)}


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_sixteen_envs_share_their_ten_lakes(mode):
    envs = gym.make_vec(PRESET, 16, mode, regenerate_on_reset=True, num_maps=10)
    met = set()
    for seed in range(0, 160, 16):
        envs.reset(seed=seed)
        met.update(envs.get_attr("lake"))
    assert len(met) == 10


@every_form
def test_numbers_that_are_listed_later_mean_the_same_for_all(form):
    running = form(w.RegenerateOnReset(pfl.LakeEnv()))
    running.set_maps([5])
    assert {lake for _, lake in episodes(running, 3)} == {pfl.LakeEnv(map_seed=0).world.lake(5)}


def test_a_drawn_map_seed_is_in_the_spec():
    read_early = gym.make("pfl/Lake-v1")
    assert read_early.spec.kwargs["map_seed"] == read_early.unwrapped.map_seed
    for env in (make(), w.RegenerateOnReset(read_early, num_maps=5)):
        assert gym.make(env.spec).unwrapped.lake == env.unwrapped.lake
    assert "map_seed" not in gym.spec(PRESET).kwargs
    envs = gym.make_vec(PRESET, 3)
    envs.reset()
    again = [gym.make(spec).unwrapped.lake for spec in envs.get_attr("spec")]
    assert again == list(envs.get_attr("lake"))
    assert len(set(again)) == 3


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shared", [False, True])
def test_a_seeded_reset_does_not_depend_on_what_came_before(seed, shared):
    lake = {"map_seed": 0, "start_pos_prob": 0.1 if shared else 0.03, "regenerate_on_reset": True}
    lake["is_slippery"] = True
    envs = shared_lake_v0.vector_env(2, **lake) if shared else gym.make_vec(PRESET, 2, **lake)
    actions = np.random.default_rng(0).integers(4, size=(30, *envs.action_space.shape))

    def run():
        return [envs.reset(seed=seed)[0], *(envs.step(action)[0] for action in actions)]

    first = run()
    envs.reset(), envs.reset()
    np.testing.assert_equal(run(), first)


def test_a_seed_of_any_size_repeats():
    env = make(map_seed=2**70, regenerate_on_reset=True, is_slippery=True)
    assert play(env, seed=2**40) == play(env, seed=2**40) != play(env, seed=2**40 + 2**32)
