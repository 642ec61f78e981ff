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

    def needs(self, layer: Any) -> bool:
        """Whether it holds a letter or the entry of a layer, or of a class of them."""
        return bool(self.letters & set(layer.letters)) or self.says_something(layer.blueprint_key)

    def takes_tiles_from(self, layer: Any) -> bool:
        """A blueprint is a finished lake. Rows that hold a layer's letters have had its tiles."""
        return not self.is_blueprint and not self.letters & set(layer.letters)

    def says_something(self, key: Any) -> bool:
        """Whether it has an entry that is not what every blueprint has."""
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
