"""Files written by any version of each format must stay readable."""

import json
import shutil

import pytest

from pfl.llm import baseline_success, evaluate, read_tasks
from tests.llm.processes import whole_lines
from tests.support import FIXTURES

SAMPLES = FIXTURES / "llm"
TASKS = SAMPLES / "tasks_v1.jsonl"


def test_tasks():
    for task, row in zip(read_tasks(TASKS), whole_lines(TASKS), strict=True):
        assert task.to_row() == row | {"best_success": pytest.approx(row["best_success"])}


def test_an_evaluation_resumes(tmp_path):
    out = shutil.copytree(SAMPLES / "evaluation_v1", tmp_path / "out")
    old_summary = json.loads((out / "summary.json").read_text())
    old_episodes = whole_lines(out / "episodes.jsonl")
    summary = evaluate(read_tasks(TASKS), "expert", out, text={"system_prompt": "Reach G."})
    *kept, new = whole_lines(out / "episodes.jsonl")
    assert kept == old_episodes
    assert new.keys() >= kept[0].keys()
    assert summary.keys() >= old_summary.keys()
    assert summary["by_size"]["3x3"]["episodes"] == old_summary["episodes"]

    assert list(summary["by_path_length"]) == ["2", "4"]
    assert summary["baselines"] == pytest.approx(
        {k: v for k, v in baseline_success(read_tasks(TASKS)).items() if k != "best"}
    )

    manifest = out / "run.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(ValueError, match="upgrade pfl"):
        evaluate(read_tasks(TASKS), "expert", out)


@pytest.mark.parametrize(("version", "valid"), [(1, False), (2, True)])
def test_an_evaluation_resumes_under_its_own_reading_rules(tmp_path, version, valid):
    async def expert(messages):
        return "**Up**"

    out = shutil.copytree(SAMPLES / f"evaluation_v{version}", tmp_path / "out")
    journal, text = out / "episodes.jsonl", {"system_prompt": "Reach G."}
    journal.write_text(journal.read_text() * 2)  # as two jobs of version 1 could leave it
    assert evaluate(read_tasks(TASKS), expert, out, text=text)["episodes"] == 3
    assert whole_lines(journal)[-1]["actions"][0] == (3 if valid else None)
    with pytest.raises(ValueError, match="reading_rules"):
        evaluate(read_tasks(TASKS), expert, out, text=text | {"reading_rules": 3 - version})


def test_training_resumes_and_its_model_loads(tmp_path):
    pytest.importorskip("trl", reason="the llm-train extra is not installed")
    from pfl.llm.training import LocalAgent, TrainConfig, train

    out = shutil.copytree(SAMPLES / "training_v1", tmp_path / "out")
    settings = json.loads((out / "run.json").read_text())["settings"]
    del settings["processes"]
    steps = []
    summary = train(
        out, TrainConfig(**settings | {"tasks": TASKS}), lambda r, _: steps.append(r["step"])
    )
    assert steps == [1, 2]
    assert summary.keys() >= json.loads((SAMPLES / "training_summary_v1.json").read_text()).keys()

    shutil.copy(SAMPLES / "agent_v1.json", out / "model" / "pfl_agent.json")
    assert evaluate(read_tasks(TASKS), LocalAgent(out))["valid_move_rate"] == 1
