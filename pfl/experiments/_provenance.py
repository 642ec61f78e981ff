"""What made a result, besides its settings: the user's code, and the libraries' versions."""

import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json
from pfl._io.fingerprint import Fingerprint, check_unchanged
from pfl._io.migrations.experiments import TOOK_IDLE_SETTINGS
from pfl._io.runs import MANIFEST, read_versioned, run_folder


def provenance(code: Mapping[str, Any], libraries: tuple[str, ...]) -> dict[str, Any]:
    """The entries `sources` and `libraries` of a `run.json`. `code` maps names to live objects."""
    prints = {name: Fingerprint(value).parts for name, value in code.items()}
    versions = {"python": platform.python_version()}
    for library in ("pfl-lake", "gymnasium", "numpy", *libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {"sources": prints, "libraries": versions}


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


def refuse_idle(idle: Mapping[str, str], folder: Path, form: tuple[str, int]) -> None:
    """Refuses settings without effect, unless the folder was begun with them and must open."""
    record = read_versioned(folder / MANIFEST, *form) if (folder / MANIFEST).is_file() else {}
    if idle and not record.get(TOOK_IDLE_SETTINGS):
        raise ValueError(next(iter(idle.values())))


def check_provenance(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuses changed code, and warns of changed versions."""
    check_unchanged(folder, old.get("sources"), new["sources"])
    before, now = old.get("libraries", {}), new["libraries"]
    if changes := [f"{k} was {v}, now {now[k]}" for k, v in before.items() if now.get(k, v) != v]:
        message = f"{folder} holds results from other versions ({'; '.join(changes)})"
        warnings.warn(message, stacklevel=1)
