"""The text lake and its tasks, on lakes that change during an episode."""

from functools import cache

import pytest
from scipy.stats import binomtest

import pfl
from pfl.llm import Task, TextLake, evaluate, make_tasks, parse_action, read_tasks, write_tasks
from pfl.llm.evaluation._baselines import expert_player
from tests.llm.processes import whole_lines
from tests.support import FIXTURES

NEW = [
    {"key_and_door": True},
    {"coin_count": 2, "coin_reward": 0.3},
    {"thin_ice_count": 2},
    {"terrain": "maze"},
    {"terrain": "rooms"},
    {"is_slippery": True, "slippery_success_rate": (0.6, 0.9)},
]


class Tide(pfl.Layer):
    """Floods the second tile at every other move."""

    mode_count = 2

    def next_mode(self, lakes, moves):
        return 1 - moves.mode

    def board_in_mode(self, lakes):
        flooded = lakes.where("F") & (lakes.mode == 1)[:, None]
        flooded[:, 2:] = False
        return lakes.paint(flooded, "H")

    def describe(self, lake):
        return "The tide comes and goes."


def test_the_text_shows_the_board_as_it_is_now():
    env = TextLake(Task.from_row({"board": "KSCBDG", "coin_reward": 0.25}).make_env())
    assert env.reset()[0].startswith("K  P  C  B  D  G")
    assert all(words in env.system_prompt for words in ("locked", "pays 0.25", "O is a hole"))
    turns = [env.step(move) for move in ("Left", "Right", "Right", "Right", "Right", "Left")]
    assert [turn[0].split("\n")[0].replace(" ", "") for turn in turns] == [
        *("P_CB_G", "_PCB_G", "__PB_G", "___P_G", "___OPG", "___X_G")
    ]
    assert [turn[1] for turn in turns] == [0, 0, 0.25, 0, 0, 0]
    assert "standing on B" in turns[3][0]
    assert [turn[4]["regret"] > 0.9 for turn in turns] == [False] * 5 + [True]
    assert env.terminate_reason == "hole"


def test_a_users_layer_moves_on_at_a_bump_which_is_still_a_bump():
    env = TextLake(Tide(pfl.LakeEnv(fixed_map=["SFG"])))
    env.reset()
    assert "O is a hole" in env.system_prompt
    assert "tide" in env.system_prompt
    assert env.step("no move")[0].startswith("P  _  G")
    text, *_, info = env.step("Left")
    assert (text[:7], info["action_is_effective"]) == ("P  O  G", False)


@pytest.mark.slow
@pytest.mark.parametrize("walker", ["random", "blind_walker", "one_tile_walker"])
def test_baselines_are_exact_under_a_users_layer(walker, tmp_path):
    task = Task.from_row({"board": "FFF/SFG" if walker == "random" else "SFG/FFF", "max_steps": 4})
    summary = evaluate([task], walker, tmp_path, wrap=Tide, samples=60)
    wins = summary["terminate_reasons"]["success"]
    assert binomtest(wins, 60, summary["baselines"][walker]).pvalue > 0.01
    assert max(whole_lines(tmp_path / "episodes.jsonl")[0]["shortest_path_tiles"]) < 6


def test_the_ceiling_knows_that_one_must_wait_for_the_tide():
    tasks = [Task.from_row({"board": "SFG", "max_steps": steps}) for steps in (2, 3)]
    summary = evaluate(tasks, "expert", wrap=Tide)
    assert (summary["success_rate"], summary["best_success"]) == (0.5, 0.5)
    assert list(summary["by_path_length"]) == ["3"]


def test_each_move_of_the_expert_is_the_likeliest_to_win_in_the_turns_left():
    row = {"board": "SBFC/FHFH/KFDG", "is_slippery": True, "slippery_success_rate": 0.6}
    env = TextLake(Task.from_row(row | {"max_steps": 14}).make_env())
    core = env.unwrapped

    @cache
    def chance(state, action, left):
        return sum(
            p * (pay == 1 if ends or left == 1 else max(chance(to, a, left - 1) for a in range(4)))
            for p, to, pay, ends in core.P[state][action]
        )

    for seed in range(10):
        env.reset(seed=seed)
        expert = expert_player(env, seed)
        while env.terminate_reason is None:
            chances, reply = [chance(core.s, a, env.turns_left) for a in range(4)], expert()
            assert chances[parse_action(reply)] == pytest.approx(max(chances))
            env.step(reply)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", NEW)
def test_new_arguments_give_rows_of_version_2(settings, tmp_path):
    tasks, plain = make_tasks(4, 0, size=5, **settings)[0], make_tasks(4, 0, size=5)[0]
    assert [task.to_row()["version"] for task in tasks + plain] == [2] * 4 + [1] * 4
    plain += make_tasks(1, 0, is_slippery=True, slippery_success_rate=0.5)[0]
    for name in ("a.jsonl", "a.parquet"):
        write_tasks(tasks + plain, tmp_path / name)
        assert read_tasks(tmp_path / name) == tasks + plain
    if "is_slippery" in settings:
        assert len({task.make_env().unwrapped.P[_start(task)][0][1][0] for task in tasks}) == 4
    else:
        assert evaluate(tasks, "expert")["success_rate"] == 1


def _start(task):
    return "".join(task.board).index("S")


def test_new_arguments_at_their_defaults_change_no_row():
    off = {"key_and_door": False, "coin_count": 0, "thin_ice_count": 0, "terrain": "lake"}
    assert make_tasks(3, 0, **off) == make_tasks(3, 0)


@pytest.mark.parametrize(
    "row",
    [
        {"board": "SFG", "key_and_door": True},
        {"board": "SCG", "coin_count": 2},
        {"seed": 1, "thin_ice_count": 1},
        {"seed": 1, "terrain": "maze"},
    ],
)
def test_a_row_cannot_ask_for_tiles_that_its_board_lacks(row):
    with pytest.raises(ValueError, match="nothing in a row"):
        Task.from_row(row | {"version": 2})


def test_a_file_builds_one_lake_for_each_mix_of_letters(tmp_path, monkeypatch):
    built, make_env = [], Task.make_env
    monkeypatch.setattr(Task, "make_env", lambda task: built.append(task) or make_env(task))
    (tmp_path / "a.csv").write_text(f"board\nSCG{'F' * 12}\nCSG{'F' * 12}\nSG{'C' * 13}\n")
    with pytest.raises(ValueError, match="line 4: too many modes"):
        read_tasks(tmp_path / "a.csv")
    assert len(built) == 2


def test_the_stored_rows_of_version_2():
    path = FIXTURES / "llm" / "tasks_v2.jsonl"
    for task, row in zip(read_tasks(path), whole_lines(path), strict=True):
        assert task.to_row() == row | {"best_success": pytest.approx(row["best_success"])}
