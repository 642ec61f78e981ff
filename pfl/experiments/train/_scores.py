"""A trained policy's scores, beside the best and the dumbest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.tables import write_csv
from pfl.core.model.grid import Array
from pfl.experiments.train._ceiling import ceiling_entries, ceilings
from pfl.experiments.train._pictures import draw_worst, plot_by_episode
from pfl.experiments.train._run import Run
from pfl.experiments.train._seeds import stream
from pfl.experiments.train._shared_scores import evaluate_shared, shared_episodes
from pfl.oracle import Evaluation, evaluate, game_scores

_EPISODES_PER_LAKE, _FEWEST_ON_A_FIXED_MAP = 10, 1000  # where scores are sampled
_MOST_TRAINING_LAKES = 10_000


def scores_on_test_lakes(policy: Any, run: Run, out: Path) -> dict[str, Any]:
    """The means. With one agent, it also writes each lake's scores and draws the worst."""
    if run.shared:
        return _shared_scores(policy, run)
    env, lakes = run.env("test"), range(run.scored_maps)
    result = _evaluate(policy, run, env, lakes, _episodes(run, len(lakes)))
    chance = _evaluate(lambda _: np.full(4, 0.25), run, env, lakes, _episodes(run, len(lakes)))
    columns = {
        "lake": result.map_index,
        "success": result.success,
        "best_success": result.best_success,
        "return": result.returns,
        "best_return": result.best_return,
    }
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    for row, ceiling in zip(rows, ceilings(run), strict=False):
        row["ceiling"] = ceiling
    write_csv(out / "lakes.csv", rows)
    draw_worst(out / "worst.png", policy, env, rows, result.exact)
    scores = result.summary() | {"best_name": result.best_name}
    scores |= {"random_success": float(chance.success.mean()), **ceiling_entries([rows])}
    if run.recipe.trial_episodes:
        curves = {run.training.label: result.by_episode, "random play": chance.by_episode}
        plot_by_episode(out / "by_episode.png", curves)
    return scores


def scores_on_training_lakes(policy: Any, run: Run) -> dict[str, Any]:
    """Where those are a finite set, each weighted as training draws it."""
    if not (chosen := run.recipe.training_lakes(max(_MOST_TRAINING_LAKES, run.scored_maps))):
        return {}
    entries, weights = chosen
    # A blueprint is asked for by its place in the list, which may be another entry's number.
    numbers = {place: entry for place, entry in enumerate(entries) if isinstance(entry, int)}
    blueprints = {place: place for place in range(len(entries)) if place not in numbers}
    scores, episodes = np.zeros((2, len(entries))), _episodes(run, len(entries))
    for listed, lakes in ((False, numbers), (True, blueprints)):
        if lakes:
            env = run.env("train", listed or not blueprints)
            scores[:, list(lakes)] = per_lake(policy, run, env, list(lakes.values()), episodes)
    success, returns = np.average(scores, axis=1, weights=weights).tolist()
    return {"train_lakes": len(entries), "train_success": success, "train_returns": returns}


def per_lake(policy: Any, run: Run, env: Any, lakes: Sequence[int], episodes: int) -> Array:
    """(2, lake): the success and the return. `episodes` are per lake, where they are sampled."""
    if not run.shared:
        result = _evaluate(policy, run, env, lakes, episodes)
        return np.stack([result.success, result.returns])
    played = shared_episodes(policy, env, np.repeat(lakes, episodes), stream(run.seed, "scores"))
    return np.reshape(played, (2, len(lakes), -1)).mean(axis=2)


def _episodes(run: Run, lakes: int) -> int:
    """Per lake, so that few lakes get as many episodes in all as the test lakes would."""
    each = 1 if run.shared else _EPISODES_PER_LAKE
    fewest = _FEWEST_ON_A_FIXED_MAP if run.recipe.is_fixed else each
    return max(fewest, each * run.training.test_maps // lakes)


def _evaluate(policy: Any, run: Run, env: Any, lakes: Sequence[int], episodes: int) -> Evaluation:
    return evaluate(policy, env, lakes, episodes=episodes, seed=stream(run.seed, "scores"))


def _shared_scores(policy: Any, run: Run) -> dict[str, Any]:
    env, maps, seed = run.env("test"), run.training.test_maps, stream(run.seed, "scores")
    scores = evaluate_shared(policy, env, maps, seed, solve=0)
    for baseline in ("random", "expert"):
        theirs = evaluate_shared(baseline, env, maps, seed, solve=0)
        scores |= {f"{baseline}_{name}": theirs[name] for name in ("success", "returns")}
    return scores | game_scores({"": policy, "random_": "random", "expert_": "expert"}, env, maps)
