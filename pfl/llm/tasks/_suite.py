"""The benchmark: frozen test tasks that walkers lose, and more of their kind to train on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.generate.split import terrain_digests
from pfl.core.model.grid import GOAL, HOLE, Array, neighbours
from pfl.core.model.lake import Lake
from pfl.core.model.tables import Tables
from pfl.core.solve.horizon import at_starts, best_action_values, best_chances, paying_for_goals
from pfl.core.solve.routes import hops_to, hops_to_goal, start_hops
from pfl.core.wrapped import core_of
from pfl.llm._limits import MAX_SEED, MAX_SUITE_TRAINING
from pfl.llm.tasks._frozen import frozen_rows
from pfl.llm.tasks._task import Task
from pfl.llm.tasks._walkers import success
from pfl.preset import ProceduralFrozenLakeEnv

_MOST = {"one_tile_walker": 0.35, "blind_walker": 0.1}  # on each task, and so on any subset
_BATCH, _SLIPPERY_STEPS = 256, 30


@dataclass(frozen=True)
class _Tier:
    size: int
    terrain: dict[str, Any]
    rules: dict[str, Any]  # what a row must repeat
    step_limit: Callable[[Lake, int], int | None]  # from the path's length; None rejects the lake
    sieve: Callable[[Tables], Array] = lambda tables: np.ones(len(tables.tiles), bool)


def suite_tasks() -> dict[str, list[Task]]:
    """The test tasks of each tier: "detour", "long", "sleigh", "key" and "slippery".

    They ship with the package, and a version of the suite never changes.
    """
    tiers: dict[str, list[Task]] = {name: [] for name in TIERS}
    for task_id, row in frozen_rows().items():
        tiers[task_id.split("-")[1]].append(Task.from_row(row))
    return tiers


def tier_of(task: Task) -> str | None:
    """None unless it is one of the suite's test tasks, unchanged."""
    row = frozen_rows().get(task.task_id)
    return task.task_id.split("-")[1] if row and task == Task.from_row(row) else None


def suite_training_tasks(size: int, seed: int = 0) -> Iterator[Task]:
    """Tasks of each tier in turn. None has a test task's terrain, however turned or mirrored."""
    size = checks.integer("train_size", size, 0, MAX_SUITE_TRAINING)
    seed = checks.integer("seed", seed, 0, MAX_SEED)
    taken = {upright(row["board"]) for row in frozen_rows().values()}
    tiers = [draw_tier(name, seed, taken) for name in TIERS]
    return map(next, islice(cycle(tiers), size))


def draw_tier(name: str, seed: int, taken: set[int]) -> Iterator[Task]:
    """The training lakes that belong in a tier, except those in `taken`, which it adds to."""
    tier, numbers = TIERS[name], count()
    canvas = {"width": tier.size, "height": tier.size, "min_border": 0, "max_border": 0}
    settings: dict[str, Any] = canvas | {"shoreline_jaggedness": 0} | tier.terrain | tier.rules
    world = core_of(ProceduralFrozenLakeEnv(map_seed=seed, split="train", **settings)).world
    for first in count(0, _BATCH):
        lakes = world.compile(range(first, first + _BATCH))
        hops = start_hops(lakes.tables)[0].tolist()
        for row in np.flatnonzero(tier.sieve(lakes.tables)).tolist():
            lake = lakes.lake(row)
            steps = tier.step_limit(lake, hops[row])
            if not steps or upright(lake.board) in taken:
                continue
            if all(success(walker, lake.tables, steps) <= most for walker, most in _MOST.items()):
                taken.add(upright(lake.board))
                task_id = f"train-{name}-{next(numbers)}"
                yield Task(lake.board, steps, first + row, task_id, tier.rules)


def upright(board: Sequence[str]) -> int:
    """The same value for all eight rotations and mirror images of a square board's terrain."""
    tiles = np.array([list(row.encode()) for row in board], np.uint8)
    images = [np.rot90(side, turns).ravel() for side in (tiles, tiles.T) for turns in range(4)]
    return int(terrain_digests(np.array(images), (len(board), len(board))).min())


def _detour(lake: Lake, hops: int) -> int | None:
    start, goal = (np.array(divmod(lake.states(tile)[0], lake.shape[1])) for tile in "SG")
    return 24 if abs(start - goal).sum() < hops <= 12 else None


def _long(lake: Lake, hops: int) -> int | None:
    return 50 if 20 <= hops <= 30 else None


def _sleigh(lake: Lake, hops: int) -> int | None:
    steps = min(2 * hops, _walk(lake) - 1)
    return steps if steps >= hops + 3 else None


def _key(lake: Lake, hops: int) -> int | None:
    return 36 if _walk(lake) + 4 <= hops <= 22 else None  # The key is not on the way.


def _haste_fails(tables: Tables) -> Array:
    """(lake,) whether perfect play wins 90%, and at most 65% if it aims along shortest paths."""
    lakes, ends = np.arange(len(tables.tiles))[:, None, None], tables.next_state
    far, slips = hops_to_goal(tables), tables.slip.by_code[tables.tiles]
    nearer, hurried = far[lakes, ends] < far[..., None], (tables.tiles == GOAL).astype(float)
    for _ in range(_SLIPPERY_STEPS):
        aimed = np.einsum("lsad,lsd->lsa", slips, hurried[lakes, ends]) * nearer
        hurried = np.where(tables.terminal, hurried, aimed.max(axis=2))
    return (at_starts(hurried, tables) <= 0.65) & (best_chances(tables, _SLIPPERY_STEPS) >= 0.9)


def _slippery(lake: Lake, hops: int) -> int | None:
    """Moves within a point of the best must make a longer way, if they all go as intended."""
    *_, (chances,) = best_action_values(paying_for_goals(lake.tables), _SLIPPERY_STEPS)
    safe = chances >= chances.max(axis=1, keepdims=True) - 0.01
    return _SLIPPERY_STEPS if hops < _hops(lake, lake.tables.next_state[0], safe) < 20 else None


def _walk(lake: Lake) -> int:
    """The length of the shortest path if only holes mattered: no rides, no doors."""
    return _hops(lake, neighbours(lake.shape), True)


def _hops(lake: Lake, ends: Array, allowed: Array | bool) -> int:
    """From the start to the goal, by the allowed moves among (tile, direction) -> tile."""
    tiles = lake.desc.view(np.uint8).ravel()
    ends = np.where(allowed & (tiles != HOLE)[:, None], ends, np.arange(len(ends))[:, None])
    return int(hops_to(tiles[None] == GOAL, ends[None])[0, lake.states("S")[0]])


TIERS = {
    "detour": _Tier(6, {"hole_prob": 0.35, "min_hops": 6}, {}, _detour),
    "long": _Tier(12, {"hole_prob": 0.35, "min_hops": 20}, {}, _long),
    "sleigh": _Tier(8, {"hole_prob": 0.3, "min_hops": 6, "sleigh_pair_count": 2}, {}, _sleigh),
    "key": _Tier(7, {"hole_prob": 0.25, "min_hops": 4, "key_and_door": True}, {}, _key),
    "slippery": _Tier(
        6,
        {"hole_prob": 0.25, "min_hops": 5, "mirror_prob": 0.3},
        {"slippery_success_rate": 0.6},
        _slippery,
        _haste_fails,
    ),
}
