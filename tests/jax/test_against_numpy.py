"""An export plays as the single env does, and earns what the oracle says."""

from collections import Counter, defaultdict

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from scipy import stats

import pfl
from examples.all_coins import AllCoins
from examples.bandit_goals import BanditGoals
from examples.cliff import Cliff
from examples.cracking_ice import CrackingIce
from examples.goal_conditioned import CANVAS, GoalConditioned
from examples.noisy_tv import NoisyTV
from examples.sticky_actions import StickyActions
from pfl import wrappers as w
from tests.jax.play import at, played
from tests.support import EVERYTHING, layer_names, make, stack
from tests.user_layers import Gale, Switch

pytestmark = pytest.mark.slow

SMALL = {"height": 6, "width": 6, "map_seed": 0, "min_hops": 1}


class Echo(pfl.Layer):
    """An observation in which the state and the last step are tangled up."""

    reads_last_step = True

    def __init__(self, env):
        super().__init__(env)

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Box(-1e3, 1e3, (2,), np.float64)

    def observe(self, view):
        return np.stack([view.state * view.last_action, view.state * view.last_reward**2], axis=1)


class Compass(pfl.Layer):
    """The spaces that are not boxes."""

    def __init__(self, env):
        super().__init__(env)

    def space(self, shape, letters, goal_range, shared):
        column, holes = gym.spaces.Discrete(shape[1], start=-2), gym.spaces.MultiBinary((3, 3))
        return gym.spaces.Dict({"column": column, "holes": holes, "odd": gym.spaces.Discrete(2)})

    def observe(self, view):
        holes = (view.window(1) == ord("H")).astype(np.int8)
        return {"column": view.state % view.shape[1] - 2, "holes": holes, "odd": view.state % 2}


class Shade(pfl.Layer):
    """A feature from 0 to 1 that is seldom a fraction, and one that reads the last step."""

    reads_last_step = True

    def __init__(self, env):
        super().__init__(env)

    def feature_bounds(self, agents):
        return [(0, 1)] * 2

    def features(self, view):
        return np.stack([(view.state == 14) / 2, view.last_action == view.state % 4], axis=1)


def lake(**settings):
    return pfl.LakeEnv(**SMALL | settings)


def limited(env):
    return TimeLimit(env, 9)


STACKS = {
    "permuted index": lambda: make(**EVERYTHING, emit_action_mask=True, max_episode_steps=9),
    "modes in a window": lambda: limited(w.WindowObservation(Switch(w.KeyAndDoor(lake())))),
    "egocentric": lambda: limited(
        w.ObserveAgent(w.ObserveLastStep(w.EgocentricObservation(Gale(w.PermuteActions(lake())))))
    ),
    "grid": lambda: limited(w.GridObservation(w.GoalRewards(Cliff(lake()), low=0.2, high=0.9))),
    "events": lambda: limited(Shade(NoisyTV(CrackingIce(BanditGoals(lake()), 0.5), 2))),
    "dict": lambda: limited(w.ObserveLastStep(GoalConditioned(lake(**CANVAS)))),
    "own last step": lambda: limited(Echo(w.StepRewards(StickyActions(lake()), step=-0.5))),
    "own success and spaces": lambda: Compass(AllCoins(w.Coins(lake(height=3, width=3), count=1))),
}


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for one, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        assert np.shape(one) == np.shape(other)
        assert np.allclose(one, other, rtol=1e-6, atol=1e-7)


def retaken(single, step):
    """What the single env returns for the same move, once its luck is the same."""
    core = single.unwrapped
    for _ in range(2000):
        core.s = int(step.before.s)
        seen, reward, terminated, _, _ = core.step(int(step.action))
        same = np.isclose(reward, step.reward) and terminated == step.info["terminated"]
        if same and (core.s == step.state.s or step.done):
            ours, theirs = map(jax.tree.leaves, (step.info["final_observation"], seen))
            if not step.done or all(map(np.allclose, ours, theirs)):
                return seen, core.won
        single.reset()
    raise AssertionError(f"the single env never does this: {step}")


def check_against_the_single_env(single, envs, steps):
    maps, core, limit = [3, 14, 15], single.unwrapped, pfl.core.wrapped.time_limit(single)
    history, first_moments = played(*pfl.jax.export(single, maps), envs, steps), {}
    for number in maps:
        for seed in range(10):
            seen, _ = single.reset(seed=seed, options={"map_index": number})
            first_moments[number, core.s] = seen
    for index in np.ndindex(envs, steps):
        step = at(history, *index)
        number = maps[step.before.lake]
        assert step.info["map_index"] == number
        assert step.done == step.info["terminated"] | step.info["truncated"]
        assert step.info["truncated"] == (step.before.time + 1 == limit)
        assert step.state.time == (0 if step.done else step.before.time + 1)
        if step.before.time == 0:
            assert_same(step.seen_before, first_moments[number, step.before.s])
        single.reset(options={"map_index": number})
        seen, won = retaken(single, step)
        assert_same(step.info["final_observation"], seen)
        assert step.info["success"] == won
        if step.done:
            single.reset(options={"map_index": maps[step.state.lake]})
        else:
            assert_same(step.seen, seen)
        for name, value in core.current_info().items():
            assert name == "map" or np.allclose(step.info[name], value)
    return history


@pytest.mark.parametrize("name", STACKS)
def test_every_step_is_one_that_the_single_env_takes(name):
    history = check_against_the_single_env(STACKS[name](), envs=4, steps=30)
    assert history.info["terminated"].any()


@settings(max_examples=2)
@given(layer_names.filter(lambda names: len(names) > 3))
def test_any_layers_together(names):
    names = [name for name in names if name != "RegenerateOnReset"]
    check_against_the_single_env(stack(names), envs=2, steps=25)


def test_outcomes_have_the_chances_of_P():
    single = CrackingIce(BanditGoals(StickyActions(Gale(lake(height=3, width=4)))), prob=0.5)
    single = w.PermuteActions(w.MirrorIce(single, prob=0.5, success_rate=(0.3, 0.9)))
    step, counts = played(*pfl.jax.export(single, 3), 400, 100), defaultdict(Counter)
    columns = step.before.lake, step.before.s, step.action
    columns += step.info["final_observation"], step.reward, step.done
    for row in zip(*(column.ravel().tolist() for column in columns), strict=True):
        counts[row[:3]][row[3:]] += 1
    misfit = freedom = 0
    for (number, state, action), found in counts.items():
        single.reset(options={"map_index": number})
        core, expected = single.unwrapped, Counter()
        for chance, *outcome in core.P[state][core.lake.tables.action[0, action]]:
            expected[tuple(outcome)] += chance * found.total()
        expected = +expected  # without those that have no chance
        assert set(found) <= set(expected)
        if found.total() > 50:
            misfit += sum((found[key] - mean) ** 2 / mean for key, mean in expected.items())
            freedom += len(expected) - 1
    assert freedom > 200
    assert stats.chi2.sf(misfit, freedom) > 1e-3


def test_mean_returns_are_the_oracles():
    pay = {"step_reward": -0.02, "hole_reward": -0.5, "goal_reward_low": 0.3}
    single = make(**SMALL, **pay, mirror_prob=0.5, start_pos_prob=0.2, max_episode_steps=8)
    policy = np.arange(36) % 2 + pfl.DOWN
    exact = pfl.oracle.evaluate(policy, single, 50)
    step = played(*pfl.jax.export(single, 50), 10_000, 8, np.tile(policy, (50, 1)))
    in_first_episode = step.done.cumsum(axis=1) - step.done == 0
    for sampled, by_lake in ((step.reward, exact.returns), (step.info["success"], exact.success)):
        totals = (sampled * in_first_episode).sum(axis=1)
        assert abs(totals.mean() - by_lake.mean()) < 4 * stats.sem(totals)
    assert exact.success.mean() > 0.1


@pytest.mark.parametrize("last_step", [False, True])
def test_a_trial_is_the_single_envs_step_for_step(last_step):
    settings = {"permute_actions": True, "coin_count": 1, "observe_last_step": last_step}
    single = w.Trials(make(**SMALL | {"height": 3, "width": 3}, **settings, max_episode_steps=4), 3)
    env, params = pfl.jax.export(single, 5)
    history = played(env, params, 4, 60)
    for index in np.ndindex(4, 60):
        step = at(history, *index)
        if index[1] == 0 or history.done[index[0], index[1] - 1]:
            seen, _ = single.reset(options={"map_index": int(step.before.lake)})
        assert_same(step.seen_before, seen)
        seen, reward, terminated, truncated, info = single.step(int(step.action))
        assert_same((step.info["final_observation"], step.reward), (seen, reward))
        assert (step.done, step.info["truncated"]) == (terminated, truncated)
        assert {name: step.info[name] for name in info} == info
        assert step.info["success"] == pytest.approx(sum(single.wins) / 3)
    assert params.max_steps_in_episode == 14
    assert len(np.unique(history.info["success"][history.done])) > 1
