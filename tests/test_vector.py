import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, NormalizeReward, RecordEpisodeStatistics
from hypothesis import given
from hypothesis import strategies as st

import pfl
from pfl import wrappers as w
from pfl.vector import VectorLakeEnv
from tests.support import EVERYTHING, OBSERVERS, PRESET, Lava, layer_names, make, stack

COUNT = 5
SLIPPING = ("MirrorIce", "Wind")


def comparable(result):
    """Without `info["map"]`, whose container differs, and with object arrays as lists."""
    if isinstance(result, dict):
        return {key: comparable(value) for key, value in result.items() if key != "map"}
    if isinstance(result, tuple) or getattr(result, "dtype", None) == np.dtype(object):
        return [comparable(item) for item in result]
    return (
        (result.dtype, result.shape, result.tobytes()) if isinstance(result, np.ndarray) else result
    )


def assert_like_sync(build, mode, seed, steps=40):
    native = pfl.vectorize(build(), COUNT, mode)
    sync = SyncVectorEnv([build] * COUNT, autoreset_mode=mode)
    generator = np.random.default_rng(seed)

    def both(method, *args, **kwargs):
        ours = getattr(native, method)(*args, **copy.deepcopy(kwargs))
        assert comparable(ours) == comparable(getattr(sync, method)(*args, **kwargs))
        assert native.get_attr("map_index") == sync.get_attr("map_index")
        if method != "render" and "map" in ours[-1]:
            for env in np.flatnonzero(ours[-1]["_map"]):
                assert ours[-1]["map"][env] == sync.envs[env].unwrapped.lake.blueprint()
        return ours

    both("reset", seed=seed)
    for _ in range(steps):
        _, _, terminated, truncated, _ = both("step", generator.integers(4, size=COUNT))
        both("render")
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            both("reset", options={"reset_mask": terminated | truncated})
        if (mask := generator.random(COUNT) < 0.04).any():
            option = [{}, {"regenerate_map": True}, {"map_index": 3}][generator.integers(3)]
            again = [None, 7][generator.integers(2)]
            both("reset", seed=again, options={"reset_mask": mask, **option})
    assert native.get_attr("lake") == sync.get_attr("lake")


@pytest.mark.slow
@given(layer_names, st.sampled_from(AutoresetMode), st.integers(0, 999), st.integers(0, 4))
def test_equals_sync_on_deterministic_lakes(names, mode, seed, observer):
    def build():
        dropped = (*SLIPPING, "PermuteObservations" * bool(observer))
        env = Lava(stack([n for n in names if n not in dropped], render_mode="ansi"), prob=0.1)
        if observer:
            kind = list(OBSERVERS.values())[observer - 1]
            env = kind(env, fog="FogOfWar" in names)
        return gym.wrappers.TimeLimit(env, 6)

    assert_like_sync(build, mode, seed)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("every", [1, 3])
def test_equals_sync_once_the_rings_have_wrapped(mode, every, monkeypatch):
    monkeypatch.setattr("pfl.core.play.prefetch._MAX_DEPTH", 4)
    settings = {"map_seed": 0, "regenerate_on_reset": every, "emit_q_star": True}
    assert_like_sync(
        lambda: make(**settings, render_mode="ansi", max_episode_steps=4), mode, 0, 300
    )


def test_fog_that_does_not_persist():
    def build():
        return w.FogOfWar(stack([], render_mode="rgb_array", max_episode_steps=5), persist=False)

    assert_like_sync(build, AutoresetMode.SAME_STEP, 0, 20)


@pytest.mark.slow
@pytest.mark.parametrize("names", [["MirrorIce"], ["Wind"], ["Wind", "PermuteActions"]])
@pytest.mark.parametrize("action", range(4))
def test_slips_follow_p(names, action):
    letter = "M" if "MirrorIce" in names else ">"
    env = stack(names, fixed_map=["TTFTT", f"TF{letter}FG", "TTSTT"])
    meaning = env.unwrapped.lake.blueprint().get("action_permutation", [0, 1, 2, 3])
    envs = pfl.vectorize(env, 200_000)
    envs.reset(seed=0)
    envs.step(np.full(200_000, meaning.index(pfl.UP)))
    shares = np.bincount(envs.step(np.full(200_000, action))[0], minlength=15) / 200_000
    expected = np.zeros(15)
    for prob, state, _, _ in env.unwrapped.P[7][meaning[action]]:
        expected[state] += prob
    assert shares == pytest.approx(expected, abs=0.004)
    assert not shares[expected == 0].any()


def test_a_chance_smaller_than_a_byte_is_kept():
    envs = gym.make_vec(
        PRESET,
        400_000,
        fixed_map=["SF", "FG"],
        map_seed=0,
        is_slippery=True,
        slippery_success_rate=0.999,
    )
    envs.reset(seed=0)
    assert (envs.step(np.full(400_000, pfl.RIGHT))[0] != 1).sum() == pytest.approx(400, abs=70)


def test_starts_are_uniform_on_each_lake():
    envs = gym.make_vec(PRESET, 9000, map_seed=0, start_pos_prob=0.1, min_hops=1)
    seen, _ = envs.reset(seed=0, options={"map_index": np.arange(9000) % 3})
    for lake in range(3):
        states, counts = np.unique(seen[lake::3], return_counts=True)
        assert states.tolist() == envs.lake(lake).states("S")
        assert counts == pytest.approx(3000 / len(states), rel=0.15)


def test_make_vec_is_native_with_its_own_mode_and_time_limit():
    envs = gym.make_vec(PRESET, 2, fixed_map=["SG"])
    other = gym.make_vec(PRESET, 2, autoreset_mode="SameStep", max_episode_steps=-1)
    assert isinstance(envs, VectorLakeEnv)
    assert envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert other.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    envs.reset()
    assert [envs.step([0, 0])[3][0] for _ in range(201)] == [False] * 199 + [True, False]


def test_each_env_picks_its_own_map_seed():
    envs = gym.make_vec(PRESET, 4)
    envs.reset(seed=0)
    assert len(set(envs.map_seed)) == 4
    assert envs.get_attr("lake") == tuple(make(map_seed=s).unwrapped.lake for s in envs.map_seed)


def test_without_autoreset_a_terminal_state_holds():
    envs = gym.make_vec(PRESET, 1, fixed_map=["SG"], autoreset_mode="Disabled")
    envs.reset()
    assert [[x[0] for x in envs.step([a])[:3]] for a in (2, 0)] == [[1, 1, True], [1, 0, True]]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_gymnasiums_vector_wrappers(mode):
    native = gym.make_vec(PRESET, 3, **EVERYTHING, regenerate_on_reset=True, autoreset_mode=mode)
    envs = DictInfoToList(NormalizeReward(statistics := RecordEpisodeStatistics(native)))
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(100, 3)):
        infos = envs.step(actions)[4]
        assert [info["map"] for info in infos] == [native.lake(i).blueprint() for i in range(3)]
    assert statistics.episode_count > 5


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_copies_continue_identically(clone):
    envs = gym.make_vec(PRESET, 3, **EVERYTHING, regenerate_on_reset=True, render_mode="rgb_array")
    envs.reset(seed=0), envs.render()
    twin = clone(envs)
    for actions in np.random.default_rng(0).integers(4, size=(60, 3)):
        assert comparable(twin.step(actions)) == comparable(envs.step(actions))


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0.5, 1], [0], [[0], [1]], 0])
def test_bad_actions_move_nothing(actions):
    envs = gym.make_vec(PRESET, 2, fixed_map=["FSF", "FFG"])
    envs.reset()
    with pytest.raises(ValueError, match="action"):
        envs.step(actions)
    assert envs.s.tolist() == [1, 1]


def test_bad_use_is_refused():
    with pytest.raises(ValueError, match="TransformReward is not a pfl.Layer"):
        pfl.vectorize(gym.wrappers.TransformReward(make(), abs), 2)
    with pytest.raises(ValueError, match="autoreset_mode"):
        gym.make_vec(PRESET, 2, autoreset_mode="soon")
    with pytest.raises(RuntimeError, match="min_hops"):
        gym.make_vec(PRESET, 4096, min_hops=50).reset()
    envs = gym.make_vec(PRESET, 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    for options in ({"map_index": [1, 2, 3]}, {"map_index": -1}, {"reset_mask": [0, 1]}, {"x": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            envs.reset(options=options)


def test_a_lake_made_ahead_fails_only_when_it_is_reached():
    def episodes_until_failure(envs):
        envs.reset(seed=0)
        for step in range(10_000):
            try:
                envs.step(np.zeros(2, int))
            except RuntimeError:
                return step

    settings = {"map_seed": 0, "max_tries": 6, "regenerate_on_reset": True, "max_episode_steps": 1}
    expected = episodes_until_failure(gym.make_vec(PRESET, 2, "sync", **settings))
    assert episodes_until_failure(gym.make_vec(PRESET, 2, **settings)) == expected > 20


def test_a_users_lake_info_may_vary_in_type_and_presence():
    class Holes(pfl.Layer):
        def lake_info(self, lake):
            count = len(lake.states("H"))
            return {"share": count / 7, "many": True} if count > 4 else {"share": 0}

    envs, single = pfl.vectorize(Holes(stack([])), 6), Holes(stack([]))
    for first in (0, 6, 12):
        info = envs.reset(options={"map_index": first + np.arange(6)})[1]
        expected = [single.reset(options={"map_index": first + i})[1] for i in range(6)]
        assert info["share"].tolist() == [e["share"] for e in expected]
        assert info["_many"].tolist() == ["many" in e for e in expected]


def test_seeding_one_env_does_not_replay_the_luck_of_the_others():
    envs = gym.make_vec(PRESET, 2, fixed_map=["S" * 50 + "G"], is_slippery=True)
    envs.reset(seed=0)
    moves = set()
    for _ in range(30):
        before = envs.reset(seed=7, options={"reset_mask": np.array([True, False])})[0][1]
        moves.add(envs.step([1, 1])[0][1] - before)
    assert moves >= {-1, 0, 1}
    assert envs.reset(seed=[1, 2])[0].tolist() != envs.reset(seed=[1, 3])[0].tolist()


def test_call_and_attributes_answer_as_in_sync():
    settings = {"map_seed": 0, "regenerate_on_reset": True, "coin_count": 1, "render_mode": "ansi"}
    native, sync = (
        gym.make_vec(PRESET, 3, mode, max_episode_steps=7, **settings) for mode in (None, "sync")
    )
    for envs in (native, sync):
        envs.reset(seed=0)
        envs.set_attr("s", [lake.states("F")[0] for lake in envs.get_attr("lake")])
    for name in ("s", "tile", "mode", "P", "desc", "initial_state_distrib", "reward_range", "nrow"):
        np.testing.assert_equal(native.get_attr(name), sync.get_attr(name))
    for name in ("hole_prob", "coin_count", "action_space", "observation_space", "map_seed"):
        assert native.get_attr(name) == sync.get_attr(name)
    np.testing.assert_equal(*(envs.call("compute_q_table", gamma=0.5) for envs in (native, sync)))
    assert [spec.max_episode_steps for spec in native.get_attr("spec")] == [7] * 3
    assert gym.make(native.get_attr("spec")[0]).unwrapped.world == sync.envs[0].unwrapped.world
    with pytest.raises(AttributeError, match="no attribute 'step'"):
        native.call("step", 0)
    with pytest.raises(AttributeError, match="P is read-only"):
        native.set_attr("P", {})
    with pytest.raises(ValueError, match="s must be states from 0 to 127"):
        native.set_attr("s", 128)


@pytest.mark.parametrize("maps", [[["SHFG"]], [["SHFG"], ["SCFG"]]], ids=["ends", "and on the way"])
def test_a_large_batch_is_paid_as_a_small_one_is(maps):
    class Tips(pfl.Layer):
        letters = "C"

        def dynamics(self, lakes, tables):
            tables.reward += 0.25 * lakes.where("C") - 0.5 * lakes.where("H")

    core = Tips(pfl.LakeEnv(width=4, height=2, min_hops=1))
    maps = [[*rows, "FFFF"] for rows in maps]
    envs = pfl.vectorize(pfl.wrappers.RegenerateOnReset(core, maps=maps), 4096)
    envs.reset(seed=0)
    expected = np.where(envs.map_index == 0, -0.5, 0.25)
    assert len(set(expected)) == len(maps)
    assert (envs.step(np.full(4096, pfl.RIGHT))[1] == expected).all()
