import json
import signal

import pytest

from pfl.llm import Task, make_tasks, parse_action, read_tasks, write_tasks
from tests.llm.processes import start, stop_when, whole_lines
from tests.llm.server import route

ROWS = [
    {"seed": 7, "size": 4, "p": 0.75, "is_slippery": False},
    {"seed": 8, "size": 5, "p": 0.9, "is_slippery": True},
]
LINES = [json.dumps(row) for row in ROWS]
AS_SAVED = [
    (".jsonl", "\n".join(LINES)),
    (".jsonl", f"# mine\n\n{LINES[0]}  \n\n{LINES[1]} // slips\n"),
    (".jsonl", "\n".join(json.dumps({k: str(v) for k, v in row.items()}) for row in ROWS)),
    (".jsonl", json.dumps(ROWS)),
    (".json", json.dumps(ROWS, indent=2).replace("true", "true,  // slips")),
    (".json", "\n".join(LINES)),
    (".csv", "seed,size,p,is_slippery\n7,4,0.75,False\n8,5,0.9,True\n"),
    (
        ".csv",
        'Tasks, size, and so on\n\n"Seed", Size ,P,Is Slippery,\n7, 4,.75,0,\n,,,,\n8,5,.9,1,',
    ),
    (".csv", "sep=;\nseed;size;p;is_slippery\n# note\n7;4,0;0,75;FALSE\n8;5;0,9;TRUE\n"),
    (".csv", ",seed,size,p,is_slippery,max_steps\n0,7.0,4,0.75,,\n1,8.0,5,0.9,true,16\n"),
    (".TSV", "seed\tsize\tp\tis_slippery\n7\t4\t0.75\tno\n8\t5\t0.9\tyes\n"),
]


@pytest.mark.parametrize(("suffix", "text"), AS_SAVED)
def test_files_as_people_save_them(tmp_path, suffix, text):
    path = tmp_path / f"tasks{suffix}"
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        path.write_text(text, encoding=encoding, newline=newline)
        assert read_tasks(path) == [Task.from_row(row) for row in ROWS]


@pytest.mark.parametrize("cell", ["sf/hg", '"S F\nH G"', "\"['SF', 'HG']\"", "S F / H G"])
def test_boards_in_a_cell(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"board,max_steps\n{cell},3\n")
    assert read_tasks(tmp_path / "a.csv")[0].board == ("SF", "HG")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"board": "SG"}\n\n{"seed": }', r"line 3 is not valid JSON"),
        ("a.jsonl", '{"board": "SG"}\n{"seed": 1, "size": 1, "p": 1}', r"line 2: size must be"),
        ("a.jsonl", '{"id": "run_001", "seed": 42}', r"line 1: .* lacks size, p"),
        ("a.jsonl", '{"extra_info": {"seed": 7, "env_config": {"size": 6}}}', r"lacks size, p"),
        ("a.jsonl", '{"seed": 3, "tasks": [{"board": ["SF", "HG"]}]}', r"'tasks.board' holds a"),
        ("a.jsonl", '{"seed": 1, "seed": 2}', r"line 1: 'seed' is given twice"),
        ("a.jsonl", '{"question": "1 + 1?"}', r"line 1: .* lacks seed, size, p"),
        ("a.jsonl", "[" * 100_000, r"nested more than"),
        ("a.jsonl", "\n", r"holds no tasks"),
        ("a.json", '[{"board": "SG"}, 5]', r"task 2: a task must be"),
        ("a.csv", "seed,p\n1,0,8\n", r"line 2: it has 3 cells"),
        ("a.csv", "Title\nboard,seed\nSG,1\n2\n", r"line 4: it has 1 cells"),
        ("a.csv", "seed;size;p\n1.234;4;0,8\n", r"line 2: seed .* thousands"),
        ("a.csv", 'seed,p\n1,"0.8\n2,0.5\n', r"line 3: unexpected end"),
        ("a.csv", "seed,Seed\n1,2\n", r"given twice"),
        ("a.csv", "seed,size,p\n1,4,\n", r"line 2: .* lacks p"),
        ("a.csv", "1,4,0.8\n", r"no header"),
        ("a.csv", "id,board,seed\na,SG,1\nb,,2\n", r"line 3: .* has no board"),
        ("a.csv", "id,board,max_steps\na,SG,5\nTotal,,5\n", r"line 3: .* has no board"),
        ("a.csv", "id,seed,size,p\na,1,4,1\nb,3,4,1\nMean,2,4,1\n", r"line 4: 'Mean' is a"),
        ("a.csv", "id,board\n#1,SG\n#2,SZG\n", r"line 3: .*unknown letter"),
        ("a.jsonl", '{"max_steps": 9}', r"line 1: .* lacks seed, size, p"),
        ("a.jsonl", '{"extra_info": {"index": 0}}', r"line 1: .* lacks seed, size, p"),
        ("a.jsonl", '{"map_name": "8x8", "seed": 1}', r"line 1: map_name needs is_slippery"),
        ("a.jsonl", '{"map_name": "6x6", "seed": 1}', r"line 1: map_name must be"),
        ("a.jsonl", '{"map_name": "8x8", "size": 4}', r"line 1: map_name must be"),
        ("a.jsonl", '{"desc": ["SF", "HG"], "seed": 1}', r"line 1: 'desc' holds a lake"),
        ("a.jsonl", '{"map": {"board": ["SF", "HG"]}}', r"line 1: 'map.board' holds a lake"),
        ("a.jsonl", '{"grid_size": 8, "seed": 1}', r"line 1: .* lacks size, p"),
        ("a.jsonl", '{"board": "SG", "extra_info": {"board": "GS"}}', r"line 1: board differs"),
        ("a.csv", "seed,size,p,mirror_prob\n1,4,1,0.5", r"line 2: mirror_prob draws nothing"),
        ("a.xlsx", "", r"must end in"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_tasks(tmp_path / name)


def read(folder, name, text):
    (folder / name).write_text(text)
    return read_tasks(folder / name)


def test_a_hash_begins_a_name_or_a_comment(tmp_path):
    text = "id,board\n#1,SG\n# note\n# off,SFG\n#a note, with a comma\n#b,GS\n#3,\n"
    assert [task.task_id for task in read(tmp_path, "a.csv", text)] == ["#1", "#b"]
    assert [task.seed for task in read(tmp_path, "a.csv", "seed,board\n#1,SG\n2,SG\n")] == [2]
    assert read(tmp_path, "a.csv", "#,board\n1,SG\n")[0].board == ("SG",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("row", "meaning"),
    [
        ({"board": "SG", "extra_info": {"index": 0, "split": "train"}}, {"board": "SG"}),
        ({"board": "SG", "extra_info": {"max_steps": 3}}, {"board": "SG", "max_steps": 3}),
        (ROWS[0] | {"prompt": [{"content": "?"}], "extra_info": {"index": 0}}, ROWS[0]),
        ({"extra_info": json.dumps(ROWS[1])}, ROWS[1]),
        (ROWS[1] | {"board": "", "map": "north", "note": "SG is it"}, ROWS[1]),
        (ROWS[0] | {"map_name": "4x4", "map": Task.from_row(ROWS[0]).board}, ROWS[0]),
        (ROWS[1] | {"env_config": {"size": 5, "is_slippery": True}}, ROWS[1]),
        ({"board": "SG", "seed": 1, "image": {"size": 9, "seed": 0}}, {"board": "SG", "seed": 1}),
        (
            {"map_name": "4x4", "is_slippery": True},
            {"board": "SFFF/FHFH/FFFH/HFFG", "is_slippery": True},
        ),
    ],
)
def test_rows_that_mean_a_task_get_it(tmp_path, row, meaning):
    assert read(tmp_path, "a.jsonl", json.dumps(row)) == [Task.from_row(meaning)]


@pytest.mark.parametrize("lake", [{"board": "SG"}, ROWS[0]])
@pytest.mark.parametrize(
    "buried",
    [
        {"extra_info": {"env_config": {"is_slippery": True}}},
        {"extra_info": {"extra_info": {"max_steps": 3}}},
        {"envs": [{"kwargs": {"step_reward": -1}}]},
        {"env_kwargs": "{'is_slippery': True}"},
        {"config.is_slippery": True},
        {"env": {"map_name": "8x8"}},
    ],
)
def test_no_setting_is_dropped_however_it_is_nested(tmp_path, lake, buried):
    with pytest.raises(ValueError, match="line 1: .*(would be ignored|did you mean)"):
        read(tmp_path, "a.jsonl", json.dumps(lake | buried))


@pytest.mark.parametrize(
    ("column", "instead"),
    [
        ("rewards", "blueprint"),
        ("action_permutation", "blueprint"),
        ("success_rate", "slippery_success_rate"),
        ("coin_reward", "version"),
        ("terrain", "version"),
        ("env.success_rate", "slippery_success_rate"),
    ],
)
def test_columns_that_look_like_rules_warn_once(tmp_path, column, instead):
    with pytest.warns(UserWarning, match=f"line 2: .*'{column}' is ignored.*'{instead}'") as warned:
        tasks = read(tmp_path, "a.csv", f"board,{column}\nSG,0.5\nSG,0.7\n")
    assert (len(warned), tasks) == (1, [Task.from_row({"board": "SG"})] * 2)
    with pytest.warns(UserWarning, match=instead):
        Task.from_row({"board": "SG", column: 1})


def test_a_slip_rate_where_nothing_slips_warns(tmp_path):
    with pytest.warns(UserWarning, match="line 2: slippery_success_rate has no effect"):
        read(tmp_path, "a.csv", "board,slippery_success_rate\nSFG,0.5\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed\n" + "1\n" * 200_001, "200,000 tasks"),
        ("seed\n1" + "\n" * 2**22, "4,194,304 lines"),
        ("board\nSG\nSG" + "," * 2**20, "line 3: the row is longer"),
        ("seed\n1" + ',"\n"' * 2**19, "the row is longer"),
        ("seed" + "".join(f",c{n}" for n in range(5000)) + "\n1" + ",0" * 5000, "4,096 columns"),
    ],
    ids=lambda value: value[-12:],
)
def test_an_oversized_table_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "a.csv", text)


def test_short_rows_cannot_stand_for_any_number_of_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("pfl.llm.tasks._files.MAX_FILE_TILES", 200)
    with pytest.raises(ValueError, match="line 4: .* 200 tiles"):
        read(tmp_path, "a.csv", "seed,size,p\n" + "1,10,1\n" * 3)


def test_row_and_size_limits(task_file, tasks, monkeypatch):
    monkeypatch.setattr("pfl.llm.tasks._files.MAX_TASKS", 5)
    assert read_tasks(task_file, 5) == tasks[:5]
    with pytest.raises(ValueError, match="limit of 5 tasks"):
        read_tasks(task_file)
    monkeypatch.setattr("pfl.llm.tasks._files.MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="write fewer"):
        write_tasks(tasks, task_file.with_name("big.jsonl"))


def test_parquet(tmp_path, tasks):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = tmp_path / "a.parquet"
    mixed = tasks + make_tasks(3, 0, goal_reward_low=0.5, permute_actions=True)[0]
    write_tasks(mixed, path)
    assert read_tasks(path) == mixed
    parquet.write_table(pyarrow.Table.from_pylist([{"extra_info": row} for row in ROWS]), path)
    assert read_tasks(path) == [Task.from_row(row) for row in ROWS]
    parquet.write_table(pyarrow.table({"seed": [1] * 300_000}), path)
    with pytest.raises(ValueError, match="limit of 200,000"):
        read_tasks(path)
    path.write_text("seed\n1\n")
    with pytest.raises(ValueError, match="not a readable Parquet"):
        read_tasks(path)


def test_the_tasks_command(llm, tmp_path):
    pytest.importorskip("pyarrow")
    command = ["tasks", "--out", tmp_path, "--train-size", 9, "--test-size", 4, "--size", "4-5"]
    command += ["--slippery", "--max-steps", 9, "--set", "tree_prob=0.2", "--parquet"]
    assert llm(*command)[0] == 0
    expected = make_tasks(9, 4, size=(4, 5), is_slippery=True, max_steps=9, tree_prob=0.2)
    for suffix in (".jsonl", ".parquet"):
        assert tuple(read_tasks(tmp_path / f"{s}{suffix}") for s in ("train", "test")) == expected

    assert llm(*command)[0] == 0
    idle = llm("tasks", "--out", tmp_path / "idle", "--set", "slippery_success_rate=0.8")
    assert (idle[0], "slippery_success_rate=0.8 has no effect" in idle[1]) == (1, True)
    status, printed = llm(*command, "--seed", 1)
    assert (status, "--force" in printed) == (1, True)
    assert read_tasks(tmp_path / "test.jsonl") == expected[1]
    assert llm(*command, "--seed", 1, "--force")[0] == 0
    assert read_tasks(tmp_path / "test.jsonl") != expected[1]


@pytest.mark.parametrize("history", ["none", "0"])
def test_demonstrations_are_chats_of_shortest_paths(llm, task_file, tasks, tmp_path, history):
    command = ["demos", "--tasks", task_file, "--out", tmp_path / "demos.jsonl"]
    assert llm(*command, "--text", f"history={history}", "--text", "reply_format=answer")[0] == 0
    chats = [row["messages"] for row in whole_lines(tmp_path / "demos.jsonl")]
    assert len(chats) == (len(tasks) if history == "none" else sum(task.hops for task in tasks))
    assert sum(len(chat) // 2 for chat in chats) == sum(task.hops for task in tasks)
    for *_, seen, reply in chats:
        assert reply["role"] == "assistant"
        assert reply["content"].startswith("<answer>")
        if len(moves := route(seen["content"])) == 1:
            assert ["Left", "Down", "Right", "Up"][parse_action(reply["content"])] == moves[0]
    assert "already exists" in llm(*command)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"), [("tasks", signal.SIGINT), ("tasks", "full disk"), ("demos", signal.SIGKILL)]
)
def test_an_interrupted_write_leaves_no_half_file(llm, tmp_path, task_file, name, how):
    path = tmp_path / "out" / "train.jsonl"
    if name == "tasks":
        command = ["tasks", "--out", path.parent, "--train-size", 120, "--test-size", 3]
    else:
        task_file.write_text(task_file.read_text() * 10)
        command = ["demos", "--tasks", task_file, "--out", path]
    if how == "full disk":
        process = start(*command, file_limit=5000)
        printed = process.communicate()[0]
        assert "train.jsonl: File too large" in printed
    else:
        process = start(*command)
        printed = stop_when(lambda: any(path.parent.glob(".partial*train*")), process, how)
    assert process.returncode != 0
    assert "Traceback" not in printed
    assert not path.exists()
    assert llm(*command)[0] == 0
    assert len(whole_lines(path)) == 120
