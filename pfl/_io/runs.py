"""Output folders that a run can resume in."""

import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from pfl._io.atomic import PARTIAL_PREFIX, naming, write_json
from pfl._io.migrations import CANNOT_GO_ON, upgraded

MANIFEST, LOCK = "run.json", ".pfl.lock"
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def run_folder(
    folder: Path,
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    *,
    notes: Mapping[str, Any] | None = None,
    scrap: Callable[[Path], bool] = lambda file: False,
) -> Iterator[bool]:
    """`claim_folder` under a lock. Yields whether the run is being resumed.

    Settings bind a folder only once it holds a result. Until then other settings replace them,
    and a new run that fails takes its manifest away.

    Args:
        scrap: Whether a file of the run's own holds no result, such as a table without rows.
            Scrap is kept after a failure other than `ValueError`, as it may show the cause.
    """
    manifest = folder / MANIFEST
    with locked(folder):
        if manifest.exists():
            stored = _manifest(manifest, kind, version)
            if CANNOT_GO_ON in stored or changes(stored["settings"], as_recorded(settings)):
                _clear_if_unused(folder, scrap)
        resumed = claim_folder(folder, kind, version, settings, notes)
        try:
            yield resumed
        except Exception as error:
            if not resumed:
                _clear_if_unused(folder, scrap if isinstance(error, ValueError) else None)
            raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other jobs out of `folder`, which is made if need be, and unmade if it stays empty.

    The system holds the lock for the process, so no kind of death leaves a folder locked.
    """
    import filelock

    if folder.is_file():
        raise FileExistsError(f"{folder} is a file; choose a new folder")
    made = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False, thread_local=False)
    try:
        with naming(folder / LOCK):
            lock.acquire()
    except filelock.Timeout:
        raise RuntimeError(
            f"{folder} is in use by another job; wait for it to end, or choose a new folder"
        ) from None
    except OSError as error:
        # Finished results on read-only storage must open, and we could not harm them.
        if error.errno not in _READ_ONLY or os.access(folder, os.W_OK):
            raise
    try:
        yield
    finally:
        with suppress(OSError):
            if lock.is_locked:
                (folder / LOCK).unlink()  # safe while held: filelock discards an unlinked file
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


def claim_folder(
    folder: Path,
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    notes: Mapping[str, Any] | None = None,
) -> bool:
    """Starts a run in `folder`, or returns True if the same run is there to be resumed.

    It refuses a folder that holds anything else, and changes nothing in it. `notes` are further
    entries of a new manifest, which are never compared.
    """
    settings, manifest = as_recorded(settings), folder / MANIFEST
    if not manifest.exists():
        if folder.is_file() or any(not _is_transient(path) for path in folder.glob("*")):
            raise FileExistsError(f"{folder} already holds other files; choose a new folder")
        record = {"format": kind, "version": version, "settings": settings}
        write_json(manifest, record | as_recorded(notes or {}))
        return False
    if changed := changes(_manifest(manifest, kind, version)["settings"], settings):
        raise ValueError(
            f"{folder} holds a run with other settings ({'; '.join(changed)}). "
            "Repeat its settings to resume it, or choose a new folder"
        )
    return True


def check_can_go_on(folder: Path, kind: str, version: int) -> None:
    """Call this before adding to a run. A migration may have found that it would mix meanings."""
    if reason := read_versioned(folder / MANIFEST, kind, version).get(CANNOT_GO_ON):
        raise ValueError(
            f"{folder} was begun by an older pfl and cannot go on, as {reason}. "
            "It is left as it is; choose a new folder"
        )


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Reads one of our JSON files, and brings an older one up to `version`."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(record, dict) or record.get("format") != kind:
        raise ValueError(f"{path} is not a {kind} file")
    if not isinstance(record.get("version"), int) or record["version"] > version:
        raise ValueError(f"{path} has version {record.get('version')}; upgrade pfl to read it")
    return upgraded(record, path, kind, version)


def as_recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as they come back from a manifest."""
    return json.loads(json.dumps(settings, default=_plain))


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Each difference between two recorded sets of settings, in words."""
    found = []
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            found += changes(before, now)
        elif before != now:
            found.append(f"{key} was {before!r:.80}, now {now!r:.80}")
    return found


def _manifest(path: Path, kind: str, version: int) -> dict[str, Any]:
    record = read_versioned(path, kind, version)
    if not isinstance(record.get("settings"), dict):
        raise ValueError(f"{path} is damaged: it has no settings")
    return record


def _is_transient(path: Path) -> bool:
    return path.name == LOCK or path.name.startswith(PARTIAL_PREFIX)


def _clear_if_unused(folder: Path, scrap: Callable[[Path], bool] | None) -> None:
    """Removes the manifest and any scrap, unless there is something else."""
    ours = (folder / MANIFEST, folder / LOCK)
    paths = sorted((path for path in folder.rglob("*") if path not in ours), reverse=True)
    files = [path for path in paths if path.is_symlink() or not path.is_dir()]
    if all(_is_transient(file) or (scrap and scrap(file)) for file in files):
        for path in paths:  # a folder comes after its contents
            (path.unlink if path in files else path.rmdir)()
        (folder / MANIFEST).unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if isinstance(value, Path | bytes):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"the setting {value!r:.80} cannot be recorded as JSON")
