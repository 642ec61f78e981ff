"""Paired ablations: the same lakes and seeds, with one layer more or less."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.atomic import replacing, write_json
from pfl._io.extras import require
from pfl._io.progress import ProgressBar
from pfl._io.runs import claim_folder
from pfl.core import checks
from pfl.core.grid import Array
from pfl.core.wrapped import core_of
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.experiments._reports import plot_differences, read_csv, write_csv
from pfl.experiments._train import Training, run, scored_maps, untrained_model
from pfl.experiments._workers import BACKENDS

DEFAULT_STEPS = 200_000
_STUDY, _SUMMARY = ("pfl-ablate", 1), ("pfl-ablation-summary", 1)


def ablate(
    out: str | os.PathLike[str],
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    remove: Iterable[str] | None = None,
    add: Iterable[AddLayer] = (),
    seeds: int = 3,
    algorithm: str = "ppo",
    steps: int = DEFAULT_STEPS,
    n_envs: int = 16,
    test_maps: int = 1000,
    hyperparameters: Mapping[str, Any] | None = None,
    backend: str = "joblib",
    workers: int | None = None,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Trains the base and each variant with seeds 0, 1, ..., and returns a row per variant.

    `out` gets `results.csv` (a row per variant, seed and lake), `summary.csv`, `summary.json`,
    `differences.png`, and each run's own folder under `runs/`. A stopped study keeps its finished
    runs. The arguments that are not listed here are those of `train`.

    Args:
        remove: The names of the layers to take out in turn. By default, if nothing is added,
            every layer that changes the lake or hides a part of it from the agent.
        add: Layers to put in, in turn: classes, or partials with their arguments.
        seeds: Runs per variant. An interval takes two or more.
        backend: "joblib" for this machine, or "ray".
        workers: How many runs go at once on this machine. By default, one per core.
    """
    out, seeds = Path(out), checks.integer("seeds", seeds, 1)
    spread = BACKENDS[checks.choice("backend", backend, tuple(BACKENDS))]
    require(*(("ray", "ray") if backend == "ray" else ("sb3", "joblib")))
    workers = None if workers is None else checks.integer("workers", workers, 1)
    training = Training.checked(algorithm, steps, n_envs, test_maps, hyperparameters)
    variants = _variants(Recipe.for_learning(lake, layers), remove, list(add))
    untrained_model(variants["base"], training, seed=0)
    terrains = {name: _terrains(recipe, training) for name, recipe in variants.items()}
    lakes = {name: recipe.record() for name, recipe in variants.items()}
    claim_folder(out, *_STUDY, {**asdict(training), "seeds": seeds, "variants": lakes})

    runs = [(name, seed) for seed in range(seeds) for name in variants]
    missing = [key for key in runs if not (_folder(out, *key) / "score.json").exists()]
    jobs = [partial(_train_apart, key, variants[key[0]], training) for key in missing]
    with ProgressBar("Runs", len(runs), progress) as report:
        report(done := len(runs) - len(missing), "")
        for key, files in spread(jobs, workers) if jobs else ():
            for name in sorted(files, key="score.json".__eq__):  # last, as it marks the run done
                with replacing(_folder(out, *key) / name) as path:
                    path.write_bytes(files[name])
            report(done := done + 1, "{}, seed {}".format(*key))

    scores = {key: read_csv(_folder(out, *key) / "lakes.csv") for key in runs}
    paired = {name: terrains[name] == terrains["base"] for name in variants}
    summary = [_summarise(name, scores, seeds, paired[name]) for name in variants]
    tidy = [
        {"variant": name, "seed": seed, **row, "lake": lake_number, "paired": is_paired}
        for (name, seed), rows in scores.items()
        for lake_number, (row, is_paired) in enumerate(zip(rows, paired[name], strict=True))
    ]
    write_csv(out / "results.csv", tidy)
    write_csv(out / "summary.csv", summary)
    plot_differences(out / "differences.png", summary[1:], seeds)
    header = {"format": _SUMMARY[0], "version": _SUMMARY[1]}
    write_json(out / "summary.json", {**header, "variants": summary})
    return summary


def _variants(base: Recipe, remove: Iterable[str] | None, add: list[AddLayer]) -> dict[str, Recipe]:
    if remove is None:
        world = core_of(base.build()).world
        stack, fixed = world.stack, world.fixed
        shaping = (*stack.having("place"), *stack.having("dynamics"))
        features = (*shaping, *(stack.hiders if stack.observes_hidden else ()))
        optional = (layer for layer in stack.layers if not (fixed and fixed.needs(type(layer))))
        remove = [] if add else [layer.name for layer in optional if layer in features]
    elif isinstance(remove, str):
        remove = [remove]
    # The words in front keep a layer's name from being read as a formula in a spreadsheet.
    variants = {"base": base} | {f"without {name}": base.without(name) for name in remove}
    for layer in add:
        recipe = base.plus(layer)
        name = "with " + " and ".join(new for new in recipe.names if new not in base.names)
        if name in variants:
            raise ValueError(f"the variant {name!r} is given twice; use one study for each")
        variants[name] = recipe
    if len(variants) == 1:
        raise ValueError(
            "there is nothing to ablate: turn a feature on, such as mirror_prob=0.3, or add a layer"
        )
    return variants


def _terrains(recipe: Recipe, training: Training) -> Array:
    """Which terrain each test lake has. Two variants' lakes are paired where these are equal."""
    batches = core_of(recipe.build("test")).world.batches(np.arange(scored_maps(recipe, training)))
    return np.concatenate([lakes.redrawn for _, lakes in batches])


def _folder(out: Path, variant: str, seed: int) -> Path:
    return out / "runs" / (re.sub(r"\W", "-", variant) + f"-seed{seed}")


def _train_apart(key: tuple[str, int], recipe: Recipe, training: Training) -> Any:
    """Returns the run's files, since a worker may not share a disk with the study."""
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), recipe, training, seed=key[1])
        return key, {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def _summarise(name: str, scores: Mapping[Any, Any], seeds: int, paired: Array) -> dict[str, Any]:
    from scipy import stats

    def table(variant: str, column: str) -> Array:  # (seed, lake)
        return np.array([[row[column] for row in scores[variant, seed]] for seed in range(seeds)])

    def change(column: str) -> Array:  # (seed,)
        # If no lake is paired, all are compared, and `unpaired_lakes` says so.
        return (table(name, column) - table("base", column))[:, paired | ~paired.any()].mean(axis=1)

    differences, low, high = change("success"), None, None
    if seeds > 1:
        margin = stats.t.ppf(0.975, seeds - 1) * stats.sem(differences)
        low, high = float(differences.mean() - margin), float(differences.mean() + margin)
    return {
        "variant": name,
        "success": float(table(name, "success").mean()),
        "best_success": float(table(name, "best_success").mean()),
        "difference": float(differences.mean()),
        "low": low,
        "high": high,
        "best_difference": float(change("best_success").mean()),
        "return": float(table(name, "return").mean()),
        "best_return": float(table(name, "best_return").mean()),
        "unpaired_lakes": int((~paired).sum()),
    }
