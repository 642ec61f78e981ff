"""An evaluation's folder."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pfl._io.atomic import replacing
from pfl._io.journal import Journal
from pfl._io.runs import MANIFEST, read_versioned, run_folder
from pfl.llm.text._episode import AGENT_ERROR

Row = dict[str, Any]  # one episode
Key = tuple[int, int]  # (task index, sample)

VERSION = 2
_KIND = "pfl-llm-evaluation"


def key_of(row: Row) -> Key:
    return row["task_index"], row["sample"]


def failed(row: Row) -> bool:
    return bool(row["terminate_reason"] == AGENT_ERROR)


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = Journal(folder / "episodes.jsonl")
        self.summary, self.report = folder / "summary.json", folder / "report.html"

    def manifest(self) -> dict[str, Any]:
        if not (self.folder / MANIFEST).is_file():
            raise ValueError(f"{self.folder} is no evaluation's folder: it has no {MANIFEST}")
        return read_versioned(self.folder / MANIFEST, _KIND, VERSION)

    def resumes_version_1(self) -> bool:
        old = (self.folder / MANIFEST).is_file() and self.manifest()["version"] == 1
        return old and self._holds_a_result()

    def claimed(self, settings: Mapping[str, Any]) -> AbstractContextManager[bool]:
        def scrap(file: Path) -> bool:  # Nothing was achieved, say under a misspelt model name.
            ours = file in (self.journal.path, self.summary, self.report)
            return ours and self.journal.path.exists() and not self._holds_a_result()

        return run_folder(self.folder, _KIND, VERSION, settings, scrap=scrap)

    def episodes(self) -> Iterator[Row]:
        """Each episode once, though two jobs of version 1 could both write it."""
        played = {key_of(row) for row in self._rows() if not failed(row)}
        seen = set()
        for row in self._rows():
            if (key := key_of(row)) not in seen and not (failed(row) and key in played):
                seen.add(key)
                yield row

    def forget_errors(self, wanted: Callable[[Row], bool]) -> set[Key]:
        """Drops the errors that are about to be retried, and returns what is done."""
        outcomes = [(key_of(row), failed(row)) for row in self._rows() if wanted(row)]
        if any(error for _, error in outcomes):
            kept = (row for row in self._rows() if not (wanted(row) and failed(row)))
            with replacing(self.journal.path) as partial, partial.open("w", newline="") as file:
                file.writelines(json.dumps(row) + "\n" for row in kept)
        return {key for key, error in outcomes if not error}

    def _holds_a_result(self) -> bool:
        return not all(map(failed, self._rows()))

    def _rows(self) -> Iterator[Row]:
        for row in self.journal:
            if not (isinstance(row, dict) and {"task_index", "terminate_reason"} <= row.keys()):
                raise ValueError(f"{self.journal.path} holds a line that is no episode")
            yield row
