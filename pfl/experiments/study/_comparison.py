"""A study's finished runs, as differences from its first variant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.runs import read_versioned
from pfl.core.model.grid import Array
from pfl.experiments.study._variants import Variant
from pfl.experiments.train._reports import read_csv
from pfl.experiments.train._run import SCORE_FORMAT

_COLUMNS = ("success", "best_success", "return", "best_return")
MEASURES = {"success": "", "return": "return_", "regret": "regret_"}  # their columns' prefixes


@dataclass(frozen=True)
class Outcome:
    """One variant's runs. A score that nobody knows, as the best on a shared lake, is NaN."""

    variant: Variant
    scores: Mapping[str, Array]  # (seed, lake); a shared lake has one column, of its means
    random_success: float
    method: str  # "exact", or how and why the scores were sampled
    curves: Sequence[list[dict[str, float]]]  # per seed
    paired: Array  # (lake,) whether the first variant has the same terrain

    @classmethod
    def read(cls, variant: Variant, folders: Sequence[Path], paired: Array) -> "Outcome":
        means = [read_versioned(folder / "score.json", *SCORE_FORMAT) for folder in folders]
        if variant.run.shared:
            tables = [[{**score, "return": score["returns"]}] for score in means]
        else:
            tables = [read_csv(folder / "lakes.csv") for folder in folders]
        scores = {
            name: np.array([[row.get(name, np.nan) for row in table] for table in tables], float)
            for name in _COLUMNS
        }
        scores["regret"] = scores["best_return"] - scores["return"]
        curves = [read_csv(f / "curve.csv") for f in folders if (f / "curve.csv").exists()]
        chance = float(np.mean([score["random_success"] for score in means]))
        return cls(variant, scores, chance, means[0]["method"], curves, paired)

    def summary(self, first: "Outcome") -> dict[str, Any]:
        row: dict[str, Any] = {name: _known(table.mean()) for name, table in self.scores.items()}
        for measure, prefix in MEASURES.items():
            differences = self._change(first, measure)
            mean, margin = differences.mean(), margin_of(differences)
            bounds = {"difference": mean, "low": mean - margin, "high": mean + margin}
            row |= {prefix + name: _known(value) for name, value in bounds.items()}
        row |= {
            "best_difference": _known(self._change(first, "best_success").mean()),
            "best_return_difference": _known(self._change(first, "best_return").mean()),
            "random_success": self.random_success,
            "unpaired_lakes": int((~self.paired).sum()),
            "steps": self.variant.run.training.steps,
            "seeds": len(self.scores["success"]),
            "method": self.method,
        }
        return self._labelled(row)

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


def margin_of(samples: Array) -> Any:
    """Half of the 95% t-interval of the mean over the first axis. NaN for a single sample."""
    from scipy import stats

    if (count := len(samples)) < 2:
        return np.full(samples.shape[1:], np.nan)
    return stats.t.ppf(0.975, count - 1) * samples.std(axis=0, ddof=1) / count**0.5


def _known(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
