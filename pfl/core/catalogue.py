"""From (map seed, lake number) to finished lakes: terrain, then each layer's tiles, then tables."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.block import Block
from pfl.core.fixed_map import FixedMap
from pfl.core.grid import GOAL, Array
from pfl.core.lakes import Lakes, in_row_order
from pfl.core.layer import Layer
from pfl.core.limits import MAX_OBSERVATION_VALUES, MAX_VECTOR_TILES
from pfl.core.noise import Noise, fold
from pfl.core.routes import UNREACHABLE, start_hops
from pfl.core.search import first_success
from pfl.core.stack import Stack, compile_tables
from pfl.core.terrain import Verdict, draw_terrain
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
            lakes = self._furnish(self.fixed, np.zeros(1, np.uint64), add_tiles=False)
            tables = compile_tables(self.stack.layers, lakes)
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
        kept, lakes = self._dress(lakes, fold(keys, attempt), _FIRST_PLACEMENTS, tally)
        redraws = np.zeros(len(keys), np.int64)
        if kept.all():
            return lakes, redraws
        redrawn = np.flatnonzero(~kept)

        def whole_lake(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
            attempt_keys = fold(keys[redrawn[rows]], attempts)
            ok, terrains = draw_terrain(settings, attempt_keys, Counter())
            dressed, finished = self._dress(terrains, attempt_keys[ok], _LATER_PLACEMENTS, tally)
            ok[np.flatnonzero(ok)[~dressed]] = False
            return ok, finished

        attempt, others = first_success(
            whole_lake, attempt[redrawn] + 1, settings.max_tries, self.tiles
        )
        self._require(attempt >= 0, tally)
        redraws[redrawn] = attempt
        return in_row_order([(np.flatnonzero(kept), lakes), (redrawn, others)]), redraws

    def _dress(
        self, lakes: Lakes, keys: Array, tries: int, tally: Counter[str]
    ) -> tuple[Array, Lakes]:
        """Runs every layer's `place`. Returns a mask of the lakes that took it, and those lakes."""
        rows = np.arange(len(lakes))
        for layer in self._placers:
            if len(rows):
                ok, lakes = self._place(layer, lakes, keys[rows], tries, tally)
                rows = rows[ok]
        kept = np.zeros(len(keys), bool)
        kept[rows] = True
        return kept, lakes

    def _furnish(self, fixed: FixedMap, keys: Array, add_tiles: bool) -> Lakes:
        tally = Counter[str]()
        lakes = fixed.lakes._take(np.zeros(len(keys), np.intp))
        for layer in self.stack.layers:
            if layer._has("place") and add_tiles and fixed.takes_tiles_from(layer):
                ok, lakes = self._place(layer, lakes, keys, _FIRST_PLACEMENTS, tally)
                if not ok.all():
                    raise RuntimeError(f"fixed_map has no room: {tally.most_common(1)[0][0]}")
            elif layer._has("place"):
                drawn = layer.place(lakes, Noise(fold(keys, 0), layer.name, self.tiles))
                lakes = replace(lakes, data=drawn.data)
            lakes = fixed.load_into(lakes, layer)
        return lakes

    def _place(
        self, layer: Layer, lakes: Lakes, keys: Array, tries: int, tally: Counter[str]
    ) -> tuple[Array, Lakes]:
        attempt = partial(self._try_placing, layer, tally)
        ok, placed = attempt(lakes, fold(keys, 0))
        if ok.all() or not layer._has("place"):
            return ok, placed
        failed = np.flatnonzero(~ok)

        def again(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
            return attempt(lakes._take(failed[rows]), fold(keys[failed[rows]], attempts))

        winner, others = first_success(again, np.ones(len(failed), np.int64), tries, self.tiles)
        parts = [(np.flatnonzero(ok), placed), (failed[winner >= 0], others)]
        ok[failed] = winner >= 0
        return ok, in_row_order(parts)

    def _try_placing(
        self, layer: Layer, tally: Counter[str], lakes: Lakes, keys: Array
    ) -> tuple[Array, Lakes]:
        placed = layer.place(lakes, Noise(keys, layer.name, self.tiles))
        if not isinstance(placed, Lakes) or placed.tiles.shape != lakes.tiles.shape:
            raise TypeError(f"{layer.name}.place must return the lakes, got {placed!r:.60}")
        verdict = Verdict(len(lakes), tally)
        for mask, reason in placed._rejections:
            verdict.fail(mask, reason)
        as_given = self.fixed and placed is lakes
        if not (layer.keeps_routes or as_given) and self._min_hops and verdict.ok.any():
            so_far = self.stack.layers[: self.stack.layers.index(layer) + 1]
            best, worst = start_hops(compile_tables(so_far, placed))
            remedy = f"ask {layer.name} for less, or use a larger lake"
            verdict.fail(worst == UNREACHABLE, f"{layer.name} cut a start off its goals; {remedy}")
            too_near = f"{layer.name} brought a goal nearer than min_hops; lower min_hops, {remedy}"
            verdict.fail(best < self._min_hops, too_near)
        if verdict.ok.all():
            return verdict.ok, replace(placed, _rejections=())
        return verdict.ok, placed._take(np.flatnonzero(verdict.ok))

    @cached_property
    def _placers(self) -> list[Layer]:
        """The layers that place something, or whose dynamics alone can spoil a lake."""
        return [
            layer
            for layer in self.stack.layers
            if layer._has("place") or (layer._has("dynamics") and not layer.keeps_routes)
        ]

    @cached_property
    def _min_hops(self) -> int:
        """What placements must preserve. 0 if nothing: a fixed map may be short, or unsolvable."""
        wanted = max(self.settings.min_hops, 1)
        if self.fixed is None:
            return wanted
        as_given = self._furnish(self.fixed, np.zeros(1, np.uint64), add_tiles=False)
        best, worst = start_hops(compile_tables(self.stack.layers, as_given))
        return 0 if worst[0] == UNREACHABLE else min(wanted, int(best[0]))

    def _require(self, found: Array, tally: Counter[str]) -> None:
        if not found.all():
            raise RuntimeError(
                f"no valid lake in max_tries={self.settings.max_tries} attempts. "
                f"Most often {tally.most_common(1)[0][0]}"
            )
