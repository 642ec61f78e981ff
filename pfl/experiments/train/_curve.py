"""A learning curve."""

from collections.abc import Callable
from typing import Any

import numpy as np

_POINTS = 100


class Curve:
    """Averages the training episodes over each hundredth of a step budget, into `points`."""

    def __init__(
        self, budget: int, report: Callable[[int, str], None], points: list[dict[str, Any]]
    ) -> None:
        self.points, self._report, self._stride = points, report, budget / _POINTS
        self._episodes: list[tuple[float, float]] = []
        self._last = points[-1]["steps"] if points else 0

    def add(self, episode_return: float, won: float) -> None:
        self._episodes.append((episode_return, won))

    def reach(self, steps: int) -> None:
        if steps - self._last >= self._stride:
            self.flush(steps)

    def flush(self, steps: int) -> None:
        if self._episodes:
            returns, success = np.mean(self._episodes, axis=0).tolist()
            point = {"episodes": len(self._episodes), "return": returns, "success": success}
            self.points.append({"steps": steps, **point})
            self._report(steps, f"success {success:.0%}")
            self._episodes, self._last = [], steps
