import numpy as np
import pytest
from scipy import ndimage

from pfl import LakeEnv
from pfl import wrappers as w
from tests.support import make, plain_hops
from tests.user_layers import Pillars

TERRAINS = [w.Maze, w.Rooms, Pillars]


def boards(terrain, count, wrap=lambda env: env, **core):
    lakes = wrap(terrain(LakeEnv(**{"map_seed": 0, **core}))).unwrapped.world.compile(range(count))
    return [lakes.lake(row).board for row in range(count)]


def ice_of(board):
    return np.array([list(row) for row in board]) != "T"


@pytest.mark.parametrize("terrain", TERRAINS)
def test_the_splits_share_no_layout(terrain):
    small = {"width": 5, "height": 3, "hole_prob": 0}
    train, test, both = (
        set(boards(terrain, 600, split=s, **small)) for s in ("train", "test", None)
    )
    assert not train & test
    assert train & both
    assert test & both


@pytest.mark.parametrize("terrain", TERRAINS)
def test_starts_goals_holes_and_min_hops_apply(terrain):
    drawn = boards(terrain, 100, start_pos=0, goal_pos_prob=0.03, hole_prob=0.1, min_hops=6)
    assert all(board[0][0] == "S" and plain_hops(board)[0] >= 6 for board in drawn)
    assert 0.05 < np.mean([x == "H" for board in drawn for x in "".join(board) if x != "T"]) < 0.12
    assert len({ice_of(board).tobytes() for board in drawn}) > 80


@pytest.mark.parametrize("shape", [(2, 7), (5, 5), (8, 8), (9, 20)])
def test_a_maze_has_one_way_between_any_two_tiles(shape):
    for board in boards(w.Maze, 30, height=shape[0], width=shape[1], hole_prob=0):
        ice = ice_of(board)
        neighbours = (ice[1:] & ice[:-1]).sum() + (ice[:, 1:] & ice[:, :-1]).sum()
        assert (ndimage.label(ice)[1], neighbours) == (1, ice.sum() - 1)
        assert ice.sum() == 2 * -(-shape[0] // 2) * -(-shape[1] // 2) - 1


@pytest.mark.parametrize(
    ("shape", "rooms"), [((3, 3), 4), ((4, 5), 4), ((8, 8), 4), ((17, 23), 12)]
)
def test_rooms_are_joined_by_gaps(shape, rooms):
    for board in boards(w.Rooms, 30, height=shape[0], width=shape[1], hole_prob=0):
        ice = ice_of(board)
        assert ndimage.label(ice)[1] == 1
        if min(shape) > 5:
            walls = (ice.mean(axis=1) < 0.5)[:, None] | (ice.mean(axis=0) < 0.5)
            assert ndimage.label(~walls)[1] == rooms
            assert (ice & walls).sum() == {4: 4, 12: 17}[rooms]


@pytest.mark.parametrize("terrain", TERRAINS)
def test_other_layers_stay_paired_on_a_terrain(terrain):
    mirrored = boards(terrain, 20, lambda env: w.MirrorIce(env, 0.5))
    assert [tuple(row.replace("M", "F") for row in x) for x in mirrored] == boards(terrain, 20)


def test_bad_terrains_are_named():
    with pytest.raises(ValueError, match="Maze and Rooms both draw the terrain"):
        w.Rooms(make(terrain="maze"))
    with pytest.raises(ValueError, match="terrain.*maze"):
        make(terrain="mazes")
    with pytest.raises(ValueError, match="Rooms.*at least 3 by 3"):
        make(terrain="rooms", height=2)
    with pytest.warns(UserWarning, match="tree_prob=0.1 has no effect .* where a terrain"):
        make(terrain="maze", tree_prob=0.1)


@pytest.mark.parametrize("core", [{}, {"start_pos_prob": 0.02, "goal_pos_prob": 0.02}])
@pytest.mark.parametrize("hole_prob", [0.2, 1])
def test_holes_leave_a_mazes_routes_as_they_are(core, hole_prob):
    size = {"width": 15, "height": 15, **core}
    holed, whole = (boards(w.Maze, 40, hole_prob=prob, **size) for prob in (hole_prob, 0))
    for with_holes, without in zip(holed, whole, strict=True):
        assert [row.replace("H", "F") for row in with_holes] == list(without)
        assert plain_hops(with_holes) == plain_hops(without)
    assert sum("H" in "".join(board) for board in holed) > 35
