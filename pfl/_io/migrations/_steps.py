"""How a record gets from the version that it was stored in to the current one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Record = dict[str, Any]
Step = Callable[[Record, Path], Record]  # from a record, and the file that holds it

# A step sets this entry of a manifest to the reason why new work would not mean the same there.
CANNOT_GO_ON = "cannot_go_on"

_STEPS: dict[tuple[str, int], Step] = {}


class Format(NamedTuple):
    """A kind of stored file, and the version that is written today."""

    kind: str
    version: int

    def header(self) -> Record:
        return {"format": self.kind, "version": self.version}

    def step_from(self, version: int) -> Callable[[Step], Step]:
        """Registers the function that turns a record of `version` into one of the next."""

        def register(step: Step) -> Step:
            _STEPS[self.kind, version] = step
            return step

        return register


def upgraded(record: Record, path: Path, kind: str, version: int) -> Record:
    """`record` after each step up to `version`. Its own `version` stays the stored one."""
    for old in range(record["version"], version):
        if step := _STEPS.get((kind, old)):
            try:
                record = step(record, path)
            except (KeyError, TypeError) as error:
                raise ValueError(f"{path} is damaged: {error!r}") from error
    return record
