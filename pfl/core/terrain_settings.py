"""The core's generation settings, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.grid import Shape
from pfl.core.limits import MAX_SIDE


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

    def hopeless(self) -> str | None:
        """Why no attempt can ever succeed, where that is plain without trying."""
        starts, goals = self.starts, self.goals
        if self.tree_prob == 1:
            return "tree_prob=1 leaves no ice; lower tree_prob"
        if self.hole_prob == 1 and self.min_hops > 1:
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


def canvas_shape(width: Any, height: Any) -> Shape:
    return checks.integer("height", height, 2, MAX_SIDE), checks.integer(
        "width", width, 2, MAX_SIDE
    )


def border_range(min_border: Any, max_border: Any, shape: Shape) -> tuple[int, int]:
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
