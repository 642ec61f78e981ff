import re

import numpy as np
import pytest

import pfl
from examples.custom_layer import Wind
from pfl.rendering import to_rgb
from tests.support import EVERYTHING, make


def cells(scene):
    frame = to_rgb(scene, 64)
    return list(frame.reshape(scene.shape[0], 64, -1, 64, 3).swapaxes(1, 2).reshape(-1, 64, 64, 3))


def distinct(images):
    return len({image.tobytes() for image in images})


def test_ansi():
    env = make(fixed_map=["SFH", "TMG"], render_mode="ansi", fog_of_war=False)
    env.reset()
    assert env.render().startswith("\n")
    env.step(pfl.RIGHT)
    assert re.sub(r"\x1b\[.*?m", "", env.render()) == "  (Right)\nSFH\nTMG\n"
    assert env.render().count("\x1b[41m") == env.render().count("\x1b[41mF") == 1


@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")
def test_every_tile_has_its_own_sprite():
    lake = Wind(make(fixed_map=["SKCBFHGTMW>DFW"])).unwrapped.lake
    assert distinct(cells(lake.scene(hidden=np.arange(14) == 12))[:13]) == 13


def test_frames_show_the_board_as_it_is_now():
    env = make(fixed_map=["SKCBFDG"], render_mode="rgb_array", fog_of_war=False)
    env.reset()
    frames = [env.render() for _ in map(env.step, [pfl.RIGHT] * 4)]
    afterwards = make(fixed_map=["SFFHFFG", "FFFFFFF"]).unwrapped.lake.scene(((4, pfl.RIGHT),))
    assert (frames[-1] == to_rgb(afterwards)[:64]).all()


def test_a_layer_may_supply_its_look():
    look = pfl.Look(art="a. ..", palette={"a": (1, 2, 3)})
    lake = type("Art", (Wind,), {"looks": {">": look}})(make(fixed_map=["SF>G"])).unwrapped.lake
    _, ice, tile, _ = cells(lake.scene())
    assert (tile[:32, :32] == (1, 2, 3)).all()
    assert (tile[32:] == ice[32:]).all()
    with pytest.raises(ValueError, match="square"):
        pfl.Look(art="abc abc")


def test_sleighs_of_a_pair_share_a_number():
    sleighs = cells(make(fixed_map=["SWWWWG"]).unwrapped.lake.scene())[1:5]
    assert [distinct(sleighs[:2]), distinct(sleighs[2:]), distinct(sleighs)] == [1, 1, 2]


def test_goal_badges_run_from_yellow_to_green_and_hide_in_fog():
    lake = make(fixed_map={"board": ["SGG"], "rewards": {1: 0.1, 2: 1.0}}).unwrapped.lake
    _, low, high = (cell[-2, 32].astype(int) for cell in cells(lake.scene()))
    assert min(low[0], low[1]) > 200 > low[2]
    assert high[1] > 200 > max(high[0], high[2])
    assert distinct(cells(lake.scene(hidden=np.ones(3, bool)))) == 1


def test_agents_face_their_last_move_and_differ_in_colour():
    lake = make(fixed_map=["SFG"]).unwrapped.lake
    assert distinct([to_rgb(lake.scene(((1, action),))) for action in range(4)]) == 4
    row = make(fixed_map=["S" + "F" * 12 + "G"]).unwrapped.lake
    assert distinct(cells(row.scene(tuple((s, None) for s in range(1, 13))))[1:13]) == 12
    assert distinct([to_rgb(lake.scene(((0, None),) * count)) for count in range(5)]) == 5


@pytest.mark.parametrize(("width", "height"), [(16, 6), (40, 40), (3, 90), (600, 4)])
def test_cells_are_square_on_any_canvas(width, height):
    env = make(width=width, height=height, render_mode="rgb_array", hole_prob=0)
    env.reset()
    frame = env.render()
    assert frame.dtype == np.uint8
    assert frame.shape[0] * width == frame.shape[1] * height
    assert max(frame.shape) <= 4096


@pytest.mark.parametrize("fog", [False, True])
def test_redrawing_only_changes_equals_drawing_afresh(fog):
    settings = {**EVERYTHING, "sleigh_pair_count": 3, "goal_pos": 27, "fog_of_war": fog}
    env = make(**settings, regenerate_on_reset=2, render_mode="rgb_array")
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=300):
        if env.step(action)[2]:
            env.render()[:] = 0
            env.reset()
        assert np.array_equal(env.render(), to_rgb(env.unwrapped.scene()))


def test_the_window_shows_the_frame():
    import pygame

    env = make(map_seed=0, render_mode="human")
    env.reset(), env.step(0)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(shown, to_rgb(env.unwrapped.scene()))
    env.close(), env.close()


def test_rendering_without_a_mode_warns():
    with pytest.warns(UserWarning, match="render_mode"):
        assert pfl.LakeEnv().render() is None
