"""Minari datasets with exact labels."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pfl._io.extras import require
from pfl._io.progress import ProgressBar
from pfl._io.runs import claim_folder
from pfl.core import checks
from pfl.experiments._episodes import BEHAVIOURS, Episode, play_stream
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.wrappers import EmitQStar

_RUN = ("pfl-collect", 1)
_SHARD_EPISODES, _SHARD_BYTES = 4096, 2**25
_DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+", re.ASCII)


def collect(
    dataset_id: str,
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    behaviour: str = "ramp",
    streams: int = 1,
    steps: int = 10_000,
    seed: int = 0,
    root: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Path:
    """Writes a dataset that `minari.load_dataset(dataset_id)` opens, and returns its folder.

    Each episode's `infos` hold `q_star` and `map_index`, and its metadata its `stream`, its
    `expertise` and its `map`. A stopped job leaves a readable dataset, and resumes.

    Args:
        dataset_id: Such as "lake/ramp-v0".
        lake: The preset's arguments, or a hand-built stack. `map_seed` defaults to 0.
        layers: More layers: classes, or partials with their arguments.
        behaviour: "random", "expert", or a mix whose share of expert moves rises from 0 to 1:
            over each stream ("ramp"), or over the episodes on each lake ("lake-ramp").
        streams: Independent runs of consecutive episodes.
        steps: Per stream.
        seed: Seeds the lakes drawn, the slips and the behaviour.
        root: Minari's folder of datasets. By default MINARI_DATASETS_PATH, or Minari's own.
        progress: Whether to show a progress bar.
    """
    require("data", "minari", "h5py")
    from minari.storage import get_dataset_path

    from pfl.experiments._minari_files import DatasetWriter

    if not (isinstance(dataset_id, str) and _DATASET_ID.fullmatch(dataset_id)):
        checks.refuse("the dataset id", dataset_id, "like name-v0 or namespace/name-v0")
    behaviour = checks.choice("behaviour", behaviour, BEHAVIOURS)
    streams, steps = checks.integer("streams", streams, 1), checks.integer("steps", steps, 1)
    seed, recipe = checks.integer("seed", seed), Recipe.of(lake, layers)
    if EmitQStar.name not in recipe.names:
        gamma = recipe.gamma
        recipe = recipe.plus(lambda env: EmitQStar(env, gamma))
    env = recipe.build()
    env.reset(seed=0)  # bad settings must fail before a folder is claimed for them
    if behaviour == "lake-ramp" and not any(a.get("every", 1) > 1 for _, a in recipe.layers):
        raise ValueError("lake-ramp needs several episodes a lake, such as regenerate_on_reset=20")

    folder = get_dataset_path(dataset_id) if root is None else Path(root) / dataset_id
    job = {"behaviour": behaviour, "streams": streams, "steps": steps, "seed": seed}
    claim_folder(folder, *_RUN, {**job, "lake": recipe.record()})
    description = f"Frozen Lake with Q* labels: {streams} streams of {steps} steps"
    writer = DatasetWriter(
        folder,
        env,
        {"dataset_id": dataset_id, "algorithm_name": behaviour, "description": description},
    )
    with ProgressBar("Steps", streams * steps, progress) as report:
        while (done := writer.metadata["total_steps"]) < streams * steps:
            stream, saved = divmod(done, steps)
            for shard in _shards(
                _after(saved, play_stream(recipe, stream, steps, behaviour, seed))
            ):
                writer.append(shard)
                report(writer.metadata["total_steps"], f"stream {stream + 1} of {streams}")
    return folder


def episode_blueprint(dataset: Any, episode_id: int) -> dict[str, Any]:
    """The lake of one episode of a loaded dataset, ready for `fixed_map`."""
    (metadata,) = dataset.storage.get_episode_metadata([episode_id])
    return json.loads(metadata["map"])


def _after(steps: int, episodes: Iterator[Episode]) -> Iterator[Episode]:
    """Replays the episodes that are already saved, to get the stream back to where it was."""
    while steps > 0:
        steps -= len(next(episodes))
    return episodes


def _shards(episodes: Iterator[Episode]) -> Iterator[list[Episode]]:
    while True:
        shard, size = [], 0
        for episode in islice(episodes, _SHARD_EPISODES):
            shard.append(episode)
            size += sum(a.nbytes for a in episode.arrays.values()) + len(episode.attributes["map"])
            if size > _SHARD_BYTES:
                break
        if not shard:
            return
        yield shard
