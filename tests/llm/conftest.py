import sys
import warnings

import pytest

from pfl.cli import main
from pfl.llm import make_tasks, write_tasks
from tests.llm.server import ChatServer


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ChatServer() as running:
        yield running


@pytest.fixture(scope="session")
def tasks():
    return make_tasks(0, 12, size=(3, 5))[1]


@pytest.fixture
def task_file(tasks, tmp_path):
    write_tasks(tasks, tmp_path / "test.jsonl")
    return tmp_path / "test.jsonl"


@pytest.fixture
def llm(monkeypatch, capsys):
    """Runs `pfl llm ...` in this process, and returns the exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pfl", "llm", *map(str, arguments)])
        monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)  # main() replaces it
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run
