import itertools

import pytest
from scipy.stats import binomtest

from pfl.llm import compare, evaluate, make_tasks
from tests.llm.processes import whole_lines
from tests.llm.test_report import Page


def wins(folder):
    return {
        (e["task_index"], e["sample"]): e["won"] for e in whole_lines(folder / "episodes.jsonl")
    }


def test_the_command_agrees_with_mcnemar_and_replays_the_differences(llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks, a, b = make_tasks(0, 40, size=6)[1], tmp_path / "a", tmp_path / "b"
    evaluate(tasks, "blind_walker", a)
    evaluate(tasks, "one_tile_walker", b, max_examples=30)
    won_a, won_b = wins(a), wins(b)
    differing = {key for key in won_b if won_a[key] != won_b[key]}
    gained = sum(won_b[key] for key in differing)

    result = compare(a, b)
    assert (result["pairs"], result["unpaired"], result["a"]["episodes"]) == (30, 10, 30)
    assert (result["only_a"], result["only_b"]) == (len(differing) - gained, gained)
    assert result["p_value"] == pytest.approx(binomtest(gained, len(differing)).pvalue)
    expected = result["b"]["success_rate"] - result["a"]["success_rate"]
    assert result["difference"] == pytest.approx(expected) == -compare(b, a)["difference"]

    status, printed = llm("compare", a, b)
    assert (status, f"{100 * expected:+.1f} points" in printed) == (0, True)
    shown = [(e["task_index"], e["sample"]) for e in Page(tmp_path / "comparison.html").data]
    assert sorted(shown) == sorted([*differing] * 2) != []
    assert "comparison-2.html" in llm("compare", a, a)[1]
    assert "already exists" in llm("compare", a, b, "--out", "comparison.html")[1]


def test_errors_leave_the_difference_open(llm, tasks, tmp_path):
    calls = itertools.count()

    async def fails_once(messages):
        return "No" if next(calls) else 1 / 0

    evaluate(tasks[:4], "expert", tmp_path / "a")
    evaluate(tasks[:4], fails_once, tmp_path / "b")
    result = compare(tmp_path / "a", tmp_path / "b")
    assert (result["errors"], result["difference_range"]) == (1, [-1, -0.75])
    printed = llm("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "page.html")[1]
    assert "-100.0 to -75.0 points, left open" in printed


def test_what_cannot_be_compared(tasks, tmp_path):
    async def broken(messages):
        raise KeyError

    for name, played, agent in (("a", 3, "expert"), ("b", 4, "expert"), ("c", 3, broken)):
        evaluate(tasks[:played], agent, tmp_path / name)
    for other, message in (("b", "different tasks"), ("c", "in common"), ("d", "no run.json")):
        with pytest.raises(ValueError, match=message):
            compare(tmp_path / "a", tmp_path / other)
