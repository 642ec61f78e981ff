"""What made a result, besides its settings: the user's code, and the libraries' versions."""

import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json
from pfl._io.runs import MANIFEST, read_versioned, run_folder
from pfl.experiments._fingerprint import Fingerprint


def provenance(code: Mapping[str, Any], libraries: tuple[str, ...]) -> dict[str, Any]:
    """The entries `code` and `libraries` of a `run.json`. `code` maps names to live objects."""
    prints = {name: Fingerprint(value).parts for name, value in code.items()}
    versions = {"python": platform.python_version()}
    for library in ("pfl-lake", "gymnasium", "numpy", *libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {"code": prints, "libraries": versions}


@contextmanager
def claimed(
    folder: Path,
    form: tuple[str, int],
    settings: Mapping[str, Any],
    notes: Mapping[str, Any],
    scrap: Callable[[Path], bool] = lambda file: False,
) -> Iterator[None]:
    """Holds the folder for a job that is new there, or has the same settings and code."""
    with run_folder(folder, *form, settings, notes=notes, scrap=scrap) as resumed:
        if resumed:
            record = read_versioned(folder / MANIFEST, *form)
            files = (path for path in folder.rglob("[!.]*") if path.is_file())
            if any(path != folder / MANIFEST and not scrap(path) for path in files):
                check_provenance(folder, record, notes)
            else:  # stopped before its first result, so the old code made nothing
                write_json(folder / MANIFEST, {**record, **notes, "version": form[1]})
        yield


def check_provenance(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuses changed code, and warns of changed versions. Version 1 folders record neither."""
    before, now = old.get("libraries", {}), new["libraries"]
    same_python = before.get("python", "").split(".")[:2] == now["python"].split(".")[:2]
    shared = sorted(old.get("code", {}).keys() & new["code"].keys())
    for name in shared if same_python else ():
        then, today = old["code"][name], new["code"][name]
        if changed := sorted(p for p in then.keys() | today.keys() if then.get(p) != today.get(p)):
            raise ValueError(
                f"{name} has changed since the results in {folder} were made (in "
                f"{', '.join(changed)}). Undo the change to go on there, or choose a new folder"
            )
    changes = [f"{k} was {v}, now {now[k]}" for k, v in before.items() if now.get(k, v) != v]
    if not same_python and any(new["code"][name] for name in shared):
        changes.append("so a change to your own code cannot be detected")
    if changes:
        message = f"{folder} holds results from other versions ({'; '.join(changes)})"
        warnings.warn(message, stacklevel=1)
