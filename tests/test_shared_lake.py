import copy
import itertools
import pickle
from collections import Counter
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import test as zoo

from pfl import DOWN, LEFT, RIGHT, UP, shared_lake_v0
from pfl.shared_lake_v0 import parallel_env
from tests.support import EVERYTHING, layer_names, make, play, stack

MODES = [
    {"collisions": collisions, "goals": goals, "rewards": rewards, "finished": finished}
    for collisions, goals, rewards, finished in itertools.product(
        ("block", "none"),
        ("shared", "consumed"),
        ("individual", "team", "zero_sum"),
        ("leave", "park"),
    )
]


def placed(board, positions, seed=0, **arguments):
    env = parallel_env(len(positions), fixed_map=board, **arguments)
    env.reset(seed=seed)
    env._agents.positions[:] = positions
    return env


def step(env, *actions):
    return [list(part.values()) for part in env.step(dict(zip(env.agents, actions, strict=True)))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", range(len(MODES)))
def test_pettingzoos_own_tests(number):
    observation = ("index", "grid", "egocentric", "index", "egocentric")[number % 5]
    arguments = {
        **MODES[number],
        **EVERYTHING,
        "map_seed": None,
        "n_agents": 3,
        "max_cycles": 15,
        "permute_obs": observation == "index",
        "observation": observation,
        "observe_fog": number % 5 == 2,
        "regenerate_on_reset": number % 2,
    }
    zoo.parallel_api_test(parallel_env(**arguments), 40)
    zoo.api_test(shared_lake_v0.env(**arguments), 40)
    zoo.parallel_seed_test(lambda: parallel_env(**arguments), 40)
    zoo.seed_test(lambda: shared_lake_v0.env(**arguments), 40)
    zoo.state_test(shared_lake_v0.env(**arguments), parallel_env(**arguments))
    zoo.render_test(lambda render_mode: shared_lake_v0.env(**arguments, render_mode=render_mode))


@pytest.mark.parametrize("mode", MODES)
def test_max_cycles_test_passes_where_nobody_can_finish_early(mode):
    arguments = {**mode, "map_seed": 0, "hole_prob": 0, "min_hops": 5}
    forms = {n: partial(getattr(shared_lake_v0, n), **arguments) for n in ("env", "parallel_env")}
    zoo.max_cycles_test(SimpleNamespace(**forms))


def test_registry():
    assert len(pettingzoo.make("parallel", "pfl/shared_lake-v0", n_agents=3).possible_agents) == 3
    assert isinstance(pettingzoo.make("aec", "pfl/shared_lake-v0"), pettingzoo.AECEnv)


class Alone:
    """One agent's view of a shared lake, with the single env's interface."""

    def __init__(self, env):
        self.env, self.render, self.render_mode = env, env.render, env.render_mode

    def reset(self, seed=None):
        return tuple(part["agent_0"] for part in self.env.reset(seed))

    def step(self, action):
        return tuple(part["agent_0"] for part in self.env.step({"agent_0": action}))


@pytest.mark.slow
@given(layer_names.filter(lambda names: "Coins" not in names), st.integers(0, 999))
def test_one_agent_plays_exactly_like_the_single_env(names, seed):
    env = stack(names, start_pos_prob=0.1, min_hops=1, max_episode_steps=9, render_mode="ansi")
    alone = Alone(parallel_env(1, stack=env))
    np.testing.assert_equal(play(alone, seed=seed), play(env, seed=seed))


@given(st.sampled_from(MODES), st.integers(2, 12), st.integers(0, 9999))
def test_invariants_of_crowded_play(mode, agents, seed):
    names = ["MirrorIce", "Sleighs", "GoalRewards", "Wind"]
    lake = stack(names, map_seed=seed, hole_prob=0.03, start_pos_prob=0.15, min_hops=1)
    env, generator = parallel_env(agents, 40, stack=lake, **mode), np.random.default_rng(seed)
    env.reset(seed=seed)
    letters, total = "".join(env.lake.board), 0
    occupancy = Counter(env.positions.values())
    assert len(occupancy) == min(agents, letters.count("S"))
    assert max(occupancy.values()) - min(occupancy.values()) <= 1
    while env.agents:
        before = list(env.positions.values())
        rewards = step(env, *generator.integers(4, size=len(env.agents)))[1]
        after, total = list(env.positions.values()), total + sum(rewards)
        if mode["collisions"] == "block":
            assert all(n == 1 or letters[s] in "SHG" for s, n in Counter(after).items())
            moves = {move for move in zip(before, after, strict=True) if move[0] != move[1]}
            assert not any(move[::-1] in moves for move in moves)
        if mode["rewards"] == "zero_sum":
            assert sum(rewards) == pytest.approx(0, abs=1e-12)
        if mode["rewards"] == "team":
            assert len(set(rewards)) == 1
    reached = set(after) if mode["goals"] == "consumed" else after
    values = env.lake.blueprint()["rewards"]
    if mode["rewards"] != "zero_sum":
        assert total == pytest.approx(sum(values.get(state, 0) for state in reached))


@pytest.mark.parametrize(
    ("board", "before", "actions", "after"),
    [
        (["SFFFG"], [1, 2], [RIGHT, LEFT], [1, 2]),  # a swap
        (["SFFFFG"], [1, 2, 3], [RIGHT, RIGHT, UP], [1, 2, 3]),  # a chain behind a bump
        (["SFFFFG"], [1, 2, 3], [RIGHT, RIGHT, RIGHT], [2, 3, 4]),  # a train
        (["FFS", "FFG"], [0, 1, 4, 3], [RIGHT, DOWN, LEFT, UP], [1, 4, 3, 0]),  # a ring
        (["FSFG"], [0, 1, 2], [RIGHT, UP, LEFT], [1, 1, 1]),  # a start holds any number
        (["SFWFFWG"], [1, 5], [RIGHT, UP], [1, 5]),  # the sleigh's exit is taken
        (["SFWFFWG"], [1, 2], [RIGHT, UP], [5, 2]),  # its entry is no obstacle
    ],
)
def test_blocking(board, before, actions, after):
    assert step(placed(board, before), *actions)[0] == after


def test_without_collisions_agents_pass_through():
    assert step(placed(["SFFFG"], [1, 2], collisions="none"), RIGHT, LEFT)[0] == [2, 1]


def test_a_slip_into_another_agent_is_blocked():
    ends = {
        step(placed(["SFMFG"], [2, 1], seed, slippery_success_rate=0), UP, UP)[0][0]
        for seed in range(20)
    }
    assert ends == {2, 3}


def test_contests_and_shared_starts_favour_no_id():
    env, wins, lonely = placed(["SFF", "FFF", "SFG"], [1, 3, 5]), Counter(), Counter()
    for _ in range(3000):
        starts = list(env.reset()[0].values())
        lonely[min(range(3), key=lambda agent: starts.count(starts[agent]))] += 1
        env._agents.positions[:] = [1, 3, 5]
        wins[step(env, DOWN, RIGHT, LEFT)[0].index(4)] += 1
    for counts in (wins, lonely):
        assert [counts[agent] for agent in range(3)] == pytest.approx([1000] * 3, abs=90)


@pytest.mark.parametrize(
    ("arguments", "first", "second"),
    [
        ({}, [1, 1, 0], [1]),
        ({"goals": "consumed"}, [0.5, 0.5, 0], [0]),
        ({"rewards": "team"}, [2 / 3] * 3, [1 / 3] * 3),
        ({"rewards": "team", "finished": "leave"}, [2 / 3] * 3, [1]),
        ({"rewards": "zero_sum"}, [0.5, 0.5, -1], [-0.5, -0.5, 1]),
    ],
)
def test_payoffs(arguments, first, second):
    env = placed(["SFGFF"], [1, 3, 4], **arguments)
    assert step(env, RIGHT, LEFT, LEFT)[1] == pytest.approx(first)
    assert step(env, *[LEFT] * len(env.agents))[1] == pytest.approx(second)
    assert env.agents == []


@pytest.mark.parametrize("finished", ["leave", "park"])
def test_one_falls_and_the_other_runs_out_of_time(finished):
    arguments = {"fixed_map": ["HSFFFG"], "max_cycles": 3, "finished": finished}
    plan, ends, cycles = {"agent_0": LEFT, "agent_1": UP}, {}, 0
    env = parallel_env(**arguments)
    env.reset()
    while env.agents:
        _, _, terminated, truncated, infos = env.step({a: plan[a] for a in env.agents})
        ends |= {agent: (terminated[agent], truncated[agent]) for agent in terminated}
        cycles += 1
        assert finished == "leave" or [i["finished"] for i in infos.values()] == [True, False]
    assert (cycles, ends) == (3, {"agent_0": (True, False), "agent_1": (False, True)})

    turns, aec_ends, moves = shared_lake_v0.env(**arguments), {}, Counter()
    turns.reset()
    for agent in turns.agent_iter():
        aec_ends[agent] = turns.last()[2:4]
        moves[agent] += not any(aec_ends[agent])
        turns.step(None if any(aec_ends[agent]) else plan[agent])
    assert (moves["agent_1"], aec_ends) == (3, ends)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"agent_0": 2, "agent_1": 4}, "action of agent_1"),
        ({"agent_0": 2}, "no action for agent_1"),
        ({"agent_0": 2, "agent_1": 2, "agent_2": 2}, "'agent_2'"),
        ([2, 2], "a dict"),
    ],
)
def test_bad_actions_move_nobody(actions, message):
    env = placed(["SFFFG"], [0, 2])
    with pytest.raises(ValueError, match=message):
        env.step(actions)
    assert list(env.positions.values()) == [0, 2]


def test_a_bad_turn_can_be_taken_again():
    env = shared_lake_v0.env()
    env.reset()
    with pytest.raises(ValueError, match="agent_0"):
        env.step(9)
    assert env.agent_selection == "agent_0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_agents": 257}, "n_agents"),
        ({"n_agents": 1, "rewards": "zero_sum"}, "at least 2"),
        ({"collisions": "bounce"}, "collisions"),
        ({"stack": make(), "width": 5}, "either stack"),
        ({"stack": gym.wrappers.FlattenObservation(make())}, "FlattenObservation"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        parallel_env(**arguments)


def test_planes_show_the_others_and_the_unclaimed_goals():
    env = placed(["GSFFG"], [1, 2, 3], observation="grid", goals="consumed")
    seen = step(env, LEFT, UP, UP)[0][1]
    assert seen[-2:, 0].tolist() == [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert env.scene().goal_values == {0: 0, 4: 1}
    env = placed(["GSFFFFG"], [1, 2], observation="egocentric", goals="consumed")
    assert step(env, UP, UP)[0][1][-3] == -1
    assert step(env, LEFT, UP)[0][1][-3] == 1


@pytest.mark.parametrize("share", [False, True])
def test_fog_is_per_agent_unless_shared(share):
    env = parallel_env(fixed_map=["FSFG"], observation="grid", observe_fog=True, share_fog=share)
    env.reset(seed=0)
    hidden = step(env, LEFT, RIGHT)[0][0][7, 0]
    assert hidden.tolist() == [0, 0, not share, 1]
    assert env.scene().board == ("FSF?",)


def test_q_star_is_each_agents_optimum_as_if_alone():
    env = placed(["SFFG"], [0, 2], emit_q_star=True, q_star_gamma=0.5)
    assert [info["q_star"].max() for info in step(env, UP, UP)[4]] == [0.25, 1]
    assert env.expert_actions() == {"agent_0": RIGHT, "agent_1": RIGHT}


def test_state_tells_positions_claims_and_time():
    env = placed(["SFG"], [1, 0], goals="consumed", max_cycles=4)
    step(env, RIGHT, RIGHT)
    assert env.state()[-10:] == pytest.approx([0, 0, 0, 0, 2 / 3, 1, 0, 1 / 3, 0, 0.25])


def test_a_seed_that_was_read_stays():
    env = parallel_env()
    picked = env.map_seed
    env.reset(seed=3)
    assert env.map_seed == picked


@pytest.mark.slow
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copies_continue_identically(clone):
    env = parallel_env(256, **EVERYTHING, rewards="team")
    env.reset(seed=0)
    twin = clone(env)
    for actions in np.random.default_rng(0).integers(4, size=(5, 256)):
        np.testing.assert_equal(step(twin, *actions), step(env, *actions))
