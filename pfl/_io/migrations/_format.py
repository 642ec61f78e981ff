"""A kind of JSON file of ours, and its way from the version that it was stored in to today's."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json

Record = dict[str, Any]
Step = Callable[[Record, Path], Record]  # from a record, and the file that holds it

# A step sets this entry of a manifest to the reason why new work would not mean the same there.
CANNOT_GO_ON = "cannot_go_on"
UNRECORDED = "(not recorded)"  # a step's value for a setting that is unknown, and so matches any


@dataclass(frozen=True)
class Format:
    kind: str
    version: int
    _steps: dict[int, Step] = field(default_factory=dict)

    def header(self) -> Record:
        return {"format": self.kind, "version": self.version}

    def write(self, path: Path, entries: Mapping[str, Any]) -> None:
        write_json(path, {**self.header(), **entries})

    def read(self, path: Path) -> Record:
        """The record after each step up to today's. Its `version` stays the stored one."""
        try:
            record = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        if not isinstance(record, dict) or record.get("format") != self.kind:
            raise ValueError(f"{path} is not a {self.kind} file")
        if not isinstance(stored := record.get("version"), int) or stored > self.version:
            raise ValueError(f"{path} has version {stored}; upgrade pfl to read it")
        try:
            for version in sorted(old for old in self._steps if old >= stored):
                record = self._steps[version](record, path)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        return record

    def step_from(self, version: int) -> Callable[[Step], Step]:
        """Registers the function that turns a record of `version` into one of the next."""
        return lambda step: self._steps.setdefault(version, step)
