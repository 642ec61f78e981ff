"""Writes that leave either the old file or the whole new one."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_PREFIX = ".partial-"


def check_free(path: Path, overwrite: bool, option: str = "--force") -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass {option}")


def unused_path(path: Path) -> Path:
    """`path`, or the first of name-2, name-3, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if not free.exists())


@contextmanager
def naming(path: Path, alias: Path | None = None) -> Iterator[None]:
    """Names `path` in a system error that names no file, as a full disk's does, or `alias`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, alias and str(alias)):
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{path.name}")
    with naming(path, partial):
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: Any) -> None:
    """For a library's output too: on a full disk, its own writer may not name the cause."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json_lines(path: Path, rows: Iterable[Any]) -> int:
    """Returns how many there were."""
    with replacing(path) as partial, partial.open("w", newline="") as file:
        return sum(1 for row in rows if file.write(json.dumps(row) + "\n"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
