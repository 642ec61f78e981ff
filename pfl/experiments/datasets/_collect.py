"""Datasets with exact labels, for Minari or as Parquet tables."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pfl._io.extras import require
from pfl._io.migrations.datasets import DATASET
from pfl._io.progress import ProgressBar
from pfl._io.provenance import provenance
from pfl._io.runs import RunFolder
from pfl.core import checks
from pfl.core.limits import MAX_DATASET_STEPS
from pfl.core.model.observations import values_in
from pfl.core.wrapped import world_of
from pfl.experiments._described import described
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.experiments.datasets._episodes import BEHAVIOURS, Episode, Job, play_stream
from pfl.oracle import Expert, WithMemory
from pfl.wrappers import EmitQStar

_SHARD_EPISODES, _SHARD_BYTES = 4096, 2**25
_BYTES_PER_VALUE = 4  # as most observations are float32
_BYTES_PER_STEP = 256  # of Python's objects, besides the observation's values
_DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+", re.ASCII)
_FOLDER_NAME = re.compile(r"([-\w]+/)*[-\w]+", re.ASCII)


def collect(
    dataset_id: str,
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    behaviour: Any = "ramp",
    streams: int = 1,
    steps: int = 10_000,
    seed: int = 0,
    format: str = "minari",
    root: str | os.PathLike[str] | None = None,
    progress: bool = True,
    trial_episodes: int | None = None,
) -> Path:
    """Writes a dataset with Q* labels, and returns its folder. A stopped job resumes.

    `minari.load_dataset(dataset_id)` opens the default format. Each episode's `infos` hold
    `q_star`, `map_index` and `map`, and its metadata its `stream`, its `expertise`, and the `seed`
    and `options` that replay it. As Parquet, the folder holds two tables: `steps`, with a row per
    step, and `lakes`.

    Args:
        dataset_id: Such as "lake/ramp-v0".
        lake: The preset's arguments, or a hand-built stack. `map_seed` defaults to 0.
        layers: More layers: classes, or partials with their arguments.
        behaviour: "random", "expert", or a mix whose share of expert moves rises from 0 to 1:
            over each stream ("ramp"), or over the episodes on each lake ("lake-ramp"). Or any
            policy that `pfl.oracle.evaluate` takes.
        streams: Independent runs of consecutive episodes.
        steps: Per stream.
        seed: Seeds the lakes drawn, the slips and the behaviour.
        format: "minari" or "parquet".
        root: The folder of datasets. For Minari, by default MINARI_DATASETS_PATH or Minari's own;
            for Parquet, `datasets`.
        progress: Whether to show a progress bar.
        trial_episodes: Stores so many episodes on one lake as one: see `pfl.wrappers.Trials`.
    """
    for_minari = checks.choice("format", format, ("minari", "parquet")) == "minari"
    require(*(("data", "minari", "h5py") if for_minari else ("parquet", "pyarrow")))
    pattern = _DATASET_ID if for_minari else _FOLDER_NAME
    if not (isinstance(dataset_id, str) and pattern.fullmatch(dataset_id)):
        checks.refuse("the dataset id", dataset_id, "like name-v0 or namespace/name-v0")
    streams, steps = checks.integer("streams", streams, 1), checks.integer("steps", steps, 1)
    checks.integer("streams x steps", streams * steps, 1, MAX_DATASET_STEPS)
    seed, recipe = checks.integer("seed", seed), Recipe.of(lake, layers).in_trials(trial_episodes)
    if EmitQStar.name not in recipe.names:
        gamma = recipe.gamma
        recipe = recipe.plus(lambda env: EmitQStar(env, gamma))
    _check_listed_lakes(recipe)
    label, code = _checked(behaviour, recipe)
    notes = provenance(recipe.code() | code, ("minari" if for_minari else "pyarrow",))
    (env := recipe.build()).reset(seed=0)

    settings = {"behaviour": label, "streams": streams, "steps": steps, "seed": seed}
    settings |= {"lake": recipe.record(), "format": None if for_minari else format}
    if for_minari:
        from pfl.experiments.datasets import _minari_files as files
    else:
        from pfl.experiments.datasets import _parquet_files as files  # type: ignore[no-redef]
    folder = files.folder_of(dataset_id, root)
    dataset = RunFolder(folder, DATASET, partial(files.is_scrap, folder))
    with dataset.held(settings, notes), ProgressBar("Steps", streams * steps, progress) as report:
        description = f"Frozen Lake with Q* labels: {streams} streams of {steps} steps"
        about = {"dataset_id": dataset_id, "algorithm_name": label, "description": description}
        writer = files.Writer(folder, env, about)
        first, saved = divmod(writer.total_steps, steps)
        if first < streams:
            dataset.check_can_go_on()
        # Parquet stores no seeds, and seeding each episode would cost it a third of its speed.
        job = Job(recipe, behaviour, steps, seed, seeds_episodes=for_minari)
        episodes = (
            episode
            for stream in range(first, streams)
            for episode in play_stream(job, stream, saved * (stream == first))
        )
        for shard in _shards(episodes, env.observation_space):
            writer.append(shard)
            report(writer.total_steps, f"stream {shard[-1].stream + 1} of {streams}")
    return folder


def _check_listed_lakes(recipe: Recipe) -> None:
    """A dataset knows a lake by its `map_index`, which for a blueprint is its place in the list."""
    chooser = world_of(recipe.build()).stack.chooser
    entries = chooser.lake_list.entries if chooser and chooser.lake_list else []
    numbers = {entry for entry in entries if isinstance(entry, int)}
    for place, entry in enumerate(entries):
        if place in numbers and not isinstance(entry, int):
            raise ValueError(
                f"in maps, lake {place} and the blueprint in place {place} would share a "
                "map_index; reorder the list, or give that lake as a blueprint too"
            )


def _checked(behaviour: Any, recipe: Recipe) -> tuple[str, dict[str, Any]]:
    """The behaviour's name, and what of it to fingerprint."""
    if isinstance(behaviour, str):
        checks.choice("behaviour", behaviour, BEHAVIOURS)
        if (
            behaviour == "lake-ramp"
            and recipe.episodes_per_lake * (recipe.trial_episodes or 1) == 1
        ):
            raise ValueError(
                "lake-ramp needs several episodes a lake, such as regenerate_on_reset=20"
            )
        return behaviour, {}
    if isinstance(behaviour, Expert):
        return f"Expert(gamma={behaviour.gamma})", {}
    if hasattr(behaviour, "predict"):
        ours = recipe.build().observation_space
        if not _can_read(theirs := getattr(behaviour, "observation_space", ours), ours):
            raise ValueError(
                f"the behaviour was trained on {_sized(theirs)}, and this lake gives "
                f"{_sized(ours)}. Use the layers and observation of its training, where the "
                "default is observation=egocentric"
            )
        return f"policy {type(behaviour).__name__}", {"the behaviour": behaviour}
    if isinstance(behaviour, WithMemory):
        behaviour = behaviour.new_agent
    if callable(behaviour):
        return f"policy {described(behaviour)}", {"the behaviour": behaviour}
    return "policy table", {"the behaviour": np.asarray(behaviour)}


def _can_read(trained_on: Any, given: Any) -> bool:
    """SB3 records a picture's space with the channels first, and turns observations itself."""
    if isinstance(given, gym.spaces.Dict) and isinstance(trained_on, gym.spaces.Dict):
        same_keys = trained_on.keys() == given.keys()
        return same_keys and all(_can_read(trained_on[key], given[key]) for key in given)
    if isinstance(given, gym.spaces.Box) and len(given.shape) == 3 and trained_on != given:
        low, high = (np.moveaxis(bound, -1, 0) for bound in (given.low, given.high))
        return given.dtype == np.uint8 and trained_on == gym.spaces.Box(low, high, dtype=np.uint8)
    return trained_on == given


def _sized(space: Any) -> str:
    return f"observations of shape {space.shape}" if space.shape else f"{space} observations"


def _shards(episodes: Iterator[Episode], space: gym.Space[Any]) -> Iterator[list[Episode]]:
    per_step = _BYTES_PER_VALUE * values_in(space) + _BYTES_PER_STEP
    shard, size = [], 0
    for episode in episodes:
        shard.append(episode)
        size += len(episode.observations) * per_step + len(episode.blueprint)
        if size > _SHARD_BYTES or len(shard) == _SHARD_EPISODES:
            yield shard
            shard, size = [], 0
    if shard:
        yield shard
