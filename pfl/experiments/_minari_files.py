"""Minari's HDF5 layout, written so that a kill at any moment leaves a readable dataset.

Minari's own writer appends in place, which a kill can corrupt. Here episodes go into shard files,
and the main file holds links to them. A shard, then the main file, then the metadata are each
replaced atomically, so the metadata never counts an episode that cannot be read.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
from minari.serialization import serialize_space

from pfl._io.atomic import replacing, write_json
from pfl.experiments._episodes import Episode


class DatasetWriter:
    def __init__(self, folder: Path, env: gym.Env[Any, Any], description: dict[str, Any]) -> None:
        self._data = folder / "data"
        self._main, self._metadata_file = (
            self._data / "main_data.hdf5",
            self._data / "metadata.json",
        )
        if self._metadata_file.exists():
            self.metadata = json.loads(self._metadata_file.read_bytes())
            return
        assert env.spec is not None
        self.metadata = {
            **description,
            "total_episodes": 0,
            "total_steps": 0,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "observation_space": serialize_space(env.observation_space),
            "action_space": serialize_space(env.action_space),
            "env_spec": env.spec.to_json(),
            "minari_version": minari.__version__,
        }
        with replacing(self._main) as partial:
            h5py.File(partial, "w", libver="v108").close()
        write_json(self._metadata_file, self.metadata)

    def append(self, episodes: Sequence[Episode]) -> None:
        first = self.metadata["total_episodes"]
        names = [f"episode_{first + rank}" for rank in range(len(episodes))]
        shard = self._data / f"episodes_from_{first}.hdf5"
        # Built in memory, so that a full disk raises a plain OSError rather than upsetting HDF5.
        with _in_memory() as file:
            for number, (name, episode) in enumerate(zip(names, episodes, strict=True), first):
                _write_episode(file.create_group(name), number, episode)
            _save(file, shard)
        with _in_memory(self._main) as file:
            for name in names:
                if not file.id.links.exists(name.encode()):  # a killed run may have got this far
                    file[name] = h5py.ExternalLink(shard.name, name)
            _save(file, self._main)
        self.metadata["total_episodes"] += len(episodes)
        self.metadata["total_steps"] += sum(map(len, episodes))
        size = sum(path.stat().st_size for path in self._data.glob("[!.]*"))
        write_json(self._metadata_file, {**self.metadata, "dataset_size": round(size / 1e6, 1)})


def _in_memory(source: Path | None = None) -> Any:
    return h5py.File.in_memory(source and source.read_bytes(), libver="v108")


def _save(file: Any, path: Path) -> None:
    file.flush()
    with replacing(path) as partial:
        partial.write_bytes(file.id.get_file_image())


def _write_episode(group: Any, number: int, episode: Episode) -> None:
    group.attrs.update(episode.attributes, id=number, total_steps=len(episode))
    group.create_group("infos")
    for name, array in episode.arrays.items():
        # h5py's low-level calls take a third of the time of create_dataset, on arrays this small.
        kind, space = _type_of(array.dtype), h5py.h5s.create_simple(array.shape)
        dataset = h5py.h5d.create(group.id, name.encode(), kind, space)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, kind)


@cache
def _type_of(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(dtype, logical=True)
