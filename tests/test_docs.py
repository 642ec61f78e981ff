"""The code in the docs and the examples runs, and the docs' links lead somewhere."""

import json
import re
import runpy
import shlex
import sys

import pytest
import typer

from pfl.cli import app
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    "ablation.py": ("256 1", "with Sleighs"),
    "all_coins.py": ("", "in 5 steps: 1"),
    "bandit_goals.py": ("", "0.72"),
    "cliff.py": ("", "-113"),
    "cracking_ice.py": ("", "in 3 steps: 0.5625"),
    "goal_conditioned.py": ("", "'goal'"),
    "noisy_tv.py": ("", "channels"),
    "cooperate.py": ("256 3", "solo expert"),
    "custom_layer.py": ("", "q_star"),
    "exact_evaluation.py": ("", "expert: success"),
    "hand_built_stack.py": ("", "agent_2"),
    "labelled_dataset.py": ("", "episodes"),
    "memory.py": ("256 3", "recurrent-ppo"),
    "q_learning.py": ("500 1", "mirror_prob=0.6"),
    "patrol.py": ("", "paid 1.0"),
    "shaping.py": ("", "unchanged"),
    "sticky_actions.py": ("", "chance 0.25: best success 0.7"),
    "quick_start.py": ("", "paid"),
    "race.py": ("256 3", "PPO against solo expert"),
    "sb3_baseline.py": ("256", "exact"),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_command_lines_are_real(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for line in re.findall(
        r"(?m)^pfl .*", "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", "")
    ):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("pfl", words)  # parses, and raises on a wrong option


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, monkeypatch, capsys):
    arguments, expected = EXAMPLES[name]
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert expected in capsys.readouterr().out


@pytest.mark.slow
def test_the_tutorial_runs():
    namespace = {}
    for cell in json.loads((ROOT / "examples" / "tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert len(namespace["blueprint"]["rewards"]) == 3
    assert namespace["last"]["return"] > 0
