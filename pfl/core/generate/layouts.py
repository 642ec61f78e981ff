"""Layouts for a batch of keys: generated terrain or a fixed map, with every layer's tiles."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pfl.core import checks
from pfl.core.generate.placement import Placer
from pfl.core.generate.retries import Attempt, first_success
from pfl.core.generate.settings import TerrainSettings
from pfl.core.generate.terrain import WRONG_SPLIT, draw_terrain
from pfl.core.model.fixed_map import FixedMap
from pfl.core.model.grid import Array
from pfl.core.model.lakes import Lakes, in_row_order
from pfl.core.model.noise import Noise, fold
from pfl.core.solve.routes import UNREACHABLE, reachable_tiles, start_hops
from pfl.core.stack.dynamics import route_tables
from pfl.core.stack.layer import ENTRY_OWNERS, LETTER_OWNERS
from pfl.core.stack.stack import Stack

# Placements tried per layer. The first terrain gets many, because giving it up unpairs the lake.
# Later terrains get few, so that impossible settings are refused quickly.
_FIRST_PLACEMENTS, _LATER_PLACEMENTS = 512, 2
_SIGN_OF_AN_EMPTY_SIDE = 100  # valid terrains, all of the other side


def generated_layouts(settings: TerrainSettings, stack: Stack, keys: Array) -> tuple[Lakes, Array]:
    """The lakes, and for each 0 or the attempt whose terrain replaced the first valid one."""
    tally, tiles = Counter[str](), settings.shape[0] * settings.shape[1]
    if reason := settings.hopeless(stack.spares_routes):
        raise RuntimeError(f"no lake can be generated: {reason}")

    def search(attempt: Attempt, first: Array, size: int) -> tuple[Array, Lakes]:
        winner, lakes = first_success(attempt, first, settings.max_tries, size)
        if (winner < 0).all() and tally[WRONG_SPLIT] >= _SIGN_OF_AN_EMPTY_SIDE:
            raise RuntimeError(
                f"split={settings.split!r} is empty, or nearly: these settings allow too few "
                "terrains, and the valid ones belong to the other split. Allow more (a larger "
                "lake, holes, a free goal), or leave out split"
            )
        if (winner < 0).any():
            raise RuntimeError(
                f"no valid lake in max_tries={settings.max_tries} attempts. "
                f"Most often {tally.most_common(1)[0][0]}"
            )
        return winner, lakes

    def terrain(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
        return draw_terrain(settings, stack.landscaper, fold(keys[rows], attempts), tally)

    redraws = np.zeros(len(keys), np.int64)
    attempt, lakes = search(terrain, redraws, tiles)
    tally.clear()
    placer = Placer(stack, max(settings.min_hops, 1), _FIRST_PLACEMENTS, tally)
    kept, lakes = placer.place_layers(lakes, fold(keys, attempt))
    if kept.all():
        return lakes, redraws
    redrawn, placer = np.flatnonzero(~kept), replace(placer, tries=_LATER_PLACEMENTS)

    def whole_lake(rows: Array, attempts: Array) -> tuple[Array, Lakes]:
        attempt_keys = fold(keys[redrawn[rows]], attempts)
        ok, terrains = draw_terrain(settings, stack.landscaper, attempt_keys, Counter())
        placed, finished = placer.place_layers(terrains, attempt_keys[ok])
        ok[np.flatnonzero(ok)[~placed]] = False
        return ok, finished

    redraws[redrawn], others = search(
        whole_lake, attempt[redrawn] + 1, tiles * stack.for_routes.modes
    )
    return in_row_order([(np.flatnonzero(kept), lakes), (redrawn, others)]), redraws


def fixed_layouts(fixed: FixedMap, stack: Stack, keys: Array, min_hops: int | None) -> Lakes:
    """The map once per key, with what layers draw for it. No `min_hops` means no new tiles."""
    lakes = fixed.lakes._take(np.zeros(len(keys), np.intp))
    for layer in stack.layers:
        drawn = layer.place(lakes, Noise(fold(keys, 0), layer.name, lakes.tiles.shape[1]))
        if drawn is not lakes and min_hops is not None and fixed.takes_tiles_from(layer):
            placer = Placer(stack, 0, _FIRST_PLACEMENTS, Counter())
            if layer.must_reach or not layer.keeps_routes:
                placer = _as_strict_as_the_map(placer, fixed, min_hops)
            ok, lakes = placer.place(layer, lakes, keys)
            if not ok.all():
                raise RuntimeError(f"fixed_map has no room: {placer.tally.most_common(1)[0][0]}")
        else:
            lakes = replace(lakes, data=drawn.data)
        lakes = layer.load(lakes, fixed.entries.get(layer.blueprint_key))
    return lakes


def check_covered(fixed: FixedMap, stack: Stack) -> None:
    """Raises unless the stack gives every letter and every entry of the map a meaning."""
    for letter in sorted(fixed.letters - set(stack.letters)):
        row = next(number for number, row in enumerate(fixed.rows) if letter in row)
        place = f"{letter!r} in row {row}, column {fixed.rows[row].index(letter)}"
        if owner := LETTER_OWNERS.get(letter):
            raise ValueError(f"fixed_map has {place}, which needs the {owner} layer")
        allowed = ", ".join(stack.letters)
        raise ValueError(f"fixed_map has the unknown letter {place}; allowed: {allowed}")
    covered = {layer.blueprint_key for layer in stack.layers}
    for key in filter(fixed.says_something, (k for k in fixed.entries if k not in covered)):
        if key in ENTRY_OWNERS:
            raise ValueError(f"fixed_map has {key!r}, which needs the {ENTRY_OWNERS[key]} layer")
        raise ValueError(checks.unknown_name("fixed_map entry", key, ["board", *ENTRY_OWNERS]))


def as_given(fixed: FixedMap, stack: Stack) -> Lakes:
    return fixed_layouts(fixed, stack, np.zeros(1, np.uint64), None)


def _as_strict_as_the_map(placer: Placer, fixed: FixedMap, min_hops: int) -> Placer:
    """Added tiles need not make a fixed map any longer, or more solvable, than it was."""
    tables = route_tables(placer.stack, as_given(fixed, placer.stack))
    best, worst = start_hops(tables)
    hops = 0 if worst[0] == UNREACHABLE else max(min(min_hops, int(best[0])), 1)
    excused = ~reachable_tiles(tables) & ~fixed.lakes.where("F")
    return replace(placer, min_hops=hops, excused=excused)
