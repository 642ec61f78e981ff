"""The result of scoring a policy."""

from dataclasses import dataclass
from typing import Any

from pfl.core.model.grid import Array

BEST_POSSIBLE, BEST_KNOWING_ALL = "best possible", "best with full knowledge"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry per lake in each array. Returns are under the time limit, and over a whole trial.

    Attributes:
        map_index: The lakes' numbers.
        success: The chance of success, or for a trial the share of its episodes that are won.
        returns: The expected return.
        best_success: The highest chance that any policy has, knowing the lake.
        best_return: Likewise for the return.
        redrawn: Each lake's `redrawn` flag.
        exact: False if `success` and `returns` were sampled. The best scores are always exact.
        method: How the scores were obtained, in words.
        success_interval: If sampled, a 95% interval for the mean success on these lakes.
        returns_error: If sampled, the standard error of the mean return.
        by_episode: For trials, the mean success of each episode in turn, over all the lakes.
        best_name: What to call the best scores: they may need more than the agent can see.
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
    by_episode: Array | None = None
    best_name: str = BEST_POSSIBLE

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
        if self.by_episode is not None:
            means["by_episode"] = self.by_episode.tolist()
        return {"lakes": len(self.map_index), **means, "exact": self.exact, "method": self.method}

    def __str__(self) -> str:
        interval = "95% interval {success_low:.1%} to {success_high:.1%}; "
        return (
            "success {success:.1%} ("
            + (interval if self.success_interval else "")
            + "{best_name} {best_success:.1%}), return {returns:.3f}, "
            "regret {regret:.3f}, over {lakes} lakes; {method}"
        ).format(**self.summary(), best_name=self.best_name)
