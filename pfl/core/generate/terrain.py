"""One attempt at the terrain of each lake in a batch: shore, trees, starts, goals, holes."""

from collections import Counter

import numpy as np

from pfl.core.generate.flood import dead_ends, flood
from pfl.core.generate.settings import Placement, TerrainSettings
from pfl.core.generate.split import is_test_lake
from pfl.core.model.grid import GOAL, HOLE, ICE, START, TREE, Array, Shape
from pfl.core.model.lakes import Lakes, painted
from pfl.core.model.noise import Noise
from pfl.core.stack.layer import Layer

_NO_PATH = "a start could not reach a goal; lower hole_prob or tree_prob"
_TOO_NEAR = (
    "a goal was nearer to a start than min_hops; lower min_hops, or enlarge the lake "
    "(width, height, max_border)"
)
WRONG_SPLIT = "the terrain belonged to the other split"


class Verdict:
    """Which attempts of a batch still stand, and a tally of why the others failed."""

    def __init__(self, count: int, tally: Counter[str]) -> None:
        self.ok: Array = np.ones(count, bool)
        self._tally = tally

    def fail(self, mask: Array, reason: str) -> None:
        self._tally[reason] += int(np.count_nonzero(self.ok & mask))
        self.ok &= ~mask


def draw_terrain(
    settings: TerrainSettings, landscaper: Layer | None, keys: Array, tally: Counter[str]
) -> tuple[Array, Lakes]:
    """Returns the (attempt,) mask of valid terrains, and those terrains."""
    shape, verdict = settings.shape, Verdict(len(keys), tally)

    def noise(name: str) -> Noise:
        return Noise(keys, name, shape[0] * shape[1])

    tiles = np.full((len(keys), shape[0] * shape[1]), TREE, np.uint8)
    if landscaper is not None:
        tiles = _landscape(landscaper, shape, noise(landscaper.name + " terrain"), verdict)
        free = tiles == ICE
    else:
        free = carve_shore(settings, noise("shore"))
        if settings.tree_prob:
            free = free & ~noise("trees").chance(settings.tree_prob)
    starts = _mark(settings.starts, free, noise("starts"), verdict)
    goals = _mark(settings.goals, free & ~starts, noise("goals"), verdict)
    holes = free & ~(starts | goals) & noise("holes").chance(settings.hole_prob)
    if landscaper is not None and landscaper.holes_in_dead_ends and settings.hole_prob:
        holes &= dead_ends(free, starts | goals, shape)

    walkable = free & ~holes
    verdict.fail(_any(starts & ~flood(goals, walkable, shape)), _NO_PATH)
    if settings.min_hops > 1:
        verdict.fail(_any(starts & flood(goals, walkable, shape, settings.min_hops - 1)), _TOO_NEAR)

    for mask, code in ((free, ICE), (starts, START), (goals, GOAL), (holes, HOLE)):
        tiles = painted(tiles, mask, code)
    if settings.split:
        elsewhere = np.zeros_like(verdict.ok)
        elsewhere[verdict.ok] = is_test_lake(tiles[verdict.ok], shape) != (settings.split == "test")
        verdict.fail(elsewhere, WRONG_SPLIT)
    return verdict.ok, Lakes(tiles.compress(verdict.ok, axis=0), shape)


def _landscape(layer: Layer, shape: Shape, noise: Noise, verdict: Verdict) -> Array:
    ice = Lakes(np.full((len(verdict.ok), shape[0] * shape[1]), ICE, np.uint8), shape)
    drawn = layer.draw_terrain(ice, noise)
    if not isinstance(drawn, Lakes) or drawn.tiles.shape != ice.tiles.shape:
        raise TypeError(f"{layer.name}.draw_terrain must return the lakes, got {drawn!r:.60}")
    if drawn.data or not drawn.where("FTH").all():
        raise ValueError(f"{layer.name}.draw_terrain may only paint T and H; use place for more")
    for mask, reason in drawn._rejections:
        verdict.fail(mask, reason)
    return drawn.tiles


def carve_shore(settings: TerrainSettings, noise: Noise) -> Array:
    """(lake, state) mask of the lake inside its tree margin."""
    # Until the end, lakes are the last axis: NumPy is quick only along a long one.
    height, width = shape = settings.shape
    low, high = settings.borders
    margin = (low + noise.integers(high - low + 1)).astype(np.int32)

    def shores(length: int, across: int) -> Array:
        """(side, length, lake) depth of the trees on opposite sides, short of the middle line."""
        uniforms = [noise.per_lake(length).T for _ in range(2)]
        walk = _bounded_walk(np.array(uniforms), settings.jaggedness, margin)
        return np.minimum(margin + walk, (across - 1) // 2).astype(np.int16)

    top, bottom = shores(width, height)
    left, right = shores(height, width)[:, :, None]
    row, col = np.arange(height, dtype=np.int16), np.arange(width, dtype=np.int16)[:, None]
    row = row[:, None, None]
    inside = (row >= top) & (row < height - bottom) & (col >= left) & (col < width - right)
    lake = np.ascontiguousarray(inside.reshape(height * width, -1).T)
    if not settings.jaggedness:
        return lake
    centre = np.zeros(lake.shape, bool)
    centre[:, height // 2 * width + width // 2] = True
    return flood(centre, lake, shape)


def _bounded_walk(uniforms: Array, bound: int, margin: Array) -> Array:
    """A walk along axis 1 with steps up to `bound`, reflected at `bound` and the canvas edge."""
    outward = np.minimum(margin, bound)
    period = 2 * (outward + bound + 1)
    # A whole period is added to each step, as remainders of negative numbers are slow.
    steps = (uniforms * (2 * bound + 1)).astype(np.int32) + (period - bound)
    phase = (_running_sums(steps) + outward) % period
    return np.minimum(phase, period - 1 - phase) - outward


def _running_sums(values: Array) -> Array:
    """Along axis 1, in place. `cumsum` is several times slower, as it takes one lake at a time."""
    for shift in (1 << power for power in range((values.shape[1] - 1).bit_length())):
        values[:, shift:] = values[:, shift:] + values[:, :-shift]
    return values


def _mark(placement: Placement, free: Array, noise: Noise, verdict: Verdict) -> Array:
    name = placement.name
    if placement.positions:
        marks = np.zeros_like(free)
        marks[:, placement.positions] = True
        remedy = f"move {name}_pos inward, or lower max_border or tree_prob"
        verdict.fail(_any(marks & ~free), f"a tree or a start was on {name}_pos; {remedy}")
        return marks
    marks = noise.pick(free) if placement.prob is None else free & noise.chance(placement.prob)
    if placement.prob is None and np.count_nonzero(marks) == len(marks):  # one on every lake
        return marks
    verdict.fail(~_any(marks), f"the lake had no {name}; raise {name}_pos_prob or lower tree_prob")
    return marks


def _any(mask: Array) -> Array:
    """`mask.any(axis=1)`, which is slow on short rows, for a sparse mask."""
    found = np.zeros(len(mask), bool)
    found[mask.ravel().nonzero()[0] // mask.shape[1]] = True
    return found
