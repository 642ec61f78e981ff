"""The core's generation settings, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_SIDE
from pfl.core.model.grid import Shape


@dataclass(frozen=True)
class Placement:
    """Where starts or goals go: on `positions`, else anywhere with `prob`, else on one tile."""

    name: str
    positions: tuple[int, ...] | None
    prob: float | None

    @classmethod
    def checked(cls, name: str, positions: Any, prob: Any, tiles: int) -> "Placement":
        if prob is not None:
            prob = checks.probability(f"{name}_pos_prob", prob)
        if positions is None:
            return cls(name, None, prob)
        if isinstance(positions, np.ndarray):
            positions = positions.tolist()
        if isinstance(positions, tuple) or positions == []:
            allowed = "a flat index (row * width + col) or a non-empty list of them, not a tuple"
            checks.refuse(f"{name}_pos", positions, allowed)
        listed = positions if isinstance(positions, list) else [positions]
        states = {checks.integer(f"{name}_pos", state, 0, tiles - 1) for state in listed}
        return cls(name, tuple(sorted(states)), None)


@dataclass(frozen=True)
class TerrainSettings:
    shape: Shape
    borders: tuple[int, int]
    jaggedness: int
    tree_prob: float
    starts: Placement
    goals: Placement
    hole_prob: float
    min_hops: int
    max_tries: int
    split: str | None

    @classmethod
    def checked(cls, given: Mapping[str, Any], fixed_shape: Shape | None) -> "TerrainSettings":
        """From `LakeEnv`'s arguments, and the shape of its fixed map if it has one."""
        for name in ("start_pos", "goal_pos", "start_pos_prob", "goal_pos_prob", "split"):
            if fixed_shape and given[name] is not None:
                checks.refuse(name, given[name], "None when a fixed_map is given")

        def integer(name: str, low: int, high: int | None) -> int:
            return checks.integer(name, given[name], low, high)

        shape = fixed_shape or (integer("height", 2, MAX_SIDE), integer("width", 2, MAX_SIDE))
        tiles, borders = shape[0] * shape[1], (given["min_border"], given["max_border"])
        return cls(
            shape=shape,
            borders=(0, 0) if fixed_shape else _border_range(*borders, shape),
            jaggedness=integer("shoreline_jaggedness", 0, MAX_SIDE),
            tree_prob=checks.probability("tree_prob", given["tree_prob"]),
            starts=Placement.checked("start", given["start_pos"], given["start_pos_prob"], tiles),
            goals=Placement.checked("goal", given["goal_pos"], given["goal_pos_prob"], tiles),
            hole_prob=checks.probability("hole_prob", given["hole_prob"]),
            min_hops=integer("min_hops", 0, None if fixed_shape else tiles - 1),
            max_tries=integer("max_tries", 1, 2**62),
            split=checks.choice("split", given["split"], (None, "train", "test")),
        )

    def hopeless(self, spares_routes: bool) -> str | None:
        """Why no attempt can ever succeed, where that is plain without trying."""
        starts, goals = self.starts, self.goals
        if self.tree_prob == 1:
            return "tree_prob=1 leaves no ice; lower tree_prob"
        if self.hole_prob == 1 and self.min_hops > 1 and not spares_routes:
            return "hole_prob=1 leaves no path from a start to a goal; lower hole_prob"
        for placement in (starts, goals):
            if placement.prob == 0:
                return f"{placement.name}_pos_prob=0 places no {placement.name}; raise it"
        if starts.prob == 1:
            return "start_pos_prob=1 leaves no tile for a goal; lower it"
        if goals.prob == 1 and self.min_hops > 1:
            return "goal_pos_prob=1 puts a goal within min_hops of every start; lower it"
        if shared := set(starts.positions or ()) & set(goals.positions or ()):
            return f"a start is already on goal_pos {min(shared)}; change start_pos or goal_pos"
        return None


def _border_range(min_border: Any, max_border: Any, shape: Shape) -> tuple[int, int]:
    widest = (min(shape) - 2) // 2
    for name, border in (("min_border", min_border), ("max_border", max_border)):
        if border is not None and checks.integer(name, border) > widest:
            canvas = f"width={shape[1]}, height={shape[0]}"
            checks.refuse(name, border, f"at most {widest}, so that 2x2 tiles remain at {canvas}")
    high = max(min(2, widest), min_border or 0) if max_border is None else max_border
    low = min(1, high) if min_border is None else min_border
    if low > high:
        checks.refuse("min_border", low, f"at most max_border ({high})")
    return int(low), int(high)
