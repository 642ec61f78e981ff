import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS

import pfl
from pfl import wrappers as w
from pfl.oracle import Expert, best_success, draw_policy, evaluate, optimal_actions
from pfl.wrappers import EgocentricObservation
from tests.oracle.plain import monte_carlo
from tests.support import EVERYTHING, lakes, make, plain_backup, plain_hops, stack


@pytest.mark.parametrize(
    ("name", "horizon", "chance"),
    [("4x4", 100, 0.744190), ("4x4", 10, 0.041406), ("8x8", None, 0.913220), ("4x4", 0, 0)],
)
def test_best_success_on_gymnasiums_maps(name, horizon, chance):
    env = make(fixed_map=MAPS[name], is_slippery=True)
    assert best_success(env, horizon) == pytest.approx(chance, abs=5e-7)


def test_best_success_without_a_limit_and_whatever_the_pay():
    env = make(fixed_map=MAPS["4x4"], is_slippery=True, step_reward=-1, max_episode_steps=-1)
    assert best_success(env) == pytest.approx(14 / 17)
    assert best_success(make(fixed_map=["SGFFS"]), 2) == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [1, 0.999, 0.01])
def test_the_expert_takes_a_shortest_path(gamma):
    settings = {"sleigh_pair_count": 1, "permute_obs": True, "permute_actions": True}
    env = make(map_seed=0, q_star_gamma=gamma, width=14, **settings)
    expert = Expert(env)
    for lake in lakes(env, 100):
        observation, table = env.reset()[0], optimal_actions(env)
        for _ in range(plain_hops(lake.board)[0]):
            assert table[observation] == expert(observation)
            observation, reward, *_ = env.step(table[observation])
        assert reward == 1


def test_the_expert_achieves_q_star_at_gamma_one_on_slippery_lakes():
    env = make(map_seed=0, mirror_prob=0.6, q_star_gamma=1, max_episode_steps=-1)
    result = evaluate(Expert(env), env, 50)
    np.testing.assert_allclose(result.success, result.best_success, atol=1e-8)
    assert result.success.min() < 0.9


@pytest.mark.slow
def test_exact_scores_agree_with_sampled_ones():
    env = make(**EVERYTHING, start_pos_prob=0.1, min_hops=2, max_episode_steps=12)
    generator = np.random.default_rng(0)
    table = generator.dirichlet([0.7] * 4, 64)
    result = evaluate(table, env, [3, 8])
    assert (result.exact, env.unwrapped.map_index) == (True, 0)
    for row, number in enumerate(result.map_index):
        sampled = monte_carlo(env, lambda: lambda seen: table[seen], number, 3000)
        assert (result.success[row], result.returns[row]) == pytest.approx(sampled, abs=0.03)
        values = np.zeros(64)
        for _ in range(12):
            values = plain_backup(env.unwrapped.P, values, 1).max(axis=1)
        best = values @ env.unwrapped.initial_state_distrib
        assert result.regret[row] == pytest.approx(best - result.returns[row])
    np.testing.assert_allclose(
        evaluate(lambda seen: table[seen], env, [3, 8]).returns, result.returns
    )
    greedy = evaluate(table, env, [3, 8], deterministic=True)
    np.testing.assert_allclose(greedy.returns, evaluate(table.argmax(axis=1), env, [3, 8]).returns)


def towards_goal(seen):
    down, right = seen[-4:-2]
    weights = np.array([right < 0, down > 0, right > 0, down < 0]) + 0.2
    return weights / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize("fog", [False, True])
def test_callables_on_planes_and_sampling_under_fog(fog):
    env = w.FogOfWar(pfl.LakeEnv(map_seed=0), persist=False)  # the plain loop seeds each reset
    env = gym.wrappers.TimeLimit(w.EgocentricObservation(w.MirrorIce(env, 0.2), fog=fog), 10)
    result = evaluate(towards_goal, env, [1], episodes=1000)
    assert result.exact is not fog
    assert ("sampled" in str(result) and "fog" in result.method) is fog
    sampled = monte_carlo(env, lambda: towards_goal, 1, 400)
    assert result.success[0] == pytest.approx(sampled[0], abs=0.045)


def test_a_callable_that_samples_is_not_mistaken_for_a_table():
    env, generator = make(map_seed=0, max_episode_steps=30), np.random.default_rng(0)
    result = evaluate(lambda _: generator.integers(4), env, 10, episodes=300)
    exact = evaluate(np.full((64, 4), 0.25), env, 10)
    assert not result.exact
    assert result.success.mean() == pytest.approx(exact.success.mean(), abs=0.025)


@pytest.mark.parametrize(
    ("policy", "env", "maps", "message"),
    [
        (np.ones((64, 4)), make(), 1, "argmax"),
        (np.full(64, 4), make(), 1, "64 actions"),
        (lambda _: 7, make(), 1, "action"),
        (np.zeros(64, int), make(observation="grid"), 1, "index observations"),
        (np.zeros(2, int), make(fixed_map=["SG"]), 5, "fixed_map"),
        (np.zeros(64, int), gym.wrappers.FrameStackObservation(make(), 2), 1, "index observ"),
        (np.zeros(64, int), make(), [], "at least one"),
        (np.zeros(64, int), gym.wrappers.TransformReward(make(), abs), 1, "TransformReward"),
    ],
)
def test_what_cannot_be_scored_is_refused(policy, env, maps, message):
    with pytest.raises(ValueError, match=message):
        evaluate(policy, env, maps)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"maps": 10**12}, "maps must be .* 1,?000,?000"),
        ({"maps": itertools.count()}, "at most 1,000,000"),
        ({"episodes": 10**12}, "episodes"),
        ({"horizon": 10**12}, "horizon"),
        ({"maps": 10**5, "episodes": 10**5, "sampled": True}, "maps x episodes"),
        ({"sampled": "no"}, "sampled"),
    ],
)
def test_sizes_have_limits(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(np.zeros(64, int), make(), **arguments)


@pytest.mark.parametrize(("radius", "fog"), [(20, False), (16, True)])
def test_wide_observations_are_scored_in_bounded_memory(radius, fog):
    env = EgocentricObservation(make(map_seed=0), radius, fog)
    tracemalloc.start()
    evaluate(lambda _: 0, env, 60, horizon=2, episodes=25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # all observations at once would take over 50 MB


def test_the_picture_shows_the_policy():
    env = stack(["Wind"], max_episode_steps=20)
    pictures = [draw_policy(env, policy) for policy in (None, np.zeros(64, int), np.ones(64, int))]
    assert {picture.shape for picture in pictures} == {(512, 512, 3)}
    assert len({picture.tobytes() for picture in pictures}) == 3
    with pytest.raises(ValueError, match="no single picture .*fog"):
        draw_policy(make(observation="grid", observe_fog=True), lambda _: 0)
