"""A study's `runs` folder. A run is known by its settings, so that any later command finds it."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_bytes
from pfl._io.migrations.experiments import RUN
from pfl._io.provenance import check_provenance
from pfl._io.runs import MANIFEST, as_recorded
from pfl.experiments.train._run import Run

_DONE = "score.json"


class StudyRuns:
    def __init__(self, study: Path) -> None:
        self._study, self._root = study, study / "runs"
        finished = sorted(path.parent for path in self._root.glob(f"*/{_DONE}"))
        self._records = {f.name: RUN.read(f / MANIFEST) for f in finished}
        self._names = {key_of(record["settings"]): name for name, record in self._records.items()}
        self._taken = {name.casefold() for name in self._records}

    def check_code(self, variants_notes: Iterable[Mapping[str, Any]]) -> None:
        """Against every finished run, since all of them may meet in one table."""
        parts = ("sources", "libraries")
        notes: dict[str, Any] = {part: {} for part in parts}
        for own, part in itertools.product(variants_notes, parts):
            notes[part] |= own[part]
        origins = {json.dumps({k: r[k] for k in parts if k in r}) for r in self._records.values()}
        for origin in sorted(origins):
            check_provenance(self._study, json.loads(origin), notes)

    def folder_of(self, run: Run, variant: str) -> Path:
        """That of the finished run with these settings, or else one that no other run has."""
        key = key_of(as_recorded(run.record()))
        if key not in self._names:
            stem = f"{folder_name(variant)}-seed{run.seed}"
            steps = self._records.get(stem, {}).get("settings", {}).get("steps")
            if steps not in (None, run.training.steps):
                stem += f"-{run.training.steps}steps"
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            self._names[key] = next(name for name in names if name.casefold() not in self._taken)
            self._taken.add(self._names[key].casefold())
        return self._root / self._names[key]

    def is_finished(self, folder: Path) -> bool:
        return folder.name in self._records

    def store(self, run_name: str, files: Mapping[str, bytes]) -> None:
        for name in sorted(files, key=_DONE.__eq__):  # last, as it marks the run done
            write_bytes(self._root / run_name / name, files[name])


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=+]", "-", text.replace(", ", "_"))[:60]


def key_of(settings: Mapping[str, Any]) -> str:
    """Equal for settings that a folder takes as the same: None is as unset, and 1.0 is 1."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if item is not None}
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return json.dumps(plain(settings), sort_keys=True)
