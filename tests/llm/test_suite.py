"""Each tier's claim is checked by plain loops over the board or over `P`."""

from functools import cache
from itertools import islice

import pytest

from pfl.llm import baseline_success, read_tasks, suite_tasks, suite_training_tasks
from pfl.llm.evaluation._run import fingerprint
from pfl.llm.tasks._suite import draw_tier, upright

SUITE = suite_tasks()
PINNED = {
    "detour": "1b50682364a59451",
    "long": "e252173826c18521",
    "sleigh": "cc02700132e93328",
    "key": "d3ade67c1b788990",
    "slippery": "d0af95b4aa4cc3d8",
}


def walk(board, ice):
    """The shortest way from S to G over these letters."""
    tiles = {(r, c): tile for r, row in enumerate(board) for c, tile in enumerate(row)}
    far = {place: 0 for place, tile in tiles.items() if tile == "S"}
    for r, c in (queue := list(far)):
        for place in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
            if tiles.get(place) == "G":
                return far[r, c] + 1
            if tiles.get(place, "H") in ice and place not in far:
                far[place] = far[r, c] + 1
                queue.append(place)
    return float("inf")


def images(board):
    for _ in range(4):
        board = tuple("".join(column) for column in zip(*board[::-1], strict=True))
        yield from (board, board[::-1])


def test_the_command_writes_the_pinned_tasks_and_walkers_lose_them(llm, tmp_path):
    assert llm("suite", "--out", tmp_path, "--train-size", 7)[0] == 0
    written = {path.stem: read_tasks(path) for path in tmp_path.iterdir()}
    assert len(written.pop("train")) == 7
    assert {name: fingerprint(tasks) for name, tasks in written.items()} == PINNED
    for tasks in written.values():
        chances = baseline_success(tasks)
        assert len(tasks) == 100
        assert chances["blind_walker"] <= 0.1
        assert chances["one_tile_walker"] <= 0.35
        assert chances["best"] >= 0.9
    assert "no effect" in llm("suite", "--out", tmp_path, "--seed", 1)[1]
    assert "train_size" in llm("suite", "--out", tmp_path, "--train-size", 10**9)[1]


def test_detours_long_ways_and_sleighs():
    for task in SUITE["detour"]:
        (r, c), (y, x) = (divmod("".join(task.board).index(tile), 6) for tile in "SG")
        assert abs(r - y) + abs(c - x) < walk(task.board, "F") <= task.max_steps
    assert all(20 <= walk(task.board, "F") <= task.max_steps for task in SUITE["long"])
    assert all(task.hops <= task.max_steps < walk(task.board, "FW") for task in SUITE["sleigh"])


def test_the_key_is_needed_and_off_the_way():
    for task in SUITE["key"]:
        assert walk(task.board, "FK") == float("inf")
        swap = str.maketrans("KG", "GH"), str.maketrans("SK", "FS")
        to_key, onward = ([row.translate(letters) for row in task.board] for letters in swap)
        assert task.hops == walk(to_key, "F") + walk(onward, "FD") <= task.max_steps
        assert task.hops >= walk(task.board, "FKD") + 4


def hurried_chance(task):
    """The most that aiming only along shortest paths can win."""
    moves, letters = task.make_env().unwrapped.P, "".join(task.board)

    @cache
    def far(state):
        if letters[state] in "GH":
            return 0 if letters[state] == "G" else float("inf")
        moved = letters.replace("S", "F")[:state] + "S" + letters.replace("S", "F")[state + 1 :]
        return walk([moved[first : first + 6] for first in range(0, 36, 6)], "FM")

    @cache
    def chance(state, left):
        if letters[state] in "GH" or not left:
            return letters[state] == "G"
        aims = [
            outcomes for outcomes in moves[state].values() if far(max(outcomes)[1]) < far(state)
        ]
        return max(sum(p * chance(to, left - 1) for p, to, *_ in outcomes) for outcomes in aims)

    return chance(letters.index("S"), task.max_steps)


def test_on_slippery_ice_the_shortest_way_is_not_the_safest():
    for task in SUITE["slippery"]:
        assert hurried_chance(task) <= 0.65 + 1e-9 < 0.9 <= task.best_success


def test_no_board_comes_twice_however_it_is_turned():
    test = [task.board for tasks in SUITE.values() for task in tasks]
    train = [task.board for task in suite_training_tasks(15, seed=3)]
    assert len({min(images(board)) for board in test + train}) == len(test) + 15
    assert {upright(image) for image in images(test[0])} == {upright(test[0])}
    assert train[:1] != [task.board for task in suite_training_tasks(1, seed=4)]


@pytest.mark.parametrize("tier", SUITE)
def test_training_tasks_are_drawn_as_the_test_tasks_were_and_skip_them(tier):
    first, second = SUITE[tier][:2]
    assert list(islice(draw_tier(tier, "test", 0, set()), 2)) == [first, second]
    mirrored = {upright(first.board[::-1])}
    assert next(draw_tier(tier, "test", 0, mirrored)).board == second.board
