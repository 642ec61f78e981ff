"""Old datasets.

Up to version 2, an episode had no seed, and its lake stood only in its metadata, which
`minari.combine_datasets` drops. `split` and the holes of mazes also followed other rules.
"""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pfl import wrappers
from pfl._io.migrations._format import CANNOT_GO_ON, Format, Record
from pfl.core.generate.placement import Placer
from pfl.core.generate.settings import TerrainSettings
from pfl.core.generate.terrain import draw_terrain
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import FIRST_BLUEPRINT
from pfl.core.model.lakes import Lakes
from pfl.core.model.noise import fold, seed_keys
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.core.wrapped import world_of
from pfl.preset import LAKE_ENV_ID

DATASET = Format("pfl-collect", 3)


@DATASET.step_from(2)
def _from_2(record: Record, path: Path) -> Record:
    settings = record["settings"]
    core, layers = settings["lake"]["core"], settings["lake"]["layers"]
    if core["fixed_map"] is None and (core["split"] or ("Maze" in layers and core["hole_prob"])):
        return record | {CANNOT_GO_ON: "its split or its mazes would now give other lakes"}
    if settings.get("format") != "parquet":
        return record | {CANNOT_GO_ON: "its episodes lack the seeds that new ones replay from"}
    return record


def blueprint_text(storage: Any, number: int) -> str:
    """The lake of a Minari episode whose infos do not hold it.

    In a combined dataset it is read from those that were combined, or else, if its layers are
    built in, generated again by the rules of its time.
    """
    (episode,) = storage.get_episodes([number])
    for source, place in _sources(storage, number):
        (metadata,) = source.get_episode_metadata([place])
        if "map" in metadata and (source is storage or _holds(source, place, episode)):
            return metadata["map"]
    if "map_index" not in (episode["infos"] or {}):
        raise ValueError(f"episode {number} does not record its lake: pfl did not collect it")
    lake = _old_lake(_old_world(storage.metadata), int(episode["infos"]["map_index"][0]))
    return json.dumps(lake.blueprint())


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


def _old_world(metadata: dict[str, Any]) -> World:
    """From the env's spec, with our own classes only: a dataset must not choose what we import."""

    class Maze(wrappers.Maze):
        holes_in_dead_ends = False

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
    env = gym.make(LAKE_ENV_ID, disable_env_checker=True, **spec["kwargs"])
    for name, _, arguments in layers:
        env = (Maze if name == "Maze" else getattr(wrappers, name))(env, **arguments)
    return world_of(env)


def _old_lake(world: World, map_index: int) -> Lake:
    """The generator's search for one lake, with the split as it was."""
    split, stack = world.settings["split"], world.stack
    number = stack.numbers_of(np.array([map_index]))
    if not split or world.fixed or number[0] >= FIRST_BLUEPRINT:
        return world.lake(map_index)
    settings = TerrainSettings.checked(world.settings | {"split": None}, None)
    key, placements = fold(seed_keys([world.map_seed]), number), 512
    for attempt in range(settings.max_tries):
        keys = fold(key, attempt)
        valid, terrain = draw_terrain(settings, stack.landscaper, keys, Counter())
        if valid[0] and _was_held_out(terrain) == (split == "test"):
            placer = Placer(stack, max(settings.min_hops, 1), placements, Counter())
            placed, lakes = placer.place_layers(terrain, keys)
            if placed[0]:
                return CompiledLakes.of(stack, lakes, np.zeros(1, np.int64), False).lake(0)
            placements = 2
    raise ValueError(f"the dataset's settings give no lake {map_index}")


def _was_held_out(terrain: Lakes) -> bool:
    """A hash of the whole canvas, with its starts."""
    (height, width), tiles = terrain.shape, terrain.tiles.astype(np.uint64)
    weights = fold(np.array([width], np.uint64), np.arange(height * width))
    return bool(fold(tiles @ weights, height)[0] % np.uint64(10) == 0)
