"""What made a result, besides its settings: the user's code, and the libraries' versions."""

import os
import platform
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from pfl._io.fingerprint import Fingerprint

ACCEPT_EDITS = "PFL_ACCEPT_EDITS"


def provenance(code: Mapping[str, Any], libraries: tuple[str, ...]) -> dict[str, Any]:
    """The entries `sources` and `libraries` of a `run.json`. `code` maps names to live objects."""
    prints = {name: Fingerprint(value).parts for name, value in code.items()}
    versions = {"python": platform.python_version()}
    for library in ("pfl-lake", "gymnasium", "numpy", *libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {"sources": prints, "libraries": versions}


def check_provenance(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Before reusing results: refuses edited code, and warns of other versions and of doubts."""

    def doubt(name: str, reason: str) -> None:
        _warn(f"the results in {folder} are reused, though {name} may have changed: {reason}")

    for name, now in new.get("sources", {}).items():
        if "sources" not in old and now:
            doubt(name, "the folder has no record of its source")
        then = old.get("sources", {}).get(name)
        parts = set() if then is None else then.keys() | now.keys()
        if unknown := {part for part in parts if None in (then.get(part, ""), now.get(part, ""))}:
            doubt(name, "its source cannot be had")
        if edited := sorted(part for part in parts - unknown if then.get(part) != now.get(part)):
            _refuse_edit(folder, name, edited)
    before, today = old.get("libraries", {}), new.get("libraries", {})
    if news := [f"{k} was {v}, now {today[k]}" for k, v in before.items() if today.get(k, v) != v]:
        _warn(f"{folder} holds results from other versions ({'; '.join(news)})")


def _refuse_edit(folder: Path, name: str, parts: list[str]) -> None:
    edit = f"{name} has changed since the results in {folder} were made (in {', '.join(parts)})"
    if os.environ.get(ACCEPT_EDITS) != "1":
        raise ValueError(
            f"{edit}. Undo the change, or choose a new folder. If it cannot alter a result, "
            f"go on there with the environment variable {ACCEPT_EDITS}=1"
        )
    _warn(f"{edit}; they are reused, as {ACCEPT_EDITS} is set")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
