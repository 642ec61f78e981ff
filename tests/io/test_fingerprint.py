"""Any edit that could change a result is noticed, and a run alone changes nothing."""

import linecache
import runpy
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from pfl._io.fingerprint import Fingerprint
from pfl._io.provenance import check_provenance

PROJECT = {
    "mine.py": """
import os
from dataclasses import dataclass
import my_helpers.near

STATE = {"lean": 0.5, "calls": 0}
RATE = os.environ.get("MY_RATE")

@dataclass
class Shape:
    side: int = 3

def learn():
    from my_lazy import late
    STATE["calls"] += 1
    return STATE["lean"], my_helpers.near.value(), late, RATE, Shape()
""",
    "my_helpers/__init__.py": "",
    "my_helpers/near.py": "from .far import BASE\ndef value():\n    return BASE + 1\n",
    "my_helpers/far.py": "BASE = 10\n",
    "my_lazy.py": "late = 7\n",
    "unrelated.py": "other = 99\n",
}
CELLS = [
    "SCALE = [2]",
    "def helper(x):\n    return x * SCALE[0]",
    "class Agent:\n    bias = 4\n    def act(self):\n        return helper(self.bias)",
    "STATE = {'lean': 0.5, 'calls': 0}\n"
    "def learn():\n    STATE['calls'] += 1\n    return Agent().act() + STATE['lean']",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_helpers").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]

    def load(old="", new=""):
        forget()
        for name, text in PROJECT.items():
            (tmp_path / name).write_text(text.replace(old, new))
        return runpy.run_path(str(tmp_path / "mine.py"), run_name="mine")["learn"]

    yield load
    forget()


@pytest.fixture
def notebook(monkeypatch):
    def run(old="", new=""):
        names = {"__name__": "notebook"}
        for cell in CELLS:
            text = cell.replace(old, new) + "\n"
            name = f"<cell-{len(linecache.cache)}>"
            entry = (len(text), None, text.splitlines(keepends=True), name)
            monkeypatch.setitem(linecache.cache, name, entry)
            exec(compile(text, name, "exec"), names)
        return names["learn"]

    return run


def changed(before, after):
    assert None not in (*before.values(), *after.values())
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.mark.parametrize(
    ("old", "new", "file"),
    [
        ("0.5", "0.6", "mine.py"),
        ("side: int = 3", "side: int = 4", "mine.py"),
        ("BASE + 1", "BASE + 2", "near.py"),
        ("BASE = 10", "BASE = 11", "far.py"),
        ("late = 7", "late = 8", "my_lazy.py"),
        ("99", "98", None),
        ("def learn", "# Why.\n\ndef learn", None),
    ],
)
def test_edits_to_a_projects_files_are_noticed(project, old, new, file):
    before = Fingerprint(project()).parts
    found = changed(before, Fingerprint(project(old, new)).parts)
    assert found - {"Shape"} == {file} - {None}


def test_a_value_from_outside_the_source_counts(project, monkeypatch):
    before = Fingerprint(project()).parts
    monkeypatch.setenv("MY_RATE", "3")
    assert changed(before, Fingerprint(project()).parts) == {"RATE"}


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("[2]", "[3]", "SCALE"),
        ("x * ", "x + ", "helper"),
        ("bias = 4", "bias = 5", "Agent"),
        ("helper(self.bias)", "-helper(self.bias)", "Agent.act"),
        ("0.5", "0.6", "STATE"),
    ],
)
def test_edits_in_a_notebook_are_noticed(notebook, old, new, part):
    before = Fingerprint(notebook()).parts
    assert changed(before, Fingerprint(notebook(old, new)).parts) == {part}


def test_running_the_code_is_no_edit(project, notebook):
    for learn in (project(), notebook()):
        before = Fingerprint(learn).parts
        learn()
        assert not changed(before, Fingerprint(learn).parts)


def test_lambdas_of_one_file_and_line_differ():
    one, other = (lambda seen: seen % 3), (lambda seen: seen % 4)
    assert changed(Fingerprint(one).parts, Fingerprint(other).parts)


def test_an_objects_state_counts_unless_it_is_left_out():
    class Agent:
        def __init__(self, table):
            self.table = table

    one, other = Agent(np.zeros(3)), Agent(np.ones(3))
    assert changed(Fingerprint(one).parts, Fingerprint(other).parts) == {"its values"}
    assert not changed(Fingerprint(one, False).parts, Fingerprint(other, False).parts)
    assert Path(__file__).name in Fingerprint(partial(Agent, 1), False).parts
    assert Fingerprint(np.mean, False).parts == Fingerprint(Path).parts == {}


def test_an_edit_is_refused_with_the_way_to_go_on(monkeypatch):
    arguments = Path("run"), *({"sources": {"the agent": {"a.py": text}}} for text in "12")
    with pytest.raises(ValueError, match=r"the agent has changed.*in a.py.*PFL_ACCEPT_EDITS=1"):
        check_provenance(*arguments)
    monkeypatch.setenv("PFL_ACCEPT_EDITS", "1")
    with pytest.warns(UserWarning, match="the agent has changed"):
        check_provenance(*arguments)


def test_what_cannot_be_checked_is_reused_with_a_warning():
    typed = Fingerprint(eval("lambda seen: 0", {"__name__": "typed"}))
    now = {"sources": {"the agent": typed.parts}}
    with pytest.warns(UserWarning, match="its source cannot be had"):
        check_provenance(Path("run"), now, now)
    with pytest.warns(UserWarning, match="no record of its source"):
        check_provenance(Path("run"), {}, now)
    with warnings.catch_warnings(action="error"):
        check_provenance(Path("run"), {}, {"sources": {"a library's layer": {}}})
