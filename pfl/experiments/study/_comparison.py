"""A study's finished runs, as differences from its first variant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.migrations.experiments import SCORE
from pfl._io.tables import Rows, read_numbers
from pfl.core.model.grid import Array
from pfl.experiments.study._statistics import interquartile_mean, margin_of
from pfl.experiments.study._variants import Variant
from pfl.experiments.train._ceiling import ceiling_entries

MEASURES = {"success": "", "return": "return_", "regret": "regret_"}  # their changes' prefixes
_COLUMNS = ("success", "best_success", "return", "best_return")
# Entries of a score that only some runs have. A row gives their means over the seeds.
_OPTIONAL = (
    *("train_success", "train_returns"),
    *("team_optimum", "exploitability", "exact_returns", "solved_lakes"),
)


@dataclass(frozen=True)
class Outcome:
    """One variant's runs. A score that nobody knows, as the best on a shared lake, is NaN."""

    variant: Variant
    folders: Sequence[Path]  # per seed
    means: Sequence[Mapping[str, Any]]  # each one's score.json
    scores: Mapping[str, Array]  # (seed, lake); a shared lake has one column, of its means
    ceiling: Mapping[str, Any]
    paired: Array  # (lake,) whether the first variant has the same terrain

    @classmethod
    def read(cls, variant: Variant, folders: Sequence[Path], paired: Array) -> "Outcome":
        means = [SCORE.read(folder / "score.json") for folder in folders]
        if variant.run.shared:
            tables = [[{**score, "return": score["returns"]}] for score in means]
        else:
            tables = [read_numbers(folder / "lakes.csv") for folder in folders]
        scores = {
            name: np.array([[row.get(name, np.nan) for row in table] for table in tables], float)
            for name in _COLUMNS
        }
        scores["regret"] = scores["best_return"] - scores["return"]
        return cls(variant, folders, means, scores, ceiling_entries(tables), paired)

    def per_seed(self, name: str) -> Array:
        """An entry of the runs' scores, NaN where one has none."""
        return np.array([score.get(name) for score in self.means], float)

    def curves(self, file: str) -> list[Rows]:
        return [read_numbers(folder / file) for folder in self.folders if (folder / file).exists()]

    def summary(self, first: "Outcome") -> dict[str, Any]:
        figures = {name: table.mean() for name, table in self.scores.items()}
        figures |= {name: self.per_seed(name).mean() for name in _OPTIONAL if name in self.means[0]}
        for measure, prefix in MEASURES.items():
            differences = self._change(first, measure)
            mean, margin = differences.mean(), margin_of(differences)
            bounds = {"difference": mean, "low": mean - margin, "high": mean + margin}
            figures |= {prefix + name: value for name, value in bounds.items()}
        for measure in ("success", "return"):
            by_seed = self.scores[measure].mean(axis=1)
            figures[f"{measure}_margin"] = margin_of(by_seed)
            names = (f"{measure}_iqm{end}" for end in ("", "_low", "_high"))
            figures |= dict(zip(names, interquartile_mean(by_seed), strict=True))
        figures |= {
            "best_difference": self._change(first, "best_success").mean(),
            "best_return_difference": self._change(first, "best_return").mean(),
            "random_success": self.per_seed("random_success").mean(),
        }
        facts = {
            "unpaired_lakes": int((~self.paired).sum()),
            "steps": self.variant.run.training.steps,
            "seeds": len(self.folders),
            **{name: self.means[0].get(name) for name in ("method", "held_out", "best_name")},
        }
        facts |= self.ceiling
        if "by_episode" in self.means[0]:
            facts["by_episode"] = self.per_seed("by_episode").mean(axis=0).tolist()
        return self._labelled({name: _known(value) for name, value in figures.items()} | facts)

    def rows(self) -> Iterator[dict[str, Any]]:
        """One per seed and lake. On a shared lake, one per seed."""
        per_lake = not self.variant.run.shared
        for seed, lake in np.ndindex(self.scores["success"].shape):
            scores = {name: _known(table[seed, lake]) for name, table in self.scores.items()}
            paired = bool(self.paired[lake] if per_lake else self.paired.all())
            place = {"seed": seed, "lake": lake if per_lake else None}
            yield self._labelled({**place, **scores, "paired": paired})

    def _change(self, first: "Outcome", name: str) -> Array:  # (seed,)
        differences = self.scores[name] - first.scores[name]
        # If no lake is paired, all are compared, and `unpaired_lakes` says so.
        if self.paired.any() and not self.variant.run.shared:
            differences = differences[:, self.paired]
        return differences.mean(axis=1)

    def _labelled(self, row: dict[str, Any]) -> dict[str, Any]:
        taken = {"variant", *row} - {"steps"}
        values = {"varied_" * (k in taken) + k: v for k, v in self.variant.values.items()}
        return {"variant": self.variant.name, **values, **row}


def summary_of(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """A row for each, all with the same entries."""
    rows = [outcome.summary(outcomes[0]) for outcome in outcomes]
    names = dict.fromkeys(name for row in rows for name in row)
    return [{name: row.get(name) for name in names} for row in rows]


def pairing(variants: Sequence[Variant]) -> list[Array]:
    """For each variant, whether each test lake has the terrain that it has in the first."""
    if len({variant.run.scored_maps for variant in variants}) > 1:
        raise ValueError("a fixed map cannot be compared with generated lakes; use two studies")
    terrains = [variant.run.recipe.terrains(variant.run.scored_maps) for variant in variants]
    drawer, attempts = terrains[0]
    return [(own == attempts) & (by == drawer) for by, own in terrains]


def _known(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
