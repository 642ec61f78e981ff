"""Runs `vf-eval` itself, with nothing uploaded and everything on this machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pfl.llm import Task, write_tasks
from tests.llm.processes import whole_lines
from tests.llm.server import completion, play_well
from tests.support import ROOT

pytest.importorskip("verifiers", reason="verifiers is absent; see `make test-verifiers`")
pytestmark = pytest.mark.slow

BOARDS = {"win": "SFG", "cut": "SG", "long": "SF/FG", "down": "GS"}


def answer(request):
    grid = request["messages"][-1]["content"]
    if grid.startswith("G"):
        return 400, {"error": {"message": "no"}}
    if "\n_  G" in grid:
        return 400, {"error": {"message": "This model's maximum context length is 9 tokens."}}
    _, body = completion("```Right```", "length") if "P  G" in grid[:4] else play_well(request)
    (choice,) = body["choices"]
    choice["delta"] = choice.pop("message")  # The harness asks for a stream.
    chunk = body | {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return 200, events.encode(), {"Content-Type": "text/event-stream"}


def test_wins_cut_off_replies_overflows_and_errors(server, tmp_path):
    requests = []
    server.answer = lambda request: requests.append(request) or answer(request)
    rows = (
        {"id": name, "board": b, "max_steps": 1 + (name == "win")} for name, b in BOARDS.items()
    )
    write_tasks(map(Task.from_row, rows), tmp_path / "tasks.jsonl")
    programs = Path(sys.executable).parent
    assert (programs / "uv").exists()
    paths = {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [
            *(programs / "vf-eval", "pfl-lake", "--env.taskset.tasks", tmp_path / "tasks.jsonl"),
            *("--env.taskset.text", '{"examples": 1, "format_penalty": 0.25}'),
            *("--no-push", "--no-rich", "--client.base-url", server.url, "--model", "m"),
            *("--env.agent.runtime.type", "subprocess", "--env.agent.harness.id", "null"),
            *("--output-dir", tmp_path, "--run.name", "run"),
        ],
        env=os.environ | paths | {"UV_PYTHON_DOWNLOADS": "never"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    episodes = whole_lines(tmp_path / "run" / "traces.jsonl")
    traces = {t["task"]["data"]["name"]: t for episode in episodes for t in episode["traces"]}
    rewards = {name: t["rewards"]["lake"]["score"] for name, t in traces.items() if t["ok"]}
    assert rewards == {"win": 1, "cut": -0.25, "long": 0}
    assert traces["win"]["metrics"] == {"won": 1, "turns": 2}
    assert traces["long"]["info"]["terminate_reason"] == "context_overflow"
    assert not traces["down"]["rewards"]
    roles = [message["role"] for message in max((r["messages"] for r in requests), key=len)]
    assert roles == ["system", *["user", "assistant"] * 2, "user"]


def test_by_default_the_model_gets_no_tools_and_no_cloud_sandbox():
    from pfl.llm.verifiers_plugin import TextEnvConfig

    agent = TextEnvConfig().agent
    assert (agent.harness.id, agent.runtime.type) == ("null", "subprocess")
