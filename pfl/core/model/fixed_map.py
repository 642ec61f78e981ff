"""A map that the user supplied: rows, or a blueprint."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.model.blueprint import neutral_entries
from pfl.core.model.board_text import board_rows
from pfl.core.model.lakes import Lakes
from pfl.core.stack.layer import ENTRY_OWNERS, LETTER_OWNERS, Layer
from pfl.core.stack.stack import Stack


class FixedMap:
    def __init__(self, source: Any) -> None:
        self.is_blueprint = isinstance(source, Mapping)
        entries = dict(source) if self.is_blueprint else {"board": source}
        if "board" not in entries:
            checks.refuse("fixed_map", source, "rows of letters, or a blueprint with a 'board'")
        self.rows = board_rows(entries.pop("board"))
        self.entries = {k: copy.deepcopy(v) for k, v in entries.items() if v is not None}
        letters = "".join(self.rows)
        self.letters = set(letters)
        tiles = np.frombuffer(letters.encode(), np.uint8)[None]
        self.lakes = Lakes(tiles, (len(self.rows), len(self.rows[0])))

    def needs(self, layer: type[Layer]) -> bool:
        return bool(self.letters & set(layer.letters)) or self._says_something(layer.blueprint_key)

    def takes_tiles_from(self, layer: Layer) -> bool:
        """A blueprint is a finished lake. Rows that hold a layer's letters have had its tiles."""
        return not self.is_blueprint and not self.letters & set(layer.letters)

    def check_covered_by(self, stack: Stack) -> None:
        """Raises unless the stack gives every letter and every entry a meaning."""
        for letter in sorted(self.letters - set(stack.letters)):
            row = next(number for number, row in enumerate(self.rows) if letter in row)
            place = f"{letter!r} in row {row}, column {self.rows[row].index(letter)}"
            if owner := LETTER_OWNERS.get(letter):
                raise ValueError(f"fixed_map has {place}, which needs the {owner} layer")
            allowed = ", ".join(stack.letters)
            raise ValueError(f"fixed_map has the unknown letter {place}; allowed: {allowed}")
        covered = {layer.blueprint_key for layer in stack.layers}
        for key in filter(self._says_something, (k for k in self.entries if k not in covered)):
            if key in ENTRY_OWNERS:
                raise ValueError(
                    f"fixed_map has {key!r}, which needs the {ENTRY_OWNERS[key]} layer"
                )
            raise ValueError(checks.unknown_name("fixed_map entry", key, ["board", *ENTRY_OWNERS]))

    def _says_something(self, key: Any) -> bool:
        neutral = neutral_entries(self.lakes).get(key)
        return key in self.entries and not _same(self.entries[key], neutral)


def _same(entry: Any, neutral: Any) -> bool:
    """Equality that sees through JSON's string keys."""
    if isinstance(entry, Mapping) and isinstance(neutral, Mapping):
        by_text = {str(key): value for key, value in entry.items()}
        return len(entry) == len(neutral) and all(
            _same(by_text.get(str(key)), value) for key, value in neutral.items()
        )
    if isinstance(entry, list | tuple):
        return bool(list(entry) == neutral)
    return isinstance(entry, int | float | np.number) and bool(entry == neutral)
