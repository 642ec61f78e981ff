import gymnasium as gym
import numpy as np
import pytest

import pfl
from pfl import shared_lake_v0
from tests.support import PRESET, make

LAKE = {"map_seed": 0, "permute_actions": True, "max_episode_steps": 4}


def sb3(name, **settings):
    return getattr(pytest.importorskip("pfl.sb3"), name)(2, 0, **settings)


@pytest.mark.parametrize(
    "build",
    [
        lambda **more: gym.make_vec(PRESET, 2, **LAKE, **more),
        lambda **more: shared_lake_v0.vector_env(2, map_seed=0, **more),
        lambda **more: shared_lake_v0.parallel_env(2, map_seed=0, **more),
        pytest.param(lambda **more: sb3("make_vec_env", **LAKE, **more), marks=pytest.mark.slow),
    ],
)
def test_a_render_mode_can_be_assigned(build):
    late, early = build(), build(render_mode="rgb_array")
    late.render_mode = "rgb_array"
    late.reset(), early.reset()
    assert np.array(late.render()).shape[-1] == 3
    np.testing.assert_equal(late.render(), early.render())
    with pytest.raises(ValueError, match="render_mode"):
        late.render_mode = "rgb"


@pytest.mark.parametrize("mode", ["rgb_array_list", "ansi_list"])
def test_frames_are_collected_as_gymnasiums_vector_envs_do(mode):
    natives = (
        gym.make_vec(PRESET, 2, render_mode=mode, **LAKE),
        pfl.vectorize(make(render_mode=mode, **LAKE), 2),
    )
    sync = gym.make_vec(PRESET, 2, "sync", render_mode=mode, **LAKE)
    for envs in (*natives, sync):
        envs.reset(seed=0)
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(9, 2))):
        for envs in (*natives, sync):
            envs.step(actions)
        if step % 3 == 2:
            expected = sync.render()
            assert expected[0]
            for envs in natives:
                np.testing.assert_equal(envs.render(), expected)
