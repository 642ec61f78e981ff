import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pfl
from pfl import LakeEnv
from pfl import wrappers as w
from pfl.shared_lake_v0 import parallel_env, vector_env
from tests.support import Lava, play, stack

NAMES = ["MirrorIce", "Sleighs", "FogOfWar", "PermuteActions"]
seeds = st.integers(0, 999)


def changing_lake():
    return w.ThinIce(w.Coins(w.KeyAndDoor(stack(NAMES, width=9, hole_prob=0.05)), count=2), count=2)


def moments(env, seed):
    """Observations in random play, with the board as it then is, and the agent's (row, col)."""
    core = env.unwrapped
    observation, _ = env.reset(seed=seed, options={"map_index": seed})
    for action in np.random.default_rng(seed).integers(4, size=25):
        assert observation in env.observation_space
        scene = core.scene() if env.fog else core.lake.scene(((core.s, None),))
        yield observation, scene.board, divmod(core.tile, core.ncol)
        observation = env.step(action)[0]


def plain_window(board, row, col, radius):
    return [
        "".join(
            board[r][c] if 0 <= r < len(board) and 0 <= c < len(board[0]) else "T"
            for c in range(col - radius, col + radius + 1)
        )
        for r in range(row - radius, row + radius + 1)
    ]


def text(window):
    return [bytes(row).decode() for row in window]


def cells(picture, height, width):
    """A picture's tiles as bytes, in row-major order, once its black margin is taken off."""
    side = len(picture) // max(height, width)
    top, left = (len(picture) - side * height) // 2, (len(picture) - side * width) // 2
    board = picture[top : top + side * height, left : left + side * width]
    assert board.sum() == picture.sum()
    tiles = board.reshape(height, side, width, side, 3).swapaxes(1, 2)
    return [tile.tobytes() for row in tiles for tile in row]


@pytest.mark.slow
@given(st.booleans(), st.integers(0, 9), seeds)
def test_the_window_shows_the_board_as_it_is_now(fog, radius, seed):
    for seen, board, here in moments(w.WindowObservation(changing_lake(), radius, fog), seed):
        assert text(seen) == plain_window(board, *here, radius)


def test_keys_coins_and_thin_ice_change_in_the_window():
    env = w.ThinIce(w.Coins(w.KeyAndDoor(LakeEnv(fixed_map=["SBCKDG"]))))
    env = w.WindowObservation(env, radius=3)
    seen = [env.reset()[0], *(env.step(pfl.RIGHT)[0] for _ in range(3))]
    assert [text(one)[3] for one in seen] == ["TTTSBCK", "TTSBCKD", "TSHFKDG", "SHFFFGT"]


@pytest.mark.slow
@given(st.booleans(), st.sampled_from([9, 20, 64, 84, 200]), seeds)
def test_a_cell_of_pixels_stands_for_one_letter_with_or_without_the_agent(fog, size, seed):
    pairs = set()
    for seen, board, (row, col) in moments(w.PixelObservation(changing_lake(), size, fog), seed):
        meanings = [(letter, tile == row * 9 + col) for tile, letter in enumerate("".join(board))]
        pairs |= set(zip(meanings, cells(seen, 8, 9), strict=True))
    assert len(pairs) == len(dict(pairs)) == len({cell for _, cell in pairs})


@pytest.mark.parametrize("side", [1, 2, 5, 6, 7, 8, 16, 40])
def test_every_tile_can_be_told_from_every_other(side):
    env = LakeEnv(fixed_map=["SSFGHTMWWKDCBL"])
    for layer in (w.MirrorIce, w.Sleighs, w.KeyAndDoor, w.Coins, w.ThinIce, Lava):
        env = layer(env)
    picture, _ = w.PixelObservation(env, size=14 * side).reset(seed=0)
    assert len(set(cells(picture, 1, 14))) == 13  # the two sleighs are alike


@given(st.integers(2, 6), st.integers(0, 4), st.sampled_from(["block", "none"]), seeds)
def test_other_playing_agents_are_in_the_window(agents, radius, collisions, seed):
    lake = w.WindowObservation(LakeEnv(map_seed=seed, start_pos_prob=0.1), radius)
    env = parallel_env(agents, 15, stack=lake, collisions=collisions, finished="park")
    seen, generator = env.reset(seed=seed)[0], np.random.default_rng(seed)
    while env.agents:
        for agent, window in seen.items():
            board = [list(row) for row in env.lake.board]
            for other, tile in env.positions.items():
                if tile != env.positions[agent] and other not in env.finished:
                    board[tile // 8][tile % 8] = "a"
            assert text(window) == plain_window(board, *divmod(env.positions[agent], 8), radius)
        seen = env.step({agent: generator.integers(4) for agent in env.agents})[0]


def walked(observer, *turns, **arguments):
    """What two agents from one start see after some turns."""
    lake = observer(w.FogOfWar(LakeEnv(fixed_map=["GSFFG"])))
    env = parallel_env(2, stack=lake, collisions="none", finished="park", **arguments)
    seen, _ = env.reset(seed=0)
    for actions in turns:
        seen = env.step(dict(zip(env.agents, actions, strict=True)))[0]
    return list(seen.values())


def test_fog_hides_another_agent():
    seen = walked(lambda env: w.WindowObservation(env, 1, fog=True), (pfl.UP, pfl.RIGHT))
    assert [text(window)[1] for window in seen] == ["?S?", "aF?"]


def test_pixels_tell_the_agent_from_the_others():
    mine, theirs = (cells(one, 1, 5) for one in walked(w.PixelObservation, (pfl.UP, pfl.RIGHT)))
    together = cells(walked(w.PixelObservation)[0], 1, 5)
    assert len({mine[1], theirs[1], together[1]}) == len({mine[2], theirs[2], together[2]}) == 3


@pytest.mark.parametrize("goals", ["shared", "consumed"])
def test_a_claimed_goal_fades(goals):
    seen = cells(walked(w.PixelObservation, (pfl.UP, pfl.LEFT), goals=goals)[0], 1, 5)
    assert (seen[0] == seen[4]) == (goals == "shared")
    assert seen[0] != seen[3]


@pytest.mark.parametrize("kind", [w.WindowObservation, w.PixelObservation])
def test_fog_alone_hides_nothing(kind):
    clear, foggy = kind(stack([])), kind(stack(["FogOfWar"]))
    for ours, theirs in zip(play(clear), play(foggy), strict=True):
        assert (ours[0] == theirs[0]).all()
    with pytest.raises(ValueError, match="needs the FogOfWar"):
        kind(stack([]), fog=True).reset()


@pytest.mark.parametrize("kind", [w.WindowObservation, w.PixelObservation])
def test_an_observation_is_the_callers_own(kind):
    env = kind(stack([]))
    first = env.reset(seed=0)[0]
    kept = first.copy()
    first[:] = 0
    assert (env.reset(seed=0)[0] == kept).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: w.WindowObservation(LakeEnv(), radius=129), "radius"),
        (lambda: w.WindowObservation(LakeEnv(), fog="yes"), "fog"),
        (lambda: w.PixelObservation(LakeEnv(), size=1025), "size"),
        (lambda: w.PixelObservation(LakeEnv(width=70)), "at least 70"),
        (lambda: w.WindowObservation(w.PermuteObservations(LakeEnv())), "define the observation"),
        (lambda: w.PermuteObservations(w.PixelObservation(LakeEnv())), "define the observation"),
        (lambda: pfl.vectorize(w.PixelObservation(LakeEnv()), 2**14), "observed values"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_used_goal_reads_g_and_the_centre_shows_the_tile():
    lake = {"fixed_map": ["GSFG"], "observation": "window", "goals": "consumed", "finished": "park"}
    one, many = parallel_env(2, **lake), vector_env(1, 2, **lake)
    for seen in (list(one.reset(seed=0)[0].values()), many.reset(seed=0)[0][0]):
        assert [text(window)[2] for window in seen] == ["TGSFG"] * 2
    for seen in (
        list(one.step({"agent_0": 0, "agent_1": 2})[0].values()),
        many.step([[0, 2]])[0][0],
    ):
        assert [text(window)[2] for window in seen] == ["TTgSa", "gSFGT"]
