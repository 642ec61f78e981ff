"""Output folders that a run can resume in."""

import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from pfl._io.atomic import PARTIAL_PREFIX, naming
from pfl._io.migrations import CANNOT_GO_ON, UNRECORDED, Format, Record
from pfl._io.provenance import check_provenance

MANIFEST, LOCK = "run.json", ".pfl.lock"
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


@dataclass(frozen=True)
class RunFolder:
    """A run's settings and code bind its folder once that holds a result, and not before.

    Attributes:
        is_scrap: Whether a file of the run's own holds no result, such as a table without rows.
    """

    path: Path
    form: Format
    is_scrap: Callable[[Path], bool] = lambda file: False

    def manifest(self) -> Record:
        record = self.form.read(self.path / MANIFEST)
        if not isinstance(record.get("settings"), dict):
            raise ValueError(f"{self.path / MANIFEST} is damaged: it has no settings")
        return record

    def binding(self) -> Record:
        """The manifest if it binds the folder, and else nothing."""
        record = self.manifest() if (self.path / MANIFEST).exists() else {}
        return record if record and not all(map(self.is_scrap, self._files())) else {}

    @contextmanager
    def held(self, settings: Mapping[str, Any], notes: Mapping[str, Any]) -> Iterator[None]:
        """For a new run, or to resume the same one. Any other folder is refused, and left as it is.

        A run that fails before its first result leaves nothing, but for scrap that may show why.

        Args:
            notes: Further entries of the manifest, of which only a `provenance` is compared.
        """
        with locked(self.path):
            if stored := self.binding():
                self.check_settings(settings)
                check_provenance(self.path, stored, notes)
            else:
                self._clear()
                self.begin(settings, notes)
            try:
                yield
            except Exception as error:
                if not self.binding() and (isinstance(error, ValueError) or not any(self._files())):
                    self._clear()
                raise

    def begin(self, settings: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
        self.form.write(self.path / MANIFEST, as_recorded({"settings": settings, **notes}))

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        if changed := changes(self.manifest()["settings"], as_recorded(settings)):
            raise ValueError(
                f"{self.path} holds a run with other settings ({'; '.join(changed)}). "
                "Repeat its settings to resume it, or choose a new folder"
            )

    def check_can_go_on(self) -> None:
        """Call this before adding to a run. A migration may have found that meanings would mix."""
        if reason := self.manifest().get(CANNOT_GO_ON):
            raise ValueError(
                f"{self.path} was begun by an older pfl and cannot go on, as {reason}. "
                "It is left as it is; choose a new folder"
            )

    def _files(self) -> Iterator[Path]:
        """All but the manifest and what a killed job leaves."""
        paths = (path for path in self.path.rglob("*") if path != self.path / MANIFEST)
        return (path for path in paths if _is_file(path) and not _is_transient(path))

    def _clear(self) -> None:
        """Of a folder that no manifest binds."""
        if not (self.path / MANIFEST).exists():
            if not all(map(_is_transient, self.path.iterdir())):
                raise FileExistsError(f"{self.path} already holds other files; choose a new folder")
            return
        ours = self.path / MANIFEST, self.path / LOCK
        for path in sorted(set(self.path.rglob("*")).difference(ours), reverse=True):
            (path.unlink if _is_file(path) else path.rmdir)()  # a folder comes after its contents
        (self.path / MANIFEST).unlink()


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
        elif before != now and UNRECORDED not in (before, now):
            found.append(f"{key} was {before!r:.80}, now {now!r:.80}")
    return found


def _is_file(path: Path) -> bool:
    return path.is_symlink() or not path.is_dir()


def _is_transient(path: Path) -> bool:
    return path.name == LOCK or path.name.startswith(PARTIAL_PREFIX)


def _plain(value: Any) -> Any:
    if isinstance(value, Path | bytes):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"the setting {value!r:.80} cannot be recorded as JSON")
