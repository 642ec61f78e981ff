"""The pool, the interface, and what is refused."""

import copy
import tracemalloc
from functools import partial

import gymnasium as gym
import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy import stats

import pfl
from examples.goal_conditioned import CANVAS, GoalConditioned
from pfl import wrappers as w
from pfl.jax import export
from pfl.multi_agent.vector import SharedLakes
from tests.jax.play import episode, played
from tests.support import EVERYTHING, make

pytestmark = pytest.mark.slow

KEY = np.zeros(2, np.uint32)


class Sevens(pfl.Layer):
    """Lake 7 twice as often as lake 0."""

    def __init__(self, env):
        super().__init__(env)

    def choose_lakes(self, noise):
        return 7 * (noise.integers(3) > 0)


class Names(pfl.Layer):
    def __init__(self, env):
        super().__init__(env)

    def state_info(self, lakes, tables):
        return {"letter": tables.tiles.view("S1")}


def pool(stack, maps=None):
    return export(stack, maps)[1].map_index.tolist()


def test_which_lakes_are_exported(monkeypatch):
    monkeypatch.setattr("pfl.jax._export._DEFAULT_MAPS", 30)
    moved = make(map_seed=0)
    moved.reset(options={"map_index": 9})
    assert pool(moved) == [9]
    assert pool(moved, 3) == [0, 1, 2]
    assert pool(moved, [5, 1]) == [5, 1]
    assert moved.unwrapped.map_index == 9
    assert pool(make(fixed_map=["SG"])) == [0]
    assert pool(make(maps=[3, 14])) == [3, 14]
    assert pool(make(regenerate_on_reset=True)) == list(range(30))
    assert pool(make(regenerate_on_reset=True, num_maps=2, first_map=40)) == [40, 41]
    assert pool(make(regenerate_on_reset=True, first_map=40), 1) == [40]


def test_lakes_follow_their_weights_and_starts_are_even():
    boards = [["SS", "SG"], ["GS", "HF"], ["SF", "FG"], ["SF", "SG"]]
    single = make(height=2, width=2, maps=boards, map_weights=[3, 0, 1, 2], max_episode_steps=1)
    state = played(*export(single), 600, 10).state
    counts = np.bincount((4 * state.lake + state.s).ravel(), minlength=16)
    assert np.flatnonzero(counts).tolist() == [0, 1, 2, 8, 12, 14]
    assert stats.chisquare(counts[counts > 0]).pvalue > 1e-3


def test_a_users_own_choice_of_lakes_is_kept():
    _, params = export(Sevens(pfl.LakeEnv(map_seed=0)))
    assert params.map_index.tolist() == [0, 7]
    assert params.lake_cuts.item() / 2**31 == pytest.approx(1 / 3, abs=0.01)


def test_a_lake_stays_for_as_many_episodes_as_in_the_stack():
    single = make(map_seed=0, regenerate_on_reset=3, max_episode_steps=1)
    lakes = played(*export(single, 10), 500, 9).info["map_index"].reshape(-1, 3)
    assert (lakes == lakes[:, :1]).all()
    pairs = np.bincount(10 * lakes[::3, 0] + lakes[1::3, 0], minlength=100)
    assert stats.chisquare(pairs).pvalue > 1e-3


def test_a_pool_of_several_batches_is_as_one_of_a_single_batch(monkeypatch):
    settings = EVERYTHING | {"permute_obs": False, "observation": "grid"}
    whole = export(make(**settings, observe_last_step=True), 7)[1]
    monkeypatch.setattr("pfl.core.world.BATCH_STATES", 2 * 64)
    monkeypatch.setattr("pfl.jax._sights._CHUNK_VALUES", 5000)
    in_parts = export(make(**settings, observe_last_step=True), 7)[1]
    assert jax.tree.all(jax.tree.map(np.array_equal, whole, in_parts))


@pytest.mark.parametrize("observation", ["index", "window", "egocentric", "grid"])
def test_another_pool_of_the_same_size_compiles_nothing(observation):
    settings = {"map_seed": 0, "observation": observation, "mirror_prob": 0.3}
    settings |= {"start_pos_prob": 0.05, "goal_reward_low": 0.5, "observe_last_step": True}
    (env, train), (own_env, test) = (
        export(make(**settings, split=s), 2) for s in ("train", "test")
    )
    traces = []

    @jax.jit
    def first_step(params):
        traces.append(params)
        return env.step(KEY, env.reset(KEY, params)[1], 0, params)[0]

    first_step.trace(train)
    first_step.trace(test)
    assert len(traces) == 1
    if observation == "window":
        assert not np.array_equal(first_step(train), first_step(test))
        assert np.array_equal(env.reset(KEY, test)[0], own_env.reset(KEY)[0])


def test_devices_share_the_envs_and_give_the_same_episodes():
    settings = {"mirror_prob": 0.3, "observation": "window", "observe_last_step": True}
    env, params = export(w.Trials(make(map_seed=0, **settings, max_episode_steps=3), 2), 20)
    run, keys = jax.vmap(partial(episode, env, 12), (0, None)), jax.random.split(KEY, 8)
    mesh, by_env = jax.sharding.Mesh(jax.devices(), "envs"), PartitionSpec("envs")
    spread = jax.shard_map(run, mesh=mesh, in_specs=(by_env, PartitionSpec()), out_specs=by_env)
    apart, together = jax.jit(spread)(keys, params), jax.jit(run)(keys, params)
    assert len(apart.reward.devices()) == 4
    assert together.done.any()
    assert jax.tree.all(jax.tree.map(np.array_equal, apart, together))


def test_one_env_by_hand():
    env, params = export(make(fixed_map=["SFG"], emit_action_mask=True), split_done=True)
    key = jax.random.key(0)
    seen, start = copy.deepcopy(env).reset(key)
    assert env.default_params is params
    assert (seen, env.num_actions, params.max_steps_in_episode) == (0, 4, 200)
    assert env.state_info(start)["action_mask"].tolist() == [0, 0, 1, 0]
    seen, state, *outcome, info = env.step(key, start, pfl.RIGHT)
    assert (seen, env.get_obs(state), *outcome) == (1, 1, 0, False, False)
    seen, _, *outcome, info = env.step(key, state, pfl.RIGHT)
    assert (seen, *outcome, info["final_observation"], info["success"]) == (0, 1, True, False, 2, 1)
    hurried = params.replace(max_steps_in_episode=1)
    assert env.step(key, start, pfl.RIGHT, hurried)[3:5] == (False, True)
    assert all(np.isnan(env.step(key, start, action)[2]) for action in (-1, 4))
    for action in (1.0, np.zeros(3, int)):
        with pytest.raises(ValueError, match="one integer action"):
            env.step(key, start, action)


def test_spaces_hold_their_samples_and_nothing_beyond():
    single = w.ObserveLastStep(GoalConditioned(pfl.LakeEnv(map_seed=0, **CANVAS)))
    env, params = export(single)
    space = env.observation_space(params)
    samples = jax.jit(jax.vmap(space.sample))(jax.random.split(KEY, 200))
    for name, part in single.observation_space.items():
        assert all(part.contains(sample) for sample in np.asarray(samples[name]))
        assert (space.spaces[name].shape, space.spaces[name].dtype) == (
            part.shape,
            samples[name].dtype,
        )
    assert len(np.unique(samples["agent"], axis=0)) == 28
    assert space.contains(samples)
    assert not space.contains(samples | {"goal": np.array([4, 0])})
    actions = jax.vmap(env.action_space(params).sample)(jax.random.split(KEY, 200))
    assert set(actions.tolist()) == {0, 1, 2, 3}
    assert env.action_space(params).contains(np.arange(-1, 5)).tolist() == [0, 1, 1, 1, 1, 0]


def test_spaces_can_be_another_librarys():
    env, _ = export(single := make(map_seed=0, observation="window"), spaces=gym.spaces)
    assert env.observation_space() == single.observation_space
    assert env.action_space() == single.action_space


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (lambda: make(observation="window", observe_fog=True), {}, "observes fog .FogOfWar"),
        (lambda: make(observation="pixels"), {}, "PixelObservation cannot"),
        (lambda: pfl.shared_lake_v0.parallel_env(), {}, "a shared lake cannot"),
        (lambda: pfl.shared_lake_v0.env(), {}, "a shared lake cannot"),
        (lambda: SharedLakes(2), {}, "a shared lake cannot"),
        (lambda: gym.wrappers.ClipReward(make(), 0, 1), {}, "ClipReward is not a pfl.Layer"),
        (lambda: "Procedural-FrozenLake-v1", {}, "expected a pfl.LakeEnv"),
        (lambda: Names(make()), {}, "'letter'.*not numbers"),
        (lambda: make(fixed_map=["SG"]), {"maps": 2}, "left out with a fixed_map"),
        (lambda: make(regenerate_on_reset=True, num_maps=10**9), {}, "num_maps must be at most"),
        (make, {"maps": []}, "at least one lake"),
        (make, {"maps": [2**40]}, "map_index holds 1099511627776.*jax_enable_x64"),
        (make, {"max_bytes": 0.5}, "max_bytes must be an integer"),
        (make, {"split_done": "yes"}, "split_done must be True or False"),
    ],
)
def test_refusals_name_their_cause(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        export(build(), **arguments)


def test_large_lake_numbers_work_with_64_bits(request):
    request.addfinalizer(partial(jax.config.update, "jax_enable_x64", False))
    jax.config.update("jax_enable_x64", True)
    single = make(maps=[2**40, 5], map_weights=[1, 0], observe_last_step=True)
    assert (played(*export(w.Trials(single, 2)), 2, 2).info["map_index"] == 2**40).all()


def test_the_memory_limit_is_the_pools_size():
    single = make(map_seed=0, observation="grid", goal_reward_low=0.5)
    size = sum(np.asarray(array).nbytes for array in jax.tree.leaves(export(single, 20)[1]))
    export(single, 20, max_bytes=size)
    with pytest.raises(ValueError, match="which fits 19 lakes"):
        export(single, 20, max_bytes=int(0.99 * size))


@pytest.mark.parametrize(("side", "maps"), [(16, 100_000), (256, 2)])
def test_a_pool_that_is_too_large_is_refused_before_it_is_built(side, maps):
    single = make(map_seed=0, height=side, width=side, observation="grid")
    tracemalloc.start()
    with pytest.raises(ValueError, match="max_bytes is 4,294,967,296"):
        export(single, maps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8
