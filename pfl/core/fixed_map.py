"""A map that the user supplied: rows, or a blueprint."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.board_text import board_rows
from pfl.core.lakes import Lakes
from pfl.core.layer import Layer, known_layers
from pfl.core.stack import Stack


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
        return bool(self.letters & set(layer.letters)) or self._says_something(layer)

    def takes_tiles_from(self, layer: Layer) -> bool:
        """A blueprint is a finished lake. Rows that hold a layer's letters have had its tiles."""
        return not self.is_blueprint and not self.letters & set(layer.letters)

    def load_into(self, lakes: Lakes, layer: Layer) -> Lakes:
        return layer.load(lakes, self.entries.get(layer.blueprint_key))

    def check_covered_by(self, stack: Stack) -> None:
        """Raises unless the stack gives every letter and every entry a meaning."""
        for letter in sorted(self.letters - set(stack.letters)):
            row = next(number for number, row in enumerate(self.rows) if letter in row)
            place = f"{letter!r} in row {row}, column {self.rows[row].index(letter)}"
            if owner := next((cls for cls in known_layers() if letter in cls.letters), None):
                raise ValueError(f"fixed_map has {place}, which needs the {owner.name} layer")
            allowed = ", ".join(stack.letters)
            raise ValueError(f"fixed_map has the unknown letter {place}; allowed: {allowed}")
        owners = {cls.blueprint_key: cls for cls in known_layers() if cls.blueprint_key}
        covered = {layer.blueprint_key for layer in stack.layers}
        for key in (key for key in self.entries if key not in covered):
            if key not in owners:
                raise ValueError(checks.unknown_name("fixed_map entry", key, ["board", *owners]))
            if self._says_something(owners[key]):
                raise ValueError(f"fixed_map has {key!r}, which needs the {owners[key].name} layer")

    def _says_something(self, layer: type[Layer]) -> bool:
        if layer.blueprint_key not in self.entries:
            return False
        return not _same(self.entries[layer.blueprint_key], layer._neutral_entry(self.lakes))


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
