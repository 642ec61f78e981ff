"""An evaluation's folder."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pfl._io.atomic import unused_path, write_json_lines, write_text
from pfl._io.journal import Journal
from pfl._io.migrations.llm import EVALUATION, upgraded_episodes
from pfl._io.runs import MANIFEST, RunFolder, as_recorded, changes, locked
from pfl.llm.text._episode import AGENT_ERROR, OptionError

Row = dict[str, Any]  # one episode
Key = tuple[int, int]  # (task index, sample)

_ENTRIES = {"version", "task_index", "sample", "terminate_reason", "error", "steps"}


def key_of(row: Row) -> Key:
    return row["task_index"], row["sample"]


def failed(row: Row) -> bool:
    return bool(row["terminate_reason"] == AGENT_ERROR)


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = Journal(folder / "episodes.jsonl")
        self.summary, self.report = folder / "summary.json", folder / "report.html"
        self._mistake = folder / "stopped.txt"
        self.run = RunFolder(folder, EVALUATION, self._is_scrap)

    def manifest(self) -> dict[str, Any]:
        if not (self.folder / MANIFEST).is_file():
            raise ValueError(f"{self.folder} is no evaluation's folder: it has no {MANIFEST}")
        return self.run.manifest()

    @contextmanager
    def claimed(self, settings: Mapping[str, Any], notes: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder for a run. `notes` has the user's code, as "sources"."""
        if (self.folder / MANIFEST).is_file() and self.journal.path.exists():
            with locked(self.folder):
                self._start_over_if_mistaken(settings, notes)
        with self.run.held(settings, notes):
            try:
                yield
            except OptionError as error:
                if self._holds_a_result():
                    write_text(self._mistake, f"{error}\n")
                raise
            if self._mistake.exists():
                self._mistake.unlink()

    def episodes(self) -> Iterator[Row]:
        return upgraded_episodes(self._rows)

    def forget_errors(self, wanted: Callable[[Row], bool]) -> None:
        """Drops the errors that are about to be retried."""
        if any(wanted(row) and failed(row) for row in self._rows()):
            kept = (row for row in self._rows() if not (wanted(row) and failed(row)))
            write_json_lines(self.journal.path, kept)

    def is_summed_up_as(self, summary: Mapping[str, Any]) -> bool:
        """Whether the stored summary and report already cover the episodes of `summary`."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self.summary.read_bytes())
            return self.report.exists() and all(
                stored[count] == summary[count] for count in ("episodes", "errors")
            )
        return False

    def _start_over_if_mistaken(
        self, settings: Mapping[str, Any], notes: Mapping[str, Any]
    ) -> None:
        """Settings that achieved nothing, or that could never finish, may be corrected."""
        if self._holds_a_result() and not self._mistake.exists():
            return
        stored, record = self.manifest(), as_recorded({"settings": settings, **notes})
        if changes({name: stored.get(name) for name in record}, record):
            if self._holds_a_result():
                self.journal.path.rename(unused_path(self.folder / "episodes-set-aside.jsonl"))
            write_text(self.journal.path, "")
            for file in (self.summary, self.report, self._mistake):
                file.unlink(missing_ok=True)
            self.run.begin(settings, notes)

    def _is_scrap(self, file: Path) -> bool:
        is_ours = file in (self.journal.path, self.summary, self.report)
        return is_ours and self.journal.path.exists() and not self._holds_a_result()

    def _holds_a_result(self) -> bool:
        """An overflow before any reply says nothing of the model."""
        return any(row["steps"] and not failed(row) for row in self._rows())

    def _rows(self) -> Iterator[Row]:
        for row in self.journal:
            if not (isinstance(row, dict) and row.keys() >= _ENTRIES):
                raise ValueError(f"{self.journal.path} holds a line that is no episode")
            yield row
