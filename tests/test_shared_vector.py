"""Many shared lakes at once, and what the array rules add to the shared lake."""

import copy
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.patrol import Patrol
from pfl import DOWN, LEFT, RIGHT, UP
from pfl.shared_lake_v0 import parallel_env, vector_env
from tests.support import OBSERVERS, layer_names, stack
from tests.test_shared_lake import MODES, step
from tests.user_layers import Switch


class FirstWins:
    """In place of a generator: with one start and no slips, ties are the only luck."""

    def random(self, size=None):
        return 0.0 if size is None else np.zeros(size)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    layer_names,
    st.sampled_from(MODES),
    st.sampled_from([None, *OBSERVERS]),
    st.integers(2, 5),
    st.integers(0, 999),
)
def test_each_lake_plays_like_a_parallel_env(names, mode, observer, agents, seed):
    dropped = ("MirrorIce", "Wind", "PermuteObservations" * bool(observer))
    lake = stack([n for n in names if n not in dropped], hole_prob=0.1, render_mode="ansi")
    if observer:
        lake = OBSERVERS[observer](lake, fog="FogOfWar" in names)
    arguments = {**mode, "stack": lake, "share_fog": seed % 2 == 0 and "FogOfWar" in names}
    if observer != "Pixels" and seed % 3 == 0:
        arguments |= {"observe_agent": True, "stack": pfl.wrappers.ObserveLastStep(lake)}
    envs, count = vector_env(3, agents, 9, **arguments), 3
    singles = [parallel_env(agents, 9, **arguments) for _ in range(count)]
    seen, info = envs.reset(seed=seed)
    envs._episodes.generator = FirstWins()
    for env, single in enumerate(singles):
        np.testing.assert_equal(seen[env], list(single.reset(seed=seed + env)[0].values()))
        single._agents.play.draw_from(FirstWins())

    for actions in np.random.default_rng(seed).integers(4, size=(22, count, agents)):
        seen, rewards, terminated, truncated, info = envs.step(actions)
        assert seen in envs.observation_space
        for env, single in enumerate(singles):
            listed = [single.possible_agents.index(name) for name in single.agents]
            expected = step(single, *actions[env, listed])
            np.testing.assert_equal(info["final_obs"][env, listed], expected[0])
            for ours, theirs in zip((rewards, terminated, truncated), expected[1:4], strict=True):
                assert ours[env, listed].tolist() == pytest.approx(theirs, abs=1e-12)
                assert not np.delete(ours[env], listed).any()
            assert info["_final_obs"][env].tolist() == [not single.agents] * agents
            if not single.agents:
                np.testing.assert_equal(seen[env], list(single.reset()[0].values()))
            playing = [name not in single.finished for name in single.possible_agents]
            assert info["playing"][env].tolist() == playing
            assert envs.s[env].tolist() == list(single.positions.values())
        assert envs.render() == tuple(single.render() for single in singles)


@pytest.mark.slow
@given(st.sampled_from(MODES), st.integers(2, 12), st.integers(0, 9999))
def test_the_loops_equal_the_array_rules_luck_included(mode, agents, seed):
    names = ["MirrorIce", "Sleighs", "GoalRewards", "Wind", "StepRewards", "PermuteActions"]
    crowded = {"hole_prob": 0.03, "start_pos_prob": 0.2, "min_hops": 1, "render_mode": "ansi"}
    loops = parallel_env(agents, 25, stack=stack([*names, "FogOfWar"], **crowded), **mode)
    loops.reset(seed=seed, options={"map_index": seed})
    arrays, generator = copy.deepcopy(loops), np.random.default_rng(seed)
    assert loops._agents._by_loops
    arrays._agents._by_loops = False
    while loops.agents:
        actions = generator.integers(4, size=len(loops.agents))
        ours, theirs = step(arrays, *actions), step(loops, *actions)
        assert ours.pop(1) == pytest.approx(theirs.pop(1), abs=1e-12)
        assert (ours, arrays.render()) == (theirs, loops.render())


@pytest.mark.slow
def test_slips_ties_and_starts_are_as_likely_as_in_the_parallel_env():
    arguments = {"n_agents": 3, "fixed_map": ["FFFG", "SFSF", "FFFF"], "is_slippery": True}
    envs, env = vector_env(60_000, **arguments), parallel_env(**arguments)
    envs.reset(seed=0)
    ours = Counter(map(tuple, envs.step(np.tile([RIGHT, LEFT, LEFT], (60_000, 1)))[0].tolist()))
    theirs = Counter()
    env.reset(seed=0)
    for _ in range(12_000):
        env.reset()
        theirs[tuple(step(env, RIGHT, LEFT, LEFT)[0])] += 1
    assert ours.keys() == theirs.keys()
    assert max(abs(ours[key] / 60_000 - theirs[key] / 12_000) for key in ours) < 0.006


class OneOfMany:
    """The vector env, read like `moves` below."""

    def __init__(self, **arguments):
        self.envs = vector_env(2, **arguments)
        self.envs.reset(seed=0)

    def tiles(self):
        return (self.envs.s[0] % self.envs.world.tiles).tolist()

    def move(self, actions):
        actions = np.array(actions)[np.argsort(np.argsort(self.tiles(), kind="stable"))]
        order = np.argsort(self.tiles(), kind="stable")
        _, rewards, _, _, info = self.envs.step(np.tile(actions, (2, 1)))
        return rewards[0, order].tolist(), info["playing"][0, order].tolist()


class One:
    def __init__(self, **arguments):
        self.env = parallel_env(finished="park", **arguments)
        self.env.reset(seed=0)

    def tiles(self):
        return [state % self.env.world.tiles for state in self.env.positions.values()]

    def move(self, actions):
        actions = np.array(actions)[np.argsort(np.argsort(self.tiles(), kind="stable"))]
        order = np.argsort(self.tiles(), kind="stable")
        _, rewards, _, _, infos = step(self.env, *actions)
        return [rewards[a] for a in order], [not infos[a]["finished"] for a in order]


# Their `move` takes actions, and gives rewards and who plays on, from the leftmost agent on.
both_forms = pytest.mark.parametrize("form", [One, OneOfMany])


@both_forms
def test_a_coin_pays_once_and_a_tie_splits_it(form):
    game = form(fixed_map=["SCSCG"], collisions="none", coin_reward=0.5)
    assert game.move([RIGHT, LEFT])[0] == [0.25, 0.25]
    assert game.move([UP, RIGHT])[0] == [0, 0]
    assert game.move([RIGHT, RIGHT])[0] == [0, 0.5]
    assert game.move([RIGHT, LEFT])[0] == [0, 0]


@both_forms
def test_a_key_opens_the_doors_for_all_from_the_next_step(form):
    game = form(fixed_map=["KSFSDG"])
    game.move([LEFT, RIGHT])
    assert sorted(game.tiles()) == [0, 3]
    game.move([UP, RIGHT])
    assert sorted(game.tiles()) == [0, 4]


@both_forms
def test_thin_ice_breaks_when_its_last_occupant_leaves(form):
    game = form(n_agents=3, fixed_map=["SBFG"], collisions="none")
    game.move([UP, RIGHT, RIGHT])
    assert game.move([UP, DOWN, RIGHT])[1] == [True, True, True]
    assert game.move([UP, RIGHT, UP])[1] == [True, True, True]
    assert game.move([RIGHT, UP, UP])[1] == [False, True, True]


@both_forms
def test_a_users_payoff_rule(form):
    def winner_takes_all(earned, sharing):
        return (earned == earned.max(axis=1, keepdims=True)) * earned.sum(axis=1, keepdims=True)

    board = {"board": ["GSFSG"], "rewards": {0: 1.0, 4: 2.0}}
    assert form(fixed_map=board, rewards=winner_takes_all).move([LEFT, RIGHT])[0] == [0, 3]
    for rule, message in [(lambda e, s: e.sum(), "shape"), (lambda e, s: e * np.nan, "finite")]:
        game = form(fixed_map=board, rewards=rule)
        with pytest.raises(ValueError, match=f"rewards function.*{message}"):
            game.move([LEFT, RIGHT])
        assert sorted(game.tiles()) == [1, 3]


@pytest.mark.parametrize("make", [parallel_env, lambda **given: vector_env(2, **given)])
def test_a_layer_with_modes_must_say_how_it_is_shared(make):
    silent = type("Silent", (Patrol,), {"shared_mode": pfl.Layer.shared_mode})
    with pytest.raises(ValueError, match=r"Silent has modes.*shared_mode"):
        make(stack=silent(pfl.LakeEnv()))


@pytest.mark.parametrize(("finished", "last_row"), [("leave", "TTGSa"), ("park", "TTGSF")])
def test_only_a_parked_agent_goes_on_watching(finished, last_row):
    envs = vector_env(1, fixed_map=["GSFSFF"], observation="window", finished=finished)
    envs.reset(seed=0)
    first = envs.s == 1
    envs.step(np.full((1, 2), LEFT))[0][:] = 0  # what a caller does to it must not matter
    seen = envs.step(np.full((1, 2), RIGHT))[0]
    assert bytes(seen[first][0, 2]).decode() == last_row


def test_windows_show_each_agent_the_board_of_its_own_mode():
    private = type("Private", (Switch,), {"shared_mode": lambda self, lakes, moves: moves.alone})
    lake = private(pfl.LakeEnv(fixed_map=["FFFFF", "!S|SG"]), gates=0)
    envs = vector_env(1, stack=pfl.wrappers.WindowObservation(lake, radius=3))
    envs.reset(seed=0)
    order = envs.s[0].argsort()
    seen = envs.step(np.full((1, 2), LEFT))[0][0, order]
    assert [bytes(window[3]).decode() for window in seen] == ["TTT!S_a", "aS|SGTT"]


def test_agents_on_one_tile_can_tell_themselves_apart():
    for told in (False, True):
        envs = vector_env(1, observation="window", observe_agent=told)
        first, second = envs.reset(seed=0)[0][0]
        assert np.array_equal(first, second) != told


@pytest.mark.parametrize(
    "actions", [np.zeros(6, int), np.zeros((2, 3), int), np.full((3, 2), 4), np.full((3, 2), 0.5)]
)
def test_bad_actions_move_nobody(actions):
    envs = vector_env(3, fixed_map=["FSFG"], is_slippery=True)
    envs.reset(seed=0)
    twin = copy.deepcopy(envs)
    with pytest.raises(ValueError, match="action"):
        envs.step(actions)
    np.testing.assert_equal(*(each.step(np.full((3, 2), RIGHT)) for each in (envs, twin)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": 10**9}, "num_envs"),
        ({"num_envs": 100_000, "n_agents": 256}, "num_envs x n_agents must be at most"),
        ({"num_envs": 50_000, "observation": "pixels"}, "observed values"),
        ({"num_envs": 1, "colisions": "none"}, "collisions"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        vector_env(**arguments)
