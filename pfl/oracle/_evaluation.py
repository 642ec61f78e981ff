"""The result of scoring a policy."""

from dataclasses import dataclass
from typing import Any

from pfl.core.model.grid import Array


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry per lake in each array. Returns are undiscounted, and under the time limit.

    Attributes:
        map_index: The lakes' numbers.
        success: The chance of reaching a goal.
        returns: The expected return.
        best_success: The highest chance that any policy has, knowing the lake.
        best_return: Likewise for the return.
        redrawn: Each lake's `redrawn` flag.
        exact: False if `success` and `returns` were sampled. The best scores are always exact.
        method: How the scores were obtained, in words.
        success_interval: If sampled, a 95% interval for the mean success on these lakes.
        returns_error: If sampled, the standard error of the mean return.
    """

    map_index: Array
    success: Array
    returns: Array
    best_success: Array
    best_return: Array
    redrawn: Array
    exact: bool
    method: str
    success_interval: tuple[float, float] | None = None
    returns_error: float | None = None

    @property
    def regret(self) -> Array:
        return self.best_return - self.returns

    def summary(self) -> dict[str, Any]:
        """The means over the lakes, ready for JSON."""
        names = ("success", "best_success", "returns", "best_return", "regret")
        means: dict[str, Any] = {name: float(getattr(self, name).mean()) for name in names}
        if self.success_interval:
            means["success_low"], means["success_high"] = self.success_interval
            means["returns_error"] = self.returns_error
        return {"lakes": len(self.map_index), **means, "exact": self.exact, "method": self.method}

    def __str__(self) -> str:
        interval = "95% interval {success_low:.1%} to {success_high:.1%}; "
        return (
            "success {success:.1%} ("
            + (interval if self.success_interval else "")
            + "best possible {best_success:.1%}), return {returns:.3f}, "
            "regret {regret:.3f}, over {lakes} lakes; {method}"
        ).format(**self.summary())
