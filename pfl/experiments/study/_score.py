"""Train on A, test on B: finished runs, scored on other settings."""

import itertools
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from pfl._io.extras import require
from pfl._io.migrations.experiments import SCORE, SCORING, STUDY_SUMMARY
from pfl._io.progress import ProgressBar
from pfl._io.provenance import provenance
from pfl._io.runs import MANIFEST, RunFolder, as_recorded, changes, locked
from pfl._io.tables import write_table
from pfl.core import checks
from pfl.core.limits import MAX_TEST_MAPS
from pfl.experiments._described import described
from pfl.experiments._recipe import AddLayer, LakeSource, layer_name
from pfl.experiments.study._comparison import Outcome, pairing, summary_of
from pfl.experiments.study._plots import plot_sweep
from pfl.experiments.study._report import write_report
from pfl.experiments.study._runs import folder_name
from pfl.experiments.study._table import for_a_paper
from pfl.experiments.study._variants import (
    Sweep,
    Variant,
    check_size,
    points_of,
    text_of,
    words_for,
)
from pfl.experiments.train._finished import FinishedRun
from pfl.experiments.train._held_out import standing
from pfl.experiments.train._run import Run
from pfl.experiments.train._scores import scores_on_test_lakes
from pfl.experiments.train._shift import shifted

_OF_THE_TRAINING = ("train_lakes", "train_success", "train_returns", "steps")


def score(
    folder: str | os.PathLike[str],
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    vary: Sweep | None = None,
    test_maps: int | None = None,
    progress: bool = True,
) -> Any:
    """Scores a finished run, or each run of a study, on other settings, without training again.

    For a run it returns what `train` does, and with `vary` a list of that, with the varied values.
    For a study it returns rows as `ablate` does. All goes under `scores/` in the folder, which each
    result names as `folder`, and is reused by a later call. Model files can run code: score only
    folders that you trust.

    Args:
        folder: The `out` of `train` or `ablate`.
        lake: What to change in the run's own settings: the preset's arguments, a layer's
            ("Wind.prob"), or the rules of its shared lake. Or a whole stack.
        layers: Your own layers that the run was trained with, and any to add.
        vary: Values to try, by such names. Several names give a grid.
        test_maps: Lakes to score on. By default, as many as the run was scored on.
        progress: Whether to show a progress bar.
    """
    folder, layers = Path(folder), list(layers)
    require("studies", "matplotlib")
    if vary and isinstance(lake, gym.Env):
        raise ValueError("vary changes the run's own settings, so it cannot go with a whole stack")
    if test_maps is not None:
        test_maps = checks.integer("test_maps", test_maps, 1, MAX_TEST_MAPS)
    is_study = (folder / "runs").is_dir()
    members = _runs_of(folder) if is_study else {"base": [folder]}
    trained = {name: [FinishedRun.read(f, layers) for f in own] for name, own in members.items()}
    first, runs = next(iter(trained.values()))[0].run, sum(map(len, members.values()))
    points = points_of(vary, runs)
    check_size(len(points) * runs, test_maps or first.scored_maps)
    variants = _variants(trained, lake, layers, points, test_maps)
    fixed = ["stack"] if isinstance(lake, gym.Env) else words_for(lake or {})
    fixed += [layer_name(add) or "layer" for add in layers]

    places: list[list[Path]] = []  # (variant, seed)
    with ProgressBar("Scores", len(points) * runs, progress) as report:
        for variant in variants:
            name = folder_name(", ".join([*fixed, *words_for(variant.values)]) or "same")
            places.append([])
            for finished in trained[variant.change]:
                tested = replace(variant.run, seed=finished.run.seed)
                places[-1].append(_scored(finished, tested, name))
                report(sum(map(len, places)))
    if not (is_study or vary):
        return SCORE.read(places[0][0] / "score.json") | {"folder": str(places[0][0])}

    outcomes = list(map(Outcome.read, variants, places, pairing(variants)))
    summary = summary_of(outcomes)
    swept = {k: "+".join(dict.fromkeys(text_of(v.values[k]) for v in variants)) for k in vary or {}}
    name = ", ".join(["sweep"] * bool(vary) + fixed + words_for(swept))
    out = folder / "scores" / folder_name(name or "same")
    with locked(out):
        if is_study:
            write_report(out, outcomes, summary, folder)
            return [row | {"folder": str(out)} for row in summary]
        write_table(out / "summary", for_a_paper(summary))
        plot_sweep(out / "sweep.png", outcomes)
    return [{**o.variant.values, **o.means[0], "folder": str(o.folders[0])} for o in outcomes]


def _runs_of(study: Path) -> dict[str, list[Path]]:
    if not (study / "summary.json").exists():
        raise ValueError(f"the study in {study} is not finished; repeat its command to end it")
    folders = STUDY_SUMMARY.read(study / "summary.json")["folders"]
    return {name: [study / "runs" / run for run in own] for name, own in folders.items()}


def _variants(
    trained: Mapping[str, Sequence[FinishedRun]],
    lake: LakeSource,
    layers: list[AddLayer],
    points: list[dict[str, Any]],
    test_maps: int | None,
) -> list[Variant]:
    """Each trained variant at each point. A setting may be idle in some of them, but not in all."""
    known = {name for runs in trained.values() for name in runs[0].run.recipe.names}
    variants, idle = [], []
    for point, (change, runs) in itertools.product(points, trained.items()):
        lacking = known - set(runs[0].run.recipe.names)  # the study took them out
        own = [add for add in layers if layer_name(add) not in lacking]
        settings = lake if isinstance(lake, gym.Env) else {**(lake or {}), **point}
        run, unused = shifted(runs[0].run, settings, own)
        training = replace(run.training, test_maps=test_maps or run.training.test_maps)
        name = ", ".join(words_for(point) + [change] * (len(trained) > 1 or not point))
        shown = as_recorded(described(point))
        variants.append(Variant(name, replace(run, training=training), shown, change))
        idle.append(unused)
    for name, message in idle[0].items():
        if all(name in unused for unused in idle):
            raise ValueError(message)
    return variants


def _scored(finished: FinishedRun, tested: Run, name: str) -> Path:
    """The folder with this score, which is made unless it is there."""
    record = as_recorded(tested.record())
    settings = {key: record[key] for key in ("lake", "shared", "test_maps")}
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    places = (finished.folder / "scores" / name for name in names)
    out = next(place for place in places if _is_free_for(place, settings))
    with RunFolder(out, SCORING).held(settings, provenance(tested.recipe.code(), ())):
        if not (out / "score.json").exists():
            began = time.perf_counter()
            entries = standing(finished.run, tested, finished.old_split)
            entries |= scores_on_test_lakes(finished.policy, tested, out)
            entries |= {k: v for k, v in finished.score.items() if k in _OF_THE_TRAINING}
            seconds = round(time.perf_counter() - began, 1)
            SCORE.write(out / "score.json", entries | {"seconds": seconds})
    return out


def _is_free_for(place: Path, settings: Mapping[str, Any]) -> bool:
    if not (place / MANIFEST).exists():
        return True
    return not changes(SCORING.read(place / MANIFEST)["settings"], settings)
