"""ObserveLastStep and ObserveAgent, against what the caller did and was paid."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import pfl
from pfl import LEFT, RIGHT, UP, LakeEnv
from pfl import wrappers as w
from pfl.oracle import evaluate
from pfl.shared_lake_v0 import parallel_env
from tests.support import make

OBSERVERS = [
    lambda env: env,
    w.PermuteObservations,
    w.GridObservation,
    w.EgocentricObservation,
    w.WindowObservation,
]
NO_STEP = [0.0] * 5


def lake():
    """The chosen action, the canonical one and the move all differ here."""
    settings = {"is_slippery": True, "step_reward": -0.25, "hole_reward": -2, "min_hops": 1}
    return make(map_seed=3, permute_actions=True, max_episode_steps=6, **settings)


def last_step(action, reward):
    return [*np.eye(4)[action], reward]


@pytest.mark.parametrize("observer", OBSERVERS)
def test_the_chosen_action_and_its_pay_follow_the_flattened_observation(observer):
    plain, env, paid = observer(lake()), w.ObserveLastStep(observer(lake())), set()

    def check(ours, theirs, added):
        assert ours in env.observation_space
        assert ours.tolist() == [*gym.spaces.flatten(plain.observation_space, theirs), *added]

    check(env.reset(seed=0)[0], plain.reset(seed=0)[0], NO_STEP)
    for action in np.random.default_rng(0).integers(4, size=150):
        seen, reward, terminated, truncated, _ = env.step(action)
        check(seen, plain.step(action)[0], last_step(action, reward))
        paid.add(reward)
        if terminated or truncated:
            check(env.reset()[0], plain.reset()[0], NO_STEP)
    assert len(paid) > 1


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_env_of_a_vector_forgets_its_last_step_at_its_own_reset(mode):
    envs = pfl.vectorize(w.ObserveLastStep(lake()), 5, mode)
    seen, _ = envs.reset(seed=0)
    assert not seen[:, -5:].any()
    ended, partial_resets = np.zeros(5, bool), 0
    for actions in np.random.default_rng(0).integers(4, size=(60, 5)):
        seen, rewards, terminated, truncated, info = envs.step(actions)
        expected = np.column_stack([np.eye(4)[actions], rewards])
        if mode is AutoresetMode.NEXT_STEP:
            expected[ended] = 0
        ended = terminated | truncated
        partial_resets += 0 < ended.sum() < 5
        if mode is not AutoresetMode.NEXT_STEP and ended.any():
            final = np.stack(info["final_obs"][ended]) if "final_obs" in info else seen[ended]
            assert (final[:, -5:] == expected[ended]).all()
            expected[ended] = 0
            if mode is AutoresetMode.DISABLED:
                seen, _ = envs.reset(options={"reset_mask": ended})
        assert (seen[:, -5:] == expected).all()
    assert partial_resets


@pytest.mark.parametrize(("rewards", "pay"), [("individual", [1, 0]), ("zero_sum", [1, -1])])
def test_on_a_shared_lake_each_sees_its_own_action_and_what_the_game_paid_it(rewards, pay):
    stack = w.ObserveLastStep(LakeEnv(fixed_map=["GSFF"]))
    env = parallel_env(2, stack=stack, rewards=rewards)
    for _ in range(2):
        assert [seen[-5:].tolist() for seen in env.reset()[0].values()] == [NO_STEP] * 2
        seen, paid, *_ = env.step({"agent_0": LEFT, "agent_1": UP})
        assert list(paid.values()) == pay
        assert seen["agent_0"][-5:].tolist() == last_step(LEFT, pay[0])
        assert seen["agent_1"][-5:].tolist() == last_step(UP, pay[1])


def test_a_policy_that_reads_the_last_step_is_sampled_and_can_use_it():
    def bump_then_go(seen):
        return RIGHT if seen[-5 + UP] else UP

    env = make(fixed_map=["SFG"], observe_last_step=True, max_episode_steps=4)
    score = evaluate(bump_then_go, env, episodes=2)
    assert (score.success[0], score.exact) == (1, False)


@pytest.mark.parametrize("observer", OBSERVERS)
def test_an_agent_keeps_its_number_when_others_leave(observer):
    def game(add):
        return parallel_env(3, stack=add(observer(LakeEnv(fixed_map=["GSFFF"], map_seed=0))))

    plain, env = game(lambda env: env), game(w.ObserveAgent)
    moments = [(env.reset(seed=0)[0], plain.reset(seed=0)[0])]
    for _ in range(2):
        actions = {agent: LEFT if agent == "agent_0" else UP for agent in env.agents}
        moments.append((env.step(actions)[0], plain.step(actions)[0]))
    assert list(moments[-1][0]) == ["agent_1", "agent_2"]
    for ours, theirs in moments:
        for agent, seen in ours.items():
            flat = gym.spaces.flatten(plain.observation_space(agent), theirs[agent])
            assert seen in env.observation_space(agent)
            assert seen.tolist() == [*flat, *np.eye(3)[int(agent[-1])]]


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_step_comes_before_the_number_in_any_wrapping_order(order):
    stack = LakeEnv(fixed_map=["SG"])
    for layer in (w.ObserveLastStep, w.ObserveAgent)[::order]:
        stack = layer(stack)
    env = parallel_env(2, stack=stack)
    env.reset()
    seen = env.step({"agent_0": UP, "agent_1": RIGHT})[0]
    assert seen["agent_1"].tolist() == [0, 1, *last_step(RIGHT, 1), 0, 1]


@pytest.mark.parametrize("layer", [w.ObserveLastStep, w.ObserveAgent])
def test_a_picture_is_not_flattened_in_either_order(layer):
    for first, second in ((layer, w.PixelObservation), (w.PixelObservation, layer)):
        with pytest.raises(ValueError, match="would spoil that of PixelObservation"):
            second(first(LakeEnv())).reset()
