"""Output folders that a run can resume in."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pfl._io.atomic import PARTIAL_PREFIX, write_json


def claim_folder(
    folder: Path, kind: str, version: int, settings: Mapping[str, Any], name: str = "run.json"
) -> bool:
    """Starts a run in `folder`, or returns True if the same run is there to be resumed.

    It refuses a folder that holds anything else, and changes nothing in it.
    """
    settings = json.loads(json.dumps(settings, default=_plain))
    manifest = folder / name
    if not manifest.exists():
        if folder.is_file() or any(_contents(folder)):
            raise FileExistsError(f"{folder} already holds other files; choose a new folder")
        write_json(manifest, {"format": kind, "version": version, "settings": settings})
        return False
    if changes := _changes(read_versioned(manifest, kind, version)["settings"], settings):
        raise ValueError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its settings to resume it, or choose a new folder"
        )
    return True


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Reads one of our JSON files, of `version` or older."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(record, dict) or record.get("format") != kind:
        raise ValueError(f"{path} is not a {kind} file")
    if not isinstance(record.get("version"), int) or record["version"] > version:
        raise ValueError(f"{path} has version {record.get('version')}; upgrade pfl to read it")
    return record


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if not path.name.startswith(PARTIAL_PREFIX)]


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changes = []
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            changes += _changes(before, now)
        elif before != now:
            changes.append(f"{key} was {before!r:.80}, now {now!r:.80}")
    return changes


def _plain(value: Any) -> Any:
    if isinstance(value, Path | bytes):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"the setting {value!r:.80} cannot be recorded as JSON")
