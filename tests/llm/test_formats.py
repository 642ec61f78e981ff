"""Files written by any version of each format must stay readable."""

import json
import shutil

import pytest

from pfl.llm import OpenAIAgent, compare, evaluate, read_tasks, suite_tasks, table
from tests.llm.processes import whole_lines
from tests.support import FIXTURES

SAMPLES = FIXTURES / "llm"
TASKS = SAMPLES / "tasks_v1.jsonl"
TEXT = {"system_prompt": "Reach G."}
DETOURS = suite_tasks()["detour"]


@pytest.mark.parametrize("file", [TASKS, SAMPLES / "tasks_v2.jsonl"])
def test_tasks(file):
    for task, row in zip(read_tasks(file), whole_lines(file), strict=True):
        assert task.to_row() == row | {"best_success": pytest.approx(row["best_success"])}


def stored(name, tmp_path):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    (folder / "report.html").write_text("The samples leave this out.")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_evaluation_opens_as_it_is_and_one_without_a_model_goes_on(tmp_path, version):
    out = stored(f"evaluation_v{version}", tmp_path)
    before, old_episodes = contents(out), whole_lines(out / "episodes.jsonl")
    summary, old = (
        evaluate(read_tasks(TASKS), "expert", out, text=TEXT, max_examples=2),
        json.loads(before["summary.json"]),
    )
    assert contents(out) == before
    assert summary.keys() >= old.keys()
    for name in ("episodes", "success_rate", "best_success", "mean_turns", "optimal_move_rate"):
        assert summary[name] == old[name]

    assert evaluate(read_tasks(TASKS), "expert", out, text=TEXT)["episodes"] == 3
    *kept, new = whole_lines(out / "episodes.jsonl")
    assert kept == old_episodes
    assert new.keys() >= kept[0].keys()

    manifest = out / "run.json"
    manifest.write_text(manifest.read_text().replace(f'"version": {version}', '"version": 99'))
    with pytest.raises(ValueError, match="upgrade pfl"):
        evaluate(read_tasks(TASKS), "expert", out)


def test_a_models_run_of_version_1_opens_and_compares_but_cannot_go_on(tmp_path):
    async def mine(messages):
        return "**Up**"

    out = stored("evaluation_v1", tmp_path)
    manifest, journal = out / "run.json", out / "episodes.jsonl"
    manifest.write_text(manifest.read_text().replace("expert", "mine"))
    journal.write_text(journal.read_text() * 2)  # as two jobs could leave it
    before = contents(out)
    with pytest.warns(UserWarning, match="no record of its source"):
        assert evaluate(read_tasks(TASKS), mine, out, text=TEXT, max_examples=2)["episodes"] == 2
    with pytest.warns(UserWarning, match="source"), pytest.raises(ValueError, match="cannot go on"):
        evaluate(read_tasks(TASKS), mine, out, text=TEXT)
    assert contents(out) == before

    evaluate(read_tasks(TASKS), "expert", tmp_path / "new")
    result = compare(out, tmp_path / "new", tmp_path / "page.html")
    assert (result["pairs"], result["difference"]) == (2, 0)
    assert result["changes"][-1].startswith("A was scored by an older pfl")
    assert "older rules" in table([out, tmp_path / "new"])[3]["note"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("", "", None),
        ("Hm.", "<action>Up</action>", "tags"),
        ("max_steps_reached", "context_overflow", "overflows"),
        ('"sample": 0', '"sample": 1', "one seed"),
        ('"prompt": 9', '"prompt": 2048', "cut short"),
    ],
)
def test_a_models_run_of_version_2_goes_on_if_it_means_the_same(server, tmp_path, old, new, reason):
    out = stored("evaluation_model_v2", tmp_path)
    journal = out / "episodes.jsonl"
    journal.write_text(journal.read_text().replace(old, new))
    before, agent = contents(out), OpenAIAgent(server.url, "m", sampling={"seed": 1})
    options = {"text": TEXT | {"max_turns": 2}, "max_examples": 2}
    if reason is None:
        assert evaluate(DETOURS, agent, out, **options)["by_tier"]["detour"]["episodes"] == 2
        server.answer = lambda request: (400, {"error": {"code": "context_length_exceeded"}})
        for count in (3, 4):  # Today's overflows are no reason to stop.
            assert evaluate(DETOURS, agent, out, **options | {"max_examples": count})["errors"] == 0
    else:
        with pytest.raises(ValueError, match=f"cannot go on.*{reason}"):
            evaluate(DETOURS, agent, out, **options)
        assert contents(out) == before
