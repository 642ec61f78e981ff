"""State beyond the position, against plain loops."""

import json
import math
import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pfl
from examples.custom_layer import Wind
from examples.patrol import Patrol
from examples.shaping import Shaping
from examples.sticky_actions import StickyActions
from pfl import DOWN, LEFT, RIGHT, LakeEnv
from pfl import wrappers as w
from tests.plain_lake import PlainLake, Situation, backup, plain_q
from tests.support import make
from tests.user_layers import Gale, MatrixWind, Pillars, Switch

GAMMA = 0.8
# Each layer, and its modes.
MIX = {
    "key": (w.KeyAndDoor, 2),
    "coins": (partial(w.Coins, count=2, reward=0.3), 4),
    "thin": (partial(w.ThinIce, count=2), 4),
    "patrol": (Patrol, 4),
    "sticky": (StickyActions, 5),
    "switch": (partial(Switch, gates=1), 2),
    "shaping": (partial(Shaping, gamma=GAMMA, scale=0.1), 1),
    "gale": (Gale, 1),
    "wind": (Wind, 1),
    "sleighs": (partial(w.Sleighs, pairs=1), 1),
    "goals": (partial(w.GoalRewards, low=0.2), 1),
    "steps": (partial(w.StepRewards, step=-0.02, hole=-0.7), 1),
    "states": (w.PermuteObservations, 1),
    "actions": (w.PermuteActions, 1),
}
MIRRORS = [
    {"prob": 0.0, "success_rate": 1.0, "everywhere": False},
    {"prob": 0.3, "success_rate": 0.6, "everywhere": False},
    {"prob": 0.3, "success_rate": (0.2, 0.9), "everywhere": False},
    {"prob": 0.0, "success_rate": (0.5, 0.9), "everywhere": True},
]


@st.composite
def mixes(draw, always=()):
    """The names of some layers in a random order, the mirrors, a terrain and a seed."""
    names = list(always)
    for name in draw(st.permutations([name for name in MIX if name not in always])):
        if draw(st.booleans()) and math.prod(MIX[one][1] for one in [*names, name]) <= 40:
            names.append(name)
    terrain = draw(st.sampled_from([None, None, w.Maze, w.Rooms, Pillars]))
    return names, draw(st.sampled_from(MIRRORS)), terrain, draw(st.integers(0, 9999))


def build(names, mirrors, terrain, seed, **core):
    shore = {} if terrain else {"min_border": 0, "max_border": 0}
    env = LakeEnv(map_seed=seed, width=5, height=5, hole_prob=0.1, **shore, **core)
    env = w.MirrorIce(env, **mirrors) if mirrors is not MIRRORS[0] else env
    for name in names:
        env = MIX[name][0](env)
    return terrain(env) if terrain else env


def plain_twin(lake, names, mirrors):
    pay = (-0.02, -0.7) if "steps" in names else (0.0, 0.0)
    return PlainLake(
        lake.blueprint(),
        mirrors["success_rate"],
        mirrors["everywhere"],
        0.3,
        *pay,
        sticky=0.25 * ("sticky" in names),
        shaping=(GAMMA, 0.1) if "shaping" in names else None,
    )


def matched_states(plain, model, P):
    """Walks both models side by side, and gives each situation's state."""
    state_of = {Situation(tile): tile for tile in plain.tiles("S")}
    waiting = list(state_of)
    while waiting:
        now = waiting.pop()
        for action, outcomes in enumerate(model[now]):
            listed = [outcome for outcome in P[state_of[now]][action] if outcome[0]]
            for (p, after, pay), (chance, state, reward, ends) in zip(
                outcomes, listed, strict=True
            ):
                assert abs(chance - p) + abs(reward - pay) < 1e-12
                assert (state % len(plain.letters), ends) == (after.tile, plain.ended(after))
                if after not in state_of and not ends:
                    waiting.append(after)
                assert state_of.setdefault(after, state) == state
    assert len(set(state_of.values())) == len(state_of)
    return state_of


@pytest.mark.slow
@settings(max_examples=60)
@given(mixes())
def test_p_and_q_star_match_a_plain_simulator_and_solver(mix):
    core = build(*mix).unwrapped
    plain = plain_twin(core.lake, *mix[:2])
    model = plain.model()
    state_of = matched_states(plain, model, core.P)
    assert core.observation_space.n == 25 * math.prod(MIX[name][1] for name in mix[0])
    assert any(plain.letters[now.tile] == "G" for now in state_of)

    states = [state_of[now] for now in model]
    expected = list(plain_q(model, GAMMA).values())
    np.testing.assert_allclose(core.compute_q_table(gamma=GAMMA)[states], expected, 0, 1e-8)
    # Sweeps would take long at this gamma, but the residual bounds the error.
    q = core.compute_q_table(gamma=0.999)[states]
    values = dict(zip(model, q.max(axis=1).tolist(), strict=True))
    residual = np.abs([backup(actions, values, 0.999) for actions in model.values()] - q).max()
    assert residual / 0.001 < 1e-8


@pytest.mark.slow
@settings(max_examples=25)
@example((["steps", "switch"], MIRRORS[0], w.Maze, 134))
@given(mixes(always=["steps"]).filter(lambda mix: "shaping" not in mix[0]))
def test_gamma_1_with_a_step_cost_gives_the_values_of_reachable_states(mix):
    core = build(*mix).unwrapped
    plain = plain_twin(core.lake, *mix[:2])
    model = plain.model()
    state_of = matched_states(plain, model, core.P)
    trapped = set(model)  # as behind a gate that has closed
    while leaving := {
        now for now in trapped if any(to not in trapped for one in model[now] for _, to, _ in one)
    }:
        trapped -= leaving
    if trapped:
        with pytest.raises(ValueError, match="can never end"):
            core.compute_q_table(gamma=1)
        return
    q = core.compute_q_table(gamma=1)[[state_of[now] for now in model]]
    # Every loop costs, so the Bellman equation has only one solution.
    values = dict(zip(model, q.max(axis=1).tolist(), strict=True))
    np.testing.assert_allclose([backup(one, values, 1) for one in model.values()], q, 0, 1e-10)


@pytest.mark.slow
@given(mixes())
def test_steps_and_pictures_match_the_plain_simulator(mix):
    env = w.EmitQStar(build(*mix), gamma=GAMMA)
    core, generator = env.unwrapped, np.random.default_rng(mix[3])
    plain, q = plain_twin(core.lake, *mix[:2]), core.compute_q_table()
    meaning = plain.blueprint.get("action_permutation", range(4))
    seen_as = plain.blueprint.get("obs_permutation", range(25))
    for seed in range(4):
        info, luck = env.reset(seed=seed)[1], np.random.default_rng(seed).random(31)
        now = Situation(core.s)
        for uniform in luck[1:]:
            action = info["q_star"].argmax() if generator.random() < 0.6 else generator.integers(4)
            chances = plain.chances(now, meaning[action])
            for direction in [(meaning[action] + turn) % 4 for turn in (-1, 0, 1, 2)]:
                if (uniform := uniform - chances.get(direction, 0)) < 0:
                    break
            now, pay = plain.move(now, direction)
            observation, reward, terminated, _, info = env.step(action)
            assert (core.tile, terminated) == (now.tile, plain.ended(now))
            assert reward == pytest.approx(pay, abs=1e-12)
            assert observation == core.mode * 25 + seen_as[now.tile]
            assert "".join(core.scene().board) == plain.board(now)
            assert info["q_star"].tolist() == q[core.s, meaning].tolist()
            if terminated:
                break
        assert "".join(core.lake.board) == plain.letters == plain.board(Situation(0))


@pytest.mark.slow
@settings(max_examples=20)
@given(mixes())
def test_the_vector_env_steps_by_each_lakes_p(mix):
    env = w.RegenerateOnReset(
        build([n for n in mix[0] if n not in ("states", "actions")], *mix[1:])
    )
    envs, generator = pfl.vectorize(env, 3), np.random.default_rng(0)
    states, ended = envs.reset(seed=0)[0], np.zeros(3, bool)
    for actions in generator.integers(4, size=(12, 3)):
        lakes, before, resetting = envs.get_attr("lake"), states, ended
        states, rewards, ended, _, _ = envs.step(actions)
        for i in np.flatnonzero(~resetting):
            tables = lakes[i].tables
            ways = tables.chances()[0, before[i], actions[i]] > 0
            outcomes = (
                tables.next_state[0, before[i], ways],
                tables.outcomes(before[i : i + 1]).pay[0, ways],
            )
            assert (states[i], rewards[i]) in zip(*outcomes, strict=True)
        assert (states[resetting] < 25).all()


def test_the_vector_env_slips_at_each_lakes_own_rate():
    def lake():
        return Gale(w.MirrorIce(LakeEnv(fixed_map=["FFF", "FSF", "FFG"]), 0, (0, 1), True))

    envs = pfl.vectorize(gym.wrappers.TimeLimit(lake(), 1), 4)
    envs.reset(seed=0)
    reached = np.array([envs.step(np.full(4, RIGHT))[0] for _ in range(4000)])[::2]
    rates = [sum(p for p, s, *_ in one.P[4][RIGHT] if s == 5) for one in envs.get_attr("lake")]
    assert np.ptp(rates) > 0.1
    np.testing.assert_allclose((reached == 5).mean(axis=0), rates, atol=0.04)


@pytest.mark.slow
@settings(max_examples=25)
@given(mixes())
def test_a_blueprint_rebuilds_a_mixed_lake_in_any_order(mix):
    names, mirrors, terrain, seed = mix
    lake = build(*mix).unwrapped.lake
    saved = json.loads(json.dumps(lake.blueprint()))
    for twin in (
        build(names[::-1], mirrors, terrain, seed),
        build(names[::-1], mirrors, terrain, seed + 1, fixed_map=saved),
    ):
        tables = twin.unwrapped.lake.tables
        assert twin.unwrapped.lake == lake
        np.testing.assert_equal(tables.arrays(), lake.tables.arrays())
        np.testing.assert_equal(tables.chances(), lake.tables.chances())


@pytest.mark.parametrize("beneath", [Gale, StickyActions])
def test_one_slip_matrix_cannot_be_read_where_slips_vary(beneath):
    with pytest.raises(ValueError, match=r"slip\.per_lake"):
        type("Late", (MatrixWind,), {"priority": 60})(beneath(LakeEnv(map_seed=0))).reset()


def test_changing_a_slip_matrix_in_place_equals_pushing():
    def lakes(wind):
        env = w.KeyAndDoor(w.MirrorIce(LakeEnv(map_seed=0), 0.2, 0.4, everywhere=True))
        return wind(w.StepRewards(env, -0.1)).unwrapped.world.compile(range(5)).tables

    in_place, pushed = lakes(MatrixWind), lakes(Wind)
    np.testing.assert_equal(in_place.arrays(), pushed.arrays())
    np.testing.assert_allclose(in_place.chances(), pushed.chances(), atol=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_shaping_leaves_the_optimal_policy_unchanged(seed):
    def q_table(wrap):
        env = make(map_seed=seed, mirror_prob=0.3, key_and_door=True, thin_ice_count=1)
        return wrap(env).unwrapped.compute_q_table(gamma=0.99)

    shift = q_table(Shaping) - q_table(lambda env: env)
    assert shift.max() > 0.2
    assert np.ptp(shift, axis=1).max() < 1e-8
    assert np.ptp(q_table(partial(Shaping, gamma=0.5)) - q_table(Shaping), axis=1).max() > 0.01


def test_a_patrol_moves_on_a_bump_and_catches_the_agent_in_the_new_mode():
    env = Patrol(LakeEnv(fixed_map=["TTST", "X==G"]))
    env.reset()
    assert env.step(LEFT)[:3] == (8 + 2, 0, False)
    assert env.step(DOWN)[:3] == (16 + 6, 0, True)
    assert env.unwrapped.scene().board == ("TTST", "==XG")


def test_states_are_split_and_episodes_begin_in_mode_0():
    env = make(fixed_map=["KSDG"])
    core = env.unwrapped
    assert core.initial_state_distrib.tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    env.reset()
    core.s = 6
    assert (core.mode, core.tile, env.step(RIGHT)[:3]) == (1, 2, (7, 1, True))
    assert (env.reset()[0], core.mode) == (1, 0)


@pytest.mark.parametrize("slippery", [False, True])
def test_an_enclosed_tile_does_not_spoil_gamma_1(slippery):
    def q_table(board):
        env = make(
            fixed_map=board,
            step_reward=-0.1,
            is_slippery=slippery,
            emit_q_star=True,
            q_star_gamma=1,
        )
        assert np.isfinite(env.reset()[1]["q_star"]).all()
        return env.unwrapped.compute_q_table()

    enclosed, filled = q_table(["SFGTF"]), q_table(["SFGTT"])
    np.testing.assert_allclose(enclosed[:4], filled[:4], 0, 1e-12)
    assert enclosed[0].max() == pytest.approx(0.5 if slippery else 0.9)
    assert (enclosed[4] == -np.inf).all()


def with_modes(count, **members):
    def __init__(self, env):
        pfl.Layer.__init__(self, env)

    members = {"mode_count": count, "next_mode": lambda self, lakes, moves: moves.mode, **members}
    members = {name: member for name, member in members.items() if member is not None}
    return type("Mine", (pfl.Layer,), {"__init__": __init__, **members})


def _set_late(self, env):
    pfl.Layer.__init__(self, env)
    self.mode_count = 3


def _by_mode(self, lakes, tables):
    tables.action = (np.arange(4) + lakes.mode[:, None]) % 4


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (with_modes(4097), r"too many modes: Mine \(4,097\).*4,096"),
        (with_modes(10**30), r"too many modes: Mine \(about 2\*\*99\)"),
        (lambda env: with_modes(3000)(w.KeyAndDoor(env)), r"KeyAndDoor \(2\) x Mine \(3,000\)"),
        (with_modes(0), "Mine.mode_count"),
        (with_modes(2.5), "Mine.mode_count"),
        (with_modes(2, next_mode=None), "Mine has a mode_count, but no next_mode"),
        (with_modes(None), "Mine has a next_mode, but no mode_count"),
        (with_modes(None, __init__=_set_late), "no mode_count; set one .* before super"),
        (with_modes(2, next_mode=lambda s, x, m: m.mode + 1), "Mine.next_mode gave the mode 2"),
        (with_modes(2, next_mode=lambda s, x, m: m.mode - 1), "Mine.next_mode gave the mode -1"),
        (with_modes(2, next_mode=lambda s, x, m: m.mode / 2), "Mine.next_mode must give integers"),
        (with_modes(2, next_mode=lambda s, x, m: x.mode), "Mine.next_mode must give one value"),
        (with_modes(2, move_reward=lambda s, x, m: np.nan), "Mine.move_reward must give finite"),
        (with_modes(2, move_reward=lambda s, x, m: None), "Mine.move_reward must give finite"),
        (with_modes(2, board_in_mode=lambda s, x: x.tiles), "Mine.board_in_mode must return"),
        (with_modes(2, dynamics=_by_mode), "tables.action cannot depend on the mode of Mine"),
        (with_modes(2, dynamics=lambda s, x, t: t.slip.push("F", 4, 0.1)), "directions from 0"),
        (with_modes(2, dynamics=lambda s, x, t: t.slip.push("F", 0, 1.5)), "sum to 1.*Mine"),
    ],
)
def test_a_layers_mistake_is_named(layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        layer(LakeEnv(map_seed=0)).reset()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coin_count": 13}, r"too many modes: Coins \(8,192\)"),
        ({"coin_count": 7, "thin_ice_count": 6}, r"Coins \(128\) x ThinIce \(64\)"),
        ({"coin_count": 2, "width": 1024, "height": 1024}, "Coins.*2 modes on this canvas"),
        ({"coin_count": 10**6, "width": 1024, "height": 1024}, "too many modes: Coins"),
        ({"fixed_map": ["S" + "C" * 40 + "G"]}, "too many modes: Coins"),
    ],
)
def test_too_many_modes_are_refused_before_anything_large_is_allocated(arguments, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            make(**arguments).reset()
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_a_vector_env_counts_modes_toward_its_limit():
    with pytest.raises(ValueError, match="at most .* modes of Coins"):
        gym.make_vec(pfl.PROCEDURAL_FROZENLAKE_ENV_ID, 4096, coin_count=12)
