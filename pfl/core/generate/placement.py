"""Runs the layers' `place` hooks, and retries the placements that spoil a lake."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pfl.core.generate.retries import first_success
from pfl.core.generate.terrain import Verdict
from pfl.core.model.grid import Array
from pfl.core.model.lakes import Lakes, in_row_order
from pfl.core.model.noise import Noise, fold
from pfl.core.solve.routes import UNREACHABLE, reachable_tiles, start_hops
from pfl.core.stack.dynamics import route_tables
from pfl.core.stack.layer import Layer
from pfl.core.stack.stack import Stack


@dataclass(frozen=True)
class Placer:
    """Each method returns a mask of the lakes that worked out, and those lakes."""

    stack: Stack
    min_hops: int  # what placements must preserve; 0 if not even solvability
    tries: int
    tally: Counter[str]
    excused: Array | bool = False  # a fixed map's own tiles that were never within reach

    def place_layers(self, terrains: Lakes, keys: Array) -> tuple[Array, Lakes]:
        """Places every layer on generated terrains."""
        lakes, rows, bare = terrains, np.arange(len(keys)), True
        for layer in self.stack.layers:
            reroutes = _reroutes(layer)
            if len(rows) and (layer.implements("place") or reroutes):
                if layer.valid_on_terrain:
                    ok, lakes = self._attempt(layer, lakes, fold(keys[rows], 0), alone=False)
                elif bare or layer.keeps_routes or not layer.implements("place"):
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

        first, size = np.ones(len(failed), np.int64), lakes.tiles.shape[1]
        winner[failed], others = first_success(
            again, first, self.tries, size * self.stack.for_routes.modes
        )
        parts = [(np.flatnonzero(ok), placed), (failed[winner[failed] >= 0], others)]
        return winner, in_row_order(parts)

    def _attempt(self, layer: Layer, lakes: Lakes, keys: Array, alone: bool) -> tuple[Array, Lakes]:
        placed = layer.place(lakes, Noise(keys, layer.name, lakes.tiles.shape[1]))
        if not isinstance(placed, Lakes) or placed.tiles.shape != lakes.tiles.shape:
            raise TypeError(f"{layer.name}.place must return the lakes, got {placed!r:.60}")
        verdict = Verdict(len(lakes), self.tally)
        for mask, reason in placed._rejections:
            verdict.fail(mask, reason)
        if self.min_hops and (layer.must_reach or not layer.keeps_routes) and verdict.ok.any():
            earlier = () if alone else self.stack.layers[: self.stack.layers.index(layer)]
            if not layer.valid_on_terrain or any(map(_reroutes, earlier)):
                self._judge(layer, Stack((*earlier, layer)), placed, verdict)
        if verdict.ok.all():
            return verdict.ok, replace(placed, _rejections=())
        return verdict.ok, placed._take(np.flatnonzero(verdict.ok))

    def _judge(self, layer: Layer, in_force: Stack, placed: Lakes, verdict: Verdict) -> None:
        tables = route_tables(in_force, placed)
        remedy = f"ask {layer.name} for less, or use a larger lake"
        if not layer.keeps_routes:
            best, worst = start_hops(tables)
            verdict.fail(worst == UNREACHABLE, f"{layer.name} cut a start off its goals; {remedy}")
            too_near = f"{layer.name} brought a goal nearer than min_hops; lower min_hops, {remedy}"
            if layer not in in_force.stateful:
                verdict.fail(best < self.min_hops, too_near)
        if letters := "".join(other.must_reach for other in in_force.layers):
            fine = reachable_tiles(tables) | self.excused
            stranded: Any = (placed.where(letters) & ~fine).any(axis=1)
            verdict.fail(stranded, f"{layer.name} left a tile of {letters} out of reach; {remedy}")


def _reroutes(layer: Layer) -> bool:
    hooks = "dynamics", "board_in_mode", "move_ends"
    return not layer.keeps_routes and any(map(layer.implements, hooks))
