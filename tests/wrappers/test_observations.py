import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl import LakeEnv
from pfl import wrappers as w
from tests.support import make, stack

NAMES = ["MirrorIce", "Sleighs", "GoalRewards", "FogOfWar", "Wind"]


def moments(env, seed):
    observation, _ = env.reset(seed=seed, options={"map_index": seed})
    for action in np.random.default_rng(seed).integers(4, size=8):
        scene = env.unwrapped.scene() if env.fog else env.unwrapped.lake.scene()
        assert observation in env.observation_space
        yield observation, scene, divmod(env.unwrapped.s, 9)
        observation = env.step(action)[0]


@pytest.mark.slow
@given(st.booleans(), st.integers(0, 999))
def test_grid_planes(fog, seed):
    env = w.GridObservation(stack(NAMES, width=9, goal_pos_prob=0.1), fog=fog)
    assert env.planes == "SFHGTMW>" + "?" * fog
    for observation, scene, here in moments(env, seed):
        expected = np.zeros((len(env.planes) + 2, 8, 9), np.float32)
        expected[-2][here] = 1
        for row, col in np.ndindex(8, 9):
            expected[env.planes.index(scene.board[row][col]), row, col] = 1
            if scene.board[row][col] == "G":
                expected[-1, row, col] = scene.goal_values[row * 9 + col]
        assert (observation == expected).all()


@pytest.mark.slow
@given(st.booleans(), st.integers(0, 4), st.integers(0, 999))
def test_egocentric_window_and_goal(fog, radius, seed):
    env = w.EgocentricObservation(stack(NAMES, width=9, goal_pos_prob=0.1), radius, fog)
    side = 2 * radius + 1
    for observation, scene, (row, col) in moments(env, seed):
        window = np.zeros((len(env.planes), side, side))
        for i, j in np.ndindex(side, side):
            r, c = row + i - radius, col + j - radius
            window[
                env.planes.index(scene.board[r][c] if 0 <= r < 8 and 0 <= c < 9 else "T"), i, j
            ] = 1
        offsets = [(r - row, c - col) for r, c in np.ndindex(8, 9) if scene.board[r][c] == "G"]
        down, right = min(offsets, key=lambda o: abs(o[0]) + abs(o[1]), default=(0, 0))
        expected = [*window.ravel(), np.sign(down), np.sign(right), down / 8, right / 9]
        np.testing.assert_allclose(observation, expected, atol=1e-7)


def test_a_model_fits_the_lake_with_or_without_the_built_in_tiles():
    plain = make(observation="egocentric")
    full = make(observation="egocentric", mirror_prob=0.3, sleigh_pair_count=1)
    assert plain.observation_space == full.observation_space


def test_a_blueprints_rewards_fit_the_space():
    env = make(fixed_map={"board": ["GSG"], "rewards": {0: -3, 2: 5}}, observation="grid")
    assert env.reset()[0] in env.observation_space


def test_observing_fog_needs_fog():
    with pytest.raises(ValueError, match="needs the FogOfWar"):
        w.GridObservation(LakeEnv(), fog=True).reset()
