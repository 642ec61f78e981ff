"""An append-only JSON Lines file that survives a kill."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pfl._io.atomic import naming


class Journal:
    """A record counts once its newline is written. A torn last line is ignored, then replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and line.strip():
                    try:
                        yield json.loads(line)
                    except ValueError as error:
                        raise ValueError(f"{self.path}: line {number} is damaged") from error

    def append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record, allow_nan=False).encode() + b"\n"
        with naming(self.path), self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(sum(len(old) for old in file if old.endswith(b"\n")))
            file.write(line)
