"""One env's way through the catalogue, with lakes generated ahead in growing blocks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.catalogue import Catalogue
from pfl.core.limits import MAX_LAKE_NUMBER
from pfl.core.noise import fresh_seeds, seed_keys
from pfl.core.scalar import ScalarTables
from pfl.core.schedule import drawn_lakes, read_options

_DRAWS_AHEAD = 256


class Feed:
    def __init__(self, catalogue: Catalogue, map_seed: int) -> None:
        self.catalogue = catalogue
        self._map_seed = map_seed
        self._tables: ScalarTables | None = None
        self._rows: dict[int, int] = {}  # lake number -> row of the block
        self._used = 0
        self._stream_seed: int | None = None
        self._episode = 0
        self._draws: dict[int, int] = {}  # draw -> lake number

    def advance(
        self, current: int | None, seed: int | None, options: Mapping[str, Any] | None
    ) -> tuple[int, ScalarTables, int] | None:
        """The number, tables and row of the lake that a reset moves to, or None to stay."""
        number, draw = None, None
        if options:
            regenerate, number = read_options(self.catalogue, options)
            if number is not None:
                number = checks.integer("map_index", number, 0, MAX_LAKE_NUMBER)
            elif regenerate:
                number = 0 if current is None else current + 1
        if (chooser := self.catalogue.stack.chooser) is not None:
            if seed is not None or self._stream_seed is None:
                self._stream_seed = fresh_seeds(1)[0] if seed is None else seed
                self._episode, self._draws = 0, {}
            if number is None and self._episode % chooser.episodes_per_lake == 0:
                draw = self._episode // chooser.episodes_per_lake
                if draw not in self._draws:
                    self._draws = dict(enumerate(self._drawn(draw, _DRAWS_AHEAD), draw))
                number = self._draws[draw]
            self._episode += 1
        if number is None:
            number = current or 0
        return None if number == current else (number, *self.fetch(number, draw))

    def fetch(self, number: int, draw: int | None = None) -> tuple[ScalarTables, int]:
        """The tables that hold a lake, and its row. `draw` tells which lakes will follow."""
        if self._tables is None or number not in self._rows:
            # Grow while the guesses come true. Random access falls back to single lakes.
            size = 4 * len(self._rows) if self._used > max(1, len(self._rows) // 2) else 1
            size = 2 if size == 1 and (draw or number - 1 in self._rows) else size
            size = min(size, self.catalogue.block_size)
            upcoming = range(number, number + size) if draw is None else self._drawn(draw, size)
            self._tables = self._load(list(dict.fromkeys(upcoming)))
        self._used += 1
        return self._tables, self._rows[number]

    def _load(self, numbers: list[int]) -> ScalarTables:
        try:
            block = self.catalogue.make(seed_keys([self._map_seed]), np.array(numbers))
        except (RuntimeError, ValueError):
            if len(numbers) == 1:
                raise
            return self._load(numbers[:1])  # a later lake's failure must wait for its turn
        self._rows, self._used = {number: row for row, number in enumerate(numbers)}, 0
        return ScalarTables(block)

    def _drawn(self, first: int, count: int) -> list[int]:
        keys = seed_keys([self._stream_seed or 0])
        return drawn_lakes(self.catalogue, keys, first + np.arange(count)).tolist()
