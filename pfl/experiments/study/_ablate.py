"""Paired studies: the same lakes and seeds, with a layer more or less, or another setting."""

import os
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.extras import require
from pfl._io.fingerprint import Fingerprint
from pfl._io.migrations import CANNOT_GO_ON
from pfl._io.migrations.experiments import RUN, STUDY
from pfl._io.progress import ProgressBar
from pfl._io.runs import RunFolder
from pfl.core import checks
from pfl.core.limits import MAX_STUDY_RUNS
from pfl.core.model.grid import Array
from pfl.experiments._recipe import AddLayer, LakeSource
from pfl.experiments.study._comparison import Outcome, pairing, summary_of
from pfl.experiments.study._report import write_report
from pfl.experiments.study._runs import StudyRuns
from pfl.experiments.study._variants import Design, Sweep, Variant, planned, variants_of
from pfl.experiments.study._workers import BACKENDS, scratch_folder
from pfl.experiments.train._algorithms import defaults_for
from pfl.experiments.train._run import Run
from pfl.experiments.train._train import check, perform, refuse_idle
from pfl.experiments.train._training import Learner, with_policy
from pfl.preset import setting_names


def ablate(
    out: str | os.PathLike[str],
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    remove: Iterable[str] | None = None,
    add: Iterable[AddLayer] = (),
    vary: Sweep | None = None,
    seeds: int = 3,
    learner: Learner | None = None,
    algorithm: str = "ppo",
    steps: int | None = None,
    n_envs: int | None = None,
    test_maps: int = 1000,
    hyperparameters: Mapping[str, Any] | None = None,
    policy: Any = None,
    shared: Mapping[str, Any] | None = None,
    backend: str = "joblib",
    workers: int | None = None,
    progress: bool = True,
    trial_episodes: int | None = None,
) -> list[dict[str, Any]]:
    """Trains each variant with seeds 0, 1, ..., and returns a row that compares it with the first.

    `out` gets `results.csv` (a row per variant, seed and lake), the summary as CSV, JSON, Markdown
    and LaTeX, the plots, and each run's folder under `runs/`. Finished runs are reused, also with
    other seeds, variants or steps. The arguments not listed here are those of `train`.

    Args:
        remove: The names of the layers to take out in turn. By default, if nothing is added or
            varied, every layer that changes the lake or hides a part of it from the agent.
        add: Layers to put in, in turn: classes, or partials with their arguments.
        vary: Values to try, by the name of a preset argument, a layer's argument ("Wind.prob"),
            a hyperparameter, a rule of the shared lake, `steps` or `trial_episodes`. Several
            names give a grid.
        seeds: Runs per variant. An interval takes two or more.
        learner: In place of SB3, `learner(make_env, seed, steps, **hyperparameters)`, which
            returns a policy that `pfl.oracle.evaluate` takes. `make_env()` gives a training env.
        backend: "joblib" for this machine, or "ray".
        workers: How many runs go at once on this machine. By default, one per core.
    """
    out, seeds = Path(out), checks.integer("seeds", seeds, 1, MAX_STUDY_RUNS)
    backend = checks.choice("backend", backend, tuple(BACKENDS))
    require("studies", "matplotlib", "joblib")
    if backend == "ray":
        require("ray", "ray")
    workers = None if workers is None else checks.integer("workers", workers, 1, MAX_STUDY_RUNS)
    study = RunFolder(out, STUDY)
    defaults = defaults_for(stored := study.binding())
    training = {
        "algorithm": algorithm,
        "steps": steps,
        "n_envs": n_envs,
        "test_maps": test_maps,
        "hyperparameters": with_policy(hyperparameters, policy),
        "defaults": defaults,
        "learner": learner,
    }
    design = Design(lake, tuple(layers), training, shared, trial_episodes)
    points, remove, add = planned(design, vary, remove, add, seeds)
    refuse_idle(idle := design.idle_everywhere(points), stored)
    variants = variants_of(replace(design, kept=frozenset(idle)), points, remove, add)
    for variant in variants:
        check(variant.run)
    notes = {variant.name: variant.run.notes() for variant in variants}  # before any code has run
    paired, identity = pairing(variants), _identity(design, variants[0].run)

    with study.held(identity, {"defaults": defaults}):
        runs = StudyRuns(out)
        runs.check_code(notes.values())
        folders: dict[str, list[Path]] = {variant.name: [] for variant in variants}
        jobs = {}
        for seed in range(seeds):
            for variant in variants:
                run = replace(variant.run, seed=seed)
                folders[variant.name].append(folder := runs.folder_of(run, variant.name))
                if not runs.is_finished(folder):
                    label = f"{variant.name}, seed {seed}"
                    manifest = run.record(), notes[variant.name]  # a worker may lack the sources
                    jobs[folder] = partial(_apart, folder.name, label, run, manifest)
        if jobs:
            study.check_can_go_on()
        names = {folder.name for own in folders.values() for folder in own}

        code = {name: value for v in variants for name, value in v.run.code().items()}
        modules = {module for value in code.values() for module in Fingerprint(value).modules}
        results = BACKENDS[backend](list(jobs.values()), workers, modules)
        with ProgressBar("Runs", len(names), progress) as report, closing(results):
            report(done := len(names) - len(jobs))
            for name, label, files in results if jobs else ():
                if isinstance(files, Exception):
                    raise files
                runs.store(name, files)
                report(done := done + 1, label)

        if is_closed := CANNOT_GO_ON in stored:
            paired = _recorded_pairing(stored["paired"], variants)
        outcomes = list(map(Outcome.read, variants, folders.values(), paired))
        summary = summary_of(outcomes)
        if not is_closed:
            write_report(out, outcomes, summary, out)
    return summary


def _recorded_pairing(paired: Mapping[str, list[bool]], variants: Sequence[Variant]) -> list[Array]:
    unknown = [False] * variants[0].run.scored_maps
    masks = [np.array(paired.get(variant.name, unknown)) for variant in variants]
    return [np.ones_like(masks[0]), *(mask & masks[0] for mask in masks[1:])]


def _identity(design: Design, first: Run) -> dict[str, Any]:
    """The settings that every command in a study's folder shares: all but what may grow."""
    try:
        # One budget for all, since some defaults follow it.
        training = {**design.training, "steps": None}
        unvaried = replace(design, training=training, kept=frozenset(setting_names()))
        with warnings.catch_warnings(action="ignore"):  # of settings that only a sweep puts to use
            settings = unvaried.run({}).record()
    except ValueError:  # the fixed settings make sense only with the varied ones
        settings = first.record() | {"n_envs": None, "hyperparameters": None}
    del settings["seed"], settings["steps"]
    return settings


def _apart(name: str, label: str, run: Run, manifest: tuple[Any, Any]) -> tuple[str, str, Any]:
    """Returns the run's files, since a worker may not share a disk with the study, or its error."""
    try:
        with scratch_folder() as scratch:
            RunFolder(folder := Path(scratch), RUN).begin(*manifest)
            perform(run, folder, name)
            return name, label, {path.name: path.read_bytes() for path in folder.glob("*.*")}
    except (ValueError, RuntimeError) as error:
        kind = ValueError if isinstance(error, ValueError) else RuntimeError
        failure = kind(f"{error}, in the run {label!r}. Finished runs are kept")
        failure.add_note("".join(traceback.format_exception(error)))
        return name, label, failure
    except OSError as error:
        return name, label, error
