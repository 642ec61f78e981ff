"""Runs the layers' `place` hooks, and retries the placements that spoil a lake."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from pfl.core.generate.retries import first_success
from pfl.core.generate.terrain import Verdict
from pfl.core.grid import Array
from pfl.core.lakes import Lakes, in_row_order
from pfl.core.layer import Layer
from pfl.core.noise import Noise, fold
from pfl.core.solve.routes import UNREACHABLE, start_hops
from pfl.core.stack import Stack


@dataclass(frozen=True)
class Placer:
    """Each method returns a mask of the lakes that worked out, and those lakes."""

    stack: Stack
    min_hops: int  # what placements must preserve; 0 if not even solvability
    tries: int
    tally: Counter[str]

    def place_layers(self, terrains: Lakes, keys: Array) -> tuple[Array, Lakes]:
        """Places every layer on generated terrains."""
        lakes, rows, bare = terrains, np.arange(len(keys)), True
        for layer in self.stack.layers:
            reroutes = layer.implements("dynamics") and not layer.keeps_routes
            if len(rows) and (layer.implements("place") or reroutes):
                if bare or layer.keeps_routes or not layer.implements("place"):
                    ok, lakes = self.place(layer, lakes, keys[rows])
                else:
                    ok, lakes = self._place_paired(layer, lakes, terrains.tiles[rows], keys[rows])
                rows, bare = rows[ok], False
        kept = np.zeros(len(keys), bool)
        kept[rows] = True
        return kept, lakes

    def place(self, layer: Layer, lakes: Lakes, keys: Array) -> tuple[Array, Lakes]:
        winner, placed = self._search(layer, lakes, keys, alone=False)
        return winner >= 0, placed

    def _place_paired(
        self, layer: Layer, lakes: Lakes, terrain: Array, keys: Array
    ) -> tuple[Array, Lakes]:
        """Uses the attempt that wins on the bare terrain.

        If earlier layers had a say in which one wins, removing one of them would move all of this
        layer's tiles. Where that attempt does not suit them, the lake fails and is redrawn.
        """
        winner, _ = self._search(layer, replace(lakes, tiles=terrain), keys, alone=True)
        return self._attempt(layer, lakes, fold(keys, np.maximum(winner, 0)), alone=False)

    def _search(self, layer: Layer, lakes: Lakes, keys: Array, alone: bool) -> tuple[Array, Lakes]:
        """Each lake's first valid attempt, or -1, and the lakes that have one."""
        ok, placed = self._attempt(layer, lakes, fold(keys, 0), alone)
        winner, failed = ok.astype(np.int64) - 1, np.flatnonzero(~ok)
        if ok.all() or not layer.implements("place"):
            return winner, placed

        def again(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
            attempt_keys = fold(keys[failed[rows]], attempts)
            return self._attempt(layer, lakes._take(failed[rows]), attempt_keys, alone)

        first, tiles = np.ones(len(failed), np.int64), lakes.tiles.shape[1]
        winner[failed], others = first_success(again, first, self.tries, tiles)
        parts = [(np.flatnonzero(ok), placed), (failed[winner[failed] >= 0], others)]
        return winner, in_row_order(parts)

    def _attempt(self, layer: Layer, lakes: Lakes, keys: Array, alone: bool) -> tuple[Array, Lakes]:
        placed = layer.place(lakes, Noise(keys, layer.name, lakes.tiles.shape[1]))
        if not isinstance(placed, Lakes) or placed.tiles.shape != lakes.tiles.shape:
            raise TypeError(f"{layer.name}.place must return the lakes, got {placed!r:.60}")
        verdict = Verdict(len(lakes), self.tally)
        for mask, reason in placed._rejections:
            verdict.fail(mask, reason)
        if self.min_hops and not layer.keeps_routes and verdict.ok.any():
            earlier = () if alone else self.stack.layers[: self.stack.layers.index(layer)]
            best, worst = start_hops(Stack((*earlier, layer)).compile(placed))
            remedy = f"ask {layer.name} for less, or use a larger lake"
            verdict.fail(worst == UNREACHABLE, f"{layer.name} cut a start off its goals; {remedy}")
            too_near = f"{layer.name} brought a goal nearer than min_hops; lower min_hops, {remedy}"
            verdict.fail(best < self.min_hops, too_near)
        if verdict.ok.all():
            return verdict.ok, replace(placed, _rejections=())
        return verdict.ok, placed._take(np.flatnonzero(verdict.ok))
