"""The lake that an episode of a Minari dataset was played on."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np


def episode_blueprint(dataset: Any, episode_id: int) -> dict[str, Any]:
    """The lake of one episode of a loaded dataset, ready for `fixed_map`.

    `minari.combine_datasets` drops the episodes' metadata. So for its result the lake is read from
    the datasets that were combined, or else, if its layers are built in, generated again.
    """
    storage = dataset.storage
    if not 0 <= episode_id < storage.total_episodes:
        raise KeyError(f"no episode {episode_id}: the dataset has {storage.total_episodes}")
    (episode,) = storage.get_episodes([episode_id])
    for source, number in _sources(storage, episode_id):
        (metadata,) = source.get_episode_metadata([number])
        if "map" in metadata and (source is storage or _holds(source, number, episode)):
            return json.loads(metadata["map"])
    if "map_index" not in (episode["infos"] or {}):
        raise ValueError(f"episode {episode_id} does not record its lake: pfl did not collect it")
    return _generated(storage.metadata, int(episode["infos"]["map_index"][0]))


def _sources(storage: Any, number: int, depth: int = 32) -> Iterator[tuple[Any, int]]:
    """The episode's place in this dataset, in the one that it was copied from, and so on."""
    from minari.dataset.minari_storage import MinariStorage

    yield storage, number
    metadata = storage.metadata
    folders = Path(storage.data_path).absolute().parents
    root = folders[min(metadata.get("dataset_id", "").count("/") + 1, len(folders) - 1)]
    for name in metadata.get("combined_datasets", ()) if depth else ():
        if not (root / name / "data" / "metadata.json").is_file():
            return
        source = MinariStorage.read(root / name / "data")
        if number < source.total_episodes:
            yield from _sources(source, number, depth - 1)
            return
        number -= source.total_episodes


def _holds(source: Any, number: int, episode: dict[str, Any]) -> bool:
    """Whether the source still has that very episode: it may have been made anew since."""
    (original,) = source.get_episodes([number])
    ours, theirs = ({**(e["infos"] or {}), "actions": e["actions"]} for e in (episode, original))
    return all(np.array_equal(values, theirs.get(name, ())) for name, values in ours.items())


def _generated(metadata: dict[str, Any], map_index: int) -> dict[str, Any]:
    """From the env's spec, with our own classes only: a dataset must not choose what we import."""
    from pfl import wrappers
    from pfl.preset import LAKE_ENV_ID

    spec = json.loads(metadata.get("env_spec", "{}"))
    layers = [
        (w["name"], w["entry_point"], w["kwargs"]) for w in spec.get("additional_wrappers", ())
    ]
    foreign = [name for name, path, _ in layers if not path.startswith("pfl.wrappers.")]
    if foreign or spec.get("id") != LAKE_ENV_ID:
        raise ValueError(
            f"the lakes of {', '.join(foreign) or 'this env'} are stored only in the datasets that "
            f"were combined; put {', '.join(metadata.get('combined_datasets', ['them']))} back"
        )
    env: Any = gym.make(LAKE_ENV_ID, disable_env_checker=True, **spec["kwargs"])
    for name, _, arguments in layers:
        env = getattr(wrappers, name)(env, **arguments)
    env.reset(options=None if spec["kwargs"].get("fixed_map") else {"map_index": map_index})
    return json.loads(json.dumps(env.unwrapped.lake.blueprint()))
