import json
import os
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pfl.llm import evaluate, make_tasks, write_tasks
from tests.llm.processes import start, stop_when, whole_lines

pytest.importorskip("trl", reason="the llm-train extra is not installed")

import torch
import transformers
from safetensors.torch import load_file

from pfl.llm.training import LocalAgent, TrainConfig, train
from pfl.llm.training._compact import advantage_weights
from pfl.llm.training._data import load_tasks
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._packing import reads_trees
from pfl.llm.training._policy import Policy, conversation_of
from pfl.llm.training._tiny import tiny_model
from pfl.llm.training._trl import Transcripts


@pytest.fixture(autouse=True)
def _one_cpu_thread(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks")
    for name, split in zip(("train", "test"), make_tasks(600, 50, size=3), strict=True):
        write_tasks(split, path / f"{name}.jsonl")
    return path


@pytest.fixture(scope="module")
def small(folder):
    sizes = {"steps": 4, "batch_size": 3, "group_size": 8, "eval_size": 3, "checkpoint_every": 2}
    return TrainConfig(model="tiny", tasks=folder, **sizes)


def adapter(out):
    weights = load_file(out / "model" / "adapter_model.safetensors")
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def metrics(out):
    return [row | {"seconds": None} for row in whole_lines(out / "metrics.jsonl")]


def test_tiny_learns_and_the_saved_model_plays_the_same(llm, folder, tmp_path):
    run = tmp_path / "run"
    sizes = ["--steps", 100, "--group-size", 8]
    assert llm("train", "--model", "tiny", "--tasks", folder, "--out", run, *sizes)[0] == 0
    summary = json.loads((run / "summary.json").read_text())
    assert summary["success_after"] >= summary["random_success"] + 0.3
    assert (summary["success_before"] < 0.3, summary["best_success"]) == (True, 1)
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")

    test = load_tasks(TrainConfig(tasks=folder))[1]
    sampled = evaluate(test, "random", samples=10)["success_rate"]
    assert summary["random_success"] == pytest.approx(sampled, abs=0.05)

    moved = run.rename(tmp_path / "moved")
    local = ["--agent", "local", "--model", moved, "--tasks", folder / "test.jsonl"]
    assert llm("eval", *local, "--out", tmp_path / "eval")[0] == 0
    again = json.loads((tmp_path / "eval" / "summary.json").read_text())
    assert again["success_rate"] == pytest.approx(summary["success_after"])
    hot = evaluate(test, LocalAgent(moved, temperature=50))
    assert hot["success_rate"] < summary["success_after"] - 0.15


def test_trl_raises_the_reward_and_reports_nothing_to_the_hub(small, tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", pytest.fail)
    rows = [{"board": board, "max_steps": 3} for board in ("SFG", "SFFG")]
    for name, row in zip(("train", "test"), rows, strict=True):
        (tmp_path / f"{name}.jsonl").write_text((json.dumps(row) + "\n") * 4)
    changes = {"engine": "trl", "tasks": tmp_path, "steps": 12, "batch_size": 2}
    train(tmp_path / "run", replace(small, **changes, checkpoint_every=20))
    rewards = [row["reward"] for row in metrics(tmp_path / "run")[1:]]
    assert np.mean(rewards[:2]) < 0.5 < 0.8 < np.mean(rewards[-3:])
    state = json.loads((tmp_path / "run/trl/checkpoint-12/trainer_state.json").read_text())
    assert 0.5 < state["log_history"][0]["entropy"] <= np.log(4)  # Among four words, not all.


def test_a_warm_start_teaches_free_replies_the_format(small, tmp_path):
    tasks = load_tasks(replace(small, eval_size=12))[1]
    free = {"constrained": False, "max_new_tokens": 3, "steps": 1, "batch_size": 2, "group_size": 2}
    text = {"system_prompt": "", "examples": 0, "reply_format": "word", "status": False}
    rates = []
    for steps in (0, 40):
        config = replace(small, **free, text=text, warm_start_steps=steps, learning_rate=2e-3)
        assert train(tmp_path / f"{steps}", config)["engine"] == "trl"
        agent = LocalAgent(tmp_path / f"{steps}")
        rates.append(evaluate(tasks, agent, text={"max_turns": 2})["valid_move_rate"])
    assert rates[0] < 0.1 < 0.9 < rates[1]


@pytest.mark.parametrize("constrained", [True, False])
def test_only_the_models_own_tokens_are_trained_on(tasks, constrained):
    policy = Policy(*tiny_model(0), constrained=constrained, max_new_tokens=3)
    transcripts, talks = Transcripts(policy, 1.0), {}

    def respond(waiting):
        replies = transcripts.respond(waiting)
        for (play, env), reply in zip(waiting, replies, strict=True):
            talks[play] = env.messages, reply
        return replies

    plays = [Play(task, 0) for task in tasks[:4]]
    play_all([[play] for play in plays], {}, respond, lanes=1)
    for play in plays:
        messages, last = talks[play]
        tokens, mask = transcripts.completions[play], transcripts.own[play]
        own = [token for token, drawn in zip(tokens, mask, strict=True) if drawn]
        said = [m["content"] for m in messages if m["role"] == "assistant"] + [last]
        assert (
            policy.tokenizer.decode(own, skip_special_tokens=True).split() == " ".join(said).split()
        )
        if constrained:  # Then what it read is also exactly what a server would be sent.
            assert (*transcripts.prompts[play], *tokens[:-1]) == policy.prompt(
                conversation_of(messages)
            )


def architectures():
    shape = {"vocab_size": 100, "hidden_size": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
    return [
        (transformers.LlamaConfig(**shape, **heads), True),
        (transformers.GPT2Config(**shape, n_head=2), True),
        (transformers.MistralConfig(**shape, **heads, sliding_window=4), False),
        (transformers.Lfm2Config(**shape, **heads, layer_types=["conv", "full_attention"]), False),
    ]


@pytest.mark.parametrize(("config", "packable"), architectures(), ids=lambda x: type(x).__name__)
def test_shared_prefixes_change_neither_logits_nor_gradients(config, packable, monkeypatch):
    monkeypatch.setattr("pfl.llm.training._packing._TOKENS_PER_PACK", 20)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    policy = Policy(model, tiny_model(0)[1], constrained=True, max_new_tokens=1)
    assert reads_trees(model) == packable
    generator = np.random.default_rng(0)
    prompts = [tuple(generator.integers(5, 8, size=n % 9 + 1).tolist()) for n in range(25)]

    def with_gradient(logits):
        model.zero_grad()
        logits.square().sum().backward()
        return logits, model.get_input_embeddings().weight.grad.clone()

    alone = with_gradient(torch.stack([model(torch.tensor([p])).logits[0, -1] for p in prompts]))
    for recompute in (False, True):
        together = with_gradient(policy.logits(prompts, recompute=recompute))
        torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-3)


def test_advantages_by_hand():
    weights = advantage_weights(*np.array([[0, 0, 0, 1], [2, 2, 3, 0]]), np.array([1, 0.5, 0, 1]))
    assert weights == pytest.approx(np.array([[0, 0, 0.5 / 3, -0.5 / 3], [0, 0, 0, 0]]))
    assert Play(None, 0, [-1, 0, 4]).returns(0.5) == [0, 2, 4]


@pytest.fixture(scope="module")
def baseline(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("baseline")
    train(out, replace(small, steps=2))
    return adapter(out), metrics(out)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"group_size": 5},
        {"batch_size": 2},
        {"lora_rank": 2},
        {"learning_rate": 1e-2},
        {"discount": 0.5},
        {"entropy_bonus": 0.5},
        {"eval_every": 1},
        {"text": {"status": True, "history": 1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_has_an_effect(small, baseline, tmp_path, change):
    train(tmp_path, replace(small, steps=2, **change))
    assert torch.equal(adapter(tmp_path), baseline[0]) == ("eval_every" in change)
    assert "eval_every" not in change or "held_out_success" in metrics(tmp_path)[1]


@pytest.mark.parametrize("engine", ["compact", "trl"])
def test_a_run_stopped_in_each_phase_ends_as_if_it_had_not_been(small, tmp_path, engine):
    config = replace(small, engine=engine, warm_start_steps=4, batch_size=2, group_size=4)
    train(tmp_path / "whole", config)
    for stop in (3, 7):

        def ctrl_c(row, last_step, stop=stop):
            if row["step"] == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "parts", config, ctrl_c)
    (tmp_path / "parts" / "trl" / "checkpoint-4").mkdir(parents=True)  # As a kill can leave it.
    seen = []
    train(tmp_path / "parts", config, lambda row, last_step: seen.append(row["step"]))
    assert seen == [6, 7, 8]
    (tmp_path / "parts" / "summary.json").unlink()  # As if stopped after the last checkpoint.
    train(tmp_path / "parts", config)
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
    assert torch.equal(adapter(tmp_path / "parts"), adapter(tmp_path / "whole"))
    with pytest.raises(ValueError, match="seed was 0, now 1"):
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
    command = ["train", "--model", "tiny", "--tasks", folder, "--out", tmp_path, "--steps", 30]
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
    assert [row["step"] for row in metrics(tmp_path)] == list(range(31))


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


def test_held_out_layouts_are_never_trained_on(tasks, tmp_path):
    write_tasks(tasks * 2, tmp_path / "train.jsonl")
    kept, test = load_tasks(TrainConfig(tasks=tmp_path / "train.jsonl"))
    assert (len(kept), len(test), test[0] in kept) == (22, 1, False)
    write_tasks(tasks[:3], tmp_path / "test.jsonl")
    with pytest.warns(UserWarning, match="6 training tasks share a layout"):
        assert load_tasks(TrainConfig(tasks=tmp_path)) == (tasks[3:] * 2, tasks[:3])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("group_size: 1", "group_size must be"),
        ("seed: 0\nlora_rnak: 4", "line 2: unknown training setting 'lora_rnak': did you mean"),
        ("engine: compact\nconstrained: 'False'", "need engine='trl'"),
        ("engine: trl\ntext: {history: 0}", "whole conversations"),
        ("text: {reply_format: answer}", "one word"),
        ("trl: {betta: 0.1}", "did you mean 'beta'"),
        ("lake: {size: 2}", "test tasks could be made"),
        ("tasks: nowhere\nlake: {size: 4}", "no effect"),
        ("report_to: mlflow", "'tensorboard'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(llm, tmp_path, config, message):
    (tmp_path / "config.yaml").write_text(config)
    arguments = ["--model", "tiny", "--config", tmp_path / "config.yaml", "--out", tmp_path / "run"]
    status, printed = llm("train", *arguments)
    assert (status, message in printed) == (1, True)
    assert not (tmp_path / "run").exists()
