"""Exact games, against brute force on tiny boards and against play in the real envs."""

import itertools
import zlib
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.patrol import Patrol
from examples.sticky_actions import StickyActions
from pfl import oracle, shared_lake_v0
from pfl import wrappers as w
from pfl.experiments import evaluate_shared
from pfl.oracle import _joint_graph, _joint_states, best_response, exploitability, team_optimum
from pfl.shared_lake_v0 import parallel_env
from tests.support import make


class SharedPatrol(Patrol):
    def shared_mode(self, lakes, moves):
        return moves.alone


class Rescue(pfl.Layer):
    """Pays for the tile where a finished agent lies, which few games can tell."""

    def __init__(self, env):
        super().__init__(env)

    def shared_reward(self, lakes, moves):
        return 0.1 * (moves.tile * ~moves.playing).sum(axis=1, keepdims=True)


def envious(earned, sharing):
    """Not linear, and not the same for each agent."""
    best = (earned * sharing).max(axis=1, keepdims=True)
    return earned - (best - earned) ** 2 * np.arange(earned.shape[1]) + 0.01


def arbitrary(seen):
    """Chances that change with any part of the observation."""
    code = zlib.crc32(np.asarray(seen, np.float32).tobytes())
    weights = np.array([code >> shift & 7 for shift in (0, 8, 16, 24)]) + 0.25
    return weights / weights.sum()


# Brute force. It tries every action and every draw in the real env, and knows no rule itself.


class BruteForce:
    """`draws` equal slices of [0, 1) must each have one outcome, for slips and ties alike."""

    def __init__(self, env, draws):
        self.env, self.draws, self.count = env, draws, len(env.possible_agents)
        env.reset(seed=0)
        self.agents, self.outcomes, self.seen = env._agents, cache(self._outcomes), {}
        self.starts = self._with_every_draw(lambda: self._note(env.reset()[0]))

    def value(self, weights, policies):
        @cache
        def value(state, left):
            if not left or all(done := state[1]):
                return 0.0
            bound = [k for k in policies if not done[k]]
            worth = defaultdict(float)  # by the actions of those who choose
            for actions in itertools.product(*[[0] if over else range(4) for over in done]):
                share = np.prod([policies[k](self.seen[state][k])[actions[k]] for k in bound])
                choice = tuple(a for k, a in enumerate(actions) if k not in policies)
                for (after, paid), chance in self.outcomes(state, actions).items():
                    worth[choice] += (
                        share * chance * (np.dot(weights, paid) + value(after, left - 1))
                    )
            return max(worth.values())

        return sum(p * value(state, self.env.max_cycles) for state, p in self.starts.items())

    def _outcomes(self, state, actions):
        env, agents, names = self.env, self.agents, self.env.possible_agents

        def step():
            agents.positions, agents.done, agents._claimed = *map(list, state[:2]), set(state[2])
            env._listed = [k for k in range(self.count) if env.rules.parking or not state[1][k]]
            env.agents, env._cycle = [names[k] for k in env._listed], 0
            seen, paid, *_ = env.step({names[k]: actions[k] for k in env._listed})
            return self._note(seen), tuple(paid.get(name, 0.0) for name in names)

        return self._with_every_draw(step)

    def _note(self, seen):
        state = tuple(self.agents.positions), tuple(self.agents.done), (*self.agents._claimed,)
        self.seen[state] = [seen.get(name) for name in self.env.possible_agents]
        return state

    def _with_every_draw(self, call):
        chances, scripts = defaultdict(float), [()]

        def uniform():
            if len(drawn) == len(script):
                scripts.extend((*script, other) for other in range(1, self.draws))
                script.append(0)
            drawn.append((script[len(drawn)] + 0.5) / self.draws)
            return drawn[-1]

        self.agents.play.uniform, self.agents.play._uniforms = uniform, []
        while scripts:
            script, drawn = list(scripts.pop()), []
            result = call()
            chances[result] += self.draws ** -len(drawn)
        return chances


def assert_as_brute_force(env, draws=2):
    policy = cache(lambda data: arbitrary(np.frombuffer(data, np.float32)))
    count = len(env.possible_agents)
    found = team_optimum(env), *(best_response(env, k, arbitrary) for k in range(count))
    gain, earned = exploitability(arbitrary, env), evaluate_shared(arbitrary, env, 1)

    brute, own = BruteForce(env, draws), np.eye(count)
    everyone = dict.fromkeys(range(count), lambda s: policy(np.asarray(s, np.float32).tobytes()))
    best = [brute.value(own[k], {j: p for j, p in everyone.items() if j != k}) for k in everyone]
    following = [brute.value(own[k], everyone) for k in everyone]
    assert found == pytest.approx((brute.value(own.mean(axis=0), {}), *best), abs=1e-12)
    assert gain == pytest.approx([np.mean(np.subtract(best, following))], abs=1e-12)
    assert earned["exact_returns"] == pytest.approx(np.mean(following), abs=1e-12)


def halves(env):
    """Mirrors that go left or right of the action, half each."""
    return w.MirrorIce(env, success_rate=0)


@pytest.mark.slow
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    board=st.sampled_from([["SMG", "GSH"], ["SFS", "HMG"], ["GSW", "WHG"]]),
    collisions=st.sampled_from(["block", "none"]),
    goals=st.sampled_from(["shared", "consumed"]),
    rewards=st.sampled_from(["individual", "team", "zero_sum", envious]),
    finished=st.sampled_from(["leave", "park"]),
    observation=st.sampled_from(["index", "egocentric", "window", "grid"]),
    observe_agent=st.booleans(),
)
def test_any_game_is_as_brute_force(board, **game):
    lake = {"slippery_success_rate": 0} if "M" in "".join(board) else {}
    lake |= {"goal_reward_low": 0.2, "step_reward": -0.05, "hole_reward": -0.3, "map_seed": 1}
    permuted = {"permute_obs": game["observation"] == "index", "permute_actions": True}
    assert_as_brute_force(parallel_env(2, 4, fixed_map=board, **lake, **permuted, **game))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "layers"),
    [
        (["KSDG", "THSH"], [w.KeyAndDoor, w.WindowObservation]),
        (["SCS", "CHG"], [w.Coins]),
        (["SBG", "GBH"], [w.ThinIce, w.EgocentricObservation]),
        (["SFG", "HTG"], [lambda env: StickyActions(env, 0.5)]),
        (["TSST", "X==G"], [SharedPatrol]),
        (["HSH", "GMG"], [halves, Rescue]),
    ],
    ids=["key", "coins", "thin ice", "sticky", "patrol", "rescue"],
)
@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")  # alone, without the other's key
def test_layers_with_state_are_as_brute_force(board, layers):
    stack = pfl.LakeEnv(fixed_map=board)
    for layer in layers:
        stack = layer(stack)
    assert_as_brute_force(parallel_env(2, 5, stack=stack, goals="consumed", rewards=envious))


def test_three_agents_are_as_brute_force():
    """One start, so that only two can contest a tile after the first step."""
    env = parallel_env(3, 2, fixed_map=["GSG"], goals="consumed", rewards=envious)
    assert_as_brute_force(env)


# Games that can be solved by hand.


def test_a_team_spreads_out_where_solo_experts_do_not():
    env = parallel_env(2, 9, fixed_map=["GSFFG"], goals="consumed", rewards="team")
    assert team_optimum(env) == 1
    assert best_response(env, "agent_1", "expert") == 1
    assert exploitability("expert", env).tolist() == [0.5]
    roles = {"agent_0": lambda _: pfl.LEFT, "agent_1": np.full(5, pfl.RIGHT)}
    assert exploitability(roles, env).tolist() == [0]
    assert best_response(env, 1, {"agent_0": lambda _: pfl.UP}) == 0.5


@pytest.mark.parametrize(("max_cycles", "best"), [(1, 0), (2, 1 / 3), (3, 2 / 3), (10**6, 1)])
def test_agents_queue_for_a_tile_within_the_time_limit(max_cycles, best):
    env = parallel_env(3, max_cycles, fixed_map=["SFG"])
    assert team_optimum(env) == pytest.approx(best)
    assert [best_response(env, k, "expert") for k in range(3)] == pytest.approx([best] * 3)


def test_two_contests_in_one_step_fall_independently():
    def both_first(earned, sharing):
        return np.broadcast_to(earned[:, :1] * earned[:, 1:2], earned.shape)

    env = parallel_env(4, 2, fixed_map=["SFGFS"], rewards=both_first)
    # Agents 0 and 1 begin apart two times in three, and then each must win a toss.
    policy = np.array([pfl.RIGHT] * 3 + [pfl.LEFT] * 2)
    assert evaluate_shared(policy, env, 1)["exact_returns"] == pytest.approx(2 / 3 / 4)


@pytest.mark.parametrize(("agents", "best"), [(1, 1 / 3), (2, 1 / 3), (3, 1 / 3), (4, 1 / 4)])
@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")
def test_starts_are_spread_evenly(agents, best):
    env = parallel_env(agents, 1, fixed_map=["SHSHSG"], goals="consumed")
    assert team_optimum(env) == pytest.approx(best)


@pytest.mark.parametrize("agents", [1, 2])
def test_agents_that_cannot_meet_score_as_alone(agents):
    lake = {"map_seed": 3, "mirror_prob": 0.4, "slippery_success_rate": (0.2, 0.9)}
    lake |= {"sleigh_pair_count": 1, "step_reward": -0.01, "permute_actions": True}
    env, single = parallel_env(agents, 15, collisions="none", **lake), make(**lake)
    for policy in (arbitrary, oracle.Expert(single, gamma=0.5)):
        alone = oracle.evaluate(policy, single, [4, 1], horizon=15)
        assert exploitability(policy, env, [4, 1]) == pytest.approx(alone.regret)
    env.reset(options={"map_index": 1})
    assert team_optimum(env) == pytest.approx(alone.best_return[1])


# Monte Carlo.


@pytest.mark.slow
@pytest.mark.parametrize(
    "game",
    [
        {"n_agents": 3, "fixed_map": ["SFS", "MFM", "GHG"], "rewards": envious},
        {"fixed_map": ["SCKS", "BMBD", "GHFG"], "observation": "window", "observe_agent": True},
        {"fixed_map": ["SMS", "GHG"], "observation": "pixels", "rewards": "team"},
    ],
    ids=["three agents", "modes", "pixels"],
)
def test_the_exact_return_is_what_the_vector_env_pays(game):
    game = {"max_cycles": 8, "goals": "consumed", "step_reward": -0.02, **game}
    exact = evaluate_shared(arbitrary, parallel_env(**game), 1)["exact_returns"]
    count = 500 if "pixels" in game.values() else 4000
    envs, generator = shared_lake_v0.vector_env(count, **game), np.random.default_rng(0)
    seen, returns, running = envs.reset(seed=0)[0], np.zeros(count), np.ones(count, bool)
    while running.any():
        cuts = np.zeros((*seen.shape[:2], 4))
        cuts[running] = [[arbitrary(one).cumsum() for one in lake] for lake in seen[running]]
        actions = (generator.random((*cuts.shape[:2], 1)) > cuts[..., :3]).sum(axis=2)
        seen, paid, _, _, info = envs.step(actions)
        returns += running * paid.mean(axis=1)
        running &= ~info["_final_obs"][:, 0]
    assert exact == pytest.approx(returns.mean(), abs=3.5 * returns.std() / count**0.5)


def test_the_optimum_is_what_its_policy_earns_in_the_real_env():
    """Each agent has one good move. Only slips and the toss for the middle tile remain."""
    board = ["SHT", "MFG", "SHT"]
    env = parallel_env(2, 5, fixed_map=board, slippery_success_rate=0.6)
    score = evaluate_shared("expert", env, 2000)
    error = 3.5 * score["returns_error"]
    assert score["team_optimum"] == pytest.approx(score["returns"], abs=error)
    assert error < 0.03
    assert 0.3 < score["team_optimum"] < 0.9


# Arguments.

LAKES = {"map_seed": 0, "width": 5, "height": 5, "mirror_prob": 0.3, "max_cycles": 10}


def test_the_env_is_left_as_it_is():
    def play(env, ask):
        history = [env.reset(seed=0)]
        while env.agents:
            ask(env)
            history.append(env.step(dict.fromkeys(env.agents, len(history) % 4)))
        return history, env.reset(), env.map_index

    def ask(env):
        return team_optimum(env), exploitability("expert", env, 2)

    game = {**LAKES, "max_cycles": 3, "regenerate_on_reset": True}
    assert play(parallel_env(**game), ask) == play(parallel_env(**game), id)


def test_maps_are_the_lakes_that_a_reset_gives():
    for env in (
        parallel_env(**{**LAKES, "map_seed": None}),
        parallel_env(
            width=2, height=2, min_hops=1, max_cycles=2, maps=[["SF", "FG"], ["SG", "FF"]]
        ),
    ):
        gains = exploitability("random", env, [1, 0])
        for number, gain in zip((1, 0), gains, strict=True):
            env.reset(seed=5, options={"map_index": number})
            assert exploitability("random", env).tolist() == [gain]


def test_a_setting_counts_from_the_reset_that_brings_it_in():
    env = parallel_env(fixed_map=["SFG"], collisions="none", step_reward=-0.25)
    env.reset()
    env.set_attr("step_reward", -0.5)
    assert team_optimum(env) == 0.75
    env.reset()
    assert team_optimum(env) == 0.5


def test_deterministic_plays_the_likeliest_action():
    env, table = parallel_env(2, 1, fixed_map=["SG"], goals="consumed"), [[0.4, 0, 0.6, 0]] * 2
    assert best_response(env, 0, table) == pytest.approx(0.7)
    assert best_response(env, 0, table, deterministic=True) == 0.5
    assert exploitability(table, env) == pytest.approx([0.28])
    assert exploitability(table, env, deterministic=True).tolist() == [0]


def test_the_batch_size_changes_nothing(monkeypatch):
    env = parallel_env(**LAKES, goals="consumed", goal_pos_prob=0.3, min_hops=2)
    whole = exploitability(arbitrary, env)
    monkeypatch.setattr(_joint_graph, "_BATCH_TILES", 200)
    monkeypatch.setattr("pfl.oracle._exact._BATCH_VALUES", 200)
    assert exploitability(arbitrary, env) == pytest.approx(whole)


def changing(counter=itertools.count()):  # noqa: B008
    return lambda _: next(counter) % 3


@pytest.mark.parametrize(
    ("policy", "lake", "reason"),
    [
        (oracle.WithMemory(changing), {}, "the policy has memory"),
        (changing(), {}, "WithMemory"),
        (arbitrary, {"observation": "grid", "observe_fog": True}, "fog"),
        (arbitrary, {"observe_last_step": True}, "the last step"),
    ],
)
def test_memory_is_refused_by_name(policy, lake, reason):
    env = parallel_env(**LAKES, **lake)
    with pytest.raises(ValueError, match=f"cannot be solved exactly, as .*{reason}"):
        best_response(env, 0, policy)
    with pytest.raises(ValueError, match=reason):
        exploitability(policy, env, 2)
    assert exploitability("expert", env) == exploitability("expert", parallel_env(**LAKES))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: team_optimum(make()), "must be a shared_lake_v0.parallel_env"),
        (lambda env: team_optimum(shared_lake_v0.vector_env(2)), "parallel_env, got SharedLakes"),
        (lambda env: team_optimum(shared_lake_v0.env()), "pass env.unwrapped"),
        (lambda env: team_optimum(parallel_env(2, 10**7)), "max_cycles.* to 1000000"),
        (lambda env: best_response(env, 2, "random"), "agent must be an integer from 0 to 1"),
        (lambda env: best_response(env, "agent_2", "random"), "'agent_0', 'agent_1'"),
        (lambda env: best_response(env, 0, {"agent_0": "random"}), r"each of \['agent_1'\]"),
        (lambda env: best_response(env, 0, {"agent_1": "random", "x": 1}), "one for each"),
        (lambda env: best_response(env, 0, "randm"), "'random', 'expert'"),
        (lambda env: best_response(env, 0, "random", deterministic=True), "no likeliest"),
        (lambda env: exploitability(lambda _: 4, env), "the policy's action"),
        (lambda env: exploitability("random", env, 0), "maps"),
        (lambda env: exploitability("random", parallel_env(fixed_map=["SG"]), 2), "fixed_map"),
        (lambda env: evaluate_shared("random", env, 2, solve=3), "solve must be .* 0 to 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(parallel_env(**LAKES))


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ({"n_agents": 6}, "n_agents=6 .* the limit is 1,024"),
        ({"n_agents": 256}, "the limit is 0"),
        ({"width": 32, "height": 32}, "places for each agent.* the limit is 262,144"),
        ({"width": 64, "height": 64}, "the limit is 65,536"),
        ({"width": 12, "height": 12, "coin_count": 8}, "in 256 modes"),
    ],
)
def test_too_many_joint_states_are_refused_before_any_step(game, message, monkeypatch):
    monkeypatch.delattr(_joint_graph, "joint_step")
    env = parallel_env(map_seed=0, **game)
    for call in (
        lambda: team_optimum(env),
        lambda: best_response(env, 0, "random"),
        lambda: exploitability("random", env, 3),
    ):
        with pytest.raises(ValueError, match=f"too many joint states: .*{message}"):
            call()


def test_the_search_stops_at_the_limit_where_each_agent_has_its_own_mode(monkeypatch):
    env = parallel_env(stack=StickyActions(pfl.LakeEnv(fixed_map=["SFFF", "FFFF", "FFFG"])))
    monkeypatch.setattr(_joint_states, "MAX_JOINT_MOVES", 16 * 800)
    with pytest.raises(ValueError, match="before the search stopped.* the limit is 800"):
        team_optimum(env)
