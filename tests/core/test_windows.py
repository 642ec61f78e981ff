import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from pfl import wrappers as w
from pfl.core.model.windows import windows

sides = st.integers(1, 12)


@settings(max_examples=150)
@given(sides, sides, st.sampled_from([1, 3, 200]), st.integers(0, 14), st.integers(0, 999))
def test_windows_equal_slices_of_a_padded_board(height, width, count, radius, seed):
    generator = np.random.default_rng(seed)
    boards = generator.integers(256, size=(count, height * width), dtype=np.uint8)
    # The first and the last tile are where a square could leave the array.
    rows = np.array([0, count - 1, *generator.integers(count, size=3)])
    tiles = np.array([0, height * width - 1, *generator.integers(height * width, size=3)])
    fill, side = seed % 2 * 84, 2 * radius + 1
    cut = windows(boards, (height, width), rows, tiles, radius, fill)
    # Many squares are cut in another way than a few.
    times = 1 + 300 // side**2
    many = windows(boards, (height, width), rows.repeat(times), tiles.repeat(times), radius, fill)
    assert (many[::times] == cut).all()
    for square, board, tile in zip(cut, boards[rows], tiles, strict=True):
        padded = np.pad(board.reshape(height, width), radius, constant_values=fill)
        assert (square == padded[tile // width :, tile % width :][:side, :side]).all()


class Reads(w.WindowObservation):
    def __init__(self, env, read):
        super().__init__(env)
        self.read = read

    def observe(self, view):
        return [self.read(view)]


@pytest.mark.parametrize("of", ["others", "hidden"])
def test_a_window_of_what_is_not_there_is_none(of):
    assert Reads(pfl.LakeEnv(), lambda view: view.window(1, of)).reset()[0] is None


@pytest.mark.parametrize(("arguments", "message"), [((-1,), "radius"), ((1, "holes"), "of must")])
def test_bad_windows(arguments, message):
    with pytest.raises(ValueError, match=message):
        Reads(pfl.LakeEnv(), lambda view: view.window(*arguments)).reset()


def test_a_survey_follows_the_agent_and_the_mode():
    class CoinsLeft(Reads):
        def survey(self, lakes):
            return lakes.where("C").sum(axis=1, keepdims=True) * 10 + np.arange(4)

    env = CoinsLeft(w.Coins(pfl.LakeEnv(fixed_map=["SCCG"])), lambda view: view.survey[0])
    assert [env.reset()[0], *(env.step(a)[0] for a in (2, 2, 0))] == [20, 11, 2, 1]


def test_a_survey_of_the_wrong_shape_names_its_layer():
    class Crooked(w.WindowObservation):
        def survey(self, lakes):
            return np.zeros(len(lakes))

    with pytest.raises(ValueError, match=r"Crooked.survey must give .* \(lake, tile\)"):
        Crooked(pfl.LakeEnv()).reset()
