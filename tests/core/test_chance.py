"""Layers with events, `move_ends` and their own success, against plain rules and by hand."""

from collections import Counter, defaultdict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.all_coins import AllCoins
from examples.bandit_goals import BanditGoals
from examples.cliff import BOARD, Cliff
from examples.cracking_ice import CrackingIce
from examples.noisy_tv import NoisyTV
from pfl import DOWN, LEFT, RIGHT, UP, LakeEnv, oracle, shared_lake_v0
from pfl import wrappers as w
from pfl.testing import check_layer
from tests.support import Lava, lakes, linear_program_q, plain_move

TimeLimit = gym.wrappers.TimeLimit


def merged(entries):
    chances = defaultdict(float)
    for chance, *outcome in entries:
        chances[tuple(outcome)] += chance
    return {outcome: chance for outcome, chance in chances.items() if chance}


def mixed(seed=0, **core):
    env = LakeEnv(map_seed=seed, width=5, height=5, max_border=0, goal_pos_prob=0.1, **core)
    env = w.MirrorIce(w.Sleighs(env, 1), 0.3, 0.5)
    return BanditGoals(CrackingIce(env, 0.4, 0.25), (0.2, 0.8))


def plain_entries(board, state, action):
    """The rules of `mixed`, one outcome at a time."""
    letters = "".join(board)
    goals = [tile for tile, letter in enumerate(letters) if letter == "G"]
    slips = {-1: 0.25, 0: 0.5, 1: 0.25} if letters[state] == "M" else {0: 1}
    for turn, chance in slips.items():
        after = plain_move(board, state, (action + turn) % 4)
        risk = 0.25 * (after != state and letters[after] == "%")
        prize = (0.2, 0.8)[goals.index(after) % 2] if after in goals else 0
        for cracks, p in ((True, risk), (False, 1 - risk)):
            for pay, q in ((1.0, prize), (0.0, 1 - prize)):
                yield chance * p * q, after, pay, cracks or letters[after] in "HG"


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_P_and_q_star_follow_the_plain_rules(seed):
    core = mixed(seed).unwrapped
    for state in core.lake.states("SFMW%"):
        for action in range(4):
            expected = merged(plain_entries(core.lake.board, state, action))
            assert merged(core.P[state][action]) == pytest.approx(expected)
    assert core.compute_q_table(gamma=0.9) == pytest.approx(linear_program_q(core.P, 0.9), abs=1e-7)
    assert oracle.best_success(core) > 0


def risky(**more):
    env = w.MirrorIce(LakeEnv(fixed_map=["F%F", "GS%", "FGF"]), everywhere=True, **more)
    return BanditGoals(CrackingIce(env, risk=0.25))


def one_step_single(env, action, count):
    env.reset(seed=0)
    for _ in range(count):
        yield env.step(action)[:3]
        env.reset()


def one_step_vector(env, action, count):
    envs = pfl.vectorize(env, count)
    envs.reset(seed=0)
    return zip(*(part.tolist() for part in envs.step(np.full(count, action))[:3]), strict=True)


def one_step_parallel(env, action, count):
    game = shared_lake_v0.parallel_env(1, stack=env)
    game.reset(seed=0)
    for _ in range(count):
        yield tuple(part["agent_0"] for part in game.step({"agent_0": action})[:3])
        game.reset()


def one_step_shared(env, action, count):
    games = shared_lake_v0.vector_env(count // 2, 2, stack=env, collisions="none")
    games.reset(seed=0)
    _, rewards, ended, _, info = games.step(np.full((count // 2, 2), action))
    return zip(
        *(part.ravel().tolist() for part in (info["final_obs"], rewards, ended)), strict=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", [one_step_single, one_step_vector, one_step_parallel, one_step_shared]
)
@pytest.mark.parametrize("rate", [0.4, 1.0])
def test_every_form_steps_as_P_says(form, rate):
    env, count = (
        risky(success_rate=rate),
        1500 if form in (one_step_single, one_step_parallel) else 40_000,
    )
    expected, found = merged(env.unwrapped.P[4][RIGHT]), Counter(form(env, RIGHT, count))
    assert found.keys() == expected.keys()
    for outcome, chance in expected.items():
        assert found[outcome] / count == pytest.approx(chance, abs=2 / count**0.5)


@pytest.mark.parametrize("rate", [0.5, (0.3, 0.7)])
def test_events_leave_the_slips_of_a_seeded_episode_as_they_were(rate):
    def tiles(wrap):
        lake = ["SVFFFF", *["FFFFFF"] * 3, "FFFFFT", "FFFFTG"]
        quiet = type("Quiet", (pfl.Layer,), {"letters": "V"})
        env = (wrap or quiet)(w.MirrorIce(LakeEnv(fixed_map=lake, map_seed=0), 0, rate, True))
        actions, envs = np.random.default_rng(0).integers(4, size=(50, 64)), pfl.vectorize(env, 64)
        env.reset(seed=1), envs.reset(seed=1)
        for row in actions:
            env.step(row[0]), envs.step(row)
            yield env.unwrapped.tile, envs.get_attr("tile")

    with pytest.warns(UserWarning, match="unsolvable"):
        assert list(tiles(NoisyTV)) == list(tiles(None))


def test_an_end_by_move_ends_is_final_and_no_success():
    class Guard(pfl.Layer):
        event_count = 2
        event_chances = staticmethod(lambda lakes, moves: [0.5, 0.5])
        move_ends = staticmethod(lambda lakes, moves: moves.event == 1)

    env = TimeLimit(Guard(LakeEnv(fixed_map=["SFG"])), 9)
    exact, played = (
        oracle.evaluate(np.full(3, RIGHT), env, sampled=s, episodes=4000) for s in (0, 1)
    )
    assert (exact.success[0], exact.returns[0], exact.best_success[0]) == (0.25, 0.5, 0.25)
    assert (played.success[0], played.returns[0]) == pytest.approx((0.25, 0.5), abs=0.04)
    ends = Counter()
    for seed in range(60):
        env.reset(seed=seed)
        while not env.step(RIGHT)[2]:
            pass
        ends[tile := env.unwrapped.s, env.unwrapped.won] += 1
        assert env.step(LEFT)[:3] == (tile, 0, True)
    assert ends.keys() == {(1, False), (2, False), (2, True)}


def test_q_star_is_zero_after_such_an_end_in_every_form():
    def stack():
        env = CrackingIce(LakeEnv(fixed_map=["S%G", "FFF"]), risk=1)
        return TimeLimit(w.EmitQStar(env), 1)

    for action, is_zero in ((RIGHT, True), (DOWN, False)):  # running out of time leaves it
        env, game = stack(), shared_lake_v0.parallel_env(1, stack=stack())
        vectors = [pfl.vectorize(one, 1) for one in (stack(), w.Trials(stack(), 2))]
        games = shared_lake_v0.vector_env(1, 1, stack=stack())
        for one in (env, game, games, *vectors):
            one.reset()
        values = [
            env.step(action)[4]["q_star"],
            game.step({"agent_0": action})[4]["agent_0"]["q_star"],
            games.step([[action]])[4]["final_q_star"],
            *(envs.step([action])[4]["q_star"] for envs in vectors),
        ]
        assert [not q.any() for q in values] == [is_zero] * 5


def test_move_ends_works_without_events():
    class Fragile(pfl.Layer):
        def move_ends(self, lakes, moves):
            return ~moves.moved

    env = Fragile(LakeEnv(fixed_map=["SFG"]))
    assert env.unwrapped.P[0][UP] == [(1.0, 0, 0.0, True)]
    assert env.unwrapped.compute_q_table(gamma=1)[0].tolist() == [0, 0, 1, 0]
    assert oracle.optimal_actions(env, gamma=1)[:2].tolist() == [RIGHT, RIGHT]


def test_cracking_ice_by_hand():
    env = CrackingIce(LakeEnv(fixed_map=["S%%G", "FFFF"]), risk=0.25)
    assert [oracle.best_success(env, steps) for steps in (2, 3, 5)] == [0, 0.75**2, 1]
    assert oracle.evaluate(oracle.Expert(env), env).success[0] == 1


def test_a_lake_is_solvable_if_it_can_be_won_with_some_chance():
    def fewest_cracks(risk):
        env = CrackingIce(LakeEnv(map_seed=0), prob=0.5, risk=risk)
        return min(oracle.best_success(env) for _ in lakes(env, 25))

    assert 0 < fewest_cracks(0.9) < 0.11
    assert fewest_cracks(1) == 1


def test_bandit_goals_by_hand():
    q = BanditGoals(LakeEnv(fixed_map=["GSFG"])).unwrapped.compute_q_table(gamma=0.9)
    assert q[1, [LEFT, RIGHT]] == pytest.approx([0.2, 0.72])


def test_a_noisy_tv_reads_its_own_mode_and_changes_no_value():
    env = NoisyTV(w.Coins(LakeEnv(fixed_map=["VCSG"])))
    env.reset(seed=0)
    assert not env.step(LEFT)[0][-4:].any()  # the coin's mode is not the TV's
    channels = np.array([env.step(LEFT)[0][-4:] for _ in range(400)])
    assert channels.mean(axis=0) == pytest.approx([0.25] * 4, abs=0.08)
    plain = w.Coins(LakeEnv(fixed_map=["FCSG"])).unwrapped.compute_q_table()
    assert env.unwrapped.compute_q_table()[:8] == pytest.approx(plain)


def test_the_cliff_is_gymnasiums():
    ours, theirs = (
        Cliff(LakeEnv(fixed_map=BOARD)).unwrapped.P,
        gym.make("CliffWalking-v1").unwrapped.P,
    )
    for state in range(37):
        for their_action, action in enumerate((UP, RIGHT, DOWN, LEFT)):
            assert ours[state][action] == theirs[state][their_action]


def test_sleighs_pay_for_the_tile_reached_and_a_layer_may_pay_for_the_one_entered():
    class Fares(pfl.Layer):
        def move_reward(self, lakes, moves):
            return 10 * moves.entered + moves.reached

    P = Fares(w.Sleighs(LakeEnv(fixed_map=["SWTWG"]))).unwrapped.P
    assert [P[0][RIGHT][0][2], P[1][RIGHT][0][2], P[3][RIGHT][0][2]] == [13, 11, 45]


def test_all_coins_before_the_exit():
    env = TimeLimit(AllCoins(w.Coins(LakeEnv(fixed_map=["CFSG"]), reward=0)), 9)
    assert [oracle.best_success(env, steps) for steps in (4, 5)] == [0, 1]
    assert oracle.evaluate(np.full(8, RIGHT), env).success[0] == 0
    envs, game = pfl.vectorize(env, 1, "SameStep"), shared_lake_v0.parallel_env(1, stack=env)
    for actions, won in (([RIGHT], False), ([LEFT] * 2 + [RIGHT] * 3, True)):
        env.reset(), envs.reset(), game.reset()
        for action in actions:
            ended = env.step(action)[2], envs.step([action])[2][0]
            game.step({"agent_0": action})
        assert ended == (True, True)
        assert env.unwrapped.won == envs.final_success[0] == bool(game.winners) == won
    generated = AllCoins(w.Coins(Lava(LakeEnv(map_seed=0), 0.2), 2))
    assert all(oracle.best_success(generated) == 1 for _ in lakes(generated, 15))


def test_each_agent_has_its_own_event_and_a_blocked_one_that_of_a_bump():
    env = CrackingIce(LakeEnv(fixed_map=["S%S", "TGT"]), risk=0.5)
    games = shared_lake_v0.vector_env(4000, 2, stack=env)
    games.reset(seed=0)
    _, _, ended, _, info = games.step(np.where(games.s == 0, RIGHT, LEFT))
    entered = info["final_obs"] == 1
    assert (entered.sum(axis=1) == 1).all()
    assert not ended[~entered].any()
    assert ended[entered].mean() == pytest.approx(0.5, abs=0.04)
    # Both must cross: the second can follow at once, and only the first has time in two steps.
    values = [oracle.team_optimum(shared_lake_v0.parallel_env(2, n, stack=env)) for n in (2, 3)]
    assert values == pytest.approx([0.25, 0.5])
    free = shared_lake_v0.vector_env(4000, 2, stack=env, collisions="none")
    free.reset(seed=0)
    ended = free.step(np.where(free.s == 0, RIGHT, LEFT))[2]
    assert ended.all(axis=1).mean() == pytest.approx(0.25, abs=0.04)


def test_too_many_events_are_refused_at_construction():
    with pytest.raises(ValueError, match=r"too many events: CrackingIce \(2\) x NoisyTV \(33\)"):
        NoisyTV(CrackingIce(LakeEnv()), 33)
    with pytest.raises(ValueError, match="too many events"):
        BanditGoals(CrackingIce(LakeEnv(width=1024, height=1024)))


def broken(base, **members):
    return type("Broken", (base,), members)


def _cliff_the_obvious_way(self, lakes, tables):
    Cliff.dynamics(self, lakes, tables)
    tables.reward[lakes.where("^")] = -100


@pytest.mark.parametrize(
    ("layer", "promise"),
    [
        (broken(Cliff, dynamics=_cliff_the_obvious_way), "reward on '\\^' can never be paid"),
        (broken(CrackingIce, event_chances=lambda s, x, m: [0.5, 0.6]), "sum to 1"),
        (broken(CrackingIce, event_chances=lambda s, x, m: [0.5, 0.25, 0.25]), "broadcasts to"),
        (
            broken(
                CrackingIce, event_chances=lambda s, x, m: np.random.default_rng().dirichlet([1, 1])
            ),
            "not pure",
        ),
        (broken(CrackingIce, move_ends=lambda s, x, m: m.event), "boolean mask"),
        (partial(broken(CrackingIce, keeps_routes=True), risk=1), "keeps_routes|cuts a start off"),
        (lambda env: broken(AllCoins, keeps_routes=True)(w.Coins(env, 1)), "keeps_routes"),
        (broken(pfl.Layer, dynamic=lambda s, x, t: None), "did you mean dynamics"),
        (broken(pfl.Layer, move_end=lambda s, x, m: m.moved), "did you mean move_ends"),
        (broken(Lava, keep_routes=True), "did you mean keeps_routes"),
    ],
)
def test_check_layer_names_the_broken_promise(layer, promise):
    with pytest.raises(AssertionError, match=promise):
        check_layer(layer)


def test_events_need_both_their_count_and_their_chances():
    with pytest.raises(ValueError, match="event_count, but no event_chances"):
        broken(pfl.Layer, event_count=2)(LakeEnv())
    with pytest.raises(ValueError, match="event_chances, but no event_count"):
        broken(pfl.Layer, event_chances=lambda s, x, m: [1.0])(LakeEnv()).reset()
