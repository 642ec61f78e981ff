"""A run's folder, its tasks and its warm start, with either engine."""

import errno
import os
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from pfl.llm import Task, evaluate, read_tasks, write_tasks
from tests.llm.processes import start, stop_when
from tests.llm.training.support import adapter, contents, metrics, stop_at

# isort: split
import torch

from pfl.llm.training import LocalAgent, TrainConfig, _config, train
from pfl.llm.training._data import load_tasks

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:training changed no weight")
def test_a_warm_start_teaches_free_replies_the_format(small, tmp_path):
    tasks = read_tasks(small.tasks / "test.jsonl")
    free = {"constrained": False, "max_new_tokens": 3, "steps": 1, "batch_size": 2, "group_size": 2}
    text = {"system_prompt": "", "examples": 0, "reply_format": "word", "status": False}
    rates = []
    for steps in (0, 40):
        config = replace(small, **free, text=text, warm_start_steps=steps, learning_rate=2e-3)
        assert train(tmp_path / f"{steps}", config)["engine"] == "trl"
        agent = LocalAgent(tmp_path / f"{steps}")
        rates.append(evaluate(tasks, agent, text={"max_turns": 2})["valid_move_rate"])
    assert rates[0] < 0.2 < 0.7 < rates[1]


def test_a_folder_keeps_its_defaults_but_not_what_was_asked_for(small, tmp_path, monkeypatch):
    config = replace(small, steps=1, q_star_weight=0, group_size=None)
    summary = train(tmp_path, config)
    monkeypatch.setitem(_config._BY_METHOD["value_fitting"], "entropy_bonus", 0.5)
    assert train(tmp_path, config) == summary
    with pytest.raises(ValueError, match=r"q_star_weight"):
        train(tmp_path, replace(config, q_star_weight=None))
    with pytest.raises(ValueError, match="steps was 1, now 500"):
        train(tmp_path, replace(config, steps=None))


def test_a_finished_run_opens_where_nothing_can_be_written(small, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    config = replace(small, steps=1)
    summary, before = train(tmp_path, config), contents(tmp_path)
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)  # Modes would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert (train(tmp_path, config), contents(tmp_path)) == (summary, before)


def test_a_second_job_is_kept_out_of_the_folder(small, tmp_path):
    def intrude(row, last_step):
        with pytest.raises(RuntimeError, match="in use by another job"):
            train(tmp_path, config)

    config = replace(small, steps=1)
    train(tmp_path, config, intrude)
    assert [row["step"] for row in metrics(tmp_path)] == [0, 1]


@pytest.mark.parametrize("engine", ["compact", "trl"])
def test_a_run_stopped_in_each_phase_ends_as_if_it_had_not_been(small, tmp_path, engine):
    config = replace(small, engine=engine, warm_start_steps=4, batch_size=2, group_size=4)
    config = replace(config, seed=2**40)
    train(tmp_path / "whole", config)
    for stop in (3, 7):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "parts", config, stop_at(stop))
    (tmp_path / "parts" / "trl" / "checkpoint-4").mkdir(parents=True)  # As a kill can leave it.
    seen = []
    train(tmp_path / "parts", config, lambda row, last_step: seen.append(row["step"]))
    assert seen == [6, 7, 8]
    (tmp_path / "parts" / "summary.json").unlink()  # As if stopped after the last checkpoint.
    train(tmp_path / "parts", config)
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
    assert torch.equal(adapter(tmp_path / "parts"), adapter(tmp_path / "whole"))
    with pytest.raises(ValueError, match="seed was \\d+, now 1"):
        train(tmp_path / "parts", replace(config, seed=1))


@pytest.mark.parametrize("engine", ["compact", "trl"])
def test_a_full_disk_loses_nothing(llm, folder, tmp_path, engine):
    config = tmp_path / "config.toml"
    config.write_text('model = "tiny"\nsteps = "2"\nbatch_size = 1\ngroup_size = 2\neval_size = 1')
    run = tmp_path / "run"
    command = ["train", "--config", config, "--tasks", folder, "--out", run, "--engine", engine]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
    try:
        status, printed = llm(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "File too large" in printed, str(run) in printed) == (1, True, True)
    assert llm(*command)[0] == 0
    assert [row["step"] for row in metrics(run)] == [0, 1, 2]


def test_a_killed_run_resumes_and_its_checkpoint_runs_no_code(llm, folder, tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    command = ["train", "--model", "tiny", "--tasks", folder, "--out", tmp_path, "--steps", 20]
    command += ["--batch-size", 1, "--group-size", 4]
    stop_when(checkpoint.exists, start(*command), signal.SIGKILL)
    assert not (tmp_path / "summary.json").exists()

    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "intruded"),)

    whole = checkpoint.read_bytes()
    torch.save(Intruder(), checkpoint)
    assert "is damaged" in llm(*command)[1]
    assert not (tmp_path / "intruded").exists()

    checkpoint.write_bytes(whole)
    assert llm(*command)[0] == 0
    assert [row["step"] for row in metrics(tmp_path)] == list(range(21))


TWO_PROCESSES = """
import os, sys, torch
from pfl.llm.training import TrainConfig, _train, train
rank, out = int(os.environ["RANK"]), sys.argv[1]
torch.distributed.init_process_group("gloo", f"file://{out}/store", rank=rank, world_size=2)
take_steps = _train._take_steps
def and_keep_weights(run):
    take_steps(run)
    torch.save(run.policy.model.state_dict(), f"{run.out}-{rank}.pt")
_train._take_steps = and_keep_weights
for engine in ("compact", "trl"):
    sizes = dict(steps=2, warm_start_steps=1, batch_size=2, group_size=4, eval_size=3)
    train(f"{out}/{engine}", TrainConfig(model="tiny", tasks=sys.argv[2], engine=engine, **sizes))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_keep_the_same_weights(folder, tmp_path):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", TWO_PROCESSES, tmp_path, folder]
    processes = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for engine in ("compact", "trl"):
        first, second = (torch.load(tmp_path / f"{engine}-{rank}.pt") for rank in "01")
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert [row["step"] for row in metrics(tmp_path / engine)] == [0, 1, 2, 3]


def tasks_for(**settings):
    config = TrainConfig(**settings)
    return load_tasks(_config.resolved(config, _config.defaults_for(config, {})))


def terrains(tasks):
    """Of boards without trees."""
    return {"/".join(task.board).replace("S", "F") for task in tasks}


def test_by_default_300_boards_of_side_4_are_held_out():
    kept, test = tasks_for()
    assert ({len(task.board) for task in kept + test}, len({*test})) == ({4}, 300)
    assert terrains(kept).isdisjoint(terrains(test))


def test_small_lakes_hold_out_as_many_boards_as_they_have(monkeypatch):
    monkeypatch.setattr("pfl.llm.training._data._MADE_TASKS", 10)
    assert 0 < len(tasks_for(lake={"width": 3, "height": 2})[1]) < 300


def test_training_boards_on_the_terrain_of_any_test_board_are_left_out(tmp_path):
    boards = {"train": ["SFG/FHF", "FFG/SHF", "TTTT/TFSG/TFHF", "SHG/FFF"]}
    boards["test"] = ["SGH/FFF", "FFG/FHS"]
    for name, some in boards.items():
        write_tasks([Task.from_row({"board": board}) for board in some], tmp_path / f"{name}.jsonl")
    with pytest.warns(UserWarning, match="3 training tasks share a terrain"):
        kept, test = tasks_for(tasks=tmp_path, eval_size=1)
    assert (terrains(kept), terrains(test)) == ({"FHG/FFF"}, {"FGH/FFF"})


def test_one_file_is_divided_as_made_tasks_are(folder, tmp_path):
    train_side, test_side = (read_tasks(folder / f"{name}.jsonl") for name in ("train", "test"))
    write_tasks(train_side + test_side, tmp_path / "both.jsonl")
    assert tasks_for(tasks=tmp_path / "both.jsonl") == (train_side, test_side)

    write_tasks(train_side, tmp_path / "one_side.jsonl")
    kept, test = tasks_for(tasks=tmp_path / "one_side.jsonl")
    assert terrains(kept) == terrains(train_side) - terrains(test)
    assert len(terrains(test)) == len(terrains(train_side)) // 10


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("group_size: 1", "group_size must be"),
        ("lora_rank: 100000", "lora_rank must be"),
        ("max_new_tokens: 1000000", "max_new_tokens must be"),
        ("batch_size: 4000\ngroup_size: 4000", "at most 65,536 episodes"),
        ("eval_size: 1000000", "eval_size must be"),
        ("trl: {steps_per_generation: 1000000}", "at most 65,536 episodes"),
        ("model: nowhere/at/all", "cannot load the model"),
        ("seed: 0\nlora_rnak: 4", "line 2: unknown training setting 'lora_rnak': did you mean"),
        ("engine: compact\nconstrained: 'False'", "need engine='trl'"),
        ("engine: trl\nq_star_weight: 1", "q_star_weight needs engine='compact'"),
        ("engine: trl\noptimizer: muon", "needs engine='compact'"),
        ("engine: trl\nmethod: value_fitting", "needs engine='compact'"),
        ("method: grpo\nq_star_weight: 1", "does not go with q_star_weight"),
        ("method: q_star\nq_star_weight: 0", "does not go with q_star_weight"),
        ("method: ppo", "'value_fitting'"),
        ("learning_rate: 0", "trains nothing"),
        ("trl: {loss_type: nonsense}\nsteps: 1\nbatch_size: 1\neval_size: 1", "nonsense"),
        ("text: {reply_format: answer}", "one word"),
        ("trl: {betta: 0.1}", "did you mean 'beta'"),
        ("lake: {size: 1}", "size must be"),
        ("tasks: nowhere\nlake: {size: 4}", "no effect"),
        ("report_to: mlflow", "'tensorboard'"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing_behind(llm, small, tmp_path, config, message):
    lines = [config, *([] if "model" in config else ["model: tiny"])]
    lines += [] if "lake" in config else [f"tasks: {small.tasks}"]
    (tmp_path / "config.yaml").write_text("\n".join(lines))
    arguments = ["--config", tmp_path / "config.yaml", "--out", tmp_path / "run"]
    status, printed = llm("train", *arguments)
    assert (status, message in printed) == (1, True)
    assert not (tmp_path / "run").exists()
