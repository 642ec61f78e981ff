"""One training run as a value, which can be checked, recorded and sent to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pfl.experiments._provenance import provenance
from pfl.experiments._recipe import Recipe
from pfl.experiments.train._training import Training

RUN_FORMAT, SCORE_FORMAT = ("pfl-train", 2), ("pfl-score", 1)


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

    def env(self, split: str) -> Any:
        """The single env, or the shared lake, on one side of the split."""
        from pfl.shared_lake_v0 import parallel_env

        stack = self.recipe.build(split)
        if split == "test" and stack.has_wrapper_attr("set_maps"):
            stack.get_wrapper_attr("set_maps")(None)  # or listed blueprints would be the test lakes
        return parallel_env(stack=stack, **self.game) if self.shared else stack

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
