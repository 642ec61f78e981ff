"""The suite as one benchmark: `eval` on its folder, `compare` and `table`."""

import csv
import json
from statistics import fmean

import pytest

from pfl.llm import Task, baseline_success, compare, evaluate, read_tasks, suite_tasks, table
from tests.llm.processes import whole_lines
from tests.llm.server import completion, route
from tests.llm.test_report import Page

SUITE = suite_tasks()
SOME = [task for tasks in SUITE.values() for task in tasks[:2]]


def test_the_suites_folder_is_played_and_broken_down_by_tier(llm, tmp_path):
    suite, a, b = tmp_path / "suite", tmp_path / "a", tmp_path / "b"
    suite.mkdir()
    for name, tasks in (*SUITE.items(), ("train", SUITE["key"][5:])):
        (suite / f"{name}.jsonl").write_text("\n".join(json.dumps(t.to_row()) for t in tasks[:2]))
    assert set(read_tasks(suite)) == set(SOME)

    status, printed = llm("eval", "--tasks", suite, "--agent", "expert", "--out", a)
    assert (status, "sleigh" in printed) == (0, True)
    assert json.loads((a / "run.json").read_text())["suite"] == 1
    assert all(row["tier"] in row["task_id"] for row in Page(a / "report.html").data)
    assert '"By tier": [["tier"' in (a / "report.html").read_text()

    summary = evaluate(read_tasks(suite), "blind_walker", b, max_examples=5)
    assert [(tier, part["episodes"]) for tier, part in summary["by_tier"].items()] == [
        (tier, 1) for tier in SUITE
    ]
    by_tier = compare(b, a)["by_tier"]
    assert (list(by_tier), by_tier["long"]["difference"]) == (list(SUITE), 1)
    assert "slippery" in llm("compare", a, b, "--out", tmp_path / "page.html")[1]

    (suite / "key.jsonl").unlink()
    assert (
        "lacks the suite's key.jsonl" in llm("eval", "--tasks", suite, "--out", tmp_path / "c")[1]
    )


def test_an_edited_task_is_not_the_suites(tmp_path):
    edited = Task.from_row(SOME[0].to_row() | {"max_steps": 99})
    assert evaluate([edited], "expert", tmp_path)["by_tier"] == {}
    assert json.loads((tmp_path / "run.json").read_text())["suite"] is None


@pytest.mark.slow
def test_the_table_and_its_files(llm, server, tmp_path):
    pytest.importorskip("matplotlib")
    from pfl.llm import OpenAIAgent

    def answer(request):
        if request["call"] == 1:
            return 503, {}
        usage = {"prompt_tokens": 10, "completion_tokens": 2, "cost": 0.5}
        return completion((route(request["messages"][-1]["content"]) or ["Up"])[0], usage=usage)

    server.answer, name = answer, "=my_model & $co|"
    runs = [tmp_path / folder for folder in "abc"]
    whole = evaluate(SOME, "one_tile_walker", runs[0], samples=2)
    evaluate(SOME, "expert", runs[1], max_examples=4)
    evaluate(SOME, OpenAIAgent(server.url, name, retries=0), runs[2], max_examples=3, concurrency=1)
    status, printed = llm("table", *runs, "--out", tmp_path / "paper")
    assert (status, "incomplete: 4 of 10 episodes" in printed) == (0, True)

    with (tmp_path / "paper" / "table.csv").open(newline="") as file:
        _, _, one_tile, walked, expert, model, perfect = csv.DictReader(file)
    for tier, tasks in (*SUITE.items(), ("all", None)):
        exact = baseline_success(tasks[:2] if tasks else SOME)
        assert float(one_tile[tier]) == pytest.approx(exact["one_tile_walker"])
        assert float(perfect[tier]) == pytest.approx(exact["best"])
        rows = [r for r in whole_lines(runs[0] / "episodes.jsonl") if tier in (r["tier"], "all")]
        assert float(walked[tier]) == fmean(row["won"] for row in rows)
    assert [float(walked[f"all_{end}"]) for end in ("low", "high")] == whole["success_interval"]
    assert (float(walked["pass@2"]), walked["note"]) == (whole["pass_at_k"]["2"], "")
    assert (expert["long"], expert["key"], expert["pass@2"]) == ("1.0", "", "")
    moves = SOME[1].hops + SOME[2].hops
    assert (float(model["tokens"]), float(model["cost"])) == (6 * moves, moves / 2)
    assert (model["detour"], model["detour_low"], model["detour_high"]) == ("", "0.5", "1.0")
    assert (model["run"], model["note"]) == (f"'{name}", "incomplete: 2 of 10 episodes")

    files = {path.suffix: path.read_bytes() for path in (tmp_path / "paper").iterdir()}
    assert rb"=my\_model \& \$co\| | 50.0 to 100.0 |" in files[".md"]
    assert rb"=my\_model \& \$co\textbar{} & 50.0 to 100.0 &" in files[".tex"]
    assert (files[".png"][1:4], files[".pdf"][:4]) == (b"PNG", b"%PDF")
    assert "already exists" in llm("table", *runs, "--out", tmp_path / "paper")[1]


def test_the_table_refuses_different_tasks_and_tells_namesakes_apart(tasks, tmp_path):
    for name, played, text in (
        ("a", 3, {}),
        ("b", 4, {}),
        ("c", 3, {"max_turns": 2}),
        ("d", 3, {}),
    ):
        evaluate(tasks[:played], "expert", tmp_path / name, text=text)
    for other in "bc":
        with pytest.raises(ValueError, match="different tasks"):
            table([tmp_path / "a", tmp_path / other])
    *_, a, d, _ = table([tmp_path / "a", tmp_path / "d"])
    assert (a["run"], a["all"], d["run"][-2:]) == (f"expert ({tmp_path / 'a'})", 1, "d)")
