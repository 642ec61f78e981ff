"""Training and test tasks that can all be won, and share no terrain."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.model.grid import Shape
from pfl.core.model.lake import Lake
from pfl.core.solve.routes import start_hops
from pfl.core.wrapped import core_of
from pfl.llm._limits import MAX_SEED, MAX_TASK_SIDE, MAX_TASK_STEPS, MAX_TASKS
from pfl.llm.tasks._columns import LAYER_SETTINGS
from pfl.llm.tasks._task import Task
from pfl.preset import ProceduralFrozenLakeEnv

PRESETS: dict[str, dict[str, Any]] = {
    "easy": {"size": 4, "max_steps": 20, "is_slippery": False},
    "hard": {"size": 6, "max_steps": 20, "is_slippery": True},
}
_DEFAULT_SIZES = (3, 8)
_MIN_HOPS = 2
_PATIENCE = 3000  # lakes in a row that give no task, before a size counts as used up
_MAX_TILES = 2**25  # over all tasks
_LEFT_OUT = {"terrain": "lake"} | dict.fromkeys(  # of a row, at these values
    ("is_slippery", "fog_of_war", "key_and_door", "coin_count", "thin_ice_count", "fog_radius"), 0
)
_NOT_FOR_TASKS = {
    "fixed_map": "a single map cannot be split; write it as a row's board",
    "split": "both splits are made",
    "map_seed": "use seed",
    "max_episode_steps": "use max_steps",
    **dict.fromkeys(
        ("regenerate_on_reset", "num_maps", "first_map", "maps", "map_weights"),
        "each task is one lake",
    ),
    **dict.fromkeys(
        ("observation", "observe_fog", "observe_last_step", "view_radius", "emit_action_mask"),
        "a task is seen as text",
    ),
}


class TooFewTasksError(ValueError):
    """The settings allow only `made` of the tasks that were asked for."""

    def __init__(self, message: str, made: int = 0) -> None:
        super().__init__(message)
        self.made = made


def make_tasks(
    train_size: int = 10_000,
    test_size: int = 100,
    *,
    preset: str | None = None,
    size: int | tuple[int, int] | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> tuple[list[Task], list[Task]]:
    """Returns training and test tasks.

    Each can be won within its `max_steps`, and takes at least 2 moves. Training tasks may repeat
    a layout, and test tasks do not. The terrain alone decides a task's side, so under no
    seed is a test board a training board, even with the player elsewhere.

    >>> train, test = make_tasks(50, 5, preset="easy")
    >>> {task.board for task in train} & {task.board for task in test}
    set()

    Args:
        preset: "easy" (4×4) or "hard" (6×6, slippery), both with 20 steps. Other arguments win.
        size: The side, or the least and the greatest to choose from. By default 3 to 8.
        max_steps: By default the width plus the height, doubled where any ice slips, and
            doubled for a key, a maze or rooms.
        seed: Decides the lakes and the episodes' seeds.
        settings: The preset's arguments. Fog and the tree margin are off unless they are set.
    """
    counts = {
        "train": checks.integer("train_size", train_size, 0, MAX_TASKS),
        "test": checks.integer("test_size", test_size, 0, MAX_TASKS),
    }
    seed = checks.integer("seed", seed, 0, MAX_SEED)
    chosen = dict(PRESETS.get(checks.choice("preset", preset, (None, *PRESETS)) or "", {}))
    preset_size, preset_steps = chosen.pop("size", _DEFAULT_SIZES), chosen.pop("max_steps", None)
    settings = _with_defaults(chosen | settings)
    shapes = _shapes(size, preset_size, settings)
    if max_steps is None:
        max_steps = preset_steps
    else:
        max_steps = checks.integer("max_steps", max_steps, settings["min_hops"], MAX_TASK_STEPS)
    if sum(counts.values()) * np.mean([h * w for h, w in shapes]) > _MAX_TILES:
        raise ValueError(f"these tasks would hold over {_MAX_TILES:,} tiles; ask for fewer")

    def split(name: str) -> list[Task]:
        sources = [_Source(shape, name, max_steps, seed, settings) for shape in shapes]
        return list(islice(_draw(sources, name, counts[name], seed), counts[name]))

    test = split("test")  # First, since it is the one that can run out.
    return split("train"), test


class _Source:
    """The usable lakes of one size and one split, in catalogue order."""

    def __init__(
        self, shape: Shape, split: str, max_steps: int | None, seed: int, settings: dict[str, Any]
    ) -> None:
        height, width = shape
        self._name = f"{height}×{width}"
        self._env = ProceduralFrozenLakeEnv(
            height=height, width=width, split=split, map_seed=seed, **settings
        )
        self._max_steps = max_steps
        self._settings = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in sorted(settings.items())
            if name in LAYER_SETTINGS and value != _LEFT_OUT.get(name)
        }
        self._seen: set[tuple[str, ...]] | None = set() if split == "test" else None

    def next_task(self, task_id: str, seed: int) -> Task:
        """Raises `RuntimeError` with the reason when it has no more to give."""
        core, repeats = core_of(self._env), 0
        for _ in range(_PATIENCE):
            self._env.reset(options={"regenerate_map": True})
            lake = core.lake
            max_steps = self._max_steps or _steps_for(lake, self._settings)
            if self._seen is not None and lake.board in self._seen:
                repeats += 1
            elif start_hops(lake.tables)[1][0] <= max_steps:
                saved = {k: v for layer in core.layers for k, v in layer.save(lake).items()}
                task = Task(lake.board, max_steps, seed, task_id, self._settings, saved)
                if self._seen is None and task.is_test:  # a terrain of the suite
                    continue
                if lake.tables.slip.is_random and not task.best_success:
                    continue
                if self._seen is not None:
                    self._seen.add(lake.board)
                return task
        if repeats:
            raise RuntimeError(f"{self._name} lakes gave no more test layouts")
        raise RuntimeError(f"hardly any {self._name} lake can be won in max_steps={max_steps}")


def _draw(sources: list[_Source], split: str, wanted: int, seed: int) -> Iterator[Task]:
    generator = np.random.default_rng([seed, split == "test"])
    made = 0
    while True:
        source = sources[generator.integers(len(sources))]
        try:
            task = source.next_task(f"{split}-{made}", int(generator.integers(2**31)))
        except RuntimeError as reason:
            # A small size may run out of test layouts while the larger ones have plenty.
            sources.remove(source)
            if split == "train" or not sources:
                raise TooFewTasksError(
                    f"only {made:,} of {wanted:,} {split} tasks could be made: {reason}. "
                    "Ask for fewer, or change the size or the settings",
                    made,
                ) from None
        else:
            made += 1
            yield task


def _steps_for(lake: Lake, settings: Mapping[str, Any]) -> int:
    winding = bool(lake.states("K")) or settings.get("terrain", "lake") != "lake"
    return sum(lake.shape) * (1 + lake.tables.slip.is_random) * (1 + winding)


def _with_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in _NOT_FOR_TASKS.keys() & settings.keys():
        raise ValueError(f"{name} cannot be set for tasks: {_NOT_FOR_TASKS[name]}")
    defaults: dict[str, Any] = {"min_hops": _MIN_HOPS, "fog_of_war": False}
    has_shore = settings.get("terrain", "lake") == "lake"
    if has_shore and not {"min_border", "max_border"} & settings.keys():
        defaults |= {"min_border": 0, "max_border": 0, "shoreline_jaggedness": 0}
    filled = defaults | {
        n: v.item() if isinstance(v, np.generic) else v for n, v in settings.items()
    }
    checks.integer("min_hops", filled["min_hops"], _MIN_HOPS)
    return filled


def _shapes(size: Any, default: Any, settings: dict[str, Any]) -> Sequence[Shape]:
    """Takes `width` and `height` out of `settings`."""

    def side(name: str, value: Any, low: int = 2) -> int:
        return checks.integer(name, value, low, MAX_TASK_SIDE)

    width, height = settings.pop("width", None), settings.pop("height", None)
    if width is not None or height is not None:
        if size is not None or width is None or height is None:
            raise ValueError("give either size, or both width and height")
        return [(side("height", height), side("width", width))]
    size = default if size is None else size
    low, high = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return [(n, n) for n in range(side("size", low), side("the greatest size", high, low) + 1)]
