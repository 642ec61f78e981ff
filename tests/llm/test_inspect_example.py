import runpy

import pytest

from pfl.llm import suite_tasks
from tests.llm.server import completion, play_well
from tests.support import ROOT

inspect_ai = pytest.importorskip("inspect_ai", reason="see `make test-frameworks`")


def test_the_example_scores_wins_and_cut_off_replies(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("LOCAL_BASE_URL", server.url)
    monkeypatch.setenv("LOCAL_API_KEY", "none")
    tasks = suite_tasks()["sleigh"][:4]

    def answer(request):
        status, body = play_well(request)
        if request["call"] <= tasks[0].max_steps:
            status, body = completion(body["choices"][0]["message"]["content"], "length")
        return status, body | {"id": "c", "object": "chat.completion", "created": 0, "model": "m"}

    server.answer = answer
    lake = runpy.run_path(str(ROOT / "examples" / "llm_inspect.py"))["frozen_lake"]("sleigh")
    options = {"limit": 4, "max_samples": 1, "log_dir": str(tmp_path), "display": "none"}
    (log,) = inspect_ai.eval(lake, model="openai-api/local/m", **options)
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 0.75
    assert server.calls == tasks[0].max_steps + sum(task.hops for task in tasks[1:])
