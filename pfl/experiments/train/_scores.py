"""A trained policy's scores on the test split, beside the best and the dumbest."""

from pathlib import Path
from typing import Any

import numpy as np

from pfl.experiments.train._reports import write_csv
from pfl.experiments.train._run import Run
from pfl.experiments.train._shared_scores import evaluate_shared
from pfl.oracle import evaluate, game_scores


def single_scores(policy: Any, run: Run, out: Path) -> dict[str, Any]:
    env, maps = run.env("test"), run.scored_maps
    result = evaluate(policy, env, maps, episodes=10)
    columns = {
        "lake": result.map_index,
        "success": result.success,
        "best_success": result.best_success,
        "return": result.returns,
        "best_return": result.best_return,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(out / "lakes.csv", [dict(zip(columns, row, strict=True)) for row in rows])
    chance = evaluate(lambda _: np.full(4, 0.25), env, maps, episodes=10)
    return {**result.summary(), "random_success": float(chance.success.mean())}


def shared_scores(policy: Any, run: Run) -> dict[str, Any]:
    env, maps = run.env("test"), run.training.test_maps
    scores = evaluate_shared(policy, env, maps, solve=0)
    for baseline in ("random", "expert"):
        theirs = evaluate_shared(baseline, env, maps, solve=0)
        scores |= {f"{baseline}_{name}": theirs[name] for name in ("success", "returns")}
    return scores | game_scores({"": policy, "random_": "random", "expert_": "expert"}, env, maps)
