"""From (map seed, lake number) to finished lakes: terrain, then each layer's tiles, then tables."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.block import Block
from pfl.core.fixed_map import FixedMap
from pfl.core.grid import GOAL, Array
from pfl.core.lakes import Lakes, in_row_order
from pfl.core.limits import MAX_OBSERVATION_VALUES, MAX_VECTOR_TILES
from pfl.core.noise import Noise, fold
from pfl.core.placement import Placer
from pfl.core.routes import UNREACHABLE, start_hops
from pfl.core.search import first_success
from pfl.core.stack import Stack, compile_tables
from pfl.core.tables import Tables
from pfl.core.terrain import draw_terrain
from pfl.core.terrain_settings import TerrainSettings

# Placements tried per layer. The first terrain gets many, because giving it up unpairs the lake.
# Later terrains get few, so that impossible settings are refused quickly.
_FIRST_PLACEMENTS, _LATER_PLACEMENTS = 512, 2
BLOCK_TILES = 2**17  # about the largest batch whose arrays stay in cache


class Catalogue:
    def __init__(self, settings: TerrainSettings, fixed: FixedMap | None, stack: Stack) -> None:
        self.settings, self.fixed, self.stack = settings, fixed, stack
        self.shape = settings.shape
        self.tiles = self.shape[0] * self.shape[1]
        self.block_size = max(1, BLOCK_TILES // self.tiles)
        self._warned = False

    def make(self, seed_keys: Array, numbers: Array) -> Block:
        """Lake `numbers[row]` of the map seed with key `seed_keys[row]`, for each row."""
        keys = fold(seed_keys, numbers)
        if self.fixed is None:
            return Block.compile(self.stack, *self._generate(keys))
        self.fixed.check_covered_by(self.stack)
        lakes = self._furnish(self.fixed, keys, add_tiles=True)
        block = Block.compile(self.stack, lakes, np.zeros(len(keys), np.int64))
        if not self._warned and (start_hops(block.tables)[1] == UNREACHABLE).any():
            self._warned = True
            warnings.warn("fixed_map is unsolvable: a start cannot reach any goal", stacklevel=2)
        return block

    def space(self, shared: bool = False) -> gym.Space[Any]:
        if self.stack.observer is None:
            return gym.spaces.Discrete(self.tiles)
        return self.stack.observer.space(self.shape, self.stack.letters, self.goal_range, shared)

    @cached_property
    def goal_range(self) -> tuple[float, float]:
        """Bounds on what a goal pays, over all lakes."""
        bounds = list(self.stack.pays["G"])
        if self.fixed:
            tables = self._fixed_tables
            bounds += tables.reward[tables.tiles == GOAL].tolist()
        return min(bounds), max(bounds)

    def check_room(self, count: int, what: str, space: gym.Space[Any]) -> None:
        """Refuses more envs or agents than the limits allow, before anything is allocated."""
        for per_env, limit, unit in (
            (self.tiles, MAX_VECTOR_TILES, "tiles"),
            (math.prod(space.shape or ()), MAX_OBSERVATION_VALUES, "observed values"),
        ):
            if count * per_env > limit:
                allowed = f"at most {limit // per_env:,}, for {limit:,} {unit} in all"
                checks.refuse(what, count, allowed)

    def _generate(self, keys: Array) -> tuple[Lakes, Array]:
        settings, tally = self.settings, Counter[str]()
        if reason := settings.hopeless():
            raise RuntimeError(f"no lake can be generated: {reason}")

        def terrain(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
            return draw_terrain(settings, fold(keys[rows], attempts), tally)

        attempt, lakes = first_success(
            terrain, np.zeros(len(keys), np.int64), settings.max_tries, self.tiles
        )
        self._require(attempt >= 0, tally)
        tally.clear()
        placer = Placer(self.stack.layers, max(settings.min_hops, 1), _FIRST_PLACEMENTS, tally)
        kept, lakes = placer.dress(lakes, fold(keys, attempt))
        redraws = np.zeros(len(keys), np.int64)
        if kept.all():
            return lakes, redraws
        redrawn, placer = np.flatnonzero(~kept), replace(placer, tries=_LATER_PLACEMENTS)

        def whole_lake(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
            attempt_keys = fold(keys[redrawn[rows]], attempts)
            ok, terrains = draw_terrain(settings, attempt_keys, Counter())
            dressed, finished = placer.dress(terrains, attempt_keys[ok])
            ok[np.flatnonzero(ok)[~dressed]] = False
            return ok, finished

        attempt, others = first_success(
            whole_lake, attempt[redrawn] + 1, settings.max_tries, self.tiles
        )
        self._require(attempt >= 0, tally)
        redraws[redrawn] = attempt
        return in_row_order([(np.flatnonzero(kept), lakes), (redrawn, others)]), redraws

    def _furnish(self, fixed: FixedMap, keys: Array, add_tiles: bool) -> Lakes:
        lakes = fixed.lakes._take(np.zeros(len(keys), np.intp))
        for layer in self.stack.layers:
            drawn = layer.place(lakes, Noise(fold(keys, 0), layer.name, self.tiles))
            if drawn is not lakes and add_tiles and fixed.takes_tiles_from(layer):
                hops = 0 if layer.keeps_routes else self._fixed_hops
                placer = Placer(self.stack.layers, hops, _FIRST_PLACEMENTS, Counter())
                ok, lakes = placer.place(layer, lakes, keys)
                if not ok.all():
                    raise RuntimeError(f"fixed_map has no room: {_commonest(placer.tally)}")
            else:
                lakes = replace(lakes, data=drawn.data)
            lakes = fixed.load_into(lakes, layer)
        return lakes

    @cached_property
    def _fixed_tables(self) -> Tables:
        """The fixed map as it was given, with no tiles added."""
        assert self.fixed is not None
        lakes = self._furnish(self.fixed, np.zeros(1, np.uint64), add_tiles=False)
        return compile_tables(self.stack.layers, lakes)

    @property
    def _fixed_hops(self) -> int:
        """Added tiles need not make a fixed map any longer, or more solvable, than it was."""
        best, worst = start_hops(self._fixed_tables)
        return 0 if worst[0] == UNREACHABLE else max(min(self.settings.min_hops, int(best[0])), 1)

    def _require(self, found: Array, tally: Counter[str]) -> None:
        if not found.all():
            raise RuntimeError(
                f"no valid lake in max_tries={self.settings.max_tries} attempts. "
                f"Most often {_commonest(tally)}"
            )


def _commonest(tally: Counter[str]) -> str:
    return tally.most_common(1)[0][0]
