"""Runs the workflow on AgentJet's own tuner, client proxy and task classes."""

import asyncio
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import yaml

from pfl.llm import Task, write_tasks
from tests.llm.server import read_tiles, route

if find_spec("ajet") is None:
    pytest.skip("AgentJet is not installed", allow_module_level=True)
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

import ajet
from ajet.task_reader import RandomDummyTaskReader
from ajet.task_reader.jsonl_reader import JsonlTaskReader
from ajet.utils.dynamic_import import dynamic_import

CONFIGS = Path(__file__).parents[2] / "examples" / "llm_agentjet"


class Tracker:
    """Stands in for the token bookkeeping, which needs a tokenizer and a running trainer."""

    episode_uuid = "episode"

    def step_prepare(self, messages, tools, timeline_uuid):
        return True, False, "", messages, {}, tools

    def step_track(self, *arguments, **options):
        pass


def namespace(value):
    if not isinstance(value, dict):
        return value
    return SimpleNamespace(**{name: namespace(entry) for name, entry in value.items()})


def execute(reply, name="easy", task=None, **lake):
    settings = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    settings["frozen_lake"] |= lake
    settings["ajet"] |= {
        "enable_experimental_reverse_proxy": False,
        "enable_experimental_interchange_server": False,
        "task_runner": {"llm_infer_submit_method": "sync"},
    }
    config, seen = namespace(settings), []

    def infer(messages, *arguments, **options):
        seen.append(messages)
        content = reply(messages[-1]["content"])
        return {"role": "assistant", "request_id": "r", "content": content, "tokens": []}

    workflow = dynamic_import(config.ajet.rollout.user_workflow)(name="test")
    parts = {"config": config, "context_tracker": Tracker(), "llm_inference_fn": infer}
    parts |= {"user_workflow": workflow, "workflow_cls": type(workflow)}  # It varies by release.
    tuner = ajet.AjetTuner(**{name: parts[name] for name in signature(ajet.AjetTuner).parameters})
    task = task or RandomDummyTaskReader(None).get_training_tasks()[0]
    return asyncio.run(workflow.execute(ajet.WorkflowTask(task=task), tuner)), seen


def test_a_win_on_the_easy_config():
    output, seen = execute(lambda text: route(text)[0])
    assert (output.reward, output.is_success) == (1, True)
    assert output.metadata == {"terminate_reason": "success", "step_count": len(seen)}
    assert len(read_tiles(seen[0][-1]["content"])) == 16
    assert "slip" not in seen[0][0]["content"]


def test_running_out_of_turns_on_the_hard_config():
    output, seen = execute(lambda text: "hm", "hard", text={"format_penalty": 0.5})
    assert output.metadata == {"terminate_reason": "max_steps_reached", "step_count": 20}
    assert (output.reward, output.is_success) == (-10, False)
    assert len(read_tiles(seen[0][-1]["content"])) == 36
    assert "33.3%" in seen[0][0]["content"]


def test_a_hole_in_a_task_from_a_file_is_no_success(tmp_path):
    path = tmp_path / "train.jsonl"
    write_tasks([Task.from_row({"board": "SH/FG", "task_id": "a"})], path)
    files = namespace({"jsonl_dataset_file": {"training": {"file_path": str(path)}}})
    (task,) = JsonlTaskReader(files).get_training_tasks()
    output, _ = execute(lambda text: "```Right```", task=task)
    assert (task.task_id, output.reward, output.is_success) == ("a", 0, False)
    assert output.metadata == {"terminate_reason": "hole", "step_count": 1}


def test_a_failed_call_is_an_agent_error():
    output, _ = execute(lambda text: 1 / 0)
    assert output.metadata["terminate_reason"] == "agent_error"
    assert "ZeroDivisionError" in output.metadata["error"]
