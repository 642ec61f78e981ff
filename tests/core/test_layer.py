from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import pfl
from examples.custom_layer import Wind
from examples.patrol import Patrol
from examples.shaping import Shaping
from examples.sticky_actions import StickyActions
from pfl import RIGHT, LakeEnv
from pfl import wrappers as w
from pfl.testing import check_layer
from tests.support import LAYERS, OBSERVERS, Lava, lakes, make, plain_hops, play, stack
from tests.user_layers import Gale, MatrixWind, Pillars, Switch


class Walls(pfl.Layer):
    letters = "#"

    def __init__(self, env):
        super().__init__(env)

    def place(self, lakes, noise):
        return lakes.paint(noise.pick(lakes.where("F"), 5), "#")

    def dynamics(self, lakes, tables):
        tables.block(lakes.where("#"))


@pytest.mark.slow
@pytest.mark.parametrize("layer", [*LAYERS.values(), *OBSERVERS.values(), Lava, Walls])
def test_layers_keep_the_contract(layer):
    check_layer(layer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer",
    [
        *(Patrol, StickyActions, Shaping, Switch, Gale, Pillars, MatrixWind, w.Maze, w.Rooms),
        *(w.ObserveLastStep, w.ObserveAgent, partial(w.MirrorIce, success_rate=(0.2, 0.9))),
        lambda env: StickyActions(w.KeyAndDoor(env)),
        lambda env: w.Coins(Switch(env), 2),
    ],
)
def test_layers_with_state_terrain_or_features_keep_the_contract(layer):
    check_layer(layer)


def broken(base=Wind, **members):
    return type("Broken", (base,), members)


def _dice(shape):
    return np.random.default_rng().integers(2, size=shape)


def _counting(self, lakes, noise):
    self.prob += 1e-12
    return lakes


def _gamble(self, lakes, noise):
    return lakes.paint(lakes.where("F") & (np.random.default_rng().random(64) < 0.3), ">")


def _leak(self, lakes, tables):
    tables.slip[">"] *= 0.5


def _forgetful(self, env, prob=0.2):
    pfl.Layer.__init__(self, env)
    self.prob, self.strength = prob, 0.5


def _unsaved(self, lakes, tables):
    tables.reward += lakes.data["bonus"] * lakes.where("F")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "promise"),
    [
        (broken(place=_gamble), "not pure"),
        (broken(place=_counting), "changed self.prob"),
        (
            broken(place=lambda s, x, n: x.paint(x.where("F") & (n.per_tile()[0] < 0.3), ">")),
            "depends on its batch",
        ),
        (broken(dynamics=_leak), "sum to 1"),
        (broken(dynamics=lambda s, x, tables: tables.reward.__imul__(9)), "declare the bounds"),
        (broken(letters=""), "does not list"),
        (broken(__init__=_forgetful), "spec lacks"),
        (broken(step=lambda self, action: self.env.step(action)), "overrides step"),
        (
            broken(place=lambda s, x, n: x.with_data(bonus=n.per_tile()), dynamics=_unsaved),
            "blueprint",
        ),
        (type("Broken", (Lava,), {"keeps_routes": True}), "keeps_routes"),
        (broken(Switch, keeps_routes=True), "keeps_routes"),
        (broken(Patrol, keeps_routes=True), "keeps_routes"),
        (partial(StickyActions, chance=1), "cuts a start off"),
        (broken(Lava, valid_on_terrain=True), "valid_on_terrain"),
        (broken(must_reach="C"), "must_reach"),
        (broken(Switch, mode_count=2, next_mode=lambda s, x, m: m.mode + 1), "out of range"),
        (broken(StickyActions, next_mode=lambda s, x, m: _dice(m.reached.shape)), "not pure"),
        (broken(Shaping, move_reward=lambda s, x, m: _dice(m.reached.shape)), "not pure"),
        (broken(Shaping, move_reward=lambda s, x, m: len(x)), "depends on its batch"),
        (broken(board_in_mode=lambda s, x: x.paint(x.where(">"), "F")), "changes mode 0"),
        (broken(Patrol, letters="X"), "does not list"),
        (broken(Gale, save=lambda s, lake: {}), "blueprint"),
        (broken(Pillars, draw_terrain=lambda s, x, n: x.paint(_dice(64), "T")), "not pure"),
        (broken(Pillars, draw_terrain=lambda s, x, n: x.paint(n.chance(0.1), "G")), "only paint"),
        (broken(StickyActions, shared_mode=lambda s, x, m: m.mode), "shared_mode treats one"),
        (broken(StickyActions, shared_mode=lambda s, x, m: m.alone + 1), "out of range"),
        (broken(StickyActions, shared_mode=lambda s, x, m: m.alone[:1]), "depends on the batch"),
        (broken(Shaping, shared_reward=lambda s, x, m: 0.1), "shared_reward treats one"),
        (broken(features=lambda s, v: v.state[:, None]), "no feature_bounds"),
        (broken(w.ObserveAgent, features=lambda s, v: v.state[:, None]), "leave their"),
        (broken(w.ObserveAgent, features=lambda s, v: v.state), "have the shape"),
        (broken(w.ObserveAgent, features=lambda s, v: _dice((len(v.state), 1))), "not pure"),
        (
            broken(w.ObserveAgent, features=lambda s, v: v.state[:, None] / v.state.max()),
            "depends on the batch",
        ),
    ],
)
def test_check_layer_names_the_broken_promise(layer, promise):
    with pytest.raises(AssertionError, match=promise):
        check_layer(layer)


def test_a_new_tile_needs_no_further_code():
    env = w.EmitQStar(Wind(LakeEnv(fixed_map=["S>G"], render_mode="rgb_array")), gamma=0.5)
    assert env.reset()[1]["q_star"][RIGHT] == 0.5
    assert [o for o in env.unwrapped.P[1][pfl.LEFT] if o[0]] == [
        (0.5, 0, 0, False),
        (0.5, 2, 1, True),
    ]
    plain = LakeEnv(fixed_map=["SFG"], render_mode="rgb_array")
    assert (env.render() != plain.render()).any()
    assert "Gusty" in env.unwrapped.lake.rules()[0]


@pytest.mark.parametrize(("layer", "acts_as"), [(Lava, "H"), (Walls, "T")])
def test_placements_that_cut_the_lake_are_retried(layer, acts_as):
    for lake, terrain in zip(lakes(layer(stack([])), 200), lakes(stack([]), 200), strict=True):
        assert plain_hops([row.replace(layer.letters, acts_as) for row in lake.board])[0] >= 3
        restored = tuple(row.replace(layer.letters, "F") for row in lake.board)
        assert lake.redrawn or restored == terrain.board


def test_step_pay_spares_a_users_terminal_tiles():
    core = Lava(w.StepRewards(LakeEnv(fixed_map=["LSFG"]), step=-0.1)).unwrapped
    assert core.P[1][pfl.LEFT] == [(1.0, 0, -2.0, True)]


def test_layers_add_tiles_to_plain_rows_only():
    def board(fixed_map):
        return w.MirrorIce(LakeEnv(fixed_map=fixed_map), prob=1).unwrapped.lake.board

    assert board(["SFFG"]) == ("SMMG",)
    assert board(["SMFG"]) == ("SMFG",)
    assert board({"board": ["SFFG"]}) == ("SFFG",)
    sleighs = w.Sleighs(LakeEnv(fixed_map=["SFFF", "FFFG"]), pairs=1).unwrapped.lake
    assert len(sleighs.states("W")) == 2
    assert plain_hops(sleighs.board)[0] >= 3
    with pytest.raises(RuntimeError, match="no room"):
        w.Sleighs(LakeEnv(fixed_map=["SFHG", "HHHH"]), pairs=1).reset()


def test_a_layer_attached_after_reset_rebuilds_the_lake():
    env = stack([])
    env.reset(seed=0, options={"map_index": 5})
    late, early = LAYERS["MirrorIce"](env), stack(["MirrorIce"])
    early.reset(seed=0, options={"map_index": 5})
    assert play(late, reset=False) == play(early, reset=False)
    assert late.unwrapped.lake == early.unwrapped.lake


def test_stacks_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="already in this stack"):
        w.FogOfWar(make())
    with pytest.raises(ValueError, match="both define the observation"):
        stack(["Grid", "Egocentric"])
    with pytest.raises(ValueError, match="both define the observation"):
        stack(["Grid", "PermuteObservations"])
    with pytest.raises(ValueError, match="must wrap a pfl.LakeEnv"):
        w.EmitMap(gym.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match="cannot hold 'H'"):
        broken(letters="H")
    first = w.EmitMap(core := LakeEnv())
    with pytest.raises(ValueError, match="already belongs to a stack with EmitMap"):
        w.FogOfWar(core)
    assert core.layers == (first,)


def test_tables_that_point_outside_the_lake_are_refused():
    def dynamics(self, lakes, tables):
        tables.next_state -= 1

    with pytest.raises(ValueError, match="next_state.*Broken"):
        broken(dynamics=dynamics)(LakeEnv()).reset()


def test_foreign_wrappers_see_the_truth_wherever_they_sit():
    inner = gym.wrappers.RecordEpisodeStatistics(LakeEnv(fixed_map=["SFG"]))
    env = w.StepRewards(inner, step=-0.25)
    env.reset()
    env.step(RIGHT)
    assert env.step(RIGHT)[4]["episode"]["r"] == 0.75


def test_solvability_knows_of_directions_that_cannot_be_taken():
    conveyors = Wind(stack([]), prob=0.4, strength=1)
    assert all(pfl.oracle.best_success(conveyors) > 0 for _ in lakes(conveyors, 100))


def test_a_late_layer_never_buries_the_agent():
    env = stack([], hole_prob=0, min_hops=1)
    env.reset()
    for state in env.unwrapped.lake.states("F"):
        (twin := stack([], hole_prob=0, min_hops=1)).reset()
        twin.unwrapped.s = state
        core = Lava(twin, prob=0.2).unwrapped
        assert core.s == state if core.desc.flat[state] == b"F" else core.desc.flat[core.s] == b"S"


class Doubling(gym.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, 2 * reward, *rest


class Counting(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gym.wrappers.TransformReward(env, lambda reward: 10 * reward),
        lambda env: gym.wrappers.FrameStackObservation(env, 2),
        lambda env: gym.wrappers.StickyAction(env, 0.5),
        lambda env: gym.wrappers.TimeLimit(gym.wrappers.FlattenObservation(env), 9),
        gym.wrappers.NormalizeReward,
        Doubling,
    ],
)
def test_a_layer_over_a_wrapper_that_changes_the_task_is_refused(wrap):
    core = LakeEnv()
    with pytest.raises(ValueError, match="StepRewards cannot wrap .* outside all the layers"):
        w.StepRewards(wrap(core), step=-1)
    assert core.layers == ()


def test_a_layer_over_a_users_own_monitor_is_allowed():
    monitor = Counting(gym.wrappers.TimeLimit(LakeEnv(fixed_map=["SFG"]), 9))
    env = w.StepRewards(monitor, step=-1)
    env.reset()
    assert (env.step(RIGHT)[1], monitor.steps) == (-1, 1)
