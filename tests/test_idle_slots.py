"""`SkipIdleSlots` over several calls of `learn`."""

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")
from stable_baselines3 import PPO

from pfl.sb3 import SkipIdleSlots, make_shared_vec_env

pytestmark = pytest.mark.slow


def samples(model):
    return np.concatenate([batch.observations.ravel() for batch in model.rollout_buffer.get(64)])


def test_its_marks_last_for_one_rollout():
    envs = make_shared_vec_env(16, 0, fixed_map=["HSFG"], max_cycles=99)  # idle on tile 0 or 3
    model = PPO("MlpPolicy", envs, n_steps=4, n_epochs=1, seed=0).learn(256, SkipIdleSlots())
    for resets in (False, True):
        model.learn(128, SkipIdleSlots(), reset_num_timesteps=resets)
        playing = np.isin(model.rollout_buffer.observations, [1, 2])
        assert set(samples(model)) == {1, 2}
        assert len(samples(model)) == playing.sum() < 128
    model.learn(128)
    assert len(samples(model)) == 128
