"""A finished run, read back from its folder."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.migrations import CANNOT_GO_ON
from pfl._io.migrations.experiments import RUN, SCORE
from pfl._io.runs import MANIFEST
from pfl.experiments._recipe import AddLayer, Recipe
from pfl.experiments.train._own_learner import POLICY_FILE
from pfl.experiments.train._players import Player, new_players
from pfl.experiments.train._run import Run
from pfl.experiments.train._shift import shifted
from pfl.experiments.train._train import load_model
from pfl.experiments.train._training import Training


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    run: Run
    score: Mapping[str, Any]
    old_split: bool  # whether today's test lakes may have been among its training lakes

    @classmethod
    def read(cls, folder: Path, layers: Iterable[AddLayer] = ()) -> FinishedRun:
        """`layers` supply the classes of the user's own, which a folder knows only by name."""
        record = RUN.read(folder / MANIFEST)
        if not (folder / "score.json").exists():
            raise ValueError(f"the run in {folder} is not finished; repeat its command to end it")
        settings = record["settings"]
        recipe = Recipe.from_record(settings["lake"], layers)
        run = Run(recipe, Training.from_record(settings), settings["seed"], settings["shared"])
        score = SCORE.read(folder / "score.json")
        return cls(folder, run, score, CANNOT_GO_ON in record)

    @cached_property
    def policy(self) -> Any:
        if not (learner := self.run.training.learner):
            return load_model(self.folder)
        if not (self.folder / POLICY_FILE).exists():
            raise ValueError(f"{self.folder} does not hold the policy that {learner} returned")
        return pickle.loads((self.folder / POLICY_FILE).read_bytes())

    def for_playing(
        self, settings: Mapping[str, Any], layers: Iterable[AddLayer], seed: int
    ) -> tuple[Run, Callable[[], Player]]:
        """The run with these changes, and what gives a new player for an agent's episode."""
        run, idle = shifted(self.run, settings, layers)
        for message in idle.values():
            raise ValueError(message)
        run = replace(run, recipe=run.recipe.without_unseen_fog())
        return run, new_players(self.policy, run.observation_space(), np.random.default_rng(seed))
