import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pfl
from pfl import LEFT, RIGHT, UP, oracle, shared_lake_v0
from pfl import wrappers as w
from pfl.wrappers import Trials
from tests.support import make
from tests.test_vector import comparable

META = {"map_seed": 0, "regenerate_on_reset": True, "permute_actions": True, "coin_count": 1}
META |= {"observation": "window", "observe_fog": True, "observe_last_step": True}


def test_the_steps_of_a_trial():
    env = Trials(make(fixed_map=["HSG"], max_episode_steps=2, step_reward=-0.5), 3)
    assert env.reset() == (1, {"episode_over": False, "episode_in_trial": 0})
    steps = [env.step(action) for action in (RIGHT, LEFT, UP, UP, LEFT, LEFT)]
    assert [step[:4] for step in steps] == [
        (2, 1, False, False),
        (1, 0, False, False),
        (1, -0.5, False, False),
        (1, -0.5, False, False),  # out of time
        (1, 0, False, False),
        (0, 0, True, False),
    ]
    assert [step[4]["episode_over"] for step in steps] == [True, False, False, True, False, True]
    assert [step[4]["episode_in_trial"] for step in steps] == [0, 1, 1, 1, 2, 2]
    assert env.wins == [True, False, False]


def test_the_fog_stays_for_a_trial_and_modes_start_again():
    env = Trials(make(fixed_map=["SCG"], observation="window", observe_fog=True), 2)

    def row(seen):
        return bytes(seen[2, 2:]).decode()

    assert row(env.reset()[0]) == "S??"
    assert [row(env.step(RIGHT)[0]) for _ in range(3)][-1] == "SCG"
    assert env.step(RIGHT)[1] == 0.1
    assert row(env.reset()[0]) == "S??"


def test_regeneration_counts_trials_and_settings_wait_for_the_next():
    env, plain = (
        Trials(make(**META | {"regenerate_on_reset": 2}, max_episode_steps=1), 3),
        make(**META | {"regenerate_on_reset": 2}),
    )
    for trial in range(5):
        env.reset(seed=None if trial else 0), plain.reset(seed=None if trial else 0)
        for one in (env, plain):
            one.set_wrapper_attr("hole_prob", 0.05 * trial)
        while not env.step(0)[2]:
            assert env.unwrapped.lake == plain.unwrapped.lake


def test_the_sixth_value_is_1_when_an_episode_has_just_ended():
    env = Trials(make(fixed_map=["SG"], observe_last_step=True), 2)
    seen = [env.reset()[0], env.step(RIGHT)[0], env.step(UP)[0]]
    assert [one[2:].tolist() for one in seen] == [[0] * 6, [0, 0, 1, 0, 1, 1], [0] * 6]
    assert all(one in env.observation_space for one in seen)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_it_passes_gymnasiums_checker_and_is_rebuilt_from_its_spec():
    env = Trials(make(**META), 2)
    check_env(env, skip_render_check=True)
    assert gym.make(env.spec).episodes == 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_env_equals_single_ones(mode):
    def stack():
        return Trials(make(**META, max_episode_steps=5, emit_q_star=True), 3)

    native, sync = pfl.vectorize(stack(), 4, mode), SyncVectorEnv([stack] * 4, autoreset_mode=mode)
    assert native.observation_space == sync.observation_space
    assert comparable(native.reset(seed=0)) == comparable(sync.reset(seed=0))
    trials = 0
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(60, 4))):
        if step == 25:
            native.set_attr("hole_prob", 0.05), sync.set_attr("hole_prob", 0.05)
        ours = native.step(actions)
        assert comparable(ours) == comparable(sync.step(actions))
        trials += ours[2].sum()
        if mode is AutoresetMode.DISABLED and ours[2].any():
            results = [envs.reset(options={"reset_mask": ours[2]}) for envs in (native, sync)]
            assert comparable(results[0]) == comparable(results[1])
    assert trials >= 12


@pytest.mark.slow
def test_sb3_is_told_the_share_of_a_trials_episodes_that_were_won():
    envs = pytest.importorskip("pfl.sb3").make_vec_env(1, stack=Trials(make(fixed_map=["HSG"]), 2))
    envs.reset()
    for actions, share in (((RIGHT, UP, LEFT), 0.5), ((RIGHT, UP, RIGHT), 1)):
        *_, done, [info] = [envs.step([action]) for action in actions][-1]
        assert (done[0], info["is_success"], info["episode"]["r"]) == (True, share, 2 * share)


class Learner:
    """Tries left first, and goes right once it has fallen."""

    def __init__(self):
        self.action = LEFT

    def __call__(self, seen):
        if np.ravel(seen)[-1] == 0:
            self.action = RIGHT
        return self.action


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: gym.wrappers.FrameStackObservation(env, 2)]
)
def test_an_agents_memory_lasts_for_the_trial(wrap):
    env = wrap(Trials(make(fixed_map=["HSG"]), 3))
    result = oracle.evaluate(oracle.WithMemory(Learner), env, episodes=5)
    assert result.by_episode.tolist() == result.summary()["by_episode"] == [0, 1, 1]
    assert (result.success[0], result.returns[0], result.best_return[0]) == pytest.approx(
        (2 / 3, 2, 3)
    )


def test_a_memoryless_policy_is_scored_exactly_as_it_plays():
    env, policy = (
        Trials(make(map_seed=0, mirror_prob=0.3, max_episode_steps=30), 3),
        np.full((64, 4), 0.25),
    )
    exact, played = (oracle.evaluate(policy, env, 3, sampled=s, episodes=1500) for s in (0, 1))
    assert exact.exact
    assert exact.returns == pytest.approx(3 * exact.success)
    assert played.returns == pytest.approx(exact.returns, abs=0.07)
    assert played.by_episode == pytest.approx(exact.by_episode, abs=0.025)


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="Trials"):
        shared_lake_v0.parallel_env(stack=Trials(make(), 2))
    with pytest.raises(ValueError, match="put Trials outside it"):
        pfl.vectorize(gym.wrappers.TimeLimit(Trials(pfl.LakeEnv(), 2), 9), 2)
    with pytest.raises(ValueError, match="Put Trials outside"):
        w.EmitMap(Trials(make(), 2))
    with pytest.raises(ValueError, match="already in this stack"):
        Trials(Trials(make(), 2), 2)
    with pytest.raises(ValueError, match="episodes must be"):
        Trials(make(), 0)
