"""Train an SB3 baseline, and score it on layouts that it never saw."""

import inspect
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.atomic import write_json
from pfl._io.progress import ProgressBar
from pfl._io.runs import claim_folder, read_versioned
from pfl.core import checks
from pfl.experiments._algorithms import ALGORITHMS, algorithm_class
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.experiments._reports import plot_curve, write_csv
from pfl.experiments._shared_scores import evaluate_shared
from pfl.oracle import evaluate

DEFAULT_STEPS = 400_000
_RUN, _SCORE = ("pfl-train", 1), ("pfl-score", 1)


@dataclass(frozen=True)
class Training:
    """Everything about a run but its lake and its seed."""

    algorithm: str
    steps: int
    n_envs: int
    test_maps: int
    hyperparameters: dict[str, Any]

    @classmethod
    def checked(
        cls, algorithm: str, steps: int, n_envs: int, test_maps: int, overrides: Any
    ) -> "Training":
        algorithm = checks.choice("algorithm", str(algorithm).lower(), tuple(ALGORITHMS))
        known = dict(inspect.signature(algorithm_class(algorithm)).parameters)
        for ours in ("policy", "env", "seed", "device", "_init_setup_model"):
            del known[ours]
        for name, value in (overrides or {}).items():
            if name not in known:
                raise ValueError(checks.unknown_name(f"{algorithm} hyperparameter", name, known))
            if known[name].annotation is int:
                checks.integer(name, value, None)
            elif type(known[name].default) is float:
                checks.number(name, value)
        return cls(
            algorithm,
            checks.integer("steps", steps, 1),
            checks.integer("n_envs", n_envs, 1),
            checks.integer("test_maps", test_maps, 1, 10**6),
            {**ALGORITHMS[algorithm], **(overrides or {})},
        )


def train(
    out: str | os.PathLike[str],
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    algorithm: str = "ppo",
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    n_envs: int = 16,
    test_maps: int = 1000,
    hyperparameters: Mapping[str, Any] | None = None,
    shared: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Trains on the train split, and returns the score on the test split.

    `out` gets `run.json` (the settings), `model.zip`, `curve.csv`, `curve.png`, `lakes.csv` and
    `score.json`. A stopped run resumes from its last checkpoint; a finished one is only read.

    Args:
        out: A new folder, or that of the same run.
        lake: The preset's arguments, or a hand-built stack. Unless it decides otherwise, it gets
            the egocentric observation, a new lake each episode, `map_seed=0` and 200 steps.
        layers: More layers: classes, or partials with their arguments.
        algorithm: "ppo", "a2c" or "dqn".
        steps: Environment steps to train for.
        seed: Seeds the network and the episodes.
        n_envs: Lakes played side by side.
        test_maps: Lakes to score on.
        hyperparameters: Overrides for the SB3 algorithm's arguments.
        shared: Arguments of `shared_lake_v0`, such as `n_agents`, to train one policy for all.
        progress: Whether to show a progress bar.
    """
    training = Training.checked(algorithm, steps, n_envs, test_maps, hyperparameters)
    seed = checks.integer("seed", seed, 0, 2**31)
    return run(Path(out), Recipe.for_learning(lake, layers), training, seed, shared, progress)


def load_model(out: str | os.PathLike[str]) -> Any:
    """The SB3 model of a finished run. Model files can run code: load only those you trust."""
    settings = read_versioned(Path(out) / "run.json", *_RUN)["settings"]
    algorithm = checks.choice("algorithm", settings["algorithm"], tuple(ALGORITHMS))
    return algorithm_class(algorithm).load(Path(out) / "model.zip", device="cpu")


def run(
    out: Path,
    recipe: Recipe,
    training: Training,
    seed: int,
    shared: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    from pfl.experiments._learning import learn, one_thread, save_model

    began, model = time.perf_counter(), untrained_model(recipe, training, seed, shared)
    settings = {**asdict(training), "seed": seed, "lake": recipe.record(), "shared": shared}
    claim_folder(out, *_RUN, settings)
    if (out / "score.json").exists():
        return read_versioned(out / "score.json", *_SCORE)

    checkpoint = out / "checkpoint.zip"
    with one_thread():
        with ProgressBar(training.algorithm.upper(), training.steps, progress) as report:
            model = learn(model, training.steps, checkpoint, report)
        save_model(model, out / "model.zip")
        if shared:
            test = _shared_scores(model, recipe, training, shared)
        else:
            test = _exact_scores(model, recipe, training, out)
    if model.pfl_curve:
        write_csv(out / "curve.csv", model.pfl_curve)
        plot_curve(out / "curve.png", model.pfl_curve, training.algorithm.upper(), test)
    score = {
        "format": _SCORE[0],
        "version": _SCORE[1],
        "split": None if recipe.is_fixed else "test",
        **test,
        "steps": model.num_timesteps,
        "seconds": round(time.perf_counter() - began, 1),
    }
    write_json(out / "score.json", score)
    checkpoint.unlink(missing_ok=True)
    return score


def scored_maps(recipe: Recipe, training: Training) -> int:
    return 1 if recipe.is_fixed else training.test_maps


def untrained_model(recipe: Recipe, training: Training, seed: int, shared: Any = None) -> Any:
    """Bad settings fail here, before a folder is claimed for them."""
    from pfl import sb3
    from pfl.experiments._learning import new_model, one_thread

    for split in ("train", "test"):
        recipe.build(split).reset(seed=0)
    stack = recipe.build("train")
    if shared:
        arguments = {"max_cycles": recipe.time_limit, **shared}
        envs = sb3.make_shared_vec_env(training.n_envs, seed, stack=stack, **arguments)
    else:
        envs = sb3.make_vec_env(training.n_envs, seed, stack=stack)
    with one_thread():
        return new_model(algorithm_class(training.algorithm), envs, training.hyperparameters, seed)


def _exact_scores(model: Any, recipe: Recipe, training: Training, out: Path) -> dict[str, Any]:
    env, maps = recipe.build("test"), scored_maps(recipe, training)
    result = evaluate(model, env, maps, episodes=10)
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


def _shared_scores(model: Any, recipe: Recipe, training: Training, shared: Any) -> dict[str, Any]:
    from pfl.multi_agent.parallel import SharedLake

    env = SharedLake(stack=recipe.build("test"), **{"max_cycles": recipe.time_limit, **shared})
    scores = evaluate_shared(model, env, training.test_maps)
    for baseline in ("random", "expert"):
        theirs = evaluate_shared(baseline, env, training.test_maps)
        scores |= {f"{baseline}_{name}": theirs[name] for name in ("success", "returns")}
    return scores
