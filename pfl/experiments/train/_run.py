"""One training run as a value, which can be checked, recorded and sent to a worker."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pfl._io.provenance import provenance
from pfl.experiments._recipe import Recipe
from pfl.experiments.train._training import Training


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    training: Training
    seed: int
    shared: Mapping[str, Any] | None = None  # arguments of `shared_lake_v0`
    curriculum: Mapping[str, Any] | None = None

    @property
    def game(self) -> dict[str, Any]:
        return {"max_cycles": self.recipe.time_limit, **(self.shared or {})}

    @property
    def scored_maps(self) -> int:
        return 1 if self.recipe.is_fixed else self.training.test_maps

    def stack(self, split: str, listed: bool = True) -> Any:
        """One side of the split, or the whole family where that is too small to have sides.

        Only the training side keeps the lakes that were chosen for training, if `listed`.
        """
        recipe = self.recipe if listed and split == "train" else self.recipe.with_all_lakes()
        return recipe.build(split if self.recipe.can_hold_out else None)

    def env(self, split: str, listed: bool = True) -> Any:
        """`stack` as the agents play it."""
        from pfl.shared_lake_v0 import parallel_env

        stack = self.stack(split, listed)
        return parallel_env(stack=stack, **self.game) if self.shared else stack

    def observation_space(self) -> Any:
        env = self.env("test")
        return env.observation_space("agent_0") if self.shared else env.observation_space

    def record(self) -> dict[str, Any]:
        """The settings, which decide whether two runs are the same."""
        own = {"seed": self.seed, "lake": self.recipe.record(), "shared": self.shared}
        own |= {"curriculum": self.curriculum} if self.curriculum else {}
        return {**self.training.record(), **own}

    def code(self) -> dict[str, Any]:
        return self.recipe.code() | self.training.code()

    def notes(self) -> dict[str, Any]:
        """What `run.json` holds beside the settings."""
        libraries = () if self.training.learner else ("stable-baselines3",)
        made_with = provenance(self.code(), (*libraries, "torch"))
        return {"defaults": self.training.defaults, **made_with}


def rule_names() -> list[str]:
    """What `shared` may hold."""
    from pfl.shared_lake_v0 import parallel_env

    names = inspect.signature(parallel_env).parameters
    return [name for name in names if name not in ("stack", "render_mode", "settings")]
