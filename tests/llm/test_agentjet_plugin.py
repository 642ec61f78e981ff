"""Runs the workflow in AgentJet's own worker, tracker and tuner. Only the model is a stand-in."""

import itertools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import yaml

from pfl.llm import Task, write_tasks
from tests.llm.server import read_tiles, route

if find_spec("ajet") is None:
    pytest.skip("AgentJet is absent; see `make test-frameworks`", allow_module_level=True)
if find_spec("vllm") is None:
    # AgentJet imports these parts of vLLM, which needs a GPU. The workflow never reaches them.
    server = ".entrypoints.openai"
    for module in (
        "",
        ".outputs",
        f"{server}.protocol",
        f"{server}.tool_parsers.hermes_tool_parser",
    ):
        spec = ModuleSpec(f"vllm{module}", None)
        sys.modules[spec.name] = MagicMock(__spec__=spec, ChatCompletionRequest=dict)

from ajet.schema.logprob import TokenAndProb
from ajet.task_reader import RandomDummyTaskReader
from ajet.task_reader.jsonl_reader import JsonlTaskReader
from ajet.task_rollout.single_worker import BaseRolloutManager
from omegaconf import OmegaConf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from pfl.llm.agentjet_plugin import FrozenLakeWorkflow

CONFIGS = Path(__file__).parents[2] / "examples" / "llm_agentjet"
# What its launcher would fill in. The first two would start servers.
DEFAULTS = """
enable_experimental_reverse_proxy: false
enable_experimental_interchange_server: false
execute_test: false
task_runner: {llm_infer_submit_method: sync, wrapper_type: asyncio,
  wrapper_multiprocessing_timeout: 60}
rollout: {name: vllm, top_p: 1, gamma: 1, agent_madness_termination: true}
context_tracker: {detect_timeline_snap: false, fix_retokenization_drift: true,
  log_tool_format_check: false, log_tool_format_error_detail: false,
  timeline_merging_policy: {timeline_compare_level: text, ignore_tools: true}}
"""
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class ByteTokenizer(PreTrainedTokenizerFast):
    def __init__(self):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        core = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        special = {"eos_token": "<|im_end|>", "pad_token": "<|im_start|>"}
        super().__init__(tokenizer_object=core, chat_template=CHATML, **special)


@pytest.fixture
def execute(monkeypatch):
    """Gives the workflow's output, the prompts that reached the model, and the tracker."""
    outputs, real, tokenizer = [], FrozenLakeWorkflow.execute, ByteTokenizer()

    async def recording(*arguments):
        outputs.append(await real(*arguments))
        return outputs[-1]

    monkeypatch.setattr(FrozenLakeWorkflow, "execute", recording)
    monkeypatch.setattr("ajet.utils.retry.time", SimpleNamespace(sleep=lambda seconds: None))

    def run(reply, name="easy", task=None, text=None, attempt=0, **changes):
        settings = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
        changes = {"ajet": changes, "frozen_lake": {"text": text}}
        config = OmegaConf.merge({"ajet": yaml.safe_load(DEFAULTS)}, settings, changes)
        seen = []

        def infer(messages, *arguments, **options):
            seen.append(messages)
            content = reply(messages[-1]["content"])
            ids = tokenizer.encode(content + tokenizer.eos_token)
            tokens = [TokenAndProb(token_id=n, logprob=-1, decoded_string="") for n in ids]
            return {"role": "assistant", "request_id": "r", "content": content, "tokens": tokens}

        worker = BaseRolloutManager(config, None, 1, tokenizer=tokenizer, llm_mode="remote")
        for maker in ("get_llm_inference_fn", "get_llm_inference_fn_sync"):  # It varies by release.
            setattr(worker.async_llm_bridge, maker, lambda **options: infer)
        task = task or RandomDummyTaskReader(None).get_training_tasks()[0]
        window = {"stop": None, "step": [0], "token": [0]}
        tracker = worker.rollout_env_worker(task, 0, f"T0#R{attempt}", "sample", 0, window)
        return outputs[-1], seen, tracker

    return run


def task_from_a_file(folder, **row):
    write_tasks([Task.from_row(row)], folder / "train.jsonl")
    files = {"jsonl_dataset_file": {"training": {"file_path": str(folder / "train.jsonl")}}}
    (task,) = JsonlTaskReader(OmegaConf.create(files)).get_training_tasks()
    return task


def test_a_win_on_the_easy_config_becomes_a_sample(execute):
    output, seen, tracker = execute(lambda text: route(text)[0])
    assert (output.reward, output.is_success) == (1, True)
    assert output.metadata == {"terminate_reason": "success", "step_count": len(seen)}
    assert len(read_tiles(seen[0][-1]["content"])) == 16
    assert "slip" not in seen[0][0]["content"]
    (sample,) = tracker.saved_timelines
    trained = [message.content for message in sample if message.need_training]
    assert trained == [route(prompt[-1]["content"])[0] for prompt in seen]
    assert tracker.reward_structure.raw_reward == 1


def test_running_out_of_turns_on_the_hard_config(execute):
    output, seen, _ = execute(lambda text: "hm", "hard", text={"format_penalty": 0.5})
    assert output.metadata == {"terminate_reason": "max_steps_reached", "step_count": 20}
    assert (output.reward, output.is_success) == (-10, False)
    assert len(read_tiles(seen[0][-1]["content"])) == 36
    assert "33.3%" in seen[0][0]["content"]


def test_a_hole_in_a_task_from_a_file_is_no_success(execute, tmp_path):
    task = task_from_a_file(tmp_path, board="SH/FG", task_id="a")
    output, *_ = execute(lambda text: "```Right```", task=task)
    assert (task.task_id, output.reward, output.is_success) == ("a", 0, False)
    assert output.metadata == {"terminate_reason": "hole", "step_count": 1}


def test_an_outage_is_played_again_and_never_becomes_a_sample(execute):
    outages = [ConnectionError("down")]

    def flaky(text):
        if outages:
            raise outages.pop()
        return route(text)[0]

    assert execute(flaky)[2].reward_structure.raw_reward == 1
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        execute(lambda text: 1 / 0)


def test_an_overflow_ends_the_episode_and_a_cut_reply_makes_no_move(execute, tmp_path):
    lengths = {"max_prompt_length": 1200, "max_response_length": 600}
    small = {"rollout": {"max_model_len": 1800}, "data": lengths}
    task = task_from_a_file(tmp_path, board="SG")
    output, seen, _ = execute(lambda text: "```Right```".ljust(495, "."), task=task, **small)
    assert output.metadata == {"terminate_reason": "context_overflow", "step_count": len(seen)}
    assert "cut off" in seen[1][-1]["content"]


def test_each_attempt_meets_its_own_slips(execute, tmp_path, monkeypatch):
    names = (SimpleNamespace(hex=f"{number:032}") for number in itertools.count())
    monkeypatch.setattr(
        "ajet.task_rollout.single_worker.uuid", SimpleNamespace(uuid4=names.__next__)
    )
    task = task_from_a_file(tmp_path, board="SFG", is_slippery=True)
    assert len({len(execute(lambda t: "Right", task=task, attempt=n)[1]) for n in range(4)}) > 1


@pytest.mark.parametrize("text", [{"image": True}, {"reply_format": "tool"}])
def test_what_agentjet_would_drop_is_refused(execute, text):
    with pytest.raises(ValueError, match=f"{next(iter(text))}.* off"):
        execute(lambda text: "Up", text=text)
