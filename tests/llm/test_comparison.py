import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pfl.llm import compare, evaluate, make_tasks, read_tasks
from pfl.llm.evaluation._comparison import paired_interval, sign_flip_test
from tests.llm.processes import whole_lines
from tests.llm.test_report import Page
from tests.support import FIXTURES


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


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_exact_test_counts_every_assignment_of_signs(gains):
    totals = [np.dot(signs, gains) for signs in itertools.product((-1, 1), repeat=len(gains))]
    assert sign_flip_test(gains) == pytest.approx(np.mean(np.abs(totals) >= abs(sum(gains))))


@pytest.mark.parametrize(
    ("tasks", "samples", "lose", "gain"), [(30, 1, 0, 0.1), (100, 8, 0.1, 0.2)]
)
def test_the_interval_covers_the_truth_even_if_samples_repeat(tasks, samples, lose, gain):
    draws = np.random.default_rng(0).choice(
        [-1, 0, 1], (1000, tasks), p=[lose, 1 - lose - gain, gain]
    )
    low, high = np.array([paired_interval(samples * row, [samples] * tasks) for row in draws]).T
    assert 0.93 < np.mean((low <= gain - lose) & (gain - lose <= high)) < 0.995


def test_a_folder_of_version_1_borrows_the_baselines(tmp_path):
    old = shutil.copytree(FIXTURES / "llm" / "evaluation_v1", tmp_path / "old")
    evaluate(read_tasks(FIXTURES / "llm" / "tasks_v1.jsonl"), "random", tmp_path / "new")
    result = compare(old, tmp_path / "new", tmp_path / "page.html")
    assert result["a"]["baselines"] == result["b"]["baselines"]
    assert "reading_rules was 1, now 2" in result["changes"]
    assert compare(old, old, tmp_path / "same.html")["a"]["baselines"]["random"] is None


def test_what_cannot_be_compared(tasks, tmp_path):
    async def broken(messages):
        raise KeyError

    for name, played, agent in (("a", 3, "expert"), ("b", 4, "expert"), ("c", 3, broken)):
        evaluate(tasks[:played], agent, tmp_path / name)
    for other, message in (("b", "different tasks"), ("c", "in common"), ("d", "no run.json")):
        with pytest.raises(ValueError, match=message):
            compare(tmp_path / "a", tmp_path / other)
